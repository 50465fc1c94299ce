"""An unbiased estimate of a sum over 2^K patterns of bits, under a Gaussian weight.

Bits are decided one at a time, with the undecided ones standing in as normal variables. Each
partial pattern splits in two, and those of weight w < 1/P survive with probability wP, after
Fearnhead & Clifford (2003). So at most P + 1 are carried, and a clear case costs about one.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import lean
from ...numerics.streams import uniform_at


class Swarm(NamedTuple):
    """The problem, which the caller writes, and two generations of partial patterns."""

    prior: np.ndarray  # (K, 2): each bit's log prior, less that of its stand-in
    target: np.ndarray  # (K,)
    bits: np.ndarray
    rest: np.ndarray  # what is left of the target
    weights: np.ndarray
    children: np.ndarray


def new_swarm(size: int, particles: int) -> Swarm:
    return Swarm(
        prior=np.empty((size, 2)),
        target=np.empty(size),
        bits=np.empty((2, particles + 2, size), np.int8),
        rest=np.empty((2, particles + 2, size)),
        weights=np.empty(particles + 2),
        children=np.empty(2 * particles + 4),
    )


@lean
def sum_patterns(
    swarm: Swarm, factor: np.ndarray, limit: int, key: int, position: int
) -> tuple[float, int]:
    """Estimate the log of Σ_z exp(Σₖ prior[k, zₖ] − ½|Lᵀz − target|²), with P = `limit`.

    Also returns the number of patterns left, which are in generation K mod 2, weights summing to 1.
    """
    prior, target, bits, rest, weights, children = swarm
    size = len(target)
    for k in range(size):
        rest[0, 0, k] = target[k]
    alive, weights[0], log_sum = 1, 1.0, 0.0
    for k in range(size - 1, -1, -1):
        old, new = (size - 1 - k) % 2, (size - k) % 2
        top = -math.inf
        for child in range(2 * alive):
            bit = child & 1
            children[child] = (
                prior[k, bit] - 0.5 * (rest[old, child >> 1, k] - bit * factor[k, k]) ** 2
            )
            top = max(top, children[child])
        total = 0.0
        for child in range(2 * alive):
            children[child] = weights[child >> 1] * math.exp(children[child] - top)
            total += children[child]

        survivors, kept, u = 0, 0.0, uniform_at(key, position + k)
        for child in range(2 * alive):
            share = children[child] / total * limit
            if share < 1:
                u -= share
                if u >= 0:
                    continue
                u, share = u + 1, 1.0
            if survivors == len(weights):  # only if the weights are not numbers
                break
            parent, bit = child >> 1, child & 1
            for i in range(k):
                rest[new, survivors, i] = rest[old, parent, i] - bit * factor[k, i]
            for i in range(k + 1, size):
                bits[new, survivors, i] = bits[old, parent, i]
            bits[new, survivors, k], weights[survivors] = bit, share
            kept += share
            survivors += 1
        alive = survivors
        for p in range(alive):
            weights[p] /= kept
        log_sum += top + math.log(total * kept / limit)
    return log_sum, alive
