"""The local search for a partition of low expected loss."""

import math
from typing import NamedTuple

import numpy as np

from ...models.table import require_memory
from ..kernels import partitions as kernels
from ..kernels.partitions import Items

_SPLITS = 8
_SWEEPS = 20


class State(NamedTuple):
    clusters: np.ndarray  # (items,)
    cells: np.ndarray  # (draw, label, cluster)
    loss: float  # expected, up to a constant and a factor


class Search(NamedTuple):
    """The moves, for partitions of `items` into at most `most` clusters."""

    items: Items
    most: int

    def start_at(self, draw: int) -> State:
        return self.descend(self.items.labels[:, draw])

    def descend(self, clusters: np.ndarray) -> State:
        """Move items and merge clusters until neither helps."""
        items = self.items
        while True:
            clusters = np.minimum(by_size(clusters, items.weights), self.most - 1)
            cells = tabulate(items, clusters, min(clusters.max() + 2, self.most))  # one is spare
            sizes = cells[0].sum(axis=0)
            for _ in range(_SWEEPS):
                # Among very many items, the last few moves are not worth a sweep.
                if kernels.sweep(items, clusters, cells, sizes) <= len(clusters) // 2000:
                    break
            merged = self.best_merges(cells)
            if (merged != np.arange(len(sizes))).any():
                clusters = merged[clusters]
            elif not sizes.all() or len(sizes) == self.most:
                loss = items.cost[sizes].sum() - 2 * items.cost[cells].sum() / len(cells)
                numbered = by_size(clusters, items.weights)
                old = np.empty(numbered.max() + 1, int)
                old[numbered] = clusters
                return State(numbered, cells[:, :, old], loss)

    def best_merges(self, cells: np.ndarray) -> np.ndarray:
        """Each cluster's new number, at the best point of merging greedily all the way to one."""
        cost, draws, sizes = self.items.cost, len(cells), cells[0].sum(axis=0)
        columns = cells.reshape(-1, len(sizes)).T.copy()
        changes = np.full((len(sizes), len(sizes)), np.inf)

        def score(a: int, others: np.ndarray) -> None:
            where = np.flatnonzero(columns[a])
            own, theirs = columns[a, where], columns[np.ix_(others, where)]
            shared = (cost[own + theirs] - cost[own] - cost[theirs]).sum(axis=1) / draws
            apart = cost[sizes[a] + sizes[others]] - cost[sizes[a]] - cost[sizes[others]]
            changes[a, others] = changes[others, a] = apart - 2 * shared

        alive = np.flatnonzero(sizes)
        for position in range(1, len(alive)):
            score(alive[position], alive[:position])
        current = best = np.arange(len(sizes))
        total, lowest = 0.0, -1e-6
        while len(alive) > 1:
            a, b = np.unravel_index(changes.argmin(), changes.shape)
            total += changes[a, b]
            current, alive = np.where(current == b, a, current), alive[alive != b]
            if total < lowest:
                best, lowest = current, total
            columns[a] += columns[b]
            sizes[a] += sizes[b]
            changes[b] = changes[:, b] = np.inf
            score(int(a), alive[alive != a])
        return best

    def try_splits(self, state: State) -> State:
        """Give a cluster of its own to each part that a draw sets apart, and keep what helps."""
        for draw in self.splitting_draws(state.cells):
            cells, labels = state.cells[draw], self.items.labels[:, draw]
            moved = _set_apart(cells)[labels, state.clusters]
            trial = self.descend(np.where(moved, labels + np.int64(cells.shape[1]), state.clusters))
            if trial.loss < state.loss - 1e-6:
                state = trial
        return state

    def splitting_draws(self, cells: np.ndarray) -> np.ndarray:
        """Draws to split by. A split that few draws make cannot lower the expected loss."""
        apart = _set_apart(cells).any(axis=1)
        draws = np.flatnonzero((apart & (apart.mean(axis=0) > 0.25)).any(axis=1))
        return draws[:: max(1, -(-len(draws) // _SPLITS))]


def _set_apart(cells: np.ndarray) -> np.ndarray:
    """Which cells (..., label, cluster) hold most of a label, yet are not the cluster's main."""
    main = np.arange(cells.shape[-2])[:, None] == cells.argmax(axis=-2, keepdims=True)
    return (2 * cells > cells.sum(axis=-1, keepdims=True)) & ~main


def tabulate(items: Items, clusters: np.ndarray, width: int) -> np.ndarray:
    """The contingency tables (draw, label, cluster) of a partition against every draw."""
    shape = (items.labels.shape[1], int(items.labels.max()) + 1, int(width))
    require_memory(32 * math.prod(shape), "Comparing these partitions", "Pass fewer draws.")
    cells = np.zeros(shape, np.int64)
    kernels.cross_tabulate(items, clusters, cells)
    return cells


def by_size(labels: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Renumber clusters from the largest down; of equal ones, the first to appear is first."""
    _, first, compact = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((first, -np.bincount(compact, counts))))[compact]
