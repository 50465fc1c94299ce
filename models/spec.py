"""A Spec says what is believed, as plain data: a tree of frozen dataclasses and tuples.

A builder makes one from a table, and the PyMC model from it. A matcher recovers one from a graph.
Each value in the tree is one of:

- a number, an array or other plain data, which is given;
- a `Learned` prior, if our chain draws it;
- a tensor, if it is another's to supply: an unnamed `.dist()`, or an expression of a user's model.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from .core import learned
from .data.table import Table
from .hyperpriors import LearnedGamma, LearnedGammaRV, LearnedLogNormal, LearnedLogNormalRV
from .options import positive
from .part import Part


class Spec(Part):
    """The root of the tree."""

    @abstractmethod
    def build(self, table: Table) -> pm.Model:
        """The PyMC model. `table` lends its names, and is tagged on the observed variable."""


class Learned(Part):
    """A prior under which a chain draws a value. Its fields are the parameters of `rv_type`."""

    rv_type: ClassVar[type]

    @abstractmethod
    def declare(self, name: str, **options: Any) -> Any:
        """Add the variable to the current model."""


@dataclass(frozen=True)
class Gamma(Learned):
    shape: Any
    scale: Any
    rv_type = LearnedGammaRV
    lower = 0.0

    @property
    def first(self) -> float:
        """The value at the model's initial point."""
        return float(self.shape * self.scale)

    def log_density(self, above: Any) -> Any:
        """Of the logarithm of how far a value is `above` the `lower` bound, less a constant."""
        return self.shape * np.log(above) - above / self.scale

    def declare(self, name: str, **options: Any) -> Any:
        return LearnedGamma(name, self.shape, 1 / self.scale, **options)


@dataclass(frozen=True)
class LogNormal(Learned):
    mu: Any
    sigma: Any
    lower: Any
    rv_type = LearnedLogNormalRV

    @property
    def first(self) -> float:
        return float(self.lower + np.exp(self.mu))

    def log_density(self, above: Any) -> Any:
        return -0.5 * ((np.log(above) - self.mu) / self.sigma) ** 2

    def declare(self, name: str, **options: Any) -> Any:
        return LearnedLogNormal(name, self.mu, self.sigma, self.lower, **options)


class Matcher(Protocol):
    """What a part of a Spec uses to recover itself from a graph. `steps.matcher` is the one."""

    slots: list[Any]

    def parameters(self, rv: Any) -> list[Any]: ...

    def observed(self, rv: Any) -> Any: ...

    def length(self, value: Any) -> int: ...

    def take(self, role: str, rv: Any, rv_type: type) -> list[Any] | None: ...

    def require(self, role: str, rv: Any, *rv_types: type) -> list[Any]: ...

    def learn(self, role: str, value: Any, *priors: type[Learned]) -> Any: ...

    def follow_slots(self, slots: Any) -> None: ...


def hyperparameter(name: str, value: Any, default: Any) -> Any:
    """A Spec's value for a positive scalar, from the user's: None, a number or a tensor."""
    if value is None:
        return default
    return value if isinstance(value, Variable | Learned) else positive(name, value)


def declare(name: str, value: Any, **options: Any) -> Any:
    """A Spec's value as a part of the current model. What is to be learned gets `name`."""
    if isinstance(value, Learned):
        return value.declare(name, **options)
    return learned(name, value, **options) if isinstance(value, Variable) else value


def map_tensors[Tree](tree: Tree, function: Callable[[Variable], Any]) -> Tree:
    """A copy of a Spec, or of a part, with `function` of each tensor in the tensor's place."""
    result: Any = tree
    if isinstance(tree, Variable):
        result = function(tree)
    elif type(tree) is tuple:
        result = tuple(map_tensors(each, function) for each in result)
    elif is_dataclass(tree) and not isinstance(tree, type):
        result = copy.copy(tree)
        for field in fields(tree):
            object.__setattr__(result, field.name, map_tensors(getattr(tree, field.name), function))
    return result


def tensors(tree: Any) -> list[Variable]:
    """The tensors in a Spec, in the order that `map_tensors` visits them."""
    found: list[Variable] = []
    map_tensors(tree, found.append)
    return found
