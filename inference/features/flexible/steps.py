"""Steps of the plain sampler that the flexible one takes from Python."""

import numpy as np

from ...numerics.jit import kernel
from ...numerics.streams import Stream
from ..moves.scales import draw_scale
from ..prior import ColumnPrior, accept_columns, birth_odds


@kernel
def draw_each_scale(
    values: np.ndarray, powers: np.ndarray, squares: np.ndarray, bounds: np.ndarray, stream: Stream
) -> None:
    """`draw_scale` for each entry, in place. `bounds` is (2, size)."""
    for i in range(len(values)):
        ends = bounds[0, i], bounds[1, i]
        values[i] = draw_scale(values[i], powers[i], squares[i], ends, stream.rng)


@kernel
def accept_single(
    prior: ColumnPrior, slot: int, death: bool, others: tuple[int, int], gain: float, stream: Stream
) -> bool:
    """Decide on the birth or death of a feature of one row, as `births_and_deaths` does.

    `others` are the numbers of the other features, and of those that have one holder.
    """
    log_ratio = gain + np.log(prior.rows * birth_odds(prior, others[0]) / (others[1] + 1))
    column = slot, 1 - death
    return accept_columns(prior, -log_ratio if death else log_ratio, column, column, stream.rng)
