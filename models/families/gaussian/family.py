"""Gaussian components, with any structure of covariance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Constant
from scipy import sparse

from ...core import UnsupportedModelError
from ...gaussian import cholesky
from ...memory import require_memory
from ...spec import Gamma, LogNormal, Matcher, declare
from ..base import Arrays, Described, Family, Pooled
from .covariance import Covariance
from .factors import InverseWishartFactors, InverseWishartFactorsRV, StructuredRV, Wishart
from .means import ConjugateMeans, ConjugateMeansRV, IndependentMeans, IndependentMeansRV
from .recorded import recorded_logp


@dataclass(frozen=True, kw_only=True)
class Gaussian(Family):
    """Its parameters are `means`, and the packed `factors` of the covariances.

    The other fields are the prior, as `ComponentPrior` describes it. `scale` is a packed factor
    or a `Wishart`, and one of `mean_precision` and `mean_sd` is None. With `kinds`, it is true
    values that are Gaussian, and the cells are what was recorded of them.
    """

    covariance: Covariance = Covariance.FULL
    center: Any = None
    mean_precision: Any = None
    mean_sd: Any = None
    excess_dof: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariance", Covariance(self.covariance))

    @classmethod
    def of_covariances(
        cls, shape: tuple[int, ...], d: int, means: np.ndarray, covariances: np.ndarray
    ) -> tuple[Self, Arrays]:
        """The family and parts of draws (chain, draw, K) from another sampler, over d columns."""
        structures = {(*shape, d, d): "full", (*shape, d): "diagonal", shape: "spherical"}
        allowed = [(*shape, d), shape] if d == 1 else [(*shape, d)]
        if len(shape) != 3 or means.shape not in allowed or covariances.shape not in structures:
            raise ValueError(
                f"For {d} column(s), pass weights (chain, draw, K), means (chain, draw, K, {d}) "
                f"and covariances (chain, draw, K, {d}, {d}) or variances. The shapes are {shape}, "
                f"{means.shape} and {covariances.shape}."
            )
        structure = Covariance(structures[covariances.shape])
        if not np.isfinite(means).all() or not (structure.dense or (covariances > 0).all()):
            raise ValueError("The means must be finite and the variances positive.")
        roots = structure.pack(cholesky(covariances), d) if structure.dense else covariances**0.5
        parts = {"means": means.reshape(-1, d), "factors": roots.reshape(math.prod(shape), -1)}
        return cls(columns=tuple(range(d)), covariance=structure), parts

    @property
    def parameters(self) -> dict[str, int]:
        return {"means": 2, "factors": 2}

    @property
    def entries(self) -> int:
        return len(self.columns) ** (2 if self.covariance.dense else 1)

    @property
    def structure(self) -> str:
        return self.covariance.value

    @property
    def meaning(self) -> str:
        return self.covariance.meaning

    def without_prior(self) -> Self:
        place: Any = {"columns": self.columns, "prefix": self.prefix, "dim": self.dim}
        return type(self)(**place, kinds=self.kinds, covariance=self.covariance)

    def recast[G: "Gaussian"](self, kind: type[G], **changes: Any) -> G:
        """Another kind of Gaussian, with the fields that all kinds have."""
        return kind(**{each.name: getattr(self, each.name) for each in fields(Gaussian)} | changes)

    def declare(self, slots: Any) -> dict[str, Any]:
        name, structure, columns = self.prefix.__add__, self.covariance, len(self.columns)
        pm.modelcontext(None).add_coord(name("entry"), range(structure.width(columns)))
        excess = declare(name("excess_dof"), self.excess_dof)
        shape = {"covariance": structure, "columns": columns, "dims": name("entry")}
        scale = declare(name("scale"), self.scale, **shape)
        dims = None if structure.shared else ("component", name("entry"))
        factors = InverseWishartFactors(
            name("factors"), excess, scale, slots, columns, structure, dims=dims
        )
        dims = ("component", self.dim)
        if self.mean_sd is None:
            given = self.center, declare(name("mean_precision"), self.mean_precision), factors
            means = ConjugateMeans(name("means"), *given, slots, structure, dims=dims)
        else:
            means = IndependentMeans(name("means"), self.center, self.mean_sd, slots, dims=dims)
        return {"means": means, "factors": factors}

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        name, means, factors = self.prefix.__add__, parameters["means"], parameters["factors"]
        center, spread, *others, slots = matcher.require(
            name("means"), means, ConjugateMeansRV, IndependentMeansRV
        )
        excess, scale, factor_slots = matcher.require(
            name("factors"), factors, InverseWishartFactorsRV
        )
        structures = {getattr(x.owner.op, "covariance", self.covariance) for x in (means, factors)}
        if structures != {self.covariance} or (others and others[0] is not factors):
            raise UnsupportedModelError(
                f"{means.name!r} and {factors.name!r} differ in covariances"
            )
        for each in [slots] if self.covariance.shared else [slots, factor_slots]:
            matcher.follow_slots(each)
        return replace(
            self,
            center=center,
            mean_precision=matcher.learn(name("mean_precision"), spread, Gamma) if others else None,
            mean_sd=None if others else spread,
            excess_dof=matcher.learn(name("excess_dof"), excess, LogNormal),
            scale=matcher.learn(name("scale"), scale, Wishart),
        )

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        """Complete rows share one factorisation. `means` may be (row, component, column)."""
        if self.kinds:
            return recorded_logp(self, cells, parameters)
        algebra = InverseWishartFactorsRV(covariance=self.covariance, columns=len(self.columns))
        means, factors, gaps = parameters["means"], parameters["factors"], pt.isnan(cells)
        complete = isinstance(cells, Constant) and not np.isnan(cells.data).any()
        cells = cells if complete else pt.where(gaps, 0.0, cells)
        residuals = cells - pt.atleast_3d(means).dimshuffle(1, 0, 2)
        distances = algebra.distances(factors, residuals).T
        terms = self.log_standard(distances, algebra.columns, parameters)
        terms -= algebra.log_det(factors)
        if not complete:
            # The first row stands in where there is none, as an empty batch cannot be factored.
            rows = gaps.any(axis=1)[:1].set(np.array(True)).nonzero()[0]
            seen = ~gaps[rows][:, None]
            distances, log_dets = _marginal(
                algebra, residuals[:, rows].swapaxes(0, 1), seen, factors
            )
            marginal = self.log_standard(distances, seen.sum(-1), parameters) - log_dets
            terms = terms[rows].set(marginal)
        positive = factors[:, algebra.diagonal] > 0
        return check_parameters(terms, positive, msg="factors have a positive diagonal")

    def log_standard(self, distances: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
        return -(cells * np.log(2 * np.pi) + distances) / 2

    def log_cdf(self, z: Any, distances: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
        """Of a standardised cell, given so many others at that distance."""
        return pm.logcdf(pm.Normal.dist(), z)

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        noise, rows = self._draw_standard(rng, which, parts), parts["means"][which]
        if not self.covariance.dense:
            return self.observe(rows + parts["factors"][which] * noise)
        for j in range(len(self.columns)):
            line = parts["factors"][which, j * (j + 1) // 2 : (j + 1) * (j + 2) // 2]
            rows[:, j] += np.vecdot(line, noise[:, : j + 1])
        return self.observe(rows)

    def _draw_standard(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> Any:
        return rng.normal(size=(len(which), len(self.columns)))

    def marginal(self, kept: np.ndarray, parts: Arrays) -> tuple[Self, Arrays]:
        """By QR of the factors' rows, which unlike their product keeps a narrow direction."""
        structure, factors = self.covariance, parts["factors"]
        if structure.dense:
            done = []
            for some in np.array_split(factors, -(-factors.size // 1_000_000)):
                upper = np.linalg.qr(structure.unpack(some, len(self.columns))[:, kept].mT, "r")
                signs = np.sign(np.diagonal(upper, axis1=1, axis2=2))
                done.append(structure.pack(upper.mT * signs[:, None], len(kept)))
            factors = np.concatenate(done)
        elif not structure.spherical:
            factors = factors[:, kept]
        family, means = super().marginal(kept, {"means": parts["means"]})
        return family, {**parts, **means, "factors": factors}

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        structure, columns, means = self.covariance, len(self.columns), pooling @ parts["means"]
        dims = (self.dim, f"{self.dim}_bis")[: 2 if structure.dense else 1 - structure.spherical]
        if structure.shared:
            first = pooling.indices[pooling.indptr[:-1:count]]
            covariances = parts["factors"][first] ** 2
            if structure.dense:
                roots = structure.unpack(parts["factors"][first], columns)
                covariances = roots @ roots.mT
        else:
            pooled = self._pooled_covariances(parts, pooling, means)
            dims, covariances = ("cluster", *dims), pooled.reshape(-1, count, *pooled.shape[1:])
        return {
            "means": (("cluster", self.dim), means.reshape(-1, count, columns)),
            "covariances": (dims, covariances),
        }

    def _pooled_covariances(
        self, parts: Arrays, pooling: sparse.csr_array, means: np.ndarray
    ) -> np.ndarray:
        """The mean of a pool's own covariances, and the spread of its means."""
        structure, columns, size = self.covariance, len(self.columns), self.entries
        require_memory(8 * len(means) * size, "Storing the covariances", "Ask for fewer draws.")
        result, step = np.empty((len(means), size)), max(1, 100_000 // size)
        for first in range(0, len(means), step):
            starts = pooling.indptr[first : first + step + 1]
            members, shares = (x[starts[0] : starts[-1]] for x in (pooling.indices, pooling.data))
            centers = means[first : first + step].repeat(np.diff(starts), axis=0)
            offsets, factors = parts["means"][members] - centers, parts["factors"][members]
            if structure.dense:
                roots = np.concatenate([structure.unpack(factors, columns), offsets[..., None]], 2)
                moments = (roots @ roots.mT).reshape(-1, size)
            else:
                moments = factors**2 + offsets**2
            part = sparse.csr_array((shares, np.arange(len(members)), starts - starts[0]))
            result[first : first + step] = part @ moments
        if structure.dense:
            return result.reshape(-1, columns, columns)
        return result.mean(axis=1) if structure.spherical else result

    def coords(self, names: list[Any]) -> dict[str, Any]:
        return dict.fromkeys([self.dim, f"{self.dim}_bis"], super().coords(names)[self.dim])

    def centers(self, posterior: Any) -> np.ndarray:
        return posterior[self.prefix + "means"].values.mean(axis=(0, 1))

    def covariances(self, kept: np.ndarray, clusters: Pooled) -> np.ndarray:
        mean = clusters.posterior[self.prefix + "covariances"].values.mean(axis=(0, 1))
        if self.covariance.dense:
            mean = mean[..., kept[:, None], kept]
        else:
            variances = mean[:, None] if self.covariance.spherical else mean[..., kept]
            mean = variances[..., None] * np.eye(len(kept))
        count = clusters.posterior.sizes["cluster"]
        if self.covariance.shared and clusters.merged:  # add the spread of its components' means
            means, shares = self.own(clusters.parts)["means"][:, kept], clusters.pooling.tocoo()
            offsets = means[shares.col] - (clusters.pooling @ means)[shares.row]
            offsets *= np.sqrt(shares.data * count / shares.shape[0])[:, None]
            mean = mean + [
                x.T @ x for x in (offsets[shares.row % count == k] for k in range(count))
            ]
        return np.broadcast_to(mean, (count, len(kept), len(kept)))


def _marginal(algebra: StructuredRV, residuals: Any, seen: Any, factors: Any) -> tuple[Any, Any]:
    """Distances and log det L of the cells seen: a gap is an independent unit normal at 0."""
    if algebra.covariance.dense:
        roots, both = algebra.matrices(factors), seen[..., None] & seen[..., None, :]
        roots = pt.linalg.cholesky(pt.where(both, roots @ roots.mT, np.eye(algebra.columns)))
        packed = algebra.covariance.pack(roots, algebra.columns)
        log_dets = algebra.log_det(packed)
    else:
        packed = pt.where(seen, factors, 1.0)
        log_dets = pt.log(packed).sum(-1)
    return algebra.distances(packed, pt.where(seen, residuals, 0.0)[..., None, :])[..., 0], log_dets
