"""A standard normal that is known to lie in an interval. Either end may be infinite."""

import math
from typing import Any

import numpy as np
from scipy.special import erfcx, ndtri_exp

from . import simd
from .jit import inlined, lean
from .simd import Lanes, if_less, maximum, splat
from .streams import TRIES, normal_at, uniform_at

_FAR = 1e100  # in place of infinity, whose square is finite
_BEND = 4.0


def _mills_series() -> tuple[float, ...]:
    """Q(x)/φ(x) is t times a smooth function of t = 4/(4 + x). This is that, in 2t - 1."""

    def smooth(u: np.ndarray) -> np.ndarray:
        t = (u + 1) / 2
        return math.sqrt(math.pi / 2) * erfcx(_BEND * (1 / t - 1) / math.sqrt(2)) / t

    chebyshev: Any = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 19))[::-1].tolist())


_MILLS = _mills_series()


@inlined
def _mills(x: Lanes) -> Lanes:
    t = _BEND / (x + _BEND)
    series, u = splat(_MILLS[0]), t * 2.0 - 1.0
    for term in range(1, len(_MILLS)):
        series = series * u + _MILLS[term]
    return series * t


@inlined
def _within(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return maximum(if_less(x, high, x, high), low)


@inlined
def moments(lower: Lanes, upper: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The log probability of the interval, and the mean and the variance within it.

    The interval is turned to lean right, and densities are relative to its greatest, so that
    nothing underflows in a far tail.
    """
    lower, upper = _within(lower, -_FAR, _FAR), _within(upper, -_FAR, _FAR)
    sign = if_less(lower + upper, 0.0, -1.0, 1.0)
    a, b = if_less(sign, 0.0, 0.0 - upper, lower), if_less(sign, 0.0, 0.0 - lower, upper)
    near = maximum(a, 0.0)
    at_a, at_b = simd.exp((near - a) * (near + a) * 0.5), simd.exp((near - b) * (near + b) * 0.5)
    beyond_a = at_a * _mills(maximum(a, 0.0 - a))
    beyond_a = if_less(a, 0.0, math.sqrt(2 * math.pi) - beyond_a, beyond_a)
    mass = maximum(beyond_a - at_b * _mills(b), at_b * (b - a) + 1e-290)
    mean = _within((at_a - at_b) / mass, a, b)
    variance = _within((a * at_a - b * at_b) / mass - mean * mean + 1.0, 0.0, 1.0)
    log_mass = simd.log(mass) - (near * near + math.log(2 * math.pi)) * 0.5
    return log_mass, mean * sign, variance


@lean
def draw_between(key: int, lower: float, upper: float) -> float:
    """A draw from the sequence named by `key`, by rejection (Robert 1995).

    The proposal is uniform where the density is nearly level, normal where the interval holds much
    of the bulk, and else exponential. Each accepts over a quarter of its tries. NaN is passed on.
    """
    if not lower < upper:
        return 0.5 * (lower + upper)
    sign = -1.0 if lower + upper < 0 else 1.0
    a, b = min(sign * lower, sign * upper), max(sign * lower, sign * upper)
    near = max(a, 0.0)
    level, rate = (b - near) * (b + near) < 3.0, 0.0
    if not level:
        rate = 0.5 * (near + math.hypot(near, 2.0))
    for position in range(0, 2 * TRIES, 2):
        u, v = uniform_at(key, position), uniform_at(key, position + 1)
        if level:
            x = a + u * (b - a)
            drop = 0.5 * (x - near) * (x + near)
        elif a < 0:
            x, drop = normal_at(int(u * 2.0**53)), 0.0
        else:
            x = a - math.log(1.0 - u) / rate
            drop = 0.5 * (x - rate) ** 2
        if a <= x <= b and (v < 1.0 - drop or v < math.exp(-drop)):
            return sign * x
    return sign * near


def _quantile_series() -> tuple[float, ...]:
    """The x at which Q(x) = exp(−t²/2) is t times a smooth function of t^−½. This is that."""

    def smooth(u: np.ndarray) -> np.ndarray:
        t = (_ROOT_CENTER + _ROOT_REACH * u) ** -2
        return -ndtri_exp(-t * t / 2) / t

    chebyshev: Any = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 23))[::-1].tolist())


_ROOT_CENTER, _ROOT_REACH = 0.59, 0.335  # t from 1.17, just past the median, to 15
_QUANTILE = _quantile_series()


@inlined
def is_moderate(lower: float, upper: float) -> bool:
    """Whether an interval is near enough and wide enough for `quantile` to keep its digits."""
    return lower < 10.0 and upper > -10.0 and upper - lower > 1e-3


@inlined
def _tail(x: Lanes) -> Lanes:
    """Q(x), the probability of more than x."""
    beyond = simd.exp(x * x * -0.5) * _mills(maximum(x, 0.0 - x)) * (2 * math.pi) ** -0.5
    return if_less(x, 0.0, 1.0 - beyond, beyond)


@inlined
def quantile(lower: Lanes, upper: Lanes, share: Lanes) -> tuple[Lanes, Lanes]:
    """The point that cuts off a `share` of a moderate interval, and the interval's probability.

    The share is from the end further from zero. With a uniform share this is a draw, which in
    lanes costs a third of what rejection does.
    """
    lower, upper = _within(lower, -30.0, 30.0), _within(upper, -30.0, 30.0)
    sign = if_less(lower + upper, 0.0, -1.0, 1.0)
    a, b = if_less(sign, 0.0, 0.0 - upper, lower), if_less(sign, 0.0, 0.0 - lower, upper)
    beyond = _tail(b)
    mass = _tail(a) - beyond
    p = beyond + share * mass
    t = simd.sqrt(simd.log(maximum(if_less(p, 0.5, p, 1.0 - p), 1e-45)) * -2.0)
    series, u = splat(_QUANTILE[0]), (1.0 / simd.sqrt(t) - _ROOT_CENTER) * (1 / _ROOT_REACH)
    for term in range(1, len(_QUANTILE)):
        series = series * u + _QUANTILE[term]
    return _within(series * t * if_less(p, 0.5, 1.0, -1.0), a, b) * sign, mass
