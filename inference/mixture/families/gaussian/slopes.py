"""The compiled part of a mixture of regressions. `regression` has the notation."""

import math
from typing import NamedTuple

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean, lean_kernel
from ....numerics.streams import Stream
from ....numerics.triangular import Array
from ...state import SPARE
from .. import ops
from ..sums import copy
from .rows import read_row
from .state import GaussianTally


class Slopes(NamedTuple):
    values: Array  # (slots, P, D)
    precision: Array  # (1,): λ, where Λ = λ diag(units²)
    units: Array  # (P,)
    spreads: Array  # (P,): the joint components'
    roots: Array  # (SPARE, P, P): factors of M, for each proposal slot; other slots share them
    solved: Array  # (SPARE, P, D + 1): L⁻¹Sxy, and last L⁻¹x̄
    occam: Array  # (slots,): log p(slopes)/p(slopes | the rest), as of their last draw
    row: Array  # (P + D,)


class RegressionTally(NamedTuple):
    joint: GaussianTally  # pinned, as the next is
    inner: GaussianTally
    slopes: Slopes


def new_slopes(slots: int, spreads: Array, columns: int) -> Slopes:
    terms = len(spreads)
    return Slopes(
        np.zeros((slots, terms, columns)),
        np.ones(1),
        np.ones(terms),
        spreads,
        np.zeros((SPARE, terms, terms)),
        np.zeros((SPARE, terms, columns + 1)),
        np.zeros(slots),
        np.zeros(terms + columns),
    )


@ops.clear.of(RegressionTally)
@inlined
def _clear(state: RegressionTally, k: int) -> None:
    ops.clear((state.joint,), k)


@ops.rebuild.of(RegressionTally)
@inlined
def _rebuild(state: RegressionTally) -> None:
    ops.rebuild((state.joint,))


@ops.add_row.of(RegressionTally)
@inlined
def _add_row(state: RegressionTally, k: int, row: int, copies: float) -> None:
    ops.add_row((state.joint,), k, row, copies)


@ops.remove_row.of(RegressionTally)
@inlined
def _remove_row(state: RegressionTally, k: int, row: int) -> float:
    return ops.remove_row((state.joint,), k, row)


@ops.add_cluster.of(RegressionTally)
@inlined
def _add_cluster(state: RegressionTally, k: int, source: int) -> None:
    ops.add_cluster((state.joint,), k, source)


@ops.copy_parameters.of(RegressionTally)
@lean
def _copy_parameters(state: RegressionTally, k: int, source: int) -> None:
    ops.copy_parameters((state.joint, state.inner), k, source)
    for j in range(len(state.slopes.units)):
        copy(state.slopes.values[k, j], state.slopes.values[source, j])


@lean
def _reduce(state: RegressionTally, k: int) -> float:
    """Give the inner tally cluster k's reduced moments. Returns the log of the further factor."""
    whole, reduced, slopes = state.joint.clusters, state.inner.clusters, state.slopes
    root, solved = slopes.roots[k % SPARE], slopes.solved[k % SPARE]
    terms, columns, scatter = len(root), solved.shape[1] - 1, reduced.scatters[k]
    log_ratio = 0.0
    for j in range(terms):
        copy(root[j, : j + 1], whole.scatters[k, j])
        root[j, j] += slopes.precision[0] * slopes.units[j] ** 2
        log_ratio += math.log(slopes.precision[0] * slopes.units[j] ** 2)
        for d in range(columns):
            solved[j, d] = whole.scatters[k, terms + d, j]
        solved[j, columns] = whole.centers[k, j]
    tri.cholesky(root, terms)
    tri.solve_columns(root, solved)
    leverage = 1.0 / whole.masses[k]
    for d in range(columns):
        last = tri.diagonal_at(scatter, d)
        reduced.centers[k, d] = whole.centers[k, terms + d]
        copy(scatter[d, : last + 1], whole.scatters[k, terms + d, terms + d - last :])
    for line in solved:
        leverage += line[columns] ** 2
        tri.add_to(reduced.centers[k], line, -line[columns], columns)
        tri.add_outer(scatter, line, -1.0)
    reduced.masses[k] = 1.0 / leverage
    log_ratio -= 2 * tri.log_diagonal(root, terms) + math.log(leverage * whole.masses[k])
    return 0.5 * columns * log_ratio


@lean_kernel
def reduce_all(state: RegressionTally, size: int) -> None:
    for k in range(size):
        if state.inner.clusters.counts[k] > 0:
            _reduce(state, k)


@ops.propose.of(RegressionTally)
@lean
def _propose(state: RegressionTally, rng: np.random.Generator, k: int, source: int) -> None:
    _reduce(state, k)
    ops.propose((state.inner,), rng, k, source)


@ops.log_evidence.of(RegressionTally)
@lean
def _log_evidence(state: RegressionTally, k: int) -> float:
    further = _reduce(state, k)
    return further + ops.log_evidence((state.inner,), k)


@ops.refresh.of(RegressionTally)
@lean
def _refresh(state: RegressionTally, part: int) -> None:
    """The inner tally then predicts residuals from the part's own line."""
    _reduce(state, part)
    reduced = state.inner.clusters
    reduced.masses[part] = state.joint.clusters.masses[part]
    for d in range(reduced.centers.shape[1]):
        reduced.centers[part, d] = 0.0
    ops.refresh((state.inner,), part)


@ops.log_predictive.of(RegressionTally)
@lean
def _log_predictive(state: RegressionTally, part: int, row: int) -> float:
    """The inner tally's one row is the residual, shrunk for the doubt about the slopes."""
    root, solved, point = (
        state.slopes.roots[part % SPARE],
        state.slopes.solved[part % SPARE],
        state.slopes.row,
    )
    terms, columns = len(root), len(point) - len(root)
    read_row(state.joint.rows, row, point)
    tri.add_to(point, state.joint.clusters.centers[part], -1.0, len(point))
    inflation = 1.0 + tri.solve(root, point, terms)
    for j in range(terms):
        tri.add_to(point[terms:], solved[j], -point[j], columns)
    for d in range(columns):
        state.inner.rows.tiles[0, d, 0] = point[terms + d] / math.sqrt(inflation)
    return ops.log_predictive((state.inner,), part, 0) - 0.5 * columns * math.log(inflation)


@lean_kernel
def draw_slopes(
    state: RegressionTally, stream: Stream, size: int, shape: float, rate: float
) -> None:
    """Given the means and covariances; and then λ, if its prior has a `shape`.

    Their precision is M + n x̄x̄ᵀ, and their mean solves that for Sxy + n x̄(ȳ - mean)ᵀ.
    """
    whole, components, slopes = state.joint.clusters, state.inner.components, state.slopes
    terms, columns, learns = len(slopes.units), slopes.values.shape[2], shape > 0
    for k in range(size):
        if whole.counts[k] == 0:
            continue
        slopes.occam[k] = _reduce(state, k)
        root, values, center = slopes.roots[k % SPARE], slopes.values[k], whole.centers[k]
        for j in range(terms):
            copy(root[j, : j + 1], whole.scatters[k, j])
            root[j, j] += slopes.precision[0] * slopes.units[j] ** 2
            for d in range(columns):
                offset = center[terms + d] - components.means[k, d]
                values[j, d] = (
                    whole.scatters[k, terms + d, j] + whole.masses[k] * center[j] * offset
                )
        tri.add_outer(root, center, whole.masses[k])
        tri.cholesky(root, terms)
        tri.solve_columns(root, values)
        for j in range(terms):
            slopes.occam[k] += 0.5 * _add_noise(state, stream.rng, k, values[j], 1.0)
        tri.solve_columns_transposed(root, values)
        for j in range(terms):
            length = (
                0.5 * slopes.units[j] ** 2 * tri.squared_length(components.whiteners[k], values[j])
            )
            slopes.occam[k] -= slopes.precision[0] * length
            shape, rate = shape + 0.5 * columns, rate + length
    if learns:
        slopes.precision[0] = stream.rng.standard_gamma(shape) / rate


@lean
def _add_noise(
    state: RegressionTally, rng: np.random.Generator, k: int, target: Array, sd: float
) -> float:
    """Add a draw with sd² times component k's covariance. Returns its squared distance."""
    noise, length = state.slopes.row[: len(target)], 0.0
    for d in range(len(noise)):
        noise[d] = rng.standard_normal()
        length += noise[d] ** 2
    tri.solve(state.inner.components.whiteners[k], noise, len(noise))
    tri.add_to(target, noise, sd, len(noise))
    return length


@lean_kernel
def draw_empty_slopes(state: RegressionTally, stream: Stream, size: int) -> None:
    slopes = state.slopes
    for k in range(size):
        for j in range(len(slopes.units) if state.inner.clusters.counts[k] == 0 else 0):
            for d in range(slopes.values.shape[2]):
                slopes.values[k, j, d] = 0.0
            sd = 1.0 / (slopes.units[j] * math.sqrt(slopes.precision[0]))
            _add_noise(state, stream.rng, k, slopes.values[k, j], sd)


@lean_kernel
def assemble(state: RegressionTally, size: int) -> None:
    """Make the joint components. Their whiteners' last rows are (-WBᵀ, W)."""
    joint, inner, slopes = state.joint.components, state.inner.components, state.slopes
    terms = len(slopes.units)
    for k in range(size):
        whitener, own = joint.whiteners[k], inner.whiteners[k]
        tri.clear(whitener)
        for j in range(terms):
            whitener[j, j], joint.means[k, j] = 1.0 / slopes.spreads[j], 0.0
        for d in range(len(own)):
            last, joint.means[k, terms + d] = tri.diagonal_at(own, d), inner.means[k, d]
            copy(whitener[terms + d, terms + d - last : terms + d + 1], own[d])
            for j in range(terms):
                whitener[terms + d, j] = -tri.row_times(own, d, slopes.values[k, j])


@lean_kernel
def log_occam_factor(state: RegressionTally, size: int) -> float:
    result = 0.0
    for k in range(size):
        if state.inner.clusters.counts[k] > 0:
            result += state.slopes.occam[k]
    return result
