"""Priors on covariances, as distributions of their packed Cholesky factors.

Both follow Bartlett's decomposition. A spherical covariance behaves as one variance with D times
the degrees of freedom.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.tensor.random.op import RandomVariable
from scipy import linalg, special

from ...core import CoreRV, as_floats, make_rv
from ...spec import Learned
from ..product import as_weights, slots_in_use
from .covariance import Covariance


class StructuredRV(CoreRV):
    """A random variable that involves the packed factors of D x D covariances."""

    __props__ = (*RandomVariable.__props__, "covariance", "columns")  # type: ignore[assignment]
    covariance: Covariance
    columns: int

    @property
    def diagonal(self) -> np.ndarray:
        return self.covariance.diagonal(self.columns)

    @property
    def identity(self) -> np.ndarray:
        """The packed identity matrix."""
        return np.equal(*self.covariance.entries(self.columns)).astype(float)

    @property
    def pooled(self) -> int:
        """The number of columns that share each diagonal entry."""
        return self.columns if self.covariance.spherical else 1

    @property
    def lost(self) -> np.ndarray:
        """The degrees of freedom that each diagonal entry loses to those before it."""
        return np.arange(len(self.diagonal)) * self.covariance.dense

    def matrices(self, packed: Any) -> Any:
        """Dense factors (..., D, D) from a tensor of packed ones."""
        position = self.covariance.unpack(np.arange(len(self.identity)), self.columns).astype(int)
        return packed[..., position] * np.tri(self.columns)

    def distances(self, packed: Any, residuals: Any) -> Any:
        """|L⁻¹r|² for factors (..., P) and residuals (..., n, D)."""
        if self.covariance.dense and self.columns > 1:
            whitened = pt.linalg.solve_triangular(
                self.matrices(packed), residuals.mT, lower=True, b_ndim=2, check_finite=False
            )
            return (whitened**2).sum(-2)
        return ((residuals / packed[..., None, :]) ** 2).sum(-1)

    def log_det(self, packed: Any) -> Any:
        """log det L."""
        return self.pooled * pt.log(packed[..., self.diagonal]).sum(-1)


class LogDiagonal(Transform):
    """Take the logarithm of how far a packed factor's diagonal entries lie above their floor."""

    name = "logdiag"

    def __init__(self, op: StructuredRV) -> None:
        self.diagonal, self.ndim_supp = op.diagonal, op.ndim_supp
        self.floored = isinstance(op, WishartScaleRV)

    def forward(self, value: Any, *inputs: Any) -> Any:
        entries = value[..., self.diagonal]
        return entries.set(pt.log(entries - inputs[-1] if self.floored else entries))

    def backward(self, value: Any, *inputs: Any) -> Any:
        entries = value[..., self.diagonal]
        return entries.set(pt.exp(entries) + inputs[-1] if self.floored else pt.exp(entries))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value[..., self.diagonal].sum(tuple(range(-self.ndim_supp, 0)))


class WishartScaleRV(StructuredRV):
    name = "thali_wishart_scale"
    _print_name = ("WishartScale", r"\operatorname{WishartScale}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        dof, sd, floor = parameters
        unit, shape = sd / np.sqrt(self.pooled * dof), (self.pooled * dof - self.lost) / 2
        packed = rng.normal(0, unit[self.covariance.entries(self.columns)[0]])
        tail = special.gammaincc(shape, (floor / unit) ** 2 / 2) * (1 - rng.random(len(shape)))
        packed[self.diagonal] = unit * np.sqrt(2 * special.gammainccinv(shape, tail))
        return packed


class WishartScale(pm.Distribution):
    """The packed factor C of a typical covariance S = CCᵀ, which is Wishart above a floor.

    Parameters
    ----------
    dof : float
        Degrees of freedom: more than D - 1 if columns may be correlated.
    sd : vector of length D
        Without the floor, S has mean diag(sd²). A spherical S takes their root mean square.
    floor : float or vector of length D
        The least value of each diagonal entry of C: a column's standard deviation given the
        columns before it. It stops S from collapsing onto tied rows.
    covariance : str or Covariance
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls, dof: Any, sd: Any, floor: Any = 0.0, covariance: Any = "full", **options: Any
    ) -> Any:
        covariance, sd = Covariance(covariance), as_floats(sd)
        columns = pt.get_vector_length(sd)
        floor = as_floats(floor) + np.zeros(columns)
        if covariance.spherical:
            sd, floor = pt.sqrt((sd**2).mean(keepdims=True)), floor.min(keepdims=True)
        signature = f"(),(q),(q)->({covariance.width(columns)})"
        op = WishartScaleRV(covariance=covariance, columns=columns, signature=signature)
        return make_rv(op, [dof, sd, floor], **options)


@dataclass(frozen=True)
class Wishart(Learned):
    """`WishartScale` in a Spec. A spherical one has a single `sd` and `floor`."""

    dof: Any
    sd: Any
    floor: Any
    rv_type = WishartScaleRV

    def declare(self, name: str, **options: Any) -> Any:
        sd = np.full(options.pop("columns"), self.sd)
        return WishartScale(name, self.dof, sd, self.floor, **options)


@_logprob.register(WishartScaleRV)
def _scale_logp(op: WishartScaleRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [packed], (dof, sd, floor) = values, inputs[2:]
    dof = op.pooled * dof[..., None]
    unit, shape, entries = sd / pt.sqrt(dof), (dof - op.lost) / 2, packed[..., op.diagonal]
    logp = (
        np.log(2)
        + (2 * shape - 1) * pt.log(entries)
        - shape * pt.log(2 * unit**2)
        - pt.gammaln(shape)
        - pt.log(pt.gammaincc(shape, (floor / unit) ** 2 / 2))
        - op.lost * pt.log(unit * np.sqrt(2 * np.pi))
    )
    squares = (packed / unit[..., op.covariance.entries(op.columns)[0]]) ** 2
    logp = pt.where(entries >= floor, logp, -np.inf).sum(-1) - squares.sum(-1) / 2
    return check_parameters(logp, shape > 0, sd > 0, msg="dof > D - 1, sd > 0")


@_support_point.register(WishartScaleRV)
def _scale_start(op: WishartScaleRV, rv: Any, *inputs: Any) -> Any:
    return pt.zeros_like(rv)[..., op.diagonal].set(inputs[-2] + inputs[-1])


class InverseWishartFactorsRV(StructuredRV):
    name = "thali_inverse_wishart_factors"
    signature = "(),(p),(k)->(k,p)"
    _print_name = ("InverseWishartFactors", r"\operatorname{InverseWishartFactors}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        excess, scale, weights = parameters
        dof = self.pooled * (excess + self.lost[-1])
        bartlett = rng.normal(size=(len(weights), len(scale)))
        squares = rng.chisquare(dof - self.lost[::-1], size=(len(weights), len(self.lost)))
        bartlett[:, self.diagonal] = np.sqrt(np.maximum(squares, np.finfo(float).tiny))
        if self.covariance.dense:
            b, c = (self.covariance.unpack(each, self.columns) for each in (bartlett, scale))
            roots = linalg.solve_triangular(b.mT, c.T, check_finite=False).mT
            packed = self.covariance.pack(roots, self.columns)
        else:
            packed = scale / bartlett
        return np.where(weights[:, None] > 0, np.sqrt(dof) * packed, self.identity)


class InverseWishartFactors(pm.Distribution):
    """The packed factors of the components' covariances, each inverse Wishart(ν, νS).

    So the mean of each precision matrix is S⁻¹, whatever ν. Diagonal and spherical covariances have
    the matching inverse gamma variances. A slot whose weight is zero holds the identity.

    Parameters
    ----------
    excess_dof : float
        ν - (D - 1) if columns may be correlated, and otherwise ν. Any positive value is proper.
    scale : float or vector
        The packed factor of S, as from `WishartScale`; or standard deviations, for a diagonal S.
    weights : vector or int
        The mixture's weights, where some may be zero; or the number of components.
    columns : int
        D.
    covariance : str or Covariance
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        excess_dof: Any,
        scale: Any,
        weights: Any,
        columns: int,
        covariance: Any = "full",
        **options: Any,
    ) -> Any:
        covariance, scale = Covariance(covariance), as_floats(scale)
        op = InverseWishartFactorsRV(covariance=covariance, columns=columns)
        if scale.ndim == 0:
            scale = scale * op.identity
        elif covariance.dense and scale.type.shape[-1] == columns > 1:
            scale = scale[..., covariance.entries(columns)[0]] * op.identity
        weights = as_weights(1 if covariance.shared else weights)
        scale = pt.specify_shape(scale, (*[None] * (scale.ndim - 1), len(op.identity)))
        return make_rv(op, [excess_dof, scale, weights], **options)


@_logprob.register(InverseWishartFactorsRV)
def _factors_logp(op: InverseWishartFactorsRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [packed], (excess, scale, weights) = values, inputs[2:]
    dof, scale = op.pooled * (excess + op.lost[-1])[..., None, None], scale[..., None, :]
    entries = packed[..., op.diagonal]
    logp = (
        np.log(2)
        + dof / 2 * pt.log(dof * scale[..., op.diagonal] ** 2 / 2)
        - pt.gammaln((dof - op.lost) / 2)
        - op.lost / 2 * np.log(np.pi)
        - (dof + 1 + op.lost) * pt.log(entries)
    )
    if op.covariance.dense:
        spread = op.distances(packed, op.matrices(scale).mT)
    else:
        spread = (scale / packed) ** 2
    logp = pt.where(entries > 0, logp - dof / 2 * spread, -np.inf).sum(-1)
    logp = pt.where(slots_in_use(weights), logp, 0.0).sum(-1)
    return check_parameters(logp, excess > 0, msg="excess_dof > 0")


@_support_point.register(InverseWishartFactorsRV)
def _factors_start(op: InverseWishartFactorsRV, rv: Any, *inputs: Any) -> Any:
    return pt.zeros_like(rv) + inputs[-2][..., None, :]


@_default_transform.register(WishartScaleRV)
@_default_transform.register(InverseWishartFactorsRV)
def _transform(op: StructuredRV, rv: Any) -> Transform:
    return LogDiagonal(op)
