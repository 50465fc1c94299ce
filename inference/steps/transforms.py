"""Between a chain's values and a point's, by the model's own transforms."""

from collections.abc import Collection, Mapping
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from ..draws import Arrays
from .graph import Point
from .values import UNCOMPILED


class Transforms:
    """For some variables, by role. It pickles without the model.

    A point is written at every draw, so that is compiled. One is read only when a chain starts
    or another step has changed it, so that is not.
    """

    def __init__(
        self, model: pm.Model, variables: Mapping[str, Any], logarithms: Collection[str]
    ) -> None:
        self.keys = {role: model.rvs_to_values[rv].name for role, rv in variables.items()}
        naturals = model.replace_rvs_by_values(list(variables.values()))
        backward = [
            pt.log(each) if role in logarithms else each
            for role, each in zip(variables, naturals, strict=True)
        ]
        self._read = _Function(model, [], backward, UNCOMPILED)
        self._changed, stand_ins, forward = [], [], []
        for role, rv in variables.items():
            if (transform := model.rvs_to_transforms[rv]) is not None or role in logarithms:
                self._changed.append(role)
                stand_ins.append(rv.type())
                value = pt.exp(stand_ins[-1]) if role in logarithms else stand_ins[-1]
                forward.append(transform.forward(value, *rv.owner.inputs) if transform else value)
        forward = model.replace_rvs_by_values(forward) if forward else []
        self._write = _Function(model, stand_ins, forward, None if forward else UNCOMPILED)

    def read(self, point: Point) -> Arrays:
        return dict(zip(self.keys, self._read([], point), strict=True))

    def write(self, values: Arrays, point: Point) -> Point:
        changed = self._write([values[role] for role in self._changed], point)
        values.update(zip(self._changed, changed, strict=True))
        return {key: values[role] for role, key in self.keys.items()}


class _Function:
    """Outputs of some arguments, and of whichever of a point's values they need."""

    def __init__(self, model: pm.Model, inputs: list[Any], outputs: list[Any], mode: Any) -> None:
        used = [value for value in model.value_vars if value in set(graph_inputs(outputs))]
        self.keys = [value.name for value in used]
        self.function = pytensor.function([*inputs, *used], outputs, mode, trust_input=not mode)

    def __call__(self, arguments: list[Any], point: Point) -> Any:
        return self.function(*arguments, *[point[key] for key in self.keys])
