"""Undoing label switching: which component of each draw is which cluster.

Each reference cluster lends a few of its rows as probes, and a component is known by its
responsibilities for them. That needs no distance between parameters, is the same in any units,
and costs a draw far less than a sweep of the table.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from ...models.data.reading import read_table
from ...models.data.table import Table
from ...models.families.gaussian.family import Gaussian
from ...models.families.product import draw_rows
from ..draws import Draws
from ..mixture.predict import Densities
from .clusters.known import Known
from .partitions import by_size, chain_disagreement, estimate_partition, partition_distances

_PROBES = 32  # a cluster; a whole number of blocks of rows
_SUBSTANTIAL = 0.25  # of a cluster's probes: with less, a component is not that cluster
_EXPANDED_ROWS = 5000
_SEARCHED = 1e9  # rows x draws x components², which the search for a partition costs about


class ClusterLinks(NamedTuple):
    """A share of each component belongs to a cluster. They are sorted by component."""

    components: np.ndarray
    clusters: np.ndarray
    shares: np.ndarray


class Clustering(NamedTuple):
    """A point estimate, and every draw's components tied to its clusters."""

    labels: np.ndarray
    links: ClusterLinks
    disagreement: float


class LabelDraws(NamedTuple):
    """Draws of the labels of a table, in which a row that has a count may appear several times."""

    labels: np.ndarray  # (chain, draw, copy)
    rows: np.ndarray  # (copy,): the table's row
    counts: np.ndarray  # (copy,): how many of that row's occurrences it stands for

    def of_rows(self, labels: np.ndarray, size: int) -> np.ndarray:
        """Each row's commonest label among its copies; -1 if it has none."""
        result = np.full(size, -1)
        result[self.rows] = labels
        if (np.diff(self.rows) == 0).any():
            width = labels.max() + 1
            votes = np.bincount(self.rows * width + labels, self.counts, size * width)
            result[self.rows] = votes.reshape(size, width).argmax(axis=1)[self.rows]
        return result


class Alignment(NamedTuple):
    """Draws of a mixture whose components mean the same in every draw.

    Attributes
    ----------
    order : array (chain, draw, K)
        The original component that each cluster is.
    weights, means, covariances : array (chain, draw, K, ...)
        The draws in that order, the largest cluster first.
    labels : array (row,)
        The partition of least expected variation of information.
    disagreement : float
        How much the chains' partitions differ, for `check_convergence`.
    """

    order: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    labels: np.ndarray
    disagreement: float

    def apply(self, values: ArrayLike) -> np.ndarray:
        """Put any other draws (chain, draw, K, ...) in the same order."""
        return _reorder(np.asarray(values), self.order)


def align_mixture(
    data: Any,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    *,
    random_seed: int | np.random.Generator | None = 0,
) -> Alignment:
    """Undo label switching in draws of a Gaussian mixture from any sampler.

    Each draw is only permuted, so nothing that labels cannot affect is changed.

    Parameters
    ----------
    data : array or frame (row, D)
        The table that was fitted.
    weights : array (chain, draw, K)
    means : array (chain, draw, K, D), or (chain, draw, K) for one column
    covariances : array (chain, draw, K, D, D)
        Or variances, not standard deviations: (chain, draw, K, D) or (chain, draw, K).
    random_seed : int or Generator

    Examples
    --------
    >>> means = np.array([[[0.0, 9.0], [9.1, 0.1]]])  # the two draws have switched
    >>> half = np.full((1, 2, 2), 0.5)
    >>> align_mixture([0.0, 0.2, 9.0], half, means, half).means
    array([[[0. , 9. ],
            [0.1, 9.1]]])
    """
    table = read_table(data, resolution=0)
    arrays = [np.asarray(array, dtype=float) for array in (weights, means, covariances)]
    weights = arrays[0]
    family, parts = Gaussian.of_covariances(weights.shape, len(table.columns), *arrays[1:])
    if not ((weights >= 0).all() and np.allclose(weights.sum(axis=-1), 1, atol=1e-3)):
        raise ValueError("Each draw's weights must be non-negative and sum to 1.")
    sizes = np.full(weights.shape[:2], weights.shape[2])
    draws, rng = (
        Draws(sizes, {**parts, "weights": weights.ravel()}, {}),
        np.random.default_rng(random_seed),
    )
    clustering = find_clusters(
        table, Densities.of([family], draws, table.values), draws, True, "vi", rng
    )
    order = np.argsort(clustering.links.clusters.reshape(arrays[0].shape), axis=-1)
    weights, means, covariances = (_reorder(array, order) for array in arrays)
    return Alignment(order, weights, means, covariances, clustering.labels, clustering.disagreement)


def find_clusters(
    table: Table,
    densities: Densities,
    draws: Draws,
    fixed: bool,
    loss: Any,
    rng: np.random.Generator,
) -> Clustering:
    """Estimate the partition, and link every draw's components to its clusters.

    With a `fixed` number of components the links permute each draw, and the clusters of the
    estimate come first. Otherwise they leave out empty components, and may pool or share others.
    """
    rows = len(table.values)
    wanted = 400 if rows <= 2500 else int(np.clip(64_000_000 // rows, 32, 200))
    wanted = min(wanted, max(32, int(_SEARCHED / (min(rows, 10_000) * draws.sizes.mean() ** 2))))
    chosen = draws.spread(min(wanted, densities.affordable(table.values, 48, 1.5)))
    drawn = draw_partitions(table, densities, chosen, rng)
    most = int(draws.sizes.max())
    labels = estimate_labels(table, drawn, loss, most if fixed else None)
    reference = labels[drawn.rows]
    if fixed and labels.max() + 1 < most:
        reference = _extend(reference, drawn)
    shares = np.bincount(reference, drawn.counts) / drawn.counts.sum()
    probes = table.values[drawn.rows[_choose_probes(reference, drawn.counts, rng)]]
    few = densities.take(chosen[0, :: max(1, chosen.shape[1] // 8)])
    flat, sharp = probes.reshape(-1, probes.shape[2]), densities.sharpened()
    unknown = (np.isnan(flat) | few.vague(flat)) & [not x.roles for x in table.schema]
    probes = few.sharpened(True).means(flat, unknown).reshape(probes.shape)
    if fixed:
        links = _permute(sharp, probes, shares)
    else:
        families, centers = [each.family for each in densities.kernels], probes.mean(axis=1)

        def nearest(members: np.ndarray) -> np.ndarray:
            rows = draw_rows(families, len(table.columns), rng, members, draws.parts)
            return cdist(*((x / table.unit)[:, table.described] for x in (rows, centers))).argmin(1)

        links = _pool(sharp.parts(np.flatnonzero(draws.parts["held"])), probes, shares, nearest)
    if len(absent := np.flatnonzero(labels < 0)):
        linked = densities.parts(links.components, links.shares)
        chances = linked.probabilities(table.values[absent], links.clusters, most + len(shares))
        labels[absent] = chances[:, : labels.max() + 1].argmax(axis=1)
    return Clustering(labels, links, chain_disagreement(drawn.labels, drawn.counts))


def draw_partitions(
    table: Table, densities: Densities, chosen: np.ndarray, rng: np.random.Generator
) -> LabelDraws:
    """Draw labels under the mixtures `chosen` (chain, draw).

    The occurrences of a row need not share a label, so rows with counts are expanded: wholly up
    to 5,000 occurrences, and beyond that into copies that each stand for several.
    """
    rows, counts = np.arange(len(table.values)), np.ones(len(table.values), np.int64)
    values = table.values
    if table.counts is not None:
        copies = np.ceil(table.counts * min(1, _EXPANDED_ROWS / table.counts.sum())).astype(int)
        rows = np.repeat(rows, copies)
        rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
        values, counts = values[rows], (table.counts[rows] + rank) // copies[rows]
    labels = densities.take(chosen.ravel()).draw_labels(values, rng)
    return LabelDraws(labels.reshape(*chosen.shape, -1), rows, counts)


def estimate_labels(table: Table, drawn: LabelDraws, loss: Any, most: int | None) -> np.ndarray:
    """The point estimate for the table's rows; -1 for those whose count is zero."""
    copies = estimate_partition(drawn.labels, loss, counts=drawn.counts, max_clusters=most)
    if table.playing("known") and most is None:
        known: Any = Known.of(replace(table, values=table.values[drawn.rows]))
        copies = known.parted(copies, drawn.labels.reshape(-1, len(copies)))
    labels = drawn.of_rows(copies, len(table.values))
    labels[drawn.rows] = by_size(labels[drawn.rows], drawn.counts)
    return labels


def _extend(estimate: np.ndarray, drawn: LabelDraws) -> np.ndarray:
    """A typical draw's partition, numbered so that the estimate's clusters keep their numbers.

    The estimate joins components that overlap much, which must still be told apart.
    """
    draws = drawn.labels.reshape(-1, len(estimate))
    distances = partition_distances(draws, estimate, counts=drawn.counts)
    numbers = np.array([np.count_nonzero(np.bincount(draw)) for draw in draws])
    usual = np.flatnonzero(numbers >= np.median(numbers))
    pivot = by_size(draws[usual[np.argsort(distances[usual])[len(usual) // 2]]], drawn.counts)
    if pivot.max() <= estimate.max():
        return estimate
    cells = np.zeros((estimate.max() + 1, pivot.max() + 1))
    np.add.at(cells, (estimate, pivot), drawn.counts)
    matched = scipy.optimize.linear_sum_assignment(cells, maximize=True)[1]
    return np.argsort(np.r_[matched, np.setdiff1d(pivot, matched)])[pivot]


def _choose_probes(labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(cluster, probe): a systematic sample of each cluster's rows."""
    shuffled = rng.permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels, counts)[:, None]
    ranks = np.cumsum(sizes, axis=0) - sizes * (np.arange(_PROBES) + 0.5) / _PROBES
    return order[np.searchsorted(np.cumsum(counts[order]), ranks)]


def _overlaps(densities: Densities, probes: np.ndarray) -> Iterator[tuple[Densities, np.ndarray]]:
    step = max(1, 1_000_000 // (len(probes) * densities.sizes.max()))
    for start in range(0, densities.length, step):
        part = densities.take(np.arange(start, min(start + step, densities.length)))
        yield part, part.overlaps(probes)


def _permute(densities: Densities, probes: np.ndarray, shares: np.ndarray) -> ClusterLinks:
    """Match components to clusters so that most rows agree. Spare ones follow, heaviest first."""
    matched = [
        scipy.optimize.linear_sum_assignment(agreement, maximize=True)[1]
        for _, overlaps in _overlaps(densities, probes)
        for agreement in overlaps * shares[:, None]
    ]
    rank = np.exp(densities.listing.log_weights).reshape(densities.length, -1)
    np.put_along_axis(rank, np.array(matched), len(shares) + 1.0 - np.arange(len(shares)), axis=1)
    clusters = np.argsort(np.argsort(-rank, axis=1), axis=1).ravel()
    return ClusterLinks(np.arange(len(clusters)), clusters, np.ones(len(clusters)))


def _pool(
    densities: Densities, probes: np.ndarray, shares: np.ndarray, nearest: Any
) -> ClusterLinks:
    """Link each component to the cluster that it overlaps most, or else that is `nearest` to it.

    A cluster that is left without a substantial component takes a share of the one that covers it.
    """
    found = []
    for part, overlaps in _overlaps(densities, probes):
        starts, members, _ = part.listing
        draw = np.repeat(np.arange(part.length), part.sizes)
        own = np.arange(len(members)) - starts[draw]
        # The root is between counting rows, which hides small clusters, and counting clusters.
        likeness = overlaps[draw, :, own] * np.sqrt(shares)
        home = likeness.argmax(axis=1)
        if (unseen := likeness.max(axis=1) == 0).any():
            home[unseen] = nearest(members[unseen])
        linked = np.zeros(overlaps.shape, bool)
        linked[draw, home, own] = True
        lacking = np.nonzero((overlaps * linked).sum(axis=2) < _SUBSTANTIAL)
        linked[*lacking, overlaps[lacking].argmax(axis=1)] = True
        draw, own, clusters = np.nonzero(linked.mT)
        positions = starts[draw] + own
        masses = overlaps[draw, clusters, own] * shares[clusters] + 1e-300
        masses /= np.bincount(positions, masses)[positions]
        found.append((members[positions], clusters, masses))
    return ClusterLinks(*map(np.concatenate, zip(*found, strict=True)))


def _reorder(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    if values.shape[:3] != order.shape:
        raise ValueError(f"The shape must start with {order.shape}, and is {values.shape}.")
    return np.take_along_axis(values, order.reshape(order.shape + (1,) * (values.ndim - 3)), axis=2)
