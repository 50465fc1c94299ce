"""What the driver must know of all partitions, so that a sample's schema holds for every row."""

import zlib
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ....models.data.frames import Cells
from ....models.data.kinds import MOST_LEVELS
from ....models.data.table import Table
from ....models.data.tallies import Tally

_RELATION_MISS = 0.1  # of a column's spread: the most that `find_relation` allows in any row


class Survey(NamedTuple):
    """What the first reading of a partition found.

    A column's tally is whole if `complete`. One with too many values keeps only its two ends.
    """

    size: int
    fingerprint: int
    tallies: list[Tally]
    complete: list[bool]

    @classmethod
    def of(cls, cells: Cells, named: Container) -> "Survey":
        """Text columns that the user `named` keep all their labels, however many."""
        tallies, complete = [], []
        for j, name in enumerate(cells.columns):
            tally = Tally.of_column(cells, j)
            complete.append(len(tally.values) <= MOST_LEVELS or (tally.labelled and name in named))
            tallies.append(tally if complete[-1] else tally.take(np.array([0, -1])))
        return cls(len(cells.values), fingerprint(cells), tallies, complete)

    def extremes(self) -> np.ndarray:
        """Two rows: each column's least and greatest number, or NaN if it has none."""
        ends = np.full((2, len(self.tallies)), np.nan)
        for j, tally in enumerate(self.tallies):
            if len(tally.values) and not tally.labelled:
                ends[:, j] = tally.values[[0, -1]]
        return ends


def fingerprint(cells: Cells) -> int:
    labels = repr([each.tolist() for each in cells.labels.values()])
    return zlib.crc32(labels.encode(), zlib.crc32(cells.values))


def whole_tallies(surveys: Sequence[Survey], sample: Cells) -> dict[int, Tally]:
    """Each column's tally over all rows; or, if that is long, the sample's with the true ends."""
    known = {}
    for j in range(len(sample.columns)):
        merged = _merge([survey.tallies[j] for survey in surveys])
        if all(survey.complete[j] for survey in surveys):
            known[j] = merged
        elif not merged.labelled:
            own, ends = Tally.of_column(sample, j), merged.take(np.array([0, -1]))
            unseen = ends.take(~np.isin(ends.values, own.values))
            # Twice is enough to show a code, and more would pass for a pile in the sample.
            known[j] = _merge([own, Tally(unseen.values, np.minimum(unseen.frequencies, 2))])
    return known


def _merge(tallies: list[Tally]) -> Tally:
    values, frequencies = map(np.concatenate, zip(*tallies, strict=True))
    if values.dtype != object:
        return Tally.of(values, frequencies)
    which, labels = pd.factorize(values)
    return Tally(labels, np.bincount(which, frequencies).astype(np.int64))


def unproven(surveys: Sequence[Survey], sample: Table) -> list[int]:
    """The columns whose kind rests on the sample, and which some other row could contradict."""
    return [
        j
        for j, column in enumerate(sample.schema)
        if column.terms
        or ((column.kind == "count" or column.support) and not all(s.complete[j] for s in surveys))
    ]


def misfits(cells: Cells, blank: Table, unit: np.ndarray, doubted: list[int]) -> list[int]:
    """Those of the `doubted` columns in which a partition has a cell that the schema rules out."""
    values = blank.recoded(cells).values
    implied = blank.restore(values)
    return [
        j
        for j in doubted
        if (np.isnan(values[:, j]) & ~np.isnan(cells.values[:, j])).any()
        or (np.abs(implied[:, j] - values[:, j]) > _RELATION_MISS * unit[j]).any()
    ]
