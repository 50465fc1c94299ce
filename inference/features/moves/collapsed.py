"""The sweep over Z with all the loadings integrated out (Doshi-Velez & Ghahramani 2009).

It keeps the loadings' posterior, in units of each column's noise: a mean (K, D) and a covariance
Σ (K, K) that the columns share. With a row taken out by a rank-one update, that row's cells are
independent normals with mean zᵀ·mean and variance 1 + zᵀΣz. A row costs O(K² + KD).
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import helper, inlined, lean
from ...numerics.streams import accept
from ..prior import ColumnPrior, accept_columns, birth_odds, cell_log_odds
from ..state import FeatureState, gaps_of, is_seen, nonzero, pick_unshared, tally_row
from .loadings import factorize, whitened_system

_REFRESH = 256  # rows between fresh factorisations, against the drift of the updates
_ILL_CONDITIONED = 1e5  # a change of variance that a rank-one update would lose digits over


class _Posterior(NamedTuple):
    """The loadings' posterior, and one row as it sees it."""

    slots: np.ndarray  # (K,): the occupied ones, and the offset if there is one
    mean: np.ndarray
    covariance: np.ndarray
    left: np.ndarray  # (D,): the row's residual
    link: np.ndarray  # (K,): Σz


@helper
def sweep_collapsed(
    state: FeatureState, prior: ColumnPrior, visits: int, rng: np.random.Generator
) -> None:
    """Update `visits` rows, from a random start. The loadings are left out of date."""
    rows, capacity = state.z.shape
    held = np.empty(capacity + 1, np.int64)
    start, visit = int(rng.random() * rows), 0
    while visit < visits:
        slots = nonzero(state.counts, capacity + 1)
        occupied = len(slots) - (state.counts[capacity] > 0)
        odds = birth_odds(prior, occupied), birth_odds(prior, occupied - 1)
        posterior, fresh = _solve(state, slots), True
        while fresh and visit < visits:
            n = (start + visit) % rows
            visit += 1
            tally_row(state, n, -1, held)
            variance = _predict(state, posterior, n)
            if (2 - variance) * _ILL_CONDITIONED > 1:
                _update(posterior, -1 / (2 - variance))
            else:
                posterior = _solve(state, slots)
            variance, own = _flip_shared(state, prior, posterior, n, rng)

            # A feature of the row's own has its prior for a posterior, so it only adds variance.
            change = _propose_own(rng.random(), own, odds[0], odds[1])
            if change:
                m = int(change > 0)
                k = pick_unshared(state.counts, state.z[n], 1 - m, rng)
                new_variance = max(
                    variance + change * (state.spread[k, 0] / state.noise[0]) ** 2, 1.0
                )
                log_ratio = _log_density(state, posterior, n, new_variance)
                log_ratio -= _log_density(state, posterior, n, variance)
                if accept_columns(prior, log_ratio, (k, m), (k, m), rng):
                    state.z[n, k], variance, fresh = m, new_variance, False

            for d in state.gap_columns[gaps_of(state, n)]:
                new = math.sqrt(variance) * rng.standard_normal()
                state.x[n, d] += (new - posterior.left[d]) * state.noise[d]
                posterior.left[d] = new
            tally_row(state, n, 1, held)
            fresh = fresh and variance < _ILL_CONDITIONED and visit % _REFRESH != 0
            if fresh:
                _update(posterior, 1 / variance)


@lean
def _flip_shared(
    state: FeatureState, prior: ColumnPrior, posterior: _Posterior, n: int, rng: np.random.Generator
) -> tuple[float, int]:
    """Offer a row that has been taken out a flip of each feature that others hold.

    Returns the variance of its cells afterwards, and the number of features that it holds alone.
    """
    slots, mean, covariance, left, link = posterior
    variance, own = _predict(state, posterior, n), 0
    score = _log_density(state, posterior, n, variance)
    for i in range(len(slots) - (state.counts[-1] > 0)):
        k = slots[i]
        if state.counts[k] == 0:
            own += 1
            continue
        sign = 1.0 - 2 * state.z[n, k]
        tri.add_to(left, mean[i], -sign, len(left))
        new_variance = max(variance + 2 * sign * link[i] + covariance[i, i], 1.0)
        new_score = _log_density(state, posterior, n, new_variance)
        if accept(rng, new_score - score + sign * cell_log_odds(prior, k, state.counts[k])):
            state.z[n, k], score, variance = sign > 0, new_score, new_variance
            tri.add_to(link, covariance[i], sign, len(link))
        else:
            tri.add_to(left, mean[i], sign, len(left))
    return variance, own


@inlined
def _propose_own(u: float, own: int, odds: float, odds_before: float) -> int:
    """Whether a row with `own` features to itself should gain one (1), lose one (−1) or not (0).

    `odds` are the birth odds now, and `odds_before` those with a feature fewer. The proposal is
    reversible under the prior, so the likelihood ratio alone accepts it.
    """
    if 2 * u < 1 and 2 * u * (own + 1) < odds:
        return 1
    return -1 if 2 * u > 1 and 2 * (1 - u) * odds_before < own else 0


@inlined
def _log_density(state: FeatureState, posterior: _Posterior, n: int, variance: float) -> float:
    """Of the observed cells of the row's residual."""
    left, gaps = posterior.left, state.gap_columns[gaps_of(state, n)]
    error = 0.0
    for d in range(len(left)):
        error += is_seen(state, n, d) * left[d] ** 2
    return -0.5 * ((len(left) - len(gaps)) * math.log(variance) + error / variance)


@helper
def _solve(state: FeatureState, slots: np.ndarray) -> _Posterior:
    factor, mean = whitened_system(state, slots, 0, len(state.noise))
    factorize(factor)
    covariance = np.zeros((len(slots), len(slots)))
    for i in range(len(slots)):
        covariance[i, i] = 1.0
    for right_side in (mean, covariance):
        tri.solve_columns(factor, right_side)
        tri.solve_columns_transposed(factor, right_side)
    return _Posterior(slots, mean, covariance, np.empty(len(state.noise)), np.empty(len(slots)))


@lean
def _predict(state: FeatureState, posterior: _Posterior, n: int) -> float:
    """Write row n's residual and Σz, and return 1 + zᵀΣz."""
    (slots, mean, covariance, left, link), z = posterior, state.z[n]
    for d in range(len(left)):
        left[d] = state.x[n, d] / state.noise[d]
    for j in range(len(slots)):
        link[j] = 0.0
    for i, k in enumerate(slots):
        if k == len(z) or z[k]:
            tri.add_to(left, mean[i], -1.0, len(left))
            tri.add_to(link, covariance[i], 1.0, len(link))
    variance = 1.0
    for i, k in enumerate(slots):
        variance += link[i] * (k == len(z) or z[k])
    return variance


@lean
def _update(posterior: _Posterior, gain: float) -> None:
    """Add the row, with a gain of 1/(1 + zᵀΣz), or remove it, with −1/(1 − zᵀΣz)."""
    _, mean, covariance, left, link = posterior
    for i in range(len(mean)):
        tri.add_to(mean[i], left, gain * link[i], len(left))
        tri.add_to(covariance[i], link, -gain * link[i], len(link))
