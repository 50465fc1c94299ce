"""Births and deaths of the features that one row holds alone, given the shared ones' loadings."""

import math

import numpy as np

from ..jit import helper, kernel
from ..streams import Stream, draw_key, uniform_at
from .prior import Prior, accept_columns, birth_odds, pick_own, propose_own
from .state import State, nonzero, residual


@kernel
def births_and_deaths(state: State, prior: Prior, stream: Stream) -> None:
    """Offer each row one feature more or fewer of its own. The sums are left out of date."""
    rng, z, counts = stream.rng, state.z, state.counts
    rows, slots = z.shape
    own = np.zeros(rows, np.int32)
    for k in range(slots):
        if counts[k] == 1:
            n = 0
            while not z[n, k]:
                n += 1
            own[n] += 1
    occupied = len(nonzero(counts, slots))
    odds, odds_before = birth_odds(prior, occupied), birth_odds(prior, occupied - 1)
    key = draw_key(rng)
    for n in range(rows):
        change = propose_own(uniform_at(key, n), own[n], odds, odds_before)
        if change and _toggle(state, prior, n, pick_own(change, counts, z[n], 1, rng), rng):
            occupied += change
            odds, odds_before = birth_odds(prior, occupied), birth_odds(prior, occupied - 1)


@helper
def _toggle(state: State, prior: Prior, n: int, slot: int, rng: np.random.Generator) -> bool:
    """Try to give row n a slot to itself, or to take one away.

    With the row's own loadings integrated out, what its shared features leave is normal, with
    the variance of the noise plus that of those loadings. The acceptance ratio is the ratio of
    two such densities, and on acceptance the own loadings are drawn afresh.
    """
    z, counts, loadings, spread = state.z, state.counts, state.loadings, state.spread
    slots, columns = z.shape[1], len(state.noise)
    change = 1 - 2 * z[n, slot]
    left, variance = np.empty(columns), np.empty(columns)
    residual(state.x, z, loadings, n, left)
    for d in range(columns):
        variance[d] = state.noise[d] ** 2
    for k in range(slots):
        if z[n, k] and counts[k] == 1:
            for d in range(columns):
                left[d] += loadings[k, d]
                variance[d] += spread[k, d] ** 2 * (k != slot)

    log_ratio = 0.0
    for d in range(columns):
        if not state.gappy[n] or state.seen[n, d]:
            more = spread[slot, d] ** 2 / variance[d]
            log_ratio += left[d] ** 2 / variance[d] * more / (1 + more) - math.log1p(more)
    holders = counts[slot] + change
    if not accept_columns(prior, 0.5 * change * log_ratio, slot, holders, slot, holders, rng):
        return False

    z[n, slot] += change
    counts[slot] = holders
    for d in range(columns):
        variance[d] += spread[slot, d] ** 2 * holders
    for k in range(slots):
        if z[n, k] and counts[k] == 1:
            for d in range(columns):
                seen = not state.gappy[n] or state.seen[n, d]
                share = seen * min(spread[k, d] ** 2 / variance[d], 1.0)
                deviation = spread[k, d] * math.sqrt(1 - share) * rng.standard_normal()
                loadings[k, d] = share * left[d] + deviation
                left[d] -= loadings[k, d]
                variance[d] = max(variance[d] - spread[k, d] ** 2, state.noise[d] ** 2)
    return True
