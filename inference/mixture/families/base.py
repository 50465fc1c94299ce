"""What the sampler and predictions ask of each family from Python, once a phase."""

from abc import ABC, abstractmethod
from functools import singledispatch
from typing import Any, NamedTuple, Self

import numpy as np

from ....models.families.base import Family
from ...draws import Arrays
from ...numerics.streams import Stream
from ..rows import order_by_gaps
from ..state import Listing, Membership


class Costs(NamedTuple):
    """Rough times in microseconds, for one cluster. Schedules follow them, and never a clock."""

    sweep: float  # of one row
    deal: float  # of one row
    reseat: float  # of one row
    parameters: float
    entries: float  # the numbers that describe it
    latent: float = 0.0  # of one row, whatever the clusters
    overhead: float = 0.0  # of a round, whatever the clusters


class Wanted(NamedTuple):
    """Gaps to draw."""

    missing: np.ndarray  # (row, column), of one family, in the order of its density
    listing: Listing
    labels: np.ndarray  # (mixture, repeat, row)
    parts: Arrays  # the stored components


class Kernel[F: Family](ABC):
    """A family made fast: how its cells are laid out, and the states that work on them.

    Parameters
    ----------
    family : Family
    cells : array
        Its columns of some typical rows.

    Attributes
    ----------
    excess : float
        A constant by which its log densities exceed the family's.
    """

    excess = 0.0

    def __init__(self, family: F, cells: np.ndarray) -> None:
        self.family = family

    def cells(self, values: np.ndarray) -> np.ndarray:
        """What its other methods take of a table's rows, by the name `cells`."""
        return self.family.cells(values)

    def rough(self) -> "Kernel[Any]":
        """One whose blocks have the same `arrays`, under which a search from scratch is surer."""
        return self

    def has_latent(self, cells: np.ndarray) -> bool:
        """Whether each copy of a row has something of its own to draw."""
        return False

    def order(self, cells: np.ndarray) -> np.ndarray:
        """The order of the rows in which it would be quickest."""
        return order_by_gaps(np.isnan(cells))

    def vague(self, cells: np.ndarray) -> np.ndarray:
        """The cells that predictions must integrate over an interval, which is slow."""
        return np.zeros(cells.shape, bool)

    def sharpened(self, filling: bool) -> Self:
        """A kernel of the true values behind those: for `filling` them in, or that reads them."""
        return self

    def seconds(self, cells: np.ndarray, size: float) -> float:
        """About how long a typical row's density takes under `size` components, if that is long."""
        vague = self.vague(cells)
        lines = np.sum(vague | np.isnan(cells), axis=1) * vague.any(axis=1)
        return 1e-9 * np.mean(10 * lines + 0.14 * lines**3) * size

    @abstractmethod
    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Any:
        """`cells[order]` in tiles. Chains share the result."""

    @abstractmethod
    def start(self, rows: Any, membership: Membership) -> "Block[F]":
        """A chain's state, with the family's prior and a first value of every parameter."""

    @abstractmethod
    def store(self, parts: Arrays) -> Any:
        """Its parameters of many components, as `density` wants them."""

    @abstractmethod
    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        """A density of `cells[order]` that can `select` from those components."""

    def compiled(self, density: Any) -> Any:
        """The part of a density that the operations of `ops` take."""
        return density

    @abstractmethod
    def fill(self, density: Any, mixtures: int) -> np.ndarray:
        """(row, column): what to impute, after `add_gaps` under that many mixtures; or NaN."""

    def draw_gaps(self, density: Any, wanted: Wanted, rng: np.random.Generator) -> np.ndarray:
        """(mixture x repeat, gap): draws, row by row. This is for independent columns."""
        (starts, members, _), (row, column) = wanted.listing, np.nonzero(wanted.missing)
        which = (starts[:-1, None, None] + wanted.labels[..., row]).reshape(-1, len(row))
        parts = {name: each[members] for name, each in self.family.own(wanted.parts).items()}
        result = np.empty(which.shape)
        for j in np.unique(column):
            (family, own), chosen = self.family.marginal(j[None], parts), which[:, column == j]
            result[:, column == j] = family.draw_rows(rng, chosen.ravel(), own).reshape(
                chosen.shape
            )
        return result


class Block[F: Family](ABC):
    """One chain's state for one family.

    Attributes
    ----------
    tally, density : NamedTuple
        For the operations of `ops`.
    splits, reseats : bool
        Whether split-merge, and the collapsed sweep, are exact for it.
    latent : bool
        Whether rows have parts that must be drawn after the next sweep.
    asks : bool
        Whether it has a question for the rows after each sweep, even if they have none.
    correlated : bool
        Whether the search should allow for correlations among its coordinates.
    """

    tally: Any
    density: Any
    costs: Costs
    splits = reseats = latent = asks = correlated = False

    @property
    def tallies(self) -> list[Any]:
        """More than one, if its evidence is a product."""
        return [self.tally]

    @abstractmethod
    def condition(self, family: F) -> None:
        """Take the given values of the prior, and leave those that are learned."""

    @abstractmethod
    def read(self, values: Arrays, used: np.ndarray) -> None:
        """Take the learned values, by their plain names, and the components in slots `used`."""

    @abstractmethod
    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        """New arrays for `read`: `size` components in that many slots."""

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        """Its share of a draw: the components' parameters, and any learned scalars."""
        return self.write(rng, size, size), {}

    def watch(self) -> list[float]:
        """The learned scalars that a fit reports, for draws="auto" to make precise."""
        return []

    @abstractmethod
    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        """Draw the parameters of the clusters, and then the hyperparameters given those."""

    @abstractmethod
    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        """Draw the components that hold no row from their prior."""

    def draw_shared(self, rng: np.random.Generator, size: int) -> None:
        """Draw what the search leaves alone, after all components. A sweep follows."""

    def begin_sweep(self, size: int) -> None:
        """Do in Python what `density` needs, once the first `size` components have changed."""

    # Latent parts are drawn in up to four phases, so that the rows may be on many machines.

    def ask(self, rng: np.random.Generator) -> Any:
        """Anything that must be summed over all rows before the latent parts are complete."""

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        """Draw what can be drawn yet, and return these rows' share of the answer."""

    def decide(self, rng: np.random.Generator, question: Any, answer: Any) -> None:
        """Use the sum of the answers."""

    def finish_latent(self, rng: np.random.Generator) -> None:
        """Draw the rest."""

    @abstractmethod
    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The very arrays that hold its parameters: those by component, and all the others."""

    @abstractmethod
    def sums(self) -> list[np.ndarray]:
        """The very arrays that hold its statistics, by component."""

    @abstractmethod
    def density_for_thread(self) -> Any:
        """`density`, with working memory of its own."""

    # For the warm-up search, which need not be exact.

    def begin_search(self, rng: np.random.Generator) -> None:
        """Set what the search leaves alone."""

    @abstractmethod
    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Some rows as points."""

    @abstractmethod
    def by_scale(self, points: np.ndarray) -> np.ndarray:
        """Points in the metric of a typical cluster."""

    @abstractmethod
    def log_occam_factor(self, size: int) -> float:
        """The clusters' log evidence, less their log-likelihood under the parameters just drawn."""

    def loosen(self) -> None:
        """Let the prior learn quickly of a cluster unlike the others."""


@singledispatch
def kernel_for(family: Family, cells: np.ndarray) -> Kernel[Any]:
    """The kernel of a family. Each registers itself."""
    raise TypeError(f"{type(family).__name__} has no kernel. Subclass thali.ExponentialFamily.")
