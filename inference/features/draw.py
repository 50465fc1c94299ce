"""The compiled calls that make up a draw. They are few, as each costs about a microsecond."""

from typing import NamedTuple

import numpy as np

from ..numerics.jit import kernel
from ..numerics.streams import Stream
from .links.identity import log_likelihood, squared_errors
from .moves.births import births_and_deaths
from .moves.collapsed import sweep_collapsed
from .moves.columns import MERGE, REALLOCATE, SPLIT, complement, regroup
from .moves.loadings import draw_loadings
from .moves.plan import SAMPLE, Plan, apply_changes, plan_sweep
from .moves.scales import Scales, apply_scales, draw_scales
from .moves.uncollapsed import new_work, sweep_block
from .prior import ColumnPrior
from .state import FeatureState, tally_row


class FeatureMoves(NamedTuple):
    """How often a draw makes each move.

    Attributes
    ----------
    uncollapsed, pair_flips : bool
        Whether the rows are swept given the loadings, and like features flipped together.
    collapsed, births : int
        The rows that the collapsed sweep visits, and the births and deaths that are tried.
    complement : float
        The chance of trying that move.
    reallocate, split_merge : float
        The number of rows that each may visit, on average.
    """

    uncollapsed: bool = False
    pair_flips: bool = False
    collapsed: int = 0
    births: int = 0
    complement: float = 0.0
    reallocate: float = 0.0
    split_merge: float = 0.0


@kernel
def before_sweep(
    state: FeatureState,
    scales: Scales,
    moves: FeatureMoves,
    prior: ColumnPrior,
    mode: int,
    stream: Stream,
) -> tuple:
    """Returns the fields of a `Plan`, as a plain tuple, which is cheaper to hand to Python."""
    apply_scales(scales, state.noise, state.spread)
    births_and_deaths(state, prior, moves.births * (mode == SAMPLE), stream.rng, None)
    plan = plan_sweep(state, prior, moves.pair_flips, mode, stream.rng)
    return plan.features, plan.weights, plan.changes, plan.key, plan.mode


@kernel
def sweep_blocks(state: FeatureState, plan: tuple, first: int, last: int) -> None:
    work = new_work(Plan(*plan))
    for block in range(first, last):
        sweep_block(state, Plan(*plan), work, block)


@kernel
def after_sweep(state: FeatureState, plan: tuple) -> None:
    apply_changes(state, Plan(*plan))


@kernel
def move_columns(
    state: FeatureState, moves: FeatureMoves, prior: ColumnPrior, stream: Stream
) -> None:
    rng = stream.rng
    if state.counts[-1] and rng.random() < moves.complement:
        complement(state, prior, rng)
    jump = SPLIT if rng.random() < 0.5 else MERGE
    for move, budget in ((REALLOCATE, moves.reallocate), (jump, moves.split_merge)):
        if budget:
            regroup(state, prior, move, budget, rng)


@kernel
def move_collapsed(
    state: FeatureState, moves: FeatureMoves, prior: ColumnPrior, stream: Stream
) -> None:
    sweep_collapsed(state, prior, moves.collapsed, stream.rng)


@kernel
def draw_parameters(
    state: FeatureState, scales: Scales, greedy: bool, stream: Stream
) -> tuple[float, float]:
    """Draw the loadings and scales given Z or, if `greedy`, move them towards their mode.

    Returns the log-likelihood and, at the mode, what must be added to it to give log p(X | Z).
    """
    penalty = draw_loadings(state, scales.observed, greedy, stream.rng)
    errors = squared_errors(state)
    draw_scales(state, scales, errors, greedy, stream.rng)
    return log_likelihood(errors, state.noise, scales.observed), penalty


@kernel
def draw_from_sums(state: FeatureState, scales: Scales, errors: np.ndarray, stream: Stream) -> None:
    """Draw the scales, given the present loadings' `errors`, and then the loadings."""
    draw_scales(state, scales, errors, False, stream.rng)
    draw_loadings(state, scales.observed, False, stream.rng)


@kernel
def residual_squares(state: FeatureState) -> np.ndarray:
    """Each column's sum of squared residuals, over its observed cells."""
    return squared_errors(state)


@kernel
def recount(state: FeatureState, scales: Scales) -> None:
    """Derive everything in the state from Z, the data and the scales."""
    apply_scales(scales, state.noise, state.spread)
    state.counts[:-1].fill(0)
    state.gram.fill(0.0)
    state.cross.fill(0.0)
    state.squares.fill(0.0)
    held = np.empty(len(state.counts), np.int64)
    for n in range(len(state.x)):
        tally_row(state, n, 1, held)
