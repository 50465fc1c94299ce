"""Gibbs sampling of one label at a time, with the weights and the components integrated out.

When a cluster has few rows for its number of columns, its drawn covariance fits them so closely
that the blocked sweep hardly moves any. Here each row is judged without itself (Neal 2000,
algorithm 3). Every family must be conjugate.

A row joins a cluster with odds (n - σ) evidence(with it)/evidence(without), and starts one with
V(t + 1)/V(t) in place of n - σ. The parameters must be drawn next.
"""

import math

import numpy as np

from ...numerics.jit import lean, lean_kernel
from ...numerics.streams import Stream
from ...numerics.triangular import Array
from ..families import ops
from ..state import FIRST, SPARE, Product
from .bookkeeping import empty_cluster, move_row


@lean_kernel
def reseat_rows(product: Product, stream: Stream, log_v: Array, discount: float) -> bool:
    """Redraw every label in turn. Returns whether the statistics call for `rebuild`."""
    rng, membership, tallies = stream.rng, product.membership, product.tallies
    counts, odds, log_sizes = membership.counts, membership.odds[:, 0], membership.odds[:, 1]
    occupied = size = 0
    empty_cluster(product, FIRST)
    ops.factor(tallies, FIRST)
    for k in range(len(counts) - SPARE):
        if counts[k] > 0:
            occupied, size = occupied + 1, k + 1
            _factor(product, k, discount)
    inexact = False
    for row in range(membership.size):
        old = membership.labels[row] + 0  # widened
        alone = counts[old] == 1
        others = occupied - alone
        fresh = -np.inf
        if others + 1 < len(log_v):
            fresh = log_v[others + 1] - log_v[others] + ops.log_ratio(tallies, FIRST, row, False)
        peak = fresh
        for k in range(size):
            odds[k] = -np.inf
            if counts[k] > (k == old):
                odds[k] = math.log(counts[k] - 1 - discount) if k == old else log_sizes[k]
                odds[k] += ops.log_ratio(tallies, k, row, k == old)
            peak = max(peak, odds[k])
        total = math.exp(fresh - peak)
        for k in range(size):
            odds[k] = math.exp(odds[k] - peak) if odds[k] > peak - 40.0 else 0.0
            total += odds[k]
        target, new = total * rng.random(), 0
        while new < size and target >= odds[new]:
            target, new = target - odds[new], new + 1
        if new == size:
            if alone or fresh == -np.inf:
                continue
            new = 0
            while counts[new] > 0:
                new += 1
        if new != old and total > 0:
            occupied, size = others + (counts[new] == 0), max(size, new + 1)
            inexact |= move_row(product, row, new)
            _factor(product, old, discount)
            _factor(product, new, discount)
    return inexact


@lean
def _factor(product: Product, k: int, discount: float) -> None:
    product.membership.odds[k, 1] = math.log(product.membership.counts[k] - discount)
    ops.factor(product.tallies, k)
