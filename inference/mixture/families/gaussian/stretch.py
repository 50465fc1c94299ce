"""Move a cluster's true values all at once, with its mean and covariance integrated out.

Where the errors are wide, true values and covariances hold each other nearly still. So one column
t of a cluster's true values is replaced by t + b + Σₗ aₗ(tₗ - their mean), over all columns l, or
over itself if the covariance is diagonal. These M numbers are proposed from the readings'
likelihood, which is normal in them. The ratio is

    evidence(after)/evidence(before) · |1 + a of its own|^(n - M),

and as its two factors nearly cancel, the move is seldom rejected (Liu & Sabatti's generalised Gibbs
step). The clusters' parameters must be drawn next.
"""

import math
from typing import NamedTuple

import numpy as np

from ....numerics import triangular as tri
from ....numerics.jit import lean, lean_kernel
from ....numerics.simd import WIDTH
from ....numerics.streams import Stream, accept
from ....numerics.triangular import Array
from ...moves.bookkeeping import copy_cluster
from ...state import UNION, Product
from .. import ops
from .state import GaussianTally


class Stretches(NamedTuple):
    readings: Array  # as the true values are laid out
    precisions: Array  # (rows, D, D or 1): E⁻¹, zero for a gap and infinite for an exact cell
    matrices: Array  # (slots, M, M)
    changes: Array  # (slots, M): b, and then the a
    seen: Array  # (slots,): the readings that each cluster has in the column
    terms: Array  # (M,)


def new_stretches(readings: Array, precisions: Array, tally: GaussianTally) -> Stretches:
    slots, _, band = tally.clusters.scatters.shape
    rooms = np.zeros((slots, band + 1, band + 1)), np.zeros((slots, band + 1))
    return Stretches(readings, precisions, *rooms, np.zeros(slots), np.ones(band + 1))


@lean
def _sum_likelihood(state: GaussianTally, work: Stretches, size: int, j: int) -> None:
    """Each cluster's normal equations."""
    tiles, terms, band = state.rows.tiles, work.terms, work.precisions.shape[2]
    first = 0 if len(terms) > 2 else j
    for k in range(size):
        tri.clear(work.matrices[k])
        work.seen[k] = 0.0
        for m in range(len(terms)):
            work.changes[k, m] = 0.0
    for row in range(state.rows.size):
        k, block, lane = state.membership.labels[row], row // WIDTH, row % WIDTH
        weight, pull = work.precisions[row, j, min(j, band - 1)], 0.0
        work.seen[k] += -np.inf if weight == np.inf else weight > 0
        for i in range(band):
            other = i if band > 1 else j
            missed = work.readings[block, other, lane] - tiles[block, other, lane]
            pull += work.precisions[row, j, i] * missed
        for m in range(len(terms)):
            if m:
                terms[m] = (
                    tiles[block, first + m - 1, lane] - state.clusters.centers[k, first + m - 1]
                )
            work.changes[k, m] += pull * terms[m]
            for i in range(m + 1):
                work.matrices[k, m, i] += weight * terms[m] * terms[i]


@lean
def _try(product: Product, rng: np.random.Generator, work: Stretches, k: int, j: int) -> bool:
    """Draw cluster k's change, and give it the new moments if that is accepted."""
    clusters, root, change = product.tallies[0].clusters, work.matrices[k], work.changes[k]
    size = len(change)
    if not work.seen[k] > size:
        return False
    tri.cholesky(root, size)
    tri.solve(root, change, size)
    for m in range(size):
        change[m] += rng.standard_normal()
    tri.solve_transposed(root, change, size)
    copy_cluster(product, UNION, k)
    old, new, own = clusters.scatters[k], clusters.scatters[UNION], min(j, size - 2)
    clusters.centers[UNION, j] += change[0]
    for i in range(size - 1):
        shift = 0.0  # an entry of Sa
        for m in range(size - 1):
            shift += change[m + 1] * (old[max(i, m), min(i, m)] if size > 2 else old[j, 0])
        new[j, own] += shift * (change[i + 1] + (i == own))
        new[max(j, i) if size > 2 else j, min(i, own)] += shift
    ops.propose(product.tallies, rng, UNION, k)
    gain = ops.log_evidence(product.tallies, UNION) - ops.log_evidence(product.tallies, k)
    if not accept(rng, gain + (clusters.counts[k] - size) * math.log(abs(1 + change[own + 1]))):
        return False
    for m in range(size - 1):  # from here on the change is about the origin
        change[0] -= change[m + 1] * clusters.centers[k, m if size > 2 else j]
    copy_cluster(product, k, UNION)
    return True


@lean_kernel
def stretch(product: Product, work: Stretches, stream: Stream, size: int, j: int) -> None:
    """Column j of every cluster. The product has only the Gaussian's tally."""
    state = product.tallies[0]
    tiles, changes = state.rows.tiles, work.changes
    _sum_likelihood(state, work, size, j)
    for k in range(size):
        for m in range(0 if _try(product, stream.rng, work, k, j) else changes.shape[1]):
            changes[k, m] = 0.0
    first = 0 if changes.shape[1] > 2 else j
    for row in range(state.rows.size):
        k, block, lane = state.membership.labels[row], row // WIDTH, row % WIDTH
        moved = changes[k, 0]
        for m in range(1, changes.shape[1]):
            moved += changes[k, m] * tiles[block, first + m - 1, lane]
        tiles[block, j, lane] += moved
