"""What the compiled moves see of the low-rank family: a table of densities, and the shifts' tally.

Given the scores, a relevant cell is its cluster's shift plus standard normal noise. So a cluster
of n rows, whose cells sum to s in a column, has evidence √(κ/(κ + n)) exp(s²/2(κ + n)) there.
"""

import math
from typing import NamedTuple

from .....models.families.low_rank.regression import SHIFT_SD
from ....numerics import triangular as tri
from ....numerics.callbacks import call_back
from ....numerics.jit import inlined, lean
from ....numerics.simd import WIDTH, load, store
from ....numerics.triangular import Array
from ...state import Membership
from .. import ops
from ..sums import copy, register_rows

SHIFT_PRECISION = SHIFT_SD**-2  # κ
FILLED = -1  # what `call_back` is told once every row has its chances


class Tabulated(NamedTuple):
    """Log densities that Python has worked out."""

    table: Array  # (K, padded rows)


class Requested(NamedTuple):
    """The same for predictions, which call Python once a mixture."""

    table: Array
    chances: Array  # the same shape: the responsibilities, where gaps are being filled
    members: Array  # (K,)
    handle: int


@inlined
def _add_log_densities(density: Tabulated, tile: int, size: int, table: Array) -> None:
    for k in range(size):
        own = load(density.table, k * density.table.shape[1] + tile * WIDTH)
        store(table, k * WIDTH, load(table, k * WIDTH) + own)


ops.add_log_densities.of(Tabulated)(_add_log_densities)
ops.add_log_densities.of(Requested)(_add_log_densities)


@ops.select.of(Requested)
@lean
def _select(density: Requested, members: Array) -> None:
    for k, member in enumerate(members):
        density.members[k] = member
    call_back(density.handle, len(members))


@ops.add_gaps.of(Requested)
@lean
def _add_gaps(density: Requested, tile: int, size: int, table: Array) -> None:
    padded = density.chances.shape[1]
    for k in range(size):
        store(density.chances, k * padded + tile * WIDTH, load(table, k * WIDTH))
    if (tile + 1) * WIDTH == padded:
        call_back(density.handle, FILLED)


class ShiftTally(NamedTuple):
    """Arrays have room for every column, and only the first `width` entries are ever touched."""

    membership: Membership
    width: Array  # (1,): the number of relevant columns
    cells: Array  # (rows x D,): row after row, each of that width
    sums: Array  # (slots, D)
    shifts: Array  # (slots, D)


@inlined
def _add_row(tally: ShiftTally, k: int, row: int, copies: float) -> None:
    width = tally.width[0]
    tri.add_to(tally.sums[k], tally.cells[row * width :], copies, width)


register_rows(ShiftTally, _add_row)


@ops.clear.of(ShiftTally)
@lean
def _clear(tally: ShiftTally, k: int) -> None:
    for j in range(tally.width[0]):
        tally.sums[k, j] = 0.0


@ops.add_cluster.of(ShiftTally)
@lean
def _add_cluster(tally: ShiftTally, k: int, source: int) -> None:
    tri.add_to(tally.sums[k], tally.sums[source], 1.0, tally.width[0])


@ops.copy_parameters.of(ShiftTally)
@lean
def _copy_parameters(tally: ShiftTally, k: int, source: int) -> None:
    copy(tally.shifts[k, : tally.width[0]], tally.shifts[source])


@ops.log_evidence.of(ShiftTally)
@lean
def _log_evidence(tally: ShiftTally, k: int) -> float:
    known, width = SHIFT_PRECISION + tally.membership.counts[k], tally.width[0]
    fit = tri.dot(tally.sums[k], tally.sums[k], width) / known
    return 0.5 * (fit + width * math.log(SHIFT_PRECISION / known))


@ops.log_ratio.of(ShiftTally)
@lean
def _log_ratio(tally: ShiftTally, k: int, row: int, inside: bool) -> float:
    """The row's normal density given the cluster's other rows."""
    known, width = SHIFT_PRECISION + tally.membership.counts[k] - inside, tally.width[0]
    cells, distance = tally.cells[row * width : (row + 1) * width], 0.0
    for j in range(len(cells)):
        distance += (cells[j] * (known + inside) - tally.sums[k, j]) ** 2
    return -0.5 * (distance / (known * (known + 1)) + len(cells) * math.log(1 + 1 / known))


@ops.log_predictive.of(ShiftTally)
@inlined
def _log_predictive(tally: ShiftTally, part: int, row: int) -> float:
    return _log_ratio(tally, part, row, False)
