"""A row's density, summed over its 2^K patterns of features.

The noise has several levels, for the features that the row may have to itself. Under each, the
likelihood is a Gaussian in z, and `particles` sums over that. The estimate is unbiased.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from ...numerics import triangular as tri
from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.simd import WIDTH, load, splat, store
from ...numerics.streams import uniform_at
from ..state import STIFF
from .particles import Swarm, new_swarm, sum_patterns

# A level that seems to add less than this share is skipped at random, and weighted up if it is not.
# It then gets fewer particles too: under much noise, a row would use them all.
_SLIGHT = 0.02
_LEAST_CHANCE = 0.005
_FEWEST_PARTICLES = 4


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


class _Levels(NamedTuple):
    """What rows share under each level of noise, worked out when one first needs it."""

    precisions: np.ndarray  # (J, D)
    log_scales: np.ndarray  # (J, D): log 2πσ²
    grams: np.ndarray  # (J, K, padded K): the precision of z, were it normal and the row complete
    factors: np.ndarray  # its Cholesky factor; one more, the last, is for a row with gaps
    ready: np.ndarray  # (J,)


class _Row(NamedTuple):
    y: np.ndarray  # (D,): zero in the gaps
    seen: np.ndarray  # (D,): 1 or 0
    weighted: np.ndarray  # (D,): scratch
    left: np.ndarray  # (D,): what its best pattern so far leaves
    listed: np.ndarray  # (D,): scratch, for a list of columns


class Sums(NamedTuple):
    """For each row: log density, each feature's probability, and a draw of pattern and level."""

    log_density: np.ndarray
    marginals: np.ndarray
    patterns: np.ndarray
    levels: np.ndarray


class _Model(NamedTuple):
    loadings: np.ndarray  # (K, D)
    by_column: np.ndarray  # (D, padded K): their transpose
    log_weights: np.ndarray  # (J,)
    pulls: np.ndarray  # (K,): each stand-in's mean over its variance
    spreads: np.ndarray  # (K,): that variance
    stiff: bool  # whether a feature is too long for the normal equations
    log_prior: np.ndarray  # (2, K, 2): `Swarm.prior`, by whether the row held the feature
    levels: _Levels


class Job(NamedTuple):
    x: np.ndarray
    held: np.ndarray
    keys: np.ndarray
    model: _Model
    row: _Row
    swarm: Swarm
    sums: Sums


def by_effect(loadings: np.ndarray, noise: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The slots in use, in the order for a `Buffet`: by the variance that they add to a row."""
    effects = np.sum((loadings / noise) ** 2, axis=1) * shares * (1 - shares)
    return np.flatnonzero(shares)[np.argsort(effects[shares > 0])]


def new_job(
    x: np.ndarray, held: np.ndarray, buffet: Buffet, particles: int, keys: np.ndarray
) -> Job:
    """For each row of `x`, which is less the offset and may have gaps, and of `held` (n, K).

    A row's random numbers come from its entry of `keys` alone.
    """
    (rows, columns), size, count = x.shape, len(buffet.loadings), len(buffet.variances)
    padded = -(-size // WIDTH) * WIDTH
    # The stand-in for a feature is N(mean, spread), wide enough to allow a rare one.
    mean = expit(buffet.log_odds[0])
    spread = 0.05 + 0.8 * mean * (1 - mean)
    log_prior = np.stack([log_expit(-buffet.log_odds), log_expit(buffet.log_odds)], axis=2)
    log_prior[..., 1] += (0.5 - mean) / spread
    levels = _Levels(
        1 / buffet.variances,
        np.log(2 * np.pi * buffet.variances),
        np.tile(np.eye(size, padded) / spread[:, None], (count, 1, 1)),
        np.empty((count + 1, size, padded)),
        np.zeros(count, bool),
    )
    y, seen, weighted, left = np.empty((4, columns))
    row = _Row(y, seen, weighted, left, np.empty(columns, np.uint32))
    sums = Sums(
        np.empty(rows), np.zeros((rows, size)), np.zeros((rows, size), np.int8), np.zeros(rows, int)
    )
    by_column = np.zeros((columns, padded))
    by_column[:, :size] = buffet.loadings.T
    stiff = bool(np.any(buffet.loadings**2 @ levels.precisions[0] > STIFF))
    model = _Model(
        buffet.loadings,
        by_column,
        buffet.log_weights,
        mean / spread,
        spread,
        stiff,
        log_prior,
        levels,
    )
    return Job(x, held, keys, model, row, new_swarm(size, particles), sums)


@lean_kernel
def integrate_exact(job: Job) -> None:
    model, row, size = job.model, job.row, len(job.swarm.target)
    for n, key in enumerate(job.keys):
        complete = read_row(job, n)
        total, at_best = -math.inf, 0.0
        for j in range(len(model.log_weights)):
            log_weight, position = model.log_weights[j], j * (size + 2)
            limit = len(job.swarm.weights) - 2
            if j:
                guess = log_weight + at_best - total + _log_noise(job, j, row.left)
                chance, limit = chance_of_level(guess, limit)
                if uniform_at(key, position + size + 1) >= chance:
                    continue
                log_weight -= math.log(chance)
            if model.stiff:
                factor = model.levels.factors[-1]
                score = rotate(job, j, factor)
            else:
                factor = model.levels.factors[_factorize(job, j, complete)]
                score = _log_noise(job, j, row.y) + _aim(job, j, factor)
            log_sum, alive = sum_patterns(job.swarm, factor, limit, key, position)
            score += log_weight + log_sum

            total = max(total, score) + math.log1p(math.exp(-abs(total - score)))
            share = math.exp(score - total)
            if tally(job, n, alive, share, uniform_at(key, position + size)):
                job.sums.levels[n] = j
            if share > 0.5:
                _leave_best(job, alive)
                at_best = score - log_weight - _log_noise(job, j, row.left)
        job.sums.log_density[n] = total


@inlined
def chance_of_level(guess: float, limit: int) -> tuple[float, int]:
    """The chance of summing a level, and its particles, from a guess at the log of its share."""
    chance = _LEAST_CHANCE + (math.exp(min(guess, 0.0)) / _SLIGHT if guess > -30 else 0)
    return min(chance, 1.0), min(limit, max(int(limit * chance), _FEWEST_PARTICLES))


@inlined
def read_row(job: Job, n: int) -> bool:
    """Take up row n, and return whether it is complete."""
    row, log_prior, gaps = job.row, job.model.log_prior, 0
    for d in range(len(row.y)):
        gap = math.isnan(job.x[n, d])
        row.y[d], row.seen[d] = 0.0 if gap else job.x[n, d], not gap
        gaps += gap
    for k in range(len(job.swarm.prior)):
        for bit in range(2):
            job.swarm.prior[k, bit] = log_prior[job.held[n, k], k, bit]
    return gaps == 0


@inlined
def _log_noise(job: Job, j: int, left: np.ndarray) -> float:
    """The log density of the observed cells of a residual, under level j."""
    levels, seen, total = job.model.levels, job.row.seen, 0.0
    for d in range(len(left)):
        total += seen[d] * (levels.log_scales[j, d] + levels.precisions[j, d] * left[d] ** 2)
    return -0.5 * total


@lean
def _factorize(job: Job, j: int, complete: bool) -> int:
    """Factor the precision of z given the row's observed cells, and return the factor's place."""
    levels, row, size = job.model.levels, job.row, len(job.swarm.target)
    if not levels.ready[j]:
        for d in range(len(row.y)):
            row.listed[d] = d
        _add_columns(job, levels.grams[j], levels.grams[j], levels.precisions[j], len(row.y), 1.0)
        tri.assign(levels.factors[j], levels.grams[j])
        tri.cholesky(levels.factors[j], size)
        levels.ready[j] = True
    if complete:
        return j
    gaps = 0
    for d in range(len(row.y)):
        row.listed[gaps] = d
        gaps += row.seen[d] == 0
    _add_columns(job, levels.factors[-1], levels.grams[j], levels.precisions[j], gaps, -1.0)
    tri.cholesky(levels.factors[-1], size)
    return -1


@lean
def _add_columns(
    job: Job, target: np.ndarray, gram: np.ndarray, weights: np.ndarray, count: int, sign: float
) -> None:
    """target = gram ± Σ weight aaᵀ, over the loadings a of the first columns that the row lists."""
    by_column = job.model.by_column
    for k in range(len(gram)):
        for lane in range(0, k + 1, WIDTH):
            sums = splat(0.0)
            for d in job.row.listed[:count]:
                sums += load(by_column[d], lane) * (by_column[d, k] * weights[d])
            store(target[k], lane, load(gram[k], lane) + sums * sign)


@inlined
def _aim(job: Job, j: int, factor: np.ndarray) -> float:
    """Complete the square in z: write the target, and return half its squared length."""
    model, row = job.model, job.row
    for d in range(len(row.y)):
        row.weighted[d] = row.y[d] * model.levels.precisions[j, d]
    for k in range(len(job.swarm.target)):
        job.swarm.target[k] = model.pulls[k] + tri.dot(model.loadings[k], row.weighted, len(row.y))
    return 0.5 * tri.solve(factor, job.swarm.target, len(job.swarm.target))


@lean
def rotate(job: Job, j: int, factor: np.ndarray) -> float:
    """Write the factor and the target, and return the log density that they leave out.

    Each observed cell is an equation in z, taken in by Givens rotations, which square nothing.
    """
    model, row, target, equation = job.model, job.row, job.swarm.target, job.swarm.rest[0, 0]
    score = 0.0
    tri.clear(factor)
    for k in range(len(target)):
        factor[k, k] = 1 / math.sqrt(model.spreads[k])
        target[k] = model.pulls[k] / factor[k, k]
        score += target[k] ** 2
    for d in range(len(row.y)):
        weight = row.seen[d] * math.sqrt(model.levels.precisions[j, d])
        y = weight * row.y[d]
        for k in range(len(target)):
            equation[k] = weight * model.by_column[d, k]
        for k in range(len(target)):
            length = math.sqrt(factor[k, k] ** 2 + equation[k] ** 2)
            c, s = factor[k, k] / length, equation[k] / length
            for i in range(k, len(target)):
                old = factor[i, k]
                factor[i, k], equation[i] = c * old + s * equation[i], c * equation[i] - s * old
            target[k], y = c * target[k] + s * y, c * y - s * target[k]
        score -= y * y + row.seen[d] * model.levels.log_scales[j, d]
    return 0.5 * score


@inlined
def tally(job: Job, n: int, alive: int, share: float, u: float) -> bool:
    """Give the patterns a share of row n's marginals. Return whether `u` drew one of them."""
    marginals, pattern = job.sums.marginals[n], job.sums.patterns[n]
    bits, drawn = job.swarm.bits[len(pattern) % 2], False
    for k in range(len(pattern)):
        marginals[k] *= 1 - share
    for p in range(alive):
        mass = share * job.swarm.weights[p]
        for k in range(len(pattern)):
            marginals[k] += mass * bits[p, k]
        if 0 <= u < mass:
            drawn = True
            for k in range(len(pattern)):
                pattern[k] = bits[p, k]
        u -= mass
    return drawn


@inlined
def _leave_best(job: Job, alive: int) -> None:
    """Write the residual of the likeliest pattern."""
    row, weights, best = job.row, job.swarm.weights, 0
    for p in range(alive):
        best = p if weights[p] > weights[best] else best
    for d in range(len(row.y)):
        row.left[d] = row.y[d]
    for k, bit in enumerate(job.swarm.bits[len(job.swarm.target) % 2, best]):
        if bit:
            tri.add_to(row.left, job.model.loadings[k], -1.0, len(row.y))
