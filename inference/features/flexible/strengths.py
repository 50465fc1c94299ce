"""Each feature's rows, strengths and intensity, with the factors' scores integrated out.

Given the other features' strengths, a row's cells say of this one's only that it is near an
*estimate* t, with precision h. A strength is normal about z with standard deviation z·s, so with
the strength integrated out too, t is normal about z with variance z·s² + 1/h.
"""

import math
from typing import NamedTuple

import numpy as np

from ....models.features.flexible import Amount
from ...numerics import triangular as tri
from ...numerics.jit import kernel, lean
from ...numerics.streams import Stream, accept, draw_step
from ..prior import ColumnPrior, cell_log_odds


class Strengths(NamedTuple):
    """The K occupied slots. The log-likelihood of row n's strengths u is wₙ (uᵀb − uᵀGu/2).

    Attributes
    ----------
    held, values : (K, N)
        Z and u.
    counts, slots, intensity : (K,)
        The last is s.
    pulls, gram, weights : (K, N), (K, K) and (N,)
        b, G and w.
    """

    held: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    slots: np.ndarray
    intensity: np.ndarray
    pulls: np.ndarray
    gram: np.ndarray
    weights: np.ndarray


@kernel
def draw_strengths(features: Strengths, prior: ColumnPrior, law: Amount, stream: Stream) -> None:
    """Update s, then Z, then u, a feature at a time. A feature's last holder keeps it."""
    size, rows = features.values.shape
    estimates = np.empty(rows)
    for k in range(size):
        own = features.gram[k, k]
        for n in range(rows):
            estimates[n] = features.pulls[k, n] / own
        for j in range(size):
            if j != k:
                tri.add_to(estimates, features.values[j], -features.gram[k, j] / own, rows)
        if law.chance:
            _draw_intensity(features, k, estimates, law, stream.rng)
        _draw_rows(features, k, estimates, prior, stream.rng)


@lean
def _draw_intensity(
    features: Strengths, k: int, estimates: np.ndarray, law: Amount, rng: np.random.Generator
) -> None:
    """Propose a draw of the prior or, as often, a step in log s, on which that is level."""
    old, upper = features.intensity[k], law.upper
    if rng.random() < 0.5:
        new = law.lower * (upper / law.lower) ** rng.random() * (rng.random() < law.chance)
    else:
        new = old * math.exp(0.5 * draw_step(rng))
        new = new if law.lower < new < upper else old
    if new == old:
        return
    total, growth = 0.0, 1.0
    for n in range(len(features.weights)):
        if features.held[k, n]:
            error = 1 / (features.weights[n] * features.gram[k, k])
            before, after = old * old + error, new * new + error
            total += (estimates[n] - 1) ** 2 * (1 / before - 1 / after)
            growth *= before / after
            if not 1e-100 < growth < 1e100:
                total, growth = total + math.log(growth), 1.0
    if accept(rng, 0.5 * (total + math.log(growth))):
        features.intensity[k] = new


@lean
def _draw_rows(
    features: Strengths, k: int, estimates: np.ndarray, prior: ColumnPrior, rng: np.random.Generator
) -> None:
    held, holders, variance = features.held[k], features.counts[k], features.intensity[k] ** 2
    for n in range(len(held)):
        t, precision = estimates[n], features.weights[n] * features.gram[k, k]
        kept = 1 / (1 + variance * precision)  # the share of the estimate's variance that is error
        others = holders - np.int64(held[n])
        if others > 0:
            gain = 0.5 * precision * (t * t - (t - 1) ** 2 * kept)
            gain += cell_log_odds(prior, features.slots[k], others)
            held[n] = rng.random() * (1 + math.exp(min(-gain, 500.0)) / math.sqrt(kept)) < 1
            holders = others + np.int64(held[n])
        value = 1.0 * held[n]
        if held[n] and variance:
            value += (1 - kept) * (t - 1) + math.sqrt(variance * kept) * rng.standard_normal()
        features.values[k, n] = value
    features.counts[k] = holders
