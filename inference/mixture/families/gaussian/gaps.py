"""Rows with gaps, a block at a time, each lane under a component of its own.

With r a row's residual, whatever fills its gaps m, Λ the precision, Λₘₘ = GGᵀ and y = G⁻¹(Λr)ₘ,
the partitioned Gaussian gives

    distance = rᵀΛr - |y|²,   log det Σₒₒ = log det Σ + 2 log det G,   gaps ~ N(xₘ - G⁻ᵀy, Λₘₘ⁻¹).

So such rows take the same path as the others, and then a correction of the size of the gaps. Each
lane factors its own G, and rows need not share a pattern. The order of calls is `open_block`, then
`condition`, then `fill`.
"""

import math
from typing import NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics.jit import inlined, lean
from ....numerics.pinning import by_pointer
from ....numerics.simd import WIDTH, Lanes, aligned_zeros, load, splat, store
from ....numerics.triangular import Array
from .components import Components, distances
from .rows import Rows, gap_lines

# In place of a component: each lane's own, from `Gaps.owners`.
OWN = -1


@by_pointer
class Gaps(NamedTuple):
    """One thread's working memory. Call `forget` on it when the components change."""

    block: Array  # (WIDTH, padded D): the open block, row by row
    missing: Array  # (D + 1, WIDTH): 1 in its gaps, if the components are diagonal
    observed: Array  # (2, WIDTH): each row's number of observed cells, and its density's constant
    owners: Array  # (WIDTH,)
    roots: Array  # (K + 1, entries, WIDTH): G, packed, with its diagonal inverted
    log_dets: Array  # (K + 1, WIDTH): 2 log det G
    factored: Array  # (K + 1,): the pattern that G belongs to
    solved: Array  # (most gaps, WIDTH): y, and after `fill` the gaps' values
    distances: Array  # (K + 1, WIDTH): of whole rows; the last is that from each one's owner


def new_gaps(rows: Rows, components: Components) -> Gaps:
    capacity, columns, band = components.whiteners.shape
    most = int(np.diff(rows.gap_starts).max())
    return Gaps(
        block=aligned_zeros(WIDTH, (columns // WIDTH + 1) * WIDTH),
        missing=aligned_zeros(columns + 1 if band == 1 else 0, WIDTH),
        observed=aligned_zeros(2, WIDTH),
        owners=np.zeros(WIDTH, np.int64),
        roots=aligned_zeros(capacity + 1, most * (most + 1) // 2 if band > 1 else most, WIDTH),
        log_dets=aligned_zeros(capacity + 1, WIDTH),
        factored=np.full(capacity + 1, -1),
        solved=aligned_zeros(most, WIDTH),
        distances=aligned_zeros(capacity + 1, WIDTH),
    )


@inlined
def forget(gaps: Gaps) -> None:
    for k in range(len(gaps.factored)):
        gaps.factored[k] = -1


@lean
def open_block(rows: Rows, block: int, components: Components, gaps: Gaps) -> None:
    lines, columns = rows.gap_columns[gap_lines(rows, block)], rows.tiles.shape[1]
    for lane in range(WIDTH):
        observed = columns
        for a in range(len(lines)):
            observed -= lines[a, lane] < columns
        gaps.observed[0, lane] = observed
        gaps.observed[1, lane] = components.log_constants[observed]
    for j in range(columns if len(lines) else 0):
        for lane in range(WIDTH):
            gaps.block[lane, j] = rows.tiles[block, j, lane]


@lean
def leave_out(rows: Rows, block: int, components: Components, size: int, gaps: Gaps) -> None:
    """Under diagonal components, the distances and log determinants need only skip the gaps."""
    missing, tile = gaps.missing, rows.tiles[block]
    for j in range(len(tile)):
        store(missing, j * WIDTH, splat(0.0))
    for line in rows.gap_columns[gap_lines(rows, block)]:
        for lane in range(WIDTH):
            missing[line[lane], lane] = 1.0
    for k in range(size):
        distance = log_det = splat(0.0)
        for j in range(len(tile)):
            gap = load(missing, j * WIDTH)
            y = load(tile, j * WIDTH) * components.whiteners[k, j, 0] + components.shifts[k, j]
            y = simd.if_less(gap, 0.5, y, 0.0)
            distance += y * y
            log_det += gap * components.log_precisions[k, j]
        store(gaps.distances, k * WIDTH, distance)
        store(gaps.log_dets, k * WIDTH, log_det)


@inlined
def entry_at(dense: bool, a: int, b: int) -> int:
    """Where the lanes of G[a, b] start. A diagonal G has no other entries."""
    return (a * (a + 1) // 2 + b if dense else a) * WIDTH


@lean
def condition(rows: Rows, block: int, components: Components, k: int, gaps: Gaps) -> Lanes:
    """Find G and y under component k, or `OWN`, and return |y|²."""
    lines = rows.gap_columns[gap_lines(rows, block)]
    precisions, root = components.precisions, gaps.roots[k]
    dense, explained = precisions.shape[2] > 1, splat(0.0)
    for lane in range(0 if k == OWN else WIDTH):
        gaps.owners[lane] = k
    if k == OWN or gaps.factored[k] != rows.patterns[block]:
        store(gaps.log_dets[k], 0, _factor(lines, precisions, gaps.owners, root))
        gaps.factored[k] = rows.patterns[block]
    alike = dense and k != OWN and rows.patterns[block] <= rows.size
    for a in range(len(lines)):
        if alike:  # one row of Λ serves every lane
            y = splat(-components.pulls[k, lines[a, 0]])
            for i in range(rows.tiles.shape[1]):
                y += load(rows.tiles[block], i * WIDTH) * precisions[k, lines[a, 0], i]
        else:
            y = _pull(lines[a], components, gaps, gaps.solved[a])
        for b in range(a * dense):
            y -= load(root, entry_at(dense, a, b)) * load(gaps.solved, b * WIDTH)
        y *= load(root, entry_at(dense, a, a))
        store(gaps.solved, a * WIDTH, y)
        explained += y * y
    return explained


@inlined
def _pull(line: Array, components: Components, gaps: Gaps, room: Array) -> Lanes:
    """The entry of Λr for one gap of each row, under that row's owner."""
    precisions, (_, height, padded) = components.precisions, components.precisions.shape
    for lane in range(WIDTH):
        owner, j = np.uint64(gaps.owners[lane]), line[lane]
        if padded > 1:
            start, sums = (gaps.owners[lane] * height + j) * padded, splat(0.0)
            for i in range(0, padded, WIDTH):
                sums += load(precisions, start + i) * load(gaps.block, lane * padded + i)
            product = simd.total(sums)
        else:
            product = precisions[owner, j, 0] * gaps.block[lane, j]
        room[lane] = product - components.pulls[owner, j]
    return load(room, 0)


@lean
def _factor(lines: Array, precisions: Array, owners: Array, root: Array) -> Lanes:
    """Cholesky's factorisation of each lane's Λₘₘ. Returns the log determinants."""
    dense, none, log_det = precisions.shape[2] > 1, precisions.shape[1] - 1, splat(0.0)
    for a in range(len(lines)):
        for b in range(0 if dense else a, a + 1):
            at = entry_at(dense, a, b)
            for lane in range(WIDTH):
                j, i = lines[a, lane], lines[b, lane] if dense else np.uint32(0)
                unit = a == b and j == none
                root[at // WIDTH, lane] = precisions[np.uint64(owners[lane]), j, i] + unit
            entry = left = load(root, at)
            for c in range(b * dense):
                left -= load(root, entry_at(dense, a, c)) * load(root, entry_at(dense, b, c))
            if b < a:
                store(root, at, left * load(root, entry_at(dense, b, b)))
            else:
                pivot = simd.sqrt(simd.maximum(left, entry * 1e-15))
                store(root, at, 1.0 / pivot)
                log_det += simd.log(pivot) * 2.0
    return log_det


@lean
def fill(lines: Array, components: Components, k: int, gaps: Gaps) -> None:
    """Replace y by the gaps' conditional means. With standard normal noise in y, they are draws."""
    root, solved, dense = gaps.roots[k], gaps.solved, components.precisions.shape[2] > 1
    for a in range(len(lines) - 1, -1, -1):
        shift = load(solved, a * WIDTH) * load(root, entry_at(dense, a, a))
        for b in range(a * dense):
            left = load(solved, b * WIDTH) - shift * load(root, entry_at(dense, a, b))
            store(solved, b * WIDTH, left)
        for lane in range(WIDTH):
            solved[a, lane] = gaps.block[lane, lines[a, lane]]
        store(solved, a * WIDTH, load(solved, a * WIDTH) - shift)


@lean
def measure(rows: Rows, block: int, components: Components, size: int, gaps: Gaps) -> None:
    """Find whole rows' distances, with whatever fills their gaps."""
    for k in range(size):
        each = distances(rows.tiles, block, components.whiteners, components.shifts, k)
        store(gaps.distances, k * WIDTH, each)


@lean
def draw(
    rows: Rows, block: int, components: Components, gaps: Gaps, rng: np.random.Generator
) -> None:
    """After `measure`, if they are Student-t, draw the gaps under their owners, and the distances.

    Given o observed cells at distance δ, a Student-t's gaps are Student-t with ν + o degrees of
    freedom: the Gaussian conditional's noise times the root of (ν + δ)/χ²(ν + o).
    """
    lines = rows.gap_columns[gap_lines(rows, block)]
    tails, own = components.tails[0], gaps.distances[OWN]
    store(own, 0, condition(rows, block, components, OWN, gaps))
    for lane in range(WIDTH):
        observed, spread = gaps.observed[0, lane], 1.0
        missing = rows.tiles.shape[1] - int(observed)
        own[lane] = max(gaps.distances[gaps.owners[lane], lane] - own[lane], 0.0)
        if missing and tails < np.inf:
            spread = math.sqrt(
                0.5 * (tails + own[lane]) / rng.standard_gamma(0.5 * (tails + observed))
            )
        for a in range(missing):
            noise = spread * rng.standard_normal()
            gaps.solved[a, lane] += noise
            own[lane] += noise**2
    fill(lines, components, OWN, gaps)
