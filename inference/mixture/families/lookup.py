"""What the discrete families share: cells as codes, and densities as a table of them.

The lanes run across components, so a cell costs one vector addition for all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from ....models.families.base import Family
from ...numerics.jit import lean
from ...numerics.pinning import pin
from ...numerics.simd import WIDTH, aligned_zeros, load, splat, store
from ...numerics.triangular import Array
from . import ops
from .base import Block
from .sums import copy


class Codes(NamedTuple):
    codes: Array  # (padded rows, D): each column has its own range; a gap has the last of all
    size: int
    starts: Array  # (D + 1,): those ranges
    values: Array  # (codes,): what each stands for; a gap's is 0


class Lookup(NamedTuple):
    cells: Codes
    table: Array  # (groups of WIDTH components, codes, WIDTH): log probabilities
    room: Array  # (WIDTH, WIDTH)
    stored: Array  # (stored components, ...): their parameters
    moments: Array  # (stored components, moments): what fills gaps
    spans: Array  # (D + 1,): each column's moments
    current: Array  # (K,): the stored components that are selected
    filled: Array  # (rows, moments): sums of them


def new_codes(levels: Array, order: Array, sizes: Any, values: Array) -> Codes:
    """Lay out `levels[order]`, which number each column's values from 0 and are -1 at gaps."""
    starts = np.r_[0, np.cumsum(sizes)]
    codes = np.full((-(-len(order) // WIDTH) * WIDTH, len(sizes)), starts[-1], np.uint32)
    np.copyto(codes[: len(order)], levels[order] + starts[:-1], "unsafe", levels[order] >= 0)
    return Codes(codes, len(order), starts, np.r_[values, 0.0])


def new_lookup(cells: Codes, capacity: int, stored: Any = None) -> Lookup:
    """`stored` is the fields from `stored` to `spans`, which a chain does not have."""
    table = aligned_zeros(-(-capacity // WIDTH), len(cells.values), WIDTH)
    parameters, moments, spans = stored or (np.zeros((0, 0)), np.zeros((0, 0)), cells.starts)
    filled = np.zeros((len(cells.codes), moments.shape[1]))
    current = np.zeros(capacity, np.int64)
    return Lookup(
        cells, table, aligned_zeros(WIDTH, WIDTH), parameters, moments, spans, current, filled
    )


@lean
def _add_log_densities(density: Any, tile: int, size: int, result: Array) -> None:
    lookup = density.lookup
    codes, room = lookup.cells.codes, lookup.room
    for first in range(0, size, WIDTH):
        table = lookup.table[first // WIDTH]
        for lane in range(WIDTH):
            total = splat(0.0)
            for code in codes[tile * WIDTH + lane]:
                total += load(table, np.int64(code) * WIDTH)
            store(room, lane * WIDTH, total)
        for k in range(min(WIDTH, size - first)):
            for lane in range(WIDTH):
                result[first + k, lane] += room[lane, k]


@lean
def _add_gaps(density: Any, tile: int, size: int, chances: Array) -> None:
    lookup = density.lookup
    for lane in range(WIDTH):
        sums = lookup.filled[tile * WIDTH + lane]
        for j, code in enumerate(lookup.cells.codes[tile * WIDTH + lane]):
            for k in range(size if code == lookup.cells.starts[-1] else 0):
                moments = lookup.moments[lookup.current[k]]
                for m in range(lookup.spans[j], lookup.spans[j + 1]):
                    sums[m] += chances[k, lane] * moments[m]


def register_lookup(density: type, prepare: Any) -> None:
    """For a density that has a `lookup`, and the `parameters` from which `prepare` fills it."""

    @ops.select.of(density)
    @lean
    def _select(state: Any, members: Array) -> None:
        for k, member in enumerate(members):
            state.lookup.current[k] = member
            copy(state.parameters[k], state.lookup.stored[member])
        prepare(state, len(members))

    ops.prepare.of(density)(prepare)
    ops.add_log_densities.of(density)(_add_log_densities)
    ops.add_gaps.of(density)(_add_gaps)


class LookupBlock[F: Family](Block[F]):
    splits = reseats = True

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pinned": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self.pinned = pin(self.tally)

    def sums(self) -> list[np.ndarray]:
        return [self.tally.sums]

    def density_for_thread(self) -> Any:
        lookup = self.density.lookup._replace(room=aligned_zeros(WIDTH, WIDTH))
        return self.density._replace(lookup=lookup)

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        return points
