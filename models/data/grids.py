"""The grid that a column's values lie on: evenly spaced, or a function of whole numbers."""

import numpy as np

from .columns import TRANSFORMS, Column, rounding_error
from .scales import center_and_unit
from .tallies import Tally

_MOSTLY_DISTINCT = 0.9  # distinct values a cell, above which there are too few ties to show a grid
_OFF_GRID = 0.02  # of a step, which allows for thirds or ninths written with a few decimals
_ON_GRID = 0.8  # the share of gaps that must fit, since a few values may have been filled in
_COINCIDENCE = 1e-4  # the greatest chance that other numbers pass for transformed counts
_PROBED = 20  # values, which rule a transform out before all of them are tried


def has_ties(tally: Tally) -> bool:
    return len(tally.values) <= _MOSTLY_DISTINCT * tally.total


def find_step(tally: Tally) -> float:
    """The spacing of the grid on which the values lie, or 0 if they show none.

    Gaps between common values count most, so that a few values off the grid do not hide it.
    """
    if len(tally.values) < 2:
        return 0.0
    gaps = np.diff(tally.values)
    if has_ties(tally):
        weights = np.minimum(tally.frequencies[1:], tally.frequencies[:-1])
        order = np.argsort(gaps)
        quartile = order[np.searchsorted(weights[order].cumsum(), weights.sum() / 4)]
        multiples = gaps / gaps[quartile]
        steps = np.maximum(np.rint(multiples), 1)
        fits = np.abs(multiples - steps) < _OFF_GRID
        if weights[fits].sum() > _ON_GRID * weights.sum():
            return _tidy(gaps[fits].sum() / steps[fits].sum())
    return float(np.gcd.reduce(gaps.astype(np.int64))) if tally.whole else 0.0


def _tidy(step: float) -> float:
    """0.1 for the 0.09999999 that arithmetic gives."""
    short = float(f"{step:.2e}")
    return short if abs(short - step) < 1e-4 * step else float(step)


def find_anchor(tally: Tally, step: float) -> float:
    """A point of the grid: zero if that is one, or else the commonest value."""
    commonest = float(tally.values[tally.frequencies.argmax()])
    return 0.0 if abs(commonest / step - round(commonest / step)) < _OFF_GRID else commonest


def ties_matter(tally: Tally, step: float) -> bool:
    """Whether the rounding is coarse enough for a cluster to gain by sitting on one value.

    That depends on how many cells tie, and on the step in standard deviations. Clusters far apart
    are narrower than their column, so the step is also judged by the share of the commonest
    value, which for a normal is the step over sqrt(2 pi) standard deviations.
    """
    commonest = tally.frequencies.max()
    _, unit = center_and_unit(tally.values, tally.frequencies)
    coarseness = max(step / unit, np.sqrt(2 * np.pi) * commonest / tally.total)
    return bool(commonest > 1 and commonest * coarseness**2 > 1)


def find_transform(tally: Tally, chance: float = _COINCIDENCE) -> str | None:
    """The function of whole numbers that gives all the values, with at most `chance` of luck."""
    if tally.values[0] < 0:
        return None
    if tally.whole:
        return "n"
    for name in list(TRANSFORMS)[1:]:
        column = Column("count", transform=name)
        if column.possible(tally.values[:_PROBED]).all() and column.possible(tally.values).all():
            n = column.to_counts(tally.values)
            spacing = column.from_counts(n + 1) - column.from_counts(n)
            width = 2 * rounding_error(tally.values)
            if np.prod(width / np.maximum(spacing, width)) <= chance:
                return name
    return None
