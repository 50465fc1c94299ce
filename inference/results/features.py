"""The result of fitting a latent feature model."""

from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ...models.data.design import Design
from ...models.data.redundancy import Relation
from ...models.data.table import Table
from ...models.features.builder import modelled_cells
from ...models.features.links import Links, measures
from ..diagnostics.convergence import Convergence
from ..features.predict.predictor import ModelledRows, Predictor
from ..steps.feature_patterns import find_likelihood
from ..steps.features import FeatureGibbs
from .base import Fit, Summary
from .feature_effects import Effects, agreement
from .feature_groups import make_groups, relation_of
from .feature_reading import read_draws
from .feature_report import Report
from .feature_tails import FeatureYardstick
from .intervals import estimates
from .plain_data import decode
from .tails import Yardstick


class FeatureFit(Fit):
    """A posterior over latent features, aligned and numbered from the most important down.

    `idata.posterior` has `loadings`, `frequency` and `n_features`, and those of `offset`,
    `noise_sd` and `alpha` that were learned. A draw that lacks a feature has zeros for it, and a
    draw's `n_features` also counts the minor ones that the fit leaves out. If any draw is of the
    flexible model, it has `intensity`, `n_factors` and `tails` too; and with predictors, it has
    `coefficients`.

    Examples
    --------
    >>> import thali
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((200, 2)) < 0.3) @ rng.normal(0, 3, (2, 8)) + rng.normal(size=(200, 8))
    >>> fit = thali.fit_features(x, draws=200, random_seed=0, progressbar=False)
    >>> fit.n_features, fit.assignments.shape, fit.loadings.shape
    (2, (200, 2), (2, 8))
    """

    kind = "features"

    @classmethod
    def from_draws(cls, model: pm.Model, idata: Any, *, keep_assignments: bool = False) -> Self:
        """Make a fit from `pm.sample`'s draws of a linear-Gaussian feature model.

        Parameters
        ----------
        model : pymc.Model
            From `latent_features`, or the user's own with `Loadings`. If the mean in a user's own
            differs between rows, the fit can judge only those rows, as new ones have no mean.
        idata : DataTree
            Its posterior must include the feature matrix.
        keep_assignments : bool
            Whether to keep every draw of Z, aligned, as `idata.posterior["assignments"]`.
        """
        spec, table, chains, every, others, design = read_draws(model, idata, keep_assignments)
        groups, notes = make_groups(spec, table, chains, every, keep_assignments, others)
        if design is not None:
            groups["row_means"] = xr.Dataset({"design": (("row", "term"), design)})
        return cls.from_groups(table, groups, notes, model)

    @property
    def n_features(self) -> int:
        """The number of features in the point estimate."""
        return int(self._probabilities.shape[1])

    @property
    def probabilities(self) -> Any:
        """(rows, features): the probability that each fitted row holds each feature."""
        return self.transform()

    @property
    def assignments(self) -> Any:
        """(rows, features), 0 or 1: the estimate of Z that expects the fewest wrong cells."""
        return self.table.per_row((self._probabilities > 0.5).astype(int), range(self.n_features))

    @property
    def loadings(self) -> Any:
        """(features, columns): what each feature adds to a row, on average over its draws.

        For a column that is not a measurement, it adds to the latent cell behind each value. A
        column of three or more categories has such a column for each level but the rarest.
        """
        return self._by_measure(self._mean("loadings"))

    @property
    def importance(self) -> np.ndarray:
        """(features,): each one's share of a column's variance, on average over the columns.

        If the noise is shared, it is the share of the sum of the columns' variances.
        """
        return self._effects.shares[0]

    @property
    def agreement(self) -> np.ndarray:
        """(features,): the share of the chains that hold each feature in most of their draws."""
        return agreement(self._presence)

    @property
    def intensity(self) -> np.ndarray:
        """(features,): the standard deviation of each one's strength in its holders, about 1."""
        if "intensity" not in self._posterior:
            return np.zeros(self.n_features)
        return self._mean("intensity")

    @property
    def n_factors(self) -> int:
        """The number of continuous factors stronger than the noise, in nine draws of ten."""
        return len(self._factors[0])

    @property
    def factor_loadings(self) -> Any:
        """(factors, columns): what a score of 1 adds to a row, after a varimax rotation."""
        return self._by_measure(self._factors[0])

    @property
    def factor_scores(self) -> Any:
        """(rows, factors): the fitted rows' mean scores."""
        return self.table.per_row(self._factors[1].copy(), range(self.n_factors))

    @property
    def coefficients(self) -> pd.DataFrame:
        """What one unit of each predictor adds to each column: its `mean`, and a 90% interval.

        The columns are those of `loadings`. A level's coefficient is its difference from the first.
        """
        if "coefficients" not in self._posterior:
            raise AttributeError("This fit has no coefficients, as it was given no predictors.")
        stored, kept = self._posterior["coefficients"], self._relation.kept
        levels = [self._measure_labels[d] for d in kept], stored["predictor"].values.tolist()
        index = pd.MultiIndex.from_tuples(product(*levels), names=["column", "predictor"])
        return estimates(stored.values[..., kept].mT, index)

    def summary(self) -> Summary:
        """The features, what else explains the table, and any fault in the chains."""
        found = super().summary()
        faults = int(not self.converged)
        remarks = *found.remarks[:faults], *self._report.remarks(), *found.remarks[faults:]
        return replace(found, remarks=remarks)

    @property
    def offset(self) -> np.ndarray:
        """(columns,): the mean of a row that holds no feature, at the predictors' means."""
        if "offset" not in self._posterior:
            return self._relation.of_rows(self._predictor.arrays["offset"].mean(axis=(0, 1)))
        # A draw that lacks a feature has it in its offset, at the feature's frequency.
        absent = 1 - self._presence.mean(axis=0)
        shift = (absent * self._mean("frequency")) @ self._mean("loadings")
        return self._posterior["offset"].values.mean(axis=(0, 1)) - shift

    @property
    def noise_sd(self) -> np.ndarray:
        """(columns,): the posterior mean of the noise's standard deviation."""
        return self._relation.of_noise(self._noise)

    @property
    def sources(self) -> np.ndarray:
        """For each column of `loadings`, the position in the table of the column that it is of."""
        return self._measures[1].copy()

    def transform(self, rows: Any = None) -> Any:
        """(rows, features): the probability that each row holds each feature, judged as new."""
        new = self._rows(rows)
        if new is self.table:
            found = self._probabilities.copy()
        else:
            found = self._predictor.probabilities(self._modelled(new.values))
        return new.per_row(found, range(self.n_features))

    def reconstruct(self, rows: Any = None) -> Any:
        """The rows without their noise: what `impute` would give for a copy of each cell."""
        new = self._rows(rows)
        means = self._row_means(new, np.arange(len(new.values)), np.ones(new.values.shape, bool))
        whole = self._with_predictors(self._whole.of_rows(means), new.values)
        return replace(new, verbatim={}).like(whole)

    @property
    def _posterior(self) -> Any:
        return self.idata["posterior"]

    @property
    def _probabilities(self) -> np.ndarray:
        return self._array("estimate/probability")

    @property
    def _presence(self) -> np.ndarray:
        return self._array("estimate/presence")

    @property
    def _noise(self) -> np.ndarray:
        return self._predictor.arrays["noise_sd"].mean(axis=(0, 1))

    @cached_property
    def _relation(self) -> Relation:
        stored = self.idata["relation"].data_vars
        return Relation(**{str(name): each.values for name, each in stored.items()})

    @cached_property
    def _links(self) -> Links | None:
        return decode(self.idata["states"].attrs.get("links", "null"))

    @cached_property
    def _design(self) -> Design | None:
        return decode(self.idata["states"].attrs.get("design", "null"))

    @cached_property
    def _measures(self) -> tuple[list[Any], np.ndarray]:
        return measures(self.table, self._links)

    @cached_property
    def _whole(self) -> Relation:
        """From the modelled columns to the table's, where `_relation` is from the latent ones."""
        return relation_of(self.table, None) if self._links else self._relation

    @cached_property
    def _predictor(self) -> Predictor:
        states = {str(name): each.values for name, each in self.idata["states"].data_vars.items()}
        rows = self.idata["states"].attrs.get("rows", len(self.table.values))
        return Predictor(states, rows, self._links)

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Their mean loadings and scores."""
        if "factors" not in self.idata.children:
            return np.zeros((0, len(self._measures[0]))), np.zeros((len(self._probabilities), 0))
        return self._array("factors/loadings").mean(axis=(0, 1)), self._array("factors/scores")

    @cached_property
    def _effects(self) -> Effects:
        kept = self._relation.kept
        loadings, factors = (
            x[:, kept] / self._noise for x in (self._mean("loadings"), self._factors[0])
        )
        common = self._noise if self.idata["estimate"].attrs.get("one_unit") else None
        return Effects(loadings, self._mean("frequency"), self.intensity, factors, common)

    @cached_property
    def _report(self) -> Report:
        names = [str(self._measures[0][d]) for d in self._relation.kept]
        return Report(self.idata, self._effects, names, self._noise)

    @property
    def _measure_labels(self) -> tuple[Any, ...]:
        columns, names = self.table.columns, tuple(self._measures[0])
        return columns if len(names) == len(columns) else names

    def _by_measure(self, values: np.ndarray) -> Any:
        plain = replace(self.table, columns=self._measure_labels, flat=False, schema=(), dtypes={})
        return plain.new_rows(values.copy())

    def _array(self, path: str) -> np.ndarray:
        return np.asarray(self.idata[path])

    def _mean(self, name: str) -> np.ndarray:
        """The mean of a feature's variable over the draws that have the feature."""
        return (self._posterior[name].values.mean(axis=(0, 1)).T / self._presence.mean(axis=0)).T

    def _rows(self, rows: Any) -> Table:
        new = super()._rows(rows)
        if new is not self.table and np.array_equal(new.values, self.table.values, equal_nan=True):
            return replace(new, values=self.table.values)
        return new

    def _is_fitted(self, rows: Table) -> bool:
        """The fitted rows' features are already in the posterior, and must not be counted twice."""
        return rows.values is self.table.values

    def _modelled(self, values: np.ndarray, which: Any = slice(None)) -> ModelledRows:
        """Some of these whole rows, as the predictor takes them."""
        x = modelled_cells(values[which], self._whole.kept, self._links)
        return ModelledRows(x, self._terms(values, which))

    def _terms(self, values: np.ndarray, which: Any) -> np.ndarray | None:
        if "row_means" not in self.idata.children:
            return self._design.matrix(values[which]) if self._design else None
        if values is not self.table.values:
            raise ValueError(
                "The model's mean differs between rows, so other rows than the fitted ones have "
                "none. To predict them, give fit_features or latent_features the predictors."
            )
        return self._array("row_means/design")[which]

    def _with_predictors(self, rows: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Put those of the `given` rows in place."""
        rows[:, self.table.playing()] = given[:, self.table.playing()]
        return rows

    def _row_means(self, rows: Table, which: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        x, fitted = self._modelled(rows.values, which), which if self._is_fitted(rows) else None
        return self._predictor.mean(x, fitted, wanted[:, self._whole.kept])

    def _complete(self, given: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """Whole rows, from modelled ones. Plain parts share a total's miss by their noise."""
        if self._links:
            return self._whole.of_rows(guess)
        return self._whole.complete(given, guess, self._noise)

    @property
    def _found(self) -> np.ndarray:
        return np.asarray(self.assignments, float)

    def _headline(self) -> str:
        rows, columns = self.table.values.shape
        return (
            f"{self.n_features} feature{'s' * (self.n_features != 1)} in {rows:,} "
            f"row{'s' * (rows != 1)} of {columns} column{'s' * (columns != 1)}."
        )

    def _summary_table(self) -> pd.DataFrame:
        return self._report.table()

    def _diagnose(self) -> Convergence:
        return self._report.verdict

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        return self._predictor.log_density(self._modelled(values))

    def _simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """With predictors, each row has those of a fitted one."""
        if "coefficients" not in self._predictor.arrays:
            return self._whole.of_rows(self._predictor.simulate(n, rng))
        values, like = self.table.values, rng.integers(len(self.table.values), size=n)
        rows = self._whole.of_rows(self._predictor.simulate(n, rng, self._terms(values, like)))
        return self._with_predictors(rows, values[like])

    def _yardstick(self, few: int) -> Yardstick:
        return FeatureYardstick(self.table, self._predictor, self._modelled, self._whole, few)

    @property
    def _scored_draws(self) -> np.ndarray:
        draws, kept = self._posterior.sizes["draw"], self._predictor.arrays["a"].shape[1]
        every = self.idata["states"].attrs.get("every", -(-draws // kept))  # format 1 lacks it
        return np.arange(draws)[:: every * self._predictor.stride]

    def _replicate(
        self, chosen: np.ndarray, n: int, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        scored, rows = self._predictor.scored, self._predictor.rows
        result = np.empty((len(scored), len(chosen), n, len(columns)))
        like = np.arange(n) % len(self.table.values)
        design, given = self._terms(self.table.values, like), self.table.values[like]
        for chain, draw in np.ndindex(result.shape[:2]):
            state = scored[chain][chosen[draw]].at(design)
            values = self._predictor.record(state.simulate(n, rows, rng), state, rng)
            whole = self._with_predictors(self._whole.of_rows(values), given)
            result[chain, draw] = whole[:, columns]
        return result

    def _observed_variable(self) -> Any:
        return find_likelihood(self.model, FeatureGibbs.matrix(self.model, None))[0]

    def _whole_rows(self, values: np.ndarray) -> np.ndarray:
        return self._whole.of_rows(self._links.decode(values) if self._links else values)

    def _fill_mean(self, rows: Table, which: np.ndarray) -> np.ndarray:
        given = rows.values[which]
        return self._complete(given, self._row_means(rows, which, np.isnan(given)))

    def _fill_draws(
        self, rows: Table, which: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        given = rows.values[which]
        kept, fitted = given[:, self._whole.kept], which if self._is_fitted(rows) else None
        modelled = self._modelled(rows.values, which)
        draws = self._predictor.draws(modelled, fitted, np.isnan(kept), n, rng)
        if not len(self._whole.derived):
            return draws
        parts = []
        for some in np.array_split(draws, -(-n * given.size // 4_000_000)):
            tables = np.repeat(kept[None], len(some), axis=0)
            tables[:, np.isnan(kept)] = some
            parts.append(self._complete(given, tables)[:, np.isnan(given)])
        return np.concatenate(parts)

    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        return self._predictor.left_out(self._modelled(self.table.values, which), which)
