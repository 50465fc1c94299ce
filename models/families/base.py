"""What every family provides. A row's columns are a product of families, given its component."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data.columns import Column
from ..part import Part
from ..spec import Matcher

type Arrays = Mapping[str, np.ndarray]
type Described = dict[str, tuple[tuple[str, ...], np.ndarray]]


class Pooled(NamedTuple):
    """A fit's clusters: as described, and as the stored components with `describe`'s `pooling`."""

    posterior: Any
    parts: Arrays
    pooling: sparse.csr_array
    merged: bool = False  # whether a cluster may hold several components


@dataclass(frozen=True, kw_only=True)
class Family(Part):
    """What one component of a mixture says about a block of columns, and the prior on that.

    To add one in NumPy, subclass `ExponentialFamily`. Any other needs a kernel of its own.

    The first axis of every parameter is the component. In a PyMC graph it has length 1 if the
    components share the parameter.

    Attributes
    ----------
    columns : tuple of int
        Its positions in the table.
    kinds : tuple of Column
        What the table says of each, if the family needs that.
    prefix : str
        What precedes the names of its variables, to tell them from another family's.
    dim : str
        The name of the dimension of its columns.
    shared : set of str
        Large parameters that components share. Draws hold them as `Shared`.
    tilts : bool
        Whether it is a factor of the weights. It then has `log_factors`, and no columns.
    """

    columns: tuple[int, ...] = ()
    kinds: tuple[Column, ...] = ()
    prefix: str = ""
    dim: str = "measure"
    shared: ClassVar[frozenset[str]] = frozenset()
    tilts: ClassVar[bool] = False

    @property
    @abstractmethod
    def parameters(self) -> dict[str, int]:
        """Each parameter's name and number of axes."""

    @property
    def entries(self) -> int:
        """About how many numbers describe one component."""
        return len(self.columns) * len(self.parameters)

    def bytes_of_a_draw(self, components: int) -> int:
        """About how much a fit holds of it, for each draw that is kept."""
        return 8 * components * self.entries

    @property
    def dimensions(self) -> int:
        """About how many directions its components differ in."""
        return len(self.columns)

    @property
    def structure(self) -> str | None:
        """Its structure of covariance, if it has a choice of them."""
        return None

    @property
    def meaning(self) -> str:
        """That structure, in plain words."""
        return ""

    def cells(self, values: Any) -> Any:
        """Its columns of some rows. A table that is all its own is not copied."""
        whole = len(self.columns) == values.shape[-1] and self._in_order
        return values if whole else values[..., list(self.columns)]

    @cached_property
    def _in_order(self) -> bool:
        return self.columns == tuple(range(len(self.columns)))

    def places(self, positions: np.ndarray) -> np.ndarray:
        """Where some of the table's columns stand among its own."""
        order = np.argsort(self.columns)
        return order[np.searchsorted(self.columns, positions, sorter=order)]

    def own(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Its parameters, by their plain names, from those of a whole mixture."""
        return {name: arrays[self.prefix + name] for name in self.parameters}

    def named[T](self, arrays: Mapping[str, T]) -> dict[str, T]:
        """The reverse of `own`."""
        return {self.prefix + name: each for name, each in arrays.items()}

    def without_prior(self) -> Self:
        """All that the likelihood needs. It holds no tensor."""
        return self

    @abstractmethod
    def declare(self, slots: Any) -> dict[str, Any]:
        """Add its parameters to the current model. `slots` is the weights, or else their number."""

    @abstractmethod
    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        """The reverse of `declare`: this family, with the prior that a graph gives it."""

    @abstractmethod
    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        """(row, component), as a tensor: the log density of each row's observed cells."""

    @abstractmethod
    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        """A row from each of the components `which`. NaN leaves a cell to another family."""

    # A family may depend on other columns of the row, which it does not describe. The arrays
    # `given` are then rows of the whole table.

    @property
    def given(self) -> tuple[int, ...]:
        """The positions of those columns."""
        return ()

    def moved(self, places: Mapping[int, int]) -> Self:
        """The same, in a table where they have other `places`."""
        return self

    def at(self, given: np.ndarray, parts: Arrays) -> tuple["Family", Arrays]:
        """A family that depends on none, and its parameters: each component at a row of its own."""
        return self, parts

    def logp_given(self, cells: Any, given: Any, parameters: Mapping[str, Any]) -> Any:
        return self.logp(cells, parameters)

    def draw_given(
        self, rng: np.random.Generator, which: np.ndarray, parts: Arrays, given: np.ndarray
    ) -> np.ndarray:
        return self.draw_rows(rng, which, parts)

    def observe(self, rows: np.ndarray) -> np.ndarray:
        """Turn true values into what would be recorded."""
        for j, kind in enumerate(self.kinds):
            rows[:, j] = kind.observe(rows[:, j])
        return rows

    def marginal(self, kept: np.ndarray, parts: Arrays) -> tuple[Self, Arrays]:
        """The family and the parameters of some of its columns, by their places in `columns`."""
        columns = tuple(np.take(self.columns, kept).tolist())
        kinds = tuple(self.kinds[j] for j in kept) if self.kinds else ()
        own = {name: x[:, kept] for name, x in parts.items()}
        return replace(self, columns=columns, kinds=kinds), own

    def amend(self, values: np.ndarray, filled: np.ndarray, densities: Any) -> None:
        """Change what another family has imputed in the same columns, if it shares any."""

    def coords(self, names: list[Any]) -> dict[str, Any]:
        """The labels along its dimensions, given the names of all the table's columns."""
        return {self.dim: [names[j] for j in self.columns]}

    @abstractmethod
    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        """What `idata.posterior` holds of it: by name, dimensions and values (draw, ...).

        Row s x `count` + k of `pooling` has the share of each component in cluster k of draw s.
        """

    @abstractmethod
    def centers(self, posterior: Any) -> np.ndarray:
        """(cluster, column): where each cluster lies, from what it has described."""

    def place_centers(self, posterior: Any, result: np.ndarray) -> None:
        """Put them among those of all the table's columns."""
        result[:, list(self.columns)] = self.centers(posterior)

    def labels(self, posterior: Any) -> dict[int, list[str]]:
        """For each of its columns that holds labels, a few words on each cluster."""
        return {}

    def variances(self, posterior: Any) -> np.ndarray:
        """(cluster, column), unless it has `covariances` of its own."""
        raise NotImplementedError

    def covariances(self, kept: np.ndarray, clusters: Pooled) -> np.ndarray:
        """(cluster, kept, kept): how each cluster spreads in some of its columns."""
        return np.where(np.eye(len(kept)), self.variances(clusters.posterior)[:, kept, None], 0.0)

    def contour(self, prob: float, parts: Arrays) -> float:
        """The squared distance, under `covariances`, that holds `prob` of a cluster in a plane."""
        return -2 * np.log1p(-prob)
