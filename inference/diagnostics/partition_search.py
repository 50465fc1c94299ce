"""The local search for a partition of low expected loss."""

import math
from typing import NamedTuple

import numpy as np

from ...models.memory import require_memory
from . import partition_kernels as kernels
from .partition_kernels import Items

_WORK = 4e6  # items x draws x labels, over all the starts
_SWEEPS = 20
_SUPPORT = 0.25  # a cluster or a split that is in fewer of the draws is not believed


class State(NamedTuple):
    clusters: np.ndarray  # (items,)
    cells: np.ndarray  # (draw, label, cluster)
    loss: float  # expected, up to a constant and a factor


class Search(NamedTuple):
    """The moves, for partitions of `items` into at most `most` clusters."""

    items: Items
    most: int

    def run(self) -> State:
        """The best found. Small problems have the most local optima, and get most starts."""
        labels = self.items.labels
        effort = int(np.clip(_WORK / (labels.size * (int(labels.max()) + 1)), 1, 4))
        starts = np.unique(np.linspace(labels.shape[1] - 1, 0, effort).astype(int))
        states = (self.descend(labels[:, draw]) for draw in starts)
        distinct = {state.clusters.tobytes(): state for state in states}
        results = (self.try_splits(state, effort) for state in distinct.values())
        return min(results, key=lambda state: state.loss)

    def unhedged(self, state: State) -> np.ndarray:
        """The clusters, less those that few draws have, and with each stray where it usually is."""
        cells = state.cells
        main = np.arange(cells.shape[2]) == cells.argmax(axis=2, keepdims=True)
        support = (main & (cells > 0)).any(axis=1).mean(axis=0)
        cells = cells * (support >= min(_SUPPORT, support.max()))
        clusters = state.clusters.copy()
        leads = np.where(cells.any(axis=2), cells.argmax(axis=2), cells.shape[2])
        kernels.move_strays(self.items, leads, _SUPPORT, clusters, np.zeros(cells.shape[2] + 1))
        return clusters

    def descend(self, clusters: np.ndarray) -> State:
        """Move items and merge clusters until neither helps."""
        items = self.items
        while True:
            clusters = np.minimum(by_size(clusters, items.weights), self.most - 1)
            cells = tabulate(items, clusters, min(clusters.max() + 2, self.most))  # one is spare
            sizes = cells[0].sum(axis=0)
            slopes = items.cost[cells + 1] - items.cost[cells]
            for _ in range(_SWEEPS):
                # Among very many items, the last few moves are not worth a sweep.
                if kernels.sweep(items, clusters, cells, slopes, sizes) <= len(clusters) // 2000:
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

    def try_splits(self, state: State, tries: int) -> State:
        """Split every cluster as some draw does, let merges undo what they will, and keep gains."""
        for position in (np.arange(tries) + 0.5) / tries:
            apart = _set_apart(state.cells)
            splitting = apart.any(axis=1)
            common = splitting.mean(axis=0) > _SUPPORT
            if not common.any():
                break
            draws = (splitting.cumsum(axis=0) > position * splitting.sum(axis=0)).argmax(axis=0)
            clusters, draw = state.clusters, draws[state.clusters]
            labels = self.items.labels[np.arange(len(draw)), draw].astype(np.int64)
            moved = common[clusters] & apart[draw, labels, clusters]
            trial = self.descend(clusters + moved * (labels + 1) * len(common))
            if trial.loss < state.loss - 1e-6:
                state = trial
        return state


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
