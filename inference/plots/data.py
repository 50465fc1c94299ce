"""What of a table is drawn: a sample of its rows, its telling columns, and histograms."""

from typing import Any, NamedTuple

import numpy as np

from ...models.data.columns import Column
from ...models.data.table import Table
from ..results.base import Fit
from ..results.features import FeatureFit
from ..results.mixture import MixtureFit


def require[Kind](fit: Any, kind: type[Kind]) -> Kind:
    """`fit`, if it is of the kind that a figure shows."""
    if not isinstance(fit, kind):
        maker = "fit_mixture" if kind is MixtureFit else "fit_features"
        raise TypeError(f"This figure needs the result of {maker}, not a {type(fit).__name__}.")
    return fit


def any_fit(fit: Any) -> Any:
    """`fit`, if it is one."""
    if not isinstance(fit, Fit):
        raise TypeError(
            "This figure needs the result of fit_mixture or fit_features, not a "
            f"{type(fit).__name__}."
        )
    return fit


def sample_rows(table: Table, most: int) -> np.ndarray:
    """Sorted positions of at most `most` rows, the same at every call. Counts make repeats."""
    total = table.total
    chosen = np.sort(np.random.default_rng(0).choice(total, min(total, most), replace=False))
    if table.counts is None:
        return chosen
    return np.searchsorted(table.counts.cumsum(), chosen, side="right")


def rows_shown(shown: int, total: int) -> str:
    return (
        f"{total:,} row{'s' * (total != 1)}" if shown >= total else f"{shown:,} of {total:,} rows"
    )


def telling_columns(fit: Fit) -> np.ndarray:
    """The columns' positions, from that in which clusters or features stand out most."""
    if isinstance(fit, MixtureFit):
        strength = fit.columns["relevance"].to_numpy()
    else:
        squares = np.sum(signal_to_noise(features := require(fit, FeatureFit)) ** 2, axis=0)
        strength = np.bincount(features.sources, squares)
    kept = fit.table.described
    return kept[np.argsort(-strength[kept].round(9), kind="stable")]


def moments(fit: MixtureFit, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The clusters' means and covariances in some columns, with labels at their codes, jittered."""
    means, covariances = fit.means[:, positions], fit.covariances_of(positions)
    labels = np.asarray(fit.labels)
    for j, width in enumerate(jitters(fit.table)[positions]):
        if width and np.isnan(means[0, j]):
            for k in range(len(means)):
                codes = np.ma.masked_invalid(fit.table.values[labels == k, positions[j]])
                means[k, j], covariances[k, j, j] = np.ma.filled([codes.mean(), codes.var()], 0.0)
        covariances[:, j, j] += width**2 / 12
    return means, covariances


def jitters(table: Table) -> np.ndarray:
    """For each column, the width over which its points are spread so that they can be seen."""
    gaps = [np.diff(x.support).min() if len(x.support) > 1 else 0.0 for x in table.schema]
    return 0.6 * np.array(gaps)


def one_each(table: Table, position: int) -> np.ndarray | None:
    """The values that a discrete column is drawn at; None if it is continuous."""
    column, x = table.schema[position], table.values[:, position]
    if column.kind == "count":
        return column.from_counts(
            np.unique(np.linspace(0, column.to_counts(np.nanmax(x)), 400).round())
        )
    return np.array(column.support) if column.support else None


def signal_to_noise(fit: FeatureFit) -> np.ndarray:
    """The loadings in units of each column's noise, so that columns can be compared."""
    return np.asarray(fit.loadings, float) / np.where(fit.noise_sd > 0, fit.noise_sd, np.inf)


def one_column(fit: Fit, column: Any) -> int:
    """The position of the named column, or else of the most telling one."""
    if column is None:
        return int(telling_columns(fit)[0])
    return int(fit.table.modelled_positions([column])[0])


class Histogram(NamedTuple):
    """Bins for a column's observed cells, and each cell's weight."""

    edges: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, table: Table, position: int) -> "Histogram":
        weights = np.ones(len(table.values)) if table.counts is None else table.counts
        rows = np.flatnonzero(~np.isnan(table.values[:, position]) & (weights > 0))
        values, weights = table.values[rows, position], weights[rows]
        if table.schema[position].levels:
            return cls(
                np.arange(len(table.schema[position].levels) + 1) - 0.5, rows, values, weights
            )
        edges = _edges(values, weights.sum(), table.unit[position], table.schema[position])
        return cls(edges, rows, values, weights)

    def heights(self, chosen: Any = slice(None)) -> np.ndarray:
        """The chosen cells' share of the density."""
        counts = self.tally(self.values[chosen], self.weights[chosen])
        return counts / self.weights.sum() / np.diff(self.edges)

    def tally(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.histogram(values, self.edges, weights=weights)[0]

    @property
    def remark(self) -> str:
        """What an axis's label should add, if far outliers were left off."""
        beyond = int(self.weights.sum() - self.tally(self.values, self.weights).sum())
        return f" ({beyond:,} beyond the axis)" if beyond else ""


def _edges(values: np.ndarray, size: float, unit: float, column: Column) -> np.ndarray:
    """Bins that leave out far outliers, and hold whole numbers of a discrete column's steps."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    reach = 2 * max(high - low, unit)
    distinct = np.unique(values[(values >= low - reach) & (values <= high + reach)])
    if len(distinct) == 1:
        return distinct[0] + unit * np.linspace(-0.5, 0.5, 22)
    span = np.ptp(distinct)
    width = span / np.clip(4 * size ** (1 / 3), 24, 80)
    if column.kind == "count" and column.transform != "n":  # its steps are uneven
        even = distinct[0] + width * np.arange(np.ceil(span / width) + 2)
        counts = np.unique(np.r_[column.to_counts(even), column.to_counts(distinct[-1]) + 1])
        below = np.where(
            counts > 0,
            column.from_counts(np.maximum(counts - 1, 0)),
            -column.from_counts(np.ones(1)),
        )
        return (below + column.from_counts(counts)) / 2
    # A few values off the grid, or that differ in their last digit, must not hide its step.
    gaps = np.diff(distinct)
    step = column.step or np.quantile(gaps[gaps > 1e-6 * span], 0.25, method="lower")
    if step > width / 20 and (column.step or len(distinct) < size / 2):
        width = step * max(1, round(width / step)) if step < span / 2 else span / 5
    start = distinct[0] - min(step, width) / 2
    return start + width * np.arange(-1, np.ceil((distinct[-1] - start) / width) + 2)
