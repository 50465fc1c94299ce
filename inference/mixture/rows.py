"""The order of a table's rows, and the tiles in which kernels read them."""

import numpy as np

from ..numerics.simd import WIDTH, aligned_zeros
from ..numerics.triangular import Array


def gap_patterns(missing: Array) -> Array:
    """A number for each row of a mask, the same for equal rows."""
    keys = np.ascontiguousarray(np.packbits(missing, axis=1))
    return np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_inverse=True)[1]


def order_by_gaps(missing: Array) -> Array:
    """Rows by their number of gaps, so that a tile's lanes have equal work, and then by pattern."""
    gapped = missing.any(axis=1)
    by_gaps = np.lexsort((gap_patterns(missing[gapped]), missing[gapped].sum(axis=1)))
    return np.r_[np.flatnonzero(~gapped), np.flatnonzero(gapped)[by_gaps]]


def tile(values: Array, order: Array, origin: Array | float = 0.0) -> Array:
    """`values[order] - origin`, `WIDTH` rows at a time and column by column, padded with zeros.

    Row i is `tiles[i // WIDTH, :, i % WIDTH]`, so a column fills the lanes. No second copy is held.
    """
    tiles = aligned_zeros(-(-len(order) // WIDTH), values.shape[1], WIDTH)
    for first in range(0, len(tiles), 1024):
        part, chosen = tiles[first : first + 1024], order[first * WIDTH : (first + 1024) * WIDTH]
        padded = np.zeros((len(part) * WIDTH, values.shape[1]))
        padded[: len(chosen)] = values[chosen] - origin
        part[:] = padded.reshape(len(part), WIDTH, -1).mT
    return tiles


def retile(tiles: Array, values: Array) -> None:
    """Put other values in them, in their own order."""
    whole, rest = divmod(len(values), WIDTH)
    tiles[:whole] = values[: whole * WIDTH].reshape(whole, WIDTH, values.shape[1]).mT
    tiles[whole:, :, :rest] = values[whole * WIDTH :].T


def untile(tiles: Array, rows: Array) -> Array:
    """Some rows of what `tile` made."""
    return tiles[rows // WIDTH, :, rows % WIDTH]
