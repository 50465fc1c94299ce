"""What a step reads from a PyMC model: which variable is which, and who depends on whom."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast, Identity
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

type Point = dict[str, np.ndarray]


def unwrap(variable: Variable) -> Variable:
    """The variable under any copies, widening casts and leading broadcast axes."""
    while variable.owner is not None:
        op = variable.owner.op
        if isinstance(op, DimShuffle):
            transparent = op.is_left_expand_dims
        elif isinstance(op, Elemwise):
            transparent = isinstance(op.scalar_op, Identity) or (
                isinstance(op.scalar_op, Cast) and variable.type.dtype == "float64"
            )
        else:
            transparent = isinstance(op, ViewOp | SpecifyShape)
        if not transparent:
            break
        variable = variable.owner.inputs[0]
    return variable


def parameters(rv: Variable) -> list[Any]:
    """The parameters of a random variable, each unwrapped."""
    return [unwrap(parameter) for parameter in rv.owner.op.dist_params(rv.owner)]


def parents(model: pm.Model, expressions: Iterable[Variable]) -> list[Variable]:
    """The free variables on whose values, not only on whose shapes, the expressions depend."""
    expressions = list(expressions)
    shapes = [
        variable
        for variable in ancestors(expressions, blockers=model.basic_RVs)
        if variable.owner is not None and isinstance(variable.owner.op, Shape | Shape_i)
    ]
    reached = set(ancestors(expressions, blockers=[*model.basic_RVs, *shapes]))
    return [rv for rv in model.free_RVs if rv in reached]


def other_uses(model: pm.Model, rv: Variable, known: Iterable[tuple[Variable, int]]) -> list[Any]:
    """The variables and potentials that depend on `rv` in a way that a step does not know of.

    Each pair in `known` is a random variable and the position of one of its parameters, in which
    the step accounts for `rv`.
    """
    known = set(known)
    uses = [term for term in model.potentials if rv in parents(model, [term])]
    for child in model.basic_RVs:
        op = child.owner.op
        inputs = parameters(child) if hasattr(op, "dist_params") else child.owner.inputs
        others = [each for position, each in enumerate(inputs) if (child, position) not in known]
        if rv in parents(model, others):
            uses.append(child)
    return uses
