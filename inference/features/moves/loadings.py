"""The loadings and offset given Z.

In units of column d's noise their precision is ZᵀZ + Λ, with Λ = diag (noise / spread)², and
their mean solves that against ZᵀX. Where Λ is the same in every column, one factor serves all.
"""

import math

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import helper, lean, lean_kernel
from ..state import STIFF, FeatureState, nonzero


@lean_kernel
def columns_share_a_factor(spread: np.ndarray, noise: np.ndarray, slots: np.ndarray) -> bool:
    """Whether each slot's ratio of loading scale to noise is the same in every column."""
    differences = 0
    for k in slots:
        ratio = spread[k, 0] / noise[0]
        for d in range(len(noise)):
            differences += abs(spread[k, d] - ratio * noise[d]) > 1e-12 * spread[k, d]
    return differences == 0


@helper
def whitened_system(
    state: FeatureState, slots: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """ZᵀZ + Λ and ZᵀX / noise, for columns `first` to `last`, which share their Λ."""
    precision, b = np.empty((len(slots), len(slots))), np.empty((len(slots), last - first))
    for i, k in enumerate(slots):
        for j in range(len(slots)):
            precision[i, j] = state.gram[k, slots[j]]
        precision[i, i] += (state.noise[first] / state.spread[k, first]) ** 2
        for d in range(first, last):
            b[i, d - first] = state.cross[k, d] / state.noise[d]
    return precision, b


@lean
def factorize(precision: np.ndarray) -> None:
    """Cholesky's factor, in place, with its pivots kept well above rounding error.

    Only very long features whose rows determine each other have smaller ones. The later feature
    then gets a narrower prior, which moves loadings between them and leaves their sum alone.
    """
    for j in range(len(precision)):
        row = precision[j]
        for i in range(j):
            row[i] = (row[i] - tri.dot(row, precision[i], i)) / precision[i, i]
        row[j] = math.sqrt(max(row[j] - tri.dot(row, row, j), row[j] / STIFF))


@helper
def draw_loadings(
    state: FeatureState, observed: np.ndarray, greedy: bool, rng: np.random.Generator
) -> float:
    """Draw the loadings of the occupied slots and the offset or, if `greedy`, take their mean.

    Columns are drawn given the present draws of their gaps, but in those that are `observed`
    in under half of the rows it pays to integrate the gaps out. Returns what must be added to the
    log-likelihood at the mean to give log p(X | Z).
    """
    slots, columns = nonzero(state.counts, len(state.counts)), len(state.noise)
    width = columns if columns_share_a_factor(state.spread, state.noise, slots) else 1
    whole = columns // width
    penalty = 0.0
    for group in range(whole + columns * (len(state.seen) > 0)):
        first = group * width if group < whole else group - whole
        if group >= whole and 2 * observed[first] >= len(state.x):
            continue
        last = first + (width if group < whole else 1)
        precision, b = whitened_system(state, slots, first, last)
        if group >= whole:
            _keep_observed(state, slots, first, precision, b)
        factorize(precision)
        log_determinant = tri.log_diagonal(precision, len(slots))
        tri.solve_columns(precision, b)
        for i in range(0 if greedy else len(slots)):
            for d in range(last - first):
                b[i, d] += rng.standard_normal()
        tri.solve_columns_transposed(precision, b)
        for i, k in enumerate(slots):
            log_determinant += math.log(state.spread[k, first] / state.noise[first])
            for d in range(first, last):
                state.loadings[k, d] = b[i, d - first] * state.noise[d]
                penalty += 0.5 * (group < whole) * (state.loadings[k, d] / state.spread[k, d]) ** 2
        penalty += (group < whole) * width * log_determinant
    return -penalty


@helper
def _keep_observed(
    state: FeatureState, slots: np.ndarray, d: int, precision: np.ndarray, b: np.ndarray
) -> None:
    """Make column d's system that of its observed rows. Subtracting the others would lose Λ."""
    z, held = state.z, np.empty(len(slots), np.int64)
    precision.fill(0.0)
    b.fill(0.0)
    for n in range(len(z)):
        if state.seen[n, d]:
            size = 0
            for i, k in enumerate(slots):
                held[size] = i
                size += k == z.shape[1] or z[n, k]
            for i in range(size):
                b[held[i], 0] += state.x[n, d] / state.noise[d]
                for j in range(i + 1):
                    precision[held[i], held[j]] += 1
    for i, k in enumerate(slots):
        precision[i, i] += (state.noise[d] / state.spread[k, d]) ** 2
