"""What thali's steps have in common, and how a bare `pm.sample()` finds them."""

import logging
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from pymc.step_methods.compound import (
    BlockedStep,
    Competence,
    CompoundStep,
    StepMethodState,
    infer_warn_stats_info,
)
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator
from pytensor.graph.basic import Variable

from ...models.hyperpriors import LearnedGammaRV, LearnedLogNormalRV
from ..engines.mapped import Mapped
from ..numerics.streams import Stream, open_stream
from .graph import Point, UnsupportedModelError

_log = logging.getLogger("pymc")
_STEPS: list[Any] = []


@dataclass_state
class StepState(StepMethodState):
    tune: bool
    iteration: int
    chain: Any


class Step(BlockedStep):
    """A step that serves one distribution of a model, and the variables around it.

    A subclass's constructor takes that distribution's variable and the model, checks the graph,
    raises `UnsupportedModelError` if it does not match, and passes on the variables that it will
    sample. It keeps no reference to the model, so that it pickles small.

    Attributes
    ----------
    claims : tuple of type
        The `RandomVariable` types that `pm.sample` should offer to this step.
    chain : object
        Everything that one chain carries from draw to draw. It is None when a chain starts.
    iteration, tune_steps : int
        The steps that this chain has taken, and the length of its warm-up.
    folder : Path or None
        If set, a pickle of the step leaves its large arrays there, for processes to share.
    """

    claims: ClassVar[tuple[type, ...]] = ()
    folder: Path | None = None
    _state_class = StepState
    _stream: Stream | None
    _streamed: np.random.Generator | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # PyMC's version would keep the model, to pickle it with the step.
        return object.__new__(cls)

    def __init__(self, model: pm.Model, rvs: list[Variable], rng: Any = None) -> None:
        self.vars = [model.rvs_to_values[rv] for rv in rvs]
        self.stats_dtypes, _ = infer_warn_stats_info([], self.stats_dtypes_shapes, self.name)
        self.setup_chain(get_random_generator(rng), 0, 0)

    @property
    @abstractmethod
    def name(self) -> str:
        """The key of this step's options in `pm.sample(thali={name: {...}})`."""

    @classmethod
    @abstractmethod
    def targets(cls, model: pm.Model) -> list[Variable]:
        """The variables of the model for which one of these steps should be made."""

    @abstractmethod
    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        """Return new arrays for the step's variables, and its statistics. `point` is read-only."""

    def prepare(self) -> None:
        """Do once, before chains go to other processes, what each would otherwise do for itself."""

    def rehearse(self, model: pm.Model) -> None:
        """Take a chain's first step, and keep nothing."""
        self.setup_chain(np.random.default_rng(0), 1, 1)
        self.step(model.initial_point())

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if self._stream is None or self._streamed is not self.rng:
            self._stream, self._streamed = open_stream(self.rng), self.rng
        values, statistics = self.advance(point, self._stream)
        self.iteration += 1
        # The trace reads a point by position, and this keeps its order.
        return point | values, [statistics]

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self.tune_steps, self.iteration = tune > 0, tune, 0
        self.chain: Any = None
        self._stream = self._streamed = None

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        attributes = self.__dict__ | {"_stream": None, "folder": None}
        state = attributes if self.folder is None else Mapped(attributes, self.folder)
        return object.__new__, (type(self),), state


def register[S](step: S) -> S:
    """Class decorator: offer a step to `pm.sample`. Steps are asked in the order registered."""
    _STEPS.append(step)
    return step


class Dispatch(BlockedStep):
    """The one entry in PyMC's list of steps. Constructing it returns the steps for the model.

    PyMC offers variables by type alone, and all that a class wins form one block. This class wins
    all of thali's, and then shares them out with the whole model in view. What no step takes goes
    to NUTS, unless its type says `needs_own_step`, or it is discrete: then the model is refused.
    """

    name = "thali"

    def __new__(  # type: ignore[misc]
        cls,
        vars: list[Variable],
        model: pm.Model,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        target_accept: float | None = None,
        **options: dict[str, Any],
    ) -> BlockedStep | CompoundStep:
        if unknown := set(options) - {step.name for step in _STEPS}:
            raise ValueError(f"thali has no step named {unknown.pop()!r}.")
        left = list(vars)
        steps: list[BlockedStep] = []
        reasons: list[str] = []
        for kind in _STEPS:
            for target in kind.targets(model):
                try:
                    step = kind(target, model=model, **options.get(str(kind.name), {}))  # type: ignore[arg-type, call-arg, misc]
                except UnsupportedModelError as reason:
                    reasons.append(str(reason))
                    continue
                if any(value in left for value in step.vars):
                    steps.append(step)
                    left = [value for value in left if value not in step.vars]
        if left:
            _check_differentiable([model.values_to_rvs[value] for value in left], reasons)
            given = {"initial_point": initial_point, "compile_kwargs": compile_kwargs}
            given |= {} if target_accept is None else {"target_accept": target_accept}
            steps.append(pm.NUTS(left, model=model, **given))
        return steps[0] if len(steps) == 1 else CompoundStep(steps)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        claimed = (LearnedGammaRV, LearnedLogNormalRV, *(t for s in _STEPS for t in s.claims))
        return Competence.IDEAL if isinstance(var.owner.op, claimed) else Competence.INCOMPATIBLE


def _check_differentiable(rvs: list[Any], reasons: list[str]) -> None:
    """Refuse to hand NUTS a variable that it would sample wrongly."""
    why = "; ".join(dict.fromkeys(reasons)) or "no likelihood of thali's uses it directly"
    for rv in rvs:
        if rv.dtype != "float64" or getattr(rv.owner.op, "needs_own_step", False):
            raise UnsupportedModelError(
                f"thali cannot sample {rv.name!r}: {why}. Remove that dependence, or give the "
                "model a fixed size and choose another step for it."
            )
    if reasons:
        _log.info("NUTS takes %s, because %s.", ", ".join(rv.name for rv in rvs), why)


pm.step_methods.STEP_METHODS.insert(0, Dispatch)
