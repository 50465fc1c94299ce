"""The values of a model's expressions: at a step's point, or at every draw of a posterior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import graph_inputs

from ...models.data.reading import read_table
from ...models.data.table import Table
from .graph import Point, parents

UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer="None")


class Inputs:
    """The current values of graph expressions that a step conditions on.

    Expressions of constants and data are evaluated once, and again after `pm.set_data`. Those of
    free variables are compiled, and evaluated at every point. It pickles without the model.

    Attributes
    ----------
    values : list
        The arrays, as of the last `refresh`. Masked cells are NaN. Do not write to them.
    varying : list
        The positions of those that depend on free variables.
    """

    def __init__(self, model: pm.Model, expressions: list[Variable]) -> None:
        self.varying = [i for i, each in enumerate(expressions) if parents(model, [each])]
        graphs = model.replace_rvs_by_values(expressions)
        self.values: list[Any] = [None] * len(graphs)
        self._fixed = {
            i: _without_free_shapes(model, graph)
            for i, graph in enumerate(graphs)
            if i not in self.varying
        }
        self._stale = set(self._fixed)
        # For each shared variable, the positions that depend on it, and the value last seen in it.
        self._users: dict[SharedVariable, set[int]] = {}
        self._seen: dict[SharedVariable, object] = {}
        for i, graph in self._fixed.items():
            for root in graph_inputs([graph]):
                if isinstance(root, SharedVariable):
                    self._users.setdefault(root, set()).add(i)
        if self.varying:
            self._keys = [value.name for value in model.value_vars]
            outputs = [graphs[i] for i in self.varying]
            self._function = model.compile_fn(
                outputs, inputs=model.value_vars, point_fn=False, on_unused_input="ignore"
            )

    def refresh(self, point: Point) -> bool:
        """Bring `values` up to date, and return whether any may have changed."""
        stale, self._stale = self._stale, set()
        for shared, users in self._users.items():
            if (value := shared.container.storage[0]) is not self._seen.get(shared):
                self._seen[shared] = value
                stale |= users
        for i in stale:
            self.values[i] = evaluate(self._fixed[i])
        if self.varying:
            results = self._function(*(point[key] for key in self._keys))
            for i, value in zip(self.varying, results, strict=True):
                self.values[i] = value
        return bool(stale or self.varying)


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
        value = graph.eval(mode=UNCOMPILED)
    return (
        np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)
    )


def as_built(model: pm.Model, rv: Any) -> bool:
    """Whether an observed variable still has the values that a builder gave it."""
    built, values = getattr(rv.tag, "values", None), evaluate(model.rvs_to_values[rv])
    return built is values or (built is not None and np.array_equal(built, values, equal_nan=True))


def observed_table(model: pm.Model, rv: Any) -> Table:
    """The table that a builder was given, if the model still observes it; or else its data."""
    if as_built(model, rv):
        return rv.tag.table
    names = model.coords.get(model.named_vars_to_dims.get(rv.name, (None,))[-1])
    table = read_table(evaluate(model.rvs_to_values[rv]), resolution=0)
    return replace(table, columns=tuple(names)) if names else table


def by_draw(
    model: pm.Model, expression: Any, draws: Mapping[Any, Any], shape: tuple[int, ...]
) -> np.ndarray:
    """An expression's value at each of `shape` draws, given those of the free variables by name."""
    needed: list[Any] = parents(model, [expression])
    if absent := [rv.name for rv in needed if rv.name not in draws]:
        raise ValueError(f"The draws lack {absent[0]!r}. Sample without var_names, or include it.")
    if expression in needed:
        return np.asarray(draws[expression.name])
    stand_ins = {rv: pt.constant(np.asarray(draws[rv.name])) for rv in needed}
    value = evaluate(vectorize_graph(expression, stand_ins))
    return np.broadcast_to(value, (*shape, *value.shape[value.ndim - expression.ndim :]))
