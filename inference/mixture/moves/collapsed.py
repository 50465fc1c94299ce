"""Gibbs sampling of one label at a time, with the weights and the components integrated out.

When a cluster has few rows for its number of columns, its drawn covariance fits them so closely
that the blocked sweep hardly moves any. Here each row is judged without itself (Neal 2000,
algorithm 3). It needs the conjugate prior, and a covariance for each cluster.

A row x of precision u joins a cluster with odds (n - σ) evidence(with x)/evidence(without), and
starts one with V(t + 1)/V(t) in place of n - σ. Joining adds w ddᵀ to the posterior's T, with
d = x - the posterior mean and w = u(κ + U)/(κ + U + u), so a ratio needs one triangular solve. The
whiteners hold the factors of T meanwhile: `draw_components` must come next.
"""

import math

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.streams import Stream
from ...numerics.triangular import Array
from ..families.gaussian.clusters import empty_cluster, move_row, precision_of
from ..families.gaussian.evidence import posterior_root, shrinkage
from ..families.gaussian.state import FIRST, State
from ..families.gaussian.wishart import log_normalizer, prior_dof
from ..rows import read_row


@lean_kernel
def reseat_rows(state: State, stream: Stream, log_v: Array, discount: float) -> bool:
    """Redraw every label in turn. Returns whether the statistics call for `rebuild`."""
    rng, terms = stream.rng, state.work.terms
    counts, odds = state.clusters.counts, terms[:, 2]
    occupied = size = 0
    empty_cluster(state.clusters, FIRST)
    _factor(state, FIRST, discount, terms)
    for k in range(len(counts) - 3):
        if counts[k] > 0:
            occupied, size = occupied + 1, k + 1
            _factor(state, k, discount, terms)
    inexact = False
    for row in range(state.rows.size):
        old, precision = state.membership.labels[row], precision_of(state, row)
        alone = counts[old] == 1
        others = occupied - alone
        read_row(state.rows, row, state.work.row)
        fresh = -np.inf
        if others + 1 < len(log_v):
            fresh = log_v[others + 1] - log_v[others] + _log_odds(state, FIRST, precision, terms)
        peak = fresh
        for k in range(size):
            odds[k] = -np.inf
            if counts[k] > (k == old):
                odds[k] = _log_odds(state, k, -precision if k == old else precision, terms)
            peak = max(peak, odds[k])
        total = math.exp(fresh - peak)
        for k in range(size):
            odds[k] = math.exp(odds[k] - peak) if odds[k] > peak - 40.0 else 0.0
            total += odds[k]
        target, new = total * rng.random(), 0
        while new < size and target >= odds[new]:
            target, new = target - odds[new], new + 1
        if new == size:
            if alone or fresh == -np.inf:
                continue
            new = 0
            while counts[new] > 0:
                new += 1
        if new != old:
            occupied, size = others + (counts[new] == 0), max(size, new + 1)
            inexact |= move_row(state, row, new, precision)
            _factor(state, old, discount, terms)
            _factor(state, new, discount, terms)
    return inexact


@lean
def _factor(state: State, k: int, discount: float, terms: Array) -> None:
    """Factor T, and keep the terms of the log odds that no row changes: to join, and to stay."""
    prior, root, count = state.prior, state.components.whiteners[k], state.clusters.counts[k]
    posterior_root(state, k, root)
    log_det, dof = tri.log_diagonal(root, len(root)), prior_dof(prior) + count
    here = log_normalizer(prior, dof, log_det)
    terms[k, 0] = log_normalizer(prior, dof + 1, log_det) - here
    if count > 0:
        terms[k, 0] += math.log(count - discount)
    if count > 1:
        terms[k, 1] = (
            here - log_normalizer(prior, dof - 1, log_det) + math.log(count - 1 - discount)
        )
    for j in range(len(root)):
        center = state.clusters.centers[k, j]
        state.components.means[k, j] = center + shrinkage(state, k) * (prior.center[j] - center)


@inlined
def _log_odds(state: State, k: int, precision: float, terms: Array) -> float:
    """For `work.row` to join cluster k; or, if its precision is negated, to stay in it."""
    settings, root, residual = (
        state.prior.settings[0],
        state.components.whiteners[k],
        state.work.residual,
    )
    columns, sign = len(root), math.copysign(1.0, precision)
    for j in range(columns):
        residual[j] = state.work.row[j] - state.components.means[k, j]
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
    return terms[k, int(sign < 0)] + 0.5 * sign * (columns * math.log(kept) - dof * growth)


@lean
def _log_growth(change: float) -> float:
    """log(1 + change). Removing a wild outlier can take the sum to zero by rounding."""
    return math.log(max(1.0 + change, 1e-16))
