"""The noise and the loadings' scales, given the loadings."""

import math
from typing import NamedTuple

import numpy as np

from ....models.features.likelihood import scale_quantile
from ....models.features.spec import FeatureSpec
from ...draws import Arrays
from ...numerics.jit import helper, lean
from ..state import DIGITS, FeatureState, nonzero

_LARGEST = 1e130  # so that a variance, times the square of a ratio, is a double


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


def new_scales(spec: FeatureSpec, state: FeatureState) -> tuple[Scales, Arrays]:
    """The Spec's scales, each at its prior's median, and each role's places in their `values`."""
    (rows, slots), columns, offset = state.z.shape, len(state.noise), spec.offset or spec.noise
    places, priors = {}, np.empty((3, 0))
    for role, each in spec.scales.items():
        places[role] = priors.shape[1] + np.arange(math.prod(each.shape)).reshape(each.shape)
        bounds = [np.full(each.shape, p).ravel() for p in (each.lower, each.upper, each.tail)]
        priors = np.hstack([priors, bounds])
    of_column, of_slot = np.full(columns, places.get("noise_sd", -1)), np.full(slots + 1, -1)
    of_slot[:-1] = places.get("loading_ratio", -1)
    of_slot[-1] = places.get(
        "loading_ratio" if "loading_ratio" in offset.shares else "offset_ratio", -1
    )
    tied = np.repeat(["noise_sd" in each.shares for each in (spec.loadings, offset)], [slots, 1])
    noise, base = np.full(columns, np.ravel(spec.noise.base), float), np.empty(state.spread.shape)
    base[:-1], base[-1] = spec.loadings.base, offset.base
    sizes = np.r_[priors[0], priors[1], noise, base.min(), base.max()]
    if not (np.all((sizes > 1 / _LARGEST) & (sizes < _LARGEST)) and np.all(priors[0] < priors[1])):
        raise ValueError(
            f"The noise, the loadings' scale and their bounds must lie in order between "
            f"{1 / _LARGEST:g} and {_LARGEST:g}. Multiply the table by a constant, or check them."
        )
    most = noise * np.where(tied[:, None], 1.0, np.r_[priors[1], 1.0][of_column])
    if np.any(base > DIGITS * most):
        raise ValueError(
            f"loading_sd is over {DIGITS:g} times the largest noise allowed. Lower it."
        )
    values = np.r_[scale_quantile(0.5, *priors), 1.0]
    observed = float(rows) - np.bincount(state.gap_columns, minlength=columns)
    lower, upper, tail = np.ascontiguousarray(priors)
    scales = Scales(values, lower, upper, tail, of_column, of_slot, tied, noise, base, observed)
    return scales, places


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
    state: FeatureState, scales: Scales, errors: np.ndarray, greedy: bool, rng: np.random.Generator
) -> None:
    """Draw the noise's scales, and then the loadings'.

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
                    scales.values[s] = draw_scale(value, power, squares, bounds, rng)
                elif number[s]:
                    scales.values[s] = min(max(math.sqrt(squares / power), bounds[0]), bounds[1])
        apply_scales(scales, noise, spread)

    for k in range(0 if greedy else len(loadings) - 1):
        for d in range(0 if state.counts[k] else columns):
            loadings[k, d] = spread[k, d] * rng.standard_normal()


@lean
def draw_scale(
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
