"""The marginal likelihood of a cluster's rows, up to a factor that no partition changes.

With n rows of total precision U, centre c and scatter R, δ = c - prior centre, and Z the inverse
Wishart's normaliser:

- Conjugate prior: (κ/(κ + U))^(D/2) Z(ν + n, νS + R + κU/(κ + U) δδᵀ) / Z(ν, νS).
- Otherwise only the mean is integrated out, which gives U^(-D/2) N(δ; 0, V + Σ/U), where V is the
  mean's prior covariance, times |Σ|^(-(n-1)/2) exp(-tr(RΣ⁻¹)/2).
  - A shared Σ is held fixed.
  - A cluster's own Σ is proposed from the inverse Wishart (ν + n - 1, νS + R), and with its prior
    over that proposal, the last factor becomes Z(ν + n - 1, νS + R) / Z(ν, νS).
"""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean
from ....numerics.triangular import Array
from .. import ops
from .state import GaussianTally
from .wishart import draw_whitener, factorize, log_normalizer, log_prior_normalizer, prior_dof


@lean
def deviate(state: GaussianTally, k: int, origin: Array, deviation: Array) -> None:
    """deviation = cluster k's centre - origin."""
    for j in range(len(deviation)):
        deviation[j] = state.clusters.centers[k, j] - origin[j]


@lean
def shrinkage(state: GaussianTally, k: int) -> float:
    """κ/(κ + U)."""
    precision = state.prior.settings[0].mean_precision
    return precision / (precision + state.clusters.masses[k])


@lean
def posterior_root(state: GaussianTally, k: int, root: Array) -> None:
    """The factor of the inverse Wishart's matrix for cluster k, with its mean integrated out."""
    prior, deviation = state.prior, state.work.vectors[0]
    tri.combine(root, prior.scale, prior_dof(prior), state.clusters.scatters[k], 1.0)
    if prior.settings[0].conjugate:
        deviate(state, k, prior.center, deviation)
        tri.add_outer(root, deviation, shrinkage(state, k) * state.clusters.masses[k])
    factorize(prior, root)


@ops.propose.of(GaussianTally)
@lean
def propose_covariance(state: GaussianTally, rng: np.random.Generator, k: int, source: int) -> None:
    """Give a proposed cluster, made from `source`, the covariance that `log_evidence` needs."""
    settings, whiteners = state.prior.settings[0], state.components.whiteners
    if settings.shared or settings.conjugate:
        tri.assign(whiteners[k], whiteners[source])
    else:
        root, dof = state.work.matrices[0], prior_dof(state.prior) + state.clusters.counts[k] - 1
        posterior_root(state, k, root)
        draw_whitener(state.prior, rng, whiteners[k], dof, root)


@ops.log_evidence.of(GaussianTally)
@lean
def log_evidence(state: GaussianTally, k: int) -> float:
    prior, count = state.prior, state.clusters.counts[k]
    settings, columns, root = prior.settings[0], len(prior.center), state.work.matrices[0]
    if settings.shared:
        log_det = tri.log_diagonal(state.components.whiteners[k], columns)
        return (count - 1) * log_det - 0.5 * spread(state, k) + _log_center_density(state, k)
    posterior_root(state, k, root)
    dof = prior_dof(prior) + count - (0 if settings.conjugate else 1)
    result = log_normalizer(prior, dof, tri.log_diagonal(root, columns))
    result -= log_prior_normalizer(prior)
    if settings.conjugate:
        return result + 0.5 * columns * math.log(shrinkage(state, k))
    return result + _log_center_density(state, k)


@lean
def spread(state: GaussianTally, k: int) -> float:
    """tr(RΣ⁻¹)."""
    precision = state.work.matrices[0]
    tri.clear(precision)
    tri.add_gram(precision, state.components.whiteners[k], 1.0)
    return tri.trace_of_product(precision, state.clusters.scatters[k])


@lean
def _log_center_density(state: GaussianTally, k: int) -> float:
    """log U^(-D/2) N(δ; 0, V + Σ/U)."""
    prior, mass, deviation = state.prior, state.clusters.masses[k], state.work.vectors[0]
    settings, columns = prior.settings[0], len(deviation)
    root, covariance = state.work.matrices[0], state.work.matrices[1]
    tri.invert(root, state.components.whiteners[k])
    tri.square(covariance, root)
    weight = 1.0 / mass + (1.0 / settings.mean_precision if settings.conjugate else 0.0)
    tri.combine(covariance, covariance, weight, covariance, 0.0)
    for j in range(0 if settings.conjugate else columns):
        covariance[j, tri.diagonal_at(covariance, j)] += prior.mean_sd[j] ** 2
    tri.cholesky(covariance, columns)
    deviate(state, k, prior.center, deviation)
    distance = tri.solve(covariance, deviation, columns)
    return -0.5 * (columns * math.log(mass) + distance) - tri.log_diagonal(covariance, columns)
