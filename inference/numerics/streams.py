"""Random numbers for kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import inlined, lean, lean_kernel
from .pinning import pin

# Rejection loops stop here. One that accepts 1 try in 10,000 gets this far with chance 4e-44.
TRIES = 1_000_000


class Stream(NamedTuple):
    """A Generator that is cheap to pass to a kernel, once `open_stream` has pinned it.

    Numba takes a bare Generator apart at every call, for about 8 µs.
    """

    rng: np.random.Generator


def open_stream(rng: np.random.Generator) -> Stream:
    """A stream that shares the Generator's state. It cannot be pickled."""
    return pin(Stream(rng))


@lean
def draw_key(rng: np.random.Generator) -> int:
    """A fresh key for `uniform_at`."""
    return int(rng.random() * 2.0**53)


@lean_kernel
def draw_seed(stream: Stream) -> int:
    """`draw_key`, for Python."""
    return draw_key(stream.rng)


@inlined
def uniform_at(key: int, position: int) -> float:
    """Element `position` of the uniform sequence named by `key`, in [0, 1).

    This is SplitMix64 (Steele, Lea & Flood 2014). It has no state, so a loop over positions
    vectorises, and gives the same numbers however it is divided among threads.
    """
    bits: Any = np.uint64(key) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = bits ^ (bits >> np.uint64(31))
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inlined
def normal_at(key: int) -> float:
    """A standard normal from the sequence named by `key`: Kinderman & Monahan's ratio of uniforms.

    The first test is a tangent to the second, and spares most logarithms.
    """
    for position in range(0, 2 * TRIES, 2):
        u = 1.0 - uniform_at(key, position)
        x = math.sqrt(8 / math.e) * (uniform_at(key, position + 1) - 0.5) / u
        if x * x <= 5 - 4 * math.exp(0.25) * u or x * x <= -4 * math.log(u):
            return x
    return math.nan


@lean
def draw_log_gamma(rng: np.random.Generator, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, without underflow when the shape is small."""
    if shape >= 1.0:
        return math.log(rng.standard_gamma(shape))
    return math.log(rng.standard_gamma(shape + 1.0)) + math.log(1.0 - rng.random()) / shape


@lean
def draw_gamma_above(rng: np.random.Generator, shape: float, lower: float) -> float:
    """A Gamma(shape, 1) draw conditioned to exceed `lower`.

    In the bulk, draws are repeated until one exceeds it. In the tail, the proposal is the
    exponential that touches the density at `lower`. Both accept often enough for shapes from 1e-4
    to 1e8; past those, the answer may be `lower` itself. NaN and infinity are passed on.
    """
    if not shape + lower < math.inf:
        return shape + lower
    if lower <= shape:
        for _ in range(TRIES):
            value = rng.standard_gamma(shape)
            if value > lower:
                return value
        return lower
    slope = max(shape - 1.0, 0.0) / lower
    for _ in range(TRIES):
        excess = -math.log(1.0 - rng.random()) / (1.0 - slope)
        log_ratio = (shape - 1.0) * math.log1p(excess / lower) - slope * excess
        if math.log(1.0 - rng.random()) < log_ratio:
            return lower + excess
    return lower


@lean
def accept(rng: np.random.Generator, log_ratio: float) -> bool:
    """The Metropolis-Hastings decision. A NaN ratio is rejected."""
    return math.log(1.0 - rng.random()) < log_ratio


@lean
def draw_step(rng: np.random.Generator) -> float:
    """A random walk's step, of a length from about 0.05 to 2, so that none need be tuned."""
    return 2.0 * math.exp(-3.7 * rng.random() ** 2) * rng.standard_normal()
