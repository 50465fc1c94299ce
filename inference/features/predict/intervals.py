"""The sums of `patterns`, for rows whose cells are intervals.

Each interval is replaced by the noisy exact cell that has the same effect on its latent cell's
mean and variance. The patterns that this yields are then weighted by the true likelihood over the
stand-in's, so the estimate is still unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import kernel, lean
from ...numerics.simd import WIDTH, load, splat, sqrt, store
from ...numerics.streams import uniform_at
from ..links.cells import CellIntervals, cell_moments, interval, new_row, row_log_likelihood
from .particles import sum_patterns
from .patterns import Job, chance_of_level, read_row, rotate, tally

_LEAST_INFORMATION = 1e-6  # the share of its variance that an interval must remove, to be used


class Prior(NamedTuple):
    """(D,) each: the offset, and the mean and variance that a row's features add to it."""

    offset: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@kernel
def integrate_intervals(job: Job, cells: CellIntervals, prior: Prior) -> None:
    model, size, columns = job.model, len(job.swarm.target), len(prior.mean)
    row, best, factor = new_row(columns), new_row(columns), model.levels.factors[-1]
    sites = new_row(columns)
    for n, key in enumerate(job.keys):
        read_row(job, n)
        total, at_best = -math.inf, 0.0
        for j in range(len(model.log_weights)):
            log_weight, position = model.log_weights[j], j * (size + 2)
            limit = len(job.swarm.weights) - 2
            for d in range(columns):
                row[2, d] = best[2, d] = 1 / model.levels.precisions[j, d]
            if j:
                guess = log_weight + at_best - total + row_log_likelihood(best)
                chance, limit = chance_of_level(guess, limit)
                if uniform_at(key, position + size + 1) >= chance:
                    continue
                log_weight -= math.log(chance)
            _stand_in(job, cells, prior, n, j, sites)
            score = rotate(job, j, factor)
            log_sum, alive = sum_patterns(job.swarm, factor, limit, key, position)
            log_mean, likeliest = _reweigh(job, cells, prior, n, j, alive, row)
            score += log_weight + log_sum + log_mean

            total = max(total, score) + math.log1p(math.exp(-abs(total - score)))
            share = math.exp(score - total)
            if tally(job, n, alive, share, uniform_at(key, position + size)):
                job.sums.levels[n] = j
            if share > 0.5:
                _leave(job, cells, prior, n, j, likeliest, best)
                at_best = score - log_weight - row_log_likelihood(best)
        job.sums.log_density[n] = total


@lean
def _stand_in(
    job: Job, cells: CellIntervals, prior: Prior, n: int, j: int, sites: np.ndarray
) -> None:
    """Write the row's `y`, and as `seen` the noise over each stand-in's standard deviation."""
    precisions, row = job.model.levels.precisions[j], job.row
    for d in range(len(row.y)):
        (lower, upper), mean = interval(cells, n, d), prior.offset[d] + prior.mean[d]
        sites[0, d], sites[1, d] = lower - mean, upper - mean
        sites[2, d] = prior.variance[d] + 1 / precisions[d]
    for lane in range(0, sites.shape[1], WIDTH):
        sd = sqrt(load(sites[2], lane))
        a, b = load(sites[0], lane) / sd, load(sites[1], lane) / sd
        _, mean, variance = cell_moments(a, b, splat(0.0))
        store(sites[0], lane, mean * sd)
        store(sites[1], lane, 1.0 - variance)
    for d in range(len(row.y)):
        row.y[d], row.seen[d], removed = 0.0, 0.0, sites[1, d]
        if removed > _LEAST_INFORMATION:
            row.y[d] = prior.mean[d] + sites[0, d] / removed
            row.seen[d] = (1 + precisions[d] * sites[2, d] * (1 / removed - 1)) ** -0.5


@lean
def _leave(
    job: Job, cells: CellIntervals, prior: Prior, n: int, j: int, p: int, out: np.ndarray
) -> float:
    """Write the ends less pattern p's means, and return its stand-in's score, as in `rotate`."""
    row, levels, score = job.row, job.model.levels, 0.0
    row.left.fill(0.0)
    for k, bit in enumerate(job.swarm.bits[len(job.swarm.target) % 2, p]):
        if bit:
            tri.add_to(row.left, job.model.loadings[k], 1.0, len(row.y))
    for d in range(len(row.y)):
        (lower, upper), mean = interval(cells, n, d), prior.offset[d] + row.left[d]
        out[0, d], out[1, d] = lower - mean, upper - mean
        score += levels.precisions[j, d] * (row.seen[d] * (row.y[d] - row.left[d])) ** 2
        score += row.seen[d] * levels.log_scales[j, d]
    return -0.5 * score


@lean
def _reweigh(
    job: Job, cells: CellIntervals, prior: Prior, n: int, j: int, alive: int, row: np.ndarray
) -> tuple[float, int]:
    """Correct the swarm's weights. Returns the log of the mean correction, and the best pattern."""
    weights, logs, best, total = job.swarm.weights, job.swarm.children, 0, 0.0
    for p in range(alive):
        stand_in = _leave(job, cells, prior, n, j, p, row)
        logs[p] = math.log(weights[p]) + row_log_likelihood(row) - stand_in
        best = p if logs[p] > logs[best] else best
    for p in range(alive):
        weights[p] = math.exp(logs[p] - logs[best])
        total += weights[p]
    for p in range(alive):
        weights[p] /= total
    return logs[best] + math.log(total), best
