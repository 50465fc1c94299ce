"""A chain of a Spec in which the user gave hyperpriors that only NUTS can sample."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import CompoundStep

from ..chain import Chain
from ..draws import Draw
from .chain_step import ChainStep
from .transforms import Transforms


class ChainWithNuts(Chain):
    """Our step and NUTS in turn, by PyMC's protocol. A draw gains NUTS's variables, by name."""

    may_end_tuning = False  # NUTS, and the searches beside it, plan by the whole length

    def __init__(self, model: pm.Model, step: ChainStep, target_accept: float | None) -> None:
        rest = [value for value in model.value_vars if value not in step.vars]
        options = {} if target_accept is None else {"target_accept": target_accept}
        self.step, self.nuts = step, pm.NUTS(rest, model=model, **options)
        # NUTS is compiled once for all chains. This has the one whose state it now holds.
        self._holder: list[ChainWithNuts] = []
        self.initial = model.initial_point()
        rvs = [model.values_to_rvs[value] for value in rest]
        self.transforms = Transforms(model, {rv.name: rv for rv in rvs}, ())
        self.default_tune = max(self.step.chain.default_tune, self.nuts.default_tune_steps or 0)

    def prepare(self) -> None:
        self.step.chain.prepare()

    def rehearsals(self) -> list[Callable[[], object]]:
        return self.step.chain.rehearsals()

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        self._nuts_state: Any = None
        self._take_nuts()
        self.step = copy.copy(self.step)
        self.step.chain = copy.copy(self.step.chain)
        self.both, self.point = CompoundStep([self.step, self.nuts]), self.initial
        self.both.setup_chain(rng, tune, draws)
        self.both.reset_tuning()

    def replan(self, tune: int, draws: int) -> None:
        super().replan(tune, draws)
        self.step.chain.replan(tune, draws)
        self._take_nuts()

    def _take_nuts(self) -> None:
        if self._holder != [self]:
            for other in self._holder:
                other._nuts_state = self.nuts.sampling_state
            if self._nuts_state is not None:
                self.nuts.sampling_state = self._nuts_state
            self._holder[:] = [self]

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        own = (each.mean() for each in self.transforms.read(self.point).values())
        return *self.step.chain.watch(statistics), *own

    def advance(self) -> dict[str, Any]:
        if self.iteration == self.tune:
            self.both.stop_tuning()
        self.point, (statistics, _) = self.both.step(self.point)
        return statistics

    def record(self, statistics: dict[str, Any]) -> Draw | None:
        draw = self.step.chain.record(statistics)
        return draw and (draw[0], {**draw[1], **self.transforms.read(self.point)})
