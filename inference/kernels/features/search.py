"""The warm-up search for the mode. It is greedy, so its draws are never kept.

Single flips get stuck in recodings of the true features: a complement, two features in one
column, one in two, or half-sums of three. The search proposes a change of whole columns, climbs
from there, and keeps the result if it raises the posterior with the loadings integrated out.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ..streams import Stream
from . import proposals
from .plan import CLIMB
from .prior import STICKS, log_list_prior
from .sampler import Chain, Sampler
from .start import Start
from .state import new_state

_SUBSAMPLE = 4000
_CLIMBS = 12
_WORK = 6e10  # rows x columns x features, summed over sweeps: about ten seconds
_SCALE_COST = 1.5  # nats that a scale of its own costs a feature, which its mode leaves out


class Mode(NamedTuple):
    """A local mode: Z (rows, K), the loadings with the offset last, and their scales."""

    score: float
    z: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    values: np.ndarray


def search(sampler: Sampler, rng: np.random.Generator, stream: Stream) -> None:
    """Move the sampler's state to the best mode that can be found from it."""
    state = sampler.state
    whole = _Climber(sampler, rng, stream)
    if len(state.x) <= _SUBSAMPLE:
        best = whole.explore(whole.current())
    else:
        rows = np.sort(rng.choice(len(state.x), _SUBSAMPLE, replace=False))
        part = _Climber(_of_rows(sampler, rows), rng, stream)
        best = whole.extend(part.explore(part.current()), rows)
    whole.install(best)


def _of_rows(sampler: Sampler, rows: np.ndarray) -> Sampler:
    state = sampler.state
    x = np.where(state.seen[rows], state.x[rows], np.nan) if len(state.seen) else state.x[rows]
    observed = np.sum(~np.isnan(x), axis=0).astype(float)
    part = new_state(x, state.z.shape[1], bool(state.counts[-1]))
    part.z[:] = state.z[rows]
    scales = sampler.scales._replace(values=sampler.scales.values.copy(), observed=observed)
    return Sampler(Chain(part, scales, sampler.moves), sampler.prior._replace(rows=len(rows)), None)


class _Climber:
    """Uses a sampler's state as its workspace."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator, stream: Stream) -> None:
        self.sampler, self.state, self.rng, self.stream = sampler, sampler.state, rng, stream
        self.capacity = self.state.z.shape[1]
        self.offset = bool(self.state.counts[-1])
        self.work = 0.0
        self.unmix_at = 6  # features: while births keep succeeding, they may be piling up blends
        self.cells = self.state.x.size + 15 * len(self.state.gap_columns)  # gaps are dearer

    def current(self) -> Mode:
        z = self.state.z
        return self.climb(z[:, z.any(axis=0)], self.sampler.scales.values.copy())

    def explore(self, best: Mode) -> Mode:
        """Try proposals until a good many in a row have failed."""
        failures = 0
        while self.work < _WORK:
            for z in self._candidates(best):
                failures += 1
                if z is not None and z.shape[1] <= self.capacity:
                    mode = self.climb(z, best.values, best.score)
                    if mode.score > best.score + 0.01:
                        failures *= mode.score < best.score + 3
                        best = mode
                        break
                if failures > 30 + 10 * best.z.shape[1] or self.work > _WORK:
                    return best
        return best

    def extend(self, found: Mode, rows: np.ndarray) -> Mode:
        """Carry a subsample's mode to all the rows, and add the features that it was blind to."""
        state = self.state
        start = Start.of(found.loadings, found.noise, found.z.mean(axis=0)).guess(state.x)
        start[rows] = found.z
        self.install(found._replace(z=start))
        self.sampler.sweep(CLIMB, self.stream)
        best, failures = self.current(), 0
        while failures < 3 and best.z.shape[1] < self.capacity:
            worst = np.argsort(self._errors(best))[-_SUBSAMPLE // 4 :]
            left = self._residuals(best, worst)
            seed = left[-1 - failures - self.rng.integers(10)]
            new = np.zeros(len(state.x), bool)
            new[worst] = proposals.followers(left, seed)
            mode = self.climb(np.c_[best.z, new], best.values, best.score)
            best, failures = (mode, 0) if mode.score > best.score + 3 else (best, failures + 1)
        return best

    def install(self, mode: Mode) -> None:
        state, size = self.state, mode.z.shape[1]
        state.z[:, :size], state.z[:, size:] = mode.z, 0
        state.loadings[:size], state.loadings[-1] = mode.loadings[:-1], mode.loadings[-1]
        self.sampler.scales.values[:] = mode.values
        self.sampler.recount()
        if self.sampler.prior.kind == STICKS and size:
            frequency = state.counts[:size] / (len(state.x) + 1)
            sticks = self.sampler.prior.log_frequency
            sticks[:size] = np.log(frequency)
            gaps = self.rng.exponential(1 / self.sampler.prior.alpha, len(sticks) - size)
            sticks[size:] = -math.log(len(state.x) + 1) - np.cumsum(gaps)

    def climb(self, z: np.ndarray, values: np.ndarray, rival: float = -math.inf) -> Mode:
        """Alternate between the best loadings and the best rows, while `rival` is within reach."""
        sampler, state, stream = self.sampler, self.state, self.stream
        state.z[:, : z.shape[1]], state.z[:, z.shape[1] :] = z, 0
        sampler.scales.values[:] = values
        sampler.recount()
        score = -math.inf
        for step in range(_CLIMBS):
            if step:
                sampler.sweep(CLIMB, stream)
            self.work += self.cells * (z.shape[1] + 10)
            score, previous = self._fit(), score
            gain = score - previous
            if gain < 0.01 or (step > 1 and score + 4 * gain < rival):
                break
        occupied = np.flatnonzero(state.counts[:-1])
        values, of_slot = sampler.scales.values.copy(), sampler.scales.of_slot
        values[of_slot[: len(occupied)]] = values[of_slot[occupied]]
        loadings = state.loadings[np.r_[occupied, -1]]
        return Mode(score, state.z[:, occupied] == 1, loadings, state.noise.copy(), values)

    def _fit(self) -> float:
        """Put the loadings and scales at their modes, and return the log posterior of Z."""
        sampler, state, scales = self.sampler, self.state, self.sampler.scales
        for _ in range(2):
            score = sum(sampler.draw_parameters(True, self.stream))
        used = sorted(set(scales.of_slot[state.counts > 0].tolist()) - {-1})
        score -= scales.tail[used] @ np.log(scales.values[used] / scales.lower[used])
        return score - _SCALE_COST * len(used) + log_list_prior(sampler.prior, state.counts)

    def _residuals(self, mode: Mode, rows: np.ndarray | slice) -> np.ndarray:
        left = self.state.x[rows] - mode.loadings[-1] - mode.z[rows] @ mode.loadings[:-1]
        return left * (self.state.seen[rows] if len(self.state.seen) else 1) / mode.noise

    def _errors(self, mode: Mode) -> np.ndarray:
        starts = range(0, len(mode.z), _SUBSAMPLE)
        blocks = (self._residuals(mode, slice(start, start + _SUBSAMPLE)) for start in starts)
        return np.concatenate([np.vecdot(left, left) for left in blocks])

    def _candidates(self, mode: Mode) -> Iterator[np.ndarray | None]:
        """An endless run of changed copies of Z. Births come first, as they pay most often."""
        rng = self.rng
        # Proposals amplify rounding error, so on a grid they do not depend on the data's units.
        white = mode.loadings[:-1] / mode.noise, self._residuals(mode, slice(None))
        loadings, left = (np.round(each * 1024) / 1024 for each in white)
        view = proposals.View(mode.z, loadings, left, self.offset, self.capacity - len(loadings))
        if len(loadings) >= self.unmix_at:
            self.unmix_at = len(loadings) + 1 + len(loadings) // 8
            yield proposals.unmix_all(view, rng)
        for attempt in count():
            if (attempt == 0 and rng.random() < 0.7) or not mode.z.shape[1]:
                yield proposals.birth(view, rng)
            elif attempt % 25 == 5:
                yield proposals.unmix(view, rng)
            else:
                yield proposals.ALL[rng.integers(len(proposals.ALL))](view, rng)
