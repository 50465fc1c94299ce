"""The bookkeeping of any tally whose statistics are plain sums."""

from typing import Any

from ...numerics.jit import inlined, lean
from ...numerics.triangular import Array
from ..state import mass_of
from . import ops


@inlined
def copy(target: Array, source: Array) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@lean
def _clear(tally: Any, k: int) -> None:
    for j in range(tally.sums.shape[1]):
        tally.sums[k, j] = 0.0


@lean
def _add_cluster(tally: Any, k: int, source: int) -> None:
    for j in range(tally.sums.shape[1]):
        tally.sums[k, j] += tally.sums[source, j]


@lean
def _copy_parameters(tally: Any, k: int, source: int) -> None:
    copy(tally.parameters[k], tally.parameters[source])


def register_sums(tally: type, add_row: Any) -> None:
    """For a tally whose `sums` and `parameters` have a row for each slot."""
    register_rows(tally, add_row)
    ops.clear.of(tally)(_clear)
    ops.add_cluster.of(tally)(_add_cluster)
    ops.copy_parameters.of(tally)(_copy_parameters)


def register_rows(tally: type, add_row: Any) -> None:
    """The operations that follow from `add_row`."""

    @ops.remove_row.of(tally)
    @inlined
    def _remove_row(state: Any, k: int, row: int) -> None:
        add_row(state, k, row, -1.0)

    @ops.rebuild.of(tally)
    @lean
    def _rebuild(state: Any) -> None:
        shares = state.membership.shares
        for row in range(state.membership.size):
            if not len(shares):
                add_row(
                    state, state.membership.labels[row] + 0, row, mass_of(state.membership, row)
                )
            for k in range(shares.shape[1] if len(shares) else 0):
                if shares[row, k]:
                    add_row(state, k, row, float(shares[row, k]))

    ops.add_row.of(tally)(add_row)
