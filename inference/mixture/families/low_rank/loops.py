"""The loops over a wide table's cells and rows. NumPy does the rest of the family's algebra."""

from collections.abc import Iterator

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean_kernel
from ....numerics.simd import WIDTH, load, store
from ....numerics.streams import uniform_at
from ....numerics.triangular import Array
from ....numerics.truncated import draw_between
from ..gaussian.components import distances

_BLOCK = 40_000  # cells at a time, which stay in cache for BLAS
_SPAN = 512  # columns of them, at most


def standard_blocks(
    cells: Array, base: Array, scale: Array, across: Array, down: Array
) -> Iterator[tuple[slice, slice, Array]]:
    """(cells - base) x scale, a block at a time, with its rows and columns. No copy is held.

    Its squares are added up `across` each row and `down` each column.
    """
    span = min(_SPAN, cells.shape[1])
    room, height = np.empty(_BLOCK), _BLOCK // span
    for left in range(0, cells.shape[1], span):
        for top in range(0, len(cells), height):
            rows, columns = slice(top, top + height), slice(left, left + span)
            shape = len(across[rows]), len(down[columns])
            block = room[: shape[0] * shape[1]].reshape(shape)
            given = base[columns], scale[columns], across[rows], down[columns]
            _standardize(cells[rows], left, *given, block)
            yield rows, columns, block


@lean_kernel
def _standardize(
    cells: Array, left: int, base: Array, scale: Array, across: Array, down: Array, out: Array
) -> None:
    for row in range(len(out)):
        source, target, total = cells[row, left:], out[row], 0.0
        for j in range(len(base)):
            target[j] = r = (source[j] - base[j]) * scale[j]
            total += r * r
            down[j] += r * r
        across[row] += total


@lean_kernel
def add_explained(tiles: Array, whiteners: Array, shifts: Array, table: Array) -> None:
    """Add |T b + shift|² / 2 to table[k, row], for each row b of the tiles."""
    for block in range(len(tiles)):
        for k in range(len(whiteners)):
            at = k * table.shape[1] + block * WIDTH
            store(table, at, load(table, at) + distances(tiles, block, whiteners, shifts, k) * 0.5)


@lean_kernel
def solve_rows(grams: Array, precisions: Array, pulls: Array, room: Array, out: Array) -> None:
    """With A = grams[row] + precisions[k], replace b = pulls[row, k] by A⁻¹b.

    Add (b A⁻¹ b - log |A|) / 2 to out[row, k].
    """
    rank = len(room)
    for row in range(len(grams)):
        for k in range(len(precisions)):
            tri.combine(room, grams[row], 1.0, precisions[k], 1.0)
            tri.cholesky(room, rank)
            out[row, k] += 0.5 * tri.solve(room, pulls[row, k], rank) - tri.log_diagonal(room, rank)
            tri.solve_transposed(room, pulls[row, k], rank)


@lean_kernel
def draw_cells(cells: Array, places: Array, ends: Array, means: Array, sd: Array, key: int) -> None:
    """Draw the cells at `places` about their `means`, each between its `ends`."""
    for cell in range(len(places)):
        row, j = places[cell, 0], places[cell, 1]
        mean, lower, upper = means[row, j], ends[cell, 0], ends[cell, 1]
        own = int(uniform_at(key, cell) * 2.0**53)
        drawn = draw_between(own, (lower - mean) / sd[j], (upper - mean) / sd[j])
        cells[row, j] = min(max(mean + drawn * sd[j], lower), upper)
