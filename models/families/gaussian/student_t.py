"""Student-t components: Gaussian ones, with a scale of its own for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy import sparse

from ...core import as_floats
from ...spec import Gamma, LogNormal, Matcher, declare
from ..base import Arrays, Described
from .family import Gaussian


@dataclass(frozen=True, kw_only=True)
class StudentT(Gaussian):
    """The components share their degrees of freedom, `tails`. `factors` are of scale matrices."""

    tails: Any = None

    @property
    def parameters(self) -> dict[str, int]:
        return super().parameters | {"tails": 1}

    def declare(self, slots: Any) -> dict[str, Any]:
        declared = super().declare(slots)
        return declared | {"tails": as_floats(declare(self.prefix + "tails", self.tails))[None]}

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        tails = matcher.learn(self.prefix + "tails", parameters["tails"], Gamma, LogNormal)
        return replace(super().recover(matcher, parameters), tails=tails)

    def log_standard(self, distances: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
        nu = parameters["tails"][0]
        terms = pt.gammaln((nu + cells) / 2) - pt.gammaln(nu / 2) - cells / 2 * pt.log(nu * np.pi)
        terms -= (nu + cells) / 2 * pt.log1p(distances / nu)
        return check_parameters(terms, nu > 0, msg="tails > 0")

    def log_cdf(self, z: Any, distances: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
        nu = parameters["tails"][0]
        spread = pt.sqrt((nu + distances) / (nu + cells))
        return pm.logcdf(pm.StudentT.dist(nu + cells), z / spread)

    def _draw_standard(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> Any:
        noise, nu = super()._draw_standard(rng, which, parts), parts["tails"][which]
        # With almost no degrees of freedom, the draw can underflow.
        return noise * np.sqrt(nu / np.maximum(rng.chisquare(nu), 1e-200))[:, None]

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        tails = parts["tails"][pooling.indices[pooling.indptr[:-1:count]]]
        return super().describe(parts, pooling, count) | {"tails": ((), tails)}

    def contour(self, prob: float, parts: Arrays) -> float:
        nu = np.median(parts["tails"])
        return nu * np.expm1(super().contour(prob, parts) / nu)
