"""The density of a block of rows under each component. Sampling and prediction both rest on it."""

from typing import NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics.jit import inlined, lean
from ....numerics.simd import WIDTH, Lanes, aligned_zeros, load, splat, store
from ....numerics.streams import uniform_at
from ....numerics.triangular import Array
from ...rows import Rows
from .components import Components, distances
from .gaps import Gaps, condition, new_gaps, open_block


class Scratch(NamedTuple):
    """One thread's working memory."""

    table: Array  # (K, WIDTH): what `log_densities` and `exponentiate` leave
    lanes: Array  # (WIDTH,)
    gaps: Gaps


def new_scratch(rows: Rows, components: Components) -> Scratch:
    table = aligned_zeros(len(components.means), WIDTH)
    return Scratch(table, aligned_zeros(WIDTH), new_gaps(rows, components))


@inlined
def log_densities(
    rows: Rows, block: int, components: Components, log_weights: Array, scratch: Scratch
) -> None:
    """Fill `scratch.table[k]` with log(weight x density) of a block, for each weight given."""
    size, columns = len(log_weights), rows.tiles.shape[1]
    table, tails = scratch.table, components.tails[0]
    for k in range(size):
        distance = distances(rows.tiles, block, components.whiteners, components.shifts, k)
        store(table, k * WIDTH, distance)
    observed, constant = splat(columns), splat(components.log_constants[columns])
    gapped = min((block + 1) * WIDTH, rows.size) > rows.complete
    if gapped:
        _marginalize(rows, block, components, size, scratch)
        observed, constant = load(scratch.gaps.observed, 0), load(scratch.gaps.observed, WIDTH)
    for k in range(size):
        distance = load(table, k * WIDTH)
        if tails < np.inf:
            distance = (observed + tails) * simd.log(distance * (1.0 / tails) + 1.0)
        if gapped:
            distance += load(scratch.gaps.log_dets, k * WIDTH)
        offset = constant + (log_weights[k] + components.log_dets[k])
        store(table, k * WIDTH, offset - distance * 0.5)


@lean
def _marginalize(
    rows: Rows, block: int, components: Components, size: int, scratch: Scratch
) -> None:
    """Turn the table's distances into those of the observed cells."""
    open_block(rows, block, components, scratch.gaps)
    for k in range(size):
        explained = condition(rows, block, components, k, scratch.gaps)
        left = simd.maximum(load(scratch.table, k * WIDTH) - explained, 0.0)
        store(scratch.table, k * WIDTH, left)


@inlined
def exponentiate(table: Array, size: int) -> tuple[Lanes, Lanes]:
    """Turn log densities into unnormalised probabilities. Return their sum, and log-sum-exp."""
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
def choose(scratch: Scratch, size: int, total: Lanes, key: int, block: int) -> None:
    """Leave in `scratch.lanes` a component for each row, drawn in proportion to the table."""
    table, lanes = scratch.table, scratch.lanes
    for lane in range(WIDTH):
        lanes[lane] = uniform_at(key, block * WIDTH + lane)
    target, cumulative, label = total * load(lanes, 0), splat(0.0), splat(0.0)
    for k in range(size - 1):
        cumulative += load(table, k * WIDTH)
        label += simd.if_less(target, cumulative, 0.0, 1.0)
    store(lanes, 0, label)
