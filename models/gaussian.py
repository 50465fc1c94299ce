"""Batched Gaussian algebra, by Cholesky factors and triangular solves.

Vectors have shape (..., D) and matrices (..., D, D); the leading axes broadcast as in NumPy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.special import logsumexp

__all__ = [
    "Normal",
    "block_inverse",
    "block_log_determinant",
    "cholesky",
    "conditional",
    "log_density",
    "log_determinant",
    "logsumexp",
    "marginal",
    "mixture_log_density",
    "quadratic_form",
    "schur_complement",
    "solve_lower",
]


class Normal(NamedTuple):
    """A mean (..., D) and a covariance (..., D, D)."""

    mean: np.ndarray
    covariance: np.ndarray


def cholesky(covariance: ArrayLike) -> np.ndarray:
    """The lower-triangular L with LLᵀ = Σ.

    Raises
    ------
    ValueError
        If a matrix is not square, finite, symmetric and positive definite.

    Examples
    --------
    >>> cholesky([[4, 6], [6, 25]])
    array([[2., 0.],
           [3., 4.]])
    """
    matrix = _square(covariance)
    if not np.isfinite(matrix).all():
        raise ValueError("The covariance holds NaN or infinity. Check how it was computed.")
    scale = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    if (np.abs(matrix - matrix.mT) > 1e-6 * scale[..., :, None] * scale[..., None, :]).any():
        raise ValueError("The covariance is not symmetric. If it is a factor L, pass L @ L.T.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(matrix)[..., 0]
        place = [int(i) for i in np.unravel_index(lowest.argmin(), lowest.shape)]
        raise ValueError(
            f"The covariance{f' at {place}' if place else ''} is not positive definite: its "
            f"smallest eigenvalue is {lowest.min():.3g}. Drop any column that the others "
            "determine, or add a small variance to the diagonal."
        ) from None


def solve_lower(factor: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The x with Lx = y, for lower-triangular L, by forward substitution.

    Examples
    --------
    >>> solve_lower([[2, 0], [3, 4]], [6, 8])
    array([ 3.  , -0.25])
    """
    factor = _square(factor)
    y = _vector(y, factor)
    if factor.ndim == 2 and y.size:
        rows = y.reshape(-1, y.shape[-1])
        solved = linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False)
        return solved.T.reshape(y.shape)
    if not np.diagonal(factor, axis1=-2, axis2=-1).all():
        raise np.linalg.LinAlgError("The factor is singular: its diagonal holds a zero.")
    # SciPy would copy a factor for every vector that it is broadcast against.
    x = np.empty(np.broadcast_shapes(factor.shape[:-1], y.shape))
    for i in range(x.shape[-1]):
        x[..., i] = (y[..., i] - np.vecdot(factor[..., i, :i], x[..., :i])) / factor[..., i, i]
    return x


def quadratic_form(y: ArrayLike, covariance: ArrayLike) -> np.ndarray:
    """yᵀΣ⁻¹y, as ‖L⁻¹y‖².

    Examples
    --------
    >>> print(quadratic_form([1, 2], [[10, 2], [2, 5]]).round(8))
    0.80434783
    """
    white = solve_lower(cholesky(covariance), y)
    return np.vecdot(white, white)


def log_determinant(covariance: ArrayLike) -> np.ndarray:
    """log det Σ.

    Examples
    --------
    >>> print(np.exp(log_determinant([[10, 2], [2, 5]])).round(8))
    46.0
    """
    return _log_determinant(cholesky(covariance))


def log_density(x: ArrayLike, mean: ArrayLike, covariance: ArrayLike) -> np.ndarray:
    """log N(x; μ, Σ).

    Examples
    --------
    >>> log_density([[0, 0], [1, 2]], [0, 0], [[10, 2], [2, 5]]).round(3)
    array([-3.752, -4.154])
    """
    factor = cholesky(covariance)
    white = solve_lower(factor, _vector(x, factor) - _vector(mean, factor))
    constant = factor.shape[-1] * np.log(2 * np.pi)
    return -0.5 * (constant + _log_determinant(factor) + np.vecdot(white, white))


def mixture_log_density(
    x: ArrayLike, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike
) -> np.ndarray:
    """log Σₖ wₖ N(x; μₖ, Σₖ) by log-sum-exp, so that it stays finite far from every mean.

    The shapes are x (..., D), weights (..., K), means (..., K, D), covariances (..., K, D, D).

    Examples
    --------
    >>> print(mixture_log_density([100], [0.5, 0.5], [[0], [1]], [[[1]], [[1]]]).round(3))
    -4902.112
    """
    weights = np.asarray(weights, dtype=float)
    if not ((weights >= 0).all() and np.allclose(weights.sum(axis=-1), 1)):
        raise ValueError("The weights must be non-negative and sum to 1. Divide by their sum.")
    each = log_density(np.atleast_1d(x)[..., None, :], means, covariances)
    with np.errstate(divide="ignore"):
        return logsumexp(each + np.log(weights), axis=-1)


def marginal(mean: ArrayLike, covariance: ArrayLike, keep: ArrayLike) -> Normal:
    """The distribution of the coordinates `keep`, given as positions or as a mask.

    Examples
    --------
    >>> marginal([1, 2], [[10, 2], [2, 5]], keep=[1])
    Normal(mean=array([2.]), covariance=array([[5.]]))
    """
    matrix = _square(covariance)
    cholesky(matrix)
    _, kept = _partition(matrix, keep)
    return Normal(_vector(mean, matrix)[..., kept], _block(matrix, kept, kept))


def conditional(
    mean: ArrayLike, covariance: ArrayLike, given: ArrayLike, values: ArrayLike
) -> Normal:
    """The distribution of the other coordinates when those at `given` equal `values`.

    X₁ | x₂ ~ N(μ₁ + Σ₁₂Σ₂₂⁻¹(x₂ − μ₂), Σ/Σ₂₂). The covariance does not depend on `values`, and is
    not repeated for each.

    Examples
    --------
    >>> conditional([0, 0], [[10, 2], [2, 5]], given=[1], values=[5])
    Normal(mean=array([2.]), covariance=array([[9.2]]))
    """
    blocks = _factor_in_blocks(covariance, given)
    mean = _vector(mean, _square(covariance))
    white = solve_lower(blocks.given, _vector(values, blocks.given) - mean[..., blocks.second])
    shift = np.matvec(blocks.cross, white)
    return Normal(mean[..., blocks.first] + shift, blocks.rest @ blocks.rest.mT)


def schur_complement(covariance: ArrayLike, given: ArrayLike) -> np.ndarray:
    """Σ/Σ₂₂ = Σ₁₁ − Σ₁₂Σ₂₂⁻¹Σ₂₁, where block 2 holds the coordinates `given`.

    Examples
    --------
    >>> schur_complement([[10, 2], [2, 5]], given=[1])
    array([[9.2]])
    """
    rest = _factor_in_blocks(covariance, given).rest
    return rest @ rest.mT


def block_log_determinant(covariance: ArrayLike, given: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """log det(Σ/Σ₂₂) and log det Σ₂₂, whose sum is log det Σ.

    Examples
    --------
    >>> np.exp(block_log_determinant([[10, 2], [2, 5]], given=[1]))
    array([9.2, 5. ])
    """
    blocks = _factor_in_blocks(covariance, given)
    return _log_determinant(blocks.rest), _log_determinant(blocks.given)


def block_inverse(covariance: ArrayLike, given: ArrayLike) -> np.ndarray:
    """Σ⁻¹ from its blocks, in the coordinates' own order.

    With S = Σ/Σ₂₂ and B = Σ₁₂Σ₂₂⁻¹, the blocks are S⁻¹, −S⁻¹B and Σ₂₂⁻¹ + BᵀS⁻¹B.

    Examples
    --------
    >>> 46 * block_inverse([[10, 2], [2, 5]], given=[1])
    array([[ 5., -2.],
           [-2., 10.]])
    """
    blocks = _factor_in_blocks(covariance, given)
    first, second = blocks.first, blocks.second
    given_root, rest_root = _invert_lower(blocks.given), _invert_lower(blocks.rest)
    slope = blocks.cross @ given_root
    corner = rest_root.mT @ rest_root
    result = np.empty_like(_square(covariance))
    result[..., first[:, None], first] = corner
    result[..., first[:, None], second] = -corner @ slope
    result[..., second[:, None], first] = -slope.mT @ corner
    result[..., second[:, None], second] = given_root.mT @ given_root + slope.mT @ corner @ slope
    return result


class _Blocks(NamedTuple):
    """The factor [[given, 0], [cross, rest]] of Σ with the given coordinates put first.

    `rest` is the factor of the Schur complement, so no subtraction can spoil its definiteness.
    """

    first: np.ndarray
    second: np.ndarray
    given: np.ndarray
    cross: np.ndarray
    rest: np.ndarray


def _factor_in_blocks(covariance: ArrayLike, given: ArrayLike) -> _Blocks:
    matrix = _square(covariance)
    first, second = _partition(matrix, given)
    order, n = np.concatenate([second, first]), len(second)
    factor = cholesky(_block(matrix, order, order))
    return _Blocks(first, second, factor[..., :n, :n], factor[..., n:, :n], factor[..., n:, n:])


def _partition(matrix: np.ndarray, chosen: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The positions that are not chosen, in order, and the chosen ones as they were given."""
    everything = np.arange(matrix.shape[-1])
    chosen = np.atleast_1d(chosen)
    second = everything[chosen] if chosen.size else everything[:0]
    if len(set(second)) < len(second):
        raise ValueError("A coordinate is listed twice. List each only once.")
    return np.setdiff1d(everything, second), second


def _block(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[..., rows[:, None], columns]


def _invert_lower(factor: np.ndarray) -> np.ndarray:
    return solve_lower(factor[..., None, :, :], np.eye(factor.shape[-1])).mT


def _log_determinant(factor: np.ndarray) -> np.ndarray:
    return 2 * np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)


def _square(matrix: ArrayLike) -> np.ndarray:
    matrix = np.asarray(matrix, dtype=float)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"A matrix must have shape (..., D, D), and this has {matrix.shape}.")
    return matrix


def _vector(x: ArrayLike, matrix: np.ndarray) -> np.ndarray:
    x = np.atleast_1d(np.asarray(x, dtype=float))
    if x.shape[-1] != matrix.shape[-1]:
        raise ValueError(
            f"A vector must have shape (..., {matrix.shape[-1]}) to match the matrix, and this "
            f"has {x.shape}."
        )
    return x
