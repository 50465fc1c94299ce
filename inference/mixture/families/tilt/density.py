"""The factor exp(x·βₖ + ηₖg) on a row's weights, for a tile of rows."""

from typing import NamedTuple

import numpy as np

from ....numerics.jit import lean
from ....numerics.simd import WIDTH, load, store
from ....numerics.triangular import Array
from ...rows import tile
from .. import ops
from ..sums import copy


class Terms(NamedTuple):
    """Rows' covariates and groups. Where there are no groups, all rows are in one."""

    tiles: Array  # (tiles, P, WIDTH)
    groups: Array  # (padded rows,)


class TiltDensity(NamedTuple):
    terms: Terms
    parameters: Array  # (K, P or more): β comes first
    logs: Array  # (K, G + 1): η, and 0 for a new group
    stored_parameters: Array
    stored_logs: Array


def new_terms(cells: Array, order: Array) -> Terms:
    """Lay out `cells[order]`, whose last column is the group."""
    tiles = tile(cells[:, :-1], order)
    groups = np.zeros(len(tiles) * WIDTH, np.uint32)
    groups[: len(order)] = cells[order, -1]
    return Terms(tiles, groups)


@ops.select.of(TiltDensity)
@lean
def _select(density: TiltDensity, members: Array) -> None:
    for k, member in enumerate(members):
        copy(density.parameters[k], density.stored_parameters[member])
        copy(density.logs[k], density.stored_logs[member])


@ops.add_log_densities.of(TiltDensity)
@lean
def _add_log_factors(density: TiltDensity, block: int, size: int, table: Array) -> None:
    tiles, groups = density.terms
    for k in range(size):
        for lane in range(WIDTH if density.logs.shape[1] > 1 else 0):
            table[k, lane] += density.logs[k, groups[block * WIDTH + lane]]
        total = load(table, k * WIDTH)
        for j in range(tiles.shape[1]):
            total += load(tiles, (block * tiles.shape[1] + j) * WIDTH) * density.parameters[k, j]
        store(table, k * WIDTH, total)
