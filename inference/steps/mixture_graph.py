"""Decide which variables around a mixture likelihood its step can sample, and which it reads."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform

from ...models.families.gaussian.covariance import Covariance
from ...models.families.gaussian.factors import InverseWishartFactorsRV, WishartScaleRV
from ...models.families.gaussian.means import ConjugateMeansRV, IndependentMeansRV
from ...models.hyperpriors import LearnedGammaRV, LearnedLogNormalRV
from ...models.mixture.weights import WeightPrior, WeightsRV
from .graph import (
    UnsupportedModelError,
    is_free,
    other_uses,
    parameters,
    parents,
    require_no_other_use,
    unwrap,
)
from .values import evaluate


class MixtureGraph(NamedTuple):
    """The parts of a mixture in a model, by role.

    `owned` are the variables that the step draws. `inputs` are the expressions that it conditions
    on; the parameters of an owned variable's prior are there as "role.0", "role.1"...
    """

    owned: dict[str, Any]
    inputs: dict[str, Any]
    covariance: Covariance
    conjugate: bool
    student: bool
    weight_prior: type[WeightPrior] | None  # None if the weights are an input


def read_mixture(model: pm.Model, likelihood: Any) -> MixtureGraph:
    """Read the graph, or raise `UnsupportedModelError`."""
    weights, means, factors, tails, counts, labels = parameters(likelihood)
    op, owned = likelihood.owner.op, {"means": means, "factors": factors}
    inputs = {"data": model.rvs_to_values[likelihood], "counts": counts, "labels": labels}

    def claim(role: str, variable: Any, kind: type, *known: tuple[Any, int]) -> bool:
        """Own a variable if only the step's own terms involve it. Otherwise, read it."""
        if not _is_plain(model, variable, kind) or other_uses(model, variable, known):
            inputs[role] = variable
            return False
        owned[role] = variable
        inputs.update({f"{role}.{i}": each for i, each in enumerate(parameters(variable))})
        return True

    conjugate = is_free(model, means, ConjugateMeansRV)
    for variable, kind in (
        (means, ConjugateMeansRV if conjugate else IndependentMeansRV),
        (factors, InverseWishartFactorsRV),
    ):
        if not _is_plain(model, variable, kind):
            raise UnsupportedModelError(
                f"{likelihood.name!r} needs means and factors that come straight from thali's own "
                f"priors, one prior for all components, and {variable.name or 'one'!r} does not"
            )
    of_means, (excess, scale, factor_slots) = parameters(means), parameters(factors)
    structures = {
        each.owner.op.covariance for each in (likelihood, factors, means)[: 2 + conjugate]
    }
    if len(structures) > 1 or (conjugate and of_means[2] is not factors):
        raise UnsupportedModelError(f"{means.name!r} and {factors.name!r} do not share covariances")
    require_no_other_use(model, means, [(likelihood, 1)])
    require_no_other_use(model, factors, [(likelihood, 2), *[(means, 2)] * conjugate])

    inputs["center"] = of_means[0]
    if conjugate:
        claim("mean_precision", of_means[1], LearnedGammaRV, (means, 1))
    else:
        inputs["mean_sd"] = of_means[1]
    claim("excess_dof", excess, LearnedLogNormalRV, (factors, 0))
    claim("scale", scale, WishartScaleRV, (factors, 1))
    if op.student:
        claim("tails", tails, LearnedGammaRV, (likelihood, 3))

    slot_uses = [(means, len(of_means) - 1), *[(factors, 2)] * (not op.covariance.shared)]
    prior = None
    if claim("weights", weights, WeightsRV, (likelihood, 0), *slot_uses):
        prior = weights.owner.op.prior
        for position, each in enumerate(parameters(weights)):
            claim(f"weights.{position}", each, LearnedGammaRV, (weights, position))
            if f"weights.{position}" in owned:
                del inputs[f"weights.{position}"]
    graph = MixtureGraph(owned, inputs, op.covariance, conjugate, op.student, prior)
    _check_slots(model, graph, weights, [of_means[-1], factor_slots][: len(slot_uses)])
    if likelihood.ndim != 2 or parents(model, [counts, labels]):
        raise UnsupportedModelError(
            f"the rows, counts and labels of {likelihood.name!r} must be data"
        )
    return graph


def _is_plain(model: pm.Model, variable: Any, kind: type) -> bool:
    """Whether it is a free variable of this type, unbatched and under its default transform."""
    if not is_free(model, variable, kind) or variable.ndim != variable.owner.op.ndim_supp:
        return False
    default = _default_transform(variable.owner.op, variable)
    return type(model.rvs_to_transforms[variable]) is type(default)


def _check_slots(model: pm.Model, graph: MixtureGraph, weights: Any, slots: list[Any]) -> None:
    """The components' priors must cover exactly the slots that the weights can use."""
    prior = graph.weight_prior
    if prior is None:
        for rv in parents(model, [weights, *slots]):
            if getattr(rv.owner.op, "needs_own_step", False):
                uses = [use.name for use in other_uses(model, rv, [])]
                raise UnsupportedModelError(
                    f"{rv.name!r} varies in size, so it must be the weights of one mixture, "
                    f"unchanged, and nothing else; but it feeds {', '.join(map(repr, uses))}"
                )
    elif prior.varies:
        if any(unwrap(each) is not weights for each in slots):
            raise UnsupportedModelError(
                f"{weights.name!r} varies in size, so the priors of the means and the factors "
                "must be given it as their weights"
            )
        if np.any(evaluate(graph.inputs["labels"]) >= 0):
            raise UnsupportedModelError(f"known labels need {weights.name!r} to have a fixed size")
        if prior.infinite and (
            tails := parents(model, [graph.inputs.get("tails", slots[0].shape)])
        ):
            raise UnsupportedModelError(
                f"under an infinite prior, {tails[0].name!r} must be fixed or a LearnedGamma"
            )
