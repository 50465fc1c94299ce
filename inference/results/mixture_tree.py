"""A fit's tree of clusters: how it is stored, and the groups of another level of it."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ...models.data.table import Table
from ..diagnostics.alignment import ClusterLinks
from ..diagnostics.clusters.linkage import sides_of
from ..diagnostics.clusters.tree import ClusterTree, grow_tree
from ..draws import Draws, spaced
from ..mixture.predict import Densities

# The rule costs more than a draw, so it judges one draw in eight, within these bounds.
_FEWEST_JUDGED, _MOST_JUDGED = 24, 96
_DIMS = {
    "merges": ("split", "side"),
    "support": ("split",),
    "rows": ("point",),
    "weights": ("point",),
    "clusters": ("chain", "judged", "point"),
    "pieces": ("chain", "judged", "point"),
    "groups": ("chain", "judged", "slot"),
}


class Fork(NamedTuple):
    """A split of the tree."""

    sides: list[np.ndarray]  # the pieces on each, the side with more rows first
    support: float


class Levels(NamedTuple):
    """A tree, and what ties its pieces to a fit."""

    tree: ClusterTree
    number: int  # of the clusters at the tree's own level
    judged: np.ndarray  # where its draws are, in each chain of the kept ones
    labels: np.ndarray  # (row,): each one's piece
    links: np.ndarray  # (link,): the piece of each of the kept draws' links
    sizes: np.ndarray  # (piece,): its rows
    shown: np.ndarray = np.zeros(0, int)  # (piece,): its cluster, at a level not numbered by size

    @classmethod
    def grow(
        cls,
        table: Table,
        kept: Draws,
        densities: Densities,
        labels: np.ndarray,
        links: ClusterLinks,
        loss: Any,
        rng: np.random.Generator,
    ) -> Self:
        """From the `kept` draws, whose components `links` tie to the pieces that `labels` gives."""
        wanted = int(np.clip(kept.sizes.size // 8, _FEWEST_JUDGED, _MOST_JUDGED))
        judged = kept.spread(min(wanted, densities.affordable(table.values, _FEWEST_JUDGED)))
        tree, count = grow_tree(table, labels, densities, links, judged, loss, rng)
        sizes = cluster_sizes(table, labels, len(tree.merges) + 1)
        return cls(tree, count, judged[0], labels, links.clusters, sizes)

    @classmethod
    def read(cls, group: Any) -> Self:
        tree = ClusterTree(*(group[name].values for name in ClusterTree._fields))
        ties = (group[name].values for name in ("place", "row_piece", "link_piece", "piece_rows"))
        shown = [group["shown"].values] if "shown" in group else []
        return cls(tree, int(group.attrs["count"]), *ties, *shown)

    def as_group(self) -> xr.Dataset:
        variables = {name: (_DIMS[name], x) for name, x in self.tree._asdict().items()}
        variables["place"] = ("judged",), self.judged
        variables["row_piece"] = ("row",), self.labels.astype(np.int32)
        variables["link_piece"] = ("link",), self.links.astype(np.int32)
        variables["piece_rows"] = ("piece",), self.sizes
        if len(self.shown):
            variables["shown"] = ("piece",), self.shown
        return xr.Dataset(variables, attrs={"count": self.number})

    @property
    def most(self) -> int:
        """The number of pieces."""
        return len(self.tree.merges) + 1

    def owners(self, count: int) -> np.ndarray:
        """Each piece's cluster where there are `count`, numbered from the largest down."""
        if count == self.shown.max(initial=-1) + 1:
            return self.shown
        return self.tree.level(count, self.sizes)

    def forks(self) -> list[Fork]:
        """From the root down: the first makes two clusters, the next three, and so on."""
        return [
            Fork(sorted(map(np.flatnonzero, sides), key=lambda x: -self.sizes[x].sum()), support)
            for sides, support in zip(sides_of(self.tree.merges), self.tree.support, strict=True)
        ][::-1]

    def numbers(self, kept: int, draws: int) -> np.ndarray:
        """(chain, draw): the number of clusters in the nearest draw that was judged."""
        places = spaced(draws, kept)[self.judged]
        return self.tree.numbers[:, np.searchsorted((places[1:] + places[:-1]) / 2, range(draws))]


def cluster_sizes(table: Table, labels: np.ndarray, count: int) -> np.ndarray:
    empty = np.isnan(table.values)[:, table.modelled].all(axis=1)
    rows = ~empty * (1 if table.counts is None else table.counts)
    return np.bincount(labels, rows, count).astype(int)
