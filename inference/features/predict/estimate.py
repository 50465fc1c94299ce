"""One estimate of the parameters, and what it says of rows whose features are not known."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ...chain import checkpoint
from ..links.cells import latent_errors
from ..sampler import FeatureSampler
from .patterns import Buffet, Sums, by_effect
from .sums import integrate_rows

_PARTICLES = 16
_ROWS = 20_000  # at a time


class Estimate(NamedTuple):
    loadings: np.ndarray  # (slots + 1, D), the offset last
    noise: np.ndarray
    shares: np.ndarray  # (slots,): of the rows that hold each

    def log_likelihood(self, sampler: FeatureSampler) -> float:
        """Of a sampler's rows, with their features summed out."""
        return sum(sums.log_density.sum() for _, _, sums in self._sums(sampler))

    def assign(self, sampler: FeatureSampler) -> None:
        """Draw the sampler's Z afresh, the same at every call. Its sums are left out of date.

        From a rougher guess than this, single flips can end two bits from the truth.
        """
        sampler.state.z[:] = 0
        for rows, slots, sums in self._sums(sampler):
            sampler.state.z[rows, slots] = sums.patterns

    def residuals(
        self, sampler: FeatureSampler, z: np.ndarray, rows: Any = slice(None)
    ) -> np.ndarray:
        """Of some rows under `z`, in units of the noise, and zero in the gaps."""
        state = sampler.state
        if sampler.cells:  # the means of the latent cells' residuals
            bits, counts = np.ascontiguousarray(z[rows], np.int8), np.ones(z.shape[1] + 1, np.int64)
            given = state._replace(z=bits, counts=counts, loadings=self.loadings, noise=self.noise)
            return latent_errors(given, sampler.cells.take(rows))[1].T
        left = state.x[rows] - self.loadings[-1] - z[rows] @ self.loadings[:-1]
        return left * (state.seen[rows] if len(state.seen) else 1) / self.noise

    def errors(self, sampler: FeatureSampler, z: np.ndarray) -> np.ndarray:
        """Each row's sum of squared `residuals`."""
        blocks = (self.residuals(sampler, z, slice(n, n + _ROWS)) for n in range(0, len(z), _ROWS))
        return np.concatenate([np.vecdot(left, left) for left in blocks])

    def _sums(self, sampler: FeatureSampler) -> Iterator[tuple[slice, np.ndarray, Sums]]:
        state, cells, shares = sampler.state, sampler.cells, np.minimum(self.shares, 1 - 1e-9)
        slots = by_effect(self.loadings[:-1], self.noise, shares)
        odds = np.tile(logit(shares[slots]), (2, 1))
        buffet = Buffet(self.loadings[slots], self.noise[None] ** 2, np.zeros(1), odds)
        for first in range(0, len(state.x), _ROWS):
            checkpoint()
            rows = slice(first, first + _ROWS)
            x, keys = cells.take(rows) if cells else state.rows(rows), np.arange(len(state.x))[rows]
            held, particles = (
                np.zeros((len(keys), len(slots)), np.int8),
                _PARTICLES * (1 + bool(cells)),
            )
            yield (
                rows,
                slots,
                integrate_rows(x, self.loadings[-1], held, buffet, particles, keys << 32),
            )
