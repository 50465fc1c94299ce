"""Loops of the density kernel over many posterior draws. Results are in the rows' tiled order."""

import math
from typing import NamedTuple

import numpy as np

from .. import simd
from ..jit import kernel, lean
from ..simd import WIDTH, load, splat, store
from ..streams import uniform_at
from . import density
from . import triangular as tri
from .density import Components, Rows, Scratch
from .triangular import Array


class Mixtures(NamedTuple):
    """A list of mixtures. They point at their components, so choosing among them copies little."""

    starts: Array  # (mixtures + 1,): mixture s has the members starts[s]:starts[s + 1]
    members: Array  # (members,): a row of `means` and `factors`
    log_weights: Array  # (members,)
    tails: Array  # (mixtures,)
    means: Array  # (components, D)
    factors: Array  # (components, packed width)
    origin: Array  # (D,): what was subtracted from the rows


class Work(NamedTuple):
    """Some rows, and room for one mixture at a time."""

    rows: Rows
    components: Components
    scratch: Scratch
    factor: Array  # as one whitener


def new_work(rows: Rows, capacity: int, dense: bool) -> Work:
    components = density.new_components(rows, capacity, dense)
    scratch = density.new_scratch(rows, components)
    return Work(rows, components, scratch, np.zeros_like(components.whiteners[0]))


@lean
def _select(work: Work, mixtures: Mixtures, s: int) -> int:
    """Make mixture s the current one, and return its number of components."""
    first, components = mixtures.starts[s], work.components
    size = mixtures.starts[s + 1] - first
    for k in range(size):
        member = mixtures.members[first + k]
        for j in range(len(mixtures.origin)):
            components.means[k, j] = mixtures.means[member, j] - mixtures.origin[j]
        tri.unpack(work.factor, mixtures.factors[member])
        tri.invert(components.whiteners[k], work.factor)
    components.tails[0] = mixtures.tails[s]
    density.prepare(components, size)
    density.forget(work.scratch)
    return size


@lean
def _weigh(work: Work, mixtures: Mixtures, s: int, block: int) -> None:
    """Put a block's responsibilities in `scratch.table`, its log density in `scratch.lanes[0]`."""
    log_weights = mixtures.log_weights[mixtures.starts[s] : mixtures.starts[s + 1]]
    table = work.scratch.table
    density.log_densities(work.rows, block, work.components, log_weights, work.scratch)
    total, log_density = density.exponentiate(table, len(log_weights))
    scale = 1.0 / total
    for k in range(len(log_weights)):
        store(table, k * WIDTH, load(table, k * WIDTH) * scale)
    store(work.scratch.lanes, 0, log_density)


@kernel
def log_likelihoods(work: Work, mixtures: Mixtures, result: Array) -> None:
    """result[s, row] = the row's log density under mixture s."""
    for s in range(len(result)):
        _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            store(result[s], block * WIDTH, load(work.scratch.lanes, 0))


@kernel
def add_probabilities(work: Work, mixtures: Mixtures, clusters: Array, result: Array) -> None:
    """Add each member's responsibilities to result[block, its cluster, lane]."""
    for s in range(len(mixtures.tails)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            for k in range(size):
                at = (block * result.shape[1] + clusters[mixtures.starts[s] + k]) * WIDTH
                store(result, at, load(result, at) + load(work.scratch.table, k * WIDTH))


@kernel
def add_overlaps(work: Work, mixtures: Mixtures, result: Array) -> None:
    """Add to result[s, group, k] the responsibilities of component k in equal groups of blocks."""
    blocks = len(work.rows.tiles) // result.shape[1]
    for s in range(len(result)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            for k in range(size):
                result[s, block // blocks, k] += simd.total(load(work.scratch.table, k * WIDTH))


@kernel
def draw_labels(work: Work, mixtures: Mixtures, keys: Array, result: Array) -> None:
    """result[s, row] = a component of mixture s, drawn with the uniform sequence keys[s]."""
    lanes = work.scratch.lanes
    for s in range(len(result)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            for lane in range(WIDTH):
                lanes[0, lane] = uniform_at(keys[s], block * WIDTH + lane)
            remaining, label = load(lanes, 0), splat(0.0)
            for k in range(size - 1):
                remaining -= load(work.scratch.table, k * WIDTH)
                label += simd.if_less(remaining, 0.0, 0.0, 1.0)
            store(lanes, 0, label)
            for lane in range(WIDTH):
                result[s, block * WIDTH + lane] = lanes[0, lane]


@kernel
def add_conditional_means(work: Work, mixtures: Mixtures, result: Array) -> None:
    """Add to result[row] the row, filled with its mean under each mixture. All rows have gaps."""
    rows, scratch = work.rows, work.scratch
    for s in range(len(mixtures.tails)):
        size = _select(work, mixtures, s)
        for block in range(len(rows.tiles)):
            _weigh(work, mixtures, s, block)
            for row in range(block * WIDTH, min((block + 1) * WIDTH, rows.size)):
                for k in range(size):
                    probability = scratch.table[k, row % WIDTH]
                    if probability > 1e-14:
                        density.read_row(rows, row, scratch.row)
                        density.condition(rows, row, work.components, k, scratch)
                        density.fill_gaps(rows, row, k, scratch)
                        tri.add_to(result[row], scratch.row, probability, len(scratch.row))


@kernel
def draw_gaps(
    work: Work, mixtures: Mixtures, rng: np.random.Generator, places: Array, result: Array
) -> None:
    """Draw each row's gaps into result[s, repeat, places[row]:]. All rows have gaps.

    Given o observed cells at distance δ, a Student-t's gaps are Student-t with ν + o degrees of
    freedom: the Gaussian conditional's noise times the root of (ν + δ)/χ²(ν + o).
    """
    _draw_gaps(work, mixtures, rng, places, result)


@lean
def _draw_gaps(
    work: Work, mixtures: Mixtures, rng: np.random.Generator, places: Array, result: Array
) -> None:
    rows, scratch = work.rows, work.scratch
    for s in range(len(result)):
        size, tails = _select(work, mixtures, s), mixtures.tails[s]
        for block in range(len(rows.tiles)):
            _weigh(work, mixtures, s, block)
            for row in range(block * WIDTH, min((block + 1) * WIDTH, rows.size)):
                gaps = density.count_gaps(rows, row)
                for repeat in range(result.shape[1]):
                    k, remaining = 0, rng.random() - scratch.table[0, row % WIDTH]
                    while remaining >= 0.0 and k < size - 1:
                        k += 1
                        remaining -= scratch.table[k, row % WIDTH]
                    density.read_row(rows, row, scratch.row)
                    explained = density.condition(rows, row, work.components, k, scratch)
                    spread = 1.0
                    if tails < np.inf:
                        whole = tri.squared_length(work.components.whiteners[k], scratch.residual)
                        chi = 2.0 * rng.standard_gamma(0.5 * (tails + len(scratch.row) - gaps))
                        spread = math.sqrt((tails + max(whole - explained, 0.0)) / chi)
                    for a in range(gaps):
                        scratch.solved[a] += spread * rng.standard_normal()
                    density.fill_gaps(rows, row, k, scratch)
                    for a in range(gaps):
                        j = rows.gap_columns[rows.patterns[row], a]
                        result[s, repeat, places[row] + a] = scratch.row[j] + mixtures.origin[j]
