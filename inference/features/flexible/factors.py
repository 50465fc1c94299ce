"""The factors, given what the features leave of each row. All is in units of the noise.

A row of weight w is normal with covariance (I + WᵀW)/w, and so, with w integrated out, Student's t.
"""

import math

import numpy as np
from scipy.special import gammaln

from ....models.features.flexible import Amount


class Factors:
    """Loadings W (M, D), with the scores integrated out."""

    def __init__(self, loadings: np.ndarray) -> None:
        self.loadings = loadings
        # The scores' posterior covariance is rootᵀ root / w.
        self.root = np.linalg.inv(np.linalg.cholesky(np.eye(len(loadings)) + loadings @ loadings.T))
        self.reader = self.root @ loadings

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Rows, times the inverse of I + WᵀW."""
        return vectors - (vectors @ self.reader.T) @ self.reader

    def gain(self, new: np.ndarray, left: np.ndarray, weights: np.ndarray) -> float:
        """What one more factor, with loadings `new`, adds to the log-likelihood of the rows."""
        pull = self.solve(new)
        growth = 1 + pull @ new
        return (weights @ (left @ pull) ** 2 / growth - len(left) * math.log(growth)) / 2


def log_t_kernel(tails: float, squares: np.ndarray, cells: np.ndarray | int) -> float:
    """The log density of rows of `cells` cells with these Mahalanobis `squares`, less constants.

    With no `tails` it is the normal's.
    """
    if not tails:
        return -squares.sum() / 2
    half, cells = 0.5 / tails, np.divide(cells, 2)
    constant = np.mean(gammaln(half + cells) - gammaln(half) - cells * math.log(half))
    return len(squares) * constant - np.sum((half + cells) * np.log1p(tails * squares))


def draw_tails(
    tails: float, squares: np.ndarray, cells: int, law: Amount, rng: np.random.Generator
) -> float:
    """A Metropolis step of log tails, with the weights integrated out."""
    new = tails * math.exp(rng.standard_normal() * max(3 * len(squares) ** -0.5, rng.random() ** 3))
    if not law.lower < new < law.upper:
        return tails
    loss = log_t_kernel(tails, squares, cells) - log_t_kernel(new, squares, cells)
    return new if rng.standard_exponential() > loss else tails


def draw_weights(
    tails: float, squares: np.ndarray, cells: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    return 2 * rng.standard_gamma((1 / tails + cells) / 2, len(squares)) / (1 / tails + squares)
