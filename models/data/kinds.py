"""The kind of one column, from its tally."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from .columns import Column
from .grids import find_anchor, find_step, find_transform, has_ties, ties_matter
from .labels import is_ordered, levels_of
from .piles import Occurrences, Piles, find_code, find_piles
from .tallies import Tally
from .wording import number

LONGEST_RATING = 11  # values, as from 0 to 10
MOST_LEVELS = 1000  # beyond which text names things, and no cluster could learn each one's chance
_FEWEST_NAMES = 10  # cells, below which text must be all different to be names
_FEWEST_NUMBERED = 10  # rows, below which 1, 2, 3, ... may well be measurements
_MISSING_TIES = 10  # that a measurement would have had, and a column of IDs lacks
_CELLS_A_LEVEL = 5  # for values that are not a run of whole numbers to be all that can occur
_THIN = 0.01  # the share of the cells at an end of a rating, below which it is a tail
_TAIL = 0.05  # and the share above which it is not, whatever the shape
_UNMISSED = 3  # expected cells, of which none turn up one time in twenty
_SMALL_COUNT = 3  # measurements stay clear of such values, and counts do not
_SMALL_SHARE = 0.02  # the least share of a count's positive cells that are small
_SKEWED = 0.5  # more than chance gives to a symmetric column of a few dozen cells
_POISSON_RATIO = 1.5  # of variance to mean, or its inverse, within which counts are Poisson-like
_NORMAL_COUNT = 15  # the mean from which a rounded normal describes Poisson counts as well


def of_labels(tally: Tally, dtype: Any, asked: str | None, name: Hashable) -> Column:
    """Text, booleans or a categorical."""
    levels = levels_of(tally, dtype)
    size, cells = len(levels), tally.total
    support = tuple(map(float, range(size)))
    if asked == "ordinal" and size > 2 and not is_ordered(dtype):
        raise ValueError(
            f"Column {name!r} cannot be ordinal, because its labels have no order. Give it one, "
            "with pandas.Categorical(column, categories=[...], ordered=True)."
        )
    if asked is None and len(levels_of(tally, None)) == 1:
        return Column("ignore", f"always {tally.values[0]!r}", (0.0,), levels_of(tally, None))
    if asked is None and not is_ordered(dtype):
        if size > 2 and (size == cells or (cells >= _FEWEST_NAMES and size > cells / 2)):
            return Column("ignore", "a name or ID: most rows have their own")
        if size > MOST_LEVELS:
            return Column("ignore", f"a name or ID: it has more than {MOST_LEVELS:,} levels")
    kind = asked or ("ordinal" if is_ordered(dtype) else "category")
    return Column(kind, f"{size} {'ordered ' * (kind == 'ordinal')}levels", support, levels)


def left_out(tally: Tally) -> Column | None:
    """A column of numbers that says nothing of its rows: a constant, a row number or an ID."""
    x, cells = tally.values, tally.total
    if len(x) == 1:
        return Column("ignore", f"always {number(x[0])}", (float(x[0]),))
    if len(x) < _FEWEST_NUMBERED or has_ties(tally) or not tally.whole:
        return None
    if x[-1] - x[0] == len(x) - 1:
        return Column("ignore", "a row number")
    # Two of n cells tie with chance 1 / (n * mean gap), and the median gap is log 2 of the mean.
    expected_ties = len(x) / 2 * np.log(2) / np.median(np.diff(x))
    if expected_ties > _MISSING_TIES * (1 + cells - len(x)):
        return Column("ignore", "a row number or ID: close whole numbers that do not repeat")
    return None


def discrete(tally: Tally, occurrences: Occurrences) -> Column | None:
    """A column of numbers as categories, a rating or counts, if it is one of those."""
    size = len(tally.values)
    if not has_ties(tally):
        return None
    if size == 2:
        return _with_support("category", tally.values)
    code = find_code(tally, occurrences)
    if code is not None:
        rest = discrete(tally.without(code), lambda value, frequency: 1)
        if rest is None or rest.kind == "count":
            return None
        # A code has no place in the order, and only a continuous column has a spike.
        column = _with_support("category", tally.values)
        return replace(column, note=f"{column.note}; {number(code)} lies far from the others")
    transform = find_transform(tally)
    if transform == "n":
        if _is_rating(tally):
            return _ordinal(tally)
        if _is_count(tally):
            return _count(transform)
    elif transform is not None:
        # These lie on no even grid, so only as counts can many ties be allowed for.
        counts = Tally.of(_count(transform).to_counts(tally.values), tally.frequencies)
        if size <= tally.total / 2 or _is_count(counts):
            return _count(transform)
    few = size <= LONGEST_RATING and tally.total >= _CELLS_A_LEVEL * size
    return _ordinal(tally) if few and not _is_coarse_measurement(tally) else None


def as_asked(tally: Tally, kind: str, name: Hashable) -> Column:
    """A column of numbers as the discrete kind that the user chose."""
    if kind == "count":
        if transform := find_transform(tally, chance=1):
            return _count(transform)
        stray = tally.values[~Column("count").possible(tally.values)][0]
        raise ValueError(
            f"Column {name!r} cannot be a count, because it holds {number(stray)}. Counts are "
            "whole numbers from 0, or their logarithms or roots. Choose 'continuous'."
        )
    if len(tally.values) > MOST_LEVELS:
        raise ValueError(
            f"Column {name!r} cannot be {kind!r}, because it has more than {MOST_LEVELS:,} "
            "different numbers. Group them, or choose 'continuous'."
        )
    return _ordinal(tally) if kind == "ordinal" else _with_support(kind, tally.values)


def continuous(
    tally: Tally, occurrences: Occurrences, step: float | None = None, piles: Piles | None = None
) -> Column:
    """A measurement. Its `step` and `piles` are found here unless they are given."""
    binned = step is not None
    code = None if piles else find_code(tally, occurrences)
    tally = tally.without(code)
    if step is None:
        step = 1.0 if piles else find_step(tally)
    piles = piles or find_piles(tally, step, code, occurrences)
    notes, anchor, rest = [], 0.0, tally.without(*piles)
    if step:
        rest = rest if len(rest.values) else tally
        anchor, binned = find_anchor(rest, step), binned or ties_matter(rest, step)
    if binned:
        notes.append(f"rounded to {number(step)}")
    for name, limit in (("floor", piles.floor), ("ceiling", piles.ceiling)):
        if limit is not None:
            notes.append(f"piled at its {name}, {number(limit)}")
    if piles.spike is not None:
        notes.append(f"{number(piles.spike)} is a spike")
    grid: Any = {"step": step, "anchor": anchor, "binned": binned, "coded": bool(code)}
    return Column(note="; ".join(notes), **grid, **piles._asdict())


def _thin_ends(tally: Tally) -> np.ndarray:
    """Whether the least and the greatest value are so rare that they may be tails."""
    return tally.frequencies[[0, -1]] <= max(2, _THIN * tally.total)


def _is_rating(tally: Tally) -> bool:
    """Whether whole numbers from 0 up are a short scale, with no tail that could run on."""
    x = tally.values
    if x[-1] - x[0] >= LONGEST_RATING or tally.total < 2 * len(x):
        return False
    thin_bottom, thin_top = _thin_ends(tally)
    if x[-1] >= LONGEST_RATING:
        return not (thin_bottom or thin_top)
    mean, variance, skewness = tally.moments()
    # A Poisson would have shown this many of the next value. If few, its absence is no limit.
    top = tally.frequencies[-1]
    runs_on = top * mean / (x[-1] + 1) < _UNMISSED and top < _TAIL * tally.total
    falling = x[1] == 1 and (thin_top or runs_on) and skewness > 0 and mean < x[-1] / 2
    return not (falling and variance > mean / _POISSON_RATIO)


def _is_count(tally: Tally) -> bool:
    """Whether whole numbers from 0 up are Poisson-like, or start near zero and lean to it."""
    x, frequencies = tally
    mean, variance, skewness = tally.moments()
    if mean < _NORMAL_COUNT and 1 / _POISSON_RATIO < variance / mean < _POISSON_RATIO:
        return find_step(tally) == 1
    small = x <= _SMALL_COUNT
    if frequencies[small & (x > 0)].sum() < _SMALL_SHARE * frequencies[x > 0].sum():
        return False
    even_share = (_SMALL_COUNT + 1) / (x[-1] + 1)
    return bool(skewness > _SKEWED or frequencies[small].sum() > 2 * even_share * tally.total)


def _is_coarse_measurement(tally: Tally) -> bool:
    """Whether a few values are neighbours on a grid, and straddle zero or fall off at both ends."""
    x, frequencies = tally
    step = find_step(tally)
    if not step or np.median(np.diff(x)) > 1.5 * step:
        return False
    return bool((step == 1 and x[0] < 0) or frequencies[[0, -1]].max() < frequencies.max() / 2)


def _count(transform: str) -> Column:
    note = "counts" if transform == "n" else f"{transform} of counts"
    return Column("count", note, transform=transform)


def _ordinal(tally: Tally) -> Column:
    """A run of whole numbers that lacks few of its steps is a rating, and may hold any of them."""
    x = tally.values
    rating = tally.whole and len(x) > 2 / 3 * (x[-1] - x[0] + 1)
    return _with_support("ordinal", np.arange(x[0], x[-1] + 1) if rating else x)


def _with_support(kind: str, values: np.ndarray) -> Column:
    low, high = number(values[0]), number(values[-1])
    note = f"{low} or {high}" if len(values) == 2 else f"{len(values)} values, {low} to {high}"
    return Column(kind, note, tuple(values.tolist()))
