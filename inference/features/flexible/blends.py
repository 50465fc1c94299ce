"""The part of each factor's loadings that is a blend of the features'.

Factor m's loadings are normal about Σₖ B_mk A_k, with standard deviation ρ_m, and B is normal. All
is in units of the columns' prior scales, in which this is a regression with D observations.
"""

import numpy as np

from ....models.features.flexible import BLEND_SD


class Blends:
    """Of `factors` (M, D) on `features` (K, D), with the factors' `ratios` ρ."""

    def __init__(self, features: np.ndarray, factors: np.ndarray, ratios: np.ndarray) -> None:
        values, self.vectors = np.linalg.eigh(features @ features.T)
        self.variances = 1 / (np.maximum(values, 0) / ratios[:, None] ** 2 + BLEND_SD**-2)
        self.pulls = factors @ features.T @ self.vectors / ratios[:, None] ** 2

    @property
    def log_evidence(self) -> float:
        """The factors' log prior with B integrated out, less what it is with no features."""
        return np.sum(self.pulls**2 * self.variances + np.log(self.variances / BLEND_SD**2)) / 2

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(self.pulls.shape) @ self.vectors
        return (self.pulls * self.variances + np.sqrt(self.variances) * noise) @ self.vectors.T
