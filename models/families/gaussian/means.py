"""Priors on the components' means. A slot whose weight is zero holds the prior's centre."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob

from ...core import CoreRV, as_floats, make_rv
from ..product import as_weights, slots_in_use
from .covariance import Covariance
from .factors import StructuredRV


class ConjugateMeansRV(StructuredRV):
    name = "thali_conjugate_means"
    signature = "(d),(),(j,p),(k)->(k,d)"
    _print_name = ("ConjugateMeans", r"\operatorname{ConjugateMeans}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        center, precision, factors, weights = parameters
        noise = rng.normal(size=(len(weights), self.columns)) * (weights > 0)[:, None]
        return center + self.covariance.times(factors, noise) / np.sqrt(precision)


class ConjugateMeans(pm.Distribution):
    """Means that are normal about a centre, each with its component's covariance over κ.

    Parameters
    ----------
    center : vector of length D
    precision : float
        κ: the number of rows that the prior is worth.
    factors : matrix
        The packed factors of the covariances, as from `InverseWishartFactors`.
    weights : vector or int
        The mixture's weights, where some may be zero; or the number of components.
    covariance : str or Covariance
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        center: Any,
        precision: Any,
        factors: Any,
        weights: Any,
        covariance: Any = "full",
        **options: Any,
    ) -> Any:
        columns = pt.get_vector_length(as_floats(center))
        op = ConjugateMeansRV(covariance=Covariance(covariance), columns=columns)
        return make_rv(op, [center, precision, factors, as_weights(weights)], **options)


class IndependentMeansRV(CoreRV):
    name = "thali_independent_means"
    signature = "(d),(d),(k)->(k,d)"
    _print_name = ("IndependentMeans", r"\operatorname{IndependentMeans}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        center, sd, weights = parameters
        return center + sd * rng.normal(size=(len(weights), len(center))) * (weights > 0)[:, None]


class IndependentMeans(pm.Distribution):
    """Means that are normal about a centre, whatever the covariances.

    Parameters
    ----------
    center : vector of length D
    sd : float or vector of length D
    weights : vector or int
        The mixture's weights, where some may be zero; or the number of components.
    """

    @classmethod
    def dist(cls, center: Any, sd: Any, weights: Any, **options: Any) -> Any:  # type: ignore[override]
        sd = as_floats(sd) + np.zeros(pt.get_vector_length(as_floats(center)))
        return make_rv(IndependentMeansRV(), [center, sd, as_weights(weights)], **options)


@_logprob.register(ConjugateMeansRV)
def _conjugate_logp(op: ConjugateMeansRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [means], (center, precision, factors, weights) = values, inputs[2:]
    precision = precision[..., None]
    distances = op.distances(factors, (means - center[..., None, :])[..., None, :])[..., 0]
    logp = (op.columns * pt.log(precision / (2 * np.pi)) - precision * distances) / 2
    logp = pt.where(slots_in_use(weights), logp - op.log_det(factors), 0.0).sum(-1)
    return check_parameters(logp, precision > 0, msg="precision > 0")


@_logprob.register(IndependentMeansRV)
def _independent_logp(op: IndependentMeansRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [means], (center, sd, weights) = values, inputs[2:]
    logp = pm.logp(pm.Normal.dist(center[..., None, :], sd[..., None, :]), means).sum(-1)
    return pt.where(slots_in_use(weights), logp, 0.0).sum(-1)


@_support_point.register(ConjugateMeansRV)
@_support_point.register(IndependentMeansRV)
def _start(op: CoreRV, rv: Any, rng: Any, size: Any, center: Any, *_: Any) -> Any:
    return pt.zeros_like(rv) + center[..., None, :]
