"""Log weights that differ from row to row, as one more factor of the density."""

from typing import NamedTuple

from ...numerics.jit import lean
from ...numerics.simd import WIDTH, load, store
from ...numerics.triangular import Array
from . import ops


class Offsets(NamedTuple):
    tiles: Array  # (tiles, K, WIDTH)


@ops.add_log_densities.of(Offsets)
@lean
def _add(offsets: Offsets, tile: int, size: int, table: Array) -> None:
    for k in range(size):
        store(table, k * WIDTH, load(table, k * WIDTH) + load(offsets.tiles[tile], k * WIDTH))
