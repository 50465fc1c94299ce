"""From a table and its links to `CellIntervals`, under a shape that changes at every draw."""

from typing import Any

import numpy as np

from ....models.features.links import Counted, Links, Measured, Ordered
from .cells import CellIntervals


class Intervals:
    """It gives what `Links.bounds` would, but for all the ratings at once, and all the counts.

    Their distinct values have the `edges`: first the ratings' cuts, and then the counts' lower
    and upper ends. `origin` is the known mean of each column, or of each cell.
    """

    def __init__(self, links: Links, x: np.ndarray, origin: Any = 0.0) -> None:
        origins, each = np.empty((0, 0)), links.by_column
        shaped = np.array([link.size > 0 for link in each])
        if np.ndim(origin) == 2 or np.any(origin * shaped):
            origin, origins = 0.0, np.full(x.shape, origin, float)
        origin = np.full(x.shape[1], origin)
        ends = np.stack(links.bounds(x, np.zeros(links.size)), axis=-1) - origin[:, None]
        self._gaps, cuts, counts = np.zeros(links.size), np.empty((3, 0)), np.empty((3, 0))
        for link, own, part in links:
            if isinstance(link, Ordered) and link.size:
                self._gaps[part], size = link.gap, len(link.support)
                ends[:, own] = cuts.shape[1] + np.nan_to_num(x[:, own, None] + [0, 1])
                ends[np.isnan(x[:, own.start]), own, 1] += size
                places = part.start + np.arange(-1, size).clip(0, link.size)
                outer = np.r_[-np.inf, np.zeros(size - 1), np.inf]
                cuts = np.c_[cuts, [places, np.full(size + 1, part.start + link.pivot), outer]]
        for link, own, part in links:
            if isinstance(link, Counted):
                values, places = np.unique(x[:, own.start], return_inverse=True)
                ends[:, own.start] = (
                    cuts.shape[1] + 2 * (counts.shape[1] + places[:, None]) + [0, 1]
                )
                counts = np.c_[counts, np.broadcast_arrays(values, link.median, part.start)]
        self._cuts = *cuts[:2].astype(int), cuts[2]
        self._counts = Counted(0, counts[1], 0.0), counts[0], counts[2].astype(int)
        exact = np.array([isinstance(link, Measured) and link.exact for link in each])
        self._cells = CellIntervals(np.ascontiguousarray(ends), np.empty(0), shaped, exact, origins)

    def cells(self, shape: np.ndarray) -> CellIntervals:
        (places, pivots, outer), (link, values, powers) = self._cuts, self._counts
        sums = np.zeros(len(shape) + 1)
        np.cumsum(self._gaps * np.exp(shape), out=sums[1:])
        edges = sums[places] - sums[pivots] + outer
        if len(values):
            edges = np.append(edges, np.transpose(link.bounds(values, [shape[powers]])))
        return self._cells._replace(edges=edges)
