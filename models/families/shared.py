"""A large parameter that all the components of a draw share, stored once a draw."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Shared:
    """It stands for `values[owners]`, which has a row for each component."""

    values: np.ndarray  # (draw, ...)
    owners: np.ndarray  # (component,)

    @classmethod
    def of(cls, parameter: Any) -> Self:
        """The same, of a parameter that may be a plain array."""
        if isinstance(parameter, cls):
            return parameter
        return cls(parameter, np.arange(len(parameter)))

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        """Some of the components. Draws that have none of them are dropped."""
        used, owners = np.unique(self.owners[chosen], return_inverse=True)
        return type(self)(
            self.values if len(used) == len(self.values) else self.values[used], owners
        )

    def at(self, component: int) -> np.ndarray:
        return self.values[self.owners[component]]

    def columns(self, kept: np.ndarray) -> Self:
        return type(self)(self.values[:, kept], self.owners)
