"""Moves that change whole columns of Z.

Each takes two slots j and k, integrates their loadings out given all the others', and on
acceptance draws them afresh. A row that holds either has one of three patterns: j alone, k alone
or both. The patterns' counts and summed residuals are all that the evidence depends on.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import helper, inlined, lean
from ..prior import ColumnPrior, accept_columns, birth_odds, log_weight
from ..state import STIFF, FeatureState, nonzero, pick_unshared, residual, tally_row

ONLY_J, ONLY_K, BOTH = range(3)
REALLOCATE, SPLIT, MERGE = range(3)


class Pair(NamedTuple):
    """The patterns' counts (3,) and summed residuals (3, D), in units of the noise."""

    j: int
    k: int
    counts: np.ndarray
    sums: np.ndarray


@helper
def complement(state: FeatureState, prior: ColumnPrior, rng: np.random.Generator) -> bool:
    """Propose that a feature be held by exactly the rows that lack it. There must be an offset.

    The offset and the feature's loadings can absorb this, so the priors decide. The move is its
    own inverse, and needs only the sums until it is accepted.
    """
    z, gram, cross = state.z, state.gram, state.cross
    rows, offset, columns = state.counts[-1], z.shape[1], len(state.noise)
    slots = nonzero(state.counts, offset)
    if len(slots) == 0:
        return False
    j = slots[int(rng.random() * len(slots))]
    m = state.counts[j]
    if m == rows:
        return False
    old = Pair(j, offset, np.zeros(3), np.zeros((3, columns)))
    new = Pair(j, offset, np.zeros(3), np.zeros((3, columns)))
    old.counts[BOTH] = new.counts[ONLY_K] = m
    old.counts[ONLY_K] = new.counts[BOTH] = rows - m
    for d in range(columns):
        holders, everyone = cross[j, d], cross[offset, d]
        for other in slots:
            holders -= (other != j) * gram[j, other] * state.loadings[other, d]
            everyone -= (other != j) * gram[offset, other] * state.loadings[other, d]
        old.sums[BOTH, d] = new.sums[ONLY_K, d] = holders / state.noise[d]
        old.sums[ONLY_K, d] = new.sums[BOTH, d] = (everyone - holders) / state.noise[d]
    log_ratio = _log_evidence_ratio(state, new, old, rng)
    log_ratio += log_weight(prior, rows - m) - log_weight(prior, m)
    if not accept_columns(prior, log_ratio, (j, rows - m), (j, rows - m), rng):
        return False

    for n in range(len(z)):
        z[n, j] = 1 - z[n, j]
    for other in range(offset + 1):
        gram[j, other] = gram[other, j] = gram[offset, other] - gram[j, other]
    gram[j, j] = state.counts[j] = rows - m
    for d in range(columns):
        cross[j, d] = cross[offset, d] - cross[j, d]
    _evidence(state, new, True, rng)
    return True


@helper
def regroup(
    state: FeatureState, prior: ColumnPrior, move: int, budget: float, rng: np.random.Generator
) -> bool:
    """Propose new patterns for the rows that hold either of two random slots.

    REALLOCATE recombines two columns by drawing all the patterns anew, with probability q. SPLIT
    does so for a slot k that was empty, and MERGE, its inverse, gives all the rows j alone.
    From K features a split is accepted with ratio

        evidence ratio · birth odds · w(mⱼ) w(mₖ) / (w(m) · (K + 1) · q),

    so splits and merges must be tried equally often. No move changes the set of rows, so those
    that would visit more than `budget` of them are skipped in proportion, at no cost in exactness.
    """
    z, counts = state.z, state.counts
    slots = nonzero(counts, z.shape[1])
    size = len(slots)
    if size < (1 if move == SPLIT else 2) or (move == SPLIT and size == z.shape[1]):
        return False
    place = int(rng.random() * size)
    j = slots[place]
    k = slots[(place + 1 + int(rng.random() * (size - 1))) % size]
    if move == SPLIT:
        k = pick_unshared(counts, z[0], 0, rng)
    union = counts[j] + counts[k] - int(state.gram[j, k])
    if rng.random() * (union + len(z) / 64) > budget:
        return False

    rows, before, left = _members(state, j, k, union, rng)
    after = np.zeros(union, np.int64)
    log_ratio = 0.0
    ratios = state.spread[j, 0] / state.noise[0], state.spread[k, 0] / state.noise[0]
    for drawing in (True, False):
        if move == REALLOCATE or move == (SPLIT if drawing else MERGE):
            log_q = _allocate(left, after if drawing else before, ratios, drawing, rng)
            log_ratio += -log_q if drawing else log_q
    old, new = _pair(j, k, before, left), _pair(j, k, after, left)
    mj, mk = int(union - new.counts[ONLY_K]), int(union - new.counts[ONLY_J])
    if mj == 0 or (mk == 0 and move != MERGE):
        return False
    for m, sign in ((mj, 1), (mk, 1), (counts[j], -1), (counts[k], -1)):
        log_ratio += sign * log_weight(prior, m) if m else 0.0
    if move in (SPLIT, MERGE):
        fewer = size - (move == MERGE)
        log_ratio += math.log(birth_odds(prior, fewer) / (fewer + 1)) * (1 if move == SPLIT else -1)
    log_ratio += _log_evidence_ratio(state, new, old, rng)
    if not accept_columns(prior, log_ratio, (j, mj), (k, mk), rng):
        return False

    held = np.empty(len(counts), np.int64)
    for i, n in enumerate(rows):
        if after[i] != before[i]:
            tally_row(state, n, -1, held)
            z[n, j], z[n, k] = after[i] != ONLY_K, after[i] != ONLY_J
            tally_row(state, n, 1, held)
    _evidence(state, new, True, rng)
    return True


@helper
def _members(
    state: FeatureState, j: int, k: int, union: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that hold j or k, shuffled; their patterns; and what the other features leave."""
    z, loadings, noise = state.z, state.loadings, state.noise
    rows, patterns = np.empty(union, np.int64), np.empty(union, np.int64)
    left = np.empty((union, len(noise)))
    size = 0
    for n in range(len(z)):
        if z[n, j] | z[n, k]:
            place = int(rng.random() * (size + 1))
            rows[size] = rows[place]
            rows[place] = n
            size += 1
    for i in range(union):
        n = rows[i]
        has_j, has_k = z[n, j], z[n, k]
        patterns[i] = has_j + 2 * has_k - 1
        residual(state.x, z, loadings, n, left[i])
        for d in range(len(noise)):
            left[i, d] = (left[i, d] + has_j * loadings[j, d] + has_k * loadings[k, d]) / noise[d]
    return rows, patterns, left


@helper
def _pair(j: int, k: int, patterns: np.ndarray, left: np.ndarray) -> Pair:
    counts, sums = np.zeros(3), np.zeros((3, left.shape[1]))
    for i, pattern in enumerate(patterns):
        counts[pattern] += 1
        for d in range(left.shape[1]):
            sums[pattern, d] += left[i, d]
    return Pair(j, k, counts, sums)


@inlined
def _covariance(counts: np.ndarray, ratio_j: float, ratio_k: float) -> tuple[float, float, float]:
    """The entries jj, jk and kk of the two loadings' posterior covariance."""
    j, k, both = counts[ONLY_J] + ratio_j**-2, counts[ONLY_K] + ratio_k**-2, counts[BOTH]
    determinant = j * k + both * (j + k)
    return (k + both) / determinant, -both / determinant, (j + both) / determinant


@lean
def _log_evidence_ratio(
    state: FeatureState, new: Pair, old: Pair, rng: np.random.Generator
) -> float:
    """Where rounding error would decide, it refuses the move, and likewise the move back."""
    after, before = _evidence(state, new, False, rng), _evidence(state, old, False, rng)
    return after - before if max(after, before) < 100 * STIFF else -math.inf


@lean
def _evidence(state: FeatureState, pair: Pair, drawing: bool, rng: np.random.Generator) -> float:
    """The log evidence of the patterns, but for terms that they leave alone. May draw loadings."""
    j, k, counts, sums = pair
    total = 0.0
    for d in range(len(state.noise)):
        noise = state.noise[d]
        ratio_k = state.spread[k, d] / noise
        jj, jk, kk = _covariance(counts, state.spread[j, d] / noise, ratio_k)
        bj, bk = sums[ONLY_J, d] + sums[BOTH, d], sums[ONLY_K, d] + sums[BOTH, d]
        mean_j, mean_k = jj * bj + jk * bk, jk * bj + kk * bk
        k_given_j = 1 / (counts[ONLY_K] + counts[BOTH] + ratio_k**-2)
        total += 0.5 * (bj * mean_j + bk * mean_k + math.log(jj * k_given_j))
        if drawing:
            shift = math.sqrt(jj) * rng.standard_normal()
            mean_k += jk / jj * shift + math.sqrt(k_given_j) * rng.standard_normal()
            state.loadings[j, d], state.loadings[k, d] = noise * (mean_j + shift), noise * mean_k
    return total


@helper
def _allocate(
    left: np.ndarray,
    patterns: np.ndarray,
    ratios: tuple[float, float],
    drawing: bool,
    rng: np.random.Generator,
) -> float:
    """Give each row a pattern by its predictive density given the earlier rows (Dahl 2005).

    Returns the log probability of the patterns, which are drawn, or else given.
    """
    columns = left.shape[1]
    counts, b, weights = np.zeros(3), np.zeros((2, columns)), np.empty(3)
    log_q = 0.0
    for i in range(len(patterns)):
        jj, jk, kk = _covariance(counts, ratios[0], ratios[1])
        only_j = only_k = both = 0.0
        for d in range(columns):
            mean_j, mean_k = jj * b[0, d] + jk * b[1, d], jk * b[0, d] + kk * b[1, d]
            only_j += (left[i, d] - mean_j) ** 2
            only_k += (left[i, d] - mean_k) ** 2
            both += (left[i, d] - mean_j - mean_k) ** 2
        errors, variances = (only_j, only_k, both), (1 + jj, 1 + kk, 1 + jj + kk + 2 * jk)
        for p in range(3):
            weights[p] = -0.5 * (columns * math.log(variances[p]) + errors[p] / variances[p])
        top, total = max(weights[0], weights[1], weights[2]), 0.0
        for p in range(3):
            weights[p] = (counts[p] + 0.5) * math.exp(weights[p] - top)
            total += weights[p]
        if drawing:
            u = rng.random() * total
            patterns[i] = (u >= weights[0]) + (u >= weights[0] + weights[1])
        pattern = patterns[i]
        log_q += math.log(weights[pattern] / total)
        counts[pattern] += 1
        for d in range(columns):
            b[0, d] += (pattern != ONLY_K) * left[i, d]
            b[1, d] += (pattern != ONLY_J) * left[i, d]
    return log_q
