"""What is believed of a table as a mixture, the PyMC model of that, and the way back."""

from dataclasses import dataclass, field
from typing import Any, Self

import pymc as pm
import pytensor.tensor as pt

from ..core import UnknownSizeModel, UnsupportedModelError
from ..data.table import Table
from ..families.base import Family
from ..families.product import Mixture, tilt_of, with_given
from ..hyperpriors import LearnedGammaRV
from ..part import Part
from ..spec import Gamma, Matcher, Spec
from .weights import WeightPrior, Weights, WeightsRV


@dataclass(frozen=True)
class Weighting(Part):
    """A prior on the weights, with the values and names of its parameters."""

    prior: type[WeightPrior]
    parameters: tuple[Any, ...]
    names: tuple[str | None, ...]
    given: WeightPrior | None = field(default=None, compare=False)  # by the builder's user

    @classmethod
    def of(cls, given: WeightPrior, slots: int) -> Self:
        with pm.Model(model=None):
            declared = given.parameters(slots)
        names = tuple(getattr(each, "name", None) for each in declared)
        return cls(type(given), tuple(map(_as_value, declared)), names, given)


def _as_value(parameter: Any) -> Any:
    node = getattr(parameter, "owner", None)
    if node is None or not isinstance(node.op, LearnedGammaRV):
        return parameter
    return Gamma(*(float(each.eval(mode="FAST_COMPILE")) for each in node.op.dist_params(node)))


@dataclass(frozen=True)
class MixtureSpec(Spec):
    """Rows from components, each a product of `families`.

    Attributes
    ----------
    weights : Weighting or array
        Their prior; or their values, for all rows or for each.
    slots : int
        The number of components, or the most that can be stored.
    values, counts, labels : array
        The rows, how often each occurs, and its component if known or else -1.
    weighted : bool
        Whether `counts` are survey weights, which need not be whole.
    """

    families: tuple[Family, ...]
    weights: Any
    slots: int
    values: Any
    counts: Any = 1.0
    labels: Any = -1.0
    weighted: bool = False

    @property
    def varies(self) -> bool:
        """Whether the number of components is inferred."""
        return isinstance(self.weights, Weighting) and self.weights.prior.varies

    @property
    def infinite(self) -> bool:
        return isinstance(self.weights, Weighting) and self.weights.prior.infinite

    def build(self, table: Table) -> pm.Model:
        coords: dict[str, Any] = {"component": range(self.slots)}
        for family in self.families:
            coords[family.dim] = family.coords(table.names)[family.dim]
        across = "measure" if coords.get("measure") == table.names else "column"
        coords[across] = table.names
        kind = UnknownSizeModel if self.varies else pm.Model
        with kind(coords=coords, model=None) as model:
            model.add_coord("row", length=len(self.values))
            weights = self.weights
            if isinstance(weights, Weighting):
                weights = Weights("weights", weights.given, self.slots, dims="component")
            parameters: dict[str, Any] = {}
            for family in self.families:
                slots = weights if self.varies or family.tilts else self.slots
                parameters |= family.named(family.declare(slots))
            values = pt.constant(self.values)
            x = Mixture(
                "x",
                weights,
                self.families,
                parameters,
                counts=self.counts,
                labels=self.labels,
                weighted=self.weighted,
                observed=values,
                given=values,
                width=len(table.columns),
                dims=("row", across),
            )
        x.tag.table, x.tag.values = table, self.values
        return model

    @classmethod
    def recover(cls, matcher: Matcher, likelihood: Any) -> Self:
        """The reverse of `build`, for any observed `Mixture`."""
        found, op = matcher.parameters(likelihood), likelihood.owner.op
        (weights, counts, labels), parameters = found[:3], op.by_name(found)
        families = tuple(
            each.recover(matcher, each.own(parameters) | {"weights": weights})
            if each.tilts
            else each.recover(matcher, each.own(parameters))
            for each in op.families
        )
        shared = {each.prefix + name for each in op.families for name in each.shared}
        slots = matcher.length(
            next((x for k, x in parameters.items() if k not in shared), weights.T)
        )
        if weights.ndim == 1 and (taken := matcher.take("weights", weights, WeightsRV)) is not None:
            learned = () if tilt_of(families) else (Gamma,)
            values = [matcher.learn(f"weights.{i}", x, *learned) for i, x in enumerate(taken)]
            names = tuple(each.name for each in taken)
            weighting: Any = Weighting(weights.owner.op.prior, tuple(values), names)
        else:
            weighting = weights
        rows = with_given(matcher.observed(likelihood), op.given(found))
        spec = cls(families, weighting, slots, rows, counts, labels, op.weighted)
        if spec.weighted and spec.infinite:
            raise UnsupportedModelError("sample_weight needs FixedNumber or FiniteMixtures")
        if tilt_of(families) and (spec.infinite or weighting is weights):
            raise UnsupportedModelError(
                "covariates and groups need thali.Weights, under FixedNumber or FiniteMixtures"
            )
        if spec.varies and any(each is not weights for each in matcher.slots):
            raise UnsupportedModelError(
                f"{weights.name!r} varies in size, so the priors of the components must be given "
                "it as their weights"
            )
        return spec
