"""Keep the clusters' sufficient statistics in step with their rows."""

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean, lean_kernel
from ....numerics.simd import WIDTH, load, store, total
from ....numerics.triangular import Array
from ...rows import read_row
from .state import Clusters, State


@lean
def empty_cluster(clusters: Clusters, k: int) -> None:
    clusters.counts[k] = clusters.masses[k] = 0.0
    tri.clear(clusters.scatters[k])
    for j in range(clusters.centers.shape[1]):
        clusters.centers[k, j] = 0.0


@inlined
def add_row(clusters: Clusters, k: int, row: Array, copies: float, mass: float) -> None:
    """Welford's update; negative copies and mass remove. `row` is left holding its residual."""
    before = clusters.masses[k]
    share = mass / (before + mass)
    for j in range(len(row)):
        row[j] -= clusters.centers[k, j]
        clusters.centers[k, j] += share * row[j]
    tri.add_outer(clusters.scatters[k], row, before * share)
    clusters.counts[k] += copies
    clusters.masses[k] += mass


@lean
def add_cluster(state: State, k: int, source: Clusters, other: int) -> None:
    """Add the rows of a cluster of `source` to cluster k."""
    clusters, row = state.clusters, state.work.row
    for j in range(len(row)):
        row[j] = source.centers[other, j]
    add_row(clusters, k, row, source.counts[other], source.masses[other])
    tri.combine(clusters.scatters[k], clusters.scatters[k], 1.0, source.scatters[other], 1.0)


@lean_kernel
def add_clusters(state: State, source: Clusters) -> None:
    """Add the statistics of other rows, slot by slot."""
    for k in range(len(source.counts)):
        if source.counts[k] > 0:
            add_cluster(state, k, source, k)


@lean
def copy_cluster(state: State, k: int, source: int) -> None:
    """Give slot k the statistics and the covariance of another. Labels are left alone."""
    empty_cluster(state.clusters, k)
    add_cluster(state, k, state.clusters, source)
    tri.assign(state.components.whiteners[k], state.components.whiteners[source])


@lean
def precision_of(state: State, row: int) -> float:
    precisions = state.membership.precisions
    return precisions[row] if len(precisions) else 1.0


@lean_kernel
def rebuild(state: State) -> None:
    """Compute every cluster's statistics afresh, from batches of its rows that fill the lanes."""
    rows, clusters, shares = state.rows, state.clusters, state.membership.shares
    batches, batched, columns = state.work.batches, state.work.batched, rows.tiles.shape[1]
    for k in range(len(clusters.counts)):
        if clusters.counts[k] != 0:
            empty_cluster(clusters, k)
    for row in range(rows.size):
        first = 0 if len(shares) else state.membership.labels[row]
        for k in range(first, shares.shape[1] if len(shares) else first + 1):
            copies = float(shares[row, k]) if len(shares) else 1.0
            if copies:
                batch, lane = batches[k], np.uint64(batched[k])
                for j in range(columns):
                    batch[j, lane] = rows.tiles[row // WIDTH, j, row % WIDTH]
                batch[columns, lane] = copies * precision_of(state, row)
                clusters.counts[k] += copies
                batched[k] += 1
                if batched[k] == WIDTH:
                    _add_batch(state, k)
    for k in range(len(batched)):
        if batched[k]:
            _add_batch(state, k)


@lean
def _add_batch(state: State, k: int) -> None:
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
    add_row(state.clusters, k, center, 0.0, mass)
    state.work.batched[k] = 0


@lean_kernel
def move_rows(state: State, latent: bool) -> bool:
    """Adopt the proposed labels, and update the statistics by the rows that moved.

    If many did, or if rows have `latent` parts that are about to be redrawn, only the counts are
    updated. Returns whether the statistics call for `rebuild` now.
    """
    labels, proposed, moved = state.membership.labels, state.membership.proposed, 0
    for changed in state.membership.changed:
        moved += changed
    many = moved > WIDTH + state.rows.size // 8  # a row costs that much more to move than to add
    inexact = many and not latent
    for block, changed in enumerate(state.membership.changed):
        for row in range(block * WIDTH, min((block + (changed > 0)) * WIDTH, state.rows.size)):
            old, new = labels[row], proposed[row]
            if old == new or state.frozen[old] or state.frozen[new]:
                continue
            if latent or many:
                labels[row] = new
                state.clusters.counts[new] += 1
                state.clusters.counts[old] -= 1
                if state.clusters.counts[old] == 0:
                    empty_cluster(state.clusters, old)
            else:
                inexact |= move_row(state, row, new, 1.0)
    return inexact


@inlined
def move_row(state: State, row: int, new: int, mass: float) -> bool:
    """Move one row. Return whether its removal cancelled most digits of a scatter."""
    clusters, residual, old = state.clusters, state.work.row, state.membership.labels[row]
    state.membership.labels[row] = new
    read_row(state.rows, row, residual)
    add_row(clusters, new, residual, 1.0, mass)
    if clusters.counts[old] == 1:
        empty_cluster(clusters, old)
        return False
    read_row(state.rows, row, residual)
    add_row(clusters, old, residual, -1.0, -mass)
    scatter, inexact = clusters.scatters[old], False
    if clusters.counts[old] == 1:
        tri.clear(scatter)
        return False
    for j in range(len(residual)):
        inexact |= scatter[j, tri.diagonal_at(scatter, j)] < 1e-6 * mass * residual[j] ** 2
    return inexact


@lean_kernel
def count_clusters(state: State, compact: bool) -> int:
    """The number of slots that hold rows. If `compact`, they are first moved to the front."""
    counts, occupied = state.clusters.counts, 0
    labels, shares = state.membership.labels, state.membership.shares
    for k in range(len(counts) - 3):
        occupied += counts[k] > 0
    hole = 0
    for k in range(occupied, len(counts) - 3 if compact else 0):
        if counts[k] == 0:
            continue
        while counts[hole] > 0:
            hole += 1
        copy_cluster(state, hole, k)
        empty_cluster(state.clusters, k)
        state.log_weights[hole] = state.log_weights[k]
        for j in range(state.components.means.shape[1]):
            state.components.means[hole, j] = state.components.means[k, j]
        for row in range(len(shares)):
            shares[row, hole], shares[row, k] = shares[row, k], 0
        for row in range(len(labels)):
            labels[row] = hole if labels[row] == k else labels[row]
    return occupied
