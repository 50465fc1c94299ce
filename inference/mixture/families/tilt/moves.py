"""The moves of a tilt, in the order of a round. `evidence` has the notation."""

import math

import numpy as np

from ....numerics.jit import lean, lean_kernel
from ....numerics.simd import WIDTH, store
from ....numerics.streams import Stream, accept, draw_log_gamma, draw_step
from ....numerics.triangular import Array
from ...responsibilities import weigh
from ...state import UNION, Scorer
from .. import ops
from ..sums import copy
from .evidence import (
    TiltTally,
    draw_near_mode,
    find_mode,
    log_group_terms,
    log_importance,
    sum_latent,
)

_BIRTHS = 3  # or deaths, tried in each round


@lean_kernel
def normalize(
    tally: TiltTally, scorer: Scorer, size: int, copies: Array, log_sums: Array, shares: Array
) -> float:
    """For each pattern, the log of Σₖ wₖ exp(x·βₖ + ηₖg). Returns the sum of that over the rows.

    `shares[k, g]` gets the rows of each group that each component expects.
    """
    groups, result = tally.patterns.groups, 0.0
    for k in range(size):
        for g in range(shares.shape[1]):
            shares[k, g] = 0.0
    for block in range(len(copies) // WIDTH):
        first = block * WIDTH
        total, log_sum = weigh(scorer, block, tally.membership.log_weights[:size])
        store(log_sums, first, log_sum)
        store(scorer.lanes, 0, 1.0 / total)
        for lane in range(WIDTH):
            result += copies[first + lane] * log_sums[first + lane]
            scorer.lanes[lane] *= copies[first + lane]
        for k in range(size):
            if shares.shape[1] == 1:
                share = 0.0
                for lane in range(WIDTH):
                    share += scorer.table[k, lane] * scorer.lanes[lane]
                shares[k, 0] += share
                continue
            for lane in range(WIDTH):
                shares[k, groups[first + lane]] += scorer.table[k, lane] * scorer.lanes[lane]
    return result


@lean_kernel
def augment(
    tally: TiltTally, stream: Stream, size: int, logs: Array, copies: Array, log_sums: Array
) -> None:
    """Draw what no row's weights depend on, which is β's mean and each group's total G; then U."""
    rng, settings, (x, starts, _, _) = stream.rng, tally.settings[0], tally.patterns
    log_weights, parameters, shift = (
        tally.membership.log_weights,
        tally.parameters,
        tally.vectors[0],
    )
    for j, sd in enumerate(tally.prior[1]):
        shift[j] = tally.prior[0, j] + sd * rng.standard_normal() / math.sqrt(size)
        for k in range(size):
            shift[j] -= parameters[k, j] / size
        for k in range(size):
            parameters[k, j] += shift[j]
    total = settings.concentration if settings.grouped else size * settings.shape
    for k in range(size):
        parameters[k, len(x)] = math.log(total) + (
            log_weights[k] if settings.grouped else -math.log(size)
        )
    for g in range(len(starts) - 1):
        log_sum = -np.inf
        for k in range(size):
            log_sum = np.logaddexp(log_sum, log_weights[k] + logs[k, g])
        offset = log_sum - draw_log_gamma(rng, total)
        for i in range(starts[g], starts[g + 1]):
            whole = copies[i] == 1
            tally.latent[0, i] = (
                rng.standard_exponential() if whole else rng.standard_gamma(copies[i])
            )
            tally.latent[1, i] = offset - log_sums[i]
    for j in range(len(x)):
        for i in range(x.shape[1]):
            tally.latent[1, i] -= shift[j] * x[j, i]


@lean_kernel
def vary_empty(tally: TiltTally, stream: Stream, clusters: int, size: int, log_prior: Array) -> int:
    """Births from the prior, and deaths, of the components after the clusters. Returns the size.

    A birth beside e other empty ones, among K, has the ratio factor · P(K + 1)/(P(K)(e + 1)), where
    P(K) = p(K)K! and `log_prior` is its logarithm.
    """
    rng, settings, last = stream.rng, tally.settings[0], len(tally.patterns.x)
    for _ in range(_BIRTHS):
        born = rng.random() < 0.5
        more = size + born
        if more == clusters or more == len(log_prior):
            continue
        k = size if born else clusters + int(rng.random() * (size - clusters))
        own = tally.parameters[k]
        if born:
            for j, sd in enumerate(tally.prior[1]):
                own[j] = tally.prior[0, j] + sd * rng.standard_normal()
            own[last] = math.log(settings.shape)
            if settings.grouped:
                own[last] = math.log(settings.scale) + draw_log_gamma(rng, settings.shape)
        sum_latent(tally, k, own)
        gain = log_prior[more] - log_prior[more - 1] - math.log(more - clusters)
        gain += log_group_terms(tally, k, math.exp(own[last]), 1.0)
        if accept(rng, gain if born else -gain):
            size += 1 if born else -1
            copy(own, tally.parameters[more - 1])
    return size


@lean_kernel
def draw_parameters(tally: TiltTally, stream: Stream, size: int) -> None:
    """An independent proposal of each component's β and a. It leaves `totals` up to date."""
    for k in range(size):
        find_mode(tally, k)
        before = log_importance(tally, k)
        ops.clear((tally,), UNION)
        ops.add_cluster((tally,), UNION, k)
        tally.membership.counts[UNION] = tally.membership.counts[k]
        draw_near_mode(tally, stream.rng, UNION)
        if accept(stream.rng, log_importance(tally, UNION) - before):
            copy(tally.parameters[k], tally.parameters[UNION])
            copy(tally.totals[k], tally.totals[UNION])


@lean
def _log_scale_prior(tally: TiltTally, scale: float) -> float:
    return (
        -0.5 * ((math.log(scale) - tally.settings[0].scale_mu) / tally.settings[0].scale_sigma) ** 2
    )


@lean_kernel
def draw_scale(tally: TiltTally, stream: Stream, size: int) -> None:
    """Multiply the scale and every a by c, and divide U by it; then move the scale alone."""
    rng, settings, last = stream.rng, tally.settings[0], len(tally.patterns.x)
    for _ in range(2):
        step, total = draw_step(rng), 0.0
        c = math.exp(step)
        gain = _log_scale_prior(tally, c * settings.scale) - _log_scale_prior(tally, settings.scale)
        for k in range(size):
            shape = math.exp(tally.parameters[k, last])
            gain += log_group_terms(tally, k, c * shape, c) - log_group_terms(tally, k, shape, 1.0)
            gain -= step * tally.membership.counts[k]
        if accept(rng, gain):
            settings.scale *= c
            for k in range(size):
                tally.parameters[k, last] += step
                for g in range(tally.totals.shape[1]):
                    tally.totals[k, g] /= c
        for k in range(size):
            total += math.exp(tally.parameters[k, last])
        scale = total / rng.standard_gamma(size * settings.shape)
        if accept(rng, _log_scale_prior(tally, scale) - _log_scale_prior(tally, settings.scale)):
            settings.scale = scale


@lean_kernel
def draw_tilted_weights(tally: TiltTally, stream: Stream, size: int, logs: Array) -> None:
    """Draw G, and turn it and a into the weights, η and the concentration."""
    settings, last, log_weights = (
        tally.settings[0],
        len(tally.patterns.x),
        tally.membership.log_weights,
    )
    log_sum = -np.inf
    for k in range(size):
        log_weights[k] = log_shape = tally.parameters[k, last]
        for g, total in enumerate(tally.totals[k]):
            drawn = draw_log_gamma(stream.rng, math.exp(log_shape) + tally.sums[k, last + g])
            if settings.grouped:
                logs[k, g] = drawn - math.log1p(total) - log_shape
            else:
                log_weights[k] = drawn - math.log1p(total)
        log_sum = np.logaddexp(log_sum, log_weights[k])
    settings.concentration = math.exp(log_sum)
    for k in range(size):
        log_weights[k] -= log_sum
