"""Convert between a state and the packed, transformed arrays of a PyMC point."""

import math

from ....numerics import triangular as tri
from ....numerics.jit import lean, lean_kernel
from ....numerics.triangular import Array
from .state import State


@lean_kernel
def read_components(state: State, size: int, factors: Array) -> None:
    """Set the whiteners from packed factors with logarithms on their diagonals."""
    root = state.work.matrices[0]
    for k in range(size):
        tri.unpack(root, factors[min(k, len(factors) - 1)])
        for j in range(len(root)):
            root[j, tri.diagonal_at(root, j)] = math.exp(root[j, tri.diagonal_at(root, j)])
        tri.invert(state.components.whiteners[k], root)


@lean_kernel
def read_scale(state: State, packed: Array) -> None:
    """Set S from its packed factor."""
    prior = state.prior
    tri.unpack(prior.scale_root, packed)
    tri.square(prior.scale, prior.scale_root)


@lean_kernel
def write_components(
    state: State, size: int, origin: Array, means: Array, factors: Array, scale: Array
) -> None:
    """Fill in the means, the factors and the scale. Slots beyond `size` get the prior's centre."""
    root, prior = state.work.matrices[0], state.prior
    for k in range(len(means)):
        for j in range(len(origin)):
            means[k, j] = origin[j] + (
                state.components.means[k, j] if k < size else prior.center[j]
            )
    for k in range(min(size, len(factors))):
        tri.invert(root, state.components.whiteners[k])
        _pack_logarithms(factors[k], root, prior.scale_floor, 0.0)
    tri.assign(root, prior.scale_root)
    _pack_logarithms(scale, root, prior.scale_floor, 1.0)


@lean
def _pack_logarithms(packed: Array, root: Array, floor: Array, floored: float) -> None:
    for j in range(len(root)):
        last = tri.diagonal_at(root, j)
        root[j, last] = math.log(root[j, last] - floored * floor[j])
    tri.pack(packed, root)


@lean_kernel
def write_simplex(state: State, packed: Array) -> None:
    """The weights under PyMC's simplex transform: centred logarithms, less the last."""
    log_weights, mean = state.log_weights, 0.0
    for k in range(len(packed) + 1):
        mean += log_weights[k] / (len(packed) + 1)
    for k in range(len(packed)):
        packed[k] = log_weights[k] - mean
