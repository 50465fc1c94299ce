"""What the warm-up search compares states by."""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean, lean_kernel
from ....numerics.streams import Stream
from ....numerics.triangular import Array
from ...moves.split_merge import log_cluster_weight, unite
from .evidence import spread
from .parameters import log_dof_prior
from .state import UNION, State
from .wishart import prior_dof


@lean_kernel
def merge_gains(state: State, stream: Stream, discount: float, gains: Array) -> None:
    """For each pair a > b whose gain is 0, what merging would add to the log posterior, V apart."""
    for a in range(len(gains)):
        gains[a, a] = log_cluster_weight(state, a, discount)
        for b in range(a):
            if gains[a, b] == 0:
                unite(state, stream.rng, a, b)
                gains[a, b] = log_cluster_weight(state, UNION, discount) - gains[a, a] - gains[b, b]


@lean_kernel
def log_occam_factor(state: State, size: int, discount: float) -> float:
    """log p(θ)/p(θ | clusters), V apart, for parameters θ just drawn from that conditional.

    Added to the log-likelihood of θ, it estimates the log mass of the mode that θ is in, as in
    Chib's identity. Unlike the posterior of one partition, that is fair to clusters that overlap.
    """
    clusters, components, deviation = state.clusters, state.components, state.work.vectors[1]
    result = _log_prior_volume(state, size)
    for k in range(size):
        if clusters.counts[k] == 0:
            continue
        whitener = components.whiteners[k]
        for j in range(len(deviation)):
            deviation[j] = clusters.centers[k, j] - components.means[k, j]
        misfit = spread(state, k) + clusters.masses[k] * tri.squared_length(whitener, deviation)
        each = state.log_weights[k] + tri.log_diagonal(whitener, len(deviation))
        result += log_cluster_weight(state, k, discount) - clusters.counts[k] * each + 0.5 * misfit
    return result


@lean
def _log_prior_volume(state: State, size: int) -> float:
    """The log prior of the learned hyperparameters, plus roughly their log posterior volume."""
    prior, settings = state.prior, state.prior.settings[0]
    result = 0.0
    if not math.isnan(settings.dof_log_mean):
        result += log_dof_prior(state)
    if not math.isnan(settings.precision_shape):
        precision = settings.mean_precision
        result += (
            settings.precision_shape * math.log(precision) - settings.precision_rate * precision
        )
    if math.isnan(settings.scale_dof) or settings.shared:
        return result
    (columns, band), known = prior.scale.shape, settings.scale_dof
    for k in range(size):
        known += 1.0 / (1.0 / prior_dof(prior) + 1.0 / max(state.clusters.counts[k], 1e-9))
    result += settings.scale_dof * tri.log_diagonal(prior.scale_root, columns)
    for j in range(columns):
        ratio = prior.scale[j, tri.diagonal_at(prior.scale, j)] / prior.scale_sd[j] ** 2
        result -= 0.5 * settings.scale_dof * ratio
    entries = 1 if settings.spherical else columns * (band + 1) // 2
    return result - 0.5 * entries * np.log(known)
