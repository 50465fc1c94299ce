"""The moves of a table of intervals that go row by row: of Z, and of the latent cells."""

import math

import numpy as np

from ...numerics.jit import inlined, kernel, lean
from ...numerics.simd import WIDTH, Lanes, if_less, load, log, splat, store, total
from ...numerics.streams import Stream, draw_key, uniform_at
from ...numerics.truncated import draw_between, moments
from ..moves.births import births_and_deaths
from ..moves.plan import BLOCK, CLIMB, FIRST, LENGTH, PARTNER, Plan
from ..prior import ColumnPrior
from ..state import FeatureState, nonzero, residual
from .cells import CellIntervals, Tile, interval, new_tile, read_tile


@kernel
def offer_births(
    state: FeatureState, cells: CellIntervals, prior: ColumnPrior, attempts: int, stream: Stream
) -> None:
    births_and_deaths(state, prior, attempts, stream.rng, cells)


@kernel
def sweep_blocks(
    state: FeatureState, cells: CellIntervals, fields: tuple, first: int, last: int
) -> None:
    """Offer each row each single flip and each pair, with its latent cells integrated out.

    Given the latent cells a flip would have to explain their noise too, and few could. The
    counts and sums are left out of date.
    """
    plan, tile, bar = Plan(*fields), new_tile(state), np.empty(WIDTH)
    size = len(tile.slots)
    for start in range(first * BLOCK, min(last * BLOCK, len(state.z)), WIDTH):
        read_tile(state, cells, tile, start)
        current = _score(state, cells, tile, 0, splat(0.0), 0, splat(0.0)) if size else splat(0.0)
        for move in range(2 * size):
            i = j = move % size
            if move >= size:
                j = plan.features[i, PARTNER]
            if j >= 0:
                _set_bar(plan, bar, start, len(state.z), move, i, j)
                current = _offer(state, cells, plan, tile, i, j, current, load(bar, 0))
        for lane in range(min(WIDTH, len(state.z) - start)):
            for i in range(size):
                state.z[start + lane, tile.slots[i]] = tile.held[i, lane] > 0


@inlined
def _set_bar(plan: Plan, bar: np.ndarray, start: int, rows: int, move: int, i: int, j: int) -> None:
    """The ratio of posteriors that each row's flip must exceed. A frozen cell's never does."""
    for lane in range(WIDTH):
        n = start + lane
        bar[lane] = 1.0 if plan.mode == CLIMB else 1.0 - uniform_at(plan.key, move * rows + n)
        for k in (i, j):
            past = n - plan.features[k, FIRST]
            if past + rows * (past < 0) < plan.features[k, LENGTH]:
                bar[lane] = 0.0


@inlined
def _offer(
    state: FeatureState,
    cells: CellIntervals,
    plan: Plan,
    tile: Tile,
    i: int,
    j: int,
    current: Lanes,
    bar: Lanes,
) -> Lanes:
    """Flip features i and j, or i alone if they agree, where that passes. Returns the scores."""
    s, t = 1.0 - load(tile.held[i], 0) * 2.0, (1.0 - load(tile.held[j], 0) * 2.0) * int(j != i)
    new = _score(state, cells, tile, i, s, j, t)
    gain = new - current + s * plan.weights[-2, i] + t * plan.weights[-2, j]
    taken = if_less(0.0, bar, if_less(log(bar), gain, 1.0, 0.0), 0.0)
    if total(taken):
        s, t = s * taken, t * taken
        store(tile.held[i], 0, load(tile.held[i], 0) + s)
        store(tile.held[j], 0, load(tile.held[j], 0) + t)
        for d in range(len(state.noise)):
            a, b = _shifted(state, tile, d, i, s, j, t)
            store(tile.lower[d], 0, a)
            store(tile.upper[d], 0, b)
    return if_less(0.0, taken, new, current)


@inlined
def _shifted(
    state: FeatureState, tile: Tile, d: int, i: int, s: Lanes, j: int, t: Lanes
) -> tuple[Lanes, Lanes]:
    loadings, scale = state.loadings, 1 / state.noise[d]
    shift = s * (loadings[tile.slots[i], d] * scale) + t * (loadings[tile.slots[j], d] * scale)
    return load(tile.lower[d], 0) - shift, load(tile.upper[d], 0) - shift


@lean
def _score(
    state: FeatureState, cells: CellIntervals, tile: Tile, i: int, s: Lanes, j: int, t: Lanes
) -> Lanes:
    """The rows' log-likelihoods but for constants, with s added to bit i and t to bit j."""
    result = splat(0.0)
    for d in range(len(state.noise)):
        a, b = _shifted(state, tile, d, i, s, j, t)
        result += if_less(a, b, splat(0.0) if cells.exact[d] else moments(a, b)[0], a * a * -0.5)
    return result


@kernel
def draw_latent(state: FeatureState, cells: CellIntervals, stream: Stream) -> None:
    """Draw every latent cell, gaps included. The sums are left out of date."""
    key, columns = draw_key(stream.rng), len(state.noise)
    left = np.empty(columns)
    for n in range(len(state.x)):
        residual(state.x, state.z, state.loadings, n, left)
        for d in range(columns):
            (lower, upper), sd = interval(cells, n, d), state.noise[d]
            if lower < upper:
                own, mean = int(uniform_at(key, n * columns + d) * 2.0**53), state.x[n, d] - left[d]
                lower = mean + sd * draw_between(own, (lower - mean) / sd, (upper - mean) / sd)
            state.x[n, d] = lower


@kernel
def slide_loadings(state: FeatureState, cells: CellIntervals, stream: Stream) -> None:
    """Redraw each loading given the errors, so that its holders' latent cells slide with it.

    That is a draw of its prior, within the range that keeps each cell in its interval. It goes far
    just where a draw given the latent cells crawls: where a flag is all but certain in the
    holders. This is the interweaving of Yu & Meng (2011). The sums are left out of date.
    """
    x, z, columns = state.x, state.z, len(state.noise)
    least, most = np.empty(columns), np.empty(columns)
    for k in nonzero(state.counts, len(state.counts)):
        least.fill(-math.inf)
        most.fill(math.inf)
        for n in range(len(x)):
            for d in range(columns * (k == z.shape[1] or z[n, k])):
                lower, upper = interval(cells, n, d)
                least[d], most[d] = max(least[d], lower - x[n, d]), min(most[d], upper - x[n, d])
        for d in range(columns):
            old, sd, shift = state.loadings[k, d], state.spread[k, d], 0.0
            if least[d] < most[d]:
                ends = (old + least[d]) / sd, (old + most[d]) / sd
                shift = sd * draw_between(draw_key(stream.rng), ends[0], ends[1]) - old
            state.loadings[k, d], most[d] = old + shift, shift
        for n in range(len(x)):
            for d in range(columns * (k == z.shape[1] or z[n, k])):
                x[n, d] += most[d]
