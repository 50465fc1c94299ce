"""Components that lie in a few factors which they share, and may differ in single columns too."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import equal_computations
from scipy import sparse

from ...core import UnsupportedModelError, claim
from ...spec import Matcher
from ..base import Arrays, Described, Family, Pooled
from ..gaussian.covariance import Covariance
from ..gaussian.family import Gaussian
from ..shared import Shared
from .likelihood import low_rank_logp
from .regression import NOISE_SCALE, NOISE_SHAPE, SHIFT_SD
from .sketch import Start


@dataclass(frozen=True, kw_only=True)
class LowRank(Family):
    """In component k a row is center + √noise x (intercepts + loadings u + standard normal noise).

    Its scores u are Gaussian, with `latent_means` and `latent_factors` of the component's own. The
    intercept of a `relevant` column is the component's entry of `shifts`, and that of any other
    is the `offset` of all. Each column is relevant with probability `relevant_share`.

    Attributes
    ----------
    center, unit : array
        Each column's mean, and roughly its noise.
    latent : Gaussian or None
        The family of the scores, if there is any factor.
    selects : bool
        If False, there are no relevant columns, and components differ only in their scores.
    start : Start, optional
        Where the search begins. Otherwise the kernel finds that.
    """

    center: Any
    unit: Any
    latent: Gaussian | None
    selects: bool = True
    start: Start | None = field(default=None, compare=False)

    shared = frozenset({"relevant", "offset", "noise", "loadings"})

    @property
    def rank(self) -> int:
        return len(self.latent.columns) if self.latent else 0

    @property
    def parameters(self) -> dict[str, int]:
        own = dict.fromkeys(["offset", "noise", *["relevant", "shifts"] * self.selects], 2)
        return own | ({"loadings": 3, "latent_means": 2, "latent_factors": 2} if self.rank else {})

    @property
    def entries(self) -> int:
        return len(self.columns) + self.rank**2

    def bytes_of_a_draw(self, components: int) -> int:
        each = len(self.columns) * (21 + 4 * self.rank + (8 + 4 * self.selects) * components)
        return each + 4 * components * self.rank**2

    @property
    def dimensions(self) -> int:
        return self.rank + 1

    @property
    def structure(self) -> str:
        return "factor"

    @property
    def meaning(self) -> str:
        if not (self.rank or self.selects):
            return "no columns vary together, and none has groups of its own"
        if not self.rank:
            return "no factors: columns vary independently, and only some tell clusters apart"
        factors = f"{self.rank} factor{'s' * (self.rank > 1)}"
        return f"columns vary together along {factors}, which the clusters share"

    def without_prior(self) -> Self:
        return replace(self, latent=self.latent and self.latent.without_prior(), start=None)

    def _priors(self, share: Any) -> dict[str, Any]:
        priors = {
            "relevant": pm.Bernoulli.dist(share),
            "offset": pm.Normal.dist(0.0, SHIFT_SD),
            "noise": pm.InverseGamma.dist(NOISE_SHAPE, NOISE_SCALE * np.square([self.unit])),
            "shifts": pm.Normal.dist(0.0, SHIFT_SD),
            "loadings": pm.Normal.dist(0.0, 1.0),
        }
        return {role: prior for role, prior in priors.items() if role in self.parameters}

    def declare(self, slots: Any) -> dict[str, Any]:
        """What a column or a slot does not use holds a draw from the prior."""
        model, name = pm.modelcontext(None), self.prefix.__add__
        model.add_coords({"all": range(1)} | ({"factor": range(self.rank)} if self.rank else {}))
        share = claim(pm.Beta(name("relevant_share"), 1.0, 1.0)) if self.selects else 0.0
        made = {}
        for role, prior in self._priors(share).items():
            dims = ["all" if role in self.shared else "component", self.dim]
            dims += ["factor"] * (role == "loadings")
            size = [len(model.coords[dim]) for dim in dims]  # type: ignore[arg-type]
            made[role] = claim(
                model.register_rv(change_dist_size(prior, size), name(role), dims=dims)
            )
        return made | (self.latent.named(self.latent.declare(slots)) if self.latent else {})

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        share, learned = 0.0, {}
        if self.selects:
            padded = parameters["relevant"].owner.inputs[-1]
            share = padded.owner.inputs[0] if padded.ndim else padded
            learned = {"relevant_share": pm.Beta.dist(1.0, 1.0)}
        given = {**parameters, "relevant_share": share}
        for role, prior in (self._priors(share) | learned).items():
            found = matcher.require(self.prefix + role, given[role], type(prior.owner.op))
            if not equal_computations(found, matcher.parameters(prior)):
                raise UnsupportedModelError(f"{role!r} no longer has its family's prior")
        latent = self.latent and self.latent.recover(matcher, self.latent.own(parameters))
        return replace(self, latent=latent)

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        return low_rank_logp(self, cells, parameters)

    def intercepts(self, parts: Arrays, members: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of components of one draw: the offsets, the relevant columns, and the shifts in those."""
        offset = Shared.of(parts["offset"]).at(members[0]).astype(float)
        if not self.selects:
            return offset, np.zeros(0, int), np.zeros((len(members), 0))
        relevant = np.flatnonzero(Shared.of(parts["relevant"]).at(members[0]))
        offset[relevant] = 0.0
        return offset, relevant, parts["shifts"][np.ix_(members, relevant)]

    def of_draw(self, parts: Arrays, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some components of one draw: their means, and the loadings in the data's units."""
        one = {name: Shared.of(parts[name]).at(members[0]) for name in self.shared & set(parts)}
        sd = np.sqrt(one["noise"])
        offset, relevant, shifts = self.intercepts(parts, members)
        means = np.tile(offset * sd, (len(members), 1))
        means[:, relevant] = shifts * sd[relevant]
        loadings = one.get("loadings", np.zeros((len(sd), 0))) * sd[:, None]
        if self.rank:
            means += parts["latent_means"][members] @ loadings.T
        return means + self.center, loadings

    def _by_draw(self, parts: Arrays, members: np.ndarray) -> list[np.ndarray]:
        """Positions in `members`, in groups that are each of one draw."""
        owners = Shared.of(parts["noise"]).owners[members]
        order = np.argsort(owners, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else []

    def roots(self, parts: Arrays, members: np.ndarray) -> np.ndarray:
        if not self.rank:
            return np.zeros((len(members), 0, 0))
        return Covariance.FULL.unpack(parts["latent_factors"][members], self.rank)

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        rows, noise = rng.normal(size=(len(which), len(self.columns))), Shared.of(parts["noise"])
        for at in self._by_draw(parts, which):
            members, own = np.unique(which[at], return_inverse=True)
            means, loadings = self.of_draw(parts, members)
            scores = np.matvec(
                self.roots(parts, members)[own], rng.normal(size=(len(at), self.rank))
            )
            rows[at] = rows[at] * np.sqrt(noise.at(members[0])) + means[own] + scores @ loadings.T
        return self.observe(rows)

    def marginal(self, kept: np.ndarray, parts: Arrays) -> tuple[Self, Arrays]:
        family, own = super().marginal(kept, {"shifts": parts["shifts"]} if self.selects else {})
        cut: Any = {name: Shared.of(parts[name]).columns(kept) for name in self.shared & set(parts)}
        place = {"center": self.center[kept], "unit": self.unit[kept], "start": None}
        return replace(family, **place), {**parts, **own, **cut}

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        """Covariances would be large, so they are made only when they are wanted."""
        means = np.empty((pooling.shape[0] // count, count, len(self.columns)))
        noise = np.empty_like(means[:, 0])
        for s, (members, shares) in enumerate(_pools(pooling, count)):
            means[s] = shares @ self.of_draw(parts, members)[0]
            noise[s] = np.sqrt(Shared.of(parts["noise"]).at(members[0]))
        return {"means": (("cluster", self.dim), means), "noise_sd": ((self.dim,), noise)}

    def centers(self, posterior: Any) -> np.ndarray:
        return posterior[self.prefix + "means"].values.mean(axis=(0, 1))

    def covariances(self, kept: np.ndarray, clusters: Pooled) -> np.ndarray:
        family, parts = self.marginal(kept, self.own(clusters.parts))
        count, pooling = clusters.posterior.sizes["cluster"], clusters.pooling
        result, pools = np.zeros((count, len(kept), len(kept))), _pools(pooling, count)
        for members, shares in (pools := pools[:: len(pools) // 200 + 1]):
            (means, loadings), roots = family.of_draw(parts, members), self.roots(parts, members)
            for k, own in enumerate(shares):
                apart = (means - own @ means).T
                result[k] += loadings @ np.tensordot(own, roots @ roots.mT, 1) @ loadings.T
                result[k] += apart * own @ apart.T
            result[:, *np.diag_indices(len(kept))] += Shared.of(parts["noise"]).at(members[0])
        return result / len(pools)


def _pools(pooling: sparse.csr_array, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each draw: the components that are in a cluster, and (cluster, those) their shares."""
    pools = []
    for first in range(0, pooling.shape[0], count):
        starts = pooling.indptr[first : first + count + 1]
        members, places = np.unique(pooling.indices[starts[0] : starts[-1]], return_inverse=True)
        shares = np.zeros((count, len(members)))
        shares[np.repeat(np.arange(count), np.diff(starts)), places] = pooling.data[
            starts[0] : starts[-1]
        ]
        pools.append((members, shares))
    return pools
