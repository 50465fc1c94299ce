"""Gaussian or Student-t components, in the form that is quickest to hold rows against."""

import math
from typing import NamedTuple

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean
from ....numerics.pinning import by_pointer
from ....numerics.simd import WIDTH, Lanes, aligned_zeros, load, splat
from ....numerics.triangular import Array
from .rows import Rows


@by_pointer
class Components(NamedTuple):
    """Fill in the first three, then call `prepare`.

    The precisions Λ = WᵀW are kept only if some cell is latent. They have a last column of zeros,
    for the lanes that have run out of gaps, and dense ones are padded to whole lanes.
    """

    means: Array  # (K, D), about the rows' origin
    whiteners: Array  # (K, D, D) or (K, D, 1): W = L⁻¹, for the covariance LLᵀ
    tails: Array  # (1,): the Student-t degrees of freedom, or infinity
    shifts: Array  # (K, D): -W mean
    log_dets: Array  # (K,): log det W
    precisions: Array  # (K, D + 1, padded or 1)
    pulls: Array  # (K, D + 1): Λ mean
    log_precisions: Array  # (K, D): the logarithms of a diagonal Λ
    log_constants: Array  # (D + 1,): the density's constant, by the number of cells observed


def new_components(rows: Rows, capacity: int, dense: bool, latent: bool = False) -> Components:
    """Room for `capacity` Gaussian components, with full (`dense`) or diagonal covariances."""
    columns = rows.tiles.shape[1]
    band = columns if dense else 1
    padded = (columns // WIDTH + 1) * WIDTH if band > 1 else 1
    latent |= rows.complete < rows.size
    return Components(
        means=np.zeros((capacity, columns)),
        whiteners=np.zeros((capacity, columns, band)),
        tails=np.full(1, np.inf),
        shifts=np.zeros((capacity, columns)),
        log_dets=np.zeros(capacity),
        precisions=aligned_zeros(capacity * latent, columns + 1, padded),
        pulls=np.zeros((capacity, columns + 1)),
        log_precisions=np.zeros((capacity * latent, columns)),
        log_constants=np.zeros(columns + 1),
    )


@lean
def prepare(components: Components, size: int) -> None:
    """Derive the rest of the first `size` components from their means, whiteners and tails."""
    columns, band = components.whiteners.shape[1:]
    for k in range(size):
        whitener, mean = components.whiteners[k], components.means[k]
        components.log_dets[k] = tri.log_diagonal(whitener, columns)
        for j in range(columns):
            components.shifts[k, j] = -tri.row_times(whitener, j, mean)
        if len(components.precisions):
            precision = components.precisions[k, :columns]
            tri.clear(precision)
            tri.add_gram(precision, whitener, 1.0)
            for j in range(band):
                for i in range(j):
                    precision[i, j] = precision[j, i]
            for j in range(columns):
                components.pulls[k, j] = tri.dot(precision[j], mean if band > 1 else mean[j:], band)
                if band == 1:
                    components.log_precisions[k, j] = 2.0 * math.log(whitener[j, 0])
    for observed in range(columns + 1):
        components.log_constants[observed] = log_constant(components.tails[0], observed)


@lean
def log_constant(tails: float, dimensions: int) -> float:
    """The log density of a standard Gaussian or Student-t at its centre."""
    if tails == np.inf:
        return -0.5 * dimensions * math.log(2.0 * math.pi)
    gammas = math.lgamma(0.5 * (tails + dimensions)) - math.lgamma(0.5 * tails)
    return gammas - 0.5 * dimensions * math.log(tails * math.pi)


@inlined
def distances(tiles: Array, block: int, whiteners: Array, shifts: Array, k: int) -> Lanes:
    """|W(x - mean)|² for a block. Two rows of W share each load, and the sums stay in registers."""
    _, columns, band = whiteners.shape
    start = block * columns * WIDTH
    distance = splat(0.0)
    single = columns if band == 1 else columns % 2
    for j in range(single):
        y = load(tiles, start + j * WIDTH) * whiteners[k, j, 0] + shifts[k, j]
        distance += y * y
    for j in range(single, columns, 2):
        upper = splat(shifts[k, j])
        lower = load(tiles, start + (j + 1) * WIDTH) * whiteners[k, j + 1, j + 1] + shifts[k, j + 1]
        for i in range(j + 1):
            x = load(tiles, start + i * WIDTH)
            upper += x * whiteners[k, j, i]
            lower += x * whiteners[k, j + 1, i]
        distance += upper * upper
        distance += lower * lower
    return distance
