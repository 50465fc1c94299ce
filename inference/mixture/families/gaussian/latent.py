"""Draw what makes each row a complete Gaussian one: its missing cells and its Student-t scale.

Labels are drawn with both integrated out, so these draws come before anything that uses them.
"""

import math

import numpy as np

from ....numerics.jit import lean, lean_kernel
from ....numerics.simd import WIDTH
from ....numerics.streams import Stream, accept
from ...rows import gap_lines
from . import gaps
from .components import log_constant, prepare
from .state import State


@lean_kernel
def draw_latent(state: State, stream: Stream, size: int) -> None:
    """Draw the gaps, then the tails with the scales integrated out, then the scales."""
    rows, components, work, rng = state.rows, state.components, state.scratch.gaps, stream.rng
    columns, student = rows.tiles.shape[1], components.tails[0] < np.inf
    precisions = state.membership.precisions  # which hold the distances meanwhile
    prepare(components, size)
    for block in range(0 if student else rows.complete // WIDTH, len(rows.tiles)):
        for lane in range(WIDTH):
            work.owners[lane] = state.membership.labels[block * WIDTH + lane]
        gaps.open_block(rows, block, components, work)
        gaps.measure(rows, block, components, size, work)
        gaps.draw(rows, block, components, work, rng)
        for a, line in enumerate(rows.gap_columns[gap_lines(rows, block)]):
            for lane in range(WIDTH):
                if line[lane] < columns:
                    rows.tiles[block, line[lane], lane] = work.solved[a, lane]
        for row in range(block * WIDTH, min((block + 1) * WIDTH, len(precisions))):
            precisions[row] = work.distances[gaps.OWN, row % WIDTH]
    if student and not math.isnan(state.prior.settings[0].tails_shape):
        _draw_tails(state, rng)
    for row, distance in enumerate(precisions):
        precisions[row] = gaps.draw_precision(rng, components.tails[0], float(columns), distance)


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
    settings, columns = state.prior.settings[0], len(state.prior.center)
    total, product = 0.0, 1.0
    for distance in state.membership.precisions:
        product *= 1.0 + distance / tails
        if product > 1e100:
            total, product = total + math.log(product), 1.0
    likelihood = state.rows.size * log_constant(tails, columns)
    likelihood -= 0.5 * (tails + columns) * (total + math.log(product))
    return likelihood + settings.tails_shape * math.log(tails) - settings.tails_rate * tails
