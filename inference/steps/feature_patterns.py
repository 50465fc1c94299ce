"""The patterns by which the matcher recovers a feature model's Spec from a PyMC graph."""

import math
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.op import RandomVariable

from ...models.core import UnsupportedModelError
from ...models.data.table import Table
from ...models.features.flexible import Flexibility, FlexibleRV
from ...models.features.laws import LAWS, FeatureMatrix
from ...models.features.likelihood import LinearGaussianRV, LinkedGaussianRV, LoadingsRV, ScaleRV
from ...models.features.priors import FeatureMatrixRV
from ...models.features.spec import FeatureSpec, RegressionTerm, ScalePrior, Spread
from ...models.spec import tensors
from .graph import other_uses, parameters, parents, unwrap
from .matcher import GraphMatcher
from .values import as_built, evaluate, observed_table

_LIKELIHOODS = NormalRV, LinearGaussianRV, LinkedGaussianRV


def feature_matrix(matcher: GraphMatcher, z: Any) -> FeatureMatrix:
    """The pattern of Z and its prior."""
    if z.type.ndim != 2:
        raise UnsupportedModelError(f"{z.name!r} is a batch of matrices: declare each apart")
    *own, rows, slots = matcher.require("z", z, FeatureMatrixRV)
    [law] = [each for each in LAWS.values() if isinstance(z.owner.op, each.rv_type)]
    prior, alpha = law.match(matcher, *own)
    return FeatureMatrix(prior, alpha, rows, slots)


def linear_gaussian(matcher: GraphMatcher, z: Any) -> FeatureSpec:
    """The pattern of a whole model that `FeatureChain` can sample."""
    model, matrix = matcher.model, feature_matrix(matcher, z)
    x, loadings, terms = find_likelihood(model, z)
    flexible = _flexible_parts(matcher, x)
    if matrix.prior.keeps_frequencies and tensors(matrix.prior):
        raise UnsupportedModelError(f"the frequencies of {z.name!r} are not its own sticks")
    _, sigma, *shape = matcher.parameters(x)
    noise, links = _spread(matcher, "noise_sd", sigma), getattr(x.owner.op, "links", None)
    if links and links.size:  # only a builder makes one, and gives it a standard normal prior
        matcher.require("link_shape", shape[0], LoadingsRV)
    mean, sd = matcher.require("loadings", loadings, LoadingsRV)
    if parents(model, [mean]) or evaluate(mean).any():
        raise UnsupportedModelError(f"the prior mean of {loadings.name!r} is not zero")
    if "factor_loadings" in (taken := matcher.variables):
        # A scale that the factors' loadings share is not the features' ratio: NUTS takes it.
        scales = parents(model, parameters(taken["factor_loadings"])[1:])
        matcher.declined.update(rv for rv in scales if rv not in taken.values())
    spread, offset, center, known = _spread(matcher, "loading_ratio", sd), None, 0.0, 0.0
    regression = None
    for term in (each for each in terms if not _is_flexible(each)):
        whole_row = term.ndim == 1 and term.type.broadcastable <= x.type.broadcastable[1:]
        if whole_row and (found := matcher.take("offset", term, LoadingsRV)):
            center, offset = found[0], _spread(matcher, "offset_ratio", found[1])
        elif not regression and (regression := _regression(matcher, term, x)):
            continue
        else:
            known = known + term
    data = model.rvs_to_values[x]
    shared = not any(each.ndim for each in _plain_factors(sigma))
    parts = noise, spread, offset, center, known, shared, flexible, regression
    return FeatureSpec(data, links, matrix, *parts)


def _regression(matcher: GraphMatcher, term: Any, x: Any) -> RegressionTerm | None:
    """Take a term that is a matrix times `Loadings` about zero, one for each of x's columns."""
    if not (factors := _factors(term)) or {each.ndim for each in factors} != {2}:
        return None
    design, coefficients = factors
    if not (coefficients.owner and isinstance(coefficients.owner.op, LoadingsRV)):
        return None
    mean = parameters(coefficients)[0]
    if parents(matcher.model, [mean]) or evaluate(mean).any():
        return None
    if any(a > b for a, b in zip(term.type.broadcastable, x.type.broadcastable, strict=True)):
        return None
    found = matcher.take("coefficients", coefficients, LoadingsRV)
    return RegressionTerm(design, found[1]) if found else None


def _factors(term: Any) -> list[Any]:
    """The two sides of a product of matrices, or nothing if the term is not one."""
    op = term.owner and term.owner.op
    product = isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)
    return [*map(unwrap, term.owner.inputs)] if product else []


def _flexible_parts(matcher: GraphMatcher, x: Any) -> Flexibility | None:
    """Take the variables of `Flexibility.declare`, which alone makes them and relates them."""
    parts = [rv for rv in ancestors([x]) if rv.owner and isinstance(rv.owner.op, FlexibleRV)]
    parts = [rv for rv in parts if rv is rv.owner.outputs[-1]]
    if not parts:
        return None
    flexible = parts[0].owner.op.prior_of_parts
    if sorted(rv.owner.op.role for rv in parts) != sorted(flexible.roles):
        raise UnsupportedModelError("some of the flexible model's variables have been replaced")
    for rv in parts:
        matcher.require(rv.owner.op.role, rv, FlexibleRV)
    return flexible


def _is_flexible(operand: Any) -> bool:
    """Whether a term or a factor is one that `Flexibility.declare` made, around its variable."""
    while operand.owner and not isinstance(operand.owner.op, RandomVariable):
        if not operand.owner.inputs:
            return False
        operand = operand.owner.inputs[0]
    return bool(operand.owner) and isinstance(operand.owner.op, FlexibleRV)


def _plain_factors(sd: Any) -> list[Any]:
    return [each for each in _operands(sd, scalar.Mul) if not _is_flexible(each)]


def _spread(matcher: GraphMatcher, role: str, sd: Any) -> Spread:
    """Take a standard deviation apart into a `Scale` for this role, others' scales, and a rest."""
    scale, rest, taken = None, [], matcher.variables
    shares: list[str] = []
    for factor in _plain_factors(sd):
        op = factor.owner and factor.owner.op
        by_slot = isinstance(op, DimShuffle) and op.new_order == (0, "x")
        rv = factor.owner.inputs[0] if by_slot and role == "loading_ratio" else factor
        # The offset has one ratio at most: the loadings', or its own.
        sharing = "noise_sd" if taken.get("noise_sd") is factor else None
        if role == "offset_ratio" and not factor.ndim and taken.get("loading_ratio") is factor:
            sharing = None if scale else "loading_ratio"
        fits = rv.ndim <= (role == "noise_sd" or rv is not factor) and "loading_ratio" not in shares
        if sharing and sharing not in (role, *shares):
            shares.append(sharing)
        elif fits and (found := matcher.take(role, rv, ScaleRV)):
            scale = ScalePrior(found[0], found[1], found[2], tuple(evaluate(rv.shape).tolist()))
        else:
            rest.append(factor)
    return Spread(math.prod(rest, start=pt.constant(1.0, dtype="float64")), scale, tuple(shares))


def find_likelihood(model: pm.Model, z: Any) -> tuple[Any, Any, list[Any]]:
    """Find x ~ Normal(z @ loadings + a sum of terms, sigma), with one sigma a column at most."""
    for x in other_uses(model, z, []):
        if x in model.observed_RVs and type(x.owner.op) in _LIKELIHOODS:
            mu, sigma, *_ = parameters(x)
            terms = _operands(mu, scalar.Add)
            for term in terms:
                if not (factors := _factors(term)):
                    continue
                left, loadings = factors
                by_column = all(all(s.type.broadcastable[:-1]) for s in _plain_factors(sigma))
                plain = x.ndim == loadings.type.ndim == 2 and by_column
                if left is z and plain and term.type.broadcastable <= x.type.broadcastable:
                    terms.remove(term)
                    return x, loadings, terms
    raise UnsupportedModelError(f"{z.name!r} has no linear-Gaussian likelihood")


def _operands(variable: Any, operation: type) -> list[Any]:
    """The terms of a sum, or the factors of a product."""
    variable = unwrap(variable)
    op = variable.owner and variable.owner.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, operation):
        return [each for part in variable.owner.inputs for each in _operands(part, operation)]
    return [variable]


def feature_table(model: pm.Model, z: Any) -> Table:
    """The table whose rows hold the features `z`."""
    x = find_likelihood(model, z)[0]
    if isinstance(x.owner.op, LinkedGaussianRV) and not as_built(model, x):
        raise UnsupportedModelError("The model's data have been replaced. Build it from the new.")
    return observed_table(model, x)
