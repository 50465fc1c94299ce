"""Gaussian components whose means are linear in some predictors: a mixture of regressions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from scipy import sparse

from ...core import UnsupportedModelError, as_floats, make_rv
from ...data.design import Design
from ...spec import Gamma, Matcher, declare
from ..base import Arrays, Described
from ..product import as_weights, slots_in_use
from .covariance import Covariance
from .factors import StructuredRV
from .family import Gaussian

# Its density is flat near 0, so that slopes may be any number of times the residual spread.
COEFFICIENT_PRECISION = Gamma(1.0, 0.2)


class CoefficientsRV(StructuredRV):
    name = "thali_coefficients"
    signature = "(p),(),(j,q),(k),(d)->(k,p,d)"
    _print_name = ("Coefficients", r"\operatorname{Coefficients}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        units, precision, factors, weights, _ = parameters
        noise = rng.normal(size=(len(weights), len(units), self.columns))
        noise *= (weights > 0)[:, None, None] / units[:, None] / np.sqrt(precision)
        return self.covariance.times(factors[:, None], noise)


class Coefficients(pm.Distribution):
    """Each component's slopes, (K, P, D): normal about 0, with its covariance over λ x unit².

    Parameters
    ----------
    units : vector of length P
        A typical change in each predictor, such as its standard deviation.
    precision : float
        λ: the number of rows that the prior is worth.
    factors : matrix
        The packed factors of the covariances, as from `InverseWishartFactors`.
    weights : vector or int
        The mixture's weights, where some may be zero; or the number of components.
    columns : int
        D.
    covariance : str or Covariance
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        units: Any,
        precision: Any,
        factors: Any,
        weights: Any,
        columns: int,
        covariance: Any = "full",
        **options: Any,
    ) -> Any:
        op = CoefficientsRV(covariance=Covariance(covariance), columns=columns)
        given = [pt.atleast_1d(as_floats(units)), precision, factors, as_weights(weights)]
        return make_rv(op, [*given, np.zeros(columns)], **options)


@_logprob.register(CoefficientsRV)
def _logp(op: CoefficientsRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [slopes], (units, precision, factors, weights, _columns) = values, inputs[2:]
    precisions = (precision[..., None] * units**2)[..., None, :]
    terms = op.columns * pt.log(precisions / (2 * np.pi)) - precisions * op.distances(
        factors, slopes
    )
    logp = (terms / 2 - op.log_det(factors)[..., None]).sum(-1)
    logp = pt.where(slots_in_use(weights), logp, 0.0).sum(-1)
    return check_parameters(logp, precision > 0, msg="precision > 0")


_support_point.register(CoefficientsRV, lambda op, rv, *_: pt.zeros_like(rv))


@dataclass(frozen=True, kw_only=True)
class Regression(Gaussian):
    """A row's mean is `means` plus its terms of the `design` times `coefficients`.

    So `means` are those at the predictors' centre, and the covariances are of the residuals.
    `units` and `coefficient_precision` are the parameters of `Coefficients`.
    """

    design: Design = field(default_factory=Design)
    units: Any = None
    coefficient_precision: Any = None

    @property
    def given(self) -> tuple[int, ...]:
        return self.design.positions

    @property
    def parameters(self) -> dict[str, int]:
        return super().parameters | {"coefficients": 3}

    @property
    def dimensions(self) -> int:
        return len(self.columns) + len(self.design)

    def bytes_of_a_draw(self, components: int) -> int:
        return super().bytes_of_a_draw(components) + 8 * components * self.dimensions**2

    def moved(self, places: Mapping[int, int]) -> Self:
        return replace(self, design=self.design.moved(places))

    def without_prior(self) -> Self:
        return replace(super().without_prior(), design=self.design)

    def coords(self, names: list[Any]) -> dict[str, Any]:
        return super().coords(names) | {"predictor": list(self.design.names)}

    def declare(self, slots: Any) -> dict[str, Any]:
        declared = super().declare(slots)
        pm.modelcontext(None).add_coord("predictor", self.design.names)
        precision = declare("coefficient_precision", self.coefficient_precision)
        given = (
            self.units,
            precision,
            declared["factors"],
            slots,
            len(self.columns),
            self.covariance,
        )
        dims = ("component", "predictor", self.dim)
        return declared | {"coefficients": Coefficients("coefficients", *given, dims=dims)}

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        slopes = parameters["coefficients"]
        units, precision, factors, slots, _ = matcher.require(
            "coefficients", slopes, CoefficientsRV
        )
        if factors is not parameters["factors"] or slopes.owner.op.covariance != self.covariance:
            raise UnsupportedModelError(f"{slopes.name!r} has other covariances than the mixture")
        matcher.follow_slots(slots)
        precision = matcher.learn("coefficient_precision", precision, Gamma)
        found = super().recover(matcher, parameters)
        return replace(found, units=units, coefficient_precision=precision)

    def logp_given(self, cells: Any, given: Any, parameters: Mapping[str, Any]) -> Any:
        shifts = pt.tensordot(self.design.matrix(given), parameters["coefficients"], [[1], [1]])
        return self.logp(cells, {**parameters, "means": parameters["means"] + shifts})

    def at(self, given: np.ndarray, parts: Arrays) -> tuple[Gaussian, Arrays]:
        shifts = np.vecmat(self.design.matrix(given), parts["coefficients"])
        return self.recast(Gaussian), {
            "means": parts["means"] + shifts,
            "factors": parts["factors"],
        }

    def draw_given(
        self, rng: np.random.Generator, which: np.ndarray, parts: Arrays, given: np.ndarray
    ) -> np.ndarray:
        family, own = self.at(given, {name: each[which] for name, each in parts.items()})
        return family.draw_rows(rng, np.arange(len(which)), own)

    def marginal(self, kept: np.ndarray, parts: Arrays) -> tuple[Self, Arrays]:
        family, own = super().marginal(kept, parts)
        return family, {**own, "coefficients": parts["coefficients"][..., kept]}

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        slopes = parts["coefficients"]
        pooled = (pooling @ slopes.reshape(len(slopes), -1)).reshape(-1, count, *slopes.shape[1:])
        dims = ("cluster", "predictor", self.dim)
        return super().describe(parts, pooling, count) | {"coefficients": (dims, pooled)}
