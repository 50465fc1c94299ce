"""Recognising a feature model in a PyMC graph, and deciding which of its variables to sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV

from ...models.features.likelihood import BETWEEN_BOUNDS, LinearGaussianRV, LoadingsRV, ScaleRV
from ...models.features.priors import (
    NEGATIVE,
    BetaBernoulliRV,
    FeatureMatrixRV,
    FeatureSticksRV,
    StickBreakingRV,
)
from ...models.hyperpriors import LearnedGammaRV
from ..features.prior import FINITE, PROCESS, STICKS
from .graph import UnsupportedModelError, other_uses, parameters, parents, unwrap
from .values import evaluate

# The types that a step can sample, each only under the transform that it knows.
_TRANSFORMS: dict[type, Any] = {
    LoadingsRV: None,
    ScaleRV: BETWEEN_BOUNDS,
    FeatureSticksRV: NEGATIVE,
    LearnedGammaRV: pm.distributions.transforms.log,
}
CLAIMS = (FeatureMatrixRV, FeatureSticksRV, LoadingsRV, ScaleRV)


def feature_matrices(model: pm.Model) -> list[Variable]:
    """The unobserved feature matrices of a model."""
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, FeatureMatrixRV)]


class Likelihood(NamedTuple):
    """x ~ Normal(z @ loadings + the sum of `terms`, sigma), with one sigma a column at most."""

    x: Any
    z: Any
    loadings: Any
    terms: list[Any]
    sigma: Any


def read_likelihood(model: pm.Model, z: Any) -> Likelihood:
    """Find the linear-Gaussian likelihood of `z`, or raise `UnsupportedModelError`."""
    for x in other_uses(model, z, []):
        if x in model.observed_RVs and type(x.owner.op) in (NormalRV, LinearGaussianRV):
            mu, sigma = parameters(x)
            terms = _operands(mu, scalar.Add)
            for term in terms:
                op = term.owner and term.owner.op
                if not isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
                    continue
                left, loadings = map(unwrap, term.owner.inputs)
                plain = x.ndim == z.ndim == loadings.type.ndim == 2 and by_column(sigma)
                if left is z and plain and term.type.broadcastable <= x.type.broadcastable:
                    terms.remove(term)
                    return Likelihood(x, z, loadings, terms, sigma)
    raise UnsupportedModelError(f"{z.name!r} has no linear-Gaussian likelihood")


def by_column(variable: Any) -> bool:
    """Whether a variable, broadcast against the table, is the same in every row."""
    return all(variable.type.broadcastable[:-1])


def _operands(variable: Any, operation: type) -> list[Any]:
    """The terms of a sum, or the factors of a product."""
    variable = unwrap(variable)
    op = variable.owner and variable.owner.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, operation):
        return [each for part in variable.owner.inputs for each in _operands(part, operation)]
    return [variable]


@dataclass
class Reading:
    """One attempt at reading a model, in which the variables `declined` are left to other steps.

    Attributes
    ----------
    roles : dict
        The variables that the step samples, by the part that they play.
    inputs : dict
        The expressions that it conditions on.
    known : list
        The parameters, as (variable, position), that have been taken apart into those two.
    tied : dict
        Whether the prior scale of "loadings" and of "offset" is a multiple of the learned noise.
    """

    model: pm.Model
    declined: set[Variable]
    kind: int = PROCESS
    roles: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    known: list[tuple[Variable, int]] = field(default_factory=list)
    tied: dict[str, bool] = field(default_factory=dict)

    def take(self, role: str, rv: Any, rv_type: type) -> bool:
        """Give `rv` a role, if it is free for one."""
        if not (
            role not in self.roles
            and rv in self.model.free_RVs
            and isinstance(rv.owner.op, rv_type)
            and rv not in self.declined
            and self.model.rvs_to_transforms[rv] is _TRANSFORMS[rv_type]
        ):
            return False
        self.roles[role] = rv
        if rv_type in (ScaleRV, LearnedGammaRV):
            self.inputs |= {f"{role}_{i}": each for i, each in enumerate(self.open(rv))}
        return True

    def open(self, rv: Variable) -> list[Any]:
        """The parameters of `rv`, which the caller must account for."""
        found = parameters(rv)
        self.known += [(rv, position) for position in range(len(found))]
        return found

    def read_prior(self, z: Variable) -> None:
        if z.type.ndim != 2:
            raise UnsupportedModelError(f"{z.name!r} is a batch of matrices: declare each apart")
        self.roles["z"] = z
        alpha, *others = self.open(z)[:-2]
        if isinstance(z.owner.op, BetaBernoulliRV):
            self.kind = FINITE
        elif isinstance(z.owner.op, StickBreakingRV):
            self.kind = STICKS
            if not self.take("sticks", alpha, FeatureSticksRV):
                self.inputs["sticks"] = alpha
                return
            alpha = self.open(alpha)[0]
        else:
            self.inputs["concentration"], self.inputs["discount"] = others
        if not self.take("alpha", alpha, LearnedGammaRV):
            self.inputs["alpha"] = alpha

    def read_linear_gaussian(self, likelihood: Likelihood) -> None:
        x, z, loadings, terms, sigma = likelihood
        self.read_prior(z)
        self.open(x)
        if "sticks" in self.inputs:
            raise UnsupportedModelError(f"the frequencies of {z.name!r} are not its own sticks")
        if not self.take("loadings", loadings, LoadingsRV):
            raise UnsupportedModelError(f"the loadings of {z.name!r} are not a thali.Loadings")
        factors = _operands(sigma, scalar.Mul)
        others = [
            each for each in factors if each.ndim > 1 or not self.take("noise", each, ScaleRV)
        ]
        self.inputs["noise_base"] = math.prod(others, start=pt.constant(1.0, dtype="float64"))
        self.inputs["x"] = self.model.rvs_to_values[x]

        mean = self._read_coefficients("loadings")
        if parents(self.model, [mean]) or evaluate(mean).any():
            raise UnsupportedModelError(f"the prior mean of {loadings.name!r} is not zero")
        known = []
        for term in terms:
            whole_row = term.ndim == 1 and term.type.broadcastable <= x.type.broadcastable[1:]
            if whole_row and self.take("offset", term, LoadingsRV):
                self.inputs["center"] = self._read_coefficients("offset")
            else:
                known.append(term)
        self.inputs["mean"] = sum(known, start=pt.constant(0.0, dtype="float64"))

    def _read_coefficients(self, role: str) -> Any:
        """Take apart the prior scale of the loadings or the offset, and return the prior mean."""
        mean, sigma = self.open(self.roles[role])
        self.tied[role], base = False, pt.constant(1.0, dtype="float64")
        for factor in _operands(sigma, scalar.Mul):
            op = factor.owner and factor.owner.op
            by_slot = role == "loadings" and isinstance(op, DimShuffle) and op.new_order == (0, "x")
            inner = factor.owner.inputs[0] if by_slot else factor
            noise = self.roles.get("noise")
            if factor is noise and not self.tied[role]:
                self.tied[role] = True
            elif (
                inner is noise
                or inner.ndim != by_slot
                or (inner.ndim and inner in self.roles.values())
                or not self.take(f"{role}_ratio", inner, ScaleRV)
            ):
                base = base * factor
        self.inputs[f"{role}_base"] = base
        return mean


def settle(model: pm.Model, read: Callable[[Reading], None], required: tuple[str, ...]) -> Reading:
    """Read a model again and again, declining variables until the step accounts for all uses.

    What is declined becomes an input, and is left to NUTS. A role in `required` cannot be. The
    feature matrix is exempt unless it is required.
    """
    declined: set[Variable] = set()
    while True:
        reading = Reading(model, declined)
        read(reading)
        conditioned_on = parents(model, reading.inputs.values())
        before = len(declined)
        for role, rv in reading.roles.items():
            uses = other_uses(model, rv, reading.known)
            if role in required and (uses or rv in conditioned_on):
                where = repr(uses[0].name) if uses else "another part of the same model"
                raise UnsupportedModelError(f"{rv.name!r} also feeds {where}")
            if role != "z" and (uses or rv in conditioned_on):
                declined.add(rv)
        if len(declined) == before:
            return reading


def read_conjugate(model: pm.Model, z: Variable) -> Reading:
    """Read all of a linear-Gaussian feature model, or raise `UnsupportedModelError`."""
    likelihood = read_likelihood(model, z)
    return settle(model, lambda each: each.read_linear_gaussian(likelihood), ("z", "loadings"))
