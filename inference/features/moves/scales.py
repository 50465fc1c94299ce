"""The noise and the loadings' scales, given the loadings."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import helper, lean
from ..state import STIFF, State, gaps_of, is_seen, nonzero, residual


class Scales(NamedTuple):
    """The S learned scales, and how the noise and the prior of the loadings are made of them.

    noise[d] is noise_base[d] · values[of_column[d]], and spread[k, d] is spread_base[k, d] ·
    values[of_slot[k]], times values[of_column[d]] if tied[k]. An index of −1 means no factor.

    Attributes
    ----------
    values : (S + 1,)
        The last is 1.
    lower, upper, tail : (S,)
        Each scale's prior, proportional to value^(−1 − tail) between the bounds.
    observed : (D,)
        The number of observed cells of each column.
    """

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    tail: np.ndarray
    of_column: np.ndarray
    of_slot: np.ndarray
    tied: np.ndarray
    noise_base: np.ndarray
    spread_base: np.ndarray
    observed: np.ndarray


@helper
def apply_scales(scales: Scales, noise: np.ndarray, spread: np.ndarray) -> None:
    """Work out the noise and the loadings' prior standard deviations."""
    learned = np.empty(len(noise))
    for d in range(len(noise)):
        learned[d] = scales.values[scales.of_column[d]]
        noise[d] = scales.noise_base[d] * learned[d]
    for k in range(len(spread)):
        ratio, tied = scales.values[scales.of_slot[k]], scales.tied[k]
        for d in range(len(noise)):
            spread[k, d] = scales.spread_base[k, d] * ratio * (learned[d] if tied else 1.0)


@helper
def draw_scales(
    state: State, scales: Scales, errors: np.ndarray, greedy: bool, rng: np.random.Generator
) -> float:
    """Draw the noise's scales, then the loadings', and return the observed cells' log-likelihood.

    `errors` are those of `squared_errors`. Gaps and the loadings of empty slots are integrated out,
    and the latter then drawn afresh.
    """
    loadings, noise, spread = state.loadings, state.noise, state.spread
    slots, columns = nonzero(state.counts, len(state.counts)), len(noise)
    # For each scale: how many normals it scales, and their sum of squares at its present value.
    # The last entry collects what has no learned scale.
    number, total = np.empty(len(scales.values)), np.empty(len(scales.values))
    for of_noise in (True, False):
        number.fill(-1.0)
        total.fill(0.0)
        for index in scales.of_column if of_noise else scales.of_slot:
            number[index] = 0.0
        for d in range(columns * of_noise):
            number[scales.of_column[d]] += scales.observed[d]
            total[scales.of_column[d]] += errors[d] / noise[d] ** 2
        for k in slots:
            for d in range(columns * (scales.tied[k] or not of_noise)):
                index = scales.of_column[d] if of_noise else scales.of_slot[k]
                number[index] += 1
                total[index] += (loadings[k, d] / spread[k, d]) ** 2
        for s in range(len(scales.lower)):
            if number[s] >= 0:
                value, power = scales.values[s], number[s] + scales.tail[s]
                bounds, squares = (scales.lower[s], scales.upper[s]), total[s] * value**2
                if not greedy:
                    scales.values[s] = _draw_scale(value, power, squares, bounds, rng)
                elif number[s]:
                    scales.values[s] = min(max(math.sqrt(squares / power), bounds[0]), bounds[1])
        apply_scales(scales, noise, spread)

    for k in range(0 if greedy else len(loadings) - 1):
        for d in range(0 if state.counts[k] else columns):
            loadings[k, d] = spread[k, d] * rng.standard_normal()
    log_likelihood = 0.0
    for d in range(columns):
        variance = noise[d] ** 2
        log_likelihood -= scales.observed[d] * math.log(2 * math.pi * variance)
        log_likelihood -= errors[d] / variance
    return 0.5 * log_likelihood


@helper
def squared_errors(state: State) -> np.ndarray:
    """Each column's sum of squared residuals, over its observed cells.

    It comes from the sums, unless it is so small a part of them that they have lost it.
    """
    loadings, slots = state.loadings, nonzero(state.counts, len(state.counts))
    columns = len(state.noise)
    errors, left, sizes = np.empty(columns), np.empty(columns), np.empty(columns)
    for d in range(columns):
        errors[d] = sizes[d] = state.squares[d]
    for i, k in enumerate(slots):
        for d in range(columns):
            left[d] = state.gram[k, k] * loadings[k, d] - 2 * state.cross[k, d]
            sizes[d] += state.gram[k, k] * state.spread[k, d] ** 2
        for j in slots[:i]:
            shared = 2 * state.gram[k, j]
            for d in range(columns):
                left[d] += shared * loadings[j, d]
        for d in range(columns):
            errors[d] += loadings[k, d] * left[d]
    _discount_gaps(state, slots, np.empty(len(slots), np.uint64), errors)
    lost = False
    for d in range(columns):
        lost |= 100 * sizes[d] > STIFF * max(errors[d], state.noise[d] ** 2)
        errors[d] = max(errors[d], 0.0)
    if lost:
        errors.fill(0.0)
        for n in range(len(state.x)):
            residual(state.x, state.z, loadings, n, left)
            for d in range(columns):
                errors[d] += is_seen(state, n, d) * left[d] ** 2
    return errors


@lean
def _discount_gaps(state: State, slots: np.ndarray, held: np.ndarray, errors: np.ndarray) -> None:
    """Take the gaps' squared residuals out of `errors`. `held` is scratch."""
    x, z, loadings = state.x, state.z, state.loadings
    features = slots[: len(slots) - (state.counts[-1] > 0)]
    for n in range(len(state.seen)):
        gaps, size = state.gap_columns[gaps_of(state, n)], 0
        for i in range(len(features) if len(gaps) else 0):
            held[size] = features[i]
            size += z[n, np.uint64(features[i])]
        for d in gaps:
            left = x[n, d] - loadings[-1, d]
            for k in held[:size]:
                left -= loadings[k, d]
            errors[d] -= left**2


@lean
def _draw_scale(
    value: float,
    power: float,
    squares: float,
    bounds: tuple[float, float],
    rng: np.random.Generator,
) -> float:
    """Update σ, whose density is σ^(−1 − power) exp(−squares / 2σ²) between the bounds.

    An unbounded draw that lands inside is a draw from this. Whether one does is independent of
    `value`, so falling back on a slice-sampling step (Neal 2003) is exact too.
    """
    lower, upper = bounds
    if power > 0:
        if squares > 0:
            new = math.sqrt(0.5 * squares / rng.standard_gamma(0.5 * power))
        else:
            new = lower * (1 - rng.random()) ** (-1 / power)
        if lower < new < upper:
            return new
    # The step is on t = log(σ / value).
    left, right = math.log(lower / value), math.log(upper / value)
    drop, half = math.log(1 - rng.random()), 0.5 * squares / value**2
    for _ in range(200):
        t = left + (right - left) * rng.random()
        if -power * t - half * math.expm1(-2 * t) >= drop and lower < value * math.exp(t) < upper:
            return value * math.exp(t)
        left, right = (t, right) if t < 0 else (left, t)
    return value
