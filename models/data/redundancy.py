"""Columns that other columns determine, such as a total or a copy.

The model's noise is independent between columns, and theirs is not, so features would be invented
to explain it. They are left out of the model, and results for them follow from the relation.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import pdist, squareform

from ..part import Part

if TYPE_CHECKING:
    from .table import Table

_TOLERANCE = 0.01  # of a column's spread, which allows for a rounded total
_ROWS = 5000
_SPARE_ROWS = 20  # beyond the number of columns, for a relation to be more than chance
_FINEST = 1e-10  # of a column's unit: a thousandth of this is still well above rounding error


@dataclass(frozen=True)
class Relation(Part):
    """The columns `derived` of a table are `table[:, kept] @ weights + intercept`."""

    kept: np.ndarray
    derived: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    @classmethod
    def identity(cls, columns: int) -> "Relation":
        return cls(np.arange(columns), np.arange(0), np.zeros((columns, 0)), np.zeros(0))

    def of_rows(self, x: np.ndarray) -> np.ndarray:
        """All the columns of rows, from the kept ones, which are on the last axis."""
        return self._join(x, x @ self.weights + self.intercept)

    def of_effects(self, x: np.ndarray) -> np.ndarray:
        """Likewise for differences between rows."""
        return self._join(x, x @ self.weights)

    def of_noise(self, sd: np.ndarray) -> np.ndarray:
        """Likewise for the standard deviations of independent noise."""
        return self._join(sd, np.sqrt(sd**2 @ self.weights**2))

    def complete(self, given: np.ndarray, guess: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Fill the gaps of whole rows from a `guess` (..., row, kept), so that the relation holds.

        Where a total is known and its parts are not, they share the guess's miss by variance.
        """
        gaps = np.isnan(given[:, self.kept])
        filled = np.where(gaps, guess, given[:, self.kept])
        known = ~np.isnan(given[:, self.derived]) & self.weights.any(axis=0)
        for row in np.flatnonzero(gaps.any(axis=1) & known.any(axis=1)):
            weights, scale = self.weights[:, known[row]], sd * gaps[row]
            totals = (given[row, self.derived] - self.intercept)[known[row]]
            miss = totals - filled[..., row, :] @ weights
            filled[..., row, :] += miss @ np.linalg.pinv(scale[:, None] * weights) * scale
        return self.of_rows(filled)

    def _join(self, kept: np.ndarray, derived: np.ndarray) -> np.ndarray:
        if not len(self.derived):
            return kept
        order = np.argsort(np.r_[self.kept, self.derived])
        return np.concatenate([kept, derived], axis=-1)[..., order]


def fine_spread(distinct: np.ndarray, unit: float) -> float:
    """A column's `unit`, or less if its sorted `distinct` values lie in narrow groups far apart.

    The number of values times their median spacing is 2.3 standard deviations of a normal sample,
    and is blind to the space between groups.
    """
    if len(distinct) < 2:
        return unit
    return float(np.clip(4 * len(distinct) * np.median(np.diff(distinct)), _FINEST * unit, unit))


def find_relation(table: "Table") -> Relation:
    """Find the columns that are linear functions of the others, in all complete rows.

    Features with little or no noise look like that too, and then all columns are kept: if most
    are such functions, or if rows have neighbours as near as the functions are accurate.
    """
    columns = len(table.columns)
    complete = np.flatnonzero(~np.isnan(table.values).any(axis=1))
    x = table.values[complete[:: len(complete) // _ROWS + 1]] - table.center
    unit = np.array([fine_spread(np.unique(x[:, d]), table.unit[d]) for d in range(columns)])
    if np.sum((np.abs(x) < 10 * unit).all(axis=1)) < columns + _SPARE_ROWS:
        unit = table.unit  # values that differ only in their last digit are not narrow groups
    x /= unit
    x = x[(np.abs(x) < 10).all(axis=1)]
    distinct = np.unique(x[: 500 + 2 * columns], axis=0)
    if len(distinct) < columns + _SPARE_ROWS:
        return Relation.identity(columns)
    varying = np.flatnonzero(x.std(axis=0) > 0.1)
    mean = x.mean(axis=0)
    x -= mean
    variances, directions = np.linalg.eigh(x[:, varying].T @ x[:, varying] / len(x))
    null = directions[:, variances < _TOLERANCE**2]
    if not 0 < null.shape[1] <= len(varying) / 2:
        return Relation.identity(columns)
    nearest = np.partition(squareform(pdist(distinct)), 1)[:, 1]
    if np.median(nearest) ** 2 < 9 * columns * variances[null.shape[1] - 1]:
        return Relation.identity(columns)

    # A total weighs more in its relation than any of its parts. Of two copies the later goes.
    derived = []
    for _ in range(null.shape[1]):
        weight = np.linalg.norm(null, axis=1)
        pivot = np.flatnonzero(weight > 0.999 * weight.max())[-1]
        # That fails if its parts offset each other, and then a last column that is their sum goes.
        parts = np.flatnonzero(np.abs(signs := null @ null[pivot]) > 0.05 * weight[pivot] ** 2)
        if np.all(signs[parts[:-1]] * signs[parts[-1]] < 0):
            pivot = parts[-1]
        derived.append(varying[pivot])
        null = null - np.outer(null @ null[pivot], null[pivot]) / weight[pivot] ** 2
    derived.sort()
    kept, sources = np.setdiff1d(np.arange(columns), derived), np.setdiff1d(varying, derived)
    slopes = np.linalg.lstsq(x[:, sources], x[:, derived])[0]
    slopes[np.abs(slopes) < 1e-6] = 0
    weights = np.zeros((columns, len(derived)))
    weights[sources] = slopes * unit[derived] / unit[sources, None]
    means = table.center + unit * mean
    intercept = means[derived] - means @ weights
    misses = (table.values @ weights + intercept - table.values[:, derived])[complete]
    if (np.abs(misses) > 10 * _TOLERANCE * unit[derived]).any():
        return Relation.identity(columns)
    return Relation(kept, np.array(derived), weights[kept], intercept)
