"""What the search needs of a table of intervals: the best loadings given Z, by Newton's method."""

import numpy as np

from ...chain import checkpoint
from ...numerics.jit import kernel
from ...numerics.streams import Stream
from .. import draw
from ..links.cells import latent_errors
from ..links.intervals import IntervalSampler
from ..moves.scales import Scales, draw_scales
from ..sampler import FeatureSampler
from ..state import FeatureState
from .explore import Limits, search

_SETTLING = 40  # draws, in which the shapes follow the features that have been found
_NOISE = 0.05, 3.0  # the bounds on a rating's noise, while it stands in for the scale of its gaps
_LEAST_INFORMATION = 0.3  # the share of an exact column's that a step of the noise allows for


def search_intervals(
    sampler: IntervalSampler, rng: np.random.Generator, stream: Stream, limits: Limits | None = None
) -> bool:
    """Search under fixed shapes. If there are any, let them settle, and search again."""
    state, columns, link = sampler.state, sampler.columns, sampler.link
    ratings = columns.ordered & columns.learns_noise & sampler.cells.shaped
    own, values = sampler.scales.of_column[ratings], sampler.scales.values
    lower, upper = sampler.scales.lower.copy(), sampler.scales.upper.copy()
    lower[own], upper[own] = _NOISE
    scales = sampler.scales._replace(lower=lower, upper=upper)
    if not state.z.any():
        sampler.shape[:] = link.links.guess_shape(link.x)
    for again in range(2 if len(sampler.shape) else 1):
        for _ in range(_SETTLING * again):
            checkpoint()
            sampler.draw(rng, stream)
        sampler.recount()
        fixed, stretch = values[own], np.ones(len(ratings))
        fitter = Fitter(state, scales, sampler.moves, sampler.prior, sampler.threads)
        fitter.cells = sampler.cells
        ended = search(fitter, rng, stream, limits)
        stretch[ratings], values[own] = fixed / values[own], fixed
        state.loadings[:] *= stretch
        sampler.shape += np.log(stretch)[columns.owner]
        sampler.recount()
        if not ended:
            break
    return bool(ended)


class Fitter(FeatureSampler):
    """A sampler's methods as the search uses them. Its `x` holds the latent cells' means."""

    _fresh = True

    def recount(self) -> None:
        super().recount()
        self._fresh = True

    def sweep(self, mode: int, stream: Stream) -> None:
        IntervalSampler.flip(self, mode, stream)  # type: ignore[arg-type]

    def draw_parameters(self, greedy: bool, stream: Stream) -> tuple[float, float]:
        """A step towards the mode. The rest of log p(X | Z) is by Laplace's approximation."""
        state, scales, slots = self.state, self.scales, self.state.counts.nonzero()[0]
        design = np.ones((len(state.z), len(slots)))
        design[:, : len(slots) - (state.counts[-1] > 0)] = state.z[
            :, slots[slots < state.z.shape[1]]
        ]
        assert self.cells
        if self._fresh:  # the loadings are another Z's
            draw.draw_parameters(self._state, self._scales, True, stream)
        for _ in range(3 if self._fresh else 1):
            checkpoint()
            _, mean, variance = latent_errors(state, self.cells)
            inverse_ratios = (state.noise / state.spread[slots]).T
            precision = _precisions(design, 1 - variance, inverse_ratios**2)
            slope = mean @ design - inverse_ratios * (state.loadings[slots] / state.spread[slots]).T
            step = np.linalg.solve(precision, slope[..., None])[..., 0]
            state.loadings[slots] += step.T * state.noise
            _fit_scales(self._state, self._scales, _errors(state, scales, mean, variance), stream)
        self._fresh = False
        log_likelihood, mean, _ = latent_errors(state, self.cells)
        state.x[:] = design @ state.loadings[slots] + mean.T * state.noise
        penalty = np.linalg.slogdet(precision)[1].sum() - 2 * np.log(inverse_ratios).sum()
        penalty += np.sum((state.loadings[slots] / state.spread[slots]) ** 2)
        return log_likelihood, -penalty / 2


def _precisions(design: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(D, K, K): ZᵀWZ + Λ for each column, with pivots that stay above rounding error."""
    size = design.shape[1]
    result = np.empty((len(weights), size, size))
    for k in range(size):
        held = design[:, k].nonzero()[0]
        result[:, k] = weights[:, held] @ design[held]
        result[:, k, k] += np.maximum(prior[:, k], 1e-11 * result[:, k, k])
    return result


def _errors(
    state: FeatureState, scales: Scales, mean: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Each column's expected squared errors, pushed further where EM's step would be short."""
    seen = np.maximum(scales.observed, 1)
    ratio = np.maximum(1 + np.sum(mean**2 + variance - 1, axis=1) / seen, 0)
    information = np.maximum(np.sum((1 - variance) ** 2, axis=1) / seen, _LEAST_INFORMATION)
    return seen * state.noise**2 * ratio * np.clip(ratio, 0.5, 2) ** (1 / information - 1)


@kernel
def _fit_scales(state: FeatureState, scales: Scales, errors: np.ndarray, stream: Stream) -> None:
    draw_scales(state, scales, errors, True, stream.rng)
