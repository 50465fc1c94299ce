"""What the warm-up search compares states by."""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean, lean_kernel
from .evidence import log_evidence, spread
from .parameters import log_dof_prior
from .state import GaussianTally
from .wishart import prior_dof


@lean_kernel
def log_occam_factor(state: GaussianTally, size: int) -> float:
    """log p(θ)/p(θ | clusters), for parameters θ just drawn from that conditional."""
    clusters, components, deviation = state.clusters, state.components, state.work.vectors[1]
    result = _log_prior_volume(state, size)
    for k in range(size):
        if clusters.counts[k] == 0:
            continue
        whitener = components.whiteners[k]
        for j in range(len(deviation)):
            deviation[j] = clusters.centers[k, j] - components.means[k, j]
        misfit = spread(state, k) + clusters.masses[k] * tri.squared_length(whitener, deviation)
        log_det = tri.log_diagonal(whitener, len(deviation))
        result += log_evidence(state, k) - clusters.counts[k] * log_det + 0.5 * misfit
    return result


@lean
def _log_prior_volume(state: GaussianTally, size: int) -> float:
    """The log prior of the learned hyperparameters, plus roughly their log posterior volume."""
    prior, settings = state.prior, state.prior.settings[0]
    result = 0.0
    if settings.learns_dof:
        result += log_dof_prior(state)
    if settings.learns_precision:
        precision = settings.mean_precision
        result += (
            settings.precision_shape * math.log(precision) - settings.precision_rate * precision
        )
    if not settings.learns_scale or settings.shared:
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
