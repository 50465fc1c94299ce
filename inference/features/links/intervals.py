"""The likelihood of cells that are intervals, under which the moves' table holds latent cells."""

from functools import partial

import numpy as np

from ....models.features.spec import FeatureSpec
from ...numerics.streams import Stream
from ...numerics.threads import run_blocks
from .. import draw
from ..draw import FeatureMoves
from ..moves.plan import HOLD, SAMPLE
from ..moves.scales import Scales
from ..prior import PriorSampler
from ..sampler import FeatureSampler
from ..state import FeatureState, new_state
from . import rows
from .cells import CellIntervals, column_log_likelihoods
from .columns import ColumnMoves
from .edges import Intervals
from .identity import IdentityLink


class IntervalLink(IdentityLink):
    """The chains share the intervals, and each has latent cells of its own."""

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        assert spec.links
        self.links, self.x = spec.links, spec.x
        self.intervals = Intervals(spec.links, spec.x, spec.mean + spec.center)

    def new_state(self, slots: int, offset: bool) -> FeatureState:
        return new_state(self._x.copy(), slots, offset)


class IntervalSampler(FeatureSampler):
    """Z and the shapes move with the latent cells integrated out, and those are then drawn afresh.

    So they are no part of the chain's state, and the other moves take them for data.
    """

    cells: CellIntervals

    def __init__(
        self,
        link: IntervalLink,
        state: FeatureState,
        scales: Scales,
        moves: FeatureMoves,
        prior: PriorSampler,
        threads: int = 1,
    ) -> None:
        super().__init__(state, scales, moves._replace(births=0), prior, threads)
        self.link, self.births = link, moves.births
        self.columns = ColumnMoves(link.links, link.x, scales, prior.rows)
        self.shape, self.constant = np.zeros(link.links.size), link.links.log_factor(link.x).sum(0)
        self.recount()

    def recount(self) -> None:
        """It follows a change of `shape` too."""
        self.cells = self.link.intervals.cells(self.shape)
        super().recount()

    def draw(self, rng: np.random.Generator, stream: Stream) -> float:
        rows.offer_births(self._state, self.cells, self.prior.numbers, self.births, stream)
        self.flip(SAMPLE if self.moves.uncollapsed else HOLD, stream)
        self.move_shapes(rng)
        rows.draw_latent(self._state, self.cells, stream)
        rows.slide_loadings(self._state, self.cells, stream)
        super().recount()
        self.move_given_cells(rng, stream)
        return np.sum(column_log_likelihoods(self.state, self.cells) + self.constant)

    def flip(self, mode: int, stream: Stream) -> None:
        """Pass over the rows given the loadings. Of the sums, only the counts are kept."""
        prior = self.prior.numbers
        plan = draw.before_sweep(self._state, self._scales, self._moves, prior, mode, stream)
        if mode != HOLD:
            sweep = partial(rows.sweep_blocks, self._state, self.cells, plan)
            run_blocks(sweep, len(plan[2]), self.threads)
            self.state.counts[:-1] = np.einsum("nk->k", self.state.z, dtype=np.int32)

    def sweep(self, mode: int, stream: Stream) -> None:
        self.flip(mode, stream)
        rows.draw_latent(self._state, self.cells, stream)
        super().recount()

    def move_shapes(self, rng: np.random.Generator) -> None:
        """Stretch each column, and then change its shape, twice. Empty slots are integrated out."""
        state, given = self.state, (self.state, self.scales, self.shape)
        current = column_log_likelihoods(self.state, self.cells)
        for stretching in (True, False, False)[: 3 if len(self.shape) else 1]:
            proposal = self.columns.propose(*given, state.counts.nonzero()[0], stretching, rng)
            cells = self.link.intervals.cells(proposal.shape)
            new = column_log_likelihoods(proposal.applied(state), cells)
            taken = self.columns.decide(*given, proposal, new - current, rng)
            current = np.where(taken, new, current)
        self.cells = self.link.intervals.cells(self.shape)
