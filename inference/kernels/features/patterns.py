"""A row's density, summed over its 2^K patterns of features.

Features are decided one at a time, with the undecided ones standing in as normal variables. Each
partial pattern splits in two, and those of weight w < 1/P survive with probability wP, after
Fearnhead & Clifford (2003). So at most P + 1 are carried, a clear row costs about one, and the
estimate of the density is unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import helper, kernel, lean
from ..streams import uniform_at
from .linalg import cholesky

# A level that seems to add less than this share is skipped at random, and weighted up if it is not.
_SLIGHT = 0.02
_LEAST_CHANCE = 0.005


class Buffet(NamedTuple):
    """One posterior draw as a row sees it, with the features that matter most last.

    Attributes
    ----------
    loadings : (K, D)
    variances, log_weights : (J, D) and (J,)
        Levels of noise. The first is for a row with no feature of its own, and the others have
        the variance of such features added.
    log_odds : (2, K)
        Each feature's prior log odds, for a row that did not and that did hold it when fitted.
    """

    loadings: np.ndarray
    variances: np.ndarray
    log_weights: np.ndarray
    log_odds: np.ndarray


class _Particles(NamedTuple):
    """Two generations of partial patterns, with what is left of the target for each."""

    bits: np.ndarray
    rest: np.ndarray
    weights: np.ndarray
    children: np.ndarray


@kernel
def integrate_rows(
    x: np.ndarray, held: np.ndarray, buffet: Buffet, particles: int, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each row of `x`, which is less the offset and may have gaps, and of `held` (n, K).

    A row's random numbers come from its entry of `keys` alone.

    Returns the log density (n,), each feature's probability (n, K), and one draw of the pattern
    (n, K) and of the level (n,).
    """
    loadings, variances = buffet.loadings, buffet.variances
    (rows, columns), size, levels = x.shape, len(loadings), len(variances)
    density, marginals = np.empty(rows), np.zeros((rows, size))
    patterns, drawn_levels = np.zeros((rows, size), np.int8), np.zeros(rows, np.int64)
    swarm = _Particles(
        np.empty((2, particles + 2, size), np.int8),
        np.empty((2, particles + 2, size)),
        np.empty(particles + 2),
        np.empty(2 * particles + 4),
    )
    # The stand-in for a feature is N(mean, spread), wide enough to allow a rare one.
    mean, spread, log_prior = np.empty(size), np.empty(size), np.empty((2, size, 2))
    for k in range(size):
        mean[k] = 1 / (1 + math.exp(-buffet.log_odds[0, k]))
        spread[k] = 0.05 + 0.8 * mean[k] * (1 - mean[k])
        for was in range(2):
            odds = buffet.log_odds[was, k]
            log_prior[was, k, 0] = -math.log1p(math.exp(odds))
            log_prior[was, k, 1] = odds + log_prior[was, k, 0] + (0.5 - mean[k]) / spread[k]
    precisions, log_scales = np.empty((levels, columns)), np.empty((levels, columns))
    for j in range(levels):
        for d in range(columns):
            precisions[j, d] = 1 / variances[j, d]
            log_scales[j, d] = math.log(2 * math.pi * variances[j, d])
    # Complete rows share each level's factor. The last place is for a row with gaps.
    factors, ready = np.empty((levels + 1, size, size)), np.zeros(levels + 1, np.bool_)
    y, seen, weight, left = np.empty((4, columns))
    target, prior = np.empty(size), np.empty((size, 2))

    for n in range(rows):
        gaps = 0
        for d in range(columns):
            seen[d] = not math.isnan(x[n, d])
            y[d] = x[n, d] if seen[d] else 0.0
            gaps += 1 - int(seen[d])
        for k in range(size):
            prior[k, 0], prior[k, 1] = log_prior[held[n, k], k, 0], log_prior[held[n, k], k, 1]
        total, at_best = -math.inf, 0.0
        for j in range(levels):
            log_weight = buffet.log_weights[j]
            if j:
                guess = log_weight + at_best - total
                for d in range(columns):
                    guess -= 0.5 * seen[d] * (log_scales[j, d] + left[d] ** 2 * precisions[j, d])
                chance = min(math.exp(min(guess, 0.0)) / _SLIGHT + _LEAST_CHANCE, 1.0)
                if uniform_at(keys[n], j * (size + 2) + size + 1) >= chance:
                    continue
                log_weight -= math.log(chance)
            score, place = log_weight, levels if gaps else j
            for d in range(columns):
                weight[d] = seen[d] * precisions[j, d]
                score -= 0.5 * (seen[d] * log_scales[j, d] + weight[d] * y[d] ** 2)
            factor = factors[place]
            if gaps or not ready[place]:
                _factorise(loadings, weight, spread, factor)
                ready[place] = True
            for k in range(size):
                value = mean[k] / spread[k]
                for d in range(columns):
                    value += loadings[k, d] * weight[d] * y[d]
                for i in range(k):
                    value -= factor[k, i] * target[i]
                target[k] = value / factor[k, k]
                score += 0.5 * target[k] ** 2
            log_sum, alive = _filter(factor, target, prior, swarm, keys[n], j * (size + 2))
            score += log_sum

            total = max(total, score) + math.log1p(math.exp(-abs(total - score)))
            share, bits, best = math.exp(score - total), swarm.bits[size % 2], 0
            for k in range(size):
                marginals[n, k] *= 1 - share
            u = uniform_at(keys[n], j * (size + 2) + size)
            for p in range(alive):
                mass = share * swarm.weights[p]
                best = p if swarm.weights[p] > swarm.weights[best] else best
                for k in range(size):
                    marginals[n, k] += mass * bits[p, k]
                    patterns[n, k] = bits[p, k] if 0 <= u < mass else patterns[n, k]
                drawn_levels[n] = j if 0 <= u < mass else drawn_levels[n]
                u -= mass
            if share > 0.5:
                at_best = score - log_weight
                for d in range(columns):
                    left[d] = y[d]
                for k in range(size):
                    for d in range(columns * bits[best, k]):
                        left[d] -= loadings[k, d]
                for d in range(columns):
                    at_best += 0.5 * (seen[d] * log_scales[j, d] + weight[d] * left[d] ** 2)
        density[n] = total
    return density, marginals, patterns, drawn_levels


@helper
def _factorise(
    loadings: np.ndarray, weight: np.ndarray, spread: np.ndarray, out: np.ndarray
) -> None:
    """The Cholesky factor of the precision of z, were it normal."""
    weighted = np.empty(len(weight))
    for i in range(len(loadings)):
        for d in range(len(weight)):
            weighted[d] = loadings[i, d] * weight[d]
        for j in range(i + 1):
            total = 0.0
            for d in range(len(weight)):
                total += weighted[d] * loadings[j, d]
            out[i, j] = total
        out[i, i] += 1 / spread[i]
    cholesky(out)


@lean
def _filter(
    factor: np.ndarray,
    target: np.ndarray,
    prior: np.ndarray,
    swarm: _Particles,
    key: int,
    position: int,
) -> tuple[float, int]:
    """Estimate the log of Σ_z exp(Σₖ prior[k, zₖ] − ½|Lᵀz − target|²).

    Also returns the number of patterns left, which are in generation K mod 2, weights summing to 1.
    """
    bits, rest, weights, children = swarm
    size, limit = len(target), len(weights) - 2
    for k in range(size):
        rest[0, 0, k] = target[k]
    alive, weights[0], log_sum = 1, 1.0, 0.0
    for k in range(size - 1, -1, -1):
        old, new = (size - 1 - k) % 2, (size - k) % 2
        top = -math.inf
        for child in range(2 * alive):
            bit = child & 1
            children[child] = (
                prior[k, bit] - 0.5 * (rest[old, child >> 1, k] - bit * factor[k, k]) ** 2
            )
            top = max(top, children[child])
        total = 0.0
        for child in range(2 * alive):
            children[child] = weights[child >> 1] * math.exp(children[child] - top)
            total += children[child]

        survivors, kept, u = 0, 0.0, uniform_at(key, position + k)
        for child in range(2 * alive):
            share = children[child] / total * limit
            if share < 1:
                u -= share
                if u >= 0:
                    continue
                u, share = u + 1, 1.0
            parent, bit = child >> 1, child & 1
            for i in range(k):
                rest[new, survivors, i] = rest[old, parent, i] - bit * factor[k, i]
            for i in range(k + 1, size):
                bits[new, survivors, i] = bits[old, parent, i]
            bits[new, survivors, k], weights[survivors] = bit, share
            kept += share
            survivors += 1
        alive = survivors
        for p in range(alive):
            weights[p] /= kept
        log_sum += top + math.log(total * kept / limit)
    return log_sum, alive
