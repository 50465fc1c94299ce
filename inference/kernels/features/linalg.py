"""Small dense linear algebra, in place. At these sizes plain loops beat a call to LAPACK."""

import math

import numpy as np

from ..jit import lean


@lean
def cholesky(a: np.ndarray) -> float:
    """Replace the lower triangle of `a` by its factor L, and return log |L|.

    A pivot that rounding has eaten, as when two features are nearly the same, is kept positive.
    """
    log_determinant = 0.0
    for i in range(len(a)):
        for j in range(i + 1):
            total = a[i, j]
            for k in range(j):
                total -= a[i, k] * a[j, k]
            a[i, j] = total / a[j, j] if j < i else math.sqrt(max(total, 1e-15 * a[i, i]))
        log_determinant += math.log(a[i, i])
    return log_determinant


@lean
def solve_lower(factor: np.ndarray, b: np.ndarray) -> None:
    """Replace the matrix b by L⁻¹b."""
    for i in range(len(b)):
        for j in range(i):
            scale = factor[i, j]
            for d in range(b.shape[1]):
                b[i, d] -= scale * b[j, d]
        scale = 1 / factor[i, i]
        for d in range(b.shape[1]):
            b[i, d] *= scale


@lean
def solve_upper(factor: np.ndarray, b: np.ndarray) -> None:
    """Replace the matrix b by L⁻ᵀb."""
    for i in range(len(b) - 1, -1, -1):
        for j in range(i + 1, len(b)):
            scale = factor[j, i]
            for d in range(b.shape[1]):
                b[i, d] -= scale * b[j, d]
        scale = 1 / factor[i, i]
        for d in range(b.shape[1]):
            b[i, d] *= scale
