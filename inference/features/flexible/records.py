"""What a fit keeps of a flexible draw, and the form in which it describes one.

A factor's scores can take in any multiple of a feature's strengths, if the feature's loadings give
up as much of the factor's. Only the priors choose the multiple, and on a wide table that of the
loadings outvotes that of the scores, and leaves part of a feature in a factor. So a fit *describes*
each draw with the multiple drawn by the scores' prior alone. It predicts from the draw as it is.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ....models.features.spec import FeatureSpec
from ...draws import Arrays, spacing

_KEPT_SCORES = 5_000_000  # numbers a chain, which is 20 MB
_FEWEST_SCORED = 5  # draws a chain
_USUAL_FEATURES = 8
_RIDGE = 0.1  # in rows: it keeps features with the same holders from dividing a factor wildly


def scored_every(spec: FeatureSpec, draws: int, every: int) -> int:
    """The spacing of the flexible draws whose factors and rows' scores a fit keeps."""
    scores = _USUAL_FEATURES + (spec.flexible.slots if spec.flexible else 0)
    number = max(_KEPT_SCORES // (scores * (len(spec.x) + 2 * spec.x.shape[1])), _FEWEST_SCORED)
    return max(every, spacing(draws, number))


@dataclass(frozen=True)
class FlexibleRecord:
    """What a flexible draw has beyond a plain one. Only a *scored* one keeps the last six."""

    tails: float
    intensity: np.ndarray  # (K,)
    n_factors: int
    column_scales: Any = None  # (D,)
    factor_loadings: Any = None  # (M, D)
    strengths: Any = None  # (K, N)
    factor_scores: Any = None  # (M, N)
    row_weights: Any = None  # (N,)
    shift: Any = None  # (K + 1, D): what describing it added to the loadings and the offset

    @classmethod
    def of(cls, spec: FeatureSpec, values: Arrays) -> Self | None:
        """From the values of the PyMC model. None if the draw is plain."""
        if not (spec.flexible and values["tails"]):
            return None
        used, present = values["z"].any(axis=0), np.flatnonzero(values.get("factor_ratio", ()))
        return cls(
            float(values["tails"]),
            values["intensity"][used] + spec.flexible.fixed_intensity,
            len(present),
            np.exp(values["log_column_scale"]),
            values.get("factor_loadings", values["loadings"])[present],
            (values["z"] + values["deviations"]).T[used],
            values.get("factor_scores", values["deviations"]).T[present],
            values["row_weights"],
        )

    def _regress(self, offset: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the factors' scores on the strengths: the design, a root of its inverse gram, and
        the coefficients."""
        design = np.vstack([self.strengths, np.full(len(self.row_weights), float(offset))])
        weighted = design * self.row_weights
        root = np.linalg.inv(np.linalg.cholesky(weighted @ design.T + _RIDGE * np.eye(len(design))))
        return design, root.T, root.T @ root @ (weighted @ self.factor_scores.T)

    def described(self, offset: bool) -> Self:
        """With its `shift`. The random numbers come from the draw itself, so any route agrees."""
        _, root, multiples = self._regress(offset)
        rng = np.random.default_rng(self.row_weights[:1].view(np.uint64))
        multiples += root @ rng.standard_normal(multiples.shape)
        multiples[-1] *= offset
        return replace(self, shift=multiples @ self.factor_loadings)

    def standard_factors(self, offset: bool) -> Self:
        """With factors whose scores are uncorrelated with the strengths and with each other."""
        design, _, multiples = self._regress(offset)
        scores = self.factor_scores - multiples.T @ design
        rows = max(len(self.row_weights) - len(design), 1)
        values, vectors = np.linalg.eigh(scores * self.row_weights @ scores.T / rows)
        lengths = np.sqrt(np.maximum(values, 1e-12))[:, None]
        loadings, scores = (
            lengths * (vectors.T @ self.factor_loadings),
            vectors.T @ scores / lengths,
        )
        return replace(self, factor_loadings=loadings, factor_scores=scores)

    def kept(self, scored: bool) -> Self:
        if not scored:
            return type(self)(self.tails, self.intensity, self.n_factors)
        names = "strengths", "factor_scores", "row_weights"
        return replace(self, **{name: getattr(self, name).astype(np.float32) for name in names})
