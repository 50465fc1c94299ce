"""How Gaussian columns are laid out, and where their gaps are."""

from typing import NamedTuple

import numpy as np

from ....numerics.jit import inlined
from ....numerics.pinning import by_pointer
from ....numerics.simd import WIDTH, aligned_zeros
from ....numerics.triangular import Array
from ...rows import gap_patterns, tile


@by_pointer
class Rows(NamedTuple):
    """Any order of the rows is right, and that of `order_by_gaps` is fastest."""

    tiles: Array  # (blocks, D, WIDTH), about the origin; gaps hold any finite value
    size: int
    complete: int  # rows before the first with a gap
    gap_starts: Array  # (blocks + 1,): each block's lines of `gap_columns`
    gap_columns: Array  # (lines, WIDTH): line a has each row's gap a; D, if it has no more
    patterns: Array  # (blocks,): the one that its rows share; if none, a number over `size`


def arrange_rows(values: Array, order: Array, origin: Array, first: Array | None = None) -> Rows:
    """Lay out `values[order]`, in which NaN is missing. The gaps marked `first` lead each row's."""
    size, columns, tiles = len(order), values.shape[1], tile(values, order, origin)
    gapped = np.flatnonzero(np.isnan(values).any(axis=1)[order])
    masks = np.isnan(values[order[gapped]])
    if len(gapped):
        tiles[np.isnan(tiles)] = 0.0
    counts, kinds = np.zeros((2, len(tiles), WIDTH), int)
    ranked = masks
    if first is not None:
        ranked = np.hstack([first[order[gapped]], masks & ~first[order[gapped]]])
    counts.flat[gapped], kinds.flat[gapped] = masks.sum(axis=1), 1 + gap_patterns(ranked)
    starts = np.r_[0, counts.max(axis=1).cumsum()]
    which, column = np.nonzero(ranked)
    place, rank = gapped[which], np.arange(len(which)) - which.searchsorted(which)
    gap_columns = np.full((starts[-1], WIDTH), columns, np.uint32)
    gap_columns[starts[place // WIDTH] + rank, place % WIDTH] = column % columns
    patterns = np.where(np.ptp(kinds, axis=1), size + 1 + np.arange(len(tiles)), kinds[:, 0])
    return Rows(tiles, size, int(np.r_[gapped, size][0]), starts, gap_columns, patterns)


def own_copy(rows: Rows) -> Rows:
    """Rows that may be written to."""
    tiles = aligned_zeros(*rows.tiles.shape)
    tiles[:] = rows.tiles
    return rows._replace(tiles=tiles)


def locate_gaps(rows: Rows) -> tuple[Array, Array, Array]:
    """For every gap, row by row: its flat position in `gap_columns`, its row, and its column."""
    at = np.flatnonzero(rows.gap_columns < rows.tiles.shape[1])
    place = (rows.gap_starts.searchsorted(at // WIDTH, "right") - 1) * WIDTH + at % WIDTH
    order = np.lexsort((rows.gap_columns.ravel()[at], place))
    return at[order], place[order], rows.gap_columns.ravel()[at[order]]


@inlined
def read_row(rows: Rows, row: int, target: Array) -> None:
    block, lane = row // WIDTH, row % WIDTH
    for j in range(len(target)):
        target[j] = rows.tiles[block, j, lane]


@inlined
def gap_lines(rows: Rows, block: int) -> slice:
    return slice(rows.gap_starts[block], rows.gap_starts[block + 1])
