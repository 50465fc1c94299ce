"""The gaps between a rating's cuts, with each latent cell held at its share of its interval.

Given the latent cells themselves, a cut could move no further than the nearest. Here they move with
it, so their log density is a quadratic in the cuts, and one pass over the cells serves many steps.
The cells are left as they were, and must be drawn afresh.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ....models.features.links import Links, Ordered
from ...numerics.jit import kernel, lean
from ...numerics.streams import Stream, accept
from ..links.cells import CellIntervals, origin_of
from .cells import Noise

_SWEEPS = 8
_SLOPE, _CURVE, _WITH_NEXT, _CELLS = range(4)


class Ratings(NamedTuple):
    """Each one's latent column, first place in the edges and in the shape, gaps, and pivot."""

    columns: np.ndarray
    edges: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    pivots: np.ndarray

    @classmethod
    def of(cls, links: Links) -> Self:
        rows, edge = [], 0
        for link, own, part in links:
            if isinstance(link, Ordered) and link.size:
                rows.append((own.start, edge, part.start, link.size, link.pivot))
                edge += len(link.support) + 1
        return cls(*np.array(rows, np.int64).reshape(-1, 5).T.copy())


@kernel
def draw_cuts(
    ratings: Ratings,
    cells: CellIntervals,
    x: np.ndarray,
    means: np.ndarray,
    noise: Noise,
    shape: np.ndarray,
    stream: Stream,
) -> None:
    """Metropolis steps of each gap's logarithm. A gap that holds n cells has Jacobian gapⁿ."""
    sums, edges = np.zeros((len(cells.edges), 4)), cells.edges
    for n in range(len(x)):
        for d in ratings.columns:
            low, high = np.uint64(cells.ends[n, d, 0]), np.uint64(cells.ends[n, d, 1])
            share = (x[n, d] + origin_of(cells, n, d) - edges[low]) / (edges[high] - edges[low])
            if edges[low] == -math.inf:
                share = 1.0
            weight = noise.weights[n] / noise.variances[d] * (high - low == 1)
            pull = weight * (means[n, d] - x[n, d])
            sums[low, _SLOPE] += pull * (1 - share)
            sums[high, _SLOPE] += pull * share
            sums[low, _CURVE] += weight * (1 - share) ** 2
            sums[high, _CURVE] += weight * share**2
            sums[low, _WITH_NEXT] += weight * share * (1 - share)
            sums[low, _CELLS] += high - low == 1
    moved = np.empty((2, len(edges)))
    for i, first in enumerate(ratings.edges):
        size, start = ratings.sizes[i], ratings.starts[i]
        own = slice(first + 1, first + size + 2)  # the finite cuts
        given = edges[own], sums[own], shape[start : start + size]
        _step_gaps(given[0], given[1], given[2], ratings.pivots[i], moved, stream.rng)


@lean
def _step_gaps(
    cuts: np.ndarray,
    sums: np.ndarray,
    shape: np.ndarray,
    pivot: int,
    moved: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """`moved` is room for how far each cut has gone, and would go. The pivot stays."""
    moved.fill(0.0)
    score = 0.0
    for turn in range(_SWEEPS * len(shape)):
        j = turn % len(shape)
        step = 1.5 * rng.standard_normal() / math.sqrt(1 + sums[j, _CELLS])
        change = (cuts[j + 1] + moved[0, j + 1] - cuts[j] - moved[0, j]) * math.expm1(step)
        new = 0.0
        for i in range(len(cuts)):
            far = moved[1, i] = moved[0, i] + change * (int(i > j) - int(pivot > j))
            new += far * (sums[i, _SLOPE] - 0.5 * sums[i, _CURVE] * far)
            if i:
                new -= sums[i - 1, _WITH_NEXT] * moved[1, i - 1] * far
        if accept(rng, new - score + step * (sums[j, _CELLS] - shape[j] - step / 2)):
            score, shape[j] = new, shape[j] + step
            for i in range(len(cuts)):
                moved[0, i] = moved[1, i]
