"""The warm-up search, by which each chain finds the mode of most mass on its own.

Gibbs sampling cannot cross from one clustering to another, and exact splits rarely succeed on many
rows. Warm-up draws are discarded, so the search is free to be greedy: it starts with too many
clusters, merges, and then tries cuts and merges, keeping those that raise the mass of the mode.
It works on growing samples of the rows, and the last of them is the whole table.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist, squareform

from ..chain import checkpoint
from ..numerics.streams import Stream
from . import cuts
from .moves.bookkeeping import rebuild
from .moves.split_merge import merge_gains
from .moves.weights import WeightModel
from .points import Points
from .sampler import MixtureSampler, Snapshot
from .table import LaidOut

type Cut = Callable[[np.random.Generator, np.ndarray], np.ndarray]
type Metric = Callable[[np.ndarray], np.ndarray]

_OVERFIT = 20  # clusters to start with, beyond any number given
_NEIGHBORS = 8  # of a cluster, with which it may merge
_GROWTH = 10  # of each sample over the last
# With more rows, scores are precise and sweeps dear. The next sample is then far larger.
_MANY_ROWS, _LEAP = 30_000, 5


def search(
    found: Snapshot, weights: WeightModel, table: LaidOut, rng: np.random.Generator, stream: Stream
) -> Snapshot:
    """Parameters in a good mode. Those `found` so far supply only the hyperparameters."""
    length, columns = len(table.values), sum(x.family.dimensions for x in table.kernels)
    # Counted rows are never expanded to many times their own cost.
    limit, size, first = min(table.total, max(length, 20_000)), max(2500, 100 * columns), True
    while True:
        size = limit if 1.5 * size > limit else size
        rows = table.sample(rng, size)
        own = replace(weights, rows=rows.mass, learned={})
        if first:
            stage = _Search(rough := rows.roughly(), own, found, rng, stream)
            stage.start()
            found = stage.sampler.snapshot()
        if not first or rough is not rows:
            stage = _Search(rows, own, found, rng, stream)
            stage.resume()
        found, first = stage.sampler.snapshot(), False
        if size == limit:
            return found
        size *= _GROWTH * (_LEAP if _GROWTH * size > _MANY_ROWS else 1)


def relax(sampler: MixtureSampler, sweeps: int, rng: np.random.Generator, stream: Stream) -> float:
    """Run Gibbs sampling with no births, and score the mode on the later half of the sweeps.

    The score is the log-likelihood of parameters θ, plus log p(θ)/p(θ | clusters). That estimates
    the log mass of the mode, as in Chib's identity, and is fair to clusters that overlap.
    """
    assert sampler.weights is not None
    law, membership, scores = sampler.weights.law, sampler.membership, []
    for sweep in range(sweeps):
        checkpoint()
        sampler.draw_weights(stream)
        sampler.draw_components(rng, stream, adaptation=0.2)
        size, factor = sampler.size, -math.inf
        if sweep >= sweeps // 2 and size < len(law.log_v):
            counts = membership.counts[:size]
            factor = law.log_probability(counts) - counts @ membership.log_weights[:size]
            factor += sum(block.log_occam_factor(size) for block in sampler.blocks)
        sweep_and_compact(sampler, rng, stream)
        if factor > -math.inf:
            scores.append(sampler.log_likelihood + factor)
    return sum(scores) / len(scores) if scores else -math.inf


def sweep_and_compact(sampler: MixtureSampler, rng: np.random.Generator, stream: Stream) -> None:
    sampler.relabel(stream)
    sampler.complete_rows(rng, stream)
    sampler.size = sampler.count(compact=True)


class _Search:
    """The search on one sample of rows."""

    def __init__(
        self,
        table: LaidOut,
        weights: WeightModel,
        found: Snapshot,
        rng: np.random.Generator,
        stream: Stream,
    ) -> None:
        self.rng, self.stream, self.law = rng, stream, weights.law
        self.most = int(np.flatnonzero(np.isfinite(self.law.log_v))[-1])
        self.wanted = 0 if weights.prior.varies else self.most
        self.room = 2 * self.most + _OVERFIT
        self.sampler = MixtureSampler(*table.start(self.room))
        self.sampler.weights, self.blocks = weights, self.sampler.blocks
        self.sampler.restore(found)
        for block in self.blocks:
            block.begin_search(rng)
        self.labels = self.sampler.membership.labels[: table.total]
        self.score = -math.inf
        self.points = Points(self.blocks, table.total, rng)
        low, high = np.quantile(self.points.of(self.points.some), [0.05, 0.95], axis=0)
        self.unit = np.where(high > low, high - low, 1.0)
        self.correlated = any(block.correlated for block in self.blocks)
        columns = sum(block.coordinates(np.zeros(1, int)).size for block in self.blocks)
        self.entries = max(2 * self.sampler.costs.entries - columns, len(self.unit))
        self.band = max(1.0, self.entries / columns)
        self._pace(clusters=1)

    def _pace(self, clusters: int) -> None:
        """Decide how hard to try, from a rough cost of a sweep."""
        rows, band = len(self.labels), self.band
        cost = (rows + 20 * band) * (self.entries + 50) * max(1, clusters / 10)
        # Where sweeps cost next to nothing, so does being thorough.
        self.thorough = cost + 1000 * self.sampler.costs.overhead < 150_000
        self.brief = rows > _MANY_ROWS
        self.sweeps = 24 if self.thorough else 4 if self.brief else 8
        # Trying clusters one by one takes many sweeps, so it is left out where they are dear.
        self.one_by_one = not self.brief and clusters * self.entries * (rows + 30 * band) < 2e8

    def start(self) -> None:
        """Overfit and merge, from scratch, in each metric; then improve on the best."""
        self.sampler.size = 1
        best = blank = self.sampler.snapshot()
        pieces = min(self.wanted + _OVERFIT, len(self.labels) // 3 + 1)
        for metric in [self._standardize, self._whiten] * (2 if self.thorough else 1):
            self.sampler.restore(blank)
            self.labels[:] = 0
            self._cut([0], partial(cuts.k_means, pieces=pieces), metric)
            self._merge_while_better()
            if (score := self._relax()) > self.score:
                best, self.score = self.sampler.snapshot(), score
        self._return_to(best)
        failures = 0
        for _ in range(30):
            failures = 0 if self._improve() else failures + 1
            if failures == (2 if self.thorough else 1):
                break

    def resume(self) -> None:
        """Look for what a smaller sample could not show."""
        sweep_and_compact(self.sampler, self.rng, self.stream)
        self.score = self._relax()
        for _ in range(10):
            if not self._improve():
                break

    def _improve(self) -> bool:
        """Try a round of changes. Return whether one of them gained beyond noise."""
        before, size = self.score, self.sampler.size
        self._pace(size)
        for change in self._changes():
            kept = self.sampler.snapshot()
            change()
            self._merge_while_better(forced_only=True)
            undone = self.brief and not self.wanted and self.sampler.size == kept.size
            if not undone and (score := self._relax()) > self.score:
                self.score = score
            else:
                self._return_to(kept)
        if self.score == before and self.brief:
            return False
        # The best of many noisy scores is too high, so it is measured again.
        self.score = self._relax()
        noise = 3.0 + math.sqrt(self.entries)
        # A cap on storage that binds is about to be raised, or else reported.
        capped = not self.wanted and self.sampler.size == self.most
        return not capped and self.score > before + (0.0 if self.sampler.size > size else noise)

    def _changes(self) -> Iterator[Callable[[], object]]:
        halve = partial(cuts.k_means, pieces=2)
        ways: list[tuple[Cut, Metric]] = [
            (halve, self.points.by_scale),
            (cuts.densest_spot, self._whiten),
            (cuts.flattest_direction, self._whiten),
            (cuts.farthest_row, self._whiten),
            (halve, self._standardize),
        ]
        for cut, metric in ways[: 2 if self.brief else None]:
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

    def _standardize(self, rows: np.ndarray) -> np.ndarray:
        return rows / self.unit

    def _whiten(self, rows: np.ndarray) -> np.ndarray:
        """In the rows' own metric, shrunk a little towards the typical cluster's."""
        rows = self.points.by_scale(rows)
        if not self.correlated:
            return rows / np.sqrt((np.vecdot(rows.T, rows.T) + 1) / len(rows))
        covariance = rows.T @ rows / len(rows)
        ridge = np.diag(1 / len(rows) + 1e-12 * np.diag(covariance))
        return rows @ np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T

    def _cut(self, clusters: list[int], cut: Cut, metric: Metric) -> None:
        sampler = self.sampler
        for k in clusters:
            checkpoint()
            members = np.flatnonzero(self.labels == k)
            if len(members) < 3:
                continue
            rows = self.points.of(members)
            pieces = cut(self.rng, metric(rows - rows.mean(axis=0)))
            added = pieces.max()
            if sampler.size + added <= self.room:
                self.labels[members] = np.where(pieces > 0, sampler.size + pieces - 1, k)
                for array in sampler.by_component():
                    array[sampler.size : sampler.size + added] = array[k]
                sampler.size += added
        self._recount()
        if cut in (cuts.densest_spot, cuts.farthest_row):
            self._loosen_prior()

    def _loosen_prior(self) -> None:
        """Let the prior learn of a cluster unlike the others, before a sweep can dissolve it."""
        for block in self.blocks:
            block.loosen()
        for _ in range(12):
            self.sampler.draw_components(self.rng, self.stream, adaptation=0.2)

    def _cut_all(self, cut: Cut, metric: Metric) -> None:
        self._cut(list(range(self.sampler.size)), cut, metric)
        self._merge_while_better()

    def _centers(self) -> np.ndarray:
        """Roughly: the mean of up to 32 rows of each cluster."""
        order, counts = np.argsort(self.labels), np.bincount(self.labels)
        ranks = counts.cumsum() - counts * (np.arange(32)[:, None] + 0.5) / 32
        return (
            self.points.of(order[ranks.astype(int).ravel()])
            .reshape(32, len(counts), -1)
            .mean(axis=0)
        )

    def _gains(self) -> np.ndarray:
        """What merging each pair would add to the log posterior of the partition, V apart.

        Among many clusters, only near neighbours are scored: each pair costs a factorisation.
        """
        size = self.sampler.size
        wanted = np.ones((size, size), bool)
        if size > 4 * _NEIGHBORS:
            distances = squareform(pdist(self.points.by_scale(self._centers())))
            wanted = distances <= np.partition(distances, _NEIGHBORS)[:, _NEIGHBORS, None]
        gains = np.where(np.tril(wanted | wanted.T, -1), 0.0, -np.inf)
        merge_gains(self.sampler.product, self.stream, self.law.discount, gains)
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
        sweeps = max(self.sweeps // 2, 3)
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
        rebuild(self.sampler.product)
        self.sampler.size = self.sampler.count(compact=True)

    def _return_to(self, snapshot: Snapshot) -> None:
        self.sampler.restore(snapshot)
        sweep_and_compact(self.sampler, self.rng, self.stream)

    def _relax(self, sweeps: int = 0) -> float:
        return relax(self.sampler, sweeps or self.sweeps, self.rng, self.stream)
