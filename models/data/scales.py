"""A column's centre and spread, and how far from them a cell may lie."""

import numpy as np

# In spreads from the centre. A double has 16 digits, so beside such a cell the others keep four.
LIMIT = 1e12
_LEVELS, _NORMAL_5_TO_95 = [0.05, 0.5, 0.95], 3.29
_ROUNDING = 4 * np.finfo(float).eps


@np.errstate(over="ignore", invalid="ignore")
def center_and_unit(x: np.ndarray, counts: np.ndarray | None) -> tuple[float, float]:
    """The median and the 5-95% range, scaled to match a normal's standard deviation.

    Where nine values in ten tie, the unit comes from the typical distance of the others. A
    constant column has no spread, so its unit is its size, or 1 if it is zero.
    """
    keep = ~np.isnan(x) if counts is None else ~np.isnan(x) & (counts > 0)
    x, counts = x[keep], None if counts is None else counts[keep]
    if not len(x):
        return 0.0, 1.0
    low, center, high = _quantiles(x, counts, _LEVELS)
    rounding = _ROUNDING * abs(center)
    if high - low > rounding:
        return center, (high - low) / _NORMAL_5_TO_95
    distance = np.abs(x - center)
    apart = distance > rounding
    if not apart.any():
        return center, abs(center) or 1.0
    (typical,) = _quantiles(distance[apart], None if counts is None else counts[apart], [0.5])
    return center, typical * np.sqrt(np.average(apart, weights=counts))


@np.errstate(over="ignore", invalid="ignore")
def plain_scales(values: np.ndarray) -> np.ndarray:
    """The same, as two rows, for many columns at once. Those with gaps or ties have a NaN unit."""
    step = max(1, 1_000_000 // len(values))
    parts = [values[:, first : first + step] for first in range(0, values.shape[1], step)]
    low, center, high = np.hstack([np.quantile(part, _LEVELS, axis=0) for part in parts])
    varies = high - low > _ROUNDING * np.abs(center)
    return np.array([center, np.where(varies, (high - low) / _NORMAL_5_TO_95, np.nan)])


@np.errstate(over="ignore")
def spread_of_the_rest(x: np.ndarray, center: float) -> float:
    """The typical distance from the centre, with the farthest cells left out.

    A no-data code sets the unit of a column that is short, otherwise constant, or full of that
    code, and so would pass for near. The result is at least 1, because probabilities of 1e-20
    beside others of 1 have the same shape, and are real.
    """
    distance = np.abs(x - center)
    rest = distance[(distance > 0) & (distance < np.nanmax(distance))]
    return max(np.quantile(rest, 0.5, method="lower") if len(rest) else abs(center), 1.0)


def _quantiles(x: np.ndarray, counts: np.ndarray | None, levels: list[float]) -> np.ndarray:
    """The quantiles of `x` repeated `counts` times, without making the repeats."""
    if counts is None:
        return np.quantile(x, levels)
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    rank = np.array(levels) * (ends[-1] - 1)
    below, above = x[order][np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], side="right")]
    return below + (above - below) * (rank - np.floor(rank))
