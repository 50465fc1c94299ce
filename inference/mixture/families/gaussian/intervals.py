"""Rounded and censored cells, whose true values the chain draws and keeps in the tiles.

Every other move takes those values as data. Each is a normal given the rest of its row, cut to its
interval. Fine rounding hides little, so such cells need not be drawn in every round.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .....models.data.columns import Column
from ....numerics import triangular as tri
from ....numerics.jit import lean_kernel
from ....numerics.simd import WIDTH
from ....numerics.streams import uniform_at
from ....numerics.triangular import Array
from ....numerics.truncated import draw_between
from .clusters import precision_of
from .rows import read_row
from .state import GaussianTally


class Bounded(NamedTuple):
    """Some cells, row by row."""

    places: Array  # (cells, 2): row and column
    ends: Array  # (cells, 2), about the origin


def bounds(kinds: Sequence[Column], cells: Array) -> tuple[Array, Array]:
    """The ends of every cell's interval. An infinite cell is a gap."""
    cells = np.where(np.isinf(cells), np.nan, cells)
    lower, upper = np.stack([x.bounds(c) for x, c in zip(kinds, cells.T, strict=True)], axis=-1)
    return lower, upper


def is_interval(lower: Array, upper: Array) -> Array:
    """Neither an exact cell nor a gap."""
    return (lower < upper) & (np.isfinite(lower) | np.isfinite(upper))


def find_intervals(
    kinds: Sequence[Column], cells: Array, order: Array, origin: Array
) -> tuple[Array, Bounded, Bounded]:
    """Values to start from, and the rounded and the censored cells of `cells[order]`."""
    lower, upper = bounds(kinds, cells)
    low, high, rng = np.isinf(lower), np.isinf(upper), np.random.default_rng(0)
    with np.errstate(invalid="ignore"):
        start = lower + rng.random(cells.shape) * (upper - lower)
    reach = 0.3 * np.ma.masked_invalid(start).std(axis=0).filled(0) * rng.random(cells.shape)
    start = np.where(low & high, np.nan, np.where(low, upper - reach, start))
    start = np.where(high & ~low, lower + reach, start)
    found = []
    for chosen in (~low & ~high & (lower < upper), low ^ high):
        places = np.argwhere(chosen[order])
        at = order[places[:, 0]], places[:, 1]
        ends = np.column_stack([lower[at], upper[at]]) - origin[places[:, 1:]]
        found.append(Bounded(np.ascontiguousarray(places, np.int32), ends))
    return start, found[0], found[1]


@lean_kernel
def draw_intervals(state: GaussianTally, places: Array, ends: Array, key: int) -> None:
    """The components must have been prepared, as a sweep leaves them."""
    components, x, last = state.components, state.work.row, -1
    dense = components.precisions.shape[2] > 1
    for cell in range(len(places)):
        row, j = places[cell, 0] + 0, places[cell, 1] + 0  # widened
        if row != last:
            read_row(state.rows, row, x)
            last = row
        k = state.membership.labels[row]
        line = components.precisions[k, j]
        own = line[j if dense else 0]
        pull = (tri.dot(line, x, len(x)) if dense else own * x[j]) - components.pulls[k, j]
        mean, root = x[j] - pull / own, math.sqrt(own * precision_of(state, row))
        lower, upper = ends[cell, 0], ends[cell, 1]
        own_key = int(uniform_at(key, cell) * 2.0**53)
        drawn = draw_between(own_key, (lower - mean) * root, (upper - mean) * root)
        x[j] = min(max(mean + drawn / root, lower), upper)
        state.rows.tiles[row // WIDTH, j, row % WIDTH] = x[j]
