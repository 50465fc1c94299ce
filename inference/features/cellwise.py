"""The chain of Z alone, under a likelihood that it can only evaluate. `ColumnGibbs` explains it."""

import math
from typing import Any

import numpy as np

from ...models.features.laws import FeatureMatrix
from ..chain import SpecChain
from ..draws import Arrays
from .moves.cells import draw_cells
from .prior import PriorSampler

_DECISIVE = 50.0  # a log ratio that stands in for an infinite one
_MOST_BLOCKS = 8
_HOTTEST = 0.03  # the power of the likelihood when warm-up starts


class CellwiseChain(SpecChain[FeatureMatrix]):
    """`terms` is the function of the likelihood's terms, its arguments, and Z's place there."""

    terms: tuple[Any, list[np.ndarray], int]

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        self.prior = PriorSampler(self.spec)

    def condition(self, spec: FeatureMatrix) -> None:
        values, self.spec, self.prior = self.prior.write(), spec, PriorSampler(spec)
        self.prior.read(values)

    def read(self, values: Arrays) -> None:
        self.z = np.array(values["z"], np.int8, order="C")
        self.prior.read(values)

    def write(self) -> Arrays:
        return self.prior.write() | {"z": self.z.copy()}

    def record(self, statistics: dict[str, Any]) -> None:
        """No fit is made of this chain."""

    def advance(self) -> dict[str, Any]:
        z, counts = self.z, self.z.sum(axis=0, dtype=np.int64)
        if self.iteration == 0:
            self._block, self._cooling = float(len(z)), 0 if z.any() else self.tune // 2
        self._power = _HOTTEST ** max(1 - self.iteration / self._cooling, 0) if self._cooling else 1
        current = self._evaluate()
        for slot in range(z.shape[1]):
            for _ in range(min(math.ceil(len(z) / self._block), _MOST_BLOCKS)):
                current = self._update(slot, counts, current)
        self.prior.draw(counts, self.rng, self.stream)
        return {"n_features": np.count_nonzero(counts)}

    def _evaluate(self) -> list[np.ndarray]:
        function, arguments, place = self.terms
        arguments[place] = self.z
        return function(*arguments)

    def _update(self, slot: int, counts: np.ndarray, current: list[np.ndarray]) -> list[np.ndarray]:
        """Update a block of one column in place, and return the terms' values afterwards."""
        z = self.z
        rows = self.rng.permutation(len(z))[: math.ceil(self._block)]
        old, extremes = z[:, slot].copy(), []
        for bit in (0, 1):
            z[rows, slot] = bit
            extremes.append(current if (old[rows] == bit).all() else self._evaluate())
        log_ratios = np.zeros(len(rows))
        with np.errstate(invalid="ignore"):
            for without, with_it in zip(*extremes, strict=True):
                change = np.nan_to_num(with_it - without, posinf=_DECISIVE, neginf=-_DECISIVE)
                own = change[rows] if len(change) == len(z) else np.zeros(len(rows))
                log_ratios += own + (change.sum() - own.sum()) / len(rows)

        new = old.copy()
        draw_cells(
            new, slot, rows, self._power * log_ratios, self.prior.numbers, counts, self.stream
        )
        z[:, slot] = new
        if (new == old).all():
            return current
        proposed = self._evaluate()
        log_ratio = sum(np.sum(a - b) for a, b in zip(proposed, current, strict=True))
        log_ratio -= log_ratios @ (new - old)[rows]
        accepted = -self.rng.exponential() < self._power * log_ratio
        if self.tuning:
            self._block = min(max(self._block * (1.02 if accepted else 0.97), 1.0), len(z))
        z[:, slot] = new if accepted else old
        counts[slot] = z[:, slot].sum()
        return proposed if accepted else current
