"""The linear-Gaussian likelihood, under which the moves' table is the data less their known mean.

The moves take a cell of `FeatureState.x` to be normal about its row's mean, and redraw the gaps.
What the data have to do with those cells is known here alone.
"""

import math

import numpy as np

from ....models.features.spec import FeatureSpec
from ...numerics.jit import helper, lean, lean_kernel
from ..state import DIGITS, STIFF, FeatureState, gaps_of, is_seen, new_state, nonzero, residual


class IdentityLink:
    """The table is laid out once, and the chains only read it."""

    def __init__(self, spec: FeatureSpec) -> None:
        x = spec.links.stand_ins(spec.x) if spec.links else spec.x
        self._x = np.subtract(x, spec.mean + spec.center, order="C", dtype=float)
        self._sizes = np.fmax(np.fmax.reduce(self._x), -np.fmin.reduce(self._x))

    def new_state(self, slots: int, offset: bool) -> FeatureState:
        return new_state(self._x, slots, offset)

    def check(self, noise: np.ndarray) -> None:
        """Refuse data that cannot be computed with, given the most that their noise can be."""
        for d in np.flatnonzero(self._sizes > DIGITS * noise):
            raise ValueError(
                f"Row {np.nanargmax(np.abs(self._x[:, d]))}, column {d} is {self._sizes[d]:.3g} "
                f"from its mean, which is over {DIGITS:g} times the largest noise allowed, "
                f"{noise[d]:.3g}. Replace it with NaN if it is a code, or allow more noise."
            )


@lean_kernel
def log_likelihood(errors: np.ndarray, noise: np.ndarray, observed: np.ndarray) -> float:
    """Of the observed cells, given their `squared_errors` and their number in each column."""
    total = 0.0
    for d in range(len(noise)):
        total += observed[d] * math.log(2 * math.pi * noise[d] ** 2) + errors[d] / noise[d] ** 2
    return -0.5 * total


@helper
def squared_errors(state: FeatureState) -> np.ndarray:
    """Each column's sum of squared residuals, over its observed cells.

    It comes from the sums, unless it is so small a part of them that they have lost it.
    """
    loadings, slots = state.loadings, nonzero(state.counts, len(state.counts))
    columns = len(state.noise)
    errors, left, sizes = np.empty(columns), np.empty(columns), np.empty(columns)
    for d in range(columns):
        errors[d] = sizes[d] = state.squares[d]
    for i, k in enumerate(slots):
        for d in range(columns):
            left[d] = state.gram[k, k] * loadings[k, d] - 2 * state.cross[k, d]
            sizes[d] += state.gram[k, k] * state.spread[k, d] ** 2
        for j in slots[:i]:
            shared = 2 * state.gram[k, j]
            for d in range(columns):
                left[d] += shared * loadings[j, d]
        for d in range(columns):
            errors[d] += loadings[k, d] * left[d]
    _discount_gaps(state, slots, np.empty(len(slots), np.uint64), errors)
    lost = False
    for d in range(columns):
        lost |= 100 * sizes[d] > STIFF * max(errors[d], state.noise[d] ** 2)
        errors[d] = max(errors[d], 0.0)
    if lost:
        errors.fill(0.0)
        for n in range(len(state.x)):
            residual(state.x, state.z, loadings, n, left)
            for d in range(columns):
                errors[d] += is_seen(state, n, d) * left[d] ** 2
    return errors


@lean
def _discount_gaps(
    state: FeatureState, slots: np.ndarray, held: np.ndarray, errors: np.ndarray
) -> None:
    """Take the gaps' squared residuals out of `errors`. `held` is scratch."""
    x, z, loadings = state.x, state.z, state.loadings
    features = slots[: len(slots) - (state.counts[-1] > 0)]
    for n in range(len(state.seen)):
        gaps, size = state.gap_columns[gaps_of(state, n)], 0
        for i in range(len(features) if len(gaps) else 0):
            held[size] = features[i]
            size += z[n, np.uint64(features[i])]
        for d in gaps:
            left = x[n, d] - loadings[-1, d]
            for k in held[:size]:
                left -= loadings[k, d]
            errors[d] -= left**2
