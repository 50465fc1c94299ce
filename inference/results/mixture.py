"""A fitted mixture: its clusters, their uncertainty, and the clusters of new rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...models.data.table import Table
from ...models.data.wording import counted
from ...models.families.base import Family, Pooled
from ...models.memory import require_memory
from ...models.options import interval_levels, whole_number, yes_or_no
from ..diagnostics import partitions
from ..diagnostics.alignment import LabelDraws, draw_partitions, estimate_labels
from ..diagnostics.convergence import Convergence
from ..diagnostics.partitions import CredibleBall, Loss
from ..draws import Draws, spaced
from ..steps.mixture import only_mixture
from . import mixture_groups as groups
from . import mixture_profiles as described
from . import mixture_summary
from .base import Summary
from .mixture_follow_up import MixtureFollowUp
from .mixture_predictive import MixturePredictive
from .mixture_reading import read_draws
from .mixture_tree import Levels, cluster_sizes
from .mixture_verdict import judge_clusters, judge_components
from .plain_data import decode
from .predictive import Seed

_MOST_LABELS = 100_000_000  # in all the draws of a partition
_PROFILED_CELLS = 200_000_000  # likewise for profiles


class MixtureFit(MixtureFollowUp):
    """The posterior of a mixture. `fit_mixture` and `from_draws` make one.

    A cluster is one or more components. Clusters are numbered from the largest down. A method that
    takes `rows` accepts an array or a frame, with gaps or without, and defaults to the fitted rows;
    a frame gets a frame back.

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
        cls,
        model: Any,
        idata: xr.DataTree,
        *,
        merge: bool = True,
        loss: str = "vi",
        random_seed: Seed = 0,
    ) -> Self:
        """Align the draws that `pm.sample` made of a `gaussian_mixture`, by any step method.

        `merge` and `loss` are as in `fit_mixture`.
        """
        table, families, draws, varies = read_draws(model, idata)
        made = groups.make_groups(
            table, families, draws, not varies, loss, random_seed, yes_or_no("merge", merge)
        )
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
        """The posterior probability of each number of clusters."""
        numbers = pd.Series(
            self._idata["posterior"]["n_clusters"].values.ravel(), name="n_clusters"
        )
        return numbers.value_counts(normalize=True).sort_index().rename("probability")

    @property
    def uncertainty(self) -> Any:
        """Each row's posterior probability of not being in the cluster that `labels` gives it."""
        return self.table.per_row(self._uncertainty.copy(), "uncertainty")

    @property
    def structure(self) -> str | None:
        """The measured columns' `covariance`, as given or as chosen; None if there are none."""
        return next((each.structure for each in self.families if each.structure), None)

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
        return self.table.restore(result)[:, : self.table.width]

    @property
    def covariances(self) -> np.ndarray:
        """The clusters' posterior mean covariances, (cluster, column, column) for any structure.

        For Student-t components these are the scale matrices.
        """
        result = self.covariances_of(np.arange(self.table.width))
        for j, column in enumerate(self.table.schema[: self.table.width]):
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
        pooling = groups.pool(self.draws, groups.stored_links(stored), count)
        clusters = Pooled(self._idata["posterior"], self.draws.parts, pooling, self._merged)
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

    @property
    def splits(self) -> pd.DataFrame:
        """The tree, from its root: what is split to reach each number of clusters.

        `cluster` is numbered as in the level before, and becomes the two `into` of this one, which
        have those `rows`. `support` is the posterior probability that they are different clusters.
        """
        levels, lines = self.levels, []
        for count, (sides, support) in enumerate(levels.forks(), 2):
            into = tuple(int(levels.owners(count)[side[0]]) for side in sides)
            rows = tuple(int(levels.sizes[side].sum()) for side in sides)
            lines.append((levels.owners(count - 1)[sides[0][0]], into, rows, support))
        index = pd.RangeIndex(2, levels.most + 1, name="n_clusters")
        return pd.DataFrame(lines, index, ["cluster", "into", "rows", "support"])

    def cut(self, n: int) -> "MixtureFit":
        """The same posterior as `n` clusters: another level of the tree, with no new sampling.

        Levels are nested, and have the same density. `splits` says how well each is supported.

        Examples
        --------
        >>> import thali
        >>> x = np.random.default_rng(0).normal([0] * 60 + [10] * 40 + [50] * 20)
        >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
        >>> fit.n_clusters, np.bincount(fit.cut(2).labels)
        (3, array([100,  20]))
        """
        if whole_number("n", n) == self.n_clusters:
            return self
        if n > (levels := self.levels).most:
            raise ValueError(
                f"n is {n}, and the tree ends at {counted(levels.most, 'cluster')}, which the "
                f"components part no further. To impose more, fit again with components={n}."
            )
        idata = self._idata.copy()
        for name, group in groups.cut_groups(idata, self.table, self.families, levels, n).items():
            idata[name] = xr.DataTree(group)
        other = MixtureFit(idata)
        other.__dict__.update(table=self.table, source=self.source)
        return other

    def profiles(self, columns: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """What each cluster is like: its mean and spread, or its levels' shares, in each column.

        The figures describe the recorded cells, and leave out gaps. Their intervals allow both for
        the sampling of rows and for doubt about each row's cluster. A column that has errors is
        described by its true values, and survey weights count.

        Parameters
        ----------
        columns : name or list of names, optional
            By default all that are modelled.
        prob : float
            The probability of each interval.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `lower` and `upper`, indexed by cluster, column and statistic: "mean", "sd",
            or "share" and a level.

        Examples
        --------
        >>> import thali
        >>> x = np.random.default_rng(0).normal([0] * 60 + [10] * 40)
        >>> fit = thali.fit_mixture({"x": x}, draws=200, random_seed=0, progressbar=False)
        >>> fit.profiles()["estimate"].unstack().round()  # doctest: +NORMALIZE_WHITESPACE
        statistic       mean   sd
        cluster column
        0       x        0.0  1.0
        1       x       10.0  1.0
        """
        table, ends, rng = self.table, interval_levels(prob), np.random.default_rng(0)
        positions = table.described if columns is None else table.modelled_positions(columns)
        wanted = int(np.clip(_PROFILED_CELLS // (len(table.values) * len(positions)), 100, 1000))
        drawn = self._linked_partitions(table, wanted)
        found = described.profiles(table, drawn, len(self.weights), positions, ends, rng)
        return self._with_true_values(found, ends)

    def summary(self) -> Summary:
        """What was found, a line of words on each cluster, and what is wrong, if anything is."""
        told = [
            f"Covariance: {x.structure} ({x.meaning})."
            for x in self.families
            if x.structure and len(x.columns) > 1
        ]
        return replace(super().summary(), lines=self._lines, choices=(*told, *self._role_lines()))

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
    def _shares_many(self) -> bool:
        return any(family.shared for family in self.families)

    @property
    def _found(self) -> np.ndarray:
        return self._labels

    @property
    def _sizes(self) -> np.ndarray:
        """The rows in each cluster. One with no values is in none."""
        return cluster_sizes(self.table, self._labels, len(self.weights))

    @property
    def _loss(self) -> Loss:
        return Loss(self._idata["point_estimate"].attrs["loss"])

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        chances = self._probabilities(self.table.values)
        return np.clip(1 - chances[np.arange(len(chances)), self._labels], 0, 1)

    def _probabilities(self, values: np.ndarray) -> np.ndarray:
        links = groups.stored_links(self._idata["components"])
        return self._with_known(groups.probabilities(self._densities, links, values), values)

    @property
    def _merged(self) -> bool:
        """Whether its clusters are a level of a tree, and not just its components."""
        return "tree" in self._idata.children

    @cached_property
    def levels(self) -> Levels:
        """The tree behind `cut` and `splits`. A fit that merges nothing grows it on first use."""
        if self._merged:
            return Levels.read(self._idata["tree"])
        links, rng = groups.stored_links(self._idata["components"]), np.random.default_rng(0)
        given = self.table, self.draws, self._densities, self._labels, links
        levels = Levels.grow(*given, self._loss, rng)
        return levels._replace(shown=np.arange(levels.most))

    def _partitions(self, table: Table, wanted: int) -> LabelDraws:
        """Draws of the labels, each by its own draw's clusters. They are the same at every call."""
        wanted = int(np.clip(_MOST_LABELS // len(table.values), 40, wanted))
        rng, (chains, kept) = np.random.default_rng(0), self.draws.sizes.shape
        if not self._merged:
            return draw_partitions(table, self._densities, self.draws.spread(wanted), rng)
        if self.n_clusters != (levels := self.levels).number:
            return self._linked_partitions(table, wanted)
        turns = np.arange(max(1, wanted // chains)) % len(levels.judged)
        chosen = np.arange(chains)[:, None] * kept + levels.judged[turns]
        drawn = draw_partitions(table, self._densities, chosen, rng)
        clusters = levels.tree.groups[:, turns]
        # A component that had none of the tree's rows is a cluster by itself.
        clusters = np.where(clusters < 0, clusters.max() + (clusters < 0).cumsum(-1), clusters)
        return drawn._replace(
            labels=np.take_along_axis(clusters.astype(np.int16), drawn.labels, -1)
        )

    def _linked_partitions(self, table: Table, wanted: int) -> LabelDraws:
        """Draws of the labels that are numbered as this fit's clusters are."""
        links = groups.stored_links(self._idata["components"])
        linked = self._densities.parts(links.components, links.shares)
        chosen = self.draws.spread(min(wanted, self._densities.affordable(table.values, 40)))
        drawn = draw_partitions(table, linked, chosen, np.random.default_rng(0))
        for at, place in np.ndenumerate(chosen):
            own = links.clusters[linked.listing.starts[place] :]
            drawn.labels[at] = own[drawn.labels[at]]
        return drawn

    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        each = self._densities.log_likelihoods(self.table.values[which])
        if self.table.masses is not None:
            each *= self.table.masses[which]
        return each.reshape(*self.draws.sizes.shape, -1)

    @property
    def _scored_draws(self) -> np.ndarray:
        return spaced(self._idata["posterior"].sizes["draw"], self.draws.sizes.shape[1])

    def _replicate(
        self, chosen: np.ndarray, n: int, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        given = self.table.values if self.table.playing() else None
        if given is not None and self.table.counts is not None:
            given = given.repeat(self.table.counts, axis=0)
        whole = given is not None or not np.isin(columns, self.table.modelled).all()
        some = self if whole else self.marginal([self.table.columns[j] for j in columns])
        places = np.arange(self.draws.sizes.size).reshape(self.draws.sizes.shape)[:, chosen]
        result = np.empty((*places.shape, n, len(columns)))
        for at, place in np.ndenumerate(places):
            one = MixturePredictive(some.table, some.families, some.draws.take(np.array([[place]])))
            rows = one.table.restore(one.table.observe(one._simulate_like(given, rng, n)))
            result[at] = rows[:, columns] if whole else rows
        return result

    def _observed_variable(self) -> Any:
        return only_mixture(self.model)

    def _diagnose(self) -> Convergence:
        if self._merged:
            return judge_clusters(self._idata, self.table, self.levels, self._sizes)
        return judge_components(self._idata, self._sizes)

    def _headline(self) -> str:
        return mixture_summary.headline(self)

    @cached_property
    def _lines(self) -> tuple[str, ...]:
        return mixture_summary.lines(self)

    def _summary_table(self) -> pd.DataFrame:
        return mixture_summary.table_of(self)
