"""Draw every row's label, given the weights and the components."""

import numpy as np

from ...numerics import simd
from ...numerics.jit import lean, lean_kernel
from ...numerics.simd import WIDTH, load, store
from ...numerics.streams import Stream, draw_key
from ..families.gaussian.components import prepare
from ..families.gaussian.density import choose, exponentiate, log_densities
from ..families.gaussian.gaps import forget
from ..families.gaussian.state import State


@lean_kernel
def begin_sweep(state: State, stream: Stream, size: int) -> int:
    """Ready the first `size` components. Return the key of the sweep's random numbers."""
    prepare(state.components, size)
    return draw_key(stream.rng)


@lean
def _weigh(state: State, block: int, size: int) -> None:
    table, offsets = state.scratch.table, state.membership.offsets
    log_densities(state.rows, block, state.components, state.log_weights[:size], state.scratch)
    for k in range(size if len(offsets) else 0):
        store(table, k * WIDTH, load(table, k * WIDTH) + load(offsets, (block * size + k) * WIDTH))


@lean_kernel
def propose_labels(state: State, size: int, key: int, first: int, last: int) -> None:
    """Draw labels and log-likelihoods for a range of blocks. Ranges can run in parallel."""
    table, lanes, membership = state.scratch.table, state.scratch.lanes, state.membership
    forget(state.scratch.gaps)
    for block in range(first, last):
        _weigh(state, block, size)
        total, log_likelihood = exponentiate(table, size)
        choose(state.scratch, size, total, key, block)
        proposed, labels = membership.proposed[block * WIDTH :], membership.labels[block * WIDTH :]
        changes = 0
        for lane in range(WIDTH):
            proposed[lane] = lanes[lane]
            changes += proposed[lane] != labels[lane]
        membership.changed[block] = changes
        store(lanes, 0, log_likelihood)
        for lane in range(state.rows.size - block * WIDTH, WIDTH):
            lanes[lane] = 0.0
        membership.log_likelihoods[block] = simd.total(load(lanes, 0))


@lean_kernel
def total_log_likelihood(state: State) -> float:
    total = 0.0
    for term in state.membership.log_likelihoods:
        total += term
    return total


@lean_kernel
def divide_copies(state: State, stream: Stream, size: int) -> None:
    """The sweep for counted rows: share each row's copies out multinomially."""
    table, lanes, membership = state.scratch.table, state.scratch.lanes, state.membership
    for block in range(len(state.rows.tiles)):
        _weigh(state, block, size)
        store(lanes, 0, exponentiate(table, size)[1])
        membership.log_likelihoods[block] = 0.0
        for lane in range(min(WIDTH, state.rows.size - block * WIDTH)):
            row = block * WIDTH + lane
            membership.log_likelihoods[block] += membership.copies[row] * lanes[lane]
            left, mass = 0, 0.0
            for k in range(size):
                if not state.frozen[k]:
                    left, mass = left + membership.shares[row, k], mass + table[k, lane]
                    table[k, lane] = table[k, lane] / mass if mass > 0 else 1.0
            for k in range(size - 1, -1, -1):
                if not state.frozen[k]:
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
