"""Rows whose clusters were given by name."""

from typing import NamedTuple, Self

import numpy as np

from ....models.data.table import Table


class Known(NamedTuple):
    rows: np.ndarray
    names: np.ndarray  # each one's, as a code

    @classmethod
    def of(cls, table: Table, most: int | None = 2000) -> Self | None:
        """About the `most` of them, with some of each name; None if the table names none."""
        for j in table.playing("known"):
            rows = np.flatnonzero(~np.isnan(table.values[:, j]))
            names = table.values[rows, j].astype(int)
            step = 1 if most is None else len(rows) // most + 1
            kept = np.union1d(np.arange(0, len(rows), step), np.unique(names, return_index=True)[1])
            return cls(rows[kept], names[kept])
        return None

    def crossed(self, holders: np.ndarray, count: int) -> np.ndarray:
        """(part, name): how many of these rows each has, given the part that holds each row."""
        result = np.zeros((count, self.names.max() + 1), int)
        np.add.at(result, (holders[holders >= 0], self.names[holders >= 0]), 1)
        return result

    def respected(self, groups: np.ndarray, holders: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Regroup parts, so that each name has one group and no group has two names.

        A part with no name takes that of its group; of several, the one it has most `edges` to.
        A part that is in no group, -1, stays so.
        """
        crossed = self.crossed(holders, len(groups))
        names = np.where(crossed.any(axis=1), crossed.argmax(axis=1), -1)
        result = np.where(names >= 0, names, crossed.shape[1] + groups)
        for part in np.flatnonzero(names < 0):
            if len(kin := np.flatnonzero((groups == groups[part]) & (names >= 0))):
                result[part] = np.bincount(names[kin], edges[part, kin] + 1e-9).argmax()
        result[groups >= 0] = np.unique(result[groups >= 0], return_inverse=True)[1]
        return np.where(groups >= 0, result, -1)

    def parted(self, estimate: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Split each cluster that has several names, by the company that its rows keep."""
        crossed, result = self.crossed(estimate[self.rows], estimate.max() + 1), estimate.copy()
        for k in np.flatnonzero(np.count_nonzero(crossed, axis=1) > 1):
            members, names = np.flatnonzero(estimate == k), np.flatnonzero(crossed[k])
            votes = np.zeros((len(members), len(names)))
            for labels in draws.astype(int):
                votes += (
                    self.crossed(labels[self.rows], labels.max() + 1)[:, names][labels[members]] > 0
                )
            result[members] = result.max() + 1 + votes.argmax(axis=1)
        return np.unique(result, return_inverse=True)[1]

    def clusters(self, labels: np.ndarray) -> np.ndarray:
        """Each name's cluster, or -1 if it is the commonest name of several."""
        crossed = self.crossed(labels[self.rows], labels.max() + 1)
        owned = (crossed == crossed.max(axis=1, keepdims=True)) & (crossed > 0)
        return np.where(owned.sum(axis=0) > 1, -1, crossed.argmax(axis=0))

    def imposed(self, labels: np.ndarray) -> np.ndarray:
        """The labels, with each of these rows in its name's cluster."""
        own, result = self.clusters(labels)[self.names], labels.copy()
        result[self.rows[own >= 0]] = own[own >= 0]
        return result
