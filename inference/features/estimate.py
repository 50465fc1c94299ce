"""One estimate of the parameters, and what it says of rows whose features are not known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from .patterns import Buffet, Sums, integrate_rows
from .state import State

_PARTICLES = 16
_ROWS = 20_000  # at a time


class Estimate(NamedTuple):
    loadings: np.ndarray  # (slots + 1, D), the offset last
    noise: np.ndarray
    shares: np.ndarray  # (slots,): of the rows that hold each

    def log_likelihood(self, state: State) -> float:
        """Of a state's rows, with their features summed out."""
        return sum(sums.log_density.sum() for _, _, sums in self._sums(state))

    def assign(self, state: State) -> None:
        """Draw the state's Z afresh, the same at every call. Its sums are left out of date.

        From a rougher guess than this, single flips can end two bits from the truth.
        """
        state.z[:] = 0
        for rows, slots, sums in self._sums(state):
            state.z[rows, slots] = sums.patterns

    def _sums(self, state: State) -> Iterator[tuple[slice, np.ndarray, Sums]]:
        shares = np.minimum(self.shares, 1 - 1e-9)
        effects = np.sum((self.loadings[:-1] / self.noise) ** 2, axis=1) * shares * (1 - shares)
        slots = np.flatnonzero(shares)[np.argsort(effects[shares > 0])]
        odds = np.tile(logit(shares[slots]), (2, 1))
        buffet = Buffet(self.loadings[slots], self.noise[None] ** 2, np.zeros(1), odds)
        for first in range(0, len(state.x), _ROWS):
            rows = slice(first, first + _ROWS)
            x = state.x[rows] - self.loadings[-1]
            if len(state.seen):
                x[~state.seen[rows]] = np.nan
            held, keys = np.zeros((len(x), len(slots)), np.int8), (first + np.arange(len(x))) << 32
            yield rows, slots, integrate_rows(x, held, buffet, _PARTICLES, keys)
