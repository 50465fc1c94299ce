"""A quick, rough fit of the low-rank family. It sets the rank, and is where the search starts."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from ...part import Part
from .regression import Regression, best_share, regress
from .splits import nested_partitions
from .subspace import Subspace, find_subspace

_CELLS, _ROWS = 4_000_000, 2000  # a sample has at least this many of each, if the table does
_MOST_ROWS = 20_000
_REACH = 6.0  # units from the centre, to which wild cells are pulled in
_MOST_GROUPS, _PATIENCE = 12, 2


@dataclass(frozen=True)
class Start(Part):
    """Values of the parameters that all components share. `noise` is in the columns' units."""

    relevant: np.ndarray
    offset: np.ndarray
    noise: np.ndarray
    loadings: np.ndarray


def standard_rows(
    values: np.ndarray, center: np.ndarray, unit: np.ndarray, counts: Any = None
) -> np.ndarray:
    """A sample of the rows that have most of their cells, in units, with gaps at the centre.

    A repeated row is taken once, or it would be a factor.
    """
    rng, seen = np.random.default_rng(0), np.count_nonzero(~np.isnan(values), axis=1)
    seen = seen if counts is None else np.where(counts > 0, seen, -1)
    rows = np.flatnonzero(seen >= np.median(seen[seen >= 0]) / 2)
    most = min(len(rows), int(np.clip(_CELLS / len(unit), _ROWS, _MOST_ROWS)))
    cells = values[np.sort(rng.choice(rows, most, replace=False))]
    cells -= center
    cells /= unit
    np.nan_to_num(cells.clip(-_REACH, _REACH, out=cells), copy=False)
    firsts = np.unique([hash(row.tobytes()) for row in cells], return_index=True)[1]
    return cells if len(firsts) == len(cells) else cells[np.sort(firsts)]


def log_partition_prior(labels: np.ndarray) -> float:
    """Under equal chances for all weights of that many groups."""
    counts = np.bincount(labels)
    ways = special.gammaln([len(counts), len(counts) + 1]).sum()
    return special.gammaln(counts + 1).sum() + ways - special.gammaln(len(labels) + len(counts))


class Sketch(NamedTuple):
    """Factors of some complete rows, and the groups that are left in single columns.

    Those are looked for only if the factors are `whole`. Otherwise any groups would stand in for
    the factors that were left out.
    """

    cells: np.ndarray
    subspace: Subspace
    labels: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, rank: int | None = None) -> Self:
        subspace = find_subspace(cells, rank)
        best = cls(cells, subspace._replace(residuals=np.empty(0)), np.zeros(len(cells), int))
        most, failures = 0.0, 0
        tries = _MOST_GROUPS - 1 if subspace.whole else 0
        for labels in islice(nested_partitions(subspace.residuals), tries):
            common, own = best.regress(labels)
            gain = best_share(own.log_evidence - common.log_evidence)[1]
            if (gain := gain + log_partition_prior(labels)) > most:
                best, most, failures = best._replace(labels=labels), gain, 0
            elif (failures := failures + 1) == _PATIENCE:
                break
        return best

    def regress(self, labels: np.ndarray) -> tuple[Regression, Regression]:
        scores, doubt, *_ = self.subspace
        design = np.hstack([scores, np.eye(labels.max() + 1)[labels]])
        gram, squares = design.T @ design, np.einsum("ij,ij->j", self.cells, self.cells)
        gram[np.diag_indices(len(doubt))] += len(labels) * doubt
        return regress(gram, design.T @ self.cells, squares, len(doubt))

    def start(self) -> Start:
        (common, own), rank = self.regress(self.labels), len(self.subspace.doubt)
        log_factors = own.log_evidence - common.log_evidence
        relevant = (log_factors > -special.logit(best_share(log_factors)[0])) & self.labels.any()
        noise = np.sqrt(np.where(relevant, own.scales, common.scales) / own.shape)
        plain, shifted = (each.whitener.T @ each.explained / noise for each in (common, own))
        loadings = np.where(relevant, shifted[:rank], plain[:rank]).T
        return Start(relevant, plain[rank], noise, loadings)
