"""Gaussian true values, of which the cells are readings with known normal errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from ...data.columns import limits
from ..base import Arrays
from .factors import InverseWishartFactorsRV
from .family import Gaussian


@dataclass(frozen=True, kw_only=True)
class Deconvolved(Gaussian):
    """Its parameters describe the true values. Its `kinds` say where each column's errors are.

    Rounding counts as one more normal error, of variance step²/12 (Sheppard). An error that is
    missing is zero.
    """

    @property
    def given(self) -> tuple[int, ...]:
        errors = [kind.error for kind in self.kinds if kind.error is not None]
        return (*errors, *(at for kind in self.kinds for _, at in kind.correlations))

    @property
    def correlated(self) -> bool:
        return any(kind.correlations for kind in self.kinds)

    def moved(self, places: Mapping[int, int]) -> Self:
        return replace(self, kinds=tuple(kind.moved(places) for kind in self.kinds))

    def noise(self, given: Any) -> Any:
        """The errors' covariances (row, D, D) if `correlated`, or else variances (row, D)."""
        numbers: Any = pt if isinstance(given, pt.TensorVariable) else np
        size = len(self.columns)

        def gather(positions: np.ndarray) -> Any:
            cells = given[:, np.maximum(positions, 0)]
            return numbers.where(numbers.isnan(cells) | (positions < 0), 0.0, cells)

        sds = gather(np.array([-1 if kind.error is None else kind.error for kind in self.kinds]))
        rounding = limits(self.kinds)[0] ** 2 / 12
        if not self.correlated:
            return sds**2 + rounding
        pairs = np.full((size, size), -1)
        for j, kind in enumerate(self.kinds):
            for other, at in kind.correlations:
                pairs[j, self.columns.index(other)] = pairs[self.columns.index(other), j] = at
        return (gather(pairs) + np.eye(size)) * sds[:, :, None] * sds[:, None] + np.diag(rounding)

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        return self.logp_given(cells, cells * np.nan, parameters)

    def logp_given(self, cells: Any, given: Any, parameters: Mapping[str, Any]) -> Any:
        """A gap is an independent unit normal at 0."""
        size, noise, factors = len(self.columns), self.noise(given)[:, None], parameters["factors"]
        seen = ~(pt.isnan(cells) | pt.eq(cells, limits(self.kinds)[3]))[:, None]
        residuals = pt.where(seen, cells[:, None], parameters["means"]) - parameters["means"]
        if self.correlated or (self.covariance.dense and size > 1):
            roots = InverseWishartFactorsRV(covariance=self.covariance, columns=size).matrices(
                factors
            )
            roots = roots if self.covariance.dense else roots * np.eye(size)
            noise = noise if self.correlated else noise[..., None] * np.eye(size)
            both = seen[..., None] & seen[..., None, :]
            roots = pt.linalg.cholesky(pt.where(both, roots @ roots.mT + noise, np.eye(size)))
            whitened = pt.linalg.solve_triangular(roots, residuals, lower=True, b_ndim=1)
            spreads = pt.diagonal(roots, 0, -2, -1)
        else:
            spreads = pt.sqrt(pt.where(seen, factors**2 + noise, 1.0))
            whitened = residuals / spreads
        distances = (whitened**2).sum(-1)
        return self.log_standard(distances, seen.sum(-1), parameters) - pt.log(spreads).sum(-1)

    def draw_given(
        self, rng: np.random.Generator, which: np.ndarray, parts: Arrays, given: np.ndarray
    ) -> np.ndarray:
        exact = replace(self, kinds=tuple(kind.without_rounding() for kind in self.kinds))
        noise = rng.normal(size=(len(which), len(self.columns), 1))
        roots = error_roots(exact.noise(given))
        errors = roots @ noise if self.correlated else roots * noise
        return self.observe(
            self.recast(Gaussian, kinds=()).draw_rows(rng, which, parts) + errors[..., 0]
        )


def error_roots(noise: np.ndarray) -> np.ndarray:
    """Lower factors (row, D, D or 1) of what `Deconvolved.noise` gives. Some errors may be zero."""
    if noise.ndim == 2:
        return np.sqrt(noise)[..., None]
    exact = np.eye(noise.shape[1]) * (noise == 0)
    return np.linalg.cholesky(noise + exact) - exact
