"""A row's density given a cluster's other rows: roughly for dealing, exactly for reseating.

A row x of precision u adds w ddᵀ to the posterior's T, with d = x - the posterior mean and
w = u(κ + U)/(κ + U + u), so a ratio of evidences needs one triangular solve. During a collapsed
sweep the whiteners hold the factors of T, and the means the posterior means.
"""

import math

from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean
from .. import ops
from .clusters import precision_of
from .components import log_constant
from .evidence import posterior_root, shrinkage
from .rows import read_row
from .state import GaussianTally
from .wishart import factorize, log_normalizer, prior_dof


@ops.refresh.of(GaussianTally)
@lean
def _refresh(state: GaussianTally, part: int) -> None:
    """Factor a part's Student-t predictive. Keep its log constant, exponent and scale."""
    prior, clusters, root = state.prior, state.clusters, state.work.matrices[part + 1]
    settings, columns = prior.settings[0], len(root)
    dof = (settings.excess_dof + clusters.counts[part] - 1) * (columns if settings.spherical else 1)
    if settings.shared:
        dof = 1000.0
        tri.invert(root, state.components.whiteners[0])
    else:
        weight = (columns if settings.spherical else 1) / dof
        tri.combine(root, prior.scale, weight * prior_dof(prior), clusters.scatters[part], weight)
        factorize(prior, root)
    inflation = 1.0 + 1.0 / clusters.masses[part]
    constant = log_constant(dof, columns) - tri.log_diagonal(root, columns)
    constant -= 0.5 * columns * math.log(inflation)
    terms = state.work.terms[part]
    terms[0], terms[1], terms[2] = constant, 0.5 * (dof + columns), 1.0 / (dof * inflation)


@ops.log_predictive.of(GaussianTally)
@inlined
def _log_predictive(state: GaussianTally, part: int, row: int) -> float:
    terms, residual = state.work.terms[part], state.work.row
    read_row(state.rows, row, residual)
    tri.add_to(residual, state.clusters.centers[part], -1.0, len(residual))
    distance = tri.solve(state.work.matrices[part + 1], residual, len(residual))
    x = terms[2] * distance * precision_of(state, row)
    # Any deal is exact, so log(1 + x) may be Padé's approximation where that is close.
    return terms[0] - terms[1] * (x / (1.0 + 0.5 * x) if x < 1.0 else math.log(1.0 + x))


@ops.factor.of(GaussianTally)
@lean
def _factor(state: GaussianTally, k: int) -> None:
    """Factor T, and keep the terms of the log ratio that no row changes: to join, and to stay."""
    prior, root, count = state.prior, state.components.whiteners[k], state.clusters.counts[k]
    posterior_root(state, k, root)
    log_det, dof = tri.log_diagonal(root, len(root)), prior_dof(prior) + count
    here = log_normalizer(prior, dof, log_det)
    terms = state.work.terms
    terms[k, 0] = log_normalizer(prior, dof + 1, log_det) - here
    if count > 1:
        terms[k, 1] = here - log_normalizer(prior, dof - 1, log_det)
    for j in range(len(root)):
        center = state.clusters.centers[k, j]
        state.components.means[k, j] = center + shrinkage(state, k) * (prior.center[j] - center)


@ops.log_ratio.of(GaussianTally)
@inlined
def _log_ratio(state: GaussianTally, k: int, row: int, inside: bool) -> float:
    settings, root, residual = (
        state.prior.settings[0],
        state.components.whiteners[k],
        state.work.row,
    )
    columns, sign = len(root), -1.0 if inside else 1.0
    precision = sign * precision_of(state, row)
    read_row(state.rows, row, residual)
    tri.add_to(residual, state.components.means[k], -1.0, columns)
    distance = tri.solve(root, residual, columns)
    known = settings.mean_precision + state.clusters.masses[k]
    kept = known / (known + precision)
    if settings.spherical:
        growth = columns * _log_growth(precision * kept * distance / columns)
    elif root.shape[1] > 1:
        growth = _log_growth(precision * kept * distance)
    else:
        growth = 0.0
        for j in range(columns):
            growth += _log_growth(precision * kept * residual[j] ** 2)
    dof = prior_dof(state.prior) + state.clusters.counts[k] + sign
    change = 0.5 * sign * (columns * math.log(kept) - dof * growth)
    return state.work.terms[k, int(inside)] + change


@lean
def _log_growth(change: float) -> float:
    """log(1 + change). Removing a wild outlier can take the sum to zero by rounding."""
    return math.log(max(1.0 + change, 1e-16))
