"""Every column's regression on the rows' scores and clusters, which is conjugate.

Cells are about their column's centre, in a unit near its noise.
A relevant column has an intercept for each
cluster, and any other has one for all. Coefficients are in noise standard deviations.
"""

from typing import NamedTuple, Self

import numpy as np

LEAST_NOISE = 1e-10  # of a column's variance: below that, densities lose their digits
SHIFT_SD = 4.5  # as far as the other structures expect a mean to lie from the centre
# The inverse gamma prior on a noise variance, in the column's unit. It is worth two rows.
NOISE_SHAPE, NOISE_SCALE = 1.0, 1.0


class Regression(NamedTuple):
    """Of all columns on one design, whose first predictors are scores and the rest intercepts."""

    whitener: np.ndarray  # T, where TᵀT is the coefficients' posterior covariance
    explained: np.ndarray  # (predictor, column): T times the design's products with the cells
    left: np.ndarray  # (column,): the sum of squares that is not explained
    rows: int
    log_occam: float

    @classmethod
    def of(
        cls, gram: np.ndarray, cross: np.ndarray, squares: np.ndarray, rank: int, rows: int
    ) -> Self:
        """From the design's products with itself and with the cells, and the cells' squares."""
        sd = np.where(np.arange(len(gram)) < rank, 1.0, SHIFT_SD)
        whitener = np.linalg.inv(np.linalg.cholesky(gram + np.diag(sd**-2)))
        explained = whitener @ cross
        left = np.maximum(squares - np.einsum("pj,pj->j", explained, explained), 1e-15 * squares)
        log_occam = np.log(np.diag(whitener) / sd).sum()
        return cls(whitener, explained, left, rows, log_occam)

    @property
    def shape(self) -> float:
        """With `scales`, of the noise variances' posterior."""
        return NOISE_SHAPE + self.rows / 2

    @property
    def scales(self) -> np.ndarray:
        return NOISE_SCALE + self.left / 2

    @property
    def variances(self) -> np.ndarray:
        """The noise that fits best, whatever the unit."""
        return self.left / self.rows + LEAST_NOISE

    @property
    def log_profile(self) -> np.ndarray:
        """Each column's log evidence at that noise, less N log(2π) / 2."""
        return self.log_occam - self.rows * (np.log(self.variances) + 1) / 2

    @property
    def log_evidence(self) -> np.ndarray:
        """Each column's, less a constant."""
        return self.log_occam - self.shape * np.log(self.scales)


def regress(
    gram: np.ndarray, cross: np.ndarray, squares: np.ndarray, rank: int
) -> tuple[Regression, Regression]:
    """Without and with the clusters, for a design of `rank` scores and a 0/1 column a cluster."""
    rows = np.trace(gram[rank:, rank:])
    join = np.eye(rank + 1)[:, np.minimum(np.arange(len(gram)), rank)]
    common = Regression.of(join @ gram @ join.T, join @ cross, squares, rank, rows)
    return common, Regression.of(gram, cross, squares, rank, rows)


def log_mixed(log_factors: np.ndarray, share: float) -> np.ndarray:
    """Σ log(1 - share + share x factor) over the last axis: the columns' relevance summed out."""
    odds = log_factors + np.log(share / (1 - share))
    terms = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
    return terms.sum(axis=-1) + log_factors.shape[-1] * np.log1p(-share)


def best_share(log_factors: np.ndarray) -> tuple[float, float]:
    """The likeliest share of relevant columns, and the log Bayes factor over all shares."""
    columns = len(log_factors)
    odds = np.linspace(-1, 1, 15) * np.log(2 * columns)
    shares = 1 / (1 + np.exp(-odds))
    weights = shares * (1 - shares)
    fits = np.array([log_mixed(log_factors, share) for share in shares])
    fits += np.log(weights / weights.sum())
    return shares[fits.argmax()], np.logaddexp.reduce(fits)
