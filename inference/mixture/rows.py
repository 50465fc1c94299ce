"""How a table is laid out for the kernels."""

from typing import NamedTuple

import numpy as np

from ..numerics.jit import inlined
from ..numerics.simd import WIDTH, aligned_zeros
from ..numerics.triangular import Array


class Rows(NamedTuple):
    """A table in blocks of `WIDTH` rows, column by column, so that a column fills the lanes.

    Row i is `tiles[i // WIDTH, :, i % WIDTH]`. Rows are sorted by their number of gaps, so that a
    block's lanes have equal work, and then by their pattern of gaps, so that it is factored once.
    """

    tiles: Array  # (blocks, D, WIDTH), about the origin; gaps hold any finite value
    size: int
    complete: int  # rows before the first with a gap
    gap_starts: Array  # (blocks + 1,): each block's lines of `gap_columns`
    gap_columns: Array  # (lines, WIDTH): line a has each row's gap a; D, if it has no more
    patterns: Array  # (blocks,): the one that its rows share; if none, `size` + the block


class Data(NamedTuple):
    """A sampler's rows, in their original order."""

    values: np.ndarray
    copies: np.ndarray | None
    origin: np.ndarray

    @property
    def total(self) -> int:
        return len(self.values) if self.copies is None else int(self.copies.sum())

    def sample(self, rng: np.random.Generator, size: int) -> Rows:
        """Rows drawn without replacement from the expanded table."""
        chosen = np.sort(rng.choice(self.total, size, replace=False))
        if self.copies is not None:
            chosen = self.copies.cumsum().searchsorted(chosen, "right")
        return arrange_rows(self.values[chosen], self.origin)[0]


def arrange_rows(values: Array, origin: Array | float) -> tuple[Rows, Array]:
    """Lay out a table in which NaN is missing. Also return which of its rows each place holds."""
    size, columns = values.shape
    missing = np.isnan(values)
    gapped = missing.any(axis=1)
    masks = missing[gapped]
    keys = np.ascontiguousarray(np.packbits(masks, axis=1))
    kinds = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_inverse=True)[1]
    counts = masks.sum(axis=1)
    by_gaps = np.lexsort((kinds, counts))
    order = np.r_[np.flatnonzero(~gapped), np.flatnonzero(gapped)[by_gaps]]
    tiles, complete = tile(values, order, origin), size - len(masks)
    if len(masks):
        tiles[np.isnan(tiles)] = 0.0

    blocks = np.arange(len(tiles))
    counts = np.r_[np.zeros(complete, int), counts[by_gaps]]
    starts = np.r_[0, counts[np.minimum((blocks + 1) * WIDTH, size) - 1].cumsum()]
    place, column = np.nonzero(masks[by_gaps])
    place += complete
    rank = np.arange(len(place)) - (counts.cumsum() - counts)[place]
    gap_columns = np.full((starts[-1], WIDTH), columns, np.uint32)
    gap_columns[starts[place // WIDTH] + rank, place % WIDTH] = column

    kinds = np.r_[np.full(complete, -1), kinds[by_gaps], np.full(-size % WIDTH, -2)]
    first, last = kinds[::WIDTH], kinds[WIDTH - 1 :: WIDTH]
    patterns = np.where(first == last, first, size + blocks)
    return Rows(tiles, size, complete, starts, gap_columns, patterns), order


def tile(values: Array, order: Array, origin: Array | float = 0.0) -> Array:
    """`values[order] - origin` in blocks, padded with zeros. It holds no second copy."""
    tiles = aligned_zeros(-(-len(order) // WIDTH), values.shape[1], WIDTH)
    for first in range(0, len(tiles), 1024):
        part, chosen = tiles[first : first + 1024], order[first * WIDTH : (first + 1024) * WIDTH]
        padded = np.zeros((len(part) * WIDTH, values.shape[1]))
        padded[: len(chosen)] = values[chosen] - origin
        part[:] = padded.reshape(len(part), WIDTH, -1).mT
    return tiles


def own_gaps(rows: Rows) -> Rows:
    """Rows whose gaps may be written to. Complete rows are never changed, so they are shared."""
    if rows.complete == rows.size:
        return rows
    tiles = aligned_zeros(*rows.tiles.shape)
    tiles[:] = rows.tiles
    return rows._replace(tiles=tiles)


def locate_gaps(rows: Rows) -> tuple[Array, Array, Array]:
    """For every gap: its flat position in `gap_columns`, its row's place, and its column."""
    at = np.flatnonzero(rows.gap_columns < rows.tiles.shape[1])
    block = rows.gap_starts.searchsorted(at // WIDTH, "right") - 1
    return at, block * WIDTH + at % WIDTH, rows.gap_columns.ravel()[at]


@inlined
def read_row(rows: Rows, row: int, target: Array) -> None:
    block, lane = row // WIDTH, row % WIDTH
    for j in range(len(target)):
        target[j] = rows.tiles[block, j, lane]


@inlined
def gap_lines(rows: Rows, block: int) -> slice:
    return slice(rows.gap_starts[block], rows.gap_starts[block + 1])
