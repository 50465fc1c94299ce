"""Two ways for the search to go from a proposed Z to a nearby mode, and to score it."""

import copy
import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from ...chain import checkpoint
from ...numerics.streams import Stream
from ..draw import FeatureMoves
from ..moves.plan import CLIMB, SAMPLE
from ..predict.estimate import Estimate
from ..prior import log_list_prior
from ..sampler import FeatureSampler

_CLIMBS = 12
_FITS = 100
_SCALE_COST = 1.5  # nats that a scale of its own costs a feature, which its mode leaves out


class Mode(NamedTuple):
    """A local mode: Z (rows, K), the loadings with the offset last, and their scales."""

    score: float
    z: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    values: np.ndarray

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.loadings, self.noise, self.z.mean(axis=0))


class Climber:
    """Scores a mode by the posterior of its best Z. That is its mass, if rows are in no doubt.

    It works in a sampler's state, and counts its `work` in rows x columns x features.
    """

    least_gain, real_gain = 0.01, 3.0  # in score: to be taken, and to be more than polish

    def __init__(self, sampler: FeatureSampler, rng: np.random.Generator, stream: Stream) -> None:
        self.sampler, self.state, self.rng, self.stream = sampler, sampler.state, rng, stream
        self.work = 0.0
        self._cells = self.state.x.size + 15 * len(self.state.gap_columns)  # gaps are dearer
        if sampler.cells:  # and so are intervals
            self._cells = 20 * self.state.x.size

    def current(self) -> Mode:
        z = self.state.z
        return self.settle(z[:, z.any(axis=0)], self.sampler.scales.values.copy())

    def settle(self, z: np.ndarray, values: np.ndarray, rival: float = -math.inf) -> Mode:
        """Start from Z and the scales' `values`, and go on while `rival` is within reach."""
        self.state.z[:, : z.shape[1]], self.state.z[:, z.shape[1] :] = z, 0
        self.sampler.scales.values[:] = values
        self.sampler.recount()
        score, state = self._improve(rival), self.state
        occupied = np.flatnonzero(state.counts[:-1])
        values, of_slot = self.sampler.scales.values.copy(), self.sampler.scales.of_slot
        values[of_slot[: len(occupied)]] = values[of_slot[occupied]]
        loadings = state.loadings[np.r_[occupied, -1]]
        return Mode(score, state.z[:, occupied] == 1, loadings, state.noise.copy(), values)

    def install(self, mode: Mode) -> None:
        state, size = self.state, mode.z.shape[1]
        state.z[:, :size], state.z[:, size:] = mode.z, 0
        state.loadings[:size], state.loadings[-1] = mode.loadings[:-1], mode.loadings[-1]
        self.sampler.scales.values[:] = mode.values
        self.sampler.recount()
        self.sampler.prior.follow(state.counts[:size], self.rng)

    def _improve(self, rival: float) -> float:
        """Alternate between the best loadings and the best rows."""
        score = sum(self._fit())
        for step in range(1, _CLIMBS):
            self._sweep(CLIMB)
            score, previous = sum(self._fit()), score
            gain = score - previous
            if gain < 0.01 or (step > 1 and score + 4 * gain < rival):
                break
        return score

    def _sweep(self, mode: int) -> None:
        checkpoint()
        self.work += self._cells * (np.count_nonzero(self.state.counts) + 10)
        self.sampler.sweep(mode, self.stream)

    def _fit(self) -> tuple[float, float]:
        """Put the loadings and scales at their modes.

        Returns their log-likelihood, and what must be added to give the log posterior of Z.
        """
        sampler, state, scales = self.sampler, self.state, self.sampler.scales
        log_likelihood = -math.inf
        # Twice, and on while the noise falls by leaps, as after a very long feature's birth.
        for _ in range(_FITS):
            checkpoint()
            previous = log_likelihood
            log_likelihood, rest = sampler.draw_parameters(True, self.stream)
            if not log_likelihood - previous > 0.1 * len(state.x):
                break
        used = sorted(set(scales.of_slot[state.counts > 0].tolist()) - {-1})
        rest -= scales.tail[used] @ np.log(scales.values[used] / scales.lower[used])
        rest += log_list_prior(sampler.prior.numbers, state.counts) - _SCALE_COST * len(used)
        return log_likelihood, rest


class Relaxer(Climber):
    """Scores a mode by its mass, with each row's features summed out, as in Chib's identity.

    A weak feature leaves its rows in doubt. No one Z then has much probability, and the best Z is
    one without that feature. So rows are drawn here, not climbed: this is stochastic EM.
    """

    least_gain, real_gain = 3.0, 10.0  # its scores are noisy

    def __init__(self, sampler: FeatureSampler, rng: np.random.Generator, stream: Stream) -> None:
        # Only the sweep is wanted, and with frequencies that follow the columns.
        prior, moves = copy.copy(sampler.prior), FeatureMoves(uncollapsed=True, pair_flips=True)
        prior.numbers = prior.numbers._replace(keeps_frequencies=False)
        own = type(sampler)(sampler.state, sampler.scales, moves, prior, sampler.threads)
        own.cells = sampler.cells
        super().__init__(own, rng, stream)

    def _improve(self, rival: float) -> float:
        score = -math.inf
        for sweeps in (12, 16, 32, 64):
            for _ in range(sweeps):
                self.sampler.draw_parameters(True, self.stream)
                self._sweep(SAMPLE)
            score, previous = self._mass(), score
            gain = min(score - previous, 0.01 * len(self.state.x) + 20)
            if gain < self.least_gain or score + 3 * gain < rival:
                break
        return score

    def _mass(self) -> float:
        state, (_, rest) = self.state, self._fit()
        shares, rows = state.counts[:-1] / len(state.x), len(state.x)
        self.work += 20 * self._cells * (np.count_nonzero(shares) + 10)
        summed = Estimate(state.loadings, state.noise, shares).log_likelihood(self.sampler)
        return summed + rest + rows * np.sum(entr(shares) + entr(1 - shares))
