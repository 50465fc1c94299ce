"""The density of blocks of rows under each component. Sampling and prediction both rest on it.

A row with gaps needs the marginal of its observed cells. With r its residual, whatever fills the
gaps m, Λ the precision, Λₘₘ = GGᵀ and y = G⁻¹(Λr)ₘ, the partitioned Gaussian gives

    distance = rᵀΛr - |y|²,   log det Σₒₒ = log det Σ + 2 log det G,   gaps ~ N(xₘ - G⁻ᵀy, Λₘₘ⁻¹),

so such rows take the same fast path as the others, and then a correction of the size of the gaps.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import simd
from ..jit import inlined, lean, lean_inlined
from ..simd import WIDTH, Lanes, load, splat, store
from . import triangular as tri
from .triangular import Array


class Rows(NamedTuple):
    """A table in blocks of `WIDTH` rows, column by column, so that a column fills the lanes.

    Row i is `tiles[i // WIDTH, :, i % WIDTH]`. Rows are sorted by their pattern of gaps, complete
    ones first, so that a pattern is factored once.
    """

    tiles: Array  # (blocks, D, WIDTH), about the origin; gaps hold any finite value
    size: int
    complete: int  # rows before the first with a gap
    patterns: Array  # (size - complete,): which pattern each later row has
    gap_counts: Array  # (patterns,)
    gap_columns: Array  # (patterns, most gaps)


class Components(NamedTuple):
    """Gaussian or Student-t components. Fill in the first three, then call `prepare`."""

    means: Array  # (K, D), about the rows' origin
    whiteners: Array  # (K, D, D) or (K, D, 1): W = L⁻¹, for the covariance LLᵀ
    tails: Array  # (1,): the Student-t degrees of freedom, or infinity
    shifts: Array  # (K, D): -W mean
    log_dets: Array  # (K,): log det W
    precisions: Array  # as whiteners, both triangles; empty if no row has a gap
    log_constants: Array  # (D + 1,): the density's constant, by the number of cells observed


class Scratch(NamedTuple):
    """One thread's working memory. Call `forget` on it when the components change."""

    table: Array  # (K, WIDTH): what `log_densities` and `exponentiate` leave
    corrections: Array  # (K, WIDTH)
    lanes: Array  # (2, WIDTH)
    row: Array  # (D,)
    residual: Array  # (D,)
    solved: Array  # (most gaps,): y
    gap_roots: Array  # (K, most gaps, most gaps or 1): G
    gap_log_dets: Array  # (K,)
    factored: Array  # (K,): the pattern that G belongs to


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    room = np.zeros(math.prod(shape) + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + math.prod(shape)].reshape(shape)


def arrange_rows(values: Array, origin: Array | float) -> tuple[Rows, Array]:
    """Lay out a table in which NaN is missing. Also return which of its rows each place holds."""
    size = len(values)
    missing = np.isnan(values)
    gapped = missing.any(axis=1)
    keys = np.ascontiguousarray(np.packbits(missing[gapped], axis=1))
    _, examples, patterns = np.unique(
        keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    masks = missing[gapped][examples]
    gap_counts = masks.sum(axis=1)
    gap_columns = np.argsort(~masks, axis=1, kind="stable")[:, : gap_counts.max(initial=0)].copy()
    by_pattern = np.argsort(patterns, kind="stable")
    order = np.r_[np.flatnonzero(~gapped), np.flatnonzero(gapped)[by_pattern]]
    tiles = tile(values, order, origin)
    if len(patterns):
        tiles[np.isnan(tiles)] = 0.0
    rows = Rows(tiles, size, size - len(patterns), patterns[by_pattern], gap_counts, gap_columns)
    return rows, order


def tile(values: Array, order: Array, origin: Array | float = 0.0) -> Array:
    """`values[order] - origin` in blocks, padded with zeros. It holds no second copy."""
    tiles = aligned_zeros(-(-len(order) // WIDTH), values.shape[1], WIDTH)
    for first in range(0, len(tiles), 1024):
        part, chosen = tiles[first : first + 1024], order[first * WIDTH : (first + 1024) * WIDTH]
        padded = np.zeros((len(part) * WIDTH, values.shape[1]))
        padded[: len(chosen)] = values[chosen] - origin
        part[:] = padded.reshape(len(part), WIDTH, -1).mT
    return tiles


def new_components(rows: Rows, capacity: int, dense: bool) -> Components:
    """Room for `capacity` Gaussian components, with full (`dense`) or diagonal covariances."""
    columns = rows.tiles.shape[1]
    matrix = (columns, columns if dense else 1)
    return Components(
        means=np.zeros((capacity, columns)),
        whiteners=np.zeros((capacity, *matrix)),
        tails=np.full(1, np.inf),
        shifts=np.zeros((capacity, columns)),
        log_dets=np.zeros(capacity),
        precisions=np.zeros((capacity if rows.complete < rows.size else 0, *matrix)),
        log_constants=np.zeros(columns + 1),
    )


def new_scratch(rows: Rows, components: Components) -> Scratch:
    capacity, columns, band = components.whiteners.shape
    gaps = rows.gap_columns.shape[1]
    return Scratch(
        table=aligned_zeros(capacity, WIDTH),
        corrections=aligned_zeros(capacity, WIDTH),
        lanes=aligned_zeros(2, WIDTH),
        row=np.zeros(columns),
        residual=np.zeros(columns),
        solved=np.zeros(gaps),
        gap_roots=np.zeros((capacity, gaps, min(gaps, band))),
        gap_log_dets=np.zeros(capacity),
        factored=np.full(capacity, -1),
    )


@lean
def prepare(components: Components, size: int) -> None:
    """Derive the rest of the first `size` components from their means, whiteners and tails."""
    columns, band = components.whiteners.shape[1:]
    for k in range(size):
        whitener = components.whiteners[k]
        components.log_dets[k] = tri.log_diagonal(whitener, columns)
        for j in range(columns):
            components.shifts[k, j] = -tri.row_times(whitener, j, components.means[k])
        if len(components.precisions):
            precision = components.precisions[k]
            tri.clear(precision)
            tri.add_gram(precision, whitener, 1.0)
            for j in range(band):
                for i in range(j):
                    precision[i, j] = precision[j, i]
    for observed in range(columns + 1):
        components.log_constants[observed] = log_constant(components.tails[0], observed)


@lean
def log_constant(tails: float, dimensions: int) -> float:
    """The log density of a standard Gaussian or Student-t at its centre."""
    if tails == np.inf:
        return -0.5 * dimensions * math.log(2.0 * math.pi)
    gammas = math.lgamma(0.5 * (tails + dimensions)) - math.lgamma(0.5 * tails)
    return gammas - 0.5 * dimensions * math.log(tails * math.pi)


@lean
def forget(scratch: Scratch) -> None:
    for k in range(len(scratch.factored)):
        scratch.factored[k] = -1


@lean_inlined
def read_row(rows: Rows, row: int, target: Array) -> None:
    block, lane = row // WIDTH, row % WIDTH
    for j in range(len(target)):
        target[j] = rows.tiles[block, j, lane]


@lean_inlined
def count_gaps(rows: Rows, row: int) -> int:
    return 0 if row < rows.complete else rows.gap_counts[rows.patterns[row - rows.complete]]


@inlined
def _distances(tiles: Array, block: int, whiteners: Array, shifts: Array, k: int) -> Lanes:
    """|W(x - mean)|² for a block. Two rows of W share each load, and the sums stay in registers."""
    _, columns, band = whiteners.shape
    start = block * columns * WIDTH
    distance = splat(0.0)
    single = columns if band == 1 else columns % 2
    for j in range(single):
        y = load(tiles, start + j * WIDTH) * whiteners[k, j, 0] + shifts[k, j]
        distance += y * y
    for j in range(single, columns, 2):
        upper = splat(shifts[k, j])
        lower = load(tiles, start + (j + 1) * WIDTH) * whiteners[k, j + 1, j + 1] + shifts[k, j + 1]
        for i in range(j + 1):
            x = load(tiles, start + i * WIDTH)
            upper += x * whiteners[k, j, i]
            lower += x * whiteners[k, j + 1, i]
        distance += upper * upper
        distance += lower * lower
    return distance


@lean_inlined
def condition(rows: Rows, row: int, components: Components, k: int, scratch: Scratch) -> float:
    """For a row with gaps, already in `scratch.row`, leave r, G and y in `scratch`. Return |y|²."""
    pattern = rows.patterns[row - rows.complete]
    gaps, where = rows.gap_counts[pattern], rows.gap_columns[pattern]
    precision, root = components.precisions[k], scratch.gap_roots[k]
    dense = precision.shape[1] > 1
    if scratch.factored[k] != pattern:
        for a in range(gaps):
            for b in range(tri.diagonal_at(root, a) + 1):
                root[a, b] = precision[where[a], where[b] if dense else 0]
        tri.cholesky(root, gaps)
        scratch.gap_log_dets[k] = tri.log_diagonal(root, gaps)
        scratch.factored[k] = pattern
    residual = scratch.residual
    for j in range(len(residual)):
        residual[j] = scratch.row[j] - components.means[k, j]
    for a in range(gaps):
        j = where[a]
        scratch.solved[a] = (
            tri.dot(precision[j], residual, len(residual))
            if dense
            else precision[j, 0] * residual[j]
        )
    return tri.solve(root, scratch.solved, gaps)


@lean
def fill_gaps(rows: Rows, row: int, k: int, scratch: Scratch) -> None:
    """After `condition`, put the conditional mean in the gaps of `scratch.row`.

    Adding standard normal noise to `scratch.solved` beforehand makes it a conditional draw.
    """
    pattern = rows.patterns[row - rows.complete]
    gaps = rows.gap_counts[pattern]
    tri.solve_transposed(scratch.gap_roots[k], scratch.solved, gaps)
    for a in range(gaps):
        scratch.row[rows.gap_columns[pattern, a]] -= scratch.solved[a]


@lean_inlined
def log_densities(
    rows: Rows, block: int, components: Components, log_weights: Array, scratch: Scratch
) -> None:
    """Fill `scratch.table[k]` with log(weight x density) of a block, for each weight given."""
    size, columns = len(log_weights), rows.tiles.shape[1]
    table, tails = scratch.table, components.tails[0]
    for k in range(size):
        distance = _distances(rows.tiles, block, components.whiteners, components.shifts, k)
        store(table, k * WIDTH, distance)
    observed, constant = splat(columns), splat(components.log_constants[columns])
    gapped = min((block + 1) * WIDTH, rows.size) > rows.complete
    if gapped:
        _marginalize(rows, block, components, size, scratch)
        observed, constant = load(scratch.lanes, 0), load(scratch.lanes, WIDTH)
    for k in range(size):
        distance = load(table, k * WIDTH)
        if tails < np.inf:
            distance = (observed + tails) * simd.log(distance * (1.0 / tails) + 1.0)
        if gapped:
            distance += load(scratch.corrections, k * WIDTH)
        offset = constant + (log_weights[k] + components.log_dets[k])
        store(table, k * WIDTH, offset - distance * 0.5)


@lean
def _marginalize(
    rows: Rows, block: int, components: Components, size: int, scratch: Scratch
) -> None:
    for lane in range(WIDTH):
        row = block * WIDTH + lane
        gaps = count_gaps(rows, row) if row < rows.size else 0
        scratch.lanes[0, lane] = len(scratch.row) - gaps
        scratch.lanes[1, lane] = components.log_constants[len(scratch.row) - gaps]
        read_row(rows, row, scratch.row)
        for k in range(size):
            scratch.corrections[k, lane] = 0.0
            if gaps:
                explained = condition(rows, row, components, k, scratch)
                scratch.table[k, lane] = max(scratch.table[k, lane] - explained, 0.0)
                scratch.corrections[k, lane] = 2.0 * scratch.gap_log_dets[k]


@inlined
def exponentiate(table: Array, size: int) -> tuple[Lanes, Lanes]:
    """Turn log densities into unnormalised probabilities. Return their sum, and log-sum-exp."""
    peak = load(table, 0)
    for k in range(1, size):
        peak = simd.maximum(peak, load(table, k * WIDTH))
    total = splat(0.0)
    for k in range(size):
        probability = simd.exp(load(table, k * WIDTH) - peak)
        store(table, k * WIDTH, probability)
        total += probability
    return total, peak + simd.log(total)
