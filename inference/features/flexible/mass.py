"""A mode's mass, by which the two models are compared; and a sample's mode, carried to all rows."""

import math

import numpy as np
from scipy.special import entr, logit, logsumexp, ndtri

from ...draws import Arrays
from ..prior import log_list_prior
from .rows import RowModel, RowSums
from .sampler import FlexibleSampler

SCALE_COST = 2.0  # nats that a learned scale costs, beyond its prior density
_NODES = 16  # of a column's scale


def _sum_rows(
    sampler: FlexibleSampler, other: FlexibleSampler, rng: np.random.Generator
) -> RowSums:
    """The rows of `other`, which may be `sampler` itself, under the parameters of `sampler`."""
    state, slots, loadings = sampler.state, sampler.slots, sampler.loadings
    shares, rows = state.counts[slots] / (len(state.x) + 1), len(other.state.x)
    model = RowModel(
        *(loadings[:-1], loadings[-1], state.noise, sampler.intensity[slots], shares),
        *(sampler.tails, np.zeros(len(state.noise))),
    )
    cells = other.plain.cells or other.state.rows(slice(None))
    return model.integrate(cells, np.tile(logit(shares), (rows, 1)), rng.integers(2**62, size=rows))


def log_mass(sampler: FlexibleSampler, rng: np.random.Generator, credit: float = 0.0) -> float:
    """Roughly, the log posterior mass of the mode that a draw of either model is in.

    It is the likelihood with each row's features and scores summed out, less what the parameters
    cost: the divergence of their conditional posterior from their prior. The plain model is
    credited with what the columns' scales would gain it, up to `credit`.
    """
    state, scales, prior, slots = sampler.state, sampler.scales, sampler.prior, sampler.slots
    if not sampler.tails:
        sampler.strengths = {k: state.z[:, k].astype(float) for k in slots}
    regression = sampler.regression(state.x, sampler.scores)
    growth = np.log1p(regression.values * (sampler.profile / state.noise) ** 2)
    white = (sampler.own_loadings / sampler.spreads)[:-1]
    cost = np.sum(growth + white**2 - 1) / 2
    used = np.setdiff1d(scales.of_slot[slots], -1)
    cost += scales.tail[used] @ np.log(scales.values[used] / scales.lower[used])
    cost += SCALE_COST * len(used)
    shares = state.counts[slots] / len(state.x)
    cost -= len(state.x) * np.sum(entr(shares) + entr(1 - shares))
    cost -= log_list_prior(sampler.plain.prior.numbers, state.counts)
    if sampler.tails:
        ratios = sampler.factor_ratios / prior.least_ratio
        cost += np.log(ratios).sum() - math.log(prior.tails.chance)
        cost += SCALE_COST * (
            1 + len(ratios) + sampler.blends.size / 2 + np.count_nonzero(sampler.intensity[slots])
        )
        if sd := prior.column_sd:
            known = np.log1p(2 * sd**2 * np.sum(np.expm1(-growth) ** 2, axis=0))
            cost += np.sum(known + (sampler.log_scales / sd) ** 2 - 1) / 2
    elif sd := prior.column_sd:
        base, nodes = sampler.profile / state.noise, sd * ndtri((np.arange(_NODES) + 0.5) / _NODES)
        uneven = logsumexp([regression.log_evidence(base * math.exp(c)) for c in nodes], axis=0)
        gain = np.sum(uneven - math.log(_NODES) - regression.log_evidence(base))
        cost -= np.clip(gain, 0, credit)
    total = _sum_rows(sampler, sampler, rng).log_density.sum()
    if not sampler.tails:
        sampler.clear()
    return total - cost


def extend(sampler: FlexibleSampler, other: FlexibleSampler, rng: np.random.Generator) -> Arrays:
    """The values that belong to rows, for the rows of `other`, drawn under `sampler`."""
    sums, slots = _sum_rows(sampler, other, rng), sampler.slots
    z, deviations = np.zeros(other.state.z.shape, np.int8), np.zeros(other.state.z.shape)
    z[:, slots], deviations[:, slots] = sums.held, sums.scores[:, : len(slots)] - sums.held
    scores = sums.scores[:, len(slots) :]
    scores = np.pad(scores, ((0, 0), (0, sampler.prior.slots - scores.shape[1])))
    return {"z": z, "deviations": deviations, "factor_scores": scores, "row_weights": sums.weights}
