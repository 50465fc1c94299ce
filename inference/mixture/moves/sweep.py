"""Draw every row's label, given the weights and the components."""

import numpy as np

from ...numerics import simd
from ...numerics.jit import lean, lean_kernel
from ...numerics.simd import WIDTH, load, store
from ...numerics.streams import Stream, draw_key
from ...numerics.triangular import Array
from ..families import ops
from ..responsibilities import choose, weigh
from ..state import Product, Scorer


@lean_kernel
def begin_sweep(scorer: Scorer, stream: Stream, size: int) -> int:
    """Ready the first `size` components. Return the key of the sweep's random numbers."""
    ops.prepare(scorer.densities, size)
    return draw_key(stream.rng)


@lean_kernel
def propose_labels(
    product: Product, scorer: Scorer, size: int, key: int, first: int, last: int
) -> None:
    """Draw labels and log-likelihoods for a range of tiles. Ranges can run in parallel."""
    lanes, membership = scorer.lanes, product.membership
    ops.begin(scorer.densities)
    for tile in range(first, last):
        total, log_likelihood = weigh(scorer, tile, membership.log_weights[:size])
        choose(scorer, size, total, key, tile)
        proposed, labels = membership.proposed[tile * WIDTH :], membership.labels[tile * WIDTH :]
        changes = 0
        for lane in range(WIDTH):
            proposed[lane] = lanes[lane]
            changes += proposed[lane] != labels[lane]
        membership.changed[tile] = changes
        if len(membership.masses):
            log_likelihood *= load(membership.masses, tile * WIDTH)
        store(lanes, 0, log_likelihood)
        for lane in range(membership.size - tile * WIDTH, WIDTH):
            lanes[lane] = 0.0
        membership.log_likelihoods[tile] = simd.total(load(lanes, 0))


@lean_kernel
def row_log_likelihoods(product: Product, scorer: Scorer, size: int, result: Array) -> None:
    """Each row's, under the components of the last sweep."""
    for tile in range(len(product.membership.changed)):
        store(result, tile * WIDTH, weigh(scorer, tile, product.membership.log_weights[:size])[1])


@lean_kernel
def total_log_likelihood(product: Product) -> float:
    total = 0.0
    for term in product.membership.log_likelihoods:
        total += term
    return total


@lean_kernel
def divide_copies(product: Product, scorer: Scorer, stream: Stream, size: int) -> None:
    """The sweep for counted rows: share each row's copies out multinomially."""
    table, lanes, membership = scorer.table, scorer.lanes, product.membership
    for tile in range(len(membership.changed)):
        store(lanes, 0, weigh(scorer, tile, membership.log_weights[:size])[1])
        membership.log_likelihoods[tile] = 0.0
        for lane in range(min(WIDTH, membership.size - tile * WIDTH)):
            row = tile * WIDTH + lane
            membership.log_likelihoods[tile] += membership.copies[row] * lanes[lane]
            left, mass = 0, 0.0
            for k in range(size):
                if not membership.frozen[k]:
                    left, mass = left + membership.shares[row, k], mass + table[k, lane]
                    table[k, lane] = table[k, lane] / mass if mass > 0 else 1.0
            for k in range(size - 1, -1, -1):
                if not membership.frozen[k]:
                    membership.shares[row, k] = draw_binomial(stream.rng, left, table[k, lane])
                    left -= membership.shares[row, k]


@lean
def draw_binomial(rng: np.random.Generator, trials: int, chance: float) -> int:
    """A binomial draw. The median of the trials' uniforms, a beta variable, halves their number."""
    successes = 0
    while trials > 16 and 0.0 < chance < 1.0:
        rank = (trials + 1) // 2
        below = rng.standard_gamma(float(rank))
        median = below / (below + rng.standard_gamma(float(trials + 1 - rank)))
        if median < chance:
            successes, trials = successes + rank, trials - rank
            chance = (chance - median) / (1.0 - median)
        else:
            trials, chance = rank - 1, chance / median
    if not 0.0 < chance < 1.0:
        return successes + (trials if chance >= 1.0 else 0)
    for _ in range(trials):
        successes += rng.random() < chance
    return successes
