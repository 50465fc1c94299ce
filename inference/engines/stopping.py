"""How far chains run. With draws="auto" that follows from their draws, and never from a clock.

Chains run in legs, and after each the quantities that they `watch` are judged together. Those are
the same under any order of a draw's components or features, so nothing need be aligned.
"""

from typing import NamedTuple

import numpy as np

from ..chain import Chain
from ..diagnostics.mixing import effective_draws, r_hat
from .options import Sampling

EFFECTIVE_DRAWS, R_HAT = 400, 1.01
# Even independent draws seldom show that R-hat with fewer a chain, or that size with fewer in all.
_FIRST_DRAWS, _FIRST_IN_ALL = 150, 600
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 3.0  # of a chain in one leg
_MARGIN = 1.15  # on the length that seems to be needed, so that one more leg is usually the last
_ROUND = 50  # lengths are multiples of this
# Chains this long, which together have one effective draw for so many of their length, are in modes
# of their own. More draws would not change that, and the verdict tells of it.
_LONG_ENOUGH_TO_TELL, _HOPELESS = 450, 50

# Warm-up where draws are dear, and where they are cheap enough to learn their schedule from.
_FIRST_TUNE_DEAR, _FIRST_TUNE = 25, 100
_SETTLED_R_HAT = 1.1
_COIN_VARIANCE = 0.25


class Leg(NamedTuple):
    """Run to iteration `end`, as a chain of `tune` and `draws`."""

    end: int
    tune: int
    draws: int


def first_leg(chain: Chain, sampling: Sampling) -> Leg:
    tune = chain.default_tune if sampling.tune is None else sampling.tune
    if not sampling.automatic:
        return Leg(tune + sampling.most_draws, tune, sampling.most_draws)
    draws = max(_FIRST_DRAWS, _rounded(_FIRST_IN_ALL / sampling.chains))
    if sampling.tune is None and chain.may_end_tuning:
        end = _FIRST_TUNE_DEAR if sampling.dear else _FIRST_TUNE
        if end < tune:
            return Leg(end, tune, draws)
    return Leg(tune + draws, tune, draws)


def next_leg(last: Leg, watched: np.ndarray, sampling: Sampling) -> Leg | None:
    """None if the chains are done. `watched` is (quantity, chain, iteration), from the start."""
    end, tune, draws = last
    if end < tune:
        if _has_settled(watched[..., end // 5 :]):
            return Leg(end + draws, end, draws)
        return Leg(2 * end if 2 * end < tune else tune + draws, tune, draws)
    if draws >= sampling.most_draws:
        return None
    effective, worst = _precision(watched[..., tune:])
    if effective >= EFFECTIVE_DRAWS and worst < R_HAT:
        return None
    if draws >= _LONG_ENOUGH_TO_TELL and effective * _HOPELESS < draws:
        return None
    growth = np.clip(_MARGIN * EFFECTIVE_DRAWS / effective, _LEAST_GROWTH, _MOST_GROWTH)
    draws = min(_rounded(growth * draws), sampling.most_draws)
    return Leg(tune + draws, tune, draws)


def _rounded(length: float) -> int:
    return _ROUND * int(np.ceil(length / _ROUND))


def _has_settled(watched: np.ndarray) -> bool:
    return _precision(watched)[1] < _SETTLED_R_HAT


def _precision(watched: np.ndarray) -> tuple[float, float]:
    """The fewest effective draws, and the largest R-hat.

    The first quantity is a count. If it seldom leaves one value, few excursions fix its
    probabilities well. So it is credited with the draws of a fair coin that would err as much.
    """
    watched = np.nan_to_num(watched)
    effective, excess = effective_draws(watched), r_hat(watched) - 1
    if variance := watched[0].var():
        credit = max(1.0, _COIN_VARIANCE / variance)
        effective[0], excess[0] = effective[0] * credit, excess[0] / credit
    return float(effective.min()), float(1 + excess.max())
