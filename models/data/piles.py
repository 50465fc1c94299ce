"""Values that are too common for a smooth density: piles at a column's ends, and spikes."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import pdtr

from .tallies import Tally

# The root of a frequency has a standard error of 1/2, so this is two for a difference of roots.
_CLEARLY_MORE = 1.4
_NEIGHBOURS = 3  # the values whose frequencies show what is usual
_SPIKE_RATIO = 3  # more than people's liking for round numbers gives to any one of them
_COARSE = 0.2  # a share of the cells, which a value has only on a grid too coarse to show spikes
_FAR = 3  # times the range of all the other values
_NINES = re.compile(r"-?9{2,}(\.9+)?")
_NEAREST = 20  # the fewest cells that show the density beside a pile
_THINNING = 0.7  # how a tail that runs on into a pile may thin as it nears it
_HOLLOW = 0.6  # of the distance, for a quarter of the cells: farther than a normal tail puts them
_UNLIKELY = 0.01  # a chance too small to put a gap down to luck
_FEWEST_SHARING = 4  # columns, for their common range to be a scale
_BANDS = 50  # of a long scale, since smoothing spreads a pile over the last few values

# How many of a value's cells are not mere copies of one row.
type Occurrences = Callable[[float, int], int]


class Piles(NamedTuple):
    floor: float | None = None
    ceiling: float | None = None
    spike: float | None = None


def find_code(tally: Tally, occurrences: Occurrences) -> float | None:
    """A code for no data: a value far beyond all others, which recurs or is written in nines."""
    x = tally.values
    if len(x) < 3:
        return None
    # With a code at each end, each hides the other, so the range is then that of the inner values.
    ranges = [x[-1] - x[1], x[-2] - x[0]] if len(x) < _NEAREST else [x[-2] - x[1]] * 2
    ends = [(0, x[1] - x[0], ranges[0]), (-1, x[-1] - x[-2], ranges[1])]
    for end, gap, rest in sorted(ends, key=lambda each: -tally.frequencies[each[0]]):
        if gap > _FAR * rest and (
            _NINES.fullmatch(f"{x[end]:.7g}") or occurrences(x[end], tally.frequencies[end]) > 1
        ):
            return float(x[end])
    return None


def find_piles(tally: Tally, step: float, code: float | None, occurrences: Occurrences) -> Piles:
    """The piles and the spike of a column. Its `code`, if any, is the spike, and not in `tally`."""
    spike, limits = code, []
    if len(tally.values) < 3 or not _exceeds(tally.frequencies.max(), 1):
        return Piles(spike=spike)
    for inward in (tally, tally.take(slice(None, None, -1))):
        value, frequency = float(inward.values[0]), inward.frequencies[0]
        usual = inward.frequencies[1 : 1 + _NEIGHBOURS].max()
        piled = _exceeds(frequency, usual) and _exceeds(occurrences(value, frequency), usual)
        if piled and spike is None and _stands_apart(inward, step):
            spike, piled = value, False
        limits.append(value if piled else None)
    if spike is None:
        spike = _inner_spike(tally.without(*limits), occurrences)
    return Piles(limits[0], limits[1], spike)


def _exceeds(frequency: float, usual: float) -> bool:
    return bool(np.sqrt(frequency) - np.sqrt(usual) > _CLEARLY_MORE)


def _stands_apart(inward: Tally, step: float) -> bool:
    """Whether the other values die out before they reach the first, rather than being cut off.

    Of the cells nearest to a true pile, about a quarter lie in the nearest quarter of their
    distance, and the very nearest are no farther than chance allows.
    """
    distances = np.abs(inward.values[1:] - inward.values[0]) - step
    ranks = inward.frequencies[1:].cumsum()
    near = min(max(min(inward.frequencies[0], ranks[-1] // 5), _NEAREST), -(-ranks[-1] // 2))
    few = max(near // _NEAREST, 1)
    first, quarter, last = distances[np.searchsorted(ranks, [few, max(near // 4, 1), near])]
    if last <= step:
        return False
    expected = _THINNING * near * max(first, 0) / last
    return bool(quarter > _HOLLOW * last or pdtr(few - 1, expected) < _UNLIKELY)


def _inner_spike(tally: Tally, occurrences: Occurrences) -> float | None:
    if len(tally.values) <= _NEIGHBOURS:
        return None
    top, *others = np.argsort(-tally.frequencies)[: 1 + _NEIGHBOURS]
    value, frequency = float(tally.values[top]), tally.frequencies[top]
    if tally.frequencies[others[0]] > _COARSE * (tally.total - frequency):
        return None
    usual = _SPIKE_RATIO * tally.frequencies[others[1]]  # the first of them may be a spike too
    stands_out = _exceeds(frequency, usual) and _exceeds(occurrences(value, frequency), usual)
    return value if stands_out else None


def find_shared_scale(tallies: dict[int, Tally], longer_than: int) -> dict[int, Piles]:
    """The columns of whole numbers that lie on one bounded scale, as pixels do, and its limits.

    A pixel that is seldom lit would pass for a count. Its neighbours show that it is not: many
    have the same range, and together they are piled at its top.
    """
    ranges = {j: (tally.values[0], tally.values[-1]) for j, tally in tallies.items()}
    long = [ends for ends in ranges.values() if ends[1] - ends[0] >= longer_than]
    if len(long) < _FEWEST_SHARING:
        return {}
    distinct, uses = np.unique(long, axis=0, return_counts=True)
    low, high = distinct[uses.argmax()].tolist()
    if uses.max() < max(_FEWEST_SHARING, len(long) / 4):
        return {}
    sharing = [tallies[j] for j, ends in ranges.items() if ends == (low, high)]
    values, frequencies = map(np.concatenate, zip(*sharing, strict=True))

    def piled(end: float) -> bool:
        bands = np.abs(values - end) // max((high - low) // _BANDS, 1)
        # Each of these columns was chosen for having one cell there.
        last = frequencies[bands == 0].sum() - len(sharing)
        return _exceeds(last, frequencies[bands == 1].sum() + len(sharing))

    if not piled(high):
        return {}
    limits = Piles(low if piled(low) else None, high)
    return {
        j: limits
        for j, (x, seen) in tallies.items()
        if low <= x[0] and (x[-1] == high or (x[-1] < high and x[seen.argmax()] == low))
    }
