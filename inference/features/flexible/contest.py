"""The search of both models on a sample of rows, which starts a chain in the one with more mass.

On all but the smallest tables the jump between them is never accepted, so this decides.
"""

from typing import TYPE_CHECKING

import numpy as np

from ...chain import checkpoint
from ..links.intervals import IntervalSampler
from ..search.explore import SAMPLE_ROWS, Found, Limits, resume
from .growth import grow
from .mass import extend, log_mass
from .search import start_flexible

if TYPE_CHECKING:
    from ..chain import FeatureChain

_FIRST_LOOK = 1e9  # the plain search's work, about a fifth of a second, before it must be near
_NEAR = 0.15  # nats a row
# Where neither has a factor, the plain model has the benefit of the doubt: its draws are cheaper.
_DOUBT = 0.05  # nats a row
# Uneven loadings alone change no answer. So unless its features have multiplied, the plain model is
# credited with a modest gain from the columns' scales.
_CREDIT = 2.0  # nats a column, at most
_WILD_WEIGHT = 1e-3  # a row that the flexible model all but ignores needs a feature in the plain
_STEADYING = 3  # draws from a mode to a typical point, and between two estimates of its mass
_CELLS = 20_000  # a smaller table's mass is estimated several times, as it is cheap and uncertain
_MOST_ESTIMATES = 6


def search_both(chain: "FeatureChain") -> None:
    """Move a chain that may be flexible to the best mode of either model."""
    rng, stream, length = chain.rng, chain.stream, len(chain.sampler.state.x)
    rows = np.sort(rng.permutation(length)[:SAMPLE_ROWS])
    trial = chain.of_rows(rows)
    ended: Found | bool | None = None
    assert chain.flexible
    assert trial.flexible
    flexible = start_flexible(trial.flexible, rng, stream)
    if flexible and chain.flexible.prior.tails.chance < 1:
        rival = chain.of_rows(rows)
        gain, ended = _search_plain(rival, trial)
        flexible = gain < 0
        if not flexible and len(rows) == length:
            chain.read(rival.write())
    if flexible:
        grow(trial.flexible, rng, stream)
        values = trial.write()
        if len(rows) < length:
            _copy_shape(trial, chain)
            values |= extend(trial.flexible, chain.flexible, rng)
        chain.read(values)
    else:
        chain.flexible.clear()
    chain.sampler.recount()
    if flexible or (ended and len(rows) == length):
        return
    if isinstance(ended, Found):
        resume(chain.sampler, ended)
    else:
        chain.search_plain()


def _search_plain(
    chain: "FeatureChain", other: "FeatureChain"
) -> tuple[float, Found | bool | None]:
    """How much more log mass the plain search finds than `other` has, and whether it ended.

    Where the plain model fits badly it would add features without end. So it goes on past a first
    look only if it is then near, and never to far more features than the table has directions.
    """
    assert other.flexible
    state, size = chain.sampler.state, len(other.flexible.scores) - 1
    bar = _mass(other) - _DOUBT * len(state.x) * (not len(other.flexible.factor_ratios))
    state.z[:] = other.sampler.state.z
    wild = np.flatnonzero(other.flexible.weights < _WILD_WEIGHT)
    for n, k in zip(wild, np.flatnonzero(~state.z.any(axis=0)), strict=False):
        state.z[n, k] = 1
    _copy_shape(other, chain)
    for limits in (Limits(_FIRST_LOOK, size + 3), Limits(features=2 * size + 8)):
        chain.sampler.recount()
        ended = chain.search_plain(limits)
        few = np.count_nonzero(state.counts[:-1]) <= size
        gain = _mass(chain, few * _CREDIT * state.x.shape[1]) - bar
        if ended or not -_NEAR * len(state.x) < gain < 0:
            break
    return gain, ended


def _mass(chain: "FeatureChain", credit: float = 0.0) -> float:
    assert chain.flexible
    sampler, masses = chain.flexible if chain.flexible.tails else chain.sampler, []
    for _ in range(min(1 + _CELLS // chain.sampler.state.x.size, _MOST_ESTIMATES)):
        for _ in range(_STEADYING):
            checkpoint()
            sampler.draw(chain.rng, chain.stream)
        masses.append(log_mass(chain.flexible, chain.rng, credit))
    return float(np.mean(masses))


def _copy_shape(source: "FeatureChain", target: "FeatureChain") -> None:
    if isinstance(source.sampler, IntervalSampler) and isinstance(target.sampler, IntervalSampler):
        target.sampler.shape[:] = source.sampler.shape
        target.sampler.recount()
