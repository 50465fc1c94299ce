"""Random numbers for kernels."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.experimental import structref

from .jit import helper, inlined, kernel


@structref.register
class _StreamType(types.StructRef):
    pass


class Stream(structref.StructRefProxy):
    """A Generator that is cheap to pass to a kernel, which finds it as `stream.rng`.

    Numba takes a Generator apart at every call, for about 8 µs; a stream is one pointer. It
    shares the Generator's state, cannot be pickled, and is made by `open_stream`.
    """

    rng: np.random.Generator


structref.define_boxing(_StreamType, Stream)
_STREAM = _StreamType([("rng", types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"))])


@kernel
def open_stream(rng: np.random.Generator) -> Stream:
    """Wrap a Generator. The caller keeps the Generator alive for as long as the stream."""
    stream: Any = structref.new(_STREAM)  # type: ignore[call-arg]
    stream.rng = rng
    return stream


@helper
def draw_key(rng: np.random.Generator) -> int:
    """A fresh key for `uniform_at`."""
    return int(rng.random() * 2.0**53)


@kernel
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


@helper
def draw_log_gamma(rng: np.random.Generator, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, without underflow when the shape is small."""
    if shape >= 1.0:
        return math.log(rng.standard_gamma(shape))
    return math.log(rng.standard_gamma(shape + 1.0)) + math.log(1.0 - rng.random()) / shape


@helper
def draw_gamma_above(rng: np.random.Generator, shape: float, lower: float) -> float:
    """A Gamma(shape, 1) draw conditioned to exceed `lower`.

    In the bulk, draws are repeated until one exceeds it. In the tail, the proposal is the
    exponential that touches the density at `lower`.
    """
    if lower <= shape:
        while True:
            value = rng.standard_gamma(shape)
            if value > lower:
                return value
    slope = max(shape - 1.0, 0.0) / lower
    while True:
        excess = -math.log(1.0 - rng.random()) / (1.0 - slope)
        log_ratio = (shape - 1.0) * math.log1p(excess / lower) - slope * excess
        if math.log(1.0 - rng.random()) < log_ratio:
            return lower + excess


@helper
def accept(rng: np.random.Generator, log_ratio: float) -> bool:
    """The Metropolis-Hastings decision. A NaN ratio is rejected."""
    return math.log(1.0 - rng.random()) < log_ratio
