"""Each component's share of a tile of rows. Sampling and prediction both rest on it."""

from ..numerics import simd
from ..numerics.jit import inlined
from ..numerics.simd import WIDTH, Lanes, load, splat, store
from ..numerics.streams import uniform_at
from ..numerics.triangular import Array
from .families import ops
from .state import Scorer


@inlined
def weigh(scorer: Scorer, tile: int, log_weights: Array) -> tuple[Lanes, Lanes]:
    """Put unnormalised probabilities in the table. Return their sum, and the log density."""
    table, size = scorer.table, len(log_weights)
    for k in range(size):
        store(table, k * WIDTH, splat(log_weights[k]))
    ops.add_log_densities(scorer.densities, tile, size, table)
    peak = load(table, 0)
    for k in range(1, size):
        peak = simd.maximum(peak, load(table, k * WIDTH))
    total = splat(0.0)
    for k in range(size):
        probability = simd.exp(load(table, k * WIDTH) - peak)
        store(table, k * WIDTH, probability)
        total += probability
    return total, peak + simd.log(total)


@inlined
def choose(scorer: Scorer, size: int, total: Lanes, key: int, tile: int) -> None:
    """Leave in `scorer.lanes` a component for each row, drawn in proportion to the table."""
    table, lanes = scorer.table, scorer.lanes
    for lane in range(WIDTH):
        lanes[lane] = uniform_at(key, tile * WIDTH + lane)
    target, cumulative, label = total * load(lanes, 0), splat(0.0), splat(0.0)
    for k in range(size - 1):
        cumulative += load(table, k * WIDTH)
        label += simd.if_less(target, cumulative, 0.0, 1.0)
    store(lanes, 0, label)
