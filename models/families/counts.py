"""Counts: independent negative binomial columns, with a dispersion that components share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import betaln
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from scipy import sparse

from ..core import CoreRV, draw_log_gammas, make_rv
from ..data.columns import TRANSFORMS
from ..hyperpriors import LearnedLogNormalRV
from ..spec import LogNormal, Matcher
from .base import Arrays, Described, Family

SHAPE = 0.5  # a mean's prior is worth this many events, and as many rows as would hold them
DISPERSION = LogNormal(np.log(10.0), 2.0, 0.0)
_LARGEST = 1e15  # of a Poisson rate that can be drawn from
_STEP = 0.7
_TIMES = np.exp(np.arange(-35.0, 25.0, _STEP))


class CountLogitsRV(CoreRV):
    """log(mean / dispersion): the logit of a Beta variable, conjugate to the counts.

    The mean is expected at `center`. As the counts near Poisson's, it is Gamma.
    """

    name = "thali_count_logits"
    signature = "(d),(d)->(d)"
    _print_name = ("CountLogits", r"\operatorname{CountLogits}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        other = 1 + SHAPE * np.divide(*parameters)
        return draw_log_gammas(rng, np.full(len(other), SHAPE)) - draw_log_gammas(rng, other)


class CountLogits(pm.Distribution):
    @classmethod
    def dist(cls, dispersions: Any, center: Any, **options: Any) -> Any:  # type: ignore[override]
        return make_rv(CountLogitsRV(), [dispersions, center], **options)


@_logprob.register(CountLogitsRV)
def _logp(
    op: Any, values: Any, rng: Any, size: Any, dispersions: Any, center: Any, **_: Any
) -> Any:
    [value], other = values, 1 + SHAPE * dispersions / center
    return (SHAPE * value - (SHAPE + other) * pt.softplus(value) - betaln(SHAPE, other)).sum(-1)


@_support_point.register(CountLogitsRV)
def _start(op: Any, rv: Any, rng: Any, size: Any, dispersions: Any, center: Any) -> Any:
    return pt.zeros_like(rv) + pt.log(center / dispersions)


@dataclass(frozen=True, kw_only=True)
class Counts(Family):
    """A count of mean m and dispersion r has variance m + m²/r. `count_logits` is log(m/r).

    Where zeros are a spike, the others are one more than such a count.
    """

    dim: str = "count"
    center: Any = None
    dispersions: Any = None

    def with_prior(self, cells: np.ndarray, copies: np.ndarray | None) -> Self:
        counts = np.ma.masked_invalid(self.counts(cells))
        center = np.ma.filled(np.ma.average(counts, axis=0, weights=copies), 0) + 1 / len(cells)
        return replace(self, center=center, dispersions=DISPERSION)

    @property
    def parameters(self) -> dict[str, int]:
        return {"count_logits": 2, "dispersions": 2}

    @property
    def least(self) -> np.ndarray:
        return np.array([kind.spike is not None for kind in self.kinds], float)

    def counts(self, cells: np.ndarray) -> np.ndarray:
        """What is negative binomial in each cell. A spike is NaN."""
        each = np.transpose(
            [kind.to_counts(x) for kind, x in zip(self.kinds, cells.T, strict=True)]
        )
        return np.where((each >= self.least) & (each < np.inf), each - self.least, np.nan)

    def without_prior(self) -> Self:
        return replace(self, center=None, dispersions=None)

    def declare(self, slots: Any) -> dict[str, Any]:
        dispersions = self.dispersions.declare(self.prefix + "dispersions", dims=self.dim)
        name, dims = self.prefix + "count_logits", ("component", self.dim)
        logits = CountLogits(name, dispersions, self.center, dims=dims)
        return {"count_logits": logits, "dispersions": dispersions[None]}

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        name = self.prefix.__add__
        shared, center = matcher.require(
            name("count_logits"), parameters["count_logits"], CountLogitsRV
        )
        prior = LogNormal(*matcher.require(name("dispersions"), shared, LearnedLogNormalRV))
        return replace(self, center=center, dispersions=prior)

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        each = [TRANSFORMS[x.transform].inverse(cells[:, j]) for j, x in enumerate(self.kinds)]
        counts, r = (
            pt.round(pt.stack(each, axis=1))[:, None] - self.least,
            parameters["dispersions"],
        )
        law = pm.NegativeBinomial.dist(mu=r * pt.exp(parameters["count_logits"]), alpha=r)
        terms = pm.logp(law, pt.where(counts >= 0, counts, 0.0))
        return pt.where(counts >= 0, terms, 0.0).sum(-1)

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        rates = rng.gamma(parts["dispersions"][which], np.exp(parts["count_logits"][which]))
        counts = rng.poisson(np.minimum(rates, _LARGEST)) + self.least
        return np.transpose([x.from_counts(n) for x, n in zip(self.kinds, counts.T, strict=True)])

    def means(self, parts: Arrays) -> np.ndarray:
        """(component, column), of the values that the columns hold.

        A logarithm or a root is a sum of terms 1 - exp(-nt), whose means are known.
        """
        odds, r = np.exp(parts["count_logits"]), parts["dispersions"]
        result = odds * r + self.least
        for j, kind in enumerate(self.kinds):
            if (density := TRANSFORMS[kind.transform].density) is not None:
                result[:, j] = 0.0
                for t, weight in zip(_TIMES, _STEP * _TIMES * density(_TIMES), strict=True):
                    logs = r[:, j] * np.log1p(-odds[:, j] * np.expm1(-t)) + self.least[j] * t
                    result[:, j] -= weight * np.expm1(-logs)
        return result

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        shape, first = (-1, count, len(self.columns)), pooling.indices[pooling.indptr[:-1:count]]
        rates = pooling @ (np.exp(parts["count_logits"]) * parts["dispersions"]) + self.least
        return {
            "rates": (("cluster", self.dim), rates.reshape(shape)),
            "dispersions": ((self.dim,), parts["dispersions"][first]),
        }

    def _typical(self, posterior: Any) -> Arrays:
        """The clusters' parameters in some hundreds of draws."""
        rates, r = (
            np.concatenate(posterior[self.prefix + name].values[:, ::10])
            for name in ("rates", "dispersions")
        )
        r = r.repeat(rates.shape[1], axis=0)
        logits = np.log(np.maximum(np.concatenate(rates) - self.least, 1e-300) / r)
        return {"count_logits": logits, "dispersions": r}

    def centers(self, posterior: Any) -> np.ndarray:
        shape = -1, posterior.sizes["cluster"], len(self.columns)
        return self.means(self._typical(posterior)).reshape(shape).mean(axis=0)

    def variances(self, posterior: Any) -> np.ndarray:
        parts = self._typical(posterior)
        which = np.tile(np.arange(len(parts["dispersions"])), 10)
        rows = self.draw_rows(np.random.default_rng(0), which, parts)
        return rows.reshape(-1, posterior.sizes["cluster"], rows.shape[1]).var(axis=0)
