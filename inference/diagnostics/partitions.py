"""Summaries of draws of a partition, from any sampler. Only `co_clustering` is N x N.

Draws are integer labels of shape (draw, row) or (chain, draw, row). A label has no meaning
outside its own draw.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from ...models.memory import require_memory
from . import partition_kernels as kernels
from .partition_kernels import Items
from .partition_search import Search, by_size, tabulate

_MOST_WEIGHT = 4_000_000  # larger counts are scaled down, to bound the table of costs
_COMPARED_ROWS = 200


class Loss(Enum):
    """A distance between partitions.

    "vi" is Meilă's variation of information, in bits. "binder" is the share of pairs of rows that
    one partition joins and the other parts; it merges overlapping clusters less readily.
    """

    VI = "vi"
    BINDER = "binder"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(f"loss must be 'vi' or 'binder', but is {value!r}.")

    def costs(self, rows: int) -> np.ndarray:
        """f(0), ..., f(rows + 1), for the loss Σ f(aᵢ) + Σ f(bⱼ) − 2 Σ f(nᵢⱼ), times `rows`."""
        n = np.arange(rows + 2.0)
        return xlogy(n, n) / np.log(2) if self is Loss.VI else n * n / max(rows - 1, 1)


class CredibleBall(NamedTuple):
    """The smallest ball about a partition that holds a given share of the posterior.

    Following Wade & Ghahramani (2018), it is shown by three of the draws inside it.

    Attributes
    ----------
    radius : float
        In the loss's units.
    coarsest, finest : labels
        The farthest draw among those with the fewest clusters, and among those with the most.
    farthest : labels
        A draw on the ball's edge.
    """

    radius: float
    coarsest: np.ndarray
    finest: np.ndarray
    farthest: np.ndarray


def estimate_partition(
    draws: ArrayLike,
    loss: str | Loss = "vi",
    *,
    counts: np.ndarray | None = None,
    max_clusters: int | None = None,
    supported: bool = True,
) -> np.ndarray:
    """The partition of least expected loss that a local search finds. It need not be a draw.

    The search starts from a few draws. It moves single rows, merges clusters, and splits them
    as draws do. Time and memory are linear in the rows and in the draws.

    Parameters
    ----------
    draws : integer array (draw, row) or (chain, draw, row)
        100 to 200 well-spaced draws are enough.
    loss : "vi" or "binder"
    counts : array (row,), optional
        How many rows, at least 1, each one stands for.
    max_clusters : int, optional
    supported : bool
        Both losses hedge: a row that could be in any of three clusters is put in a fourth. This
        undoes that. It drops the clusters that under a quarter of the draws have, and moves a row
        that is with another cluster over four times as often as with its own.

    Returns
    -------
    array (row,)
        Labels, numbered from the largest cluster down.

    Examples
    --------
    >>> estimate_partition([[0, 0, 1, 1, 1], [5, 5, 2, 2, 2], [1, 1, 1, 0, 0]])
    array([1, 1, 0, 0, 0])
    """
    labels = _read_draws(draws)
    items, inverse = _collapse(labels, counts, Loss(loss))
    search = Search(items, max_clusters or len(items.weights))
    best = search.run()
    return by_size((search.unhedged(best) if supported else best.clusters)[inverse], counts)


def partition_distances(
    draws: ArrayLike, labels: ArrayLike, loss: str | Loss = "vi", counts: np.ndarray | None = None
) -> np.ndarray:
    """The loss between one partition and each draw. Their mean is its expected loss.

    Examples
    --------
    >>> partition_distances([[0, 0, 1, 1], [0, 0, 0, 0]], [1, 1, 0, 0])
    array([0., 1.])
    """
    drawn, own = _read_draws(draws), _read_draws(np.asarray(labels)[None])
    if own.shape[1] != drawn.shape[1]:
        raise ValueError(f"There are {own.shape[1]} labels for the draws' {drawn.shape[1]} rows.")
    weights = _weights(counts, own.shape[1])
    cost = Loss(loss).costs(weights.sum())
    cells = tabulate(Items(drawn.T, weights, cost), own[0].astype(np.int64), int(own.max()) + 1)
    margins = cost[cells.sum(axis=1)].sum(axis=1) + cost[cells.sum(axis=2)].sum(axis=1)
    return np.maximum(margins - 2 * cost[cells].sum(axis=(1, 2)), 0) / weights.sum()


def credible_ball(
    draws: ArrayLike,
    labels: ArrayLike,
    prob: float = 0.95,
    loss: str | Loss = "vi",
    counts: np.ndarray | None = None,
) -> CredibleBall:
    """The ball about the partition `labels` that holds a share `prob` of the draws.

    Examples
    --------
    >>> credible_ball([[0, 0, 1, 1], [0, 0, 0, 0]], [1, 1, 0, 0]).coarsest
    array([0, 0, 0, 0])
    """
    if not 0 < prob <= 1:
        raise ValueError(f"prob is {prob}, and must be between 0 and 1, such as 0.95.")
    drawn = _read_draws(draws)
    distances = partition_distances(drawn, labels, loss, counts)
    radius = np.quantile(distances, prob, method="inverted_cdf")
    inside = np.flatnonzero(distances <= radius)
    inside = inside[np.argsort(-distances[inside], kind="stable")]
    numbers = [np.count_nonzero(np.bincount(drawn[s])) for s in inside]
    bounds = inside[np.array([np.argmin(numbers), np.argmax(numbers), 0])]
    return CredibleBall(float(radius), *(by_size(drawn[s], counts) for s in bounds))


def co_clustering(draws: ArrayLike) -> np.ndarray:
    """(row, row): the share of draws in which two rows are in one cluster.

    Examples
    --------
    >>> co_clustering([[0, 0, 1], [0, 1, 1]])[0]
    array([1. , 0.5, 0. ])
    """
    labels = _read_draws(draws)
    rows, width = labels.shape[1], int(labels.max()) + 1
    require_room_for_pairs(rows)
    together = np.zeros((rows, rows), np.float32)
    for part in np.array_split(labels, min(len(labels), -(-len(labels) * width // 1024))):
        held = (part[:, None] == np.arange(width)[:, None]).reshape(-1, rows)
        members = held[held.any(axis=1)].astype(np.float32)
        together += members.T @ members
    return np.divide(together, len(labels), dtype=float)


def require_room_for_pairs(rows: int) -> None:
    require_memory(12 * rows**2, f"The co-clustering matrix of {rows:,} rows", "Pass fewer rows.")


def chain_disagreement(draws: ArrayLike, counts: np.ndarray | None = None) -> float:
    """How much more, in bits, partitions differ between chains than within them.

    This is half the energy distance, under variation of information, between a chain and the
    others, for the chain where it is largest. It is near 0 if all sample one distribution. It
    looks at 200 rows, and so overlooks very small clusters. A single chain is compared by halves.

    Parameters
    ----------
    draws : integer array (chain, draw, row)
    counts : array (row,), optional

    Examples
    --------
    >>> chain_disagreement([[[0, 0, 1, 1]] * 2, [[0, 0, 0, 0]] * 2])
    1.0
    """
    given = np.asarray(draws)
    if given.ndim != 3:
        raise ValueError(f"The draws must have shape (chain, draw, row), and have {given.shape}.")
    chains, length, rows = given.shape
    weights = _weights(counts, rows)
    size = min(_COMPARED_ROWS, weights.sum())
    shuffled = np.random.default_rng(0).choice(weights.sum(), size, replace=False)
    labels = _read_draws(given[:, :, np.searchsorted(np.cumsum(weights), shuffled, side="right")])
    shared = np.empty((len(labels), len(labels)))
    room = np.zeros((int(labels.max()) + 1,) * 2, np.int64)
    kernels.shared_costs(labels, Loss.VI.costs(labels.shape[1]), room, shared)
    own = np.diag(shared)
    distances = (own + own[:, None] - 2 * shared) / labels.shape[1]

    def within(chosen: np.ndarray) -> float:
        return distances[chosen][:, chosen].sum() / max(chosen.sum() * (chosen.sum() - 1), 1)

    groups = np.arange(len(labels)) // (length if chains > 1 else max(length // 2, 1))
    excesses = [
        distances[chosen][:, ~chosen].mean() - (within(chosen) + within(~chosen)) / 2
        for chosen in groups == np.arange(max(chains, 2))[:, None]
        if chosen.any() and not chosen.all()
    ]
    return float(max([0.0, *excesses]))


def _collapse(
    labels: np.ndarray, counts: np.ndarray | None, loss: Loss
) -> tuple[Items, np.ndarray]:
    """Join rows that no draw tells apart, found by a hash. Also return each row's item."""
    multipliers = np.random.default_rng(0).integers(2**64, size=len(labels), dtype=np.uint64)
    hashes = np.zeros(labels.shape[1], np.uint64)
    for multiplier, draw in zip(multipliers, labels, strict=True):
        hashes += multiplier * draw
    _, examples, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, _weights(counts, len(hashes))).astype(np.int64)
    distinct = np.ascontiguousarray(labels.T[examples])
    return Items(distinct, weights, loss.costs(int(weights.sum()))), inverse


def _weights(counts: np.ndarray | None, rows: int) -> np.ndarray:
    if counts is None:
        return np.ones(rows, np.int64)
    counts = np.asarray(counts)
    if counts.shape != (rows,) or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise ValueError(f"counts must be {rows} whole numbers, one a row, each at least 1.")
    return np.ceil(counts * min(1, _MOST_WEIGHT / counts.sum())).astype(np.int64)


def _read_draws(draws: ArrayLike) -> np.ndarray:
    """Labels (draw, row) from 0 up, in the smallest type that holds them."""
    labels = np.asarray(draws)
    if labels.ndim not in (2, 3) or not labels.size or labels.dtype.kind not in "biu":
        raise ValueError(
            "Draws of a partition must be integers of shape (draw, row) or (chain, draw, row), "
            f"and these are {labels.dtype} of shape {labels.shape}."
        )
    labels = labels.reshape(-1, labels.shape[-1])
    if labels.min() < 0 or labels.max() > 32:
        compact = np.empty_like(labels)
        for draw, target in zip(labels, compact, strict=True):
            target[:] = np.unique(draw, return_inverse=True)[1]
        labels = compact
    return np.ascontiguousarray(labels, np.min_scalar_type(labels.max()))
