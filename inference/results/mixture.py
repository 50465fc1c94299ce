"""A fitted mixture: its clusters, their uncertainty, and the clusters of new rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...models.data.table import Table
from ...models.families.base import Family, Pooled
from ...models.memory import require_memory
from ..diagnostics import partitions
from ..diagnostics.alignment import LabelDraws, draw_partitions, estimate_labels
from ..diagnostics.convergence import Convergence, check_convergence
from ..diagnostics.partitions import CredibleBall, Loss
from ..draws import Draws, spaced
from ..steps.mixture import only_mixture
from . import mixture_groups as groups
from .base import Fit
from .mixture_predictive import MixturePredictive
from .mixture_reading import read_draws
from .plain_data import decode
from .predictive import Seed

_SPOKEN = {
    "n_clusters": "the number of clusters",
    "n_components": "the number of components",
    "weights": "the weights",
    "means": "the means",
    "covariances": "the variances",
}


class MixtureFit(Fit, MixturePredictive):
    """The posterior of a mixture. `fit_mixture` and `from_draws` make one.

    Clusters are numbered from the largest down. A method that takes `rows` accepts an array or a
    frame, with gaps or without, and defaults to the fitted rows; a frame gets a frame back.

    Examples
    --------
    >>> import thali
    >>> x = np.random.default_rng(0).normal([0] * 60 + [10] * 40)
    >>> fit = thali.fit_mixture(x, draws=200, tune=200, random_seed=0, progressbar=False)
    >>> fit.n_clusters
    2
    >>> fit.predict([0.5, 9.0])
    array([0, 1])
    """

    kind = "mixture"

    @classmethod
    def from_draws(
        cls, model: Any, idata: xr.DataTree, *, loss: str = "vi", random_seed: Seed = 0
    ) -> Self:
        """Align the draws that `pm.sample` made of a `gaussian_mixture`, by any step method.

        `loss`, "vi" or "binder", is what the point estimate minimises in expectation.
        """
        table, families, draws, varies = read_draws(model, idata)
        made = groups.make_groups(table, families, draws, not varies, loss, random_seed)
        return cls.from_groups(table, made, groups.notes_on(draws), model)

    @cached_property
    def families(self) -> Sequence[Family]:  # type: ignore[override]
        """What its components say of each block of columns."""
        return decode(self._idata["components"].attrs["families"])

    @cached_property
    def draws(self) -> Draws:  # type: ignore[override]
        """The thinned, unaligned draws that predictions average."""
        return groups.stored_draws(self._idata["components"])

    @property
    def labels(self) -> Any:
        """Each row's cluster: by least expected loss or, if their number was given, `predict`."""
        return self.table.per_row(self._labels.copy(), "cluster")

    @property
    def n_clusters(self) -> int:
        """The number that was given, or else that of the clusters in `labels`."""
        return int(self._idata["point_estimate"].attrs["count"])

    @property
    def n_clusters_posterior(self) -> pd.Series:
        """The posterior probability of each number of clusters that hold a row."""
        numbers = pd.Series(
            self._idata["posterior"]["n_clusters"].values.ravel(), name="n_clusters"
        )
        return numbers.value_counts(normalize=True).sort_index().rename("probability")

    @property
    def uncertainty(self) -> Any:
        """Each row's posterior probability of not being in the cluster that `labels` gives it."""
        return self.table.per_row(self._uncertainty.copy(), "uncertainty")

    @property
    def weights(self) -> np.ndarray:
        """The clusters' posterior mean weights."""
        return self._idata["posterior"]["weights"].values.mean(axis=(0, 1))

    @property
    def means(self) -> np.ndarray:
        """The clusters' posterior mean centres, (cluster, column).

        A column of labels has the mean of its codes, or NaN if it has over two in no order.
        """
        result = np.full((len(self.weights), len(self.table.columns)), np.nan)
        for family in self.families:
            family.place_centers(self._idata["posterior"], result)
        return self.table.restore(result)

    @property
    def covariances(self) -> np.ndarray:
        """The clusters' posterior mean covariances, (cluster, column, column) for any structure.

        For Student-t components these are the scale matrices.
        """
        result = self.covariances_of(np.arange(len(self.table.columns)))
        for j, column in enumerate(self.table.schema):
            if column.kind == "ignore":
                unknown = 0.0 if column.terms or len(column.support) == 1 else np.nan
                result[:, j] = sum(weight * result[:, k] for k, weight in column.terms)
                result[..., j] = sum(weight * result[..., k] for k, weight in column.terms)
                result[:, j, j] += unknown
        return result

    def covariances_of(self, positions: np.ndarray) -> np.ndarray:
        """The same, among the columns at some positions. One that is left out has zeros."""
        count, stored = len(self.weights), self._idata["components"]
        require_memory(16 * count * len(positions) ** 2, "The full matrices", "Use covariances_of.")
        pooling = groups.pool(self.draws, groups.stored_links(stored), count, stored.attrs["fixed"])
        clusters = Pooled(self._idata["posterior"], self.draws.parts, pooling)
        result = np.zeros((count, len(positions), len(positions)))
        for family in self.families:
            if len(places := np.flatnonzero(np.isin(positions, family.columns))):
                own = family.covariances(family.places(positions[places]), clusters)
                at = np.ix_(range(count), places, places)
                result[at] = np.where(result[at] == 0, own, result[at])
        return result

    def predict_proba(self, rows: Any = None) -> Any:
        """Each row's probability of each cluster, given that it is in one of them."""
        new = self._rows(rows)
        chances = self._probabilities(new.values)
        return new.per_row(chances, range(chances.shape[1]))

    def predict(self, rows: Any = None) -> Any:
        """Each row's most probable cluster."""
        new = self._rows(rows)
        return new.per_row(self._probabilities(new.values).argmax(axis=1), "cluster")

    def partition(self, loss: str = "vi") -> Any:
        """The labels of least expected loss, "vi" or "binder", numbered by their own sizes.

        Under a loss that is not the fit's own, a row whose count is zero is labelled -1.
        """
        if Loss(loss) is self._loss and not self._idata["point_estimate"].attrs["classified"]:
            return self.labels
        most = int(self.draws.sizes.max()) if self._idata["components"].attrs["fixed"] else None
        labels = estimate_labels(self.table, self._partitions(self.table, 200), loss, most)
        return self.table.per_row(labels, "cluster")

    def credible_ball(self, prob: float = 0.95) -> CredibleBall:
        """The smallest ball of partitions about `labels` that has probability `prob`."""
        drawn = self._partitions(self.table, 400)
        center = self._labels[drawn.rows]
        radius, *bounds = partitions.credible_ball(
            drawn.labels, center, prob, self._loss, drawn.counts
        )
        each = (drawn.of_rows(np.asarray(bound), len(self._labels)) for bound in bounds)
        return CredibleBall(radius, *(self.table.per_row(labels, "cluster") for labels in each))

    def co_clustering(self, rows: Any = None) -> np.ndarray:
        """(row, row): the probability that two rows are in one cluster. It needs 12 N² bytes."""
        new = self._rows(rows)
        partitions.require_room_for_pairs(len(new.values))
        return partitions.co_clustering(
            self._partitions(Table(new.values, new.columns), 1000).labels
        )

    @property
    def _labels(self) -> np.ndarray:
        return self._idata["point_estimate"]["labels"].values

    @property
    def _shares_many(self) -> bool:
        return any(family.shared for family in self.families)

    @property
    def _found(self) -> np.ndarray:
        return self._labels

    @property
    def _sizes(self) -> np.ndarray:
        """The rows in each cluster. One with no values is in none."""
        return groups.cluster_sizes(self.table, self._labels, len(self.weights))

    @property
    def _loss(self) -> Loss:
        return Loss(self._idata["point_estimate"].attrs["loss"])

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        chances = self._probabilities(self.table.values)
        return np.clip(1 - chances[np.arange(len(chances)), self._labels], 0, 1)

    def _probabilities(self, values: np.ndarray) -> np.ndarray:
        links = groups.stored_links(self._idata["components"])
        return groups.probabilities(self._densities, links, values)

    def _partitions(self, table: Table, wanted: int) -> LabelDraws:
        """Draws of the labels, the same at every call."""
        wanted = int(np.clip(100_000_000 // len(table.values), 40, wanted))
        chosen = self.draws.spread(wanted)
        return draw_partitions(table, self._densities, chosen, np.random.default_rng(0))

    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        each = self._densities.log_likelihoods(self.table.values[which])
        return each.reshape(*self.draws.sizes.shape, -1)

    @property
    def _scored_draws(self) -> np.ndarray:
        return spaced(self._idata["posterior"].sizes["draw"], self.draws.sizes.shape[1])

    def _replicate(
        self, chosen: np.ndarray, n: int, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        whole = not np.isin(columns, self.table.modelled).all()
        some = self if whole else self.marginal([self.table.columns[j] for j in columns])
        places = np.arange(self.draws.sizes.size).reshape(self.draws.sizes.shape)[:, chosen]
        result = np.empty((*places.shape, n, len(columns)))
        for at, place in np.ndenumerate(places):
            one = MixturePredictive(some.table, some.families, some.draws.take(np.array([[place]])))
            rows = one.table.restore(one.table.observe(one._simulate(n, rng)))
            result[at] = rows[:, columns] if whole else rows
        return result

    def _observed_variable(self) -> Any:
        return only_mixture(self.model)

    def _diagnose(self) -> Convergence:
        posterior = self._idata["posterior"]
        # A cluster of a few rows comes and goes, so its pooled parameters have little meaning.
        judged = np.flatnonzero(self._sizes >= min(20, self._sizes.max() / 4))
        draws = {"the log-likelihood": self._idata["sample_stats"]["loglik"].values}
        for name in dict.fromkeys(["n_clusters", *map(str, posterior.data_vars)]):
            values = posterior[name].values
            if "unaligned" in posterior[name].attrs:
                continue
            if posterior[name].dims[-1].endswith("_bis"):
                values = np.diagonal(values, axis1=-2, axis2=-1)
            if "cluster" in posterior[name].dims:
                values = values[:, :, judged]
            if name.endswith("probabilities"):  # one that is all but certain need never change
                values = values[:, :, np.abs(np.median(values, axis=(0, 1)) - 0.5) < 0.499]
            draws[_SPOKEN.get(name, name)] = values
        return check_convergence(draws, self._idata["point_estimate"].attrs["disagreement"])

    def _headline(self) -> str:
        rows, columns = self.table.values.shape
        rows = rows if self.table.counts is None else int(self.table.counts.sum())
        found = (
            f"{_counted(self.n_clusters, 'cluster')} in {_counted(rows, 'row')} of "
            f"{_counted(columns, 'column')}."
        )
        if self._idata["point_estimate"].attrs["classified"]:
            unused = np.count_nonzero(self._sizes == 0)
            rest = f", and no row is most likely in {unused} of them" if unused else ""
            return f"{found} The number was given{rest}."
        likely = self.n_clusters_posterior.nlargest(4)
        chances = ", ".join(f"{k} ({p:.0%})" for k, p in likely[likely >= 0.005].items())
        if likely.index[0] == self.n_clusters:
            return f"{found} Posterior of the number: {chances}."
        if likely.index[0] < self.n_clusters:
            return f"{found} Draws often join some of them, and hold {chances} components."
        return (
            f"{found} Draws hold {chances} components, but the extra ones overlap others too much, "
            "or hold too few rows, to be clusters."
        )

    def _summary_table(self) -> pd.DataFrame:
        weights = self._idata["posterior"]["weights"].values
        sizes = {"rows": self._sizes, "weight": self.weights, "weight sd": weights.std(axis=(0, 1))}
        means, names = self.means, self.table.names
        shown: dict[int, Any] = {j: (f"mean {names[j]}", means[:, j]) for j in self.table.modelled}
        for family in self.families:
            labels = family.labels(self._idata["posterior"])
            shown |= {j: (f"usual {names[j]}", each) for j, each in labels.items()}
        return pd.DataFrame(sizes | dict(shown.values())).rename_axis("cluster")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
