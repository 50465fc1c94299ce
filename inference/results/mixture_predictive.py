"""A mixture's predictive distribution, with its marginals and conditionals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ...models.data.frames import column_names
from ...models.data.table import Table
from ...models.families.base import Family
from ...models.families.product import draw_rows, tilt_of
from ...models.memory import require_memory
from ...models.options import interval_levels, whole_number, yes_or_no
from ..draws import Draws, log_mean_exp
from ..mixture.predict import Densities
from .mixture_margins import draw_components, marginal, typical_rows
from .predictive import Predictive, Seed

_ROWS = 2048  # at a time, where each needs a number for every draw


class MixturePredictive(Predictive):
    """The mean of the posterior's mixtures: a fit's predictive distribution, or a marginal of it.

    Attributes
    ----------
    table : Table
        The fitted rows, in this distribution's columns.
    families : sequence of Family
    draws : Draws
        The mixtures that are averaged, unaligned. Components that hold no row are included, drawn
        from the prior, so the average allows for a new cluster.
    """

    def __init__(self, table: Table, families: Sequence[Family], draws: Draws) -> None:
        self.table, self.families, self.draws = table, families, draws

    def marginal(self, columns: Any) -> "MixturePredictive":
        """The distribution of one column or of a list of them, by name (for an array, position).

        The result has `log_density`, `density_interval`, `simulate`, `impute` and `conditional`.
        Covariates, groups and predictors stay given if they are named, and are otherwise averaged
        over the fitted rows. Unless its errors are named, a column is of true values.
        """
        kept = self.table.positions(columns)
        self._require_parts(kept, alone=True)
        families, draws = marginal(self.table, self.families, self.draws, kept)
        return MixturePredictive(self.table.select(kept), families, draws)

    def impute(self, rows: Any = None, *, true_values: bool = False) -> Any:
        """The table with each gap filled by its posterior mean; a category's, by its mode.

        With `true_values`, every cell of a column that has errors is replaced likewise.
        """
        return Predictive.impute(*self._filler(rows, true_values))

    def impute_interval(
        self,
        rows: Any = None,
        prob: float = 0.9,
        random_seed: Seed = 0,
        *,
        true_values: bool = False,
    ) -> tuple[Any, Any]:
        """Two tables: the ends of each gap's equal-tailed interval of probability `prob`.

        Other cells are the same in both. The ends are quantiles of 2,000 predictive draws.
        `true_values` is as in `impute`.
        """
        return Predictive.impute_interval(*self._filler(rows, true_values), prob, random_seed)

    def impute_draws(
        self, rows: Any = None, n: int = 5, random_seed: Seed = None, *, true_values: bool = False
    ) -> list[Any]:
        """Multiple imputation: a list of `n` tables, each with its gaps drawn afresh.

        `true_values` is as in `impute`.
        """
        return Predictive.impute_draws(*self._filler(rows, true_values), n, random_seed)

    def _filler(self, rows: Any, true_values: bool) -> tuple[Predictive, Any]:
        if not yes_or_no("true_values", true_values):
            return self, rows
        if not self.table.uncertain.any():
            raise ValueError("true_values needs a fit that was given errors.")
        new = self._rows(rows)
        hidden = replace(new, values=np.where(self.table.uncertain, np.nan, new.values))
        return _TrueValues(self, new.values), hidden

    def conditional(self, given: Any, columns: Any = None) -> "Conditional":
        """The distribution of some columns given values of others: mixture regression.

        Parameters
        ----------
        given : dict, frame or named Series
            The known columns. A dict of numbers is one case, and arrays or a frame are several.
            For a fit to an array, a dict's keys are the columns' positions.
        columns : name or list of names, optional
            The columns to predict. The default is all the others.
        """
        if not (known := column_names(given)):
            raise TypeError("`given` must name its columns: pass a dict or a frame.")
        self._require_parts(self.table.positions(known), alone=False)
        free = [x for j, x in enumerate(self.table.columns) if not self.table.schema[j].roles]
        others = [column for column in free if column not in known]
        if not others:
            raise ValueError("Every column is given, so none is left to predict. Drop one.")
        chosen = self.table.positions(others if columns is None else columns)
        wanted = [self.table.columns[position] for position in chosen]
        if set(wanted) & set(known):
            raise ValueError("A column cannot be both given and predicted. Drop it from `given`.")
        joint = self.marginal([*known, *wanted])
        cases = joint.table.select(np.arange(len(known))).match(given)
        if isinstance(given, Mapping):
            cases = replace(cases, kind=self.table.kind)
        return Conditional(joint, cases)

    def density_interval(self, rows: Any = None, prob: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of a pointwise credible band for the density at each row."""
        new, levels = self._rows(rows), interval_levels(prob)
        ends = np.empty((2, len(new.values)))
        for start in range(0, len(new.values), _ROWS):
            each = self._densities.log_likelihoods(new.values[start : start + _ROWS])
            ends[:, start : start + _ROWS] = np.exp(np.quantile(each, levels, axis=0))
        return new.per_row(ends[0], "lower"), new.per_row(ends[1], "upper")

    def _require_parts(self, kept: np.ndarray, alone: bool) -> None:
        """The model knows a column that was left out only through those that determine it."""
        for j in kept:
            name, column = self.table.columns[j], self.table.schema[j]
            none_left = alone and not np.isin(kept, self.table.modelled).any()
            if none_left and column.roles:
                raise ValueError(
                    f"Column {name!r} is among the {column.roles[0]}, and not modelled."
                )
            if none_left or any(k not in kept for k, _ in column.terms):
                raise ValueError(
                    f"Column {name!r} was left out of the model ({column.note}). To use it by "
                    f"itself, fit with columns={{{name!r}: 'continuous'}}."
                )

    @cached_property
    def _densities(self) -> Densities:
        return Densities.of(self.families, self.draws, self.table.values)

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        return self._densities.log_density(values)

    def _simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        given = typical_rows(self.table, n, rng) if self.table.playing() else None
        return self._simulate_like(given, rng, n)

    def _simulate_like(self, values: Any, rng: np.random.Generator, n: int = 0) -> np.ndarray:
        """A new row for each of `values`, with its roles; or if that is None, `n` rows."""
        parts, width, n = self.draws.parts, len(self.table.columns), n or len(values)
        if (tilt := tilt_of(self.families)) is None:
            which = rng.choice(
                len(parts["weights"]), n, p=parts["weights"] / parts["weights"].sum()
            )
        else:
            which = draw_components(tilt, self.draws, values, rng)
        rows = draw_rows(self.families, width, rng, which, parts, values)
        if roles := sorted({*self.table.playing()} - {*self.table.modelled}):
            rows[:, roles] = values[:, roles]
        return rows

    def _fill_mean(self, rows: Table, which: np.ndarray) -> np.ndarray:
        return self._densities.fill(rows.values[which])

    def _fill_draws(
        self, rows: Table, which: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        return self._densities.draw_gaps(rows.values[which], n, rng)


class _TrueValues(MixturePredictive):
    """It fills the gaps of rows in which the `readings` that have errors were made gaps too."""

    def __init__(self, whole: MixturePredictive, readings: np.ndarray) -> None:
        super().__init__(whole.table, whole.families, whole.draws)
        self._densities, self.readings = whole._densities, readings

    def _fill_mean(self, rows: Table, which: np.ndarray) -> np.ndarray:
        return self._densities.fill(self.readings[which], np.isnan(rows.values[which]))

    def _fill_draws(
        self, rows: Table, which: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        return self._densities.draw_gaps(self.readings[which], n, rng, np.isnan(rows.values[which]))


class Conditional:
    """The distribution of some columns in each of some cases. `conditional` makes one.

    It is the mean over the posterior of each draw's conditional: as covariates do in any
    regression, the given values tell nothing about the parameters.
    """

    def __init__(self, joint: MixturePredictive, cases: Table) -> None:
        self._joint, self._known = joint, len(cases.columns)
        self._wanted = np.arange(self._known, len(joint.table.columns))
        values = np.pad(cases.values, [(0, 0), (0, len(self._wanted))], constant_values=np.nan)
        self._rows = Table(values, joint.table.columns)
        wanted = joint.table.select(self._wanted)
        own: Any = {"schema": wanted.schema, "dtypes": wanted.dtypes, "verbatim": {}}
        self._answer = replace(cases, columns=wanted.columns, flat=False, **own)

    def mean(self) -> Any:
        """The regression function: a row a case, a column a predicted column.

        A category has its most probable level.
        """
        return self._predicted(self._joint.impute(self._rows))

    def probabilities(self, column: Any = None) -> Any:
        """(case, level): the probabilities of a predicted category or rating.

        `column` names it, unless it is the only column predicted.
        """
        table = self._joint.table
        at = self._wanted if column is None else table.positions([column])
        if len(at) > 1 or at[0] < self._known or not (kind := table.schema[at[0]]).support:
            raise ValueError("Name one predicted column that is a category or is ordinal.")
        whole, logs = self._rows.values.copy(), []
        for value in kind.support:
            whole[:, at] = value
            logs.append(self._log_ratio(whole, self._rows.values))
        return self._answer.per_row(softmax(logs, axis=0).T, list(kind.levels or kind.support))

    def interval(self, prob: float = 0.9, random_seed: Seed = 0) -> tuple[Any, Any]:
        """The lower and upper ends of equal-tailed predictive intervals, each shaped as `mean`."""
        lower, upper = self._joint.impute_interval(self._rows, prob, random_seed)
        return self._predicted(lower), self._predicted(upper)

    def simulate(self, n: int, random_seed: Seed = None) -> Any:
        """`n` rows for each case: those of the first case, then those of the second, and so on."""
        values, answer = self._rows.values, self._answer
        require_memory(24 * whole_number("n", n) * values.size, "Simulating these rows", "Lower n.")
        rng = np.random.default_rng(random_seed)
        gaps = self._joint._draws(self._rows, np.arange(len(values)), n, rng)
        drawn = gaps[:, np.nonzero(np.isnan(values))[1] >= self._known].reshape(n, len(values), -1)
        index = None if answer.index is None or len(values) == 1 else answer.index.repeat(n)
        return replace(answer, index=index).like(np.concatenate(drawn.swapaxes(0, 1)))

    def log_density(self, rows: Any) -> Any:
        """The log density of the predicted columns: a row a case, or any rows for a single case."""
        new = self._joint.table.select(self._wanted).match(rows)
        if len(self._rows.values) not in (1, len(new.values)):
            raise ValueError(
                f"There are {len(new.values)} rows for {len(self._rows.values)} cases. Pass one "
                "row a case, or condition on a single case."
            )
        given = np.broadcast_to(self._rows.values, (len(new.values), len(self._rows.columns)))
        whole = np.hstack([given[:, : self._known], new.values])
        return new.per_row(self._log_ratio(whole, given), "log_density")

    def _log_ratio(self, whole: np.ndarray, given: np.ndarray) -> np.ndarray:
        each = self._joint._densities.log_likelihoods
        parts = (slice(start, start + _ROWS) for start in range(0, len(given), _ROWS))
        return np.concatenate([log_mean_exp(each(whole[at]) - each(given[at])) for at in parts])

    def _predicted(self, filled: np.ndarray) -> Any:
        return self._answer.like(filled[:, self._known :])
