"""One chain of the linear-Gaussian feature model: the order of the moves, and how often."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...models.features.buffet import expected_features
from ..numerics.pinning import pin
from ..numerics.streams import Stream
from ..numerics.threads import run_blocks
from . import draw
from .draw import Moves
from .moves.plan import HOLD, SAMPLE
from .moves.scales import Scales
from .prior import PROCESS, STICKS, Prior, draw_sticks, draw_truncated_alpha
from .state import State

_RECOUNT = 256  # draws between fresh sums, against the drift of the updates
_expected_features = lru_cache(maxsize=16)(expected_features)


class Chain(NamedTuple):
    state: State
    scales: Scales
    moves: Moves


def default_moves(rows: int, sampler: str) -> Moves:
    """The moves of sampler "auto", "collapsed" or "uncollapsed"."""
    visits = rows**0.5
    both = Moves(complement=0.5, reallocate=visits, split_merge=visits)
    if sampler == "collapsed":
        return both._replace(collapsed=rows)
    return both._replace(
        uncollapsed=True,
        pair_flips=True,
        births=int(np.clip(rows / 20, 6, 60)) + rows // 150,
        collapsed=(rows if rows <= 40 else min(12 + rows // 50, 60)) * (sampler == "auto"),
    )


class Sampler:
    """Set the state's Z and call `recount`; set its loadings and the scales' values; then `draw`.

    Attributes
    ----------
    alpha_prior : (shape, rate) or None
        The Gamma prior of α, if it is to be sampled.
    """

    def __init__(
        self, chain: Chain, prior: Prior, alpha_prior: tuple[float, float] | None, threads: int = 1
    ) -> None:
        self.state, self.scales, self.moves = chain
        self.prior, self.alpha_prior, self.threads = prior, alpha_prior, threads
        self._state, self._scales, self._moves = pin(self.state), pin(self.scales), pin(self.moves)
        self._draws = 0

    def __reduce__(self) -> tuple[Any, ...]:
        chain = Chain(self.state, self.scales, self.moves)
        return Sampler, (chain, self.prior, self.alpha_prior, self.threads), {"_draws": self._draws}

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
        draw.move_columns(self._state, self._moves, self.prior, stream)
        if self.moves.collapsed:
            draw.move_collapsed(self._state, self._moves, self.prior, stream)
        log_likelihood, _ = self.draw_parameters(False, stream)
        self.prior = draw_prior(self.prior, self.state.counts, self.alpha_prior, rng, stream)
        return log_likelihood

    def sweep(self, mode: int, stream: Stream) -> None:
        """Pass over the rows given the loadings, which also redraws the gaps."""
        plan = draw.before_sweep(self._state, self._scales, self._moves, self.prior, mode, stream)
        run_blocks(partial(draw.sweep_blocks, self._state, plan), len(plan[2]), self.threads)
        draw.after_sweep(self._state, plan)

    def draw_parameters(self, greedy: bool, stream: Stream) -> tuple[float, float]:
        return draw.draw_parameters(self._state, self._scales, greedy, stream)


def draw_prior(
    prior: Prior,
    counts: np.ndarray,
    alpha_prior: tuple[float, float] | None,
    rng: np.random.Generator,
    stream: Stream,
) -> Prior:
    """Update the sticks, if there are any, and α, if it has a Gamma prior."""
    if prior.kind == STICKS:
        draw_sticks(prior, counts, stream)
    if alpha_prior is None:
        return prior
    shape, rate = alpha_prior
    if prior.kind == PROCESS:
        exposure = _expected_features(prior.rows, 1.0, prior.concentration, prior.discount)
        occupied = np.count_nonzero(counts[: len(prior.log_frequency)])
        alpha = max(rng.standard_gamma(shape + occupied) / (rate + exposure), 1e-300)
    else:
        alpha = draw_truncated_alpha(prior, counts, shape, rate, stream)
    return Prior(prior.kind, prior.rows, alpha, *prior[3:])
