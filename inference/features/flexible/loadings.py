"""The loadings, the offset and the columns' scales, given every row's scores.

All is in units of the noise. Column d's loadings have prior covariance c_d² SSᵀ, so one
eigendecomposition serves every column, whatever its c. The offset's prior is not of that form. So
the scores are centred, and the column's mean is taken as one more observation of the loadings.
"""

import numpy as np

_STEP = 1.5  # of a column's log scale, over the root of the number of its loadings


class Regression:
    """Of cells (N, D) over their `noise`, on scores (Q, N), with `weights` (N,).

    `root` (Q, Q) is S. `offset_sd` (D,) is zero if there is no offset.
    """

    def __init__(
        self,
        cells: np.ndarray,
        noise: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray,
        root: np.ndarray,
        offset_sd: np.ndarray,
    ) -> None:
        self.total, self.offset_sd = weights.sum(), offset_sd
        center = scores @ weights / self.total
        centered = scores - center[:, None]
        weighted = centered * weights
        values, vectors = np.linalg.eigh(root.T @ (weighted @ centered.T) @ root)
        self.values, self.basis = np.maximum(values, 0)[:, None], root @ vectors
        self.vectors = vectors
        self.pulls, self.center = self.basis.T @ (weighted @ cells) / noise, center @ self.basis
        self.means = weights @ cells / (self.total * noise)
        self.doubt = offset_sd**2 + 1 / self.total  # the variance of the means, given the loadings

    def log_evidence(self, scales: np.ndarray) -> np.ndarray:
        """Of each column, with its loadings and offset integrated out, less a constant."""
        growth = 1 + self.values * scales**2
        variances = scales**2 / growth
        shrunk, spread = variances * self.pulls, self.doubt + self.center**2 @ variances
        total = np.sum(shrunk * self.pulls - np.log(growth), axis=0)
        return (total - (self.means - self.center @ shrunk) ** 2 / spread - np.log(spread)) / 2

    def draw_log_scales(
        self, old: np.ndarray, base: np.ndarray, sd: float, rng: np.random.Generator
    ) -> np.ndarray:
        """A Metropolis step of each log c, under a normal prior. The scale is c times `base`."""
        step = _STEP * (0.5 + len(self.values) / 4) ** -0.5
        new = old + step * rng.standard_normal(len(old))
        before, after = (
            self.log_evidence(base * np.exp(each)) - (each / sd) ** 2 / 2 for each in (old, new)
        )
        return np.where(rng.standard_exponential(len(old)) > before - after, new, old)

    def draw(self, scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(Q + 1, D): the loadings and then the offset. A draw without the means is corrected."""
        variances = 1 / (self.values + scales**-2)
        noise = rng.standard_normal((len(variances) + 2, len(scales)))
        # Turned, so that the draw does not depend on which eigenvectors rounding error chose.
        rotated = variances * self.pulls + np.sqrt(variances) * (self.vectors.T @ noise[2:])
        miss = self.means - self.center @ rotated - np.sqrt(self.doubt) * noise[0]
        spread = self.doubt + self.center**2 @ variances
        rotated += variances * self.center[:, None] * (miss / spread)
        share = self.offset_sd**2 / self.doubt
        offset = share * (self.means - self.center @ rotated)
        return np.vstack([self.basis @ rotated, offset + np.sqrt(share / self.total) * noise[1]])
