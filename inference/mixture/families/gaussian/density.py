"""The density of a tile of rows under Gaussian or Student-t components, and what fills its gaps."""

from typing import NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean, lean_kernel
from ....numerics.simd import WIDTH, load, splat, store
from ....numerics.streams import Stream
from ....numerics.triangular import Array
from ...state import Listing
from .. import ops
from . import gaps
from .components import Components, distances, prepare
from .gaps import Gaps
from .rows import Rows, gap_lines


class Stored(NamedTuple):
    """Components of many draws, in the data's units. A chain has none."""

    means: Array  # (components, D)
    factors: Array  # (components, packed width)
    tails: Array  # (components,)
    origin: Array  # (D,): what was subtracted from the rows
    blur: Array  # (D,): the standard deviation of a fine rounding's error, or 0


class GaussianDensity(NamedTuple):
    rows: Rows
    components: Components
    gaps: Gaps
    stored: Stored
    root: Array  # room for one factor
    filled: Array  # the sums of the gaps' means, laid out as `gap_columns` is


def new_density(rows: Rows, components: Components, stored: Stored | None) -> GaussianDensity:
    filled = np.zeros((0 if stored is None else len(rows.gap_columns), WIDTH))
    stored = stored or Stored(*np.zeros((2, 0, 0)), *np.zeros((3, 0)))
    room, root = gaps.new_gaps(rows, components), np.zeros_like(components.whiteners[0])
    return GaussianDensity(rows, components, room, stored, root, filled)


@ops.prepare.of(GaussianDensity)
@inlined
def _prepare(density: GaussianDensity, size: int) -> None:
    prepare(density.components, size)


@ops.begin.of(GaussianDensity)
@inlined
def _begin(density: GaussianDensity) -> None:
    gaps.forget(density.gaps)


@ops.select.of(GaussianDensity)
@lean
def select(density: GaussianDensity, members: Array) -> None:
    stored, components = density.stored, density.components
    for k, member in enumerate(members):
        for j in range(len(stored.origin)):
            components.means[k, j] = stored.means[member, j] - stored.origin[j]
        tri.unpack(density.root, stored.factors[member])
        for j, sd in enumerate(stored.blur):
            if sd:
                tri.add_noise(density.root, j, sd, components.shifts[k])
        tri.invert(components.whiteners[k], density.root)
        components.tails[0] = stored.tails[member]
    prepare(components, len(members))
    gaps.forget(density.gaps)


@ops.add_log_densities.of(GaussianDensity)
@inlined
def add_log_densities(density: GaussianDensity, block: int, size: int, table: Array) -> None:
    rows, components, work = density.rows, density.components, density.gaps
    columns, tails = rows.tiles.shape[1], components.tails[0]
    gapped = rows.gap_starts[block + 1] > rows.gap_starts[block]
    for k in range(0 if gapped and len(work.missing) else size):
        each = distances(rows.tiles, block, components.whiteners, components.shifts, k)
        store(work.distances, k * WIDTH, each)
    observed, constant = splat(columns), splat(components.log_constants[columns])
    if gapped:
        _marginalize(density, block, size)
        observed, constant = load(work.observed, 0), load(work.observed, WIDTH)
    for k in range(size):
        distance = load(work.distances, k * WIDTH)
        if tails < np.inf:
            distance = (observed + tails) * simd.log(distance * (1.0 / tails) + 1.0)
        if gapped:
            distance += load(work.log_dets, k * WIDTH)
        offset = load(table, k * WIDTH) + constant + components.log_dets[k]
        store(table, k * WIDTH, offset - distance * 0.5)


@lean
def _marginalize(density: GaussianDensity, block: int, size: int) -> None:
    """Turn the distances into those of the observed cells."""
    rows, components, work = density.rows, density.components, density.gaps
    gaps.open_block(rows, block, components, work)
    if len(work.missing):
        gaps.leave_out(rows, block, components, size, work)
        return
    for k in range(size):
        explained = gaps.condition(rows, block, components, k, work)
        left = simd.maximum(load(work.distances, k * WIDTH) - explained, 0.0)
        store(work.distances, k * WIDTH, left)


@ops.add_gaps.of(GaussianDensity)
@lean
def _add_gaps(density: GaussianDensity, block: int, size: int, table: Array) -> None:
    rows, components, work = density.rows, density.components, density.gaps
    lines, sums = rows.gap_columns[gap_lines(rows, block)], density.filled[gap_lines(rows, block)]
    for k in range(size if len(lines) else 0):
        chances = load(table, k * WIDTH)
        if simd.total(chances) > 1e-14:
            gaps.condition(rows, block, components, k, work)
            gaps.fill(lines, components, k, work)
            for a in range(len(lines)):
                mean = load(work.solved, a * WIDTH)
                store(sums, a * WIDTH, load(sums, a * WIDTH) + chances * mean)


@lean_kernel
def draw_gaps(
    density: GaussianDensity, listing: Listing, labels: Array, stream: Stream, result: Array
) -> None:
    """Draw the gaps into result[s, repeat], which is laid out as `gap_columns` is."""
    rows, components, work = density.rows, density.components, density.gaps
    for s in range(len(result)):
        members = listing.members[listing.starts[s] : listing.starts[s + 1]]
        select(density, members)
        measured = len(members) if components.tails[0] < np.inf else 0
        for block in range(rows.complete // WIDTH, len(rows.tiles)):
            gaps.open_block(rows, block, components, work)
            gaps.measure(rows, block, components, measured, work)
            for repeat in range(result.shape[1]):
                for lane in range(WIDTH):
                    work.owners[lane] = labels[s, repeat, block * WIDTH + lane]
                gaps.draw(rows, block, components, work, stream.rng)
                drawn = result[s, repeat][gap_lines(rows, block)]
                for a in range(len(drawn)):
                    store(drawn, a * WIDTH, load(work.solved, a * WIDTH))
