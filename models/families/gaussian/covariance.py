"""The structures that covariances can have, and how their Cholesky factors are packed."""

from enum import StrEnum
from typing import Any

import numpy as np

from ...options import one_of

MOST_DENSE = 256  # columns, beyond which nothing is D x D unless that is asked for


class Covariance(StrEnum):
    """A structure of the components' covariances.

    A covariance LLᵀ is stored by the free entries of L: the lower triangle row by row (full and
    shared), the standard deviations (diagonal and shared-diagonal), or the one standard deviation
    (spherical). A mixture has a row of these for each component, or one row if they are shared.
    """

    FULL = "full"
    SHARED = "shared"
    DIAGONAL = "diagonal"
    SHARED_DIAGONAL = "shared-diagonal"
    SPHERICAL = "spherical"

    @classmethod
    def _missing_(cls, value: object) -> None:
        one_of("covariance", value, [each.value for each in cls])

    @property
    def dense(self) -> bool:
        """Whether columns may be correlated."""
        return self in (Covariance.FULL, Covariance.SHARED)

    @property
    def shared(self) -> bool:
        return self in (Covariance.SHARED, Covariance.SHARED_DIAGONAL)

    @property
    def meaning(self) -> str:
        own = "all clusters have the same" if self.shared else "each cluster has its own"
        if self.dense:
            return f"{own} spreads and correlations"
        return f"{own} spread{'s' * (not self.spherical)}, and columns vary independently"

    @property
    def spherical(self) -> bool:
        return self is Covariance.SPHERICAL

    def entries(self, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of L that each packed entry stands for."""
        if self.dense:
            rows, others = np.tril_indices(columns)
            return rows, others
        diagonal = np.arange(1 if self.spherical else columns)
        return diagonal, diagonal

    def width(self, columns: int) -> int:
        """The length of a packed factor."""
        return columns * (columns + 1) // 2 if self.dense else 1 if self.spherical else columns

    def diagonal(self, columns: int) -> np.ndarray:
        """The positions of the diagonal entries in a packed factor."""
        return np.flatnonzero(np.equal(*self.entries(columns)))

    def pack(self, factors: Any, columns: int) -> Any:
        """Pack lower triangular factors (..., D, D), arrays or tensors."""
        rows, others = self.entries(columns)
        return factors[..., rows, others]

    def times(self, packed: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Lv, for packed factors (..., P) and vectors (..., D)."""
        if not self.dense:
            return packed * vectors
        return np.matvec(self.unpack(packed, vectors.shape[-1]), vectors)

    def unpack(self, packed: np.ndarray, columns: int) -> np.ndarray:
        """The lower triangular factors (..., D, D) of packed ones."""
        factors = np.zeros((*packed.shape[:-1], columns, columns))
        layout = self if self.dense else Covariance.DIAGONAL
        factors[..., *layout.entries(columns)] = packed
        return factors
