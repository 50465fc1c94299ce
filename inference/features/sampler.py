"""One draw of the feature model, in arrays: the order of the moves, and how often."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..numerics.pinning import pin
from ..numerics.streams import Stream
from ..numerics.threads import run_blocks
from . import draw
from .draw import FeatureMoves
from .links.cells import CellIntervals
from .moves.plan import HOLD, SAMPLE
from .moves.scales import Scales
from .prior import PriorSampler
from .state import FeatureState

_RECOUNT = 256  # draws between fresh sums, against the drift of the updates


def default_moves(rows: int, sampler: str) -> FeatureMoves:
    """The moves of sampler "auto", "collapsed" or "uncollapsed"."""
    visits = rows**0.5
    both = FeatureMoves(complement=0.5, reallocate=visits, split_merge=visits)
    if sampler == "collapsed":
        return both._replace(collapsed=rows)
    return both._replace(
        uncollapsed=True,
        pair_flips=True,
        births=int(np.clip(rows / 20, 6, 60)) + rows // 150,
        collapsed=(rows if rows <= 40 else min(12 + rows // 50, 60)) * (sampler == "auto"),
    )


class FeatureSampler:
    """Set the state's Z and loadings and the scales' values, call `recount`, and then `draw`."""

    cells: CellIntervals | None = None  # the intervals, if the state's table is of latent cells

    def __init__(
        self,
        state: FeatureState,
        scales: Scales,
        moves: FeatureMoves,
        prior: PriorSampler,
        threads: int = 1,
    ) -> None:
        self.state, self.scales, self.moves = state, scales, moves
        self.prior, self.threads, self._draws = prior, threads, 0
        self._state, self._scales, self._moves = pin(state), pin(scales), pin(moves)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_state": None, "_scales": None, "_moves": None}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._state, self._scales, self._moves = pin(self.state), pin(self.scales), pin(self.moves)

    def recount(self) -> None:
        draw.recount(self._state, self._scales)

    def draw(self, rng: np.random.Generator, stream: Stream) -> float:
        """Make the moves, and return the log-likelihood.

        The row sweep comes before all that conditions on the gaps, and the loadings are drawn
        straight after the collapsed sweep, which integrates them out.
        """
        self._draws += 1
        if self._draws % _RECOUNT == 0:
            self.recount()
        self.sweep(SAMPLE if self.moves.uncollapsed else HOLD, stream)
        return self.move_given_cells(rng, stream)

    def move_given_cells(self, rng: np.random.Generator, stream: Stream) -> float:
        draw.move_columns(self._state, self._moves, self.prior.numbers, stream)
        if self.moves.collapsed:
            draw.move_collapsed(self._state, self._moves, self.prior.numbers, stream)
        log_likelihood, _ = self.draw_parameters(False, stream)
        self.prior.draw(self.state.counts, rng, stream)
        return log_likelihood

    def sweep(self, mode: int, stream: Stream) -> None:
        """Pass over the rows given the loadings, which also redraws the gaps."""
        prior = self.prior.numbers
        plan = draw.before_sweep(self._state, self._scales, self._moves, prior, mode, stream)
        run_blocks(partial(draw.sweep_blocks, self._state, plan), len(plan[2]), self.threads)
        draw.after_sweep(self._state, plan)

    def draw_parameters(self, greedy: bool, stream: Stream) -> tuple[float, float]:
        scores = draw.draw_parameters(self._state, self._scales, greedy, stream)
        if not math.isfinite(scores[0]):
            raise ValueError(
                "The likelihood is not finite. Either an initial value is not, or many cells are "
                "so far beyond the noise that rounding error took over: use NaN, or take logs."
            )
        return scores
