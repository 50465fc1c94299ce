"""Whether a cell is at its column's spike. Another family has the rest, and sees this as a gap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .categorical import Categorical


@dataclass(frozen=True, kw_only=True)
class Spikes(Categorical):
    """Level 1 is the spike, and level 0 leaves the cell to the other family.

    A mixture of such choices is one such choice, so a spike makes no cluster by itself. A code for
    no data is as likely in every component, and counts in no mean.
    """

    prefix: str = "spike_"
    dim: str = "spike_level"

    @cached_property
    def supports(self) -> list[np.ndarray]:
        return [np.array([np.nan, kind.spike]) for kind in self.kinds]

    def coords(self, names: list[Any]) -> dict[str, Any]:
        pairs = zip(self.columns, self.kinds, strict=True)
        return {self.dim: [f"{names[j]}{sign}{x.spike:g}" for j, x in pairs for sign in "≠="]}

    def level(self, j: int, cells: Any) -> Any:
        return (abs(cells - self.kinds[j].spike) <= 0).astype("int64")

    def estimate(self, chances: np.ndarray) -> np.ndarray:
        return np.full((len(chances), len(self.columns)), np.nan)

    def amend(self, values: np.ndarray, filled: np.ndarray, densities: Any) -> None:
        """Infinity stands for a cell that is known only not to be the spike."""
        for j, kind in zip(self.columns, self.kinds, strict=True):
            if kind.coded or not len(rows := np.flatnonzero(np.isnan(values[:, j]))):
                continue
            unknown, other = values[rows], values[rows]
            other[:, j] = np.inf
            share = np.exp(densities.log_density(other) - densities.log_density(unknown))
            filled[rows, j] = kind.spike + share * (densities.means(other)[:, j] - kind.spike)

    def place_centers(self, posterior: Any, result: np.ndarray) -> None:
        for j, kind, each in zip(self.columns, self.kinds, self.chances(posterior), strict=True):
            if not kind.coded:
                result[:, j] = each[:, 0] * result[:, j] + each[:, 1] * kind.spike
