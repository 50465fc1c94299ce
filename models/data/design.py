"""Columns that something is regressed on, as numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from ..part import Part
from .table import Table


@dataclass(frozen=True)
class Design(Part):
    """A term for each column of numbers, and for each level but the first of a column of labels.

    Attributes
    ----------
    positions : tuple of int
        Each term's column in the table.
    codes : tuple
        The level that it stands for, or None.
    centers, units : tuple of float
        Its mean, which is subtracted; and its standard deviation, or 1 for a level.
    names : tuple of str
    """

    positions: tuple[int, ...] = ()
    codes: tuple[int | None, ...] = ()
    centers: tuple[float, ...] = ()
    units: tuple[float, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Table, role: str) -> Self:
        """Of the columns that have a role."""
        terms: list[tuple[Any, ...]] = []
        for j in table.playing(role):
            x, name, levels = table.values[:, j], table.names[j], table.schema[j].levels
            for code, level in list(enumerate(levels))[1:]:
                share = float(np.average(x == code, weights=table.weights))
                terms.append((j, code, share, 1.0, f"{name}={level}"))
            if not levels:
                mean = float(np.average(x, weights=table.weights))
                sd = float(np.average((x - mean) ** 2, weights=table.weights) ** 0.5)
                terms.append(
                    (j, None, mean, np.ptp(x) if len(np.unique(x)) == 2 else sd, str(name))
                )
        return cls(*zip(*terms, strict=True))

    @classmethod
    def as_given(cls, start: int, size: int, name: str) -> Self:
        """Of successive columns that are a design already."""
        names = tuple(f"{name} {i}" for i in range(size))
        positions = tuple(range(start, start + size))
        return cls(positions, (None,) * size, (0.0,) * size, (1.0,) * size, names)

    def moved(self, places: Mapping[int, int]) -> Self:
        """In a table where its columns have other `places`."""
        return replace(self, positions=tuple(places[j] for j in self.positions))

    def __len__(self) -> int:
        return len(self.positions)

    def matrix(self, values: Any) -> Any:
        """(..., term), from a table's rows as an array or a tensor. A gap is at the centre."""
        numbers: Any = pt if isinstance(values, pt.TensorVariable) else np
        cells, codes = values[..., np.array(self.positions, int)], np.array(self.codes, float)
        terms = numbers.where(np.isnan(codes), cells, abs(cells - np.nan_to_num(codes)) < 0.5)
        return numbers.where(numbers.isnan(cells), 0.0, terms - np.array(self.centers))
