"""Gibbs updates of one column of Z, under any likelihood that has been scored for it."""

import math

import numpy as np

from ...numerics.jit import kernel
from ...numerics.streams import Stream
from ..prior import ColumnPrior, birth_odds, cell_log_odds


@kernel
def draw_cells(
    column: np.ndarray,
    slot: int,
    rows: np.ndarray,
    log_ratios: np.ndarray,
    prior: ColumnPrior,
    counts: np.ndarray,
    stream: Stream,
) -> None:
    """Redraw `column[rows]` in that order, given each one's log-likelihood ratio of 1 to 0.

    `counts` holds the columns' sums beforehand, and is left as it is.
    """
    slots, elsewhere, holders = len(prior.log_frequency), 0, counts[slot]
    for k in range(slots):
        elsewhere += k != slot and counts[k] > 0
    alone = math.log(birth_odds(prior, elsewhere) / (slots - elsewhere))
    for i, n in enumerate(rows):
        others = holders - column[n]
        odds = cell_log_odds(prior, slot, others) if others or prior.keeps_frequencies else alone
        column[n] = stream.rng.random() * (1 + math.exp(-odds - log_ratios[i])) < 1
        holders = others + column[n]
