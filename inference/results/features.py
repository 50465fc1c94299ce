"""The result of fitting a latent feature model."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from ...models.core import UnsupportedModelError
from ...models.data.redundancy import Relation
from ...models.data.table import Table
from ...models.features.builder import modelled_cells
from ...models.features.links import Links, measures
from ...models.spec import map_tensors, tensors
from ..diagnostics.convergence import FEWEST_DRAWS, Convergence, check_convergence
from ..draws import Draw
from ..features.predict.predictor import Predictor
from ..features.records import kept_every, record
from ..steps.feature_patterns import feature_table, find_likelihood
from ..steps.features import FeatureGibbs
from ..steps.graph import parents
from ..steps.values import by_draw
from .base import Fit
from .feature_groups import make_groups, relation_of
from .plain_data import decode

_NOTABLE = 0.02  # the share of rows from which chains must agree that a feature exists


class FeatureFit(Fit):
    """A posterior over latent features, aligned and numbered from the most common down.

    `idata.posterior` has `loadings`, `frequency` and `n_features`, and those of `offset`,
    `noise_sd` and `alpha` that were learned. A draw that lacks a feature has zeros for it, and a
    draw's `n_features` also counts the passing ones, of a row or two, that the fit leaves out.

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
            From `latent_features`, or the user's own with `Loadings` and no regression term.
        idata : DataTree
            Its posterior must include the feature matrix.
        keep_assignments : bool
            Whether to keep every draw of Z, aligned, as `idata.posterior["assignments"]`.
        """
        if len(matrices := FeatureGibbs.targets(model)) != 1:
            raise ValueError(
                f"A FeatureFit needs one feature matrix, and the model has {len(matrices)}."
            )
        try:
            spec, roles = FeatureGibbs.match(model, matrices[0])
            if tensors(spec.mean) and not all(spec.mean.type.broadcastable[:-1]):
                raise UnsupportedModelError("the mean differs between rows, so new ones have none")
        except UnsupportedModelError as reason:
            remedy = "Use thali.align_features on the draws instead."
            raise UnsupportedModelError(f"No FeatureFit: {reason}. {remedy}") from None
        if "sample_stats" not in idata.children or "loglik" not in idata["sample_stats"]:
            raise ValueError("The draws have no `loglik` statistic. Let pm.sample choose the step.")
        table = feature_table(model, matrices[0])
        posterior = idata["posterior"]
        loglik, others = idata["sample_stats"]["loglik"].values, parents(model, tensors(spec))
        drawn = {role: by_draw(model, rv, posterior, loglik.shape) for role, rv in roles.items()}
        given = {each: by_draw(model, each, posterior, loglik.shape) for each in tensors(spec)}
        extra = {str(rv.name): posterior[rv.name].values for rv in others}
        first = map_tensors(spec, lambda each: given[each][0, 0])
        if drawn["z"].shape[2:] != (len(table.values), first.z.slots):
            raise ValueError("The draws are of another model: their Z differs in size.")
        every = 1 if keep_assignments else kept_every(loglik.shape[1], len(table.values))

        def one(*at: int) -> Draw:
            numbers = map_tensors(spec, lambda each: given[each][at]) if others else first
            values = {role: each[at] for role, each in drawn.items()}
            parts, whole = record(numbers, values, loglik[at], at[1] % every == 0)
            return parts, {**{name: each[at] for name, each in extra.items()}, **whole}

        chains = [[one(c, i) for i in range(len(each))] for c, each in enumerate(loglik)]
        groups, notes = make_groups(first, table, chains, every, keep_assignments, extra)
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
        table, names = self.table, tuple(self._measures[0])
        columns = table.columns if len(names) == len(table.columns) else names
        plain = replace(table, columns=columns, flat=False, schema=(), dtypes={})
        return plain.new_rows(self._mean("loadings"))

    @property
    def offset(self) -> np.ndarray:
        """(columns,): the mean of a row that holds no feature."""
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
        return replace(new, verbatim={}).like(self._whole.of_rows(means))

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

    def _modelled(self, values: np.ndarray) -> np.ndarray:
        return modelled_cells(values, self._whole.kept, self._links)

    def _row_means(self, rows: Table, which: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        x, fitted = self._modelled(rows.values[which]), which if self._is_fitted(rows) else None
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
        held = {"rows": np.sum(self._probabilities > 0.5, axis=0), "share": self._mean("frequency")}
        parts = pd.DataFrame(held), pd.DataFrame(self._mean("loadings"), columns=self._measures[0])
        return pd.concat(parts, axis=1).rename_axis("feature")

    def _diagnose(self) -> Convergence:
        posterior, presence = self._posterior, self._presence
        names = {"n_features": "the number of features", "alpha": "alpha", "noise_sd": "the noise"}
        names["link_shape"] = "the scales of the ratings and counts"
        checked = {"the log-likelihood": self._array("sample_stats/loglik")}
        checked |= {
            said: posterior[name].values for name, said in names.items() if name in posterior
        }
        if (lasting := presence.min(axis=0) > 0.9).any():
            checked["the loadings"] = posterior["loadings"].values[:, :, lasting]
        verdict = check_convergence(checked)
        disputed = (np.ptp(presence, axis=0) > 0.75) & (self._mean("frequency") > _NOTABLE)
        if disputed.any() and posterior.sizes["draw"] >= FEWEST_DRAWS:
            message = (
                f"The chains found different features ({disputed.sum()} of those shown are missing "
                "from some): do not interpret single features, though predictions average over "
                "all the chains."
            )
            return verdict._replace(converged=False, message=message)
        return verdict

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        return self._predictor.log_density(self._modelled(values))

    def _simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._whole.of_rows(self._predictor.simulate(n, rng))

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
        for chain, draw in np.ndindex(result.shape[:2]):
            state = scored[chain][chosen[draw]]
            values = self._predictor.record(state.simulate(n, rows, rng), state, rng)
            result[chain, draw] = self._whole.of_rows(values)[:, columns]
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
        draws = self._predictor.draws(self._modelled(given), fitted, np.isnan(kept), n, rng)
        if not len(self._whole.derived):
            return draws
        parts = []
        for some in np.array_split(draws, -(-n * given.size // 4_000_000)):
            tables = np.repeat(kept[None], len(some), axis=0)
            tables[:, np.isnan(kept)] = some
            parts.append(self._complete(given, tables)[:, np.isnan(given)])
        return np.concatenate(parts)

    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        return self._predictor.left_out(self._modelled(self.table.values[which]), which)
