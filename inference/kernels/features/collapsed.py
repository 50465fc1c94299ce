"""The sweep over Z with all the loadings integrated out (Doshi-Velez & Ghahramani 2009).

It keeps the loadings' posterior, in units of each column's noise: a mean (K, D) and a covariance
Σ (K, K) that the columns share. With a row taken out by a rank-one update, that row's cells are
independent normals with mean zᵀ·mean and variance 1 + zᵀΣz. A row costs O(K² + KD).
"""

import math

import numpy as np

from .. import triangular as tri
from ..jit import helper, inlined, lean
from ..streams import accept
from .loadings import whitened_system
from .prior import Prior, accept_columns, birth_odds, cell_log_odds
from .state import State, gaps_of, is_seen, nonzero, pick_empty, tally_row

_REFRESH = 256  # rows between fresh factorisations, against the drift of the updates
_ILL_CONDITIONED = 1e5  # a change of variance that a rank-one update would lose digits over


@helper
def sweep_collapsed(state: State, prior: Prior, visits: int, rng: np.random.Generator) -> None:
    """Update `visits` rows, from a random start. The loadings are left out of date."""
    x, z, counts, noise = state.x, state.z, state.counts, state.noise
    (rows, capacity), columns = z.shape, len(noise)
    held, link = np.empty(capacity + 1, np.int64), np.empty(capacity + 1)
    left, seen = np.empty(columns), np.empty(columns)
    start, visit = int(rng.random() * rows), 0
    while visit < visits:
        slots = nonzero(counts, capacity + 1)
        occupied = len(slots) - (counts[capacity] > 0)
        odds, odds_before = birth_odds(prior, occupied), birth_odds(prior, occupied - 1)
        mean, covariance = _posterior(state, slots)
        fresh = True
        while fresh and visit < visits:
            n = (start + visit) % rows
            visit += 1
            tally_row(state, n, -1, held)
            variance = _predict(x[n], z[n], noise, slots, mean, covariance, left, link)
            if (2 - variance) * _ILL_CONDITIONED > 1:
                _update(mean, covariance, left, link, -1 / (2 - variance))
            else:
                mean, covariance = _posterior(state, slots)
            variance = _predict(x[n], z[n], noise, slots, mean, covariance, left, link)

            cells = error = 0.0
            for d in range(columns):
                seen[d] = is_seen(state, n, d)
                cells += seen[d]
                error += seen[d] * left[d] ** 2
            score, own = _log_density(cells, error, variance), 0
            for i in range(occupied):
                k = slots[i]
                if counts[k] == 0:
                    own += 1
                    continue
                sign, error = 1 - 2 * z[n, k], 0.0
                for d in range(columns):
                    error += seen[d] * (left[d] - sign * mean[i, d]) ** 2
                new_variance = max(variance + 2 * sign * link[i] + covariance[i, i], 1.0)
                new_score = _log_density(cells, error, new_variance)
                if accept(rng, new_score - score + sign * cell_log_odds(prior, k, counts[k])):
                    z[n, k] += sign
                    score, variance = new_score, new_variance
                    for d in range(columns):
                        left[d] -= sign * mean[i, d]
                    for j in range(len(slots)):
                        link[j] += sign * covariance[i, j]

            # A feature of the row's own has its prior for a posterior, so it only adds variance.
            change = _propose_own(rng.random(), own, odds, odds_before)
            if change:
                k, error, m = _pick_own(change, counts, z[n], rng), 0.0, int(change > 0)
                for d in range(columns):
                    error += seen[d] * left[d] ** 2
                new_variance = max(variance + change * (state.spread[k, 0] / noise[0]) ** 2, 1.0)
                log_ratio = _log_density(cells, error, new_variance) - score
                if accept_columns(prior, log_ratio, k, m, k, m, rng):
                    z[n, k], variance, fresh = m, new_variance, False

            for d in state.gap_columns[gaps_of(state, n)]:
                new = math.sqrt(variance) * rng.standard_normal()
                x[n, d] += (new - left[d]) * noise[d]
                left[d] = new
            tally_row(state, n, 1, held)
            fresh = fresh and variance < _ILL_CONDITIONED and visit % _REFRESH != 0
            if fresh:
                _update(mean, covariance, left, link, 1 / variance)


@inlined
def _propose_own(u: float, own: int, odds: float, odds_before: float) -> int:
    """Whether a row with `own` features to itself should gain one (1), lose one (−1) or not (0).

    `odds` are the birth odds now, and `odds_before` those with a feature fewer. The proposal is
    reversible under the prior, so the likelihood ratio alone accepts it.
    """
    if 2 * u < 1 and 2 * u * (own + 1) < odds:
        return 1
    return -1 if 2 * u > 1 and 2 * (1 - u) * odds_before < own else 0


@lean
def _pick_own(change: int, counts: np.ndarray, z_row: np.ndarray, rng: np.random.Generator) -> int:
    """The slot for a change to the features of a row that has been taken out of the counts."""
    if change > 0:
        return pick_empty(counts, z_row, rng)
    while True:
        slot = int(rng.random() * len(z_row))
        if z_row[slot] and counts[slot] == 0:
            return slot


@inlined
def _log_density(cells: float, error: float, variance: float) -> float:
    return -0.5 * (cells * math.log(variance) + error / variance)


@helper
def _posterior(state: State, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    factor, mean = whitened_system(state, slots, 0, len(state.noise))
    tri.cholesky(factor, len(slots))
    covariance = np.zeros((len(slots), len(slots)))
    for i in range(len(slots)):
        covariance[i, i] = 1.0
    for right_side in (mean, covariance):
        tri.solve_columns(factor, right_side)
        tri.solve_columns_transposed(factor, right_side)
    return mean, covariance


@lean
def _predict(
    x_row: np.ndarray,
    z_row: np.ndarray,
    noise: np.ndarray,
    slots: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    left: np.ndarray,
    link: np.ndarray,
) -> float:
    """Write the row's residual to `left` and Σz to `link`, and return 1 + zᵀΣz."""
    for d in range(len(left)):
        left[d] = x_row[d] / noise[d]
    for j in range(len(slots)):
        link[j] = 0.0
    for i in range(len(slots)):
        if slots[i] == len(z_row) or z_row[slots[i]]:
            for d in range(len(left)):
                left[d] -= mean[i, d]
            for j in range(len(slots)):
                link[j] += covariance[i, j]
    variance = 1.0
    for i in range(len(slots)):
        variance += link[i] * (slots[i] == len(z_row) or z_row[slots[i]])
    return variance


@lean
def _update(
    mean: np.ndarray, covariance: np.ndarray, left: np.ndarray, link: np.ndarray, gain: float
) -> None:
    """Add a row, with a gain of 1/(1 + zᵀΣz), or remove one, with −1/(1 − zᵀΣz)."""
    for i in range(len(mean)):
        step = gain * link[i]
        for d in range(len(left)):
            mean[i, d] += step * left[d]
        for j in range(len(mean)):
            covariance[i, j] -= step * link[j]
