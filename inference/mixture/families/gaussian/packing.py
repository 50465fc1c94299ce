"""Convert between a state and packed Cholesky factors."""

from ....numerics import triangular as tri
from ....numerics.jit import lean_kernel
from ....numerics.triangular import Array
from .state import GaussianTally


@lean_kernel
def read_factors(state: GaussianTally, factors: Array, scale: Array) -> None:
    """Set the first whiteners, and S."""
    root, prior = state.work.matrices[0], state.prior
    for k in range(len(factors)):
        tri.unpack(root, factors[k])
        tri.invert(state.components.whiteners[k], root)
    tri.unpack(prior.scale_root, scale)
    tri.square(prior.scale, prior.scale_root)


@lean_kernel
def write_components(
    state: GaussianTally, size: int, origin: Array, means: Array, factors: Array, scale: Array
) -> None:
    """Slots beyond `size` get the prior's centre, and keep the factors that they have."""
    root, prior = state.work.matrices[0], state.prior
    for k in range(len(means)):
        mean = state.components.means[k] if k < size else prior.center
        for j in range(len(origin)):
            means[k, j] = origin[j] + mean[j]
    for k in range(min(size, len(factors))):
        tri.invert(root, state.components.whiteners[k])
        tri.pack(factors[k], root)
    tri.pack(scale, prior.scale_root)
