"""Metropolis steps of each latent column's shape and scale, with its latent cells integrated out.

Given the latent cells, a cut could move no further than the nearest of them.
"""

from typing import NamedTuple

import numpy as np

from ....models.features.links import Links, Ordered
from ..moves.scales import Scales
from ..state import FeatureState


class ColumnProposal(NamedTuple):
    """A change to every column at once. Given Z, each is accepted or not on its own.

    `stretch` multiplies a column's loadings, and its noise if that is its own to change.
    `log_ratio` is that of the priors, with the Jacobian.
    """

    shape: np.ndarray
    stretch: np.ndarray
    noise: np.ndarray
    log_ratio: np.ndarray

    def applied(self, state: FeatureState) -> FeatureState:
        return state._replace(loadings=state.loadings * self.stretch, noise=self.noise)


class ColumnMoves:
    """`owner` has the column of each shape. The gaps of a rating stretch with its loadings."""

    def __init__(self, links: Links, x: np.ndarray, scales: Scales, rows: int) -> None:
        by_column, self.rows = links.by_column, rows
        self.owner = np.repeat(np.arange(len(by_column)), [link.size for link in by_column])
        self.ordered = np.array([isinstance(link, Ordered) for link in by_column])
        alone = np.bincount(scales.of_column + 1)[scales.of_column + 1] == 1
        self.learns_noise = alone & (scales.of_column >= 0)
        self.noisy = self.learns_noise & ~self.ordered
        # About a posterior standard deviation: a gap is known from the cells that fall in it.
        self.steps = np.full(links.size, 3 * rows**-0.5)
        for link, own, part in links:
            if isinstance(link, Ordered):
                sizes = np.sum(x[:, own.start, None] == np.arange(1, link.size + 1), axis=0)
                self.steps[part] = ((1 + sizes * rows / len(x)) * link.size) ** -0.5

    def propose(
        self,
        state: FeatureState,
        scales: Scales,
        shape: np.ndarray,
        slots: np.ndarray,
        stretching: bool,
        rng: np.random.Generator,
    ) -> ColumnProposal:
        """A step of the scales, or else of the shapes. The loadings of `slots` have a prior.

        The steps' lengths vary widely, as columns do in how much they say.
        """
        columns, owner = len(state.noise), self.owner
        lengths = np.exp(rng.uniform(-0.3, 1.5, columns))
        step = stretching * lengths * rng.standard_normal(columns) * self.rows**-0.5 * 1.5
        if stretching:
            new = shape + (step * self.ordered)[owner]
        else:
            new = shape + lengths[owner] * self.steps * rng.standard_normal(len(shape))
        log_ratio = np.bincount(owner, shape**2 - new**2, columns) / 2
        # A loading whose prior stretches with the noise keeps its prior density.
        free = step * ~(scales.tied[slots, None] & self.noisy)
        white = state.loadings[slots] / state.spread[slots]
        log_ratio = log_ratio + np.sum(free - np.expm1(2 * free) * white**2 / 2, axis=0)
        stretch, own = np.exp(step), scales.of_column[self.noisy]
        values = scales.values[own] * stretch[self.noisy]
        inside = (scales.lower[own] < values) & (values < scales.upper[own])
        log_ratio[self.noisy] += np.where(inside, -scales.tail[own] * step[self.noisy], -np.inf)
        return ColumnProposal(new, stretch, state.noise * stretch**self.noisy, log_ratio)

    def decide(
        self,
        state: FeatureState,
        scales: Scales,
        shape: np.ndarray,
        proposal: ColumnProposal,
        gains: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Accept, in place, given each column's gain in log-likelihood. Returns which were."""
        taken = -rng.standard_exponential(len(gains)) < gains + proposal.log_ratio
        stretch = proposal.stretch**taken
        np.copyto(shape, proposal.shape, where=taken[self.owner])
        scales.values[scales.of_column[self.noisy]] *= stretch[self.noisy]
        state.loadings[:] *= stretch
        state.noise[:] *= stretch**self.noisy
        state.spread[scales.tied] *= stretch**self.noisy
        return taken
