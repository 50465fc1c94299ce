"""Draw what makes each row a complete Gaussian one: its missing cells and its Student-t scale.

Labels are drawn with both integrated out, so these draws come before anything that uses them.
"""

import math

import numpy as np

from ..jit import kernel, lean
from ..simd import WIDTH
from ..streams import Stream, accept
from . import triangular as tri
from .density import condition, count_gaps, fill_gaps, forget, log_constant, prepare, read_row
from .state import State


@kernel
def draw_latent(state: State, stream: Stream, size: int) -> None:
    """Draw the gaps, then the tails with the scales integrated out, then the scales."""
    prepare(state.components, size)
    _draw_latent(state, stream.rng)


@lean
def _draw_latent(state: State, rng: np.random.Generator) -> None:
    rows, scratch, components = state.rows, state.scratch, state.components
    columns, tails = len(scratch.row), components.tails[0]
    student = tails < np.inf
    distances = state.membership.precisions
    forget(scratch)
    for row in range(0 if student else rows.complete, rows.size):
        k, gaps = state.membership.labels[row], count_gaps(rows, row)
        read_row(rows, row, scratch.row)
        distance = 0.0
        if student:
            for j in range(columns):
                scratch.residual[j] = scratch.row[j] - components.means[k, j]
            distance = tri.squared_length(components.whiteners[k], scratch.residual)
        if gaps:
            distance = max(distance - condition(rows, row, components, k, scratch), 0.0)
            spread = 1.0
            if student:
                spread = 1.0 / math.sqrt(_draw_precision(rng, tails, columns - gaps, distance))
            for gap in range(gaps):
                noise = spread * rng.standard_normal()
                scratch.solved[gap] += noise
                distance += noise**2
            fill_gaps(rows, row, k, scratch)
            for j in range(columns):
                rows.tiles[row // WIDTH, j, row % WIDTH] = scratch.row[j]
        if student:
            distances[row] = distance
    if student:
        if not math.isnan(state.prior.settings[0].tails_shape):
            _draw_tails(state, rng)
        for row in range(rows.size):
            distances[row] = _draw_precision(rng, components.tails[0], columns, distances[row])


@lean
def _draw_precision(rng: np.random.Generator, tails: float, seen: int, distance: float) -> float:
    return rng.standard_gamma(0.5 * (tails + seen)) * 2.0 / (tails + distance)


@lean
def _draw_tails(state: State, rng: np.random.Generator) -> None:
    """A random walk on the logarithm, with step lengths from 1/√N to 1, so that none is tuned."""
    tails = state.components.tails
    current = _log_tails_density(state, tails[0])
    for _ in range(2):
        step = 2.0 * state.rows.size ** (-0.4 * rng.random())
        proposal = tails[0] * math.exp(step * rng.standard_normal())
        proposed = _log_tails_density(state, proposal)
        if accept(rng, proposed - current):
            tails[0], current = proposal, proposed


@lean
def _log_tails_density(state: State, tails: float) -> float:
    settings, columns = state.prior.settings[0], len(state.scratch.row)
    total, product = 0.0, 1.0
    for distance in state.membership.precisions:
        product *= 1.0 + distance / tails
        if product > 1e100:
            total, product = total + math.log(product), 1.0
    likelihood = state.rows.size * log_constant(tails, columns)
    likelihood -= 0.5 * (tails + columns) * (total + math.log(product))
    return likelihood + settings.tails_shape * math.log(tails) - settings.tails_rate * tails
