"""Keep the clusters' counts and statistics in step with their rows."""

from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.simd import WIDTH
from ..families import ops
from ..state import SPARE, Product, mass_of


@lean
def empty_cluster(product: Product, k: int) -> None:
    product.membership.counts[k] = 0.0
    ops.clear(product.tallies, k)


@lean
def add_cluster(product: Product, k: int, source: int) -> None:
    product.membership.counts[k] += product.membership.counts[source]
    ops.add_cluster(product.tallies, k, source)


@lean
def copy_cluster(product: Product, k: int, source: int) -> None:
    """Give slot k the statistics and the parameters of another. Labels are left alone."""
    empty_cluster(product, k)
    add_cluster(product, k, source)
    ops.copy_parameters(product.tallies, k, source)


@lean_kernel
def absorb(product: Product, k: int, source: int) -> None:
    """Move the statistics of `source` into cluster k. Labels are left alone."""
    add_cluster(product, k, source)
    empty_cluster(product, source)


@lean_kernel
def rebuild(product: Product) -> None:
    """Count and sum every cluster afresh."""
    counts, shares = product.membership.counts, product.membership.shares
    for k in range(len(counts)):
        if counts[k] != 0:
            empty_cluster(product, k)
    for row in range(product.membership.size):
        if not len(shares):
            counts[product.membership.labels[row]] += mass_of(product.membership, row)
        for k in range(shares.shape[1] if len(shares) else 0):
            counts[k] += shares[row, k]
    ops.rebuild(product.tallies)


@lean_kernel
def move_rows(product: Product, latent: bool) -> bool:
    """Adopt the proposed labels, and update the statistics by the rows that moved.

    If many did, or if rows have `latent` parts that are about to be redrawn, only the counts are
    updated. Returns whether the statistics call for `rebuild` now.
    """
    membership, moved = product.membership, 0
    labels, counts, frozen = membership.labels, membership.counts, membership.frozen
    for changed in membership.changed:
        moved += changed
    many = moved > WIDTH + membership.size // 8  # a row costs that much more to move than to add
    inexact = many and not latent
    for tile, changed in enumerate(membership.changed):
        for row in range(tile * WIDTH, min((tile + (changed > 0)) * WIDTH, membership.size)):
            old, new = labels[row] + 0, membership.proposed[row] + 0  # widened
            if old == new or frozen[old] or frozen[new]:
                continue
            if latent or many:
                labels[row] = new
                counts[new] += 1
                counts[old] -= 1
                if counts[old] == 0:
                    empty_cluster(product, old)
            else:
                inexact |= move_row(product, row, new)
    return inexact


@inlined
def move_row(product: Product, row: int, new: int) -> bool:
    """Move one row. Return whether its removal cancelled most digits of a statistic."""
    labels, counts = product.membership.labels, product.membership.counts
    old, labels[row] = labels[row] + 0, new
    counts[new] += 1
    ops.add_row(product.tallies, new, row, 1.0)
    if counts[old] == 1:
        empty_cluster(product, old)
        return False
    counts[old] -= 1
    return ops.remove_row(product.tallies, old, row) > 0


@lean_kernel
def count_clusters(product: Product, compact: bool) -> int:
    """The number of slots that hold rows. If `compact`, they are first moved to the front."""
    membership, occupied, hole = product.membership, 0, 0
    counts, labels, shares = membership.counts, membership.labels, membership.shares
    for k in range(len(counts) - SPARE):
        occupied += counts[k] > 0
    for k in range(occupied, len(counts) - SPARE if compact else 0):
        if counts[k] == 0:
            continue
        while counts[hole] > 0:
            hole += 1
        copy_cluster(product, hole, k)
        empty_cluster(product, k)
        membership.log_weights[hole] = membership.log_weights[k]
        for row in range(len(shares)):
            shares[row, hole], shares[row, k] = shares[row, k], 0
        for row in range(len(labels)):
            labels[row] = hole if labels[row] == k else labels[row]
    return occupied
