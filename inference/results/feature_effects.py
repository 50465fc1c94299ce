"""How much each feature matters, and which stand out from what else varies in a table."""

from typing import NamedTuple, Self

import numpy as np

from ..diagnostics.feature_alignment import FeatureAlignment

_FEWEST_HOLDERS = 9  # or a fifth of the rows: fewer are odd rows, which any real table has
_MINOR = 0.01  # the share of the variance below which every chain must find a feature


def agreement(presence: np.ndarray) -> np.ndarray:
    """The share of chains that hold each feature in most of their draws."""
    return np.mean(presence > 0.5, axis=0)


def feature_means(aligned: np.ndarray, alignment: FeatureAlignment) -> np.ndarray:
    """Of (chain, draw, feature, ...), over the draws that have each feature."""
    return (aligned.sum(axis=(0, 1)).T / np.maximum(np.sum(alignment.slots >= 0, (0, 1)), 1)).T


class Effects(NamedTuple):
    """The features' `loadings` (K, D) and the `factors`' (M, D), in units of the noise.

    `common` (D,) is the noise if the columns share a unit, and otherwise None.
    """

    loadings: np.ndarray
    frequency: np.ndarray
    intensity: np.ndarray
    factors: np.ndarray
    common: np.ndarray | None

    @classmethod
    def of(
        cls,
        alignment: FeatureAlignment,
        loadings: np.ndarray,
        frequencies: np.ndarray,
        noise: np.ndarray,
        one_unit: bool,
    ) -> Self:
        """From unaligned draws, as if no strength varied and there were no factors."""
        white = feature_means(alignment.loadings(loadings), alignment) / noise
        frequency = feature_means(alignment.frequencies(frequencies), alignment)
        return cls(white, frequency, 0 * frequency, white[:0], noise if one_unit else None)

    @property
    def _variances(self) -> np.ndarray:
        """(K + M, D): what each feature and then each factor adds to each column's variance."""
        strength = self.frequency * (1 - self.frequency + self.intensity**2)
        return np.vstack([strength[:, None] * self.loadings**2, self.factors**2])

    @property
    def scale(self) -> np.ndarray:
        """(D,): from units of the noise to those in which the columns are compared."""
        return (1 + self._variances.sum(axis=0)) ** -0.5 if self.common is None else self.common

    @property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the variance: each feature's, and each factor's. The noise has the rest."""
        weights = np.broadcast_to(self.scale**2, self.loadings.shape[1])
        parts = self._variances @ weights
        parts /= parts.sum() + weights.sum()
        return parts[: len(self.loadings)], parts[len(self.loadings) :]

    def select(self, features: np.ndarray) -> Self:
        return self._replace(
            loadings=self.loadings[features],
            frequency=self.frequency[features],
            intensity=self.intensity[features],
        )

    def stand_out(self, presence: np.ndarray, rows: int) -> np.ndarray:
        """Which features are more than patches of the flexible model's own misfit.

        A feature needs enough rows on both sides, and two states further apart than the sum of
        their spreads, which include the error of measuring it among the factors.
        """
        overlaps, factors = self.factors @ self.loadings.T, self.factors
        explained = np.linalg.solve(np.eye(len(factors)) + factors @ factors.T, overlaps)
        precision = np.vecdot(self.loadings, self.loadings) - np.vecdot(overlaps.T, explained.T)
        error = np.maximum(precision, 1e-12) ** -0.5
        two_state = error + np.hypot(error, self.intensity) < 1
        enough = self.frequency * rows >= min(_FEWEST_HOLDERS, rows / 5)
        return two_state & enough & ((self.shares[0] >= _MINOR) | (agreement(presence) == 1))
