"""How a bare `pm.sample()` finds thali's steps."""

import logging
import weakref
from typing import Any, NamedTuple

import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, CompoundStep

from ...models.core import MODELS, CoreRV, UnsupportedModelError
from ...models.hyperpriors import LearnedGammaRV
from .chain_step import ChainStep
from .graph import Point
from .shuffling import Shuffle

_log = logging.getLogger("pymc")
_STEPS: list[type[ChainStep]] = []


def register[S: type[ChainStep]](step: S) -> S:
    """Class decorator: offer a step to `pm.sample`. Steps are asked in the order registered."""
    _STEPS.append(step)
    return step


class _Sharing(NamedTuple):
    """How our steps would share a model's variables."""

    steps: list[tuple[Any, Any, dict[str, Any]]]  # each one's class, target and variables by role
    reasons: list[str]  # why others could not be made

    @classmethod
    def of(cls, model: pm.Model) -> "_Sharing":
        steps, reasons = [], []
        for kind in _STEPS:
            for target in kind.targets(model):
                try:
                    steps.append((kind, target, kind.match(model, target).variables))
                except UnsupportedModelError as reason:
                    reasons.append(str(reason))
        return cls(steps, list(dict.fromkeys(reasons)))

    def left(self, rvs: list[Any]) -> list[Any]:
        """Those that no step takes. NUTS may have them, unless it would sample one wrongly."""
        left = [rv for rv in rvs if not any(rv in taken.values() for _, _, taken in self.steps)]
        why = "; ".join(self.reasons) or "no likelihood of thali's uses it directly"
        for rv in left:
            if rv.dtype != "float64" or getattr(rv.owner.op, "needs_own_step", False):
                raise UnsupportedModelError(
                    f"thali cannot sample {rv.name!r}: {why}. Remove that dependence, or give the "
                    "model a fixed size and choose another step for it."
                )
        if left and self.reasons:
            _log.info("NUTS takes %s, because %s.", ", ".join(rv.name for rv in left), why)
        return left


# For each model, by name: the variables that our steps take, and how many it had at the time.
_TAKEN: weakref.WeakKeyDictionary[pm.Model, tuple[int, set[str]]] = weakref.WeakKeyDictionary()


def _is_left_to_pymc(rv: Any) -> bool:
    """Whether its model is known, and no step of ours takes it there."""
    model = next((each for each in list(MODELS) if rv in each.free_RVs), None)
    if model is None or rv.dtype != "float64":
        return False
    if model not in _TAKEN or _TAKEN[model][0] != len(model.named_vars):
        sharing = _Sharing.of(model)
        sharing.left([x for x in model.free_RVs if _is_ours(x) and x.dtype == "float64"])
        names = {each.name for _, _, taken in sharing.steps for each in taken.values()}
        _TAKEN[model] = len(model.named_vars), names
    return rv.name not in _TAKEN[model][1]


def _is_ours(rv: Any) -> bool:
    claimed = (CoreRV, LearnedGammaRV, *(kind for step in _STEPS for kind in step.claims))
    return isinstance(rv.owner.op, claimed) or hasattr(rv.tag, "thali")


class Dispatch(BlockedStep):
    """The one entry in PyMC's list of steps. Constructing it returns the steps for the model.

    PyMC offers variables one by one, and all that a class wins form one block. This class wins
    those that our steps take, and the rest go to PyMC's own NUTS. It cannot tell the model of a
    variable that `pm.do` has copied: it then wins all of ours, and makes a NUTS for what is left,
    with the options in `thali={"nuts": {...}}`.
    """

    name = "thali"

    def __new__(  # type: ignore[misc]
        cls,
        vars: list[Any],
        model: pm.Model,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        **options: dict[str, Any],
    ) -> BlockedStep | CompoundStep:
        if unknown := set(options) - {"nuts", *(step.name for step in _STEPS)}:
            raise ValueError(f"thali has no step named {unknown.pop()!r}.")
        sharing, rvs = _Sharing.of(model), [model.values_to_rvs[value] for value in vars]
        left = [model.rvs_to_values[rv] for rv in sharing.left(rvs)]
        steps = [
            kind(target, model=model, **options.get(kind.name, {}))
            for kind, target, taken in sharing.steps
            if set(taken.values()).intersection(rvs)
        ]
        if len(sharing.steps) == len(steps) == 1 and not left:
            steps[0].shuffle = Shuffle.of(model, sharing.steps[0][2])
            if steps[0].shuffle:
                _log.info("Each draw's slots are shuffled. Use from_draws to align and check them.")
        if left:
            given = {"initial_point": initial_point, "compile_kwargs": compile_kwargs}
            steps.append(pm.NUTS(left, model=model, **given, **options.get("nuts", {})))
        return steps[0] if len(steps) == 1 else CompoundStep(steps)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        wanted = _is_ours(var) and not _is_left_to_pymc(var)
        return Competence.IDEAL if wanted else Competence.INCOMPATIBLE


pm.step_methods.STEP_METHODS.insert(0, Dispatch)
