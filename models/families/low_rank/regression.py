"""Every column's regression on the rows' scores and clusters, which is conjugate.

Cells are about their column's centre, in its unit. A relevant column has an intercept for each
cluster, and any other has one for all. Coefficients are in noise standard deviations.
"""

from typing import NamedTuple, Self

import numpy as np

SHIFT_SD = 4.5  # as far as the other structures expect a mean to lie from the centre
# The inverse gamma prior on a noise variance: vague, and no bar to a column of little noise.
NOISE_SHAPE, NOISE_SCALE = 1.0, 0.02


class Regression(NamedTuple):
    """Of all columns on one design, whose first predictors are scores and the rest intercepts."""

    whitener: np.ndarray  # T, where TᵀT is the coefficients' posterior covariance
    explained: np.ndarray  # (predictor, column): T times the design's products with the cells
    shape: float  # with `scales`, of the noise variances' posterior
    scales: np.ndarray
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
        return cls(whitener, explained, NOISE_SHAPE + rows / 2, NOISE_SCALE + left / 2, log_occam)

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
