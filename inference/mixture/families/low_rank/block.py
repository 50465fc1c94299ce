"""One chain's state for the low-rank family.

A sweep draws labels with the scores integrated out, and then the scores. Those are the rows of an
ordinary Gaussian block, and what they leave of the relevant columns are the rows of the shifts'
tally, so the usual moves serve both. Only `draw_shared` reads the whole table, and on a large
table it does so once in several rounds.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .....models.data.columns import limits
from .....models.families.low_rank.family import LowRank
from .....models.families.low_rank.regression import SHIFT_SD, regress
from .....models.families.shared import Shared
from ....draws import Arrays
from ....numerics.streams import Stream
from ...rows import retile
from ...state import Membership
from ..base import Block, Costs
from ..gaussian.intervals import Bounded
from ..gaussian.kernel import GaussianKernel
from . import loops
from .columns import Columns, draw_columns
from .projection import Latents, Loadings, Projection
from .states import SHIFT_PRECISION, ShiftTally, Tabulated

if TYPE_CHECKING:
    from .kernel import LowRankKernel

_BUDGET = 1000.0  # microseconds a round, to be spent on the columns
_RAREST = (
    16  # rounds between draws of the columns; and draws of those between ones of fine rounding
)
_FINE = 0.3  # a step, in its column's noise
_FEW = 32  # relevant columns, so few that each one's gaps matter
_SHOWN = 16  # directions among the relevant columns in which the search tries cuts


class WideRows(NamedTuple):
    cells: np.ndarray  # (row, D): NaN at gaps, and any possible value in an interval
    gaps: np.ndarray | None  # (row, D)
    intervals: tuple[Bounded, ...] = ()  # the censored cells, and then the rounded


class LowRankBlock(Block[LowRank]):
    splits = reseats = latent = correlated = True

    def __init__(self, kernel: "LowRankKernel", rows: WideRows, membership: Membership) -> None:
        self.kernel, self.family, self.rows = kernel, (family := kernel.family), rows
        (size, width), rank, slots = rows.cells.shape, family.rank, len(membership.counts)
        self.cells = rows.cells if rows.gaps is None and not rows.intervals else rows.cells.copy()
        self.counts, self.scores = membership.counts, np.zeros((size, rank))
        self.columns = Columns(
            np.zeros(width, bool),
            np.zeros(width),
            family.unit.copy(),
            np.zeros((rank, width)),
            np.full(1, 0.5 * family.selects),
            np.zeros(1),
        )
        self.tally = ShiftTally(
            membership, np.zeros(1, np.int64), np.zeros(size * width), *np.zeros((2, slots, width))
        )
        self.inner: list[Any] = []  # the block of the scores, if there are any
        if family.latent:
            of_scores = GaussianKernel(family.latent, self.scores[:1])
            self.inner.append(
                of_scores.start(of_scores.lay_out(self.scores, np.arange(size)), membership)
            )
        own = Costs(rank * 0.0005, 0.01, 0.01, 1.0, 1.0, 0.02 * rank + 0.02, overhead=800.0)
        self.costs = Costs(*np.sum([own, *(each.costs for each in self.inner)], axis=0).tolist())
        passes = 1 if self.cells is rows.cells else 8
        cost = 1200 + width * (passes * size * (rank + 3) * 0.00018 + (rank + 10) * 0.015)
        self.every, self.turn = int(np.clip(cost / _BUDGET + 0.5, 1, _RAREST)), 0
        self.coarse = bool(family.kinds and any(limits(family.kinds)[0] > _FINE * family.unit))
        self._project()
        self.density = Tabulated(self.projection.new_table(slots))

    @property
    def labels(self) -> np.ndarray:
        return self.tally.membership.labels[: len(self.cells)]

    @property
    def tallies(self) -> list[Any]:
        return [self.tally, *(each.tally for each in self.inner)]

    def condition(self, family: LowRank) -> None:
        self.family = family
        for block in self.inner:
            block.condition(family.latent)

    def _loadings(self) -> Loadings:
        relevant, offset, sd, across, *_ = self.columns
        return Loadings(self.family.center + sd * offset, sd, across, np.flatnonzero(relevant))

    def _latents(self, size: int) -> Latents:
        shifts = self.tally.shifts[:size, : self.tally.width[0]]
        if not self.inner:
            return Latents(shifts, np.zeros((size, 0)), np.zeros((size, 0, 0)))
        return Latents(shifts, *(each[:size] for each in self.inner[0].arrays()[0]))

    def _project(self) -> None:
        self.projection, self.version = (
            Projection(self.cells, self._loadings()),
            self.columns.version[0],
        )
        self.tally.width[0] = width = len(self.projection.loadings.relevant)
        self.tally.sums[:, :width] = 0.0

    def begin_sweep(self, size: int) -> None:
        if self.version != self.columns.version[0]:  # set from outside, so drawn gaps are stale
            if self.rows.gaps is not None:
                self.cells[self.rows.gaps] = np.nan
            self._project()
            self.turn = 0
        self.projection.log_densities(self._latents(size), self.density.table)

    def finish_latent(self, rng: np.random.Generator) -> None:
        latents, projection = self._latents(self.labels.max() + 1), self.projection
        self._hold(projection.draw_scores(latents, self.labels, rng))
        if len(projection.partial) and (gaps := projection.seen == 0).any():
            rows, columns = np.nonzero(gaps)
            rows = projection.partial[rows]
            noise = rng.standard_normal(len(rows))
            self._left()[rows, columns] = latents.shifts[self.labels[rows], columns] + noise

    def _left(self) -> np.ndarray:
        """(row, relevant): what the scores leave of those columns."""
        return self.tally.cells[: self.projection.shifted.size].reshape(
            self.projection.shifted.shape
        )

    def _hold(self, scores: np.ndarray) -> None:
        self.scores = scores
        np.subtract(self.projection.shifted, scores @ self.projection.reach, out=self._left())
        for block in self.inner:
            retile(block.tally.rows.tiles, scores)

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        for block in self.inner:
            block.draw(rng, stream, size, adaptation)
        self._draw_shifts(rng, np.flatnonzero(self.counts[:size]))

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        for block in self.inner:
            block.draw_empty(rng, stream, size)
        self._draw_shifts(rng, np.flatnonzero(self.counts[:size] == 0))

    def _draw_shifts(self, rng: np.random.Generator, slots: np.ndarray) -> None:
        if len(slots) and (width := self.tally.width[0]):
            known, noise = (
                self.counts[slots, None] + SHIFT_PRECISION,
                rng.standard_normal((len(slots), width)),
            )
            self.tally.shifts[slots, :width] = (
                self.tally.sums[slots, :width] + noise * known**0.5
            ) / known

    def draw_shared(self, rng: np.random.Generator, size: int) -> None:
        self.turn += 1
        if (self.turn - 1) % self.every:
            return
        family, held = self.family, self.counts[:size] > 0
        self._draw_cells(rng, size, self.coarse or (self.turn // self.every) % _RAREST == 0)
        design = np.hstack([self.scores, self.labels[:, None] == np.flatnonzero(held)])
        cross = np.zeros((design.shape[1], len(family.unit)))
        squares = np.zeros(len(design)), np.zeros(len(family.unit))
        blocks = loops.standard_blocks(self.cells, family.center, 1 / family.unit, *squares)
        for rows, columns, block in blocks:
            cross[:, columns] += design[rows].T @ block
        regressions = regress(design.T @ design, cross, squares[1], family.rank)
        shifts = draw_columns(self.columns, *regressions, family.unit, rng)
        self._forget_gaps()
        self._project()
        self.tally.shifts[np.flatnonzero(held), : shifts.shape[1]] = shifts
        self._draw_shifts(rng, np.flatnonzero(~held))

    def _draw_cells(self, rng: np.random.Generator, size: int, rounded: bool) -> None:
        """Given the scores and the labels, all cells are independent."""
        (_, gaps, intervals), loadings = self.rows, self.projection.loadings
        intervals = tuple(each for each in intervals[: 1 + rounded] if len(each.ends))
        if gaps is None and not intervals:
            return
        means = loadings.means(self.scores, self._latents(size).shifts[self.labels])
        if gaps is not None:
            at = np.flatnonzero(gaps)
            noise = rng.standard_normal(len(at)) * loadings.sd[at % len(loadings.sd)]
            self.cells.reshape(-1)[at] = means.take(at) + noise
        for each in intervals:
            loops.draw_cells(self.cells, *each, means, loadings.sd, int(rng.integers(2**53)))

    def _forget_gaps(self) -> None:
        """Sweeps take drawn gaps as data, which is quick, unless those would decide a label."""
        if (gaps := self.rows.gaps) is not None:
            relevant = self.columns.relevant
            sparse = 2 * np.count_nonzero(gaps, axis=1) > gaps.shape[1]
            self.cells[gaps & (sparse[:, None] | relevant & (relevant.sum() <= _FEW))] = np.nan

    def read(self, values: Arrays, used: np.ndarray) -> None:
        columns = self.columns
        given: Any = {k: Shared(x, 0 * used) for k, x in values.items()}
        given |= {"shifts": values["shifts"][used]} if self.family.selects else {}
        columns.offset[:], relevant, shifts = self.family.intercepts(given, np.arange(len(used)))
        columns.relevant[:] = np.isin(range(len(columns.sd)), relevant)
        columns.sd[:], columns.version[0] = np.sqrt(values["noise"][0]), self.version - 1
        columns.share[0] = values.get("relevant_share", 0)
        self.tally.shifts[: len(used), : len(relevant)] = shifts
        for block in self.inner:
            columns.across[:] = values["loadings"][0].T
            start = len(prefix := block.family.prefix)
            block.read({k[start:]: v for k, v in values.items() if k.startswith(prefix)}, used)

    def _values(self, unused: np.ndarray, size: int) -> Arrays:
        """The entries that are in use, written over `unused`: offsets, and then shifts."""
        relevant, offset, sd, across, *_ = self.columns
        unused[0, ~relevant] = offset[~relevant]
        values = {"offset": unused[:1], "noise": sd[None] ** 2}
        if self.inner:
            values["loadings"] = across.T[None].astype(unused.dtype, "C")
        if self.family.selects:
            unused[1 : 1 + size, relevant] = self._latents(size).shifts
            values |= {"relevant": relevant[None].copy(), "shifts": unused[1:]}
        return values

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        shape = 1 + slots * self.family.selects, len(self.columns.sd)
        values = self._values(rng.normal(0, SHIFT_SD, shape), size)
        if self.family.selects:
            values["relevant"] = values["relevant"].astype(np.int64)
            values["relevant_share"] = np.array(self.columns.share[0])
        for block in self.inner:
            values |= block.family.named(block.write(rng, size, slots))
        return values

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        """What has no unit is kept in single precision, which halves a fit."""
        shape = 1 + size * self.family.selects, len(self.columns.sd)
        values = self._values(np.zeros(shape, np.float32), size)
        for block in self.inner:
            values |= block.family.named(block.record(rng, size)[0])
        return values, {}

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        own, others = self.inner[0].arrays() if self.inner else ([], [])
        return [self.tally.shifts, *own], [*self.columns, *others]

    def sums(self) -> list[np.ndarray]:
        raise NotImplementedError("The low-rank family does not run on shards.")

    def density_for_thread(self) -> Tabulated:
        return self.density

    def begin_search(self, rng: np.random.Generator) -> None:
        """Take the sketch's columns, which the search leaves alone, and fill in gaps by them."""
        start, columns = self.kernel.sketch, self.columns
        relevant, offset = (
            start.relevant & self.family.selects,
            (start.center - self.family.center) / start.sd,
        )
        columns.relevant[:], columns.offset[:] = relevant, offset * ~relevant
        columns.sd[:], columns.across[:] = start.sd, start.loadings.T
        columns.version[0], self.labels[:] = rng.random(), 0
        self.tally.shifts[0, : relevant.sum()] = 0.0
        self._project()
        projection = self.projection
        grams = projection.gram + np.eye(self.family.rank)
        self.scores = np.linalg.solve(grams, projection.pulls.T).T
        if len(rows := projection.partial):
            grams = projection.grams + np.eye(self.family.rank)
            self.scores[rows] = np.linalg.solve(grams, projection.pulls[rows, :, None])[..., 0]
            self._draw_cells(rng, 1, rounded=False)
            self._forget_gaps()
            self._project()
        self._hold(np.ascontiguousarray(self.scores))
        left = self._left()
        if left.shape[1] > _SHOWN:
            left = left @ np.linalg.svd(left[:500], full_matrices=False).Vh[:_SHOWN].T
        self.points = np.hstack([self.scores, left])
        if not self.points.size:
            self.points = rng.standard_normal((len(left), 1))

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return self.points[rows]

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        scores, left = np.hsplit(points, [self.family.rank])
        return np.hstack([*(block.by_scale(scores) for block in self.inner), left])

    def log_occam_factor(self, size: int) -> float:
        """For a shift, the log of its prior's density over its posterior's."""
        held, width = np.flatnonzero(self.counts[:size]), self.tally.width[0]
        known, shifts = self.counts[held, None] + SHIFT_PRECISION, self.tally.shifts[held, :width]
        terms = known * (shifts - self.tally.sums[held, :width] / known) ** 2
        terms += np.log(SHIFT_PRECISION / known) - SHIFT_PRECISION * shifts**2
        return terms.sum() / 2 + sum(block.log_occam_factor(size) for block in self.inner)

    def loosen(self) -> None:
        for block in self.inner:
            block.loosen()
