"""Draw the components and their prior, given the clusters."""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean, lean_kernel
from ....numerics.streams import Stream, accept, draw_gamma_above
from .evidence import deviate, log_evidence, shrinkage
from .state import GaussianTally
from .wishart import draw_whitener, factorize, log_prior_normalizer, prior_dof

_NEGLIGIBLE = -32.0  # a log prior, 8 standard deviations out


@lean_kernel
def draw_dof(
    state: GaussianTally, stream: Stream, size: int, steps: int, adaptation: float
) -> None:
    """Update ν by a random walk on the logarithm of its excess. The step adapts while tuning.

    Under the conjugate prior the clusters' covariances are integrated out, as ν moves only slowly
    given them; `draw_components` must come next.
    """
    settings = state.prior.settings[0]
    if not settings.learns_dof:
        return
    current = _log_dof_density(state, size)
    for _ in range(steps):
        before = settings.excess_dof
        growth = math.exp(settings.dof_step * stream.rng.standard_normal())
        settings.excess_dof = settings.dof_lower + (before - settings.dof_lower) * growth
        proposed = _log_dof_density(state, size)
        accepted = accept(stream.rng, proposed - current)
        # Beside a nearly singular covariance, rounding error grows with ν and would draw it on.
        accepted &= growth < 1 or log_dof_prior(state) > _NEGLIGIBLE
        if accepted:
            current = proposed
        else:
            settings.excess_dof = before
        settings.dof_step *= math.exp(adaptation * (accepted - 0.4))


@lean
def _log_dof_density(state: GaussianTally, size: int) -> float:
    prior, settings = state.prior, state.prior.settings[0]
    result = log_dof_prior(state)
    for k in range(size):
        if state.clusters.counts[k] == 0:
            continue
        if settings.conjugate and not settings.shared:
            result += log_evidence(state, k)
            continue
        whitener, precision = state.components.whiteners[k], state.work.matrices[0]
        tri.clear(precision)
        tri.add_gram(precision, whitener, 1.0)
        fit = tri.log_diagonal(whitener, len(whitener))
        fit -= 0.5 * tri.trace_of_product(precision, prior.scale)
        result += prior_dof(prior) * fit - log_prior_normalizer(prior)
        if settings.shared:
            break
    return result


@lean
def log_dof_prior(state: GaussianTally) -> float:
    settings = state.prior.settings[0]
    above = math.log(settings.excess_dof - settings.dof_lower)
    return -0.5 * ((above - settings.dof_log_mean) / settings.dof_log_sd) ** 2


@lean_kernel
def draw_components(state: GaussianTally, stream: Stream, size: int) -> None:
    """Draw the clusters' means and covariances, and then κ and S given those alone.

    Whichever of the two the other moves integrate out is drawn before it is conditioned on.
    `draw_empty_components` must come next.
    """
    rng, settings, counts = stream.rng, state.prior.settings[0], state.clusters.counts
    for stage in range(2):
        if (stage == 0) == settings.conjugate:
            _draw_covariances(state, rng, size)
            continue
        for k in range(size):
            if counts[k] > 0:
                _draw_mean(state, rng, k)
    if settings.learns_precision:
        _draw_mean_precision(state, rng, size)
    if settings.learns_scale:
        _draw_scale(state, rng, size)


@lean_kernel
def draw_empty_components(state: GaussianTally, stream: Stream, size: int) -> None:
    """Draw the components that hold no row from their prior."""
    prior, whiteners, counts = state.prior, state.components.whiteners, state.clusters.counts
    occupied = 0
    while counts[occupied] == 0:
        occupied += 1
    for k in range(size):
        if counts[k] > 0:
            continue
        if prior.settings[0].shared:
            tri.assign(whiteners[k], whiteners[occupied])
        else:
            root = state.work.matrices[0]
            tri.combine(root, prior.scale_root, math.sqrt(prior_dof(prior)), prior.scale_root, 0.0)
            draw_whitener(prior, stream.rng, whiteners[k], prior_dof(prior), root)
        _draw_mean(state, stream.rng, k)


@lean
def _draw_covariances(state: GaussianTally, rng: np.random.Generator, size: int) -> None:
    """Each from its inverse Wishart: with the mean integrated out if conjugate, else given it."""
    prior, clusters, whiteners = state.prior, state.clusters, state.components.whiteners
    settings, root, deviation = prior.settings[0], state.work.matrices[0], state.work.vectors[0]
    dof = 0.0
    for k in range(size):
        if clusters.counts[k] == 0:
            continue
        if dof == 0:
            dof = prior_dof(prior)
            tri.combine(root, prior.scale, dof, prior.scale, 0.0)
        dof += clusters.counts[k]
        tri.combine(root, root, 1.0, clusters.scatters[k], 1.0)
        deviate(
            state, k, prior.center if settings.conjugate else state.components.means[k], deviation
        )
        weight = shrinkage(state, k) if settings.conjugate else 1.0
        tri.add_outer(root, deviation, weight * clusters.masses[k])
        if not settings.shared:
            factorize(prior, root)
            draw_whitener(prior, rng, whiteners[k], dof, root)
            dof = 0.0
    if settings.shared:
        factorize(prior, root)
        draw_whitener(prior, rng, whiteners[0], dof, root)
        for k in range(1, size):
            tri.assign(whiteners[k], whiteners[0])


@lean
def _draw_mean(state: GaussianTally, rng: np.random.Generator, k: int) -> None:
    """The mean given the covariance. It is drawn as an offset from the cluster's centre."""
    prior, mass, whitener = state.prior, state.clusters.masses[k], state.components.whiteners[k]
    deviation, offset = state.work.vectors[0], state.work.vectors[1]
    columns = len(offset)
    deviate(state, k, prior.center, deviation)
    if prior.settings[0].conjugate:
        sd = 1.0 / math.sqrt(prior.settings[0].mean_precision + mass)
        for j in range(columns):
            offset[j] = sd * rng.standard_normal()
        tri.solve(whitener, offset, columns)
        tri.add_to(offset, deviation, -shrinkage(state, k), columns)
    else:
        precision = state.work.matrices[1]
        tri.clear(precision)
        tri.add_gram(precision, whitener, mass)
        for j in range(columns):
            precision[j, tri.diagonal_at(precision, j)] += prior.mean_sd[j] ** -2
            offset[j] = -deviation[j] / prior.mean_sd[j] ** 2
        tri.cholesky(precision, columns)
        tri.solve(precision, offset, columns)
        for j in range(columns):
            offset[j] += rng.standard_normal()
        tri.solve_transposed(precision, offset, columns)
    for j in range(columns):
        state.components.means[k, j] = state.clusters.centers[k, j] + offset[j]


@lean
def _draw_mean_precision(state: GaussianTally, rng: np.random.Generator, size: int) -> None:
    settings, deviation = state.prior.settings[0], state.work.vectors[0]
    shape, rate = settings.precision_shape, settings.precision_rate
    for k in range(size):
        if state.clusters.counts[k] > 0:
            for j in range(len(deviation)):
                deviation[j] = state.components.means[k, j] - state.prior.center[j]
            shape += 0.5 * len(deviation)
            rate += 0.5 * tri.squared_length(state.components.whiteners[k], deviation)
    settings.mean_precision = rng.standard_gamma(shape) / rate


@lean
def _draw_scale(state: GaussianTally, rng: np.random.Generator, size: int) -> None:
    """S is Wishart(g + tν, A⁻¹) above its floor, with A = g diag(sd⁻²) + ν Σₖ Σₖ⁻¹.

    With A = VᵀV its factor is V⁻¹ times Bartlett's triangle, so the floor on each diagonal entry
    bounds one independent χ² variable.
    """
    prior, settings, matrix = state.prior, state.prior.settings[0], state.work.matrices[0]
    columns, dof, root = len(matrix), settings.scale_dof, prior.scale_root
    tri.clear(matrix)
    for j in range(columns):
        matrix[j, tri.diagonal_at(matrix, j)] = dof / prior.scale_sd[j] ** 2
    for k in range(size):
        if state.clusters.counts[k] > 0:
            tri.add_gram(matrix, state.components.whiteners[k], prior_dof(prior))
            dof += prior_dof(prior)
            if settings.shared:
                break
    tri.reverse_cholesky(matrix)
    pooled = columns if settings.spherical else 1
    for j in range(columns):
        last = tri.diagonal_at(root, j)
        for i in range(last):
            root[j, i] = rng.standard_normal()
        if settings.spherical and j > 0:
            root[j, 0] = root[0, 0]
            continue
        least = 0.5 * pooled * (prior.scale_floor[j] * matrix[j, last]) ** 2
        square = 2.0 * draw_gamma_above(rng, 0.5 * (pooled * dof - last), least) / pooled
        root[j, last] = math.sqrt(square)
    tri.divide_left(matrix, root)
    tri.square(prior.scale, root)
