"""Moves of the coefficients B in X = offset + WB + ZA + noise.

Given everything else, B could hardly move along whatever W shares with the features or the factors.
So its moves take those along. Each draws a translation whose directions depend only on what it
leaves alone, which is a generalised Gibbs step in Liu & Sabatti's sense.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RIDGE = 1e-3  # in rows: features with the same holders must still have a regression on them


class Terms(NamedTuple):
    """What else adds to the cells, scores.T @ loadings, and how the loadings are believed to lie.

    Attributes
    ----------
    scores, loadings : (Q, N) and (Q, D)
    unmixing, spreads : (Q, Q) and (Q, D)
        The entries of unmixing @ loadings are independent under the prior, with these spreads.
    tied : (Q,), bool
        Whether those spreads are multiples of the noise.
    weights : (N,)
        Each row's precision, as a multiple of the noise's.
    """

    scores: np.ndarray
    loadings: np.ndarray
    unmixing: np.ndarray
    spreads: np.ndarray
    tied: np.ndarray
    weights: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return self.scores.T @ self.loadings


class DrawnTerm(NamedTuple):
    """The design W (N, P); and B's prior standard deviations and values, each (P, D)."""

    design: np.ndarray
    spreads: np.ndarray
    values: np.ndarray


class Quadratic(NamedTuple):
    """A batch of normal densities, each in proportion to exp(slope·x − x·precision·x / 2)."""

    precision: np.ndarray
    slope: np.ndarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        noise = np.matvec(np.linalg.cholesky(self.precision), rng.standard_normal(self.slope.shape))
        return np.linalg.solve(self.precision, (self.slope + noise)[..., None])[..., 0]

    def exponent(self, x: np.ndarray) -> np.ndarray:
        return np.vecdot(self.slope - np.matvec(self.precision, x) / 2, x)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Less a constant that depends only on the dimension."""
        mean = np.linalg.solve(self.precision, self.slope[..., None])[..., 0]
        return self.exponent(x) - self.exponent(mean) + np.linalg.slogdet(self.precision)[1] / 2


class Translation:
    """Changes δ to B and −Cδ to the loadings, where C regresses W on the scores.

    Only what C leaves of W, the `rest`, then changes the cells' means. Columns move independently.
    """

    def __init__(self, coefficients: DrawnTerm, terms: Terms) -> None:
        (design, spreads, values), weighted = coefficients, terms.scores * terms.weights
        gram = weighted @ terms.scores.T + _RIDGE * np.eye(len(weighted))
        self.terms, self.shared = terms, np.linalg.solve(gram, weighted @ design)
        self.rest, own = design - terms.scores.T @ self.shared, terms.unmixing @ self.shared
        precision = (own.T * terms.spreads.T[:, None] ** -2) @ own
        precision[:, range(len(values)), range(len(values))] += spreads.T**-2
        slope = own.T @ (terms.unmixing @ terms.loadings / terms.spreads**2) - values / spreads**2
        self.prior = Quadratic(precision, slope.T)

    def given_cells(
        self, x: np.ndarray, seen: np.ndarray | None, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A draw of δ, given the cells less WB. Those not `seen` are integrated out."""
        terms, pulled = self.terms, self.rest.T * self.terms.weights
        if seen is None:
            precision = pulled @ self.rest
            slope = pulled @ x - (pulled @ terms.scores.T) @ terms.loadings
        else:
            precision, slope = self._information(pulled, seen), pulled @ ((x - terms.means) * seen)
        precision = self.prior.precision + precision / noise[:, None, None] ** 2
        return Quadratic(precision, self.prior.slope + (slope / noise**2).T).draw(rng).T

    def given_intervals(
        self, judge: Callable[[np.ndarray], np.ndarray], sds: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A Metropolis-Hastings step of δ with the latent cells integrated out.

        `judge` gives the three parts of `judge_cells` under some means, and `sds` (N, D) is their
        noise. The proposal is the normal that a step of Newton's method finds, in each direction.
        """
        means = self.terms.means

        def around(change: np.ndarray) -> tuple[np.ndarray, Quadratic]:
            scores, errors, left = judge(means + self.rest @ change.T)
            precision = self._information(self.rest.T, np.maximum(1 - left, 0) / sds**2)
            slope = self.prior.slope - np.matvec(self.prior.precision, change)
            step = Quadratic(self.prior.precision + precision, slope + (errors / sds).T @ self.rest)
            return scores.sum(axis=0) + self.prior.exponent(change), step

        before, forward = around(np.zeros(self.prior.slope.shape))
        after, backward = around(change := forward.draw(rng))
        log_ratio = after - before + backward.log_density(-change) - forward.log_density(change)
        return change.T * (-rng.standard_exponential(len(change)) < log_ratio)

    def _information(self, pulled: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """(D, P, P), from each cell's precision."""
        return np.stack([precisions.T @ (self.rest * each[:, None]) for each in pulled], axis=1)


def shear_factors(
    coefficients: DrawnTerm,
    scores: np.ndarray,
    loadings: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Changes −ΓF to B and (WΓ)ᵀ to the factors' scores, which leave every mean as it is."""
    design, spreads, values = coefficients
    size, pulled = len(values), design.T * weights
    precision = np.einsum("pq,mn->pmqn", pulled @ design, np.eye(len(loadings)))
    precision[range(size), :, range(size)] += loadings / spreads[:, None] ** 2 @ loadings.T
    slope = values / spreads**2 @ loadings.T - pulled @ scores.T
    shear = Quadratic(precision.reshape(slope.size, -1), slope.ravel()).draw(rng)
    return -shear.reshape(slope.shape) @ loadings, (design @ shear.reshape(slope.shape)).T
