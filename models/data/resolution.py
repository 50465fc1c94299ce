"""Spread the values that would otherwise give a Gaussian component infinite density.

Ties in a rounded column, a constant column and a column that the others determine all let a
covariance collapse. Each is mended once, here, by seeded noise of the size of what was not
recorded. The noise is the same for every fit of a table, and follows a change of unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..memory import require_memory
from ..part import Part
from .table import Table

# The noise in a constant or determined column, in units of the column's spread.
_TRACE_OF_NOISE = 1e-3
_SUBDIVISIONS = 16


@dataclass(frozen=True)
class Spreading(Part):
    """What to do to each column."""

    steps: np.ndarray  # the width of its rounding interval, or 0
    noise: np.ndarray  # the standard deviation of the noise to add otherwise, or 0

    def apply(self, values: np.ndarray, part: int = 0) -> np.ndarray:
        """Change rows in place. Each `part` of a table gets noise of its own."""
        for j in np.flatnonzero(self.steps + self.noise):
            rng, seen = np.random.default_rng([len(values), int(j), part]), ~np.isnan(values[:, j])
            if self.steps[j] == 0:
                values[:, j] += rng.normal(0, self.noise[j], len(values))
            elif seen.any():
                values[seen, j] = _spread(rng, values[seen, j], self.steps[j])
        return values


class Resolved(NamedTuple):
    """The rows that the model sees."""

    values: np.ndarray
    counts: np.ndarray | None
    floor: np.ndarray  # (D,): the least standard deviation that the data could show
    spreading: Spreading


def resolve(table: Table, resolution: Any = None, plain: Any = slice(None)) -> Resolved:
    """Spread rounded values over their intervals, and add a trace of noise to degenerate columns.

    `resolution` is the step to which each column was recorded: a number, a sequence, or a mapping
    from column names. None finds it from the ties, and 0 leaves a column exactly as it is.
    Counted rows are expanded if any column is spread, since each copy needs noise of its own.
    Only the columns `plain` are changed, and get a floor.
    """
    values, counts = table.values, table.counts
    steps = np.zeros(values.shape[1])
    steps[plain] = _steps_asked(table, resolution)[plain]
    if counts is not None:
        values, counts = values[counts > 0], counts[counts > 0]
    sample = slice(None, None, max(1, len(values) // 50_000))
    tallies = [_tally(x[sample], None if counts is None else counts[sample]) for x in values.T]
    automatic = np.isnan(steps)
    steps = np.where(automatic, [find_step(*tally) for tally in tallies], steps)
    gaps = [np.median(np.diff(levels)) if len(levels) > 1 else np.inf for levels, _ in tallies]
    # Groups far apart also lie near a line, but not as near as a column's neighbouring values.
    left = _conditional_spread(values[sample], table)
    flat = left < np.clip(gaps / table.unit, 1e-14, 1e-5)
    flat |= [len(levels) == 1 for levels, _ in tallies]
    spreading = Spreading(steps, (flat & automatic) * _TRACE_OF_NOISE * table.unit)
    if steps.any() or spreading.noise.any():
        values, counts = spreading.apply(_expand(values, counts)), None
    floor = np.minimum(gaps / table.unit, 0.02 * _conditional_spread(values[sample], table))
    return Resolved(values, counts, (np.maximum(floor, 1e-13) * table.unit)[plain], spreading)


def _steps_asked(table: Table, resolution: Any) -> np.ndarray:
    """A step for each column, NaN where it is to be found."""
    steps = np.full(table.values.shape[1], np.nan)
    try:
        if isinstance(resolution, Mapping):
            steps[table.positions(list(resolution))] = list(resolution.values())
        else:
            steps[:] = np.asarray(resolution, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"resolution must be a number, or one for each column: {error}") from None
    if np.any((steps < 0) | np.isinf(steps)):
        raise ValueError(f"resolution must be finite and 0 or more, but is {resolution!r}.")
    return steps


def _tally(column: np.ndarray, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    seen = ~np.isnan(column)
    levels, which = np.unique(column[seen], return_inverse=True)
    return levels, np.bincount(which, None if counts is None else counts[seen])


def find_step(levels: np.ndarray, frequencies: np.ndarray) -> float:
    """The step of the grid on which a column's distinct values lie; 0 if none, or if ties are rare.

    Gaps between common values count most, so that a few values off the grid do not hide it.
    """
    if len(levels) < 2 or len(levels) > 0.9 * frequencies.sum():
        return 0.0
    gaps, support = np.diff(levels), np.minimum(frequencies[1:], frequencies[:-1])
    step = np.quantile(gaps, 0.25, weights=support, method="inverted_cdf")
    multiples = gaps / step
    on_grid = np.abs(multiples - np.maximum(np.round(multiples), 1)) < 0.02
    return float(step) if np.average(on_grid, weights=support) > 0.8 else 0.0


def _spread(rng: np.random.Generator, column: np.ndarray, step: float) -> np.ndarray:
    """Move each value within its interval, following the histogram's local slope and curvature.

    Uniform noise would leave a staircase, which many rows reveal as not Gaussian, and would
    inflate the variance. A parabola through the log counts is the shape of a Gaussian's.
    """
    levels, which, frequencies = np.unique(column, return_inverse=True, return_counts=True)
    ends = np.searchsorted(levels, levels + step * np.array([[-1.5], [-0.5], [0.5], [1.5]]))
    below, here, above = np.log(np.diff(np.r_[0, frequencies.cumsum()][ends], axis=0) + 0.5)[
        ..., None
    ]
    offsets = (np.arange(_SUBDIVISIONS) + 0.5) / _SUBDIVISIONS - 0.5
    shape = (above - below) / 2 * offsets + (above + below - 2 * here) / 2 * offsets**2
    cumulative = np.r_[0, softmax(shape, axis=1).cumsum()]
    positions = np.arange(len(cumulative)) / _SUBDIVISIONS
    within = np.interp(which + rng.random(len(column)), cumulative, positions) - which
    return column + step * (within - 0.5)


def _conditional_spread(values: np.ndarray, table: Table) -> np.ndarray:
    """Each column's residual spread given those before it, in its unit; 1 if it cannot be told."""
    complete = (values[~np.isnan(values).any(axis=1)] - table.center) / table.unit
    rows, columns = complete.shape
    if rows <= columns + 1 or len(np.unique(complete[: 100 * columns], axis=0)) <= columns + 1:
        return np.ones(columns)
    triangle = np.linalg.qr(complete - complete.mean(axis=0), mode="r")
    return np.minimum(np.abs(np.diag(triangle)) / np.sqrt(rows), 1.0)


def _expand(values: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    if counts is None:
        return values.copy()
    require_memory(
        3 * 8 * int(counts.sum()) * values.shape[1],
        "Spreading every counted row over its rounding interval",
        remedy="Pass resolution=0 to take the values as exact.",
    )
    return np.repeat(values, counts, axis=0)
