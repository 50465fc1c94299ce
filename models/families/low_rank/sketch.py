"""A quick, rough fit of the low-rank family. It sets the rank, and is where the search starts."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...part import Part
from .regression import Regression, best_share, regress
from .sample import Sample
from .splits import nested_partitions
from .subspace import Subspace, find_subspace

_MOST_GROUPS, _PATIENCE = 12, 2


@dataclass(frozen=True)
class Start(Part):
    """Values of the parameters that all components share."""

    relevant: np.ndarray
    center: np.ndarray
    sd: np.ndarray
    loadings: np.ndarray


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

    cells: np.ndarray  # about their `mean`
    mean: np.ndarray
    subspace: Subspace
    labels: np.ndarray

    @classmethod
    def of(cls, sample: Sample, rank: int | None = None) -> Self:
        subspace, cells = find_subspace(sample, rank), sample.cells
        cells -= (mean := cells.mean(axis=0))
        best = cls(cells, mean, subspace._replace(residuals=np.empty(0)), np.zeros(len(cells), int))
        most, failures = 0.0, 0
        tries = _MOST_GROUPS - 1 if subspace.whole else 0
        for labels in islice(nested_partitions(subspace.residuals), tries):
            common, own = best.regress(labels)
            gain = best_share(own.log_profile - common.log_profile)[1]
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

    @property
    def selects(self) -> bool:
        """Whether some columns have groups of their own."""
        return bool(self.labels.any())

    def start(self, center: np.ndarray, unit: np.ndarray) -> Start:
        """In the data's units, given those of the sample."""
        (common, own), rank = self.regress(self.labels), len(self.subspace.doubt)
        log_factors = own.log_profile - common.log_profile
        relevant = (log_factors > -special.logit(best_share(log_factors)[0])) & self.selects
        sd = np.sqrt(np.where(relevant, own.variances, common.variances))
        sd = sd if len(self.cells) > 2 else np.ones(len(sd))
        plain, shifted = (each.whitener.T @ each.explained / sd for each in (common, own))
        loadings = np.where(relevant, shifted[:rank], plain[:rank]).T
        return Start(relevant, center + unit * self.mean, unit * sd, loadings)
