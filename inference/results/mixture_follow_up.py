"""The questions that come after a mixture's clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...models.data.table import Table
from ...models.options import interval_levels, whole_number
from . import mixture_groups as groups
from .base import Fit
from .mixture_predictive import MixturePredictive
from .mixture_profiles import Measures
from .mixture_relations import Relations, read_outside
from .mixture_roles import RoleResults
from .predictive import Seed
from .tails import SCORING_DRAWS, Yardstick

_RELATED_CELLS = 500_000_000  # in all the replicates of `relate`
_REPLICATES_A_DRAW = 5
_MANY_ENTRIES = 200  # in a component, from which a row is scored by fewer draws


class MixtureFollowUp(Fit, RoleResults):
    """Those methods of `MixtureFit`."""

    def relate(
        self,
        frame: Any,
        *,
        against: int | None = None,
        columns: Any = None,
        prob: float = 0.9,
        random_seed: Seed = 0,
    ) -> pd.DataFrame:
        """How columns that were not fitted differ between the clusters, which stay as they are.

        Means by `labels` are pulled together by the rows whose labels are wrong. These are not.
        They assume that, within a cluster, such a column and its gaps are unrelated to the fitted
        columns. It may go with the fit's covariates and groups, and linearly with its predictors
        and errors. The intervals allow for the sampling of rows, for survey weights, and for doubt
        about the clusters.

        Parameters
        ----------
        frame : array or frame
            Numbers or labels, with gaps or without, for each fitted row. A pandas frame is matched
            by its index. Columns that the fit modelled, and names or IDs, are passed over.
        against : int, optional
            A cluster. The figures are then the other clusters' differences from it.
        columns : mapping, optional
            What some columns are, as in `fit_mixture`.
        prob : float
            The probability of each interval.
        random_seed : int or Generator, optional

        Returns
        -------
        pandas.DataFrame
            As from `profiles`. A figure is NaN where a cluster has too few values to give it.

        Examples
        --------
        >>> import thali
        >>> rng, group = np.random.default_rng(0), np.repeat([0, 1], [120, 80])
        >>> fit = thali.fit_mixture(rng.normal(8 * group), random_seed=0, progressbar=False)
        >>> related = fit.relate({"age": rng.normal(40 + 10 * group)}, against=0)
        >>> print(related.loc[(1, "age", "mean"), "estimate"].round())
        10.0
        """
        self._require_all_rows("relate")
        ends, links = interval_levels(prob), groups.stored_links(self._idata["components"])
        table, count = self.table, int(links.clusters.max()) + 1
        if against is not None and (whole_number("against", against, 0) >= count or count == 1):
            raise ValueError(
                f"against must be one of two or more clusters, but is {against}, and the fit has "
                f"{count}."
            )
        outside, positions = read_outside(frame, table, columns)
        measures = Measures.of(outside, slice(None), positions)

        def chances(chosen: np.ndarray | None, values: np.ndarray = table.values) -> np.ndarray:
            found = groups.probabilities(self._densities, links, values, chosen)
            return self._with_known(found, values)

        # An outside column may well go with the covariates, so the instruments do without them.
        tilts = {*table.playing("covariates", "groups")} - {*table.playing("predictors")}
        mean = instruments = chances(None)
        if tilts:
            unknown = np.isin(range(len(table.columns)), [*tilts])
            instruments = chances(None, np.where(unknown, np.nan, table.values))
        relations = Relations(measures, table, mean, instruments)
        wanted = np.clip(_RELATED_CELLS // (len(mean) * 20 + relations.cells.size), 200, 1000)
        chosen = self.draws.spread(int(wanted) // _REPLICATES_A_DRAW).reshape(-1, 1)
        rng, each = np.random.default_rng(random_seed), -(-wanted // len(chosen))
        replicates = relations.replicates(map(chances, chosen), each, rng)
        return relations.frame(outside.columns, replicates, ends, against)

    def _yardstick(self, few: int) -> Yardstick:
        return _MixtureYardstick(self, few)


class _MixtureYardstick(Yardstick):
    """The common part of a draw is its components of more than a `few` rows."""

    def __init__(self, fit: MixturePredictive, few: int) -> None:
        draws, self.fit, self.table, self.whole = fit.draws, fit, fit.table, fit._densities
        held, weights, owners = draws.parts["held"], draws.parts["weights"], draws.owners
        largest = np.maximum.reduceat(held, draws.starts[:-1])[owners]
        kept = np.flatnonzero((held > few) | (held == largest))
        shares, left = 1 / np.bincount(owners[kept], weights[kept])[owners[kept]], 0 * weights
        self.common, left[kept] = self.whole.parts(kept, shares), weights[kept] * shares
        trimmed = replace(draws, parts=draws.parts | {"weights": left})
        self.trimmed = MixturePredictive(fit.table, fit.families, trimmed)
        entries = sum(each.entries for each in fit.families)
        wanted = SCORING_DRAWS if entries < _MANY_ENTRIES else SCORING_DRAWS // 3
        self.scorer = self.common.take(draws.spread(wanted).ravel())
        # Of a row under a draw: about a nanosecond for each number that describes the draw.
        gaps = 1 + 3 * np.isnan(self.table.values).any()
        size = gaps * (30 + entries) * draws.sizes.mean()
        slow = len(self.table.values) * self.whole.affordable(self.table.values, 1, 1.0)
        self.affordable = int(min(1e9 / size, slow) / self.scorer.length)

    def score(self, rows: Table) -> np.ndarray:
        return self.scorer.log_density(rows.values)

    def simulate(self, rows: Table, common: bool, rng: np.random.Generator) -> np.ndarray:
        return (self.trimmed if common else self.fit)._simulate_like(rows.values, rng)

    def log_likelihoods(self, which: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
        wanted = min(draws, self.whole.affordable(self.table.values, 100))
        chosen, values = self.fit.draws.spread(wanted).ravel(), self.table.values[which]
        whole, common = (x.take(chosen).log_likelihoods(values) for x in (self.whole, self.common))
        return whole, common
