"""The arrays that the feature moves share, and the bookkeeping that keeps them consistent."""

from typing import NamedTuple

import numpy as np

from ..numerics.jit import helper, inlined, lean

# A squared length, in units of the noise, beyond which a difference of two such squares keeps too
# few digits. Where a feature is longer, kernels take slower routes that never form its square.
STIFF = 1e11
DIGITS = 1e15  # the most that a cell may exceed its noise by, or rounding error is the noise


class FeatureState(NamedTuple):
    """N rows, D columns and M slots. The offset is slot M: a feature that every row holds.

    Attributes
    ----------
    x : (N, D)
        The data less their known mean. A gap holds its latest draw, on which no move conditions
        before a row sweep has replaced it.
    seen : (N, D), bool
        The observed cells. It has no rows if there are no gaps.
    gap_starts, gap_columns : (N + 1,) and (gaps,)
        The same as a list: row n lacks the columns `gap_columns[gap_starts[n]:gap_starts[n + 1]]`.
    z : (N, M) int8
    counts : (M + 1,)
        The holders of each slot. The offset has N, or none if the model has no offset.
    loadings, spread : (M + 1, D)
        The loadings, and their prior standard deviations.
    noise : (D,)
    gram, cross, squares : (M + 1, M + 1), (M + 1, D) and (D,)
        ZᵀZ, ZᵀX and the columns' sums of squares: all that the loadings and scales depend on.
        Every move keeps them and the counts up to date.
    """

    x: np.ndarray
    seen: np.ndarray
    gap_starts: np.ndarray
    gap_columns: np.ndarray
    z: np.ndarray
    counts: np.ndarray
    loadings: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray

    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        """Some rows of `x`, with NaN in their gaps."""
        return (
            np.where(self.seen[which], self.x[which], np.nan) if len(self.seen) else self.x[which]
        )


def new_state(x: np.ndarray, slots: int, offset: bool) -> FeatureState:
    """A state with no features. NaN is a gap, and only if there are any is `x` copied."""
    rows, columns = x.shape
    gaps = np.isnan(x)
    counts = np.zeros(slots + 1, np.int64)
    counts[slots] = rows * offset
    return FeatureState(
        np.where(gaps, 0.0, x) if gaps.any() else x,
        ~gaps if gaps.any() else np.empty((0, columns), bool),
        np.r_[0, gaps.sum(axis=1).cumsum()],
        (np.flatnonzero(gaps) % columns).astype(np.uint32),
        np.zeros((rows, slots), np.int8),
        counts,
        np.zeros((slots + 1, columns)),
        np.ones((slots + 1, columns)),
        np.ones(columns),
        np.zeros((slots + 1, slots + 1)),
        np.zeros((slots + 1, columns)),
        np.zeros(columns),
    )


@inlined
def is_seen(state: FeatureState, n: int, d: int) -> bool:
    return len(state.seen) == 0 or state.seen[n, d]


@inlined
def gaps_of(state: FeatureState, n: int) -> slice:
    """Row n's part of `gap_columns`."""
    return slice(state.gap_starts[n], state.gap_starts[n + 1])


@helper
def nonzero(values: np.ndarray, length: int) -> np.ndarray:
    """The positions, below `length`, of the values that are not zero."""
    found = np.empty(length, np.int64)
    size = 0
    for k in range(length):
        found[size] = k
        size += values[k] != 0
    return found[:size]


@lean
def pick_unshared(counts: np.ndarray, z_row: np.ndarray, bit: int, rng: np.random.Generator) -> int:
    """A random slot that has a count of zero, and `bit` in `z_row`. There must be one."""
    number = 0
    for slot in range(len(z_row)):
        number += (counts[slot] == 0) & (z_row[slot] == bit)
    skipped = int(rng.random() * number)
    for slot in range(len(z_row)):
        skipped -= (counts[slot] == 0) & (z_row[slot] == bit)
        if skipped < 0:
            return slot
    return 0


@lean
def residual(x: np.ndarray, z: np.ndarray, loadings: np.ndarray, n: int, out: np.ndarray) -> None:
    """Row n less its mean."""
    slots = z.shape[1]
    for d in range(len(out)):
        out[d] = x[n, d] - loadings[slots, d]
    for k in range(slots):
        if z[n, k]:
            for d in range(len(out)):
                out[d] -= loadings[k, d]


@lean
def tally_row(state: FeatureState, n: int, sign: int, held: np.ndarray) -> None:
    """Add row n to the counts and sums (`sign` 1), or take it out (−1). `held` is scratch."""
    x, z, gram, cross = state.x, state.z, state.gram, state.cross
    size = 0
    for k in range(z.shape[1]):
        held[size] = k
        size += z[n, k]
    for i in range(size):
        state.counts[held[i]] += sign
    held[size] = z.shape[1]
    for i in range(size + 1):
        for j in range(size + 1):
            gram[held[i], held[j]] += sign
        k = held[i]
        for d in range(x.shape[1]):
            cross[k, d] += sign * x[n, d]
    for d in range(x.shape[1]):
        state.squares[d] += sign * x[n, d] ** 2
