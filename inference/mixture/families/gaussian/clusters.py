"""Keep the clusters' sufficient statistics in step with their rows."""

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean
from ....numerics.simd import WIDTH, load, store, total
from ....numerics.triangular import Array
from ...state import mass_of
from .. import ops
from .rows import read_row
from .state import GaussianTally, Moments


@ops.clear.of(GaussianTally)
@lean
def _clear(state: GaussianTally, k: int) -> None:
    clusters = state.clusters
    clusters.masses[k] = 0.0
    tri.clear(clusters.scatters[k])
    for j in range(clusters.centers.shape[1]):
        clusters.centers[k, j] = 0.0


@inlined
def _add_point(clusters: Moments, k: int, point: Array, mass: float) -> None:
    """Welford's update; a negative mass removes. `point` is left holding its residual."""
    before = clusters.masses[k]
    share = mass / (before + mass)
    for j in range(len(point)):
        point[j] -= clusters.centers[k, j]
        clusters.centers[k, j] += share * point[j]
    tri.add_outer(clusters.scatters[k], point, before * share)
    clusters.masses[k] += mass


@inlined
def precision_of(state: GaussianTally, row: int) -> float:
    return state.precisions[row] if len(state.precisions) else 1.0


@ops.add_row.of(GaussianTally)
@inlined
def _add_row(state: GaussianTally, k: int, row: int, copies: float) -> None:
    read_row(state.rows, row, state.work.row)
    _add_point(state.clusters, k, state.work.row, copies * precision_of(state, row))


@ops.remove_row.of(GaussianTally)
@inlined
def _remove_row(state: GaussianTally, k: int, row: int) -> bool:
    scatter, residual, mass = state.clusters.scatters[k], state.work.row, precision_of(state, row)
    _add_row(state, k, row, -1.0)
    inexact = False
    for j in range(len(residual)):
        inexact |= scatter[j, tri.diagonal_at(scatter, j)] < 1e-6 * mass * residual[j] ** 2
    if state.clusters.counts[k] == 1:
        tri.clear(scatter)
        return False
    return inexact


@ops.add_cluster.of(GaussianTally)
@lean
def _add_cluster(state: GaussianTally, k: int, source: int) -> None:
    clusters, center = state.clusters, state.work.row
    for j in range(len(center)):
        center[j] = clusters.centers[source, j]
    _add_point(clusters, k, center, clusters.masses[source])
    tri.combine(clusters.scatters[k], clusters.scatters[k], 1.0, clusters.scatters[source], 1.0)


@ops.copy_parameters.of(GaussianTally)
@lean
def _copy_parameters(state: GaussianTally, k: int, source: int) -> None:
    means, whiteners = state.components.means, state.components.whiteners
    tri.assign(whiteners[k], whiteners[source])
    for j in range(means.shape[1]):
        means[k, j] = means[source, j]


@ops.rebuild.of(GaussianTally)
@lean
def _rebuild(state: GaussianTally) -> None:
    """From batches of each cluster's rows that fill the lanes."""
    rows, shares = state.rows, state.membership.shares
    batches, batched, columns = state.work.batches, state.work.batched, rows.tiles.shape[1]
    for row in range(rows.size):
        first = 0 if len(shares) else state.membership.labels[row]
        for k in range(first, shares.shape[1] if len(shares) else first + 1):
            copies = float(shares[row, k]) if len(shares) else mass_of(state.membership, row)
            if copies:
                batch, lane = batches[k], np.uint64(batched[k])
                for j in range(columns):
                    batch[j, lane] = rows.tiles[row // WIDTH, j, row % WIDTH]
                batch[columns, lane] = copies * precision_of(state, row)
                batched[k] += 1
                if batched[k] == WIDTH:
                    _add_batch(state, k)
    for k in range(len(batched)):
        if batched[k]:
            _add_batch(state, k)


@lean
def _add_batch(state: GaussianTally, k: int) -> None:
    """Add a batch's scatter about its own centre, and then that centre, as one heavy row."""
    batch, scatter, center = state.work.batches[k], state.clusters.scatters[k], state.work.row
    columns = len(center)
    for lane in range(state.work.batched[k], WIDTH):
        batch[columns, lane] = 0.0
    masses = load(batch, columns * WIDTH)
    mass = total(masses)
    for j in range(columns):
        offsets = load(batch, j * WIDTH) - batch[j, 0]
        shift = total(offsets * masses) / mass
        center[j], offsets = batch[j, 0] + shift, offsets - shift
        store(batch, j * WIDTH, offsets)
        weighted, last = offsets * masses, tri.diagonal_at(scatter, j)
        for i in range(last + 1):
            scatter[j, i] += total(weighted * load(batch, (j - last + i) * WIDTH))
    _add_point(state.clusters, k, center, mass)
    state.work.batched[k] = 0
