"""Loops of the density kernel over many posterior draws. Results are in the rows' tiled order."""

from typing import NamedTuple

import numpy as np

from ..numerics import simd
from ..numerics import triangular as tri
from ..numerics.jit import lean, lean_kernel
from ..numerics.simd import WIDTH, load, splat, store
from ..numerics.streams import Stream, draw_key
from ..numerics.triangular import Array
from .families.gaussian import density, gaps
from .families.gaussian.components import Components, new_components, prepare
from .families.gaussian.density import Scratch
from .rows import Rows, gap_lines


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
    components = new_components(rows, capacity, dense)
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
    prepare(components, size)
    gaps.forget(work.scratch.gaps)
    return size


@lean
def _weigh(work: Work, mixtures: Mixtures, s: int, block: int) -> None:
    """Put a block's responsibilities in `scratch.table`, its log density in `scratch.lanes`."""
    log_weights = mixtures.log_weights[mixtures.starts[s] : mixtures.starts[s + 1]]
    table = work.scratch.table
    density.log_densities(work.rows, block, work.components, log_weights, work.scratch)
    total, log_density = density.exponentiate(table, len(log_weights))
    scale = 1.0 / total
    for k in range(len(log_weights)):
        store(table, k * WIDTH, load(table, k * WIDTH) * scale)
    store(work.scratch.lanes, 0, log_density)


@lean_kernel
def log_likelihoods(work: Work, mixtures: Mixtures, result: Array) -> None:
    """result[s, row] = the row's log density under mixture s."""
    for s in range(len(result)):
        _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            store(result[s], block * WIDTH, load(work.scratch.lanes, 0))


@lean_kernel
def add_probabilities(work: Work, mixtures: Mixtures, clusters: Array, result: Array) -> None:
    """Add each member's responsibilities to result[block, its cluster, lane]."""
    for s in range(len(mixtures.tails)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            for k in range(size):
                at = (block * result.shape[1] + clusters[mixtures.starts[s] + k]) * WIDTH
                store(result, at, load(result, at) + load(work.scratch.table, k * WIDTH))


@lean_kernel
def add_overlaps(work: Work, mixtures: Mixtures, result: Array) -> None:
    """Add to result[s, group, k] the responsibilities of component k in equal groups of blocks."""
    blocks = len(work.rows.tiles) // result.shape[1]
    for s in range(len(result)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            for k in range(size):
                result[s, block // blocks, k] += simd.total(load(work.scratch.table, k * WIDTH))


@lean_kernel
def draw_labels(work: Work, mixtures: Mixtures, keys: Array, result: Array) -> None:
    """result[s, row] = a component of mixture s, drawn with the uniform sequence keys[s]."""
    for s in range(len(result)):
        size = _select(work, mixtures, s)
        for block in range(len(work.rows.tiles)):
            _weigh(work, mixtures, s, block)
            density.choose(work.scratch, size, splat(1.0), keys[s], block)
            for lane in range(WIDTH):
                result[s, block * WIDTH + lane] = work.scratch.lanes[lane]


@lean_kernel
def add_conditional_means(work: Work, mixtures: Mixtures, result: Array) -> None:
    """Add each mixture's means of the gaps to `result`, which is laid out as `gap_columns` is."""
    rows, components, scratch, _ = work
    for s in range(len(mixtures.tails)):
        size = _select(work, mixtures, s)
        for block in range(len(rows.tiles)):
            _weigh(work, mixtures, s, block)
            lines = rows.gap_columns[gap_lines(rows, block)]
            for k in range(size):
                chances = load(scratch.table, k * WIDTH)
                if simd.total(chances) > 1e-14:
                    gaps.condition(rows, block, components, k, scratch.gaps)
                    gaps.fill(lines, components, k, scratch.gaps)
                    for a in range(len(lines)):
                        at, means = rows.gap_starts[block] + a, load(scratch.gaps.solved, a * WIDTH)
                        store(result[at], 0, load(result[at], 0) + chances * means)


@lean_kernel
def draw_gaps(work: Work, mixtures: Mixtures, stream: Stream, result: Array) -> None:
    """Draw the gaps into result[s, repeat], which is laid out as `gap_columns` is."""
    rows, components, scratch, _ = work
    for s in range(len(result)):
        size = _select(work, mixtures, s)
        for block in range(len(rows.tiles)):
            _weigh(work, mixtures, s, block)
            gaps.measure(rows, block, components, size, scratch.gaps)
            for repeat in range(result.shape[1]):
                density.choose(scratch, size, splat(1.0), draw_key(stream.rng), block)
                for lane in range(WIDTH):
                    scratch.gaps.owners[lane] = scratch.lanes[lane]
                gaps.draw(rows, block, components, scratch.gaps, stream.rng)
                drawn = result[s, repeat][gap_lines(rows, block)]
                for a in range(len(drawn)):
                    store(drawn, a * WIDTH, load(scratch.gaps.solved, a * WIDTH))
