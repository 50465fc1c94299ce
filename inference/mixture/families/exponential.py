"""The kernel of every `ExponentialFamily`. Rows are compiled; the family's own code sees only sums.

A cell is laid out as a 1 and then its statistics, and a gap as zeros. So a log density is the
product of that and the natural parameters, and a cluster's sum starts with its number of cells.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....models.families.exponential import ExponentialFamily
from ...draws import Arrays
from ...numerics.callbacks import call_back, handle_of
from ...numerics.jit import inlined, lean
from ...numerics.simd import WIDTH, aligned_zeros, load, store
from ...numerics.streams import Stream
from ...numerics.triangular import Array
from ..rows import tile, untile
from ..state import Membership
from . import ops
from .base import Block, Costs, Kernel, kernel_for
from .sums import copy, register_sums


class Statistics(NamedTuple):
    tiles: Array  # (tiles, D x (1 + statistics), WIDTH)
    size: int


class LinearDensity(NamedTuple):
    cells: Statistics
    natural: Array  # (K, D x (1 + statistics))
    stored: Array  # the same, of many components
    moments: Array  # (stored components, D x moments)
    current: Array  # (K,): the stored components that are selected
    filled: Array  # (tiles, D x moments, WIDTH): sums of the moments


class LinearTally(NamedTuple):
    cells: Statistics
    membership: Membership
    sums: Array  # (slots, D x (1 + statistics))
    parameters: Array  # (slots, ...): the natural ones, and then each of the family's own
    weights: Array  # (D x (1 + statistics),): each one's precision in a typical cluster
    handle: Array  # (1,): its block, for `call_back`


@ops.add_log_densities.of(LinearDensity)
@lean
def _add_log_densities(density: LinearDensity, block: int, size: int, table: Array) -> None:
    cells, natural = density.cells.tiles[block], density.natural
    for k in range(size):
        total = load(table, k * WIDTH)
        for j in range(len(cells)):
            total += load(cells, j * WIDTH) * natural[k, j]
        store(table, k * WIDTH, total)


@ops.select.of(LinearDensity)
@lean
def _select(density: LinearDensity, members: Array) -> None:
    for k, member in enumerate(members):
        density.current[k] = member
        copy(density.natural[k], density.stored[member])


@ops.add_gaps.of(LinearDensity)
@lean
def _add_gaps(density: LinearDensity, block: int, size: int, table: Array) -> None:
    sums = density.filled[block]
    for k in range(size):
        for j, moment in enumerate(density.moments[density.current[k]]):
            store(sums, j * WIDTH, load(sums, j * WIDTH) + load(table, k * WIDTH) * moment)


@inlined
def _add_row(tally: LinearTally, k: int, row: int, copies: float) -> None:
    for j in range(tally.sums.shape[1]):
        tally.sums[k, j] += copies * tally.cells.tiles[row // WIDTH, j, row % WIDTH]


register_sums(LinearTally, _add_row)


@ops.log_evidence.of(LinearTally)
@lean
def _log_evidence(tally: LinearTally, k: int) -> float:
    return call_back(tally.handle[0], k)


@ops.log_predictive.of(LinearTally)
@inlined
def _log_predictive(tally: LinearTally, part: int, row: int) -> float:
    """As if the statistics were independent normals about the part's means."""
    count, total = tally.membership.counts[part], 0.0
    for j, weight in enumerate(tally.weights):
        cell = tally.cells.tiles[row // WIDTH, j, row % WIDTH]
        total -= weight * (cell - tally.sums[part, j] / count) ** 2
    return 0.5 * total * count / (count + 1)


def _stack(arrays: Sequence[Any]) -> np.ndarray:
    """Arrays (n, D) side by side."""
    return np.concatenate(np.broadcast_arrays(*arrays), axis=-1, dtype=float)


class ExponentialKernel(Kernel[ExponentialFamily]):
    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Statistics:
        seen = ~np.isnan(cells)
        with np.errstate(all="ignore"):
            statistics = [np.where(seen, each, 0.0) for each in self.family.statistics(cells)]
        if len(bad := np.argwhere(~np.isfinite(statistics).all(axis=0))):
            raise ValueError(
                f"{type(self.family).__name__} cannot give the value {cells[*bad[0]]:g}, in column "
                f"number {self.family.columns[bad[0, 1]]}. Mend it, or replace it with NaN."
            )
        return Statistics(tile(_stack([seen, *statistics]), order), len(order))

    def start(self, rows: Statistics, membership: Membership) -> Block[ExponentialFamily]:
        return ExponentialBlock(self.family, rows, membership)

    def store(self, parts: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return _stack(self.family.natural(**parts)), _stack(self.family.moments(**parts))

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        rows, (natural, moments) = self.lay_out(cells, order), stored
        filled = aligned_zeros(len(rows.tiles), moments.shape[1], WIDTH)
        room = np.zeros((capacity, natural.shape[1]))
        return LinearDensity(rows, room, natural, moments, np.zeros(capacity, np.int64), filled)

    def fill(self, density: LinearDensity, mixtures: int) -> np.ndarray:
        means = untile(density.filled, np.arange(density.cells.size)) / mixtures
        return self.family.estimate(*np.hsplit(means, means.shape[1] // len(self.family.columns)))


kernel_for.register(ExponentialFamily, ExponentialKernel)


class ExponentialBlock(Block[ExponentialFamily]):
    def __init__(
        self, family: ExponentialFamily, cells: Statistics, membership: Membership
    ) -> None:
        self.family, self.splits, self.names = family, family.conjugate, list(family.parameters)
        slots, width, columns = len(membership.counts), cells.tiles.shape[1], len(family.columns)
        some = untile(cells.tiles, np.arange(0, cells.size, cells.size // 2000 + 1))
        # A typical cluster is taken to have a quarter of the table's variance.
        weights = np.divide(4, some.var(axis=0), np.zeros(width), where=np.ptp(some, axis=0) > 0)
        weights[:columns] = 0.0
        sums, handle = np.zeros((slots, width)), np.zeros(1, np.int64)
        both, self.width = np.zeros((slots, width + len(self.names) * columns)), width
        self.tally = LinearTally(cells, membership, sums, both, weights, handle)
        self.density = LinearDensity(cells, both, both, both, handle, np.zeros((0, 0, WIDTH)))
        self.costs = Costs(width * 0.0001, width * 0.003, 0.0, 10.0, width, overhead=100.0)
        self._set(np.arange(slots), self._from_prior(np.random.default_rng(0), slots))
        self.__setstate__({})

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self.tally.handle[0] = handle_of(self)

    def __call__(self, k: int) -> Any:
        """A cluster's log evidence."""
        return np.sum(self.family.evidence(*self.unstack(self.tally.sums[k])))

    def unstack(self, stacked: np.ndarray) -> Any:
        return stacked.reshape(*stacked.shape[:-1], -1, len(self.family.columns)).swapaxes(0, -2)

    def _named(self, stacked: np.ndarray) -> Arrays:
        return dict(zip(self.names, self.unstack(stacked), strict=True))

    def _set(self, slots: np.ndarray, stacked: np.ndarray) -> None:
        natural = _stack(self.family.natural(**self._named(stacked)))
        self.tally.parameters[slots] = np.concatenate([natural, stacked], axis=1)

    def _from_prior(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return _stack(list(self.family.draw_prior(rng, (count, len(self.family.columns))).values()))

    def condition(self, family: ExponentialFamily) -> None:
        """Its prior is fixed."""

    def read(self, values: Arrays, used: np.ndarray) -> None:
        self._set(np.arange(len(used)), _stack([values[name][used] for name in self.names]))

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        stacked = np.concatenate(
            [self.tally.parameters[:size, self.width :], self._from_prior(rng, slots - size)]
        )
        return {name: each.copy() for name, each in self._named(stacked).items()}

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        tally = self.tally
        held = tally.membership.counts[:size].nonzero()[0]
        current = self._named(tally.parameters[held, self.width :])
        drawn = self.family.draw(rng, *self.unstack(tally.sums[held]), **current)
        self._set(held, _stack([drawn[name] for name in self.names]))

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        if len(empty := (self.tally.membership.counts[:size] == 0).nonzero()[0]):
            self._set(empty, self._from_prior(rng, len(empty)))

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self.tally.parameters], []

    def sums(self) -> list[np.ndarray]:
        return [self.tally.sums]

    def density_for_thread(self) -> LinearDensity:
        return self.density

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return untile(self.tally.cells.tiles, rows) * np.sqrt(self.tally.weights)

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        return points

    def log_occam_factor(self, size: int) -> float:
        held = self.tally.membership.counts[:size].nonzero()[0]
        sums, natural = self.tally.sums[held], self.tally.parameters[held, : self.width]
        return float(np.sum(self.family.evidence(*self.unstack(sums))) - np.sum(sums * natural))
