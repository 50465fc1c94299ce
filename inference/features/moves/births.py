"""Births and deaths of the features that one row holds alone, given the shared ones' loadings."""

import math

import numpy as np

from ...numerics.jit import helper, lean
from ...numerics.streams import draw_key
from ...numerics.truncated import draw_between
from ..links.cells import CellIntervals, interval, new_row, row_log_likelihood
from ..prior import ColumnPrior, accept_columns, birth_odds
from ..state import FeatureState, is_seen, pick_unshared, residual, tally_row


@helper
def births_and_deaths(
    state: FeatureState,
    prior: ColumnPrior,
    attempts: int,
    rng: np.random.Generator,
    cells: CellIntervals | None,
) -> None:
    """Each attempt offers a random row a feature of its own, or deletes one such feature.

    With S of them, a birth is accepted with the ratio of likelihoods times N·odds/(S + 1). Given
    `cells`, the row's latent cells are integrated out too, and the sums are left out of date.
    """
    z, counts = state.z, state.counts
    rows, slots = z.shape
    singles, owners = np.empty(slots + 1, np.int64), np.empty(slots + 1, np.int64)
    scratch, held = np.empty((2, len(state.noise))), np.empty(slots + 1, np.int64)
    size = occupied = 0
    for k in range(slots):
        occupied += counts[k] > 0
        if counts[k] == 1:
            singles[size], owners[size] = k, 0
            while owners[size] < rows - 1 and not z[owners[size], k]:
                owners[size] += 1
            size += 1
    for _ in range(attempts):
        death = rng.random() < 0.5
        if size == 0 if death else occupied == slots:
            continue
        place, change = (int(rng.random() * size), -1) if death else (size, 1)
        if not death:
            singles[size] = pick_unshared(counts, z[0], 0, rng)
            owners[size] = int(rng.random() * rows)
        n, k = owners[place], singles[place]
        odds = rows * birth_odds(prior, occupied - death) / (size + 1 - death)
        gain = _log_gain(state, n, k, scratch[0], scratch[1])
        if cells is not None:
            gain = _interval_gain(state, cells, n, k, scratch[0], scratch[1])
        log_ratio = change * (math.log(odds) + gain)
        if accept_columns(prior, log_ratio, (k, 1 - death), (k, 1 - death), rng):
            tally_row(state, n, -1, held)
            z[n, k] += change
            tally_row(state, n, 1, held)
            if cells is not None:
                _draw_left(state, cells, n, k, scratch[0], scratch[1], rng)
            _draw_own(state, n, scratch[0], scratch[1], rng)
            size, occupied = size + change, occupied + change
            if death:
                singles[place], owners[place] = singles[size], owners[size]


@lean
def _log_gain(
    state: FeatureState, n: int, slot: int, left: np.ndarray, variance: np.ndarray
) -> float:
    """The log-likelihood of row n with `slot` to itself, less that without.

    With the row's own loadings integrated out, what its shared features leave is normal, with the
    variance of the noise plus that of those loadings. Both are written out, in units of the
    noise and without `slot`'s.
    """
    z, loadings, spread, noise = state.z, state.loadings, state.spread, state.noise
    residual(state.x, z, loadings, n, left)
    for d in range(len(left)):
        left[d], variance[d] = left[d] / noise[d], 1.0
    for k in range(z.shape[1]):
        if z[n, k] and state.counts[k] == 1:
            for d in range(len(left)):
                left[d] += loadings[k, d] / noise[d]
                variance[d] += (spread[k, d] / noise[d]) ** 2 * (k != slot)
    gain, growth = 0.0, 1.0
    for d in range(len(left)):
        if is_seen(state, n, d):
            more = (spread[slot, d] / noise[d]) ** 2
            gain += left[d] ** 2 * more / (variance[d] * (variance[d] + more))
            growth *= 1 + more / variance[d]
            if growth > 1e100:
                gain, growth = gain - math.log(growth), 1.0
    return 0.5 * (gain - math.log(growth))


@lean
def _draw_own(
    state: FeatureState, n: int, left: np.ndarray, variance: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw the loadings of row n's own features, one at a time, given what the others leave."""
    z, counts, spread, noise = state.z, state.counts, state.spread, state.noise
    for k in range(z.shape[1]):
        if z[n, k] and counts[k] == 1:
            variance.fill(1.0)
            for later in range(k + 1, z.shape[1]):
                for d in range(len(left) * (z[n, later] and counts[later] == 1)):
                    variance[d] += (spread[later, d] / noise[d]) ** 2
            for d in range(len(left)):
                weight = is_seen(state, n, d) / variance[d]
                precision = weight + (noise[d] / spread[k, d]) ** 2
                own = (weight * left[d] + math.sqrt(precision) * rng.standard_normal()) / precision
                state.loadings[k, d], left[d] = own * noise[d], left[d] - own


@helper
def _interval_gain(
    state: FeatureState,
    cells: CellIntervals,
    n: int,
    slot: int,
    left: np.ndarray,
    variance: np.ndarray,
) -> float:
    """`_log_gain` for a row of intervals, from the `left` and `variance` that it wrote."""
    row = new_row(len(left))
    for d in range(len(left)):
        row[0, d], row[1, d] = _room(state, cells, n, d, left[d])
        row[2, d] = variance[d]
    without = row_log_likelihood(row)
    for d in range(len(left)):
        row[2, d] += (state.spread[slot, d] / state.noise[d]) ** 2
    return row_log_likelihood(row) - without


@lean
def _draw_left(
    state: FeatureState,
    cells: CellIntervals,
    n: int,
    slot: int,
    left: np.ndarray,
    variance: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw what the shared features leave of row n's latent cells, for `_draw_own`."""
    for d in range(len(left)):
        lower, upper = _room(state, cells, n, d, left[d])
        sd = math.sqrt(
            variance[d] + state.z[n, slot] * (state.spread[slot, d] / state.noise[d]) ** 2
        )
        left[d] = sd * draw_between(draw_key(rng), lower / sd, upper / sd)


@lean
def _room(
    state: FeatureState, cells: CellIntervals, n: int, d: int, left: float
) -> tuple[float, float]:
    """The interval in which `left` must lie."""
    (lower, upper), x, noise = interval(cells, n, d), state.x[n, d], state.noise[d]
    return left + (lower - x) / noise, left + (upper - x) / noise
