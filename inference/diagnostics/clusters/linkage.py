"""A tree over groups of points, from the edges that join each point to its nearest neighbours."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .points import Points


class Merge(NamedTuple):
    """Group `gone` joins group `kept`, which then stands for both."""

    kept: int
    gone: int
    contact: float


def edges_between(points: Points, labels: np.ndarray, count: int) -> np.ndarray:
    """(group, group): the edges between them. Groups that have none are ranked by distance."""
    pairs = labels[:, None] * count + labels[points.neighbors]
    edges = np.bincount(pairs.ravel(), minlength=count**2).reshape(count, count)
    members = labels == np.arange(count)[:, None]
    sizes = np.maximum(members.sum(axis=1), 1)
    centers = members @ np.c_[points.whitened, points.levels] / sizes[:, None]
    return edges + edges.T + 1e-9 * np.outer(sizes, sizes) / (1 + cdist(centers, centers))


def agglomerate(edges: np.ndarray, within: np.ndarray | None = None) -> list[Merge]:
    """Merge the two groups of most contact, until one is left.

    Contact is the edges between two groups over the number that they would have if edges were laid
    at random, as in Newman and Girvan's modularity. Groups that have one value of `within` are all
    merged before any others.
    """
    edges, ends, alive = edges.copy(), edges.sum(axis=1), np.arange(len(edges))
    total, merges = ends.sum(), []
    while len(alive) > 1:
        contacts = edges[np.ix_(alive, alive)] * total / np.outer(ends[alive], ends[alive])
        allowed = alive[:, None] < alive
        if within is not None and (inner := allowed & (within[alive, None] == within[alive])).any():
            allowed = inner
        best = np.unravel_index(np.argmax(np.where(allowed, contacts, -1)), contacts.shape)
        kept, gone = alive[list(best)].tolist()
        merges.append(Merge(kept, gone, float(contacts[best])))
        edges[kept] += edges[gone]
        edges[:, kept] += edges[:, gone]
        ends[kept] += ends[gone]
        alive = alive[alive != gone]
    return merges


def reassigned(edges: np.ndarray, clusters: np.ndarray, contact: float) -> np.ndarray:
    """Move each group to the cluster with which it has most edges beyond those of that `contact`.

    A tree joins small groups first, and so may take one from the large cluster that it fringes.
    The largest group of each cluster stays, and so no cluster is lost.
    """
    ends, result = edges.sum(axis=1), clusters.copy()
    excess = edges - contact * np.outer(ends, ends) / ends.sum()
    np.fill_diagonal(excess, 0)
    order = np.argsort(-ends, kind="stable")
    movable = np.delete(order, np.unique(clusters[order], return_index=True)[1])
    for group in np.tile(movable, 2):
        pulls = np.bincount(result, excess[group])
        if pulls.max() > max(pulls[result[group]], 0):
            result[group] = pulls.argmax()
    return result


def sides_of(pairs: np.ndarray) -> np.ndarray:
    """(merge, 2, group): the first groups on each side of each merge, given (merge, kept gone)."""
    members = np.eye(len(pairs) + 1, dtype=bool)
    sides = np.empty((len(pairs), 2, len(members)), bool)
    for each, (kept, gone) in zip(sides, pairs, strict=True):
        each[:] = members[[kept, gone]]
        members[kept] |= members[gone]
    return sides
