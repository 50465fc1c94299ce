"""How columns that a fit never saw differ between its clusters.

Averaging a column over each cluster's rows mixes the clusters, since some rows are in the wrong
one. But if the column y says nothing more of a row x once its cluster is known, then E[y | x] is
the sum over clusters of P(cluster | x) times the cluster's mean. So a regression on those
probabilities finds the means, whatever the distribution of y. That is the correction of Bolck,
Croon & Hagenaars with proportional assignment.

Each replicate takes the probabilities of one posterior draw, with their posterior mean as the
instrument, so that their noise shrinks nothing; and reweights the rows by Rubin's bootstrap.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ...models.data.design import Design
from ...models.data.frames import column_names, read_cells
from ...models.data.schema import decide, kinds_asked
from ...models.data.table import Table
from ...models.data.wording import listed
from ...models.features.builder import require_kinds
from .mixture_profiles import Measures

_FEWEST_ROWS = 0.5  # expected in a cluster, below which a column has no figure there
_RIDGE = 1e-9  # in rows: it keeps a cluster that holds none from spoiling the others
_RIDGE_OF_SLOPES = 0.5  # likewise for one that has fewer rows than controls


def read_outside(frame: Any, fitted: Table, columns: Any) -> tuple[Table, np.ndarray]:
    """A table with a row for each fitted one, and the positions of the columns to describe."""
    require_kinds(columns)
    cells = read_cells(frame)
    if cells.index is not None and fitted.index is not None:
        cells = cells._replace(values=cells.values[_places(cells.index, fitted.index)], index=None)
    elif len(cells.values) != len(fitted.values):
        raise ValueError(
            f"The frame has {len(cells.values):,} rows and the fit has {len(fitted.values):,}. "
            "Pass one row for each fitted row, in the same order."
        )
    asked = kinds_asked(cells.columns, columns)
    if fitted.kind != "numpy" and column_names(frame):
        # A column that the fit's own determine is no more outside it than they are.
        used = [x.kind != "ignore" or bool(x.terms) for x in fitted.schema]
        inside = {str(name) for name, each in zip(fitted.columns, used, strict=True) if each}
        if not {str(name) for name in cells.columns} - inside:
            raise ValueError(
                f"The clusters were made from column {listed(cells.columns)}, so it is not outside "
                "them. Use profiles() to describe it."
            )
        asked |= {j: "ignore" for j, name in enumerate(cells.columns) if str(name) in inside}
    schema = decide(cells, fitted.counts, asked, {}, {})
    table = Table(cells.values, cells.columns, schema=schema).recoded(cells)
    return table, table.modelled


def _places(index: pd.Index, fitted: pd.Index) -> Any:
    """Where each fitted row is in a pandas frame."""
    if index.equals(fitted):
        return slice(None)
    if not index.is_unique:
        raise ValueError("The frame's index has repeats, and is not the fit's. Give it the fit's.")
    if len(absent := fitted[(places := index.get_indexer(fitted)) < 0]):
        raise ValueError(
            f"The frame's index lacks the fitted row {listed(absent.tolist())}. If such rows have "
            "no values, pass frame.reindex(fit.labels.index)."
        )
    return places


def _controls(table: Table) -> np.ndarray:
    """(row, control): ones, and what a cluster's rows depend on, their predictors and errors."""
    errors = np.nan_to_num(table.values[:, table.playing("errors")])
    terms = np.c_[Design.of(table, "predictors").matrix(table.values), errors]
    terms = terms[:, np.ptp(terms, axis=0) > 0]
    return np.c_[np.ones(len(terms)), (terms - terms.mean(axis=0)) / terms.std(axis=0)]


class Relations:
    """The regressions of some columns on the clusters' probabilities.

    Parameters
    ----------
    measures : Measures
    fitted : Table
    chances, instruments : array (row, cluster)
        The posterior mean probabilities; and the same, if the weights were alike in every row.
    """

    def __init__(
        self, measures: Measures, fitted: Table, chances: np.ndarray, instruments: np.ndarray
    ) -> None:
        self.measures, self.chances, ones = measures, chances, np.ones(len(chances))
        self.counts = counts = ones if fitted.counts is None else fitted.counts
        self.weights = ones if fitted.masses is None else fitted.masses
        self.controls = _controls(fitted)
        self.instruments = self._crossed(instruments)
        slopes = np.tile(np.arange(self.controls.shape[1]) > 0, chances.shape[1])
        self.ridge = np.diag(np.where(slopes, _RIDGE_OF_SLOPES, _RIDGE))
        self.numeric = np.array([level is None for level in measures.levels])
        _, first, self.owners = np.unique(measures.columns, return_index=True, return_inverse=True)
        # Whether a cell is seen is regressed too, so gaps may be commoner in some clusters.
        self.seen = measures.seen[:, first].astype(float)
        self.cells = np.hstack([measures.values, measures.values[:, self.numeric] ** 2, self.seen])
        mass, square = ((chances.T * counts * self.weights**n) @ self.seen for n in (1, 2))
        self.present = ((chances.T * counts) @ self.seen > _FEWEST_ROWS)[:, self.owners]
        self.sizes = (mass**2 / np.maximum(square, 1e-300))[:, self.owners]  # Kish's effective rows
        self.levels = np.eye(len(first))[self.owners] * ~self.numeric[:, None]  # (measure, column)
        self.worth = (square / np.maximum(mass, 1e-300))[:, self.owners]  # of a typical row

    def sums(self, chances: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
        """(cluster, cell): each cluster's totals, if rows occur so often."""
        weights, terms = occurrences * self.weights, self._crossed(chances)
        instruments = self.instruments.T * weights
        found = np.linalg.solve(instruments @ terms + self.ridge, instruments @ self.cells)
        totals = found * (weights @ terms)[:, None]
        return totals.reshape(chances.shape[1], -1, totals.shape[1]).sum(axis=1)

    def _crossed(self, chances: np.ndarray) -> np.ndarray:
        """(row, cluster x control): each cluster has a regression of its own on the controls."""
        return (chances[:, :, None] * self.controls[:, None]).reshape(len(chances), -1)

    @np.errstate(invalid="ignore", divide="ignore")
    def figures(self, sums: np.ndarray, imagined: Any = 0.0) -> np.ndarray:
        """(2, cluster, measure): the mean or share, and the standard deviation.

        Levels also have some `imagined` rows.
        """
        size = len(self.numeric)
        totals, squares, seen = np.hsplit(sums, [size, size + self.numeric.sum()])
        means, variances = totals / seen[:, self.owners], np.zeros(totals.shape)
        variances[:, self.numeric] = squares / seen[:, self.owners[self.numeric]]
        # The correction can take a rare level below nothing.
        rows = np.maximum(totals, 0) + imagined
        shares = rows / (rows @ self.levels)[:, self.owners]
        centers = np.where(self.numeric, means + self.measures.origins, shares)
        return np.where(self.present, [centers, np.maximum(variances - means**2, 0) ** 0.5], np.nan)

    def estimate(self) -> np.ndarray:
        return self.figures(self.sums(self.chances, self.counts))

    def replicates(
        self, draws: Iterable[np.ndarray], each: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`each` replicates of the figures for each draw of the probabilities.

        The bootstrap alone is too sure of a small cluster. So its numbers get Student's tails, and
        its levels share one imagined row, which makes the interval of a flag Jeffreys's.
        """
        found, freedom = [], np.where(self.sizes > 1.5, self.sizes - 1, np.nan)
        prior = ~self.numeric / np.maximum(self.levels.sum(axis=0), 1)[self.owners]
        for chances in draws:
            center = self.figures(self.sums(chances, self.counts))
            for _ in range(each):
                imagined = self.worth * rng.gamma(prior, size=self.sizes.shape)
                figures = self.figures(self.sums(chances, rng.gamma(self.counts)), imagined)
                stretch = np.sqrt((freedom + 2) / rng.chisquare(freedom))
                figures = np.where(self.numeric, center + (figures - center) * stretch, figures)
                found.append([figures[0], np.maximum(figures[1], 0)])
        return np.array(found)

    def frame(
        self, names: Any, replicates: np.ndarray, ends: list[float], against: int | None
    ) -> pd.DataFrame:
        """As `profiles` gives it."""
        figures, clusters = np.r_[[self.estimate()], replicates], np.arange(len(self.sizes))
        if against is not None:
            clusters = np.delete(clusters, against)
            figures = figures[:, :, clusters] - figures[:, :, [against]]
        shown = np.column_stack([np.ones(len(self.numeric), bool), self.numeric])
        figures = figures.transpose(0, 2, 3, 1)[:, :, shown].reshape(len(figures), -1)
        bounds, known = np.full((2, figures.shape[1]), np.nan), ~np.isnan(figures[1:]).all(axis=0)
        bounds[:, known] = np.nanquantile(figures[1:, known], ends, axis=0)
        lower, upper = np.minimum(bounds[0], figures[0]), np.maximum(bounds[1], figures[0])
        lines = self.measures.lines()
        index = [(k, names[j], statistic) for k in clusters.tolist() for j, statistic in lines]
        return pd.DataFrame(
            {"estimate": figures[0], "lower": lower, "upper": upper},
            pd.MultiIndex.from_tuples(index, names=["cluster", "column", "statistic"]),
        )
