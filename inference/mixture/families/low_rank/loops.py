"""The loops over a wide table's cells and rows. NumPy does the rest of the family's algebra."""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean_kernel
from ....numerics.simd import WIDTH, load, store
from ....numerics.streams import uniform_at
from ....numerics.triangular import Array
from ....numerics.truncated import draw_between
from ..gaussian.components import distances

SPAN = 256  # columns at a time, so that their loadings stay in the nearest cache


@lean_kernel
def project(cells: Array, base: Array, scale: Array, across: Array, room: Array, out: Array) -> None:
    """With r = (cells - base) x scale, add to out[row] its products with `across`, and then r·r.

    The table is read once, and never copied.
    """
    rank, columns = across.shape
    for first in range(0, columns, SPAN):
        last = min(first + SPAN, columns)
        size, shift, factor = last - first, base[first:last], scale[first:last]
        for row in range(len(cells)):
            part = cells[row, first:last]
            for j in range(size):
                room[j] = (part[j] - shift[j]) * factor[j]
            for a in range(rank):
                out[row, a] += tri.dot(room, across[a, first:last], size)
            out[row, rank] += tri.dot(room, room, size)


@lean_kernel
def correlate(
    cells: Array, base: Array, scale: Array, scores: Array, labels: Array, room: Array, out: Array
) -> None:
    """For the same r, add to `out` its products with the scores, its sums by label, and r²."""
    rank, columns = scores.shape[1], cells.shape[1]
    for first in range(0, columns, SPAN):
        last = min(first + SPAN, columns)
        size, shift, factor = last - first, base[first:last], scale[first:last]
        for row in range(len(cells)):
            part, squares = cells[row, first:last], out[len(out) - 1, first:last]
            for j in range(size):
                room[j] = (part[j] - shift[j]) * factor[j]
            for j in range(size):
                squares[j] += room[j] * room[j]
            tri.add_to(out[rank + labels[row], first:last], room, 1.0, size)
            for a in range(rank):
                tri.add_to(out[a, first:last], room, scores[row, a], size)


@lean_kernel
def add_explained(tiles: Array, whiteners: Array, shifts: Array, table: Array) -> None:
    """Add |T b + shift|² / 2 to table[k, row], for each row b of the tiles."""
    for block in range(len(tiles)):
        for k in range(len(whiteners)):
            at = k * table.shape[1] + block * WIDTH
            store(table, at, load(table, at) + distances(tiles, block, whiteners, shifts, k) * 0.5)


@lean_kernel
def draw_scores(
    pulls: Array, whiteners: Array, shifts: Array, labels: Array, noise: Array, out: Array
) -> None:
    """Add Tᵀ(T b + shift + noise) to out[row], by the T and the shift of the row's label."""
    for row in range(len(out)):
        k = labels[row]
        for a in range(out.shape[1]):
            white = tri.dot(whiteners[k, a], pulls[row], a + 1) + shifts[k, a]
            tri.add_to(out[row], whiteners[k, a], white + noise[row, a], a + 1)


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
def draw_cells(
    cells: Array, places: Array, ends: Array, means: Array, sd: Array, key: int
) -> None:
    """Draw the cells at `places` about their `means`, each between its `ends`."""
    for cell in range(len(places)):
        row, j = places[cell, 0], places[cell, 1]
        mean, lower, upper = means[row, j], ends[cell, 0], ends[cell, 1]
        own = np.int64(math.floor(uniform_at(key, cell) * 2.0**53))
        drawn = draw_between(own, (lower - mean) / sd[j], (upper - mean) / sd[j])
        cells[row, j] = min(max(mean + drawn * sd[j], lower), upper)
