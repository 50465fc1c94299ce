"""What the moves need to know of the prior on Z.

The process and the finite model both give a column of m holders among N rows a weight
proportional to Γ(m + a) Γ(N − m + b), and differ in the odds of one column more. Stick-breaking
is the finite model with its frequencies μ kept, times (min μ)^α / ∏ μ^a. So a move that changes a
column is scored under the finite model, proposes that column's frequency from its Beta
conditional, and pays for the factor in `accept_columns`.
"""

import math
from typing import NamedTuple

import numpy as np

from ..numerics.jit import inlined, kernel, lean
from ..numerics.streams import Stream, accept, draw_log_gamma

PROCESS, FINITE, STICKS = range(3)
type Column = tuple[int, int]  # a slot, and its number of holders


class Prior(NamedTuple):
    """`log_frequency` has one entry a slot under every prior, and only sticks read it."""

    kind: int
    rows: int
    alpha: float
    concentration: float
    discount: float
    log_frequency: np.ndarray


@inlined
def beta_shapes(prior: Prior) -> tuple[float, float]:
    """The a and b of the column weights."""
    if prior.kind == PROCESS:
        return -prior.discount, prior.concentration + prior.discount
    return prior.alpha / len(prior.log_frequency), 1.0


@inlined
def log_weight(prior: Prior, m: int) -> float:
    """The weight of a column of m holders, relative to one of a single holder."""
    a, b = beta_shapes(prior)
    return (math.lgamma(m + a) - math.lgamma(1 + a)) + (
        math.lgamma(prior.rows - m + b) - math.lgamma(prior.rows - 1 + b)
    )


@lean
def birth_odds(prior: Prior, occupied: int) -> float:
    """The prior odds that a given row alone holds one feature more, in any empty slot."""
    a, b = beta_shapes(prior)
    free, c = len(prior.log_frequency) - occupied, prior.concentration
    if prior.kind != PROCESS or free == 0:
        return free * abs(a) / prior.rows
    return prior.alpha * math.exp(
        (math.lgamma(1 + c) - math.lgamma(b))
        + (math.lgamma(prior.rows - 1 + b) - math.lgamma(prior.rows + c))
    )


@inlined
def stick_log_odds(log_frequency: float) -> float:
    return log_frequency - math.log(-math.expm1(log_frequency))


@inlined
def cell_log_odds(prior: Prior, slot: int, others: int) -> float:
    """The log odds that a row holds a feature that `others` hold, at least one."""
    if prior.kind == STICKS:
        return stick_log_odds(prior.log_frequency[slot])
    a, b = beta_shapes(prior)
    return math.log((others + a) / (prior.rows - 1 - others + b))


@lean
def draw_log_odds(prior: Prior, m: int, rng: np.random.Generator) -> float:
    """The log odds of a frequency drawn from Beta(m + a, N − m + b)."""
    a, b = beta_shapes(prior)
    return draw_log_gamma(rng, m + a) - draw_log_gamma(rng, prior.rows - m + b)


@lean
def accept_columns(
    prior: Prior, log_ratio: float, one: Column, other: Column, rng: np.random.Generator
) -> bool:
    """Decide on a move that leaves two columns so. They are the same if it changes only one."""
    if prior.kind != STICKS:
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
def _log_stick_factor(prior: Prior) -> float:
    least = total = 0.0
    for value in prior.log_frequency:
        least, total = min(least, value), total + value
    return prior.alpha * (least - total / len(prior.log_frequency))


@kernel
def draw_sticks(prior: Prior, counts: np.ndarray, stream: Stream) -> None:
    """Update each frequency by a move that leaves its column as it is."""
    for k in range(len(prior.log_frequency)):
        accept_columns(prior, 0.0, (k, counts[k]), (k, counts[k]), stream.rng)


@kernel
def draw_truncated_alpha(
    prior: Prior, counts: np.ndarray, shape: float, rate: float, stream: Stream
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
            if prior.kind == FINITE:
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
def log_list_prior(prior: Prior, counts: np.ndarray) -> float:
    """The log prior of a set of distinct columns, relative to having none."""
    total, occupied = 0.0, 0
    for k in range(len(prior.log_frequency)):
        if counts[k]:
            total += math.log(birth_odds(prior, occupied)) + log_weight(prior, counts[k])
            occupied += 1
    return total
