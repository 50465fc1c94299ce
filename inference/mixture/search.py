"""The warm-up search, by which each chain finds the mode of most mass on its own.

Gibbs sampling cannot cross from one clustering to another, and exact splits rarely succeed on many
rows. Warm-up draws are discarded, so the search is free to be greedy: it starts with too many
clusters, merges, and then tries cuts and merges, keeping those that raise the mass of the mode.
It works on growing samples of the rows, and the last of them is the whole table.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist, squareform

from ..numerics.simd import WIDTH
from ..numerics.streams import Stream
from . import cuts
from .families.gaussian.clusters import rebuild
from .families.gaussian.scoring import log_occam_factor, merge_gains
from .families.gaussian.state import Prior, State, new_state
from .rows import Data, Rows
from .sampler import Sampler, WeightModel

type Cut = Callable[[np.random.Generator, np.ndarray], np.ndarray]
type Metric = Callable[[np.ndarray], np.ndarray]

_OVERFIT = 20  # clusters to start with, beyond any number given
_NEIGHBORS = 8  # of a cluster, with which it may merge
_GROWTH = 10  # of each sample over the last


def search(
    sampler: Sampler, weights: WeightModel, data: Data, rng: np.random.Generator, stream: Stream
) -> None:
    """Put a sampler's parameters in a good mode."""
    state, (length, columns) = sampler.state, data.values.shape
    # Counted rows are never expanded to many times their own cost.
    limit = min(data.total, max(length, 20_000))
    size, found = max(2500, 100 * columns), None
    while True:
        size = limit if 1.5 * size > limit else size
        rows = state.rows if size == length and data.copies is None else data.sample(rng, size)
        stage = _Search(rows, state, replace(weights, rows=size, learned={}), rng, stream)
        if found is None:
            stage.start()
        else:
            stage.resume(found)
        found = stage.snapshot()
        if size == limit:
            break
        size *= _GROWTH
    found.restore(sampler)


class _Snapshot:
    """The parameters of a sampler, from which a sweep recovers its labels."""

    def __init__(self, sampler: Sampler) -> None:
        self.size = sampler.size
        self.arrays = [array.copy() for array in self._arrays(sampler.state)]

    def _arrays(self, state: State) -> list[np.ndarray]:
        components, prior = state.components, state.prior
        per_component = components.means, components.whiteners, state.log_weights
        shared = components.tails, prior.settings, prior.scale, prior.scale_root
        return [*(array[: self.size] for array in per_component), *shared]

    def restore(self, sampler: Sampler) -> None:
        sampler.size = self.size
        for target, source in zip(self._arrays(sampler.state), self.arrays, strict=True):
            target[...] = source


class _Search:
    """The search on one sample of rows."""

    def __init__(
        self,
        rows: Rows,
        like: State,
        weights: WeightModel,
        rng: np.random.Generator,
        stream: Stream,
    ) -> None:
        self.rng, self.stream, self.law = rng, stream, weights.law
        self.most = int(np.flatnonzero(np.isfinite(self.law.log_v))[-1])
        self.wanted = 0 if weights.prior.varies else self.most
        self.room = 2 * self.most + _OVERFIT
        prior: Prior = copy.deepcopy(like.prior)
        student = len(like.membership.precisions) > 0
        self.state = new_state(rows, prior, self.room, student=student)
        self.state.components.tails[:] = like.components.tails
        self.state.components.whiteners[0] = like.components.whiteners[0]
        self.sampler = Sampler(self.state, weights)
        self.labels = self.state.membership.labels[: rows.size]
        self.score = -math.inf
        some = self._rows(np.arange(0, rows.size, rows.size // 2000 + 1))
        low, high = np.quantile(some, [0.05, 0.95], axis=0)
        self.unit = np.where(high > low, high - low, 1.0)
        self._pace(clusters=1)

    def _pace(self, clusters: int) -> None:
        """Decide how hard to try, from a rough cost of a sweep."""
        rows, (columns, band) = len(self.labels), self.state.prior.scale.shape
        cost = (rows + 20 * band) * (columns * band + 50) * max(1, clusters / 10)
        # Where sweeps cost next to nothing, so does being thorough.
        self.thorough = cost < 150_000
        self.sweeps = 24 if self.thorough else 8
        # Trying clusters one by one takes many sweeps, so it is left out where they are dear.
        self.one_by_one = rows <= 30_000 and clusters * columns * band * (rows + 30 * band) < 2e8

    def snapshot(self) -> _Snapshot:
        return _Snapshot(self.sampler)

    def start(self) -> None:
        """Overfit and merge, from scratch, in each metric; then improve on the best."""
        best = blank = self.snapshot()
        pieces = min(self.wanted + _OVERFIT, len(self.labels) // 3 + 1)
        for metric in [self._standardize, self._whiten] * (2 if self.thorough else 1):
            blank.restore(self.sampler)
            self.labels[:] = 0
            self._cut([0], partial(cuts.k_means, pieces=pieces), metric)
            self._merge_while_better()
            if (score := self._relax()) > self.score:
                best, self.score = self.snapshot(), score
        self._return_to(best)
        failures = 0
        for _ in range(30):
            failures = 0 if self._improve() else failures + 1
            if failures == (2 if self.thorough else 1):
                break

    def resume(self, found: _Snapshot) -> None:
        """Look for what a smaller sample could not show."""
        self._return_to(found)
        self.score = self._relax()
        for _ in range(10):
            if not self._improve():
                break

    def _improve(self) -> bool:
        """Try a round of changes. Return whether one of them gained beyond noise."""
        before, size = self.score, self.sampler.size
        self._pace(size)
        for change in self._changes():
            kept = self.snapshot()
            change()
            self._merge_while_better(forced_only=True)
            if (score := self._relax()) > self.score:
                self.score = score
            else:
                self._return_to(kept)
        # The best of many noisy scores is too high, so it is measured again.
        self.score = self._relax()
        noise = 3.0 + math.sqrt(self.state.prior.scale.size)
        # A cap on storage that binds is about to be raised, or else reported.
        capped = not self.wanted and self.sampler.size == self.most
        return not capped and self.score > before + (0.0 if self.sampler.size > size else noise)

    def _changes(self) -> Iterator[Callable[[], object]]:
        halve = partial(cuts.k_means, pieces=2)
        ways: list[tuple[Cut, Metric]] = [
            (halve, self._by_scale),
            (cuts.densest_spot, self._whiten),
            (cuts.flattest_direction, self._whiten),
            (cuts.farthest_row, self._whiten),
            (halve, self._standardize),
        ]
        for cut, metric in ways[: None if len(self.labels) <= 30_000 else 2]:
            yield partial(self._cut_all, cut, metric)
        if not self.one_by_one:
            return
        for k in self.rng.permutation(self.sampler.size)[:12]:
            for cut, metric in ways[:3] if self.thorough else ways[:1]:
                yield partial(self._cut, [k], cut, metric)
        for rank in range(min(self.sampler.size - 1, 4 if self.thorough else 2)):
            yield partial(self._merge, rank)
            if self.thorough:
                yield partial(self._recut, rank, cuts.flattest_direction)

    def _rows(self, chosen: np.ndarray) -> np.ndarray:
        return self.state.rows.tiles[chosen // WIDTH, :, chosen % WIDTH]

    def _standardize(self, rows: np.ndarray) -> np.ndarray:
        return rows / self.unit

    def _by_scale(self, rows: np.ndarray) -> np.ndarray:
        """In the metric of the typical cluster."""
        root = self.state.prior.scale_root
        return rows / root.T if root.shape[1] == 1 else rows @ np.linalg.inv(root).T

    def _whiten(self, rows: np.ndarray) -> np.ndarray:
        """In the rows' own metric, shrunk a little towards the typical cluster's."""
        rows = self._by_scale(rows)
        if self.state.prior.scale.shape[1] == 1:
            return rows / np.sqrt((np.vecdot(rows.T, rows.T) + 1) / len(rows))
        covariance = rows.T @ rows / len(rows)
        ridge = np.diag(1 / len(rows) + 1e-12 * np.diag(covariance))
        return rows @ np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T

    def _cut(self, clusters: list[int], cut: Cut, metric: Metric) -> None:
        sampler, whiteners = self.sampler, self.state.components.whiteners
        for k in clusters:
            members = np.flatnonzero(self.labels == k)
            if len(members) < 3:
                continue
            rows = self._rows(members)
            pieces = cut(self.rng, metric(rows - rows.mean(axis=0)))
            added = pieces.max()
            if sampler.size + added <= self.room:
                self.labels[members] = np.where(pieces > 0, sampler.size + pieces - 1, k)
                whiteners[sampler.size : sampler.size + added] = whiteners[k]
                sampler.size += added
        self._recount()
        if cut in (cuts.densest_spot, cuts.farthest_row):
            self._loosen_prior()

    def _loosen_prior(self) -> None:
        """Let the prior learn of a cluster unlike the others, before a sweep can dissolve it."""
        settings = self.state.prior.settings
        if not np.isnan(settings["dof_log_mean"][0]):
            settings["excess_dof"] = np.minimum(settings["excess_dof"], 1.0)
        for _ in range(12):
            self.sampler.draw_components(self.stream, adaptation=0.2)

    def _cut_all(self, cut: Cut, metric: Metric) -> None:
        self._cut(list(range(self.sampler.size)), cut, metric)
        self._merge_while_better()

    def _gains(self) -> np.ndarray:
        """What merging each pair would add to the log posterior of the partition, V apart.

        Among many clusters, only near neighbours are scored: each pair costs a factorisation.
        """
        size = self.sampler.size
        wanted = np.ones((size, size), bool)
        if size > 4 * _NEIGHBORS:
            distances = squareform(pdist(self._by_scale(self.state.clusters.centers[:size])))
            wanted = distances <= np.partition(distances, _NEIGHBORS)[:, _NEIGHBORS, None]
        gains = np.where(np.tril(wanted | wanted.T, -1), 0.0, -np.inf)
        merge_gains(self.sampler.pinned, self.stream, self.law.discount, gains)
        np.fill_diagonal(gains, -np.inf)
        return gains

    def _merge(self, rank: int) -> int:
        """Merge the pair of that rank, and return the cluster that it becomes."""
        if self.sampler.size < 2:
            return 0
        gains = self._gains()
        rank = min(rank, math.comb(len(gains), 2) - 1)
        a, b = np.unravel_index(np.argsort(-gains, axis=None)[rank], gains.shape)
        self.labels[self.labels == a] = b
        self._recount()
        return int(b)

    def _recut(self, rank: int, cut: Cut) -> None:
        self._cut([self._merge(rank)], cut, self._whiten)

    def _merge_while_better(self, forced_only: bool = False) -> None:
        """Merge disjoint pairs, with sweeps in between, until none gains and the rest fit."""
        sampler, log_v = self.sampler, self.law.log_v
        sweeps = self.sweeps // 2
        while sampler.size > (self.most if forced_only else 1):
            self._relax(sweeps)
            gains, size, sweeps = self._gains(), sampler.size, 2
            targets = np.arange(size, dtype=np.int32)
            while size > 1:
                a, b = np.unravel_index(np.argmax(gains), gains.shape)
                at = min(size, self.most)
                gain = gains[a, b] + (log_v[at - 1] - log_v[at] if at > 1 else 0.0)
                forced = size == sampler.size > self.most
                if not forced and (not gain > 0 or (forced_only and size <= self.most)):
                    break
                targets[a], size = b, size - 1
                gains[[a, b]] = gains[:, [a, b]] = -np.inf
            if size == sampler.size:
                break
            self.labels[:] = targets[self.labels]
            self._recount()

    def _recount(self) -> None:
        rebuild(self.sampler.pinned)
        self.sampler.size = self.sampler.count(compact=True)

    def _sweep(self) -> None:
        self.sampler.relabel(self.stream)
        self.sampler.complete_rows(self.stream)
        self.sampler.size = self.sampler.count(compact=True)

    def _return_to(self, snapshot: _Snapshot) -> None:
        snapshot.restore(self.sampler)
        self._sweep()

    def _relax(self, sweeps: int = 0) -> float:
        """Run Gibbs sampling with no births, and score the mode on the later half of the sweeps."""
        sampler, sweeps, scores = self.sampler, sweeps or self.sweeps, []
        for sweep in range(sweeps):
            sampler.draw_weights(self.stream)
            sampler.draw_components(self.stream, adaptation=0.2)
            scored = sweep >= sweeps // 2 and sampler.size <= self.most
            if scored:
                factor = log_occam_factor(sampler.pinned, sampler.size, self.law.discount)
                factor += self.law.log_v[sampler.size]
            self._sweep()
            if scored:
                scores.append(sampler.log_likelihood + factor)
        return sum(scores) / len(scores) if scores else -math.inf
