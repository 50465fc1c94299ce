"""A chain as a PyMC step method."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator

from ...models.spec import map_tensors, tensors
from ..chain import SpecChain
from .graph import Point
from .matcher import Match
from .shuffling import Shuffle
from .transforms import Transforms
from .values import Inputs


@dataclass_state
class ChainStepState(StepMethodState):
    chain: Any
    written: Any


class ChainStep(BlockedStep):
    """A step that serves one distribution of a model, and the variables around it.

    A subclass's constructor takes that distribution's variable and the model, and passes on what
    its `match` finds. It keeps no reference to the model, so that it pickles small.

    Attributes
    ----------
    claims : tuple of type
        The `RandomVariable` types that `pm.sample` should offer to this step.
    inputs : Inputs
        The Spec's given values. Its `varying` is not empty if other steps sample some.
    chain : SpecChain
    shuffle : Shuffle, optional
        Set by a bare `pm.sample`, to store each draw's slots from a random one on.
    """

    name: ClassVar[str]  # the key of its options in `pm.sample(thali={name: {...}})`
    claims: ClassVar[tuple[type, ...]] = ()
    shuffle: Shuffle | None = None
    _state_class = ChainStepState

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # PyMC's version would keep the model, to pickle it with the step.
        return object.__new__(cls)

    def __init__(self, model: pm.Model, found: Match[Any], rng: Any = None) -> None:
        self.vars = [model.rvs_to_values[rv] for rv in dict.fromkeys(found.variables.values())]
        self.stats_dtypes = [{name: kind for name, (kind, _) in self.stats_dtypes_shapes.items()}]
        self.inputs = Inputs(model, tensors(found.spec))
        self._template = map_tensors(found.spec, lambda each: each.type())
        self.inputs.refresh(model.initial_point() if self.inputs.varying else {})
        self.chain = self.new_chain(self._spec())
        self.transforms = Transforms(model, found.variables, self.chain.logarithms)
        self.setup_chain(get_random_generator(rng), 0, 0)

    @classmethod
    @abstractmethod
    def targets(cls, model: pm.Model) -> list[Any]:
        """The variables of the model for which one of these steps should be made."""

    @classmethod
    @abstractmethod
    def match(cls, model: pm.Model, target: Any) -> Match[Any]:
        """Read the graph around a target, or raise `UnsupportedModelError`. Compile nothing."""

    @abstractmethod
    def new_chain(self, spec: Any) -> SpecChain[Any]:
        """A chain, not yet started, of the Spec at the model's initial point."""

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._lengths = tune, draws
        # A stream of its own, so that a chain is the same whether or not it is shuffled.
        self._shuffling = np.random.default_rng(copy.deepcopy(self.rng).integers(2**62))
        self.written: Point | None = None

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        chain, written = self.chain, self.written
        if written is None:
            chain.start(self.rng, *self._lengths)
        if self.inputs.refresh(point):
            chain.condition(self._spec())
        if written is None or not _holds(point, written):
            chain.read(self.transforms.read(point))
        statistics = chain.advance()
        chain.iteration += 1
        values = chain.write()
        if self.shuffle:
            self.shuffle.apply(self._shuffling, values, statistics)
        self.written = self.transforms.write(values, point)
        # The trace reads a point by position, and this keeps its order.
        return point | self.written, [statistics]

    def _spec(self) -> Any:
        values = iter(self.inputs.values)
        return map_tensors(self._template, lambda _: next(values))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__dict__


def _holds(point: Point, written: Point) -> bool:
    for key, value in written.items():
        if point[key] is not value and not np.array_equal(point[key], value):
            return False
    return True
