"""What each cluster is like in each column: as a table with intervals, and in a line of words.

These describe the recorded cells, so they read alike whatever family models a column.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ...models.data.table import Table
from ...models.data.wording import number
from ..diagnostics.alignment import LabelDraws

_WORDS = 3  # columns in a cluster's line
_MOST_LINES = 20
# By the mean probability that a cluster's rows are in it.
_DISTINCT = ((0.95, "distinct"), (0.8, "fairly distinct"), (0.0, "blurred"))
_NOTABLE = 0.5  # the least contrast that is worth a word: a medium effect, in Cohen's terms
_RARE_VARIANCE = 0.05  # added to that of a level, so that a rare one makes no large contrast


class Measures(NamedTuple):
    """Some rows as numbers to average: a column of numbers, or one level of a column of labels."""

    values: np.ndarray  # (row, measure), about `origins`, and 0 where not `seen`
    seen: np.ndarray
    origins: np.ndarray
    columns: np.ndarray  # (measure,): its position in the table
    levels: list[Any]  # None for numbers

    @classmethod
    def of(cls, table: Table, rows: Any, positions: np.ndarray) -> "Measures":
        """A rating that is written in numbers has both its mean and its levels."""
        found: list[tuple[np.ndarray, float, int, Any]] = []
        for j in positions.tolist():
            column, x = table.schema[j], table.values[rows, j]
            x = column.without_spike(x) if column.coded else x
            if column.kind != "category" and not column.levels:
                found.append((x - table.center[j], table.center[j], j, None))
            if column.kind in ("category", "ordinal"):
                names, x = column.levels or map(number, column.support), column.observe(x)
                for value, name in zip(column.support, names, strict=True):
                    found.append((np.where(np.isnan(x), np.nan, x == value), 0.0, j, name))
        cells, origins, columns, levels = zip(*found, strict=True)
        values = np.transpose(cells)
        seen = ~np.isnan(values)
        return cls(np.nan_to_num(values), seen, np.array(origins), np.array(columns), list(levels))

    def statistic(self, measure: int) -> str:
        return "mean" if self.levels[measure] is None else f"share {self.levels[measure]}"

    def lines(self) -> list[tuple[int, str]]:
        """The position and the statistic of each line of a cluster's profile."""
        return [
            (j, name)
            for m, j in enumerate(self.columns.tolist())
            for name in [self.statistic(m)] + ["sd"] * (self.levels[m] is None)
        ]

    def needed(self, both_of_two: bool = False) -> np.ndarray:
        """Not the levels of a rating that has a mean; nor, by default, the first of just two."""
        numeric = np.array([level is None for level in self.levels])
        result = numeric | ~np.isin(self.columns, self.columns[numeric])
        _, first, many = np.unique(self.columns, return_index=True, return_counts=True)
        result[first[many == 2]] &= both_of_two
        return result

    @np.errstate(invalid="ignore", divide="ignore")
    def moments(
        self, labels: np.ndarray, weights: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(cluster, measure): the weight of the cells seen, their mean and their variance."""
        members = sparse.csr_array(
            (weights, (labels, np.arange(len(labels)))), (count, len(labels))
        )
        sizes = members @ self.seen
        means = members @ self.values / sizes
        squares = np.where(self.seen, self.values - np.nan_to_num(means)[labels], 0) ** 2
        return sizes, means, members @ squares / sizes


def profiles(
    table: Table,
    drawn: LabelDraws,
    count: int,
    positions: np.ndarray,
    ends: Any,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each draw of the labels reweights the rows by Rubin's Bayesian bootstrap."""
    measures, draws = Measures.of(table, drawn.rows, positions), []
    masses = 1.0 if table.masses is None else table.masses[drawn.rows]
    for labels in drawn.labels.reshape(-1, len(drawn.rows)):
        _, means, variances = measures.moments(labels, masses * rng.gamma(drawn.counts), count)
        draws.append([means + measures.origins, np.sqrt(variances)])
    ordered = np.sort(draws, axis=0)  # a draw in which a cluster has no such cell is NaN, and last
    known = np.sum(~np.isnan(ordered), axis=0)
    places = np.rint(np.multiply.outer(ends, np.maximum(known - 1, 0))).astype(int)
    estimates = np.nansum(ordered, axis=0) / np.where(known, known, np.nan)
    figures = np.stack([estimates, *np.take_along_axis(ordered, places, axis=0)], axis=-1)
    wanted = np.array([(True, level is None) for level in measures.levels])
    chosen = figures.transpose(1, 2, 0, 3)[:, wanted]
    lines = measures.lines()
    index = [(k, table.columns[j], statistic) for k in range(count) for j, statistic in lines]
    return pd.DataFrame(
        chosen.reshape(-1, 3),
        pd.MultiIndex.from_tuples(index, names=["cluster", "column", "statistic"]),
        ["estimate", "lower", "upper"],
    )


@np.errstate(invalid="ignore", divide="ignore")
def contrasts(measures: Measures, labels: np.ndarray, weights: np.ndarray, count: int) -> Any:
    """(cluster, measure): its mean less that of all other rows, over their typical spread.

    Also the clusters' own means. A contrast that chance could make is shrunk to nothing.
    """
    sizes, means, variances = map(np.nan_to_num, measures.moments(labels, weights, count))
    others = sizes.sum(axis=0) - sizes
    rest = (np.sum(sizes * means, axis=0) - sizes * means) / others
    squares = sizes * (variances + means**2)
    spread = np.maximum((squares.sum(axis=0) - squares) / others - rest**2, 0)
    floor = _RARE_VARIANCE * np.array([level is not None for level in measures.levels])
    effects = (means - rest) / np.sqrt((variances + spread) / 2 + floor + 1e-300)
    real = np.abs(effects) > 2 * np.sqrt(1 / sizes + 1 / others) * (sizes > 2)
    return np.where(real & (sizes > 0) & (others > 0), effects, 0.0), means + measures.origins


def lines(
    table: Table, rows: np.ndarray, labels: np.ndarray, chances: np.ndarray, sizes: np.ndarray
) -> tuple[str, ...]:
    """Each cluster's size, how distinct it is, and the columns that most set it apart.

    `rows` are some of each cluster's, with their `labels` and their `chances` of those.
    """
    count, measures = len(sizes), Measures.of(table, rows, table.described)
    weights = np.ones(len(rows)) if table.counts is None else table.counts[rows].astype(float)
    weights *= (sizes / np.maximum(np.bincount(labels, weights, count), 1))[labels]
    sure = np.bincount(labels, weights * chances, count) / np.maximum(sizes, 1)
    effects, means = contrasts(measures, labels, weights, count)
    effects *= measures.needed(both_of_two=True)

    def phrases(cluster: int) -> Iterator[str]:
        own = effects[cluster]
        told: set[int] = set()
        for m in np.argsort(-np.abs(own), kind="stable"):
            j, level = measures.columns[m], measures.levels[m]
            if abs(own[m]) < _NOTABLE or len(told) == _WORDS:
                return
            if j in told or (level is not None and own[m] < 0):
                continue
            told.add(j)
            name = f"column {name}" if isinstance(name := table.names[j], int) else name
            if level is None:
                yield f"{'high' if own[m] > 0 else 'low'} {name} ({_rounded(means[cluster, m])})"
            else:
                yield f"{name} {level} ({means[cluster, m]:.0%})"

    def line(cluster: int) -> str:
        word = next(word for least, word in _DISTINCT if sure[cluster] >= least)
        size = f"{sizes[cluster]:,} row{'s' * int(sizes[cluster] != 1)}"
        marks = ", ".join(phrases(cluster)) or "no one column sets it apart"
        return f"Cluster {cluster}: {size}, {word} ({sure[cluster]:.0%} sure); {marks}."

    return tuple(map(line, np.flatnonzero(sizes)[:_MOST_LINES].tolist()))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
