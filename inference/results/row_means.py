"""Draws of a mean that differs from row to row, held as a regression on a few directions."""

import numpy as np

from ...models.memory import require_memory

_LOST = 1e-9  # the share of a column's mean that may be dropped, as rounding error


class RowMeans:
    """A regression on P columns needs P directions, however it is written. Any mean needs N.

    Attributes
    ----------
    design : array (row, direction)
        Orthonormal columns, which grow in number as draws are added.
    """

    def __init__(self, rows: int, draws: int) -> None:
        self.design, self._draws = np.empty((rows, 0)), draws

    def add(self, means: np.ndarray) -> np.ndarray:
        """The coefficients (direction, column) of one draw, on the directions so far."""
        left = means / np.maximum(np.linalg.norm(means, axis=0), 1e-300)
        for _ in range(2):  # once leaves rounding error in the directions that are known
            left = left - self.design @ (self.design.T @ left)
        if np.linalg.norm(left) > _LOST:
            directions, lengths, _ = np.linalg.svd(left, full_matrices=False)
            new = directions[:, lengths > _LOST]
            self.design = np.c_[self.design, new - self.design @ (self.design.T @ new)]
            size = 8 * self.design.shape[1] * (len(means) + 3 * self._draws * means.shape[1])
            require_memory(size, "Storing each row's mean", "Thin the draws.")
        return self.design.T @ means

    def padded(self, coefficients: np.ndarray) -> np.ndarray:
        """Those of an earlier draw, on all the directions."""
        return np.pad(coefficients, [(0, self.design.shape[1] - len(coefficients)), (0, 0)])
