"""The prior on Z as the moves see it, and the draws of its own variables.

A prior that keeps its frequencies μ is the finite model times (min μ)^α / ∏ μ^a. So a move that
changes a column is scored under the finite model, proposes that column's frequency from its Beta
conditional, and pays for the factor in `accept_columns`.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...models.core import draw_log_gammas
from ...models.features.laws import FeatureMatrix
from ...models.spec import Gamma
from ..draws import Arrays
from ..numerics.jit import inlined, kernel, lean
from ..numerics.streams import Stream, accept, draw_log_gamma

type Column = tuple[int, int]  # a slot, and its number of holders


class ColumnPrior(NamedTuple):
    """The four numbers after α are a prior's `weights`. `log_frequency` has an entry a slot."""

    rows: int
    alpha: float
    a: float
    b: float
    odds: float
    odds_a_slot: float
    keeps_frequencies: bool
    log_frequency: np.ndarray


class PriorSampler:
    """Draws α and the frequencies, where they are learned, and keeps `numbers` up to date."""

    def __init__(self, z: FeatureMatrix) -> None:
        self.z, self.law, self.rows, self.slots = z, z.prior, int(z.rows), int(z.slots)
        self.learns_alpha, given = isinstance(z.alpha, Gamma), getattr(z.prior, "given", None)
        self.learns_sticks = z.prior.keeps_frequencies and given is None
        alpha = z.alpha.shape * z.alpha.scale if self.learns_alpha else z.alpha
        self.sticks = (
            -np.arange(1.0, self.slots + 1) if given is None else np.full(self.slots, given, float)
        )
        self.read({"alpha": alpha})

    def over(self, rows: int) -> "PriorSampler":
        """The same prior, as it stands, for another number of rows."""
        other = PriorSampler(replace(self.z, rows=rows))
        other.read(self.write())
        return other

    def read(self, values: Arrays) -> None:
        self.sticks[:] = values.get("log_frequency", self.sticks)
        self._set(float(values.get("alpha", self.z.alpha)))
        _, alpha, a, b, *_ = self.numbers
        if not (0 < alpha < math.inf and a > -1 and 0 < b < math.inf):
            raise ValueError(
                "The prior on Z needs alpha > 0, discount < 1 and concentration > -discount."
            )

    def write(self) -> Arrays:
        values = {"alpha": np.array(self.numbers.alpha)} if self.learns_alpha else {}
        return values | {"log_frequency": self.sticks.copy()} if self.learns_sticks else values

    def _set(self, alpha: float) -> None:
        a, b, odds, more = self.law.weights(alpha, self.rows, self.slots)
        keeps = self.law.keeps_frequencies
        self.numbers = ColumnPrior(self.rows, alpha, a, b, odds, more, keeps, self.sticks)

    @cached_property
    def _exposure(self) -> float:
        return self.law.exposure(self.rows)

    def draw(self, counts: np.ndarray, rng: np.random.Generator, stream: Stream) -> None:
        if self.learns_sticks:
            draw_sticks(self.numbers, counts, stream)
        if self.learns_alpha:
            shape, rate = float(self.z.alpha.shape), 1 / float(self.z.alpha.scale)
            if self.law.truncated:
                self._set(draw_truncated_alpha(self.numbers, counts, shape, rate, stream))
            else:
                shape += np.count_nonzero(counts[: self.slots])
                self._set(max(rng.standard_gamma(shape) / (rate + self._exposure), 1e-300))

    def follow(self, counts: np.ndarray, rng: np.random.Generator) -> None:
        """For a search: make any frequencies that are kept suit the first slots' `counts`."""
        if self.numbers.keeps_frequencies:
            gaps = rng.exponential(1 / self.numbers.alpha, self.slots - len(counts))
            self.sticks[: len(counts)] = np.log(np.maximum(counts, 1) / (self.rows + 1))
            self.sticks[len(counts) :] = -math.log(self.rows + 1) - np.cumsum(gaps)

    def log_frequencies(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Those kept, or else draws from Beta(m + a, N − m + b) that cannot underflow."""
        if self.numbers.keeps_frequencies:
            return self.sticks.copy()
        m, prior = counts[: self.slots], self.numbers
        lacking = np.log(rng.standard_gamma(self.rows - m + prior.b))
        return -np.logaddexp(0, lacking - draw_log_gammas(rng, m + prior.a))


@inlined
def log_weight(prior: ColumnPrior, m: int) -> float:
    """The weight of a column of m holders, relative to one of a single holder."""
    a, b = prior.a, prior.b
    return (math.lgamma(m + a) - math.lgamma(1 + a)) + (
        math.lgamma(prior.rows - m + b) - math.lgamma(prior.rows - 1 + b)
    )


@lean
def birth_odds(prior: ColumnPrior, occupied: int) -> float:
    """The prior odds that a given row alone holds one feature more, in any empty slot."""
    free = len(prior.log_frequency) - occupied
    return prior.odds + free * prior.odds_a_slot if free else 0.0


@inlined
def stick_log_odds(log_frequency: float) -> float:
    return log_frequency - math.log(-math.expm1(log_frequency))


@inlined
def cell_log_odds(prior: ColumnPrior, slot: int, others: int) -> float:
    """The log odds that a row holds a feature that `others` hold, at least one."""
    if prior.keeps_frequencies:
        return stick_log_odds(prior.log_frequency[slot])
    return math.log((others + prior.a) / (prior.rows - 1 - others + prior.b))


@lean
def draw_log_odds(prior: ColumnPrior, m: int, rng: np.random.Generator) -> float:
    """The log odds of a frequency drawn from Beta(m + a, N − m + b)."""
    return draw_log_gamma(rng, m + prior.a) - draw_log_gamma(rng, prior.rows - m + prior.b)


@lean
def accept_columns(
    prior: ColumnPrior, log_ratio: float, one: Column, other: Column, rng: np.random.Generator
) -> bool:
    """Decide on a move that leaves two columns so. They are the same if it changes only one."""
    if not prior.keeps_frequencies:
        return accept(rng, log_ratio)
    sticks, j, k = prior.log_frequency, one[0], other[0]
    old_j, old_k, before = sticks[j], sticks[k], _log_stick_factor(prior)
    for slot, m in (one, other):
        log_odds = draw_log_odds(prior, m, rng)
        sticks[slot] = min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds)))
    if accept(rng, log_ratio + _log_stick_factor(prior) - before):
        return True
    sticks[j], sticks[k] = old_j, old_k
    return False


@lean
def _log_stick_factor(prior: ColumnPrior) -> float:
    least = total = 0.0
    for value in prior.log_frequency:
        least, total = min(least, value), total + value
    return prior.alpha * (least - total / len(prior.log_frequency))


@kernel
def draw_sticks(prior: ColumnPrior, counts: np.ndarray, stream: Stream) -> None:
    """Update each frequency by a move that leaves its column as it is."""
    for k in range(len(prior.log_frequency)):
        accept_columns(prior, 0.0, (k, counts[k]), (k, counts[k]), stream.rng)


@kernel
def draw_truncated_alpha(
    prior: ColumnPrior, counts: np.ndarray, shape: float, rate: float, stream: Stream
) -> float:
    """Update the α of a truncation, under a Gamma prior, by random-walk steps on log α.

    The smallest sticks would pin α, so those below 1/N are stretched along with it.
    """
    rng, sticks, rows, alpha = stream.rng, prior.log_frequency, prior.rows, prior.alpha
    slots, edge = len(sticks), -math.log(rows)
    stretched = np.empty(slots)
    for _ in range(4):
        step = 1.2 * rng.random() * rng.standard_normal()
        new = alpha * math.exp(step)
        log_ratio = (shape + slots) * step - rate * (new - alpha)
        least = new_least = 0.0
        for k in range(slots):
            m, old = counts[k], sticks[k]
            stretched[k] = old
            if not prior.keeps_frequencies:
                log_ratio += math.lgamma(m + new / slots) - math.lgamma(m + alpha / slots)
                log_ratio -= math.lgamma(rows + 1 + new / slots)
                log_ratio += math.lgamma(rows + 1 + alpha / slots)
                continue
            if old < edge:
                stretched[k] = edge + (old - edge) * alpha / new
                log_ratio += m * (stretched[k] - old) - step
                log_ratio += (rows - m) * math.log(math.expm1(stretched[k]) / math.expm1(old))
            least, new_least = min(least, old), min(new_least, stretched[k])
        if accept(rng, log_ratio + new * new_least - alpha * least):
            alpha = new
            for k in range(slots):
                sticks[k] = stretched[k]
    return alpha


@kernel
def log_list_prior(prior: ColumnPrior, counts: np.ndarray) -> float:
    """The log prior of a set of distinct columns, relative to having none."""
    total, occupied = 0.0, 0
    for k in range(len(prior.log_frequency)):
        if counts[k]:
            total += math.log(birth_odds(prior, occupied)) + log_weight(prior, counts[k])
            occupied += 1
    return total
