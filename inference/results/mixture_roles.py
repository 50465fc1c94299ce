"""What a mixture's fit says of its covariates, groups, predictors, errors and known clusters."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...models.data.coding import encode
from ...models.data.frames import read_cells
from ...models.data.roles import factor_covariances, require_played
from ...models.data.table import Table
from ...models.data.wording import listed
from ...models.families.product import tilt_of
from ...models.memory import require_memory
from ...models.options import one_of
from ..diagnostics.clusters.known import Known
from .intervals import USUAL_ENDS, estimates
from .mixture_groups import stored_links
from .mixture_margins import row_weights
from .mixture_predictive import MixturePredictive

_ROWS = 2048  # at a time, as each needs its weights in every draw
_MOST_TOLD = 6  # effects or slopes in a summary


class RoleResults(MixturePredictive):
    """A part of `MixtureFit`."""

    _idata: Any

    @property
    def _labels(self) -> np.ndarray:
        return self._idata["point_estimate"]["labels"].values

    @cached_property
    def _known(self) -> Known | None:
        return Known.of(self.table, None)

    @property
    def effects(self) -> pd.DataFrame:
        """How the `covariates` change the clusters' weights.

        Each is the change in the log odds of a cluster against cluster 0, for one unit of a
        covariate or for a level against the first. Where a cluster has several components, it is
        their mean. The draws are `idata.posterior["effects"]`.

        Returns
        -------
        pandas.DataFrame
            `mean`, and the `lower` and `upper` ends of a 90% interval, by cluster and covariate.

        Examples
        --------
        >>> import thali
        >>> rng = np.random.default_rng(0)
        >>> age = rng.normal(size=400)
        >>> x = rng.normal(8 * (rng.logistic(size=400) < age - 1))
        >>> fit = thali.fit_mixture({"x": x, "age": age}, covariates="age", progressbar=False)
        >>> print(fit.effects["mean"].round().item())
        1.0
        """
        return _intervals(self._draws_of("effects", "covariates").isel(cluster=slice(1, None)))

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each cluster's regression of the continuous columns on the `predictors`.

        Returns
        -------
        pandas.DataFrame
            `mean`, and the `lower` and `upper` ends of a 90% interval, by cluster, column and
            predictor. The first predictor is "intercept": the mean where all others are 0.
        """
        slopes, first = self._draws_of("coefficients", "predictors"), self.families[0]
        shift = np.tensordot(slopes.values, first.design.centers, (3, 0))  # type: ignore[attr-defined]
        intercept = (self._idata["posterior"]["means"] - shift).expand_dims(predictor=["intercept"])
        both = [x.transpose(..., "measure", "predictor") for x in (intercept, slopes)]
        found = pd.concat([_intervals(each) for each in both])
        order = np.argsort(
            np.concatenate([np.arange(x[0, 0].size) // x.shape[-1] for x in both]), kind="stable"
        )
        return found.iloc[order].rename_axis(["cluster", "column", "predictor"])

    @property
    def group_weights(self) -> pd.DataFrame:
        """The share of each of the `groups` that is in each cluster.

        Returns
        -------
        pandas.DataFrame
            `mean`, and the `lower` and `upper` ends of a 90% interval, by group and cluster.
        """
        draws = self._draws_of("group_weights", "groups")
        levels = self.table.schema[self.table.playing("groups")[0]].levels
        draws = draws.assign_coords(group=pd.Index(levels, tupleize_cols=False))
        return _intervals(draws.transpose(..., "group", "cluster"))

    @property
    def names(self) -> pd.Series:
        """Each cluster's name in the `known` column; None for a new cluster.

        A `cut` that joins named clusters has a tuple of their names.
        """
        count = self._idata["posterior"].sizes["cluster"]
        found: list[Any] = [None] * count
        if (known := self._known) is not None:
            levels = self.table.schema[self.table.playing("known")[0]].levels
            for k, rows in enumerate(known.crossed(self._labels[known.rows], count)):
                held = tuple(levels[name] for name in np.flatnonzero(rows))
                found[k] = held[0] if len(held) == 1 else held or None
        return pd.Series(found, pd.RangeIndex(count, name="cluster"), object, "name")

    def weights_at(self, rows: Any) -> Any:
        """Each cluster's probability for rows of which only the covariates and group are known.

        A group that is missing, or was not fitted, has the weights that all groups have in common.
        """
        if (tilt := tilt_of(self.families)) is None:
            raise ValueError("weights_at needs a fit that was given covariates or groups.")
        given = np.unique(tilt.given)
        new = rows if isinstance(rows, Table) else self.table.select(given).match(rows)
        values = np.full((len(new.values), len(self.table.columns)), np.nan)
        values[:, given] = new.values[:, given] if isinstance(rows, Table) else new.values
        blocks = np.array_split(values, -(-len(values) // _ROWS))
        chances = np.concatenate([self.weight_draws(each).mean(axis=0) for each in blocks])
        return new.per_row(chances, range(chances.shape[1]))

    def weight_draws(self, values: np.ndarray, most: int | None = None) -> np.ndarray:
        """(draw, row, cluster): the same in each kept draw, or in the `most` of them.

        The rows are coded as `table.values` is.
        """
        links, draws = stored_links(self._idata["components"]), self.draws
        chosen = draws.spread(most or draws.sizes.size).ravel()
        shape = len(draws.parts["weights"]), self._idata["posterior"].sizes["cluster"]
        require_memory(16 * len(chosen) * len(values) * shape[1], "The weights", "Pass fewer rows.")
        summing = sparse.csr_array((links.shares, (links.components, links.clusters)), shape)
        tilt, starts, dense = tilt_of(self.families), draws.starts, summing.toarray()
        sums = np.array(
            [row_weights(tilt, draws, s, values) @ dense[starts[s] : starts[s + 1]] for s in chosen]
        )
        return sums / sums.sum(axis=-1, keepdims=True)

    def with_roles(self, rows: Any, **roles: Any) -> Table:
        """New rows, with the roles that the fit was given as arrays. Any method takes the result.

        Without them, new rows have no errors, no known cluster, and a new group.

        Parameters
        ----------
        rows : array or frame
        **roles
            `errors`, `groups` or `known`, as they were given to `fit_mixture`; or any role that was
            given to `GaussianMixture`.
        """
        table = self.table
        new = table.recoded(table.arranged(rows), check_range=True)
        for role, value in roles.items():
            places = [j for j in table.playing(role) if j >= table.width]
            one_of("A role", role, {each.roles[0] for each in table.schema[table.width :]})
            if role == "errors":
                _place_errors(new, np.asarray(value, float))
                continue
            cells = read_cells(value)
            if cells.values.shape != (len(new.values), len(places)):
                raise ValueError(f"{role} must be {len(new.values)} x {len(places)}.")
            for i, j in enumerate(places):
                new.values[:, j] = encode(cells, i, table.schema[j])[0]
        require_played(new, fitting=False)
        return table.solved(new)

    def _draws_of(self, name: str, role: str) -> Any:
        if name not in self._idata["posterior"].data_vars:
            raise AttributeError(f"{name} needs a fit that was given {role}.")
        return self._idata["posterior"][name]

    def _with_known(self, chances: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A row whose cluster is named is certain to be in it."""
        if (known := self._known) is not None:
            names = values[:, self.table.playing("known")[0]]
            rows = np.flatnonzero(~np.isnan(names))
            own = known.clusters(self._labels)[names[rows].astype(int)]
            chances[rows[own >= 0]] = np.eye(chances.shape[1])[own[own >= 0]]
        return chances

    def _with_true_values(self, profiles: pd.DataFrame, ends: Any) -> pd.DataFrame:
        """Put the model's means and spreads in place of those of readings that have errors."""
        posterior, shown = self._idata["posterior"], set(profiles.index.unique("column"))
        for j in np.flatnonzero(self.table.uncertain):
            if (name := self.table.columns[j]) not in shown:
                continue
            place = dict.fromkeys(["measure", "measure_bis"], self.families[0].columns.index(j))
            means = posterior["means"].isel(place, missing_dims="ignore")
            sds = posterior["covariances"].isel(place, missing_dims="ignore") ** 0.5
            for statistic, draws in {"mean": means, "sd": sds.broadcast_like(means)}.items():
                found = _intervals(draws.transpose(..., "cluster"), ends).to_numpy()
                profiles.loc[[(k, name, statistic) for k in range(len(found))]] = found
        return profiles

    def _role_lines(self) -> list[str]:
        """For the summary: the clearest effects and slopes, and what survey weights mean."""
        lines, table = [], self.table
        if any(j < table.width for j in table.playing("covariates")):
            told = [
                f"{term}, cluster {k}: {_span(np.exp(x))}"
                for (k, term), x in _clearest(self.effects)
            ]
            if told:
                lines.append(
                    f"Odds ratios against cluster 0, with 90% intervals: {'; '.join(told)}."
                )
        if any(j < table.width for j in table.playing("predictors")):
            slopes = self.coefficients.drop(index="intercept", level="predictor")
            told = [f"{y} on {x}, cluster {k}: {_span(b)}" for (k, y, x), b in _clearest(slopes)]
            lines.append(f"Slopes, with 90% intervals: {'; '.join(told)}.")
            if others := [
                table.columns[j] for j in table.described if j not in self.families[0].columns
            ]:
                lines.append(f"Not regressed on the predictors: {listed(others)}.")
        if table.masses is not None:
            lines.append(
                f"With its survey weights the table counts as {table.masses.sum():,.0f} rows, and "
                "this is a pseudo-posterior: it allows for the weights, and not for strata or "
                "clustered sampling."
            )
        return lines


def _place_errors(new: Table, errors: np.ndarray) -> None:
    """`errors` has a column for each of the user's that has no role."""
    free = [j for j in range(new.width) if not new.schema[j].roles]
    if errors.shape not in [(len(new.values), *[len(free)] * n) for n in (1, 2)]:
        raise ValueError(f"errors must be {len(new.values)} x {len(free)}, or that x {len(free)}.")
    sds, correlations = (
        (errors, None) if errors.ndim == 2 else factor_covariances(errors, new.index)
    )
    for a, j in enumerate(free):
        if (place := new.schema[j].error) is not None:
            new.values[:, place] = sds[:, a]
        elif np.nan_to_num(sds[:, a]).any():
            raise ValueError(f"Column {new.columns[j]!r} was fitted without errors. Give it 0.")
        for other, at in new.schema[j].correlations:
            new.values[:, at] = 0 if correlations is None else correlations[:, a, free.index(other)]


def _intervals(draws: Any, ends: Any = USUAL_ENDS) -> pd.DataFrame:
    """A line for each entry of a posterior's variable."""
    dims = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    index = pd.MultiIndex.from_product([draws.indexes[dim] for dim in dims], names=dims)
    return estimates(draws.transpose("chain", "draw", *dims).values, index, ends)


def _clearest(found: pd.DataFrame) -> list[tuple[Any, np.ndarray]]:
    """The lines that are furthest from 0 for their intervals' widths, in their own order."""
    strengths = (found["mean"].abs() / (found["upper"] - found["lower"])).to_numpy()
    kept = np.sort(np.argsort(-strengths, kind="stable")[:_MOST_TOLD])
    return list(zip(found.index[kept], found.to_numpy()[kept], strict=True))


def _span(figures: np.ndarray) -> str:
    return "{:.3g} ({:.3g} to {:.3g})".format(*figures)
