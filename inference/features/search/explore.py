"""The warm-up search for the mode. It is greedy, so its draws are never kept.

Single flips get stuck in recodings of the true features: a complement, two features in one
column, one in two, or half-sums of three. The search proposes a change of whole columns, goes from
there to a mode, and keeps that if it scores higher: first by climbing, which is quick, and then, if
rows are in doubt, by the mode's mass.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ...chain import checkpoint
from ...numerics.streams import Stream
from ..moves.plan import CLIMB
from ..sampler import FeatureSampler
from ..state import new_state
from . import proposals
from .modes import Climber, Mode, Relaxer

SAMPLE_ROWS = 4000
_SAMPLES = SAMPLE_ROWS, 40_000  # rows, on the way to all of them
_WORST = 1000  # rows, among which a rare feature is sought
_WORK = 6e10  # rows x columns x features, summed over sweeps: about ten seconds
_DOUBT = 0.2  # nats a row by which a mode's mass may exceed the posterior of its best Z


class Limits(NamedTuple):
    """Where a stage of the search stops: at this much work, or with more than so many features."""

    work: float = _WORK
    features: float = math.inf


class Found(NamedTuple):
    """The mode of the first sample, and what scored it."""

    climber: Climber
    mode: Mode


def search(
    sampler: FeatureSampler, rng: np.random.Generator, stream: Stream, limits: Limits | None = None
) -> Found | None:
    """Move the sampler's state to the best mode that can be found from it.

    Given `limits`, it gives up as soon as it reaches one, and then returns None.
    """
    samples = _samples(len(sampler.state.x), rng)
    climber = Climber(_of_rows(sampler, samples[0]), rng, stream)
    best = _explore(climber, climber.current(), 10, limits or Limits())
    if not (limits and _is_past(limits, climber, best)):
        climber, best = _weigh(climber, best, 4, limits or Limits())
    ended = not (limits and _is_past(limits, climber, best))
    _carry(sampler, climber, best, samples[1:])
    return Found(climber, best) if ended else None


def resume(sampler: FeatureSampler, found: Found) -> None:
    """Go on to a longer table, from where the search of a sample of its rows ended."""
    _carry(sampler, *found, _samples(len(sampler.state.x), found.climber.rng)[1:])


def _samples(length: int, rng: np.random.Generator) -> list[np.ndarray]:
    order = rng.permutation(length)
    return [np.sort(order[:size]) for size in (*(x for x in _SAMPLES if x < length), length)]


def _carry(
    sampler: FeatureSampler, climber: Climber, best: Mode, samples: list[np.ndarray]
) -> None:
    rng, stream = climber.rng, climber.stream
    for rows in samples:
        climber = type(climber)(_of_rows(sampler, rows), rng, stream)
        best = _extend(climber, best)
        if len(rows) <= _SAMPLES[-1]:
            climber, best = _weigh(climber, best, 1, Limits())
    Climber(sampler, rng, stream).install(best)


def _is_past(limits: Limits, climber: Climber, best: Mode) -> bool:
    return climber.work > limits.work or best.z.shape[1] > limits.features


def _weigh(climber: Climber, best: Mode, patience: int, limits: Limits) -> tuple[Climber, Mode]:
    """Go on by mass, if rows are in doubt or a feature is found that climbing is blind to."""
    if isinstance(climber, Relaxer):
        return climber, _explore(climber, best, patience, limits)
    relaxer = Relaxer(climber.sampler, climber.rng, climber.stream)
    relaxed = relaxer.settle(best.z, best.values)
    if relaxed.score > best.score + _DOUBT * len(best.z) + relaxer.real_gain:
        return relaxer, _explore(relaxer, relaxed, patience, limits)
    view = _view(relaxer.sampler, relaxed)
    for _ in range(3 if view.room else 0):
        born = relaxer.settle(proposals.birth(view, relaxer.rng), relaxed.values, relaxed.score)
        if born.score > relaxed.score + relaxer.real_gain:
            return relaxer, _explore(relaxer, born, patience, limits)
    return climber, best


def _of_rows(sampler: FeatureSampler, rows: np.ndarray) -> FeatureSampler:
    state = sampler.state
    if len(rows) == len(state.x):
        return sampler
    x = state.rows(rows)
    observed = np.sum(~np.isnan(x), axis=0).astype(float)
    part = new_state(x, state.z.shape[1], bool(state.counts[-1]))
    part.z[:] = state.z[rows]
    scales = sampler.scales._replace(values=sampler.scales.values.copy(), observed=observed)
    result = type(sampler)(part, scales, sampler.moves, sampler.prior.over(len(rows)))
    result.cells = sampler.cells and sampler.cells.take(rows)
    return result


def _explore(climber: Climber, best: Mode, patience: int, limits: Limits) -> Mode:
    """Try proposals until a good many in a row have failed: `patience` for each feature."""
    capacity, failures, unmix_at = climber.state.z.shape[1], 0, 6
    while True:
        # While births keep succeeding, they may be piling up blends.
        unmix_first = (size := best.z.shape[1]) >= unmix_at
        unmix_at = size + 1 + size // 8 if unmix_first else unmix_at
        for z in _candidates(_view(climber.sampler, best), unmix_first, climber.rng):
            if failures > patience * (3 + size) or _is_past(limits, climber, best):
                return best
            checkpoint()
            failures += 1
            if z is not None and z.shape[1] <= capacity:
                mode = climber.settle(z, best.values, best.score)
                if mode.score > best.score + climber.least_gain:
                    failures *= mode.score < best.score + climber.real_gain
                    best = mode
                    break


def _candidates(
    view: proposals.View, unmix_first: bool, rng: np.random.Generator
) -> Iterator[np.ndarray | None]:
    """An endless run of changed copies of Z. Births come early, as they pay most often."""
    if unmix_first:
        yield proposals.unmix_all(view, rng)
    for attempt in count():
        if (attempt == 0 and rng.random() < 0.7) or not view.z.shape[1]:
            yield proposals.birth(view, rng)
        elif attempt % 25 == 5:
            yield proposals.unmix(view, rng)
        else:
            yield proposals.ALL[rng.integers(len(proposals.ALL))](view, rng)


def _view(sampler: FeatureSampler, mode: Mode) -> proposals.View:
    # Proposals amplify rounding error, so on a grid they do not depend on the data's units.
    white = mode.loadings[:-1] / mode.noise, mode.estimate.residuals(sampler, mode.z)
    loadings, left = (np.round(each * 1024) / 1024 for each in white)
    room = sampler.state.z.shape[1] - len(loadings)
    return proposals.View(mode.z, loadings, left, bool(sampler.state.counts[-1]), room)


def _extend(climber: Climber, found: Mode) -> Mode:
    """Carry the mode of a sample to more rows, and add the features that it was blind to."""
    state, sampler = climber.state, climber.sampler
    found.estimate.assign(sampler)
    climber.install(found._replace(z=state.z[:, : found.z.shape[1]].copy()))
    sampler.sweep(CLIMB, climber.stream)
    best, failures = climber.current(), 0
    while failures < 3 and best.z.shape[1] < state.z.shape[1]:
        worst = np.argsort(best.estimate.errors(sampler, best.z))[-_WORST:]
        left = best.estimate.residuals(sampler, best.z, worst)
        new = np.zeros(len(state.x), bool)
        new[worst] = proposals.followers(left, left[-1 - failures * climber.rng.integers(1, 7)])
        mode = climber.settle(np.c_[best.z, new], best.values, best.score)
        gained = mode.score > best.score + climber.real_gain
        best, failures = (mode, 0) if gained else (best, failures + 1)
    return best
