"""One estimate of the parameters, and what it says of rows whose features are not known."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ...chain import checkpoint
from ..state import FeatureState
from .patterns import Buffet, Sums, by_effect, integrate_rows

_PARTICLES = 16
_ROWS = 20_000  # at a time


class Estimate(NamedTuple):
    loadings: np.ndarray  # (slots + 1, D), the offset last
    noise: np.ndarray
    shares: np.ndarray  # (slots,): of the rows that hold each

    def log_likelihood(self, state: FeatureState) -> float:
        """Of a state's rows, with their features summed out."""
        return sum(sums.log_density.sum() for _, _, sums in self._sums(state))

    def assign(self, state: FeatureState) -> None:
        """Draw the state's Z afresh, the same at every call. Its sums are left out of date.

        From a rougher guess than this, single flips can end two bits from the truth.
        """
        state.z[:] = 0
        for rows, slots, sums in self._sums(state):
            state.z[rows, slots] = sums.patterns

    def residuals(self, state: FeatureState, z: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Of some rows under `z`, in units of the noise, and zero in the gaps."""
        left = state.x[rows] - self.loadings[-1] - z[rows] @ self.loadings[:-1]
        return left * (state.seen[rows] if len(state.seen) else 1) / self.noise

    def errors(self, state: FeatureState, z: np.ndarray) -> np.ndarray:
        """Each row's sum of squared `residuals`."""
        blocks = (self.residuals(state, z, slice(n, n + _ROWS)) for n in range(0, len(z), _ROWS))
        return np.concatenate([np.vecdot(left, left) for left in blocks])

    def _sums(self, state: FeatureState) -> Iterator[tuple[slice, np.ndarray, Sums]]:
        shares = np.minimum(self.shares, 1 - 1e-9)
        slots = by_effect(self.loadings[:-1], self.noise, shares)
        odds = np.tile(logit(shares[slots]), (2, 1))
        buffet = Buffet(self.loadings[slots], self.noise[None] ** 2, np.zeros(1), odds)
        for first in range(0, len(state.x), _ROWS):
            checkpoint()
            rows = slice(first, first + _ROWS)
            x = state.rows(rows) - self.loadings[-1]
            held, keys = np.zeros((len(x), len(slots)), np.int8), (first + np.arange(len(x))) << 32
            yield rows, slots, integrate_rows(x, held, buffet, _PARTICLES, keys)
