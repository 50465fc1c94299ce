"""A fitted mixture: its clusters, their uncertainty, and the clusters of new rows."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...models.data.table import Table
from ...models.memory import require_memory
from ...models.mixture.draws import MixtureDraws
from ..diagnostics import partitions
from ..diagnostics.alignment import LabelDraws, draw_partitions, estimate_labels, find_clusters
from ..diagnostics.convergence import Convergence, check_convergence
from ..diagnostics.densities import Densities, spread_draws
from ..diagnostics.partitions import CredibleBall, Loss
from . import mixture_groups as groups
from .base import Fit
from .mixture_predictive import MixturePredictive
from .mixture_reading import Reading, read_draws
from .predictive import Seed

_SPOKEN = {
    "n_clusters": "the number of clusters",
    "n_components": "the number of components",
    "weights": "the weights",
    "means": "the means",
    "covariances": "the variances",
}


class MixtureFit(Fit, MixturePredictive):
    """The posterior of a Gaussian or Student-t mixture. `fit_mixture` and `from_draws` make one.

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
        return cls.assemble(read_draws(model, idata), loss, random_seed)

    @classmethod
    def assemble(cls, reading: Reading, loss: str | Loss = "vi", random_seed: Seed = None) -> Self:
        """Make a fit from unaligned draws."""
        table, draws, scalars, sample_stats, notes = reading
        loss, rng = Loss(loss), np.random.default_rng(random_seed)
        if draws.held is None:
            draws = draws._replace(held=_draw_held(table, draws, rng))
        labels, links, disagreement = find_clusters(table, draws, loss, rng)
        estimate = xr.Dataset(
            {"labels": ("row", labels)}, attrs={"loss": loss.value, "disagreement": disagreement}
        )
        parts = {
            "posterior": groups.posterior_group(table, draws, links, scalars),
            "sample_stats": sample_stats,
            "point_estimate": estimate,
            "components": groups.components_group(table, draws, links),
        }
        return cls.from_groups(table, parts, notes)

    @cached_property
    def draws(self) -> MixtureDraws:  # type: ignore[override]
        """The thinned, unaligned draws that predictions average."""
        return groups.stored_draws(self._idata["components"])

    @property
    def labels(self) -> Any:
        """Each row's cluster, in the partition of least expected loss."""
        return self.table.per_row(self._labels.copy(), "cluster")

    @property
    def n_clusters(self) -> int:
        """The number of clusters in `labels`."""
        return int(self._labels.max()) + 1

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
        return self._mean("weights")

    @property
    def means(self) -> np.ndarray:
        """The clusters' posterior mean centres, (cluster, column)."""
        return self._mean("means")

    @property
    def covariances(self) -> np.ndarray:
        """The clusters' posterior mean covariances, (cluster, column, column) for any structure.

        For Student-t components these are the scale matrices.
        """
        mean, (count, columns) = self._mean("covariances"), self.means.shape
        require_memory(8 * count * columns**2, "The full matrices", "Read idata.posterior.")
        if not self.draws.covariance.dense:
            mean = mean.reshape(count, -1, 1) * np.eye(columns)
        return np.broadcast_to(mean, (count, columns, columns)).copy()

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
        if Loss(loss) is self._loss:
            return self.labels
        most = int(self.draws.sizes.max()) if self.draws.fixed else None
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
    def _sizes(self) -> np.ndarray:
        count = self._idata["posterior"].sizes["cluster"]
        return np.bincount(self._labels, self.table.counts, count).astype(int)

    @property
    def _loss(self) -> Loss:
        return Loss(self._idata["point_estimate"].attrs["loss"])

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        chances = self._probabilities(self.table.values)
        return np.clip(1 - chances[np.arange(len(chances)), self._labels], 0, 1)

    def _mean(self, name: str) -> np.ndarray:
        return self._idata["posterior"][name].values.mean(axis=(0, 1))

    def _probabilities(self, values: np.ndarray) -> np.ndarray:
        links = groups.stored_links(self._idata["components"])
        count = self._idata["posterior"].sizes["cluster"]
        require_memory(8 * len(values) * count, "The clusters' probabilities", "Pass fewer rows.")
        linked = self._densities.parts(links.components, links.shares)
        return linked.probabilities(values, links.clusters, count)

    def _partitions(self, table: Table, wanted: int) -> LabelDraws:
        """Draws of the labels, the same at every call."""
        wanted = int(np.clip(100_000_000 // len(table.values), 40, wanted))
        chosen = spread_draws(self.draws.sizes.shape, wanted)
        return draw_partitions(table, self._densities, chosen, np.random.default_rng(0))

    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        each = self._densities.log_likelihoods(self.table.values[which])
        return each.reshape(*self.draws.sizes.shape, -1)

    def _diagnose(self) -> Convergence:
        posterior = self._idata["posterior"]
        # A cluster of a few rows comes and goes, so its pooled parameters have little meaning.
        judged = np.flatnonzero(self._sizes >= min(20, self._sizes.max() / 4))
        draws = {"the log-likelihood": self._idata["sample_stats"]["loglik"].values}
        for name in dict.fromkeys(["n_clusters", *map(str, posterior.data_vars)]):
            values = posterior[name].values
            if "measure_bis" in posterior[name].dims:
                values = np.diagonal(values, axis1=-2, axis2=-1)
            if "cluster" in posterior[name].dims:
                values = values[:, :, judged]
            draws[_SPOKEN.get(name, name)] = values
        return check_convergence(draws, self._idata["point_estimate"].attrs["disagreement"])

    def _headline(self) -> str:
        rows, columns = self.table.values.shape
        rows = rows if self.table.counts is None else int(self.table.counts.sum())
        likely = self.n_clusters_posterior.nlargest(4)
        chances = ", ".join(f"{k} ({p:.0%})" for k, p in likely[likely >= 0.005].items())
        return (
            f"{_counted(self.n_clusters, 'cluster')} in {_counted(rows, 'row')} of "
            f"{_counted(columns, 'column')}. Posterior of the number: {chances}."
        )

    def _summary_table(self) -> pd.DataFrame:
        weights = self._idata["posterior"]["weights"].values
        sizes = {"rows": self._sizes, "weight": self.weights, "weight sd": weights.std(axis=(0, 1))}
        means = pd.DataFrame(self.means, columns=[f"mean {name}" for name in self.table.names])
        return pd.DataFrame(sizes).join(means).rename_axis("cluster")


def _draw_held(table: Table, draws: MixtureDraws, rng: np.random.Generator) -> np.ndarray:
    """The rows in each component, for a sampler that drew no labels."""
    densities, held = Densities.of(draws, table.center), []
    parts = min(densities.length, -(-densities.length * len(table.values) // 10_000_000))
    for chosen in np.array_split(np.arange(densities.length), parts):
        drawn = draw_partitions(table, densities, chosen, rng)
        for labels, size in zip(drawn.labels, densities.sizes[chosen], strict=True):
            held.append(np.bincount(labels, drawn.counts, size))
    return np.concatenate(held)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
