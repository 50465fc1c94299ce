"""Losses between partitions, by contingency tables.

Variation of information and Binder's loss are both Σ f(aᵢ) + Σ f(bⱼ) − 2 Σ f(nᵢⱼ), over the sizes
of two partitions' clusters and of their intersections, with f(n) = n log n or n². So a loss is
just a table `cost` of f at every whole number, and kernels take no logarithm.
"""

from typing import NamedTuple

import numpy as np

from ..numerics.jit import kernel
from ..numerics.triangular import Array


class Items(NamedTuple):
    """Rows that every draw labels alike, each set of them as one item."""

    labels: Array  # (items, draws)
    weights: Array  # (items,): the rows in each
    cost: Array  # (all rows + 2,)


@kernel
def cross_tabulate(items: Items, clusters: Array, cells: Array) -> None:
    """Add to cells[draw, label, cluster] the rows that have that label and that cluster."""
    for i in range(len(clusters)):
        for s in range(len(cells)):
            cells[s, items.labels[i, s], clusters[i]] += items.weights[i]


@kernel
def sweep(items: Items, clusters: Array, cells: Array, slopes: Array, sizes: Array) -> int:
    """Move each item in turn to the cluster that most lowers the expected loss. Count the moves.

    `slopes` is kept equal to f(cells + 1) − f(cells), so that a single row is scored by adding
    up contiguous numbers.
    """
    cost, draws = items.cost, len(cells)
    shared = np.zeros(len(sizes))
    moves = 0
    for i in range(len(clusters)):
        weight, old, staying = items.weights[i], clusters[i], 0.0
        for c in range(len(sizes)):
            shared[c] = 0.0
        for s in range(draws):
            label = items.labels[i, s]
            staying += cost[cells[s, label, old]] - cost[cells[s, label, old] - weight]
            if weight == 1:
                for c in range(len(sizes)):
                    shared[c] += slopes[s, label, c]
            else:
                for c in range(len(sizes)):
                    shared[c] += (
                        cost[cells[s, label, c] + weight * (c != old)] - cost[cells[s, label, c]]
                    )
        best = old
        lowest = cost[sizes[old]] - cost[sizes[old] - weight] - 2.0 * staying / draws
        lowest -= 1e-7 * weight  # so that rounding error moves nothing
        for c in range(len(sizes)):
            if c != old:
                change = cost[sizes[c] + weight] - cost[sizes[c]] - 2.0 * shared[c] / draws
                if change < lowest:
                    best, lowest = c, change
        if best != old:
            clusters[i], moves = best, moves + 1
            for c, added in ((old, -weight), (best, weight)):
                sizes[c] += added
                for s in range(draws):
                    label = items.labels[i, s]
                    n = cells[s, label, c] + added
                    cells[s, label, c], slopes[s, label, c] = n, cost[n + 1] - cost[n]
    return moves


@kernel
def move_strays(items: Items, leads: Array, least: float, clusters: Array, votes: Array) -> None:
    """Move an item to the cluster that it is most often with, if its own has under `least` of that.

    leads[draw, label] is the cluster that a label stands for; the last of `votes` stands for none.
    """
    for i in range(len(clusters)):
        for c in range(len(votes)):
            votes[c] = 0.0
        for s in range(len(leads)):
            votes[leads[s, items.labels[i, s]]] += 1.0
        best = 0
        for c in range(len(votes) - 1):
            if votes[c] > votes[best]:
                best = c
        if votes[clusters[i]] < least * votes[best]:
            clusters[i] = best


@kernel
def shared_costs(labels: Array, cost: Array, cells: Array, result: Array) -> None:
    """result[s, t] = Σ f(nᵢⱼ) between the rows s and t of `labels`. `cells` is zeroed room."""
    for s in range(len(labels)):
        for t in range(s + 1):
            for i in range(labels.shape[1]):
                cells[labels[s, i], labels[t, i]] += 1
            total = 0.0
            for a in range(len(cells)):
                for b in range(len(cells)):
                    total += cost[cells[a, b]]
                    cells[a, b] = 0
            result[s, t] = result[t, s] = total
