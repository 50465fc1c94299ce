"""The inverse Wishart law, for every structure of covariance.

With ν degrees of freedom and matrix T, its density is proportional to |Σ|^(-ν/2) exp(-tr(TΣ⁻¹)/2).
A spherical covariance is one variance, with νD degrees of freedom.
"""

import math

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean
from ....numerics.triangular import Array
from .state import GaussianPrior


@lean
def prior_dof(prior: GaussianPrior) -> float:
    """ν."""
    return prior.settings[0].excess_dof + prior.scale.shape[1] - 1


@lean
def factorize(prior: GaussianPrior, matrix: Array) -> None:
    """Replace T by the Cholesky factor of its part that the structure of the covariances sees."""
    if prior.settings[0].spherical:
        mean = 0.0
        for j in range(len(matrix)):
            mean += matrix[j, 0] / len(matrix)
        for j in range(len(matrix)):
            matrix[j, 0] = mean
    tri.cholesky(matrix, len(matrix))


@lean
def log_normalizer(prior: GaussianPrior, dof: float, log_det_root: float) -> float:
    """The logarithm of the density's integral, up to a constant, given log |T| / 2."""
    columns, band = prior.scale.shape
    result = 0.5 * dof * columns * math.log(2.0) - dof * log_det_root
    if prior.settings[0].spherical:
        return result + math.lgamma(0.5 * dof * columns) - 0.5 * dof * columns * math.log(columns)
    for j in range(band):
        result += math.lgamma(0.5 * (dof - j)) * (columns // band)
    return result


@lean
def log_prior_normalizer(prior: GaussianPrior) -> float:
    """`log_normalizer` of the prior on a covariance, whose T is νS."""
    columns, dof = len(prior.scale), prior_dof(prior)
    log_det_root = tri.log_diagonal(prior.scale_root, columns) + 0.5 * columns * math.log(dof)
    return log_normalizer(prior, dof, log_det_root)


@lean
def draw_whitener(
    prior: GaussianPrior, rng: np.random.Generator, whitener: Array, dof: float, root: Array
) -> None:
    """Draw W, with (WᵀW)⁻¹ inverse Wishart: Bartlett's triangle over the factor of T."""
    columns, band = whitener.shape
    spherical = prior.settings[0].spherical
    for j in range(columns):
        last = tri.diagonal_at(whitener, j)
        for i in range(last):
            whitener[j, i] = rng.standard_normal()
        if spherical and j > 0:
            whitener[j, 0] = whitener[0, 0]
            continue
        pooled = columns if spherical else 1
        square = 2.0 * rng.standard_gamma(0.5 * (pooled * dof - (band - 1 - last))) / pooled
        # With almost no degrees of freedom the draw can underflow, and a variance overflow.
        whitener[j, last] = math.sqrt(max(square, 1e-100))
    tri.divide_right(whitener, root)
