"""The sweep over Z given the loadings, in blocks of rows that can run on separate threads.

The prior couples rows through the column counts. To cut that link exactly, put the rows in a
random order and freeze each column up to and including its first holder. Given a frequency drawn
from its Beta conditional, the later cells are independent, and no column can empty.

Flips are Metropolis steps, which for a bit mix better than Gibbs draws (Liu 1996).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import helper, inlined, lean
from ..simd import WIDTH, if_less, load, store, total
from ..streams import draw_key, uniform_at
from .prior import STICKS, Prior, beta_shapes, draw_log_odds, stick_log_odds
from .state import State, nonzero, residual

SAMPLE, CLIMB, HOLD = range(3)
BLOCK = 2048  # rows that share one record of changes, whatever the number of threads
_LIKE = 0.5  # the cosine above which two features' cells are also flipped together


class Plan(NamedTuple):
    """What all blocks of a sweep share, for the K occupied slots.

    A feature's *score* in a row is its log odds, plus its loadings times the row's residual over
    the noise variance. A flip of sign s then changes the log posterior by s·score − cost.

    Attributes
    ----------
    features : (K, 4)
        Each one's slot; the first row and the length of its frozen stretch, which wraps around;
        and the feature to flip together with it, or −1.
    weights : (D + K + 3, K padded to whole lanes)
        The scores are a row's cells, its K bits and a 1, times the first D + K + 1 rows of this:
        features lie along the lanes, so Z and X are read as they are stored. The last two rows
        are the costs and the log odds.
    changes : (blocks, K + 2, K + 1 + D)
        What each block adds to [ZᵀZ, ZᵀX], with the offset after the features and ZᵀZ still to
        be added to its transpose. The last row ends with what it adds to the sums of squares.
    mode : int
        SAMPLE; CLIMB, which takes only the flips that gain, for the search; or HOLD, which takes
        none and only redraws the gaps.
    """

    features: np.ndarray
    weights: np.ndarray
    changes: np.ndarray
    key: int
    mode: int


SLOT, FIRST, LENGTH, PARTNER = range(4)


@helper
def plan_sweep(
    state: State, prior: Prior, pairs: bool, mode: int, rng: np.random.Generator
) -> Plan:
    z, loadings, noise = state.z, state.loadings, state.noise
    (rows, capacity), columns = z.shape, len(noise)
    slots = nonzero(state.counts, capacity)
    size = len(slots)
    features = np.zeros((size, 4), np.int64)
    weights = np.zeros((columns + size + 3, -(-size // WIDTH) * WIDTH))
    weighted = np.empty(columns)
    for i in range(size, weights.shape[1]):
        weights[-2, i] = 1e9
    # A climb takes no random numbers, so its length, which rounding can sway, leaves no trace.
    key = 0 if mode == CLIMB else draw_key(rng)
    start, backwards = int(uniform_at(key, -1) * rows), uniform_at(key, -2) < 0.5
    for i, k in enumerate(slots):
        features[i, SLOT], m = k, state.counts[k]
        if mode != SAMPLE:
            log_odds = math.log(m / (rows - m + beta_shapes(prior)[1]))
        elif prior.kind == STICKS:
            log_odds = stick_log_odds(prior.log_frequency[k])
        else:
            log_odds = draw_log_odds(prior, m, rng)
        if mode == SAMPLE:
            n, length = start, 1
            while not z[n, k]:
                n += -1 if backwards else 1
                n += rows * ((n < 0) - (n == rows))
                length += 1
            features[i, FIRST], features[i, LENGTH] = n if backwards else start, length
        for d in range(columns):
            weights[d, i] = weighted[d] = loadings[k, d] / noise[d] ** 2
        for j in range(size + 1):
            other, overlap = slots[j] if j < size else capacity, 0.0
            for d in range(columns):
                overlap += weighted[d] * loadings[other, d]
            weights[columns + j, i] = -overlap
        weights[-3, i] += log_odds
        weights[-2, i], weights[-1, i] = -0.5 * weights[columns + i, i], log_odds

    # The sweep leaves the loadings alone, so they may choose the pairs.
    for i in range(size):
        features[i, PARTNER], best = -1, 0.0
        for j in range(size * pairs):
            cosine = abs(weights[columns + j, i]) / math.sqrt(4 * weights[-2, i] * weights[-2, j])
            if j != i and cosine > _LIKE and (j > i or features[j, PARTNER] != i):
                merit = cosine * (1 + uniform_at(key, -3 - i * size - j))
                if merit > best:
                    features[i, PARTNER], best = j, merit
    changes = np.zeros((-(-rows // BLOCK), size + 2, size + 1 + columns))
    return Plan(features, weights, changes, key, mode)


@helper
def sweep_block(state: State, plan: Plan, block: int) -> None:
    """Update a block of Z, redraw its gaps, and record the changes to the sums."""
    x, z, gappy, features, weights = state.x, state.z, state.gappy, plan.features, plan.weights
    size, columns, padded = len(features), x.shape[1], weights.shape[1]
    held, scores = np.zeros((2, padded + 1)), np.empty((2, padded))
    scratch, changes = np.empty((2, columns)), plan.changes[block]
    paired, pairs = np.empty(size, np.int64), 0
    for i in range(size):
        paired[pairs] = i
        pairs += features[i, PARTNER] >= 0
    last = min((block + 1) * BLOCK, len(x))
    # Two rows at a time share each load of the weights.
    for n in range(block * BLOCK, last, 2):
        m = min(n + 1, last - 1)
        for i in range(size):
            held[0, i], held[1, i] = z[n, features[i, SLOT]], z[m, features[i, SLOT]]
        scored = plan.mode != HOLD and not (gappy[n] and gappy[m])
        for lane in range(0, padded * scored, WIDTH):
            one = two = load(weights, (columns + size) * padded + lane)
            for d in range(columns):
                weight = load(weights, d * padded + lane)
                one, two = one + weight * x[n, d], two + weight * x[m, d]
            for i in range(size):
                weight = load(weights, (columns + i) * padded + lane)
                one, two = one + weight * held[0, i], two + weight * held[1, i]
            store(scores, lane, one)
            store(scores, padded + lane, two)
        for r in range(1 + m - n):
            if gappy[n + r]:
                _sweep_row_with_gaps(state, plan, n + r, held[r], scratch, changes)
            elif scored:
                # Most rows are certain, and one uniform against a bound on the chance of any
                # flip settles them.
                chance = 0.0
                for lane in range(0, padded, WIDTH):
                    signs = 1.0 - 2.0 * load(held, r * (padded + 1) + lane)
                    gain = signs * load(scores, r * padded + lane)
                    gain = gain - load(weights, (columns + size + 1) * padded + lane)
                    chance += total(_exp_bound(if_less(gain, 0.0, gain, 0.0)))
                for pair in range(pairs):
                    i = paired[pair]
                    both = _gain(weights, columns, held[r], scores[r], i, features[i, PARTNER])
                    chance += _exp_bound(min(both, 0.0))
                if chance >= _uniform(plan, len(x), n + r, 0):
                    _sweep_row(x, z, plan, n + r, held[r], scores[r], changes)


@helper
def apply_changes(state: State, plan: Plan) -> None:
    """Add the blocks' changes to the sums, in order."""
    features, changes, gram = plan.features, plan.changes, state.gram
    size, offset = len(features), state.z.shape[1]
    for block in range(len(changes)):
        for i in range(size + 1):
            k = features[i, SLOT] if i < size else offset
            for j in range(size + 1):
                other = features[j, SLOT] if j < size else offset
                gram[k, other] += changes[block, i, j] + changes[block, j, i]
            for d in range(len(state.squares)):
                state.cross[k, d] += changes[block, i, size + 1 + d]
        for d in range(len(state.squares)):
            state.squares[d] += changes[block, size + 1, size + 1 + d]
    for k in features[:, SLOT]:
        state.counts[k] = int(gram[k, k])


@inlined
def _uniform(plan: Plan, rows: int, n: int, which: int) -> float:
    """One of row n's uniforms. When climbing it is 1, so that only sure flips are taken."""
    return 1.0 if plan.mode == CLIMB else uniform_at(plan.key, which * rows + n)


@inlined
def _is_free(features: np.ndarray, i: int, rows: int, n: int) -> bool:
    return n - features[i, FIRST] + rows * (n < features[i, FIRST]) >= features[i, LENGTH]


@inlined
def _exp_bound(gain: Any) -> Any:
    """(1 − gain/16)⁻¹⁶, which is at least exp(gain), and far cheaper."""
    bound = 1.0 / (1.0 - gain * (1 / 16))
    for _ in range(4):
        bound = bound * bound
    return bound


@inlined
def _gain(
    weights: np.ndarray, columns: int, held: np.ndarray, scores: np.ndarray, i: int, j: int
) -> float:
    """The change in the log posterior from flipping features i and j, or i alone if they agree."""
    s, t = 1 - 2 * held[i], 1 - 2 * held[j]
    gain = s * scores[i] - weights[-2, i]
    if j == i:
        return gain
    return gain + t * scores[j] - weights[-2, j] + s * t * weights[columns + j, i]


@inlined
def _accepts(gain: float, u: float) -> bool:
    return gain > 0 or (gain > -40 and u < math.exp(gain))


@lean
def _flip(
    x: np.ndarray, z: np.ndarray, plan: Plan, n: int, i: int, held: np.ndarray, changes: np.ndarray
) -> None:
    size, sign = len(plan.features), 1 - 2 * held[i]
    z[n, plan.features[i, SLOT]] = 1 - held[i]
    held[i] += 0.5 * sign
    for j in range(size):
        changes[i, j] += sign * held[j]
    held[i] += 0.5 * sign
    changes[i, size] += sign
    for d in range(x.shape[1]):
        changes[i, size + 1 + d] += sign * x[n, d]


@lean
def _sweep_row(
    x: np.ndarray,
    z: np.ndarray,
    plan: Plan,
    n: int,
    held: np.ndarray,
    scores: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Offer a complete row each single flip, and then each pair."""
    features, weights = plan.features, plan.weights
    (rows, columns), size = x.shape, len(features)
    u = _uniform(plan, rows, n, 0)
    for move in range(2 * size):
        i = move if move < size else move - size
        j = i if move < size else features[i, PARTNER]
        if j < 0:
            continue
        gain = _gain(weights, columns, held, scores, i, j)
        if gain < -40 or not (_is_free(features, i, rows, n) and _is_free(features, j, rows, n)):
            continue
        chance = 1.0 if gain > 0 else math.exp(gain)
        if gain <= 0 and u >= chance:
            u = (u - chance) / (1 - chance) if chance < 1 else u  # uniform again
            continue
        u = _uniform(plan, rows, n, 1 + move)
        for turn in range(1 + (j != i)):
            k = j if turn else i
            sign = 1 - 2 * held[k]
            _flip(x, z, plan, n, k, held, changes)
            for other in range(size):
                scores[other] += sign * weights[columns + k, other]


@lean
def _sweep_row_with_gaps(
    state: State, plan: Plan, n: int, held: np.ndarray, scratch: np.ndarray, changes: np.ndarray
) -> None:
    """The same flips, judged by the observed cells alone. Then draw the gaps given the result."""
    x, z, loadings, noise, features = state.x, state.z, state.loadings, state.noise, plan.features
    (rows, columns), size = x.shape, len(features)
    left, weight = scratch[0], scratch[1]
    residual(x, z, loadings, n, left)
    for d in range(columns):
        weight[d] = state.seen[n, d] / noise[d] ** 2
    for move in range(0 if plan.mode == HOLD else 2 * size):
        i = move if move < size else move - size
        j = i if move < size else features[i, PARTNER]
        if j < 0 or not (_is_free(features, i, rows, n) and _is_free(features, j, rows, n)):
            continue
        first, second = features[i, SLOT], features[j, SLOT]
        s, t = 1 - 2 * held[i], (j != i) * (1 - 2 * held[j])
        gain = s * plan.weights[-1, i] + t * plan.weights[-1, j]
        for d in range(columns):
            change = s * loadings[first, d] + t * loadings[second, d]
            gain += weight[d] * change * (left[d] - 0.5 * change)
        if _accepts(gain, _uniform(plan, rows, n, move)):
            for turn in range(1 + (j != i)):
                _flip(x, z, plan, n, j if turn else i, held, changes)
            for d in range(columns):
                left[d] -= s * loadings[first, d] + t * loadings[second, d]

    for d in range(columns):
        if state.seen[n, d]:
            left[d] = 0.0
            continue
        left[d] = -left[d]
        if plan.mode != CLIMB:  # a normal draw, by the Box-Muller transform
            radius = math.sqrt(-2 * math.log(1 - _uniform(plan, rows, n, 2 * (size + d))))
            angle = 2 * math.pi * _uniform(plan, rows, n, 2 * (size + d) + 1)
            left[d] += noise[d] * radius * math.cos(angle)
        changes[size + 1, size + 1 + d] += left[d] * (2 * x[n, d] + left[d])
        x[n, d] += left[d]
    for i in range(size + 1):
        for d in range(columns if i == size or held[i] else 0):
            changes[i, size + 1 + d] += left[d]
