"""The posterior of the clusters, and the tree that holds every level of them.

A *piece* is a group of the point estimate of the components. Clusters are unions of pieces.
"""

from typing import Any, NamedTuple

import numpy as np

from ....models.data.design import Design
from ....models.data.table import Table
from ...mixture.predict import Densities
from ..alignment import ClusterLinks
from ..partitions import by_size, estimate_partition
from .known import Known, respected
from .linkage import agglomerate, edges_between, sides_of
from .points import sample_points
from .rule import Rule
from .slopes import SlopeRule

_TORN = 0.25  # of the draws
_LARGE = 0.25  # of its cluster's rows
_FIRM = 0.65  # Jaccard's index of a component with its like; overlap alone costs up to 0.3


class ClusterTree(NamedTuple):
    """What the rule found in some draws, on a sample of rows, and the tree that sums them up."""

    merges: np.ndarray  # (piece - 1, 2): the second piece's group joins the first's
    support: np.ndarray  # (piece - 1,): the share of draws that keep those two groups apart
    rows: np.ndarray  # (point,): the table's
    weights: np.ndarray  # (point,): how many rows each stands for
    clusters: np.ndarray  # (chain, judged, point): under each draw's own clusters
    pieces: np.ndarray  # (chain, judged, point): under each draw's components, as linked to pieces
    groups: np.ndarray  # (chain, judged, component): each one's cluster in its own draw, or -1

    def level(self, count: int, sizes: np.ndarray) -> np.ndarray:
        """Each piece's cluster where there are `count`, numbered by the pieces' `sizes`."""
        owners = np.arange(len(self.merges) + 1)
        for kept, gone in self.merges[: len(owners) - count]:
            owners[owners == gone] = kept
        return by_size(owners, sizes)

    @property
    def numbers(self) -> np.ndarray:
        """(chain, judged): each draw's number of clusters."""
        return self.groups.max(axis=-1).astype(int) + 1


def grow_tree(
    table: Table,
    pieces: np.ndarray,
    densities: Densities,
    links: ClusterLinks,
    judged: np.ndarray,
    loss: Any,
    rng: np.random.Generator,
) -> tuple[ClusterTree, int]:
    """Apply the rule to the draws `judged` (chain, draw). Also return the number of clusters.

    `pieces` labels the rows, and `links` tie the components of `densities` to those labels.
    """
    some, count = densities.take(judged.ravel()), int(links.clusters.max()) + 1
    points = sample_points(table, pieces, some, rng)
    labels = some.draw_labels(table.values[points.rows], rng).astype(int)
    rule: Rule | SlopeRule = Rule(points)
    if design := Design.of(table, "predictors"):
        rule = SlopeRule(points, design.matrix(table.values[points.rows]) / design.units)
    groups = np.full((len(labels), some.sizes.max()), -1)
    homes = _homes(links, len(densities.listing.members))[some.listing.members]
    known = Known.of(table, None)
    names = None if known is None else known.of_pieces(pieces, count)
    for s, size in enumerate(some.sizes):
        # Draws from each of the other chains, or from far along a single one.
        others = labels[(s + np.arange(1, 4) * len(labels) // 4) % len(labels)]
        firm = np.min([best_matches(labels[s], each, size)[1] for each in others], axis=0) > _FIRM
        groups[s, :size] = rule.clusters(labels[s], firm)
        if names is not None:
            own_names = names[homes[some.listing.starts[s] :][:size]]
            edges = edges_between(points, labels[s], size)
            groups[s, :size] = respected(groups[s, :size], own_names, edges)
    clusters, own = np.take_along_axis(groups, labels, axis=1), pieces[points.rows]
    # For each draw, the share of each piece's points that is in each of its clusters.
    tallies = np.array([_crossed(own, each, count, groups.max() + 1) for each in clusters])
    sizes = np.maximum(np.bincount(own, points.weights, count).round().astype(int), 1)
    joined = tallies.argmax(axis=2)
    estimate = _without_torn(estimate_partition(joined, loss, counts=sizes), joined, sizes)
    edges = edges_between(points, own, count)
    if names is not None:
        estimate = respected(estimate, names, edges)
    merges = agglomerate(edges, estimate)
    pairs = np.array([merge[:2] for merge in merges], int).reshape(-1, 2)
    usual = np.einsum("msp,dpc->dmsc", sides_of(pairs), tallies, optimize=True).argmax(axis=-1)
    linked = homes[some.listing.starts[:-1, None] + labels]
    small = (x.reshape(*judged.shape, -1).astype(np.int16) for x in (clusters, linked, groups))
    support = np.mean(usual[..., 0] != usual[..., 1], axis=0)
    order = _weakest_first(pairs, support + 2 * (estimate[pairs[:, 0]] != estimate[pairs[:, 1]]))
    pairs, support = pairs[order], support[order]
    return ClusterTree(pairs, support, points.rows, points.weights, *small), int(estimate.max()) + 1


def _without_torn(estimate: np.ndarray, draws: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Make a cluster of each large piece that the draws often give to another cluster instead.

    Its place would otherwise turn on the seed, and with it much of two clusters.
    """
    order, result = np.argsort(-sizes, kind="stable"), estimate.copy()
    cores = order[np.unique(estimate[order], return_index=True)[1]]
    together = draws[:, :, None] == draws[:, None, cores]
    elsewhere = together & ~together[:, np.arange(len(sizes)), estimate][..., None]
    large = sizes > _LARGE * np.bincount(estimate, sizes)[estimate]
    torn = np.flatnonzero(large & (elsewhere.mean(axis=0).max(axis=1) > _TORN))
    result[torn] = len(cores) + np.arange(len(torn))
    return result


def _weakest_first(pairs: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """An order of the merges by strength, in which each still follows those that made its sides."""
    reached, keys = np.zeros(len(pairs) + 1), np.empty(len(pairs))
    for i, pair in enumerate(pairs):
        keys[i] = reached[pair[0]] = max(strengths[i], *reached[pair])
    return np.argsort(keys, kind="stable")


def best_matches(
    labels: np.ndarray, others: np.ndarray, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each group of `labels`: the most like it in `others`, and their Jaccard's index."""
    shared = _crossed(labels, others, count, int(others.max()) + 1, weights)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    indices = shared / np.maximum(either, 1e-300)
    return indices.argmax(axis=1), indices.max(axis=1)


def _crossed(
    one: np.ndarray, other: np.ndarray, height: int, width: int, weights: np.ndarray | None = None
) -> np.ndarray:
    cells = one.astype(int) * width + other
    return np.bincount(cells, weights, height * width).reshape(height, width).astype(float)


def _homes(links: ClusterLinks, count: int) -> np.ndarray:
    """The piece that has most of each component. One that held no row goes to the largest."""
    order, homes = np.argsort(links.shares), np.zeros(count, int)
    homes[links.components[order]] = links.clusters[order]
    return homes
