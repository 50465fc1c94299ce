"""Weights that depend on a row's covariates and on its group.

Row i, of group g, is in component k with a chance in proportion to wₖ exp(xᵢ·βₖ + ηₖg). The wₖ are
the mixture's own weights, the βₖ are `effects`, and the η are `group_effects`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform, log
from pymc.logprob.abstract import _logprob
from scipy import sparse

from ..core import CoreRV, UnsupportedModelError, draw_log_gammas, make_rv
from ..data.design import Design
from ..data.table import Table
from ..hyperpriors import LearnedLogNormalRV
from ..spec import LogNormal, Matcher
from .base import Arrays, Described, Family
from .gaussian.means import IndependentMeans, IndependentMeansRV
from .product import slots_in_use

# Of an effect on the log odds, for one unit of a term. Odds ratios up to about 50 are plausible.
_EFFECT_SD = 1.5
# From groups that have hardly a cluster in common, to groups that are all alike.
_GROUP_SCALE = LogNormal(0.0, 2.0, 0.0)


class ConcentrationRV(CoreRV):
    """Gamma(Kγ, scale), for the K weights in use and their Dirichlet parameter γ.

    Its products with the weights are then independent Gamma(γ, scale) variables, so a component
    can come or go without changing the others.
    """

    name = "thali_group_concentration"
    signature = "(k),(),()->()"
    _print_name = ("GroupConcentration", r"\operatorname{GroupConcentration}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        weights, shape, scale = parameters
        return np.asarray(rng.gamma(np.count_nonzero(weights) * shape, scale))


class GroupEffectsRV(CoreRV):
    """exp(η) is Gamma with mean 1 and shape αwₖ, so a group's weights are Dirichlet(αw)."""

    name = "thali_group_effects"
    signature = "(k),(),(g)->(k,g)"
    _print_name = ("GroupEffects", r"\operatorname{GroupEffects}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        weights, concentration, groups = parameters
        shapes = np.repeat(concentration * np.where(weights > 0, weights, 1.0), len(groups))
        logs = draw_log_gammas(rng, shapes) - np.log(shapes)
        return logs.reshape(len(weights), -1) * (weights > 0)[:, None]


class _Made(pm.Distribution):
    @classmethod
    def dist(cls, op: CoreRV, *parameters: Any, **options: Any) -> Any:  # type: ignore[override]
        return make_rv(op, list(parameters), **options)


@_logprob.register(ConcentrationRV)
def _concentration_logp(op: Any, values: Any, *inputs: Any, **_: Any) -> Any:
    weights, shape, scale = inputs[2:]
    return pm.logp(pm.Gamma.dist(slots_in_use(weights).sum(-1) * shape, 1 / scale), values[0])


@_logprob.register(GroupEffectsRV)
def _effects_logp(op: Any, values: Any, *inputs: Any, **_: Any) -> Any:
    [logs], (weights, concentration, _groups) = values, inputs[2:]
    used = slots_in_use(weights)
    shapes = pt.where(used, concentration[..., None] * weights, 1.0)[..., None]
    terms = shapes * (pt.log(shapes) + logs - pt.exp(logs)) - pt.gammaln(shapes)
    return pt.where(used, terms.sum(-1), 0.0).sum(-1)


_support_point.register(ConcentrationRV, lambda op, rv, *_: pt.full_like(rv, 10.0))
_support_point.register(GroupEffectsRV, lambda op, rv, *_: pt.zeros_like(rv))
_default_transform.register(ConcentrationRV, lambda op, rv: log)


def group_effects(name: str, weights: Any, groups: int, **options: Any) -> Any:
    """Add to the current model how each group's weights differ from the common ones.

    As in a hierarchical Dirichlet process, a group's weights are Dirichlet(α x `weights`). α is
    learned, as the variable `{name}_concentration`, on the scale `{name}_scale`.

    Parameters
    ----------
    name : str
    weights : variable
        `Weights` under `FixedNumber` or `FiniteMixtures`.
    groups : int
        How many there are.
    **options
        As for any PyMC variable, such as `dims`.

    Returns
    -------
    variable (K, groups)
        Logarithms of the factors on the weights, for `GaussianMixture`.

    Examples
    --------
    >>> import pymc as pm, thali
    >>> with pm.Model():
    ...     weights = thali.Weights("weights", thali.FixedNumber(), 3)
    ...     pm.draw(thali.group_effects("site", weights, 5)).shape
    (3, 5)
    """
    prior = getattr(weights.owner and weights.owner.op, "prior", None)
    if prior is None or prior.infinite:
        raise ValueError("group_effects needs thali.Weights, under FixedNumber or FiniteMixtures.")
    shape, scale = weights.owner.inputs[2], _GROUP_SCALE.declare(f"{name}_scale")
    concentration = _Made(f"{name}_concentration", ConcentrationRV(), weights, shape, scale)
    return _Made(name, GroupEffectsRV(), weights, concentration, np.zeros(groups), **options)


@dataclass(frozen=True, kw_only=True)
class Tilt(Family):
    """A factor of the weights, and so a family that has no columns of its own.

    Attributes
    ----------
    design : Design
        The covariates.
    group : int or None
        The position of the column of groups, whose codes stand for `levels`. A gap is a new group.
    center, sd, scale
        The prior of the effects, and that of the scale of the groups' concentration.
    """

    dim: str = "covariate"
    design: Design = field(default_factory=Design)
    group: int | None = None
    levels: tuple[str, ...] = ()
    center: Any = None
    sd: Any = None
    scale: Any = None
    tilts = True

    @classmethod
    def of(cls, table: Table) -> Self:
        design, groups = Design.of(table, "covariates"), table.playing("groups")
        made = cls(design=design)
        if design:
            made = replace(
                made, center=np.zeros(len(design)), sd=_EFFECT_SD / np.array(design.units)
            )
        for j in groups:
            levels = tuple(map(str, table.schema[j].levels))
            made = replace(made, group=j, levels=levels, scale=_GROUP_SCALE)
        return made

    @property
    def given(self) -> tuple[int, ...]:
        return (*self.design.positions, *([] if self.group is None else [self.group]))

    @property
    def parameters(self) -> dict[str, int]:
        present = {"effects": len(self.design), "group_effects": len(self.levels)}
        return {name: 2 for name, size in present.items() if size}

    @property
    def entries(self) -> int:
        return len(self.design) + 2 * len(self.levels)

    def moved(self, places: Mapping[int, int]) -> Self:
        group = None if self.group is None else places[self.group]
        return replace(self, design=self.design.moved(places), group=group)

    def without_prior(self) -> Self:
        return replace(self, center=None, sd=None, scale=None)

    def coords(self, names: list[Any]) -> dict[str, Any]:
        return {self.dim: list(self.design.names), "group": list(self.levels)}

    def declare(self, slots: Any) -> dict[str, Any]:
        """`slots` is the weights."""
        declared = {}
        if self.design:
            dims = ("component", self.dim)
            counted = slots if slots.owner.op.prior.varies else slots.owner.op.slots
            declared["effects"] = IndependentMeans(
                "effects", self.center, self.sd, counted, dims=dims
            )
        if self.levels:
            pm.modelcontext(None).add_coord("group", self.levels)
            dims = ("component", "group")
            declared["group_effects"] = group_effects(
                "group_effects", slots, len(self.levels), dims=dims
            )
        return declared

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        found = self
        if self.design:
            center, sd, slots = matcher.require(
                "effects", parameters["effects"], IndependentMeansRV
            )
            matcher.follow_slots(slots)
            found = replace(found, center=center, sd=sd)
        if self.levels:
            weights, total, _ = matcher.require(
                "group_effects", parameters["group_effects"], GroupEffectsRV
            )
            same, _, scale = matcher.require("group_concentration", total, ConcentrationRV)
            if not weights is same is parameters["weights"]:
                raise UnsupportedModelError("the group effects must be of the mixture's weights")
            prior = matcher.require("group_scale", scale, LearnedLogNormalRV)
            found = replace(found, scale=LogNormal(*prior))
        return found

    def codes(self, given: Any) -> Any:
        """Each row's group; for a new one, their number."""
        numbers: Any = pt if isinstance(given, pt.TensorVariable) else np
        cells = given[..., self.group]
        return numbers.where(numbers.isnan(cells), len(self.levels), cells).astype("int64")

    def log_factors(self, given: Any, parameters: Mapping[str, Any]) -> Any:
        """(row, component): xᵢ·βₖ + ηₖg, as an array or a tensor."""
        result = self.design.matrix(given) @ parameters["effects"].T if self.design else 0.0
        if self.levels:
            codes, size = self.codes(given), len(self.levels)
            result = result + parameters["group_effects"].T[codes % size] * (codes < size)[:, None]
        return result

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        return 0.0

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        return np.empty((len(which), 0))

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        """Only differences between clusters' effects have a meaning. These are from cluster 0."""
        if not self.design:
            return {}
        effects = (pooling @ parts["effects"]).reshape(-1, count, len(self.design))
        return {"effects": (("cluster", self.dim), effects - effects[:, :1])}

    def centers(self, posterior: Any) -> np.ndarray:
        return np.empty((posterior.sizes["cluster"], 0))
