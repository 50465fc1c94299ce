"""What a step reads from a PyMC model: who depends on whom, and the values of its inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.scalar import Cast, Identity
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

type Point = dict[str, np.ndarray]


class UnsupportedModelError(ValueError):
    """The model breaks an assumption of a step. The message names the variable."""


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


def is_free(model: pm.Model, variable: Variable, rv_type: type) -> bool:
    """Whether `variable` is itself an unobserved variable of the model, of the given type."""
    return variable in model.free_RVs and isinstance(variable.owner.op, rv_type)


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


def require_no_other_use(
    model: pm.Model, rv: Variable, known: Iterable[tuple[Variable, int]]
) -> None:
    """Refuse a model in which `other_uses` finds anything."""
    if uses := other_uses(model, rv, known):
        raise UnsupportedModelError(
            f"{rv.name!r} also feeds {uses[0].name!r}, which the step cannot account for"
        )


def value_name(model: pm.Model, rv: Variable) -> str:
    """The key under which a point holds the variable, transformed."""
    return model.rvs_to_values[rv].name


class Inputs:
    """The current values of graph expressions that a step conditions on.

    Expressions of constants and data are evaluated once, and again after `pm.set_data`. Those of
    free variables are compiled, and evaluated at every point. It pickles without the model.

    Attributes
    ----------
    values : dict
        The arrays, by name, as of the last `refresh`. Masked cells are NaN. Do not write to them.
    varying : set
        The names that depend on free variables.
    """

    def __init__(self, model: pm.Model, expressions: Mapping[str, Variable]) -> None:
        self.varying = {name for name, each in expressions.items() if parents(model, [each])}
        graphs = dict(
            zip(expressions, model.replace_rvs_by_values(list(expressions.values())), strict=True)
        )
        self._fixed = {
            name: _without_free_shapes(model, graph)
            for name, graph in graphs.items()
            if name not in self.varying
        }
        # For each shared variable, the names that depend on it, and the value last seen in it.
        self._users: dict[SharedVariable, set[str]] = {}
        for name, graph in self._fixed.items():
            for root in graph_inputs([graph]):
                if isinstance(root, SharedVariable):
                    self._users.setdefault(root, set()).add(name)
        self._seen: dict[SharedVariable, object] = {}
        self._order = sorted(self.varying)
        self._function = None
        if self.varying:
            self._keys = [value.name for value in model.value_vars]
            self._function = model.compile_fn(
                [graphs[name] for name in self._order],
                inputs=model.value_vars,
                point_fn=False,
                on_unused_input="ignore",
            )
        self.values: dict[str, np.ndarray] = {}

    def refresh(self, point: Point) -> set[str]:
        """Bring `values` up to date, and return the names that may have changed."""
        changed = set() if self.values else set(self._fixed)
        for shared, names in self._users.items():
            if (value := shared.container.storage[0]) is not self._seen.get(shared):
                self._seen[shared] = value
                changed |= names
        for name in changed:
            self.values[name] = evaluate(self._fixed[name])
        if self._function is not None:
            results = self._function(*(point[key] for key in self._keys))
            self.values.update(zip(self._order, results, strict=True))
            changed.update(self._order)
        return changed


def _without_free_shapes(model: pm.Model, graph: Variable) -> Variable:
    """Stand the initial point in for free variables, of which the graph uses only the shapes."""
    used = [root for root in graph_inputs([graph]) if root in model.value_vars]
    if not used:
        return graph
    point = model.initial_point()
    stand_ins = {value: value.type.filter_variable(point[value.name]) for value in used}
    return pytensor.graph.graph_replace(graph, stand_ins)


def evaluate(graph: Any) -> np.ndarray:
    """The value of an expression of constants and data. Nothing is compiled."""
    if isinstance(graph, Constant):
        value = graph.data
    elif isinstance(graph, SharedVariable):
        value = graph.get_value(borrow=True)
    else:
        value = graph.eval(mode=pytensor.compile.Mode(linker="py", optimizer="None"))
    return (
        np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)
    )
