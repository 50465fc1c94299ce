"""The sweep over Z given the loadings, for one block of rows. Blocks can run on separate threads.

Flips are Metropolis steps, which for a bit mix better than Gibbs draws (Liu 1996). A row is scored
as if it were complete, and then each gap's part is taken out, so that gaps cost by their number.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...numerics.jit import helper, inlined, lean
from ...numerics.simd import WIDTH, if_less, load, splat, store, total
from ...numerics.streams import normal_at, uniform_at
from ..state import STIFF, FeatureState, gaps_of, is_seen
from .plan import BLOCK, CLIMB, FIRST, HOLD, LENGTH, PARTNER, SLOT, Plan


class SweepWork(NamedTuple):
    """One thread's working memory. Features lie along the lanes, as in the plan's weights."""

    held: np.ndarray  # (2, padded K): the bits of two rows
    scores: np.ndarray  # (2, padded K)
    costs: np.ndarray  # (padded K,): those of a row with gaps
    moves: np.ndarray  # (2K or fewer, 2): each feature with itself, and then the pairs
    holding: np.ndarray  # (K + 1,): scratch, for a list of a row's features
    stiff: bool  # whether a feature is so long that a gap's part cannot be taken out again


class _Scored(NamedTuple):
    n: int
    held: np.ndarray
    scores: np.ndarray
    costs: np.ndarray
    gaps: np.ndarray


@helper
def new_work(plan: Plan) -> SweepWork:
    size, padded = len(plan.features), plan.weights.shape[1]
    moves, count, stiff = np.empty((2 * size, 2), np.int64), size, False
    for i in range(size):
        stiff |= plan.weights[-1, i] > STIFF
        moves[i, 0] = moves[i, 1] = moves[count, 0] = i
        moves[count, 1] = plan.features[i, PARTNER]
        count += plan.features[i, PARTNER] >= 0
    held, scores = np.zeros((2, padded)), np.zeros((2, padded))
    return SweepWork(
        held, scores, np.empty(padded), moves[:count], np.empty(size + 1, np.int64), stiff
    )


@lean
def sweep_block(state: FeatureState, plan: Plan, work: SweepWork, block: int) -> None:
    """Update a block of Z, redraw its gaps, and record the changes to the sums."""
    last, changes = min((block + 1) * BLOCK, len(state.x)), plan.changes[block]
    for first in range(block * BLOCK, last, 2):
        _score_rows(state, plan, work, first, min(first + 1, last - 1))
        for n in range(first, min(first + 2, last)):
            gaps = state.gap_columns[gaps_of(state, n)]
            costs = work.costs if len(gaps) else plan.weights[-1]
            row = _Scored(n, work.held[n - first], work.scores[n - first], costs, gaps)
            if len(gaps) and work.stiff:
                _score_cells(state, plan, row)
            elif len(gaps):
                _discount_gaps(state, plan, row)
            if plan.mode != HOLD and _may_flip(state, plan, work.moves, row):
                _offer_flips(state, plan, work, row, changes)
            if len(gaps):
                _draw_gaps(state, plan, row, work.holding, changes)


@inlined
def _score_rows(state: FeatureState, plan: Plan, work: SweepWork, n: int, m: int) -> None:
    """Read and score two rows, which share each load of the weights."""
    x, z, features, weights, held = state.x, state.z, plan.features, plan.weights, work.held
    size, columns, padded = len(features), x.shape[1], weights.shape[1]
    for i in range(size):
        held[0, i], held[1, i] = z[n, features[i, SLOT]], z[m, features[i, SLOT]]
    for lane in range(0, padded, WIDTH):
        one = two = load(weights, (columns + size) * padded + lane)
        for d in range(columns):
            weight = load(weights, d * padded + lane)
            one, two = one + weight * x[n, d], two + weight * x[m, d]
        for i in range(size):
            weight = load(weights, (columns + i) * padded + lane)
            one, two = one + weight * held[0, i], two + weight * held[1, i]
        store(work.scores, lane, one)
        store(work.scores, padded + lane, two)


@inlined
def _residual(state: FeatureState, plan: Plan, row: _Scored, d: int) -> float:
    sums = splat(0.0)
    for lane in range(0, len(row.held), WIDTH):
        sums += load(row.held, lane) * load(plan.weights[d], lane)
    return state.x[row.n, d] - state.loadings[-1, d] - total(sums) * state.noise[d] ** 2


@inlined
def _discount_gaps(state: FeatureState, plan: Plan, row: _Scored) -> None:
    """Make the row's scores and costs those of its observed cells."""
    for lane in range(0, len(row.held), WIDTH):
        store(row.costs, lane, load(plan.weights[-1], lane))
    for d in row.gaps:
        left, half = _residual(state, plan, row, d), 0.5 * state.noise[d] ** 2
        for lane in range(0, len(row.held), WIDTH):
            weight = load(plan.weights[d], lane)
            store(row.scores, lane, load(row.scores, lane) - weight * left)
            store(row.costs, lane, load(row.costs, lane) - weight * weight * half)


@lean
def _score_cells(state: FeatureState, plan: Plan, row: _Scored) -> None:
    """Work out the row's scores and costs afresh, from its observed cells."""
    for i in range(len(row.held)):
        row.scores[i], row.costs[i] = plan.weights[-2, i], 0.0
    for d in range(len(state.noise)):
        if is_seen(state, row.n, d):
            left = _residual(state, plan, row, d)
            for i in range(len(plan.features)):
                row.scores[i] += plan.weights[d, i] * left
                row.costs[i] += 0.5 * (plan.weights[d, i] * state.noise[d]) ** 2


@inlined
def _may_flip(state: FeatureState, plan: Plan, moves: np.ndarray, row: _Scored) -> bool:
    """Most rows are certain, and one uniform against a bound on any flip's chance settles them."""
    chance = 0.0
    for lane in range(0, len(row.held), WIDTH):
        signs = 1.0 - 2.0 * load(row.held, lane)
        gain = signs * load(row.scores, lane) - load(row.costs, lane)
        chance += total(_exp_bound(if_less(gain, 0.0, gain, 0.0)))
    for move in range(len(plan.features), len(moves)):
        chance += _exp_bound(min(_gain(state, plan, row, moves[move, 0], moves[move, 1]), 0.0))
    return chance >= _uniform(state, plan, row, 0)


@inlined
def _offer_flips(
    state: FeatureState, plan: Plan, work: SweepWork, row: _Scored, changes: np.ndarray
) -> None:
    """Offer a row each single flip, and then each pair."""
    u, moves = _uniform(state, plan, row, 0), work.moves
    for move in range(len(moves)):
        i, j = moves[move, 0], moves[move, 1]
        gain = _gain(state, plan, row, i, j)
        if gain < -40 or _is_frozen(state, plan, row, i) or _is_frozen(state, plan, row, j):
            continue
        chance = 1.0 if gain > 0 else math.exp(gain)
        if gain <= 0 and u >= chance:
            u = (u - chance) / (1 - chance) if chance < 1 else u  # uniform again
            continue
        u = _uniform(state, plan, row, 1 + move)
        for turn in range(1 + (j != i)):
            _flip(state, plan, row, j if turn else i, changes)
        if len(row.gaps) and work.stiff:
            _score_cells(state, plan, row)


@inlined
def _uniform(state: FeatureState, plan: Plan, row: _Scored, which: int) -> float:
    """One of the row's uniforms. When climbing it is 1, so that only sure flips are taken."""
    return 1.0 if plan.mode == CLIMB else uniform_at(plan.key, which * len(state.x) + row.n)


@inlined
def _is_frozen(state: FeatureState, plan: Plan, row: _Scored, i: int) -> bool:
    past = row.n - plan.features[i, FIRST]
    return past + len(state.x) * (past < 0) < plan.features[i, LENGTH]


@inlined
def _exp_bound(gain: Any) -> Any:
    """(1 − gain/16)⁻¹⁶, which is at least exp(gain), and far cheaper."""
    bound = 1.0 / (1.0 - gain * (1 / 16))
    for _ in range(4):
        bound = bound * bound
    return bound


@inlined
def _gain(state: FeatureState, plan: Plan, row: _Scored, i: int, j: int) -> float:
    """The change in the log posterior from flipping features i and j, or i alone if they agree."""
    weights, s, t = plan.weights, 1 - 2 * row.held[i], 1 - 2 * row.held[j]
    gain = s * row.scores[i] - row.costs[i]
    if j == i:
        return gain
    link = weights[len(state.noise) + j, i]
    for d in row.gaps:
        link += weights[d, i] * weights[d, j] * state.noise[d] ** 2
    return gain + t * row.scores[j] - row.costs[j] + s * t * link


@inlined
def _flip(state: FeatureState, plan: Plan, row: _Scored, i: int, changes: np.ndarray) -> None:
    """Flip a bit, and follow it in the sums and in the row's scores."""
    held, weights, columns = row.held, plan.weights, len(state.noise)
    size, sign = len(plan.features), 1 - 2 * held[i]
    state.z[row.n, plan.features[i, SLOT]] = 1 - held[i]
    held[i] += 0.5 * sign
    for j in range(size):
        changes[i, j] += sign * held[j]
    held[i] += 0.5 * sign
    changes[i, size] += sign
    for d in range(columns):
        changes[i, size + 1 + d] += sign * state.x[row.n, d]
    for lane in range(0, len(held), WIDTH):
        links = load(weights[columns + i], lane)
        for gap in row.gaps:
            links += load(weights[gap], lane) * (weights[gap, i] * state.noise[gap] ** 2)
        store(row.scores, lane, load(row.scores, lane) + links * sign)


@inlined
def _draw_gaps(
    state: FeatureState, plan: Plan, row: _Scored, holding: np.ndarray, changes: np.ndarray
) -> None:
    """Draw the gaps given the row's features or, when climbing, put them at their means."""
    size, count, x = len(plan.features), 0, state.x[row.n]
    for i in range(size):
        holding[count] = i
        count += row.held[i] > 0
    holding[count] = size
    for d in row.gaps:
        change = -_residual(state, plan, row, d)
        if plan.mode != CLIMB:
            key = int(_uniform(state, plan, row, 2 * size + 1 + d) * 2.0**53)
            change += state.noise[d] * normal_at(key)
        place = np.uint64(size + 1 + d)
        changes[size + 1, place] += change * (2 * x[d] + change)
        x[d] += change
        for i in holding[: count + 1]:
            changes[np.uint64(i), place] += change
