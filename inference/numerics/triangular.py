"""Small triangular and symmetric matrices, without allocation.

A D x D matrix is stored by its lower triangle, in an array of shape (D, D); a diagonal one in an
array of shape (D, 1). Either way row j has `diagonal_at(matrix, j)` entries before its diagonal
one, so the same loops serve both, and diagonal covariances cost O(D). LAPACK's overhead alone
exceeds the arithmetic at the sizes that matter here.
"""

import math

import numpy as np

from .jit import inlined, lean

type Array = np.ndarray


@lean
def diagonal_at(matrix: Array, row: int) -> int:
    """The column in which a row keeps its diagonal entry."""
    return min(row, matrix.shape[1] - 1)


@lean
def dot(a: Array, b: Array, length: int) -> float:
    result = 0.0
    for i in range(length):
        result += a[i] * b[i]
    return result


@lean
def add_to(target: Array, source: Array, weight: float, length: int) -> None:
    for i in range(length):
        target[i] += weight * source[i]


@lean
def combine(target: Array, a: Array, weight_a: float, b: Array, weight_b: float) -> None:
    """target = weight_a a + weight_b b. The target may be either of them."""
    for j in range(len(target)):
        for i in range(diagonal_at(target, j) + 1):
            target[j, i] = weight_a * a[j, i] + weight_b * b[j, i]


@lean
def assign(target: Array, source: Array) -> None:
    combine(target, source, 1.0, source, 0.0)


@lean
def clear(matrix: Array) -> None:
    for j in range(len(matrix)):
        for i in range(diagonal_at(matrix, j) + 1):
            matrix[j, i] = 0.0


@inlined
def add_outer(matrix: Array, vector: Array, weight: float) -> None:
    """matrix += weight v vᵀ."""
    for j in range(len(matrix)):
        last = diagonal_at(matrix, j)
        add_to(matrix[j], vector, weight * vector[j], last)
        matrix[j, last] += weight * vector[j] ** 2


@lean
def add_gram(matrix: Array, lower: Array, weight: float) -> None:
    """matrix += weight LᵀL."""
    for row in range(len(matrix)):
        last = diagonal_at(matrix, row)
        for j in range(last + 1):
            add_to(matrix[row - last + j], lower[row], weight * lower[row, j], j + 1)


@lean
def square(target: Array, lower: Array) -> None:
    """target = LLᵀ."""
    for j in range(len(target)):
        last = diagonal_at(target, j)
        for i in range(last + 1):
            target[j, i] = dot(lower[j], lower[j - last + i], i + 1)


@lean
def cholesky(matrix: Array, size: int) -> None:
    """Replace the leading block of a symmetric A by the L of A = LLᵀ."""
    for j in range(size):
        last = diagonal_at(matrix, j)
        for i in range(last):
            matrix[j, i] = (matrix[j, i] - dot(matrix[j], matrix[i], i)) / matrix[i, i]
        matrix[j, last] = _pivot(matrix[j, last], dot(matrix[j], matrix[j], last))


@lean
def reverse_cholesky(matrix: Array) -> None:
    """Replace a symmetric A by the lower triangular V of A = VᵀV."""
    for j in range(len(matrix) - 1, -1, -1):
        last = diagonal_at(matrix, j)
        explained = 0.0
        for below in range(j + 1, matrix.shape[1]):
            add_to(matrix[j], matrix[below], -matrix[below, j], last)
            explained += matrix[below, j] ** 2
        matrix[j, last] = _pivot(matrix[j, last], explained)
        for i in range(last):
            matrix[j, i] /= matrix[j, last]


@lean
def add_noise(lower: Array, at: int, sd: float, room: Array) -> None:
    """Add sd² to one diagonal entry of LLᵀ, by rotations of L, which keep a narrow direction."""
    size = len(lower) if lower.shape[1] > 1 else at + 1
    for j in range(at, size):
        room[j] = sd * (j == at)
    for j in range(at, size):
        own = diagonal_at(lower, j)
        length = math.hypot(lower[j, own], room[j])
        cosine, sine, lower[j, own] = lower[j, own] / length, room[j] / length, length
        for i in range(j + 1, size):
            entry = lower[i, j]
            lower[i, j], room[i] = cosine * entry + sine * room[i], cosine * room[i] - sine * entry


@lean
def _pivot(entry: float, explained: float) -> float:
    """A factor's diagonal entry. Below 1e-15 of `entry`, the difference is rounding error."""
    return math.sqrt(max(entry - explained, 1e-15 * entry))


@lean
def log_diagonal(lower: Array, size: int) -> float:
    """The log determinant of a triangular leading block."""
    result, product = 0.0, 1.0
    for j in range(size):
        product *= lower[j, diagonal_at(lower, j)]
        if not 1e-100 < product < 1e100:
            result, product = result + math.log(product), 1.0
    return result + math.log(product)


@inlined
def solve(lower: Array, vector: Array, size: int) -> float:
    """Replace v by L⁻¹v, and return its squared length."""
    length = 0.0
    for j in range(size):
        last = diagonal_at(lower, j)
        vector[j] = (vector[j] - dot(lower[j], vector, last)) / lower[j, last]
        length += vector[j] ** 2
    return length


@lean
def solve_transposed(lower: Array, vector: Array, size: int) -> None:
    """Replace v by L⁻ᵀv."""
    for j in range(size - 1, -1, -1):
        last = diagonal_at(lower, j)
        vector[j] /= lower[j, last]
        add_to(vector, lower[j], -vector[j], last)


@lean
def solve_columns(lower: Array, matrix: Array) -> None:
    """Replace a rectangular B by L⁻¹B, a whole row at a time. L is dense."""
    for j in range(len(matrix)):
        for i in range(j):
            add_to(matrix[j], matrix[i], -lower[j, i], matrix.shape[1])
        _scale(matrix[j], 1.0 / lower[j, j])


@lean
def solve_columns_transposed(lower: Array, matrix: Array) -> None:
    """Replace a rectangular B by L⁻ᵀB."""
    for j in range(len(matrix) - 1, -1, -1):
        _scale(matrix[j], 1.0 / lower[j, j])
        for i in range(j):
            add_to(matrix[i], matrix[j], -lower[j, i], matrix.shape[1])


@lean
def _scale(vector: Array, weight: float) -> None:
    for i in range(len(vector)):
        vector[i] *= weight


@lean
def row_times(lower: Array, row: int, vector: Array) -> float:
    """One entry of Lv."""
    last = diagonal_at(lower, row)
    return dot(lower[row], vector, last) + lower[row, last] * vector[row]


@lean
def squared_length(lower: Array, vector: Array) -> float:
    """|Lv|²."""
    length = 0.0
    for j in range(len(lower)):
        length += row_times(lower, j, vector) ** 2
    return length


@lean
def divide_right(target: Array, lower: Array) -> None:
    """Replace a triangular B by BL⁻¹."""
    for j in range(len(target)):
        last = diagonal_at(target, j)
        for i in range(last, -1, -1):
            target[j, i] /= lower[j - last + i, i]
            add_to(target[j], lower[j - last + i], -target[j, i], i)


@lean
def divide_left(lower: Array, target: Array) -> None:
    """Replace a triangular B by L⁻¹B."""
    for j in range(len(target)):
        last = diagonal_at(target, j)
        for i in range(last):
            add_to(target[j], target[i], -lower[j, i], i + 1)
        for i in range(last + 1):
            target[j, i] /= lower[j, last]


@lean
def invert(target: Array, lower: Array) -> None:
    """target = L⁻¹."""
    clear(target)
    for j in range(len(target)):
        target[j, diagonal_at(target, j)] = 1.0
    divide_left(lower, target)


@lean
def trace_of_product(a: Array, b: Array) -> float:
    """tr(AB), for symmetric A and B."""
    result = 0.0
    for j in range(len(a)):
        last = diagonal_at(a, j)
        result += 2.0 * dot(a[j], b[j], last) + a[j, last] * b[j, last]
    return result


@lean
def unpack(target: Array, packed: Array) -> None:
    """Spread a packed factor: a lower triangle row by row, a diagonal, or one number for it all."""
    position = 0
    for j in range(len(target)):
        for i in range(diagonal_at(target, j) + 1):
            target[j, i] = packed[min(position, len(packed) - 1)]
            position += 1


@lean
def pack(packed: Array, lower: Array) -> None:
    """The reverse of `unpack`."""
    position = 0
    for j in range(len(lower)):
        for i in range(diagonal_at(lower, j) + 1):
            packed[min(position, len(packed) - 1)] = lower[j, i]
            position += 1
