"""One chain of the linear-Gaussian feature model: the order of the moves, and how often."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ....models.features.buffet import expected_features
from ..streams import Stream
from ..threads import run_blocks
from .births import births_and_deaths
from .collapsed import sweep_collapsed
from .columns import MERGE, REALLOCATE, SPLIT, XOR, complement, regroup
from .loadings import columns_share_a_factor, draw_loadings
from .prior import PROCESS, STICKS, Prior, draw_sticks, draw_truncated_alpha
from .scales import Scales, apply_scales, draw_scales
from .state import State, count_holders
from .uncollapsed import BLOCK, SAMPLE, TALLY, gather_sums, plan_sweep, sweep_blocks

_expected_features = lru_cache(maxsize=16)(expected_features)


class Moves(NamedTuple):
    """Which moves a draw makes. `collapsed` is the share of rows that the collapsed sweep visits."""

    uncollapsed: bool = True
    collapsed: float = 0.0
    pair_flips: bool = True
    complement: bool = True
    xor: bool = True
    reallocate: bool = True
    split_merge: bool = True


@dataclass
class Sampler:
    """Set `state.z`, `state.loadings`, `scales.values` and `prior`; `draw` then updates them.

    Attributes
    ----------
    alpha_prior : (shape, rate) or None
        The Gamma prior of α, if it is to be sampled.
    """

    state: State
    scales: Scales
    prior: Prior
    alpha_prior: tuple[float, float] | None
    moves: Moves
    threads: int = 1

    def __post_init__(self) -> None:
        self.sparse = np.flatnonzero(self.scales.observed < len(self.state.x) / 2)

    def refresh(self) -> None:
        """Derive the counts, the noise and the loadings' prior from what has been set."""
        apply_scales(self.scales, self.state.noise, self.state.spread)
        count_holders(self.state.z, self.state.counts)

    def draw(self, rng: np.random.Generator, stream: Stream) -> float:
        """Make every move once, and return the log-likelihood.

        The row sweep comes before all that reads the gaps or the sums, and the loadings are drawn
        straight after the collapsed sweep, which integrates them out.
        """
        state, prior, moves = self.state, self.prior, self.moves
        rows = len(state.x)
        self.refresh()
        if moves.uncollapsed:
            births_and_deaths(state, prior, stream)
        self.sweep(SAMPLE if moves.uncollapsed else TALLY, stream)
        if moves.complement and state.counts[-1]:
            complement(state, prior, stream)
        budget = 10 + rows / 20
        if moves.xor:
            regroup(state, prior, XOR, budget, stream)
        if moves.reallocate:
            regroup(state, prior, REALLOCATE, budget, stream)
        if moves.split_merge:
            regroup(state, prior, SPLIT if rng.random() < 0.5 else MERGE, budget, stream)
        if moves.collapsed and columns_share_a_factor(state.spread, state.noise):
            sweep_collapsed(state, prior, max(1, round(moves.collapsed * rows)), stream)
        draw_loadings(state, self.sparse, False, stream)
        log_likelihood = draw_scales(state, self.scales, False, stream)
        self.prior = draw_prior(prior, state.counts, self.alpha_prior, rng, stream)
        return log_likelihood

    def draw_given_z(self, stream: Stream) -> float:
        """Update the loadings and scales alone, and return the log-likelihood."""
        self.refresh()
        self.sweep(TALLY, stream)
        draw_loadings(self.state, self.sparse, False, stream)
        return draw_scales(self.state, self.scales, False, stream)

    def sweep(self, mode: int, stream: Stream) -> None:
        """Pass over the rows given the loadings, which also fills the gaps and renews the sums."""
        state = self.state
        plan = plan_sweep(state, self.prior, self.moves.pair_flips, mode, stream)
        slots, blocks = plan[0], -(-len(state.x) // BLOCK)
        sums = np.zeros((blocks, len(slots) + 1, len(slots) + len(state.noise)))
        run_blocks(partial(sweep_blocks, state, plan, sums), blocks, self.threads)
        gather_sums(state, slots, sums)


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
