"""A first guess at the features of rows that the search has not seen."""

from typing import NamedTuple, Self

import numpy as np


class Start(NamedTuple):
    """Each row's rounded least-squares solution, as one threshold a feature.

    From an empty row, single flips can end two bits from the truth, and a birth would patch that.
    """

    weights: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(cls, loadings: np.ndarray, noise: np.ndarray, shares: np.ndarray) -> Self:
        """`loadings` end with the offset, and `shares` are of the rows that hold each feature."""
        held = loadings[:-1] * (shares > 0)[:, None]
        weighted, stiffness = held / noise**2, 1 / (0.01 + shares * (1 - shares))
        covariance = np.linalg.inv(weighted @ held.T + np.diag(stiffness))
        known = stiffness * shares - weighted @ loadings[-1]
        return cls(weighted.T @ covariance, 0.5 - known @ covariance)

    def guess(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights > self.thresholds
