"""A column's distinct values and how often each occurs: nearly all that its kind depends on."""

from typing import NamedTuple

import numpy as np

from .frames import LARGEST_WHOLE, Cells


class Tally(NamedTuple):
    """Numbers in increasing order, or labels as objects in order of appearance; and frequencies."""

    values: np.ndarray
    frequencies: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, counts: np.ndarray | None = None) -> "Tally":
        """The tally of numbers that each occur `counts` times. NaN is left out."""
        if counts is None:
            return cls(*np.unique(x[~np.isnan(x)], return_counts=True))
        seen = ~np.isnan(x) & (counts > 0)
        values, which = np.unique(x[seen], return_inverse=True)
        return cls(values, np.bincount(which, counts[seen]).astype(np.int64))

    @classmethod
    def of_column(cls, cells: Cells, j: int, counts: np.ndarray | None = None) -> "Tally":
        """The tally of the column at position `j`."""
        found = cls.of(cells.values[:, j], counts)
        if j not in cells.labels:
            return found
        return cls(cells.labels[j][found.values.astype(int)], found.frequencies)

    @property
    def labelled(self) -> bool:
        return self.values.dtype == object

    @property
    def total(self) -> int:
        return int(self.frequencies.sum())

    @property
    def whole(self) -> bool:
        """Whether all are whole numbers, and not merely too large to have a fraction."""
        x = self.values
        return bool(((x == np.rint(x)) & (np.abs(x) <= LARGEST_WHOLE)).all())

    def take(self, which: np.ndarray | slice) -> "Tally":
        return Tally(self.values[which], self.frequencies[which])

    def without(self, *values: float | None) -> "Tally":
        dropped = [value for value in values if value is not None]
        return self.take(~np.isin(self.values, dropped)) if dropped else self

    def moments(self) -> tuple[float, float, float]:
        """The mean, the variance and the skewness."""
        shares = self.frequencies / self.total
        mean = shares @ self.values
        variance = shares @ (self.values - mean) ** 2
        return mean, variance, shares @ (self.values - mean) ** 3 / variance**1.5
