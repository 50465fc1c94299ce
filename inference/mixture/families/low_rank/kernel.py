"""The low-rank family, as the sampler and predictions see it."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from .....models.data.columns import Column, limits
from .....models.data.table import Table
from .....models.families.low_rank.family import LowRank
from .....models.families.low_rank.sample import Sample
from .....models.families.low_rank.sketch import Sketch, Start
from .....models.families.shared import Shared
from ....draws import Arrays
from ....numerics.callbacks import handle_of
from ....numerics.simd import WIDTH, aligned_zeros
from ...state import Membership
from ..base import Block, Kernel, Wanted, kernel_for
from ..gaussian.intervals import find_intervals
from .block import LowRankBlock, WideRows
from .projection import Latents, Loadings, Projection
from .states import FILLED, Requested


class LowRankKernel(Kernel[LowRank]):
    """It reads the table's own array, where that is all its own and has no latent cell."""

    def __init__(self, family: LowRank, cells: np.ndarray) -> None:
        super().__init__(family, cells)
        self.fitted = cells
        self.steps, self.floors, self.ceilings, self.spikes = limits(family.kinds or [Column()])

    @cached_property
    def sketch(self) -> Start:
        if (family := self.family).start is not None:
            return family.start
        lacking = max(0, family.rank + 2 - len(self.fitted)), len(family.unit)  # for those factors
        extra = np.random.default_rng(0).normal(family.center, family.unit, lacking)
        table = Table(np.vstack([self.fitted, extra]), family.columns, schema=family.kinds)
        sample = Sample.of(table.values, table.schema, table.center, table.unit)
        return Sketch.of(sample, family.rank).start(table.center, table.unit)

    def without_spikes(self, cells: np.ndarray) -> np.ndarray:
        return np.where(cells == self.spikes, np.nan, cells) if self.family.kinds else cells

    def has_latent(self, cells: np.ndarray) -> bool:
        return True

    def order(self, cells: np.ndarray) -> np.ndarray:
        return np.arange(len(cells))

    def vague(self, cells: np.ndarray) -> np.ndarray:
        return ((cells <= self.floors) | (cells >= self.ceilings)) & (cells != self.spikes)

    def sharpened(self, filling: bool) -> Self:
        other = copy.copy(self)
        if not filling:
            other.floors, other.ceilings = limits([Column()])[1:3]
        return other

    def seconds(self, cells: np.ndarray, size: float) -> float:
        rank, censored = self.family.rank, self.vague(cells).any(axis=1)
        partial = censored | np.isnan(self.without_spikes(cells)).any(axis=1)
        each = cells.shape[1] * (25 + 0.1 * rank**2) * (1 + 8 * censored) + size * 8 * rank**2
        return 1e-9 * (np.mean(partial * each) + cells.shape[1] * (rank + 3) / 4)

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> WideRows:
        intervals: Any = ()
        if self.family.kinds:
            origin = np.zeros(cells.shape[1])
            cells, rounded, censored = find_intervals(self.family.kinds, cells, order, origin)
            intervals = censored, rounded
        cells = _in_order(cells, order)
        return WideRows(cells, gaps if (gaps := np.isnan(cells)).any() else None, intervals)

    def start(self, rows: WideRows, membership: Membership) -> Block[LowRank]:
        return LowRankBlock(self, rows, membership)

    def store(self, parts: Arrays) -> Any:
        return {k: Shared.of(x) if k in self.family.shared else x for k, x in parts.items()}

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        return Predictor(self, _in_order(cells, order), stored, capacity)

    def compiled(self, density: "Predictor") -> Requested:
        return density.state

    def fill(self, density: "Predictor", mixtures: int) -> np.ndarray:
        filled = density.filled / mixtures
        if density.sides is None:
            return filled.clip(self.floors, self.ceilings)
        lower = np.where(
            density.sides > 0, density.cells, np.where(density.sides, -np.inf, self.floors)
        )
        upper = np.where(
            density.sides < 0, density.cells, np.where(density.sides, np.inf, self.ceilings)
        )
        return filled.clip(lower, upper)

    def draw_gaps(self, density: "Predictor", wanted: Wanted, rng: np.random.Generator) -> Any:
        (starts, members, _), drawn = wanted.listing, []
        for s, repeats in enumerate(wanted.labels[..., : len(wanted.missing)]):
            projection, latents = density.select(members[starts[s] : starts[s + 1]])
            for labels in np.ascontiguousarray(repeats):
                scores = projection.draw_scores(latents, labels, rng)
                rows = projection.loadings.means(scores, latents.shifts[labels])
                rows += rng.standard_normal(rows.shape) * density.sd
                drawn.append(self.family.observe(rows)[wanted.missing])
        return np.array(drawn)


kernel_for.register(LowRank, LowRankKernel)


def _in_order(cells: np.ndarray, order: np.ndarray) -> np.ndarray:
    same = np.array_equal(order, np.arange(len(cells)))
    return np.require(cells if same else cells[order], float, ["C", "W"])


class Predictor:
    """Some rows under stored components. Compiled loops call it once for each mixture.

    Rounding counts as normal noise (Sheppard).
    """

    def __init__(
        self, kernel: LowRankKernel, cells: np.ndarray, stored: Any, capacity: int
    ) -> None:
        self.family, self.stored, self.blur = kernel.family, stored, kernel.steps**2 / 12
        self.cells, self.sides = kernel.without_spikes(cells), None
        if (censored := kernel.vague(self.cells)).any():
            high, half = self.cells >= kernel.ceilings, kernel.steps / 2
            self.sides = np.where(high, 1, -1).astype(np.int8) * censored
            ends = np.where(high, kernel.ceilings - half, kernel.floors + half)
            self.cells = np.where(censored, ends, self.cells)
        table, chances = (
            aligned_zeros(capacity, -(-len(cells) // WIDTH) * WIDTH) for _ in range(2)
        )
        self.state = Requested(table, chances, np.zeros(capacity, np.int64), handle_of(self))
        self.filled = np.zeros(cells.shape)

    def select(self, members: np.ndarray) -> tuple[Projection, Latents]:
        """Make some components of one draw the current ones."""
        family, stored, first = self.family, self.stored, members[0]
        self.sd = np.sqrt(stored["noise"].at(first))
        offset, relevant, shifts = family.intercepts(stored, members)
        base, sd = family.center + self.sd * offset, np.sqrt(self.sd**2 + self.blur)
        across, means = np.zeros((0, len(sd))), np.zeros((len(members), 0))
        if family.rank:
            across = np.multiply(stored["loadings"].at(first).T, self.sd / sd, order="C")
            means = stored["latent_means"][members]
        shifts = shifts * (self.sd / sd)[relevant]
        self.latents = Latents(shifts, means, np.linalg.inv(family.roots(stored, members)))
        loadings = Loadings(base, sd, across, relevant)
        self.projection = Projection(self.cells, loadings, self.sides, self.latents)
        return self.projection, self.latents

    def __call__(self, size: int) -> float:
        if size != FILLED:
            projection, latents = self.select(self.state.members[:size])
            projection.log_densities(latents, self.state.table)
        elif len(rows := self.projection.partial):
            chances = self.state.chances[: len(self.latents.means), rows].T
            scores = self.projection.mean_scores(self.latents, chances)
            self.filled[rows] += self.projection.loadings.means(
                scores, chances @ self.latents.shifts
            )
        return 0.0
