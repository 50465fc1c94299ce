"""The sweep over Z given the loadings, in blocks of rows that can run on separate threads.

The prior couples rows through the column counts. To cut that link exactly, put the rows in a
random order and freeze each column up to and including its first holder. Given a frequency drawn
from its Beta conditional, the later cells are independent, and no column can empty.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import helper, inlined, kernel
from ..streams import Stream, draw_key, uniform_at
from .prior import STICKS, Prior, beta_shapes, draw_log_odds, stick_log_odds
from .state import State, nonzero, residual

SAMPLE, CLIMB, TALLY = range(3)
TILE = 128  # rows whose data and scores stay in cache between the matrix products
BLOCK = 16 * TILE  # rows that share one set of sums, whatever the number of threads
_LIKE = 0.4  # the cosine above which two features' cells are also flipped together


class Plan(NamedTuple):
    """What all blocks of a sweep share, for the K occupied slots.

    Attributes
    ----------
    slots : (K + 1,)
        The occupied slots, and then the offset.
    weighted, overlap : (K, D) and (K, K + 1)
        The loadings over the noise variance, and their products with the loadings and offset.
    log_odds : (K,)
    frozen : (K, 2)
        The first row and the length of each column's frozen stretch, which wraps around.
    partner : (K,)
        The feature to flip together with each, or −1.
    mode : int
        SAMPLE; CLIMB, which takes only the flips that raise the posterior, for the search; or
        TALLY, which leaves Z alone.
    """

    slots: np.ndarray
    weighted: np.ndarray
    overlap: np.ndarray
    log_odds: np.ndarray
    frozen: np.ndarray
    partner: np.ndarray
    key: int
    mode: int


@kernel
def plan_sweep(state: State, prior: Prior, pairs: bool, mode: int, stream: Stream) -> tuple:
    """The fields of a `Plan`, as a plain tuple, which is cheaper to hand back to Python."""
    rng, z, loadings = stream.rng, state.z, state.loadings
    rows, capacity = z.shape
    occupied = nonzero(state.counts, capacity)
    size, columns = len(occupied), len(state.noise)
    slots = np.empty(size + 1, np.int64)
    weighted, overlap = np.empty((size, columns)), np.empty((size, size + 1))
    log_odds, frozen = np.empty(size), np.zeros((size, 2), np.int64)
    start, backwards = int(rng.random() * rows), rng.random() < 0.5
    slots[size] = capacity
    for i, k in enumerate(occupied):
        slots[i], m = k, state.counts[k]
        for d in range(columns):
            weighted[i, d] = loadings[k, d] / state.noise[d] ** 2
        if mode != SAMPLE:
            log_odds[i] = math.log(m / (rows - m + beta_shapes(prior)[1]))
            continue
        sticks = prior.kind == STICKS
        log_odds[i] = (
            stick_log_odds(prior.log_frequency[k]) if sticks else draw_log_odds(prior, m, rng)
        )
        n, length = start, 1
        while not z[n, k]:
            n += -1 if backwards else 1
            n += rows * ((n < 0) - (n == rows))
            length += 1
        frozen[i, 0], frozen[i, 1] = n if backwards else start, length
    for i in range(size):
        for j in range(size + 1):
            total = 0.0
            for d in range(columns):
                total += weighted[i, d] * loadings[slots[j], d]
            overlap[i, j] = total

    # The sweep leaves the loadings alone, so they may choose the pairs.
    partner = np.empty(size, np.int64)
    for i in range(size):
        partner[i], best = -1, 0.0
        for j in range(size * pairs):
            cosine = abs(overlap[i, j]) / math.sqrt(overlap[i, i] * overlap[j, j])
            if j != i and cosine > _LIKE:
                score = cosine * (1 + rng.random())
                if score > best:
                    partner[i], best = j, score
    return slots, weighted, overlap, log_odds, frozen, partner, draw_key(rng), mode


@kernel
def sweep_blocks(state: State, fields: tuple, sums: np.ndarray, first: int, last: int) -> None:
    """Update blocks `first` to `last` of Z, redraw their gaps, and total them in `sums`.

    Each block's sums are (K + 2, K + 1 + D): [ZᵀZ, ZᵀX] with the offset last, and a final row
    that ends with the sums of squares.
    """
    plan = Plan(*fields)
    x, z, slots = state.x, state.z, plan.slots
    size, columns = len(slots) - 1, x.shape[1]
    held_store, score_store = np.empty((size + 1) * TILE), np.empty((2, size * TILE))
    gram, cross = np.empty((size + 1, size + 1)), np.empty((size + 1, columns))
    for block in range(first, last):
        total = sums[block]
        squares = total[size + 1, size + 1 :]
        for start in range(block * BLOCK, min((block + 1) * BLOCK, len(x)), TILE):
            rows = min(TILE, len(x) - start)
            tile = x[start : start + rows]
            held = held_store[: (size + 1) * rows].reshape(size + 1, rows)
            for i in range(size + 1):
                for r in range(rows):
                    held[i, r] = z[start + r, slots[i]] if i < size else 1
            complete = 0
            for n in range(start, start + rows):
                if state.gappy[n]:
                    _sweep_row_with_gaps(state, plan, n)
                    for i in range(size):
                        held[i, n - start] = z[n, slots[i]]
                else:
                    complete += 1
            if size and complete and plan.mode != TALLY:
                scores = score_store[0, : size * rows].reshape(size, rows)
                fitted = score_store[1, : size * rows].reshape(size, rows)
                np.dot(plan.weighted, tile.T, scores)
                np.dot(plan.overlap, held, fitted)
                for cell in range(size * rows):
                    score_store[0, cell] -= score_store[1, cell]
                _sweep_tile(z, state.gappy, plan, start, held, scores)

            np.dot(held, held.T, gram)
            np.dot(held, tile, cross)
            for i in range(size + 1):
                for j in range(size + 1):
                    total[i, j] += gram[i, j]
                for d in range(columns):
                    total[i, size + 1 + d] += cross[i, d]
            for r in range(rows):
                for d in range(columns):
                    squares[d] += tile[r, d] ** 2


@kernel
def gather_sums(state: State, slots: np.ndarray, sums: np.ndarray) -> None:
    """Add up the blocks' sums, in order, and put them in the state."""
    size, total = len(slots), sums[0]
    for block in range(1, len(sums)):
        for i in range(total.shape[0]):
            for j in range(total.shape[1]):
                total[i, j] += sums[block, i, j]
    state.gram.fill(0.0)
    state.cross.fill(0.0)
    for i, k in enumerate(slots):
        for j in range(size):
            state.gram[k, slots[j]] = total[i, j]
        for d in range(len(state.squares)):
            state.cross[k, d] = total[i, size + d]
            state.squares[d] = total[size, size + d]
        if i < size - 1:
            state.counts[k] = int(total[i, i])


@inlined
def _is_free(n: int, rows: int, first: int, length: int) -> bool:
    return n - first + rows * (n < first) >= length


@inlined
def _may_flip(gain: float, u: float) -> bool:
    """True whenever u < exp(gain), and seldom otherwise. Unlike exp, it vectorises."""
    bound = (1 - 0.125 * min(gain, 0.0)) ** 2
    return u * (bound * bound) ** 2 < 1


@inlined
def _flips(gain: float, u: float, mode: int) -> bool:
    """The Metropolis decision, which for a bit mixes better than a Gibbs draw (Liu 1996)."""
    return gain > 0 or (mode == SAMPLE and _may_flip(gain, u) and u < math.exp(gain))


@helper
def _sweep_tile(
    z: np.ndarray, gappy: np.ndarray, plan: Plan, start: int, held: np.ndarray, scores: np.ndarray
) -> None:
    """Flip the cells of complete rows, a feature at a time, so that the inner loop is over rows.

    `scores[i, r]` is feature i's weighted loadings times row r's residual. A flip of sign s
    changes the log posterior by s (score + log odds) − ½ overlap[i, i].
    """
    size, rows = scores.shape
    overlap, log_odds, frozen = plan.overlap, plan.log_odds, plan.frozen
    gains, uniforms, likely = np.empty(rows), np.empty(rows), np.empty(rows, np.bool_)
    for move in range(2 * size):
        i = move % size
        j = i if move < size else plan.partner[i]
        if j < 0:
            continue
        both = j != i
        cost, link = 0.5 * (overlap[i, i] + both * overlap[j, j]), both * overlap[i, j]
        odds_i, odds_j, position = log_odds[i], log_odds[j], move * len(z) + start
        candidates = 0
        for r in range(rows):
            s, t = 1 - 2 * held[i, r], both * (1 - 2 * held[j, r])
            gain = s * (scores[i, r] + odds_i) + t * (scores[j, r] + odds_j) - s * t * link - cost
            u = uniform_at(plan.key, position + r)
            gains[r], uniforms[r], likely[r] = gain, u, _may_flip(gain, u)
            candidates += _may_flip(gain, u)
        for r in range(rows if candidates else 0):
            n = start + r
            if (
                likely[r]
                and not gappy[n]
                and _is_free(n, len(z), frozen[i, 0], frozen[i, 1])
                and _is_free(n, len(z), frozen[j, 0], frozen[j, 1])
                and _flips(gains[r], uniforms[r], plan.mode)
            ):
                for turn in range(1 + both):
                    k = j if turn else i
                    sign = 1 - 2 * held[k, r]
                    held[k, r] += sign
                    z[n, plan.slots[k]] = held[k, r]
                    for other in range(size):
                        scores[other, r] -= sign * overlap[k, other]


@helper
def _sweep_row_with_gaps(state: State, plan: Plan, n: int) -> None:
    """The same flips, judged by the observed cells alone. Then draw the gaps given the result."""
    x, z, loadings, noise, slots = state.x, state.z, state.loadings, state.noise, plan.slots
    size, columns, frozen = len(slots) - 1, len(noise), plan.frozen
    left, weight = np.empty(columns), np.empty(columns)
    residual(x, z, loadings, n, left)
    for d in range(columns):
        weight[d] = state.seen[n, d] / noise[d] ** 2
    for move in range(0 if plan.mode == TALLY else 2 * size):
        i = move if move < size else move - size
        j = i if move < size else plan.partner[i]
        if j < 0 or not (
            _is_free(n, len(z), frozen[i, 0], frozen[i, 1])
            and _is_free(n, len(z), frozen[j, 0], frozen[j, 1])
        ):
            continue
        first, second = slots[i], slots[j]
        s, t = 1 - 2 * z[n, first], (j != i) * (1 - 2 * z[n, second])
        gain = s * plan.log_odds[i] + t * plan.log_odds[j]
        for d in range(columns):
            change = s * loadings[first, d] + t * loadings[second, d]
            gain += weight[d] * change * (left[d] - 0.5 * change)
        if _flips(gain, uniform_at(plan.key, move * len(z) + n), plan.mode):
            z[n, first] += s
            z[n, second] += t
            for d in range(columns):
                left[d] -= s * loadings[first, d] + t * loadings[second, d]
    for d in range(columns):
        if not state.seen[n, d]:
            x[n, d] -= left[d]
            if plan.mode != CLIMB:
                x[n, d] += noise[d] * _normal_at(plan.key, 2 * (size * len(z) + n * columns + d))


@inlined
def _normal_at(key: int, position: int) -> float:
    """A standard normal from two uniforms, by the Box-Muller transform."""
    radius = math.sqrt(-2 * math.log(1 - uniform_at(key, position)))
    return radius * math.cos(2 * math.pi * uniform_at(key, position + 1))
