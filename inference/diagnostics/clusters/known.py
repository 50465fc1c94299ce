"""Rows whose clusters were given by name."""

from typing import NamedTuple, Self

import numpy as np

from ....models.data.table import Table

_UNEXPLAINED = 15.0  # nats: a row that is this much likelier in a piece is of no other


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

    def of_pieces(self, pieces: np.ndarray, count: int) -> np.ndarray:
        """Each piece's name, or -1, once they are `imposed`."""
        crossed = self.crossed(pieces[self.rows], count)
        return np.where(crossed.any(axis=1), crossed.argmax(axis=1), -1)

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
        """Each name's cluster, or -1 if a finer cut has parted its rows."""
        crossed = self.crossed(labels[self.rows], labels.max() + 1)
        return np.where(np.count_nonzero(crossed, axis=0) > 1, -1, crossed.argmax(axis=0))

    def imposed(self, pieces: np.ndarray, chances: np.ndarray, several: bool) -> np.ndarray:
        """The rows' pieces, with each of these rows in a piece of its name.

        `chances` is (these rows, piece). If a name may have `several` pieces, a few rows on the
        border of another must not name that. So it must make them likelier, if the pieces of a name
        have their rows named at one rate; or hold a row that no other could.
        """
        sizes, result = np.bincount(pieces, minlength=chances.shape[1]), pieces.copy()
        crossed = self.crossed(pieces[self.rows], len(sizes))
        for name, held in enumerate(crossed.T):
            rows, own = self.rows[self.names == name], chances[self.names == name] + 1e-300
            named, *others = np.argsort(-held, kind="stable")[: max(1, np.count_nonzero(held))]
            chosen = [named]
            for k in others if several else ():
                gains = np.log1p(own[:, k] / own[:, chosen].sum(axis=1))
                cost = len(rows) * np.log1p(sizes[k] / sizes[chosen].sum())
                likely = gains.sum() > cost or gains.max() > _UNEXPLAINED or 2 * held[k] > sizes[k]
                chosen += [k] * bool(likely and crossed[k].argmax() == name)
            astray = ~np.isin(pieces[rows], chosen)
            result[rows[astray]] = np.take(chosen, own[astray][:, chosen].argmax(axis=1))
        return result


def respected(groups: np.ndarray, names: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Regroup parts, so that each of their `names` has one group and no group has two.

    A part with no name, -1, takes that of its group; of several, the one it has most `edges` to.
    A part that is in no group, -1, stays so.
    """
    result = np.where(names >= 0, names, names.max() + 1 + groups)
    for part in np.flatnonzero(names < 0):
        if len(kin := np.flatnonzero((groups == groups[part]) & (names >= 0))):
            result[part] = np.bincount(names[kin], edges[part, kin] + 1e-9).argmax()
    result[groups >= 0] = np.unique(result[groups >= 0], return_inverse=True)[1]
    return np.where(groups >= 0, result, -1)
