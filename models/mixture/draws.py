"""Posterior draws of a mixture, as the sampler leaves them: unaligned, and of varying size."""

from typing import NamedTuple

import numpy as np

from ..families.gaussian.covariance import Covariance


class MixtureDraws(NamedTuple):
    """The components of every draw, one after another, in the data's units.

    Draw d of chain c, with s = c x draws + d, owns components `starts[s]:starts[s + 1]`, whose
    weights sum to 1. Components that hold no row are included, drawn from the prior (under an
    infinite process, one of them stands for all the rest). So the plain average of the draws'
    densities is the predictive density, the chance of a new cluster included.
    """

    sizes: np.ndarray  # (chains, draws): the number of components stored
    weights: np.ndarray  # (components,)
    means: np.ndarray  # (components, D)
    factors: np.ndarray  # (components, packed width); a shared factor is repeated
    held: np.ndarray | None  # (components,): rows held, copies counted; None if not sampled
    tails: np.ndarray  # (chains, draws): Student-t degrees of freedom, infinite for Gaussians
    covariance: Covariance
    fixed: bool  # whether the number of components was given

    @property
    def starts(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.sizes)]
