"""The mixture's sweep over shards: parameters go out, and sufficient statistics come back.

Labels are drawn afresh from the parameters in every sweep, so a shard that is rebuilt loses
nothing. Its old labels only save work: statistics are updated by the rows that move.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....models.mixture.spec import MixtureSpec
from ...mixture.chain import MixtureChain, MixtureOptions
from ...mixture.moves.bookkeeping import absorb, rebuild
from ...mixture.moves.split_merge import merge_gains
from ...mixture.moves.sweep import row_log_likelihoods
from ...mixture.moves.weights import WeightModel
from ...mixture.sampler import MixtureSampler, Snapshot
from ...mixture.search import relax
from ...mixture.state import UNION
from ...mixture.table import LaidOut
from ...numerics.streams import Stream, draw_seed, open_stream
from .shards import Shards

_WORST = 100  # rows of each shard, among which clusters that the sample lacks are sought
_BIRTHS = 12  # at a time


class _Sweep(NamedTuple):
    """What the driver sends out."""

    parameters: Snapshot
    seed: int
    questions: list[Any]  # one for each family
    born: np.ndarray | None = None  # (n, 3): a shard, one of its rows, and its new cluster
    decided: Snapshot | None = None  # the parameters once the questions have been answered


@dataclass
class _Shard:
    sampler: MixtureSampler
    number: int
    order: np.ndarray  # the partition's row in each place
    seed: int = -1  # of the sweep whose questions it has just answered


def _make_shard(values: np.ndarray, number: int, kernels: Any, slots: int) -> _Shard:
    table = LaidOut(kernels, values)
    return _Shard(MixtureSampler(*table.start(slots)), number, table.order)


def _relabel(shard: _Shard, message: _Sweep) -> list[Any]:
    sampler = shard.sampler
    sampler.restore(message.parameters)
    stream = open_stream(np.random.default_rng([message.seed, shard.number]))
    sampler.relabel(stream)
    pairs = zip(sampler.blocks, message.questions, strict=True)
    return [block.draw_latent(stream, sampler.size, question) for block, question in pairs]


def _sweep(shard: _Shard, message: _Sweep) -> tuple[float, list[Any], list[np.ndarray]]:
    """The log-likelihood, the answers, and the clusters' counts and sums.

    If there are questions, the sums are right only when it is sent again, `decided`.
    """
    sampler, resumed = shard.sampler, message.decided is not None and shard.seed == message.seed
    shard.seed, size = -1, message.parameters.size
    answers = [] if resumed else _relabel(shard, message)
    if message.decided is None and any(each is not None for each in message.questions):
        shard.seed = message.seed
        return sampler.log_likelihood, answers, [sampler.membership.counts[:size].copy()]
    sampler.restore(message.decided or message.parameters)
    for block in sampler.blocks:
        block.finish_latent(np.random.default_rng([message.seed, shard.number, 1]))
    if message.born is not None:
        _, rows, clusters = message.born[message.born[:, 0] == shard.number].T
        sampler.membership.labels[shard.order.argsort()[rows]] = clusters
        size = message.born[:, 2].max() + 1
    if sampler.latent or message.born is not None:
        rebuild(sampler.product)
    return sampler.log_likelihood, answers, [each[:size].copy() for each in _sums(sampler)]


def _sums(sampler: MixtureSampler) -> list[np.ndarray]:
    return [sampler.membership.counts, *(each for b in sampler.blocks for each in b.sums())]


def _worst_rows(shard: _Shard, message: _Sweep) -> np.ndarray:
    """For each: its log-likelihood, shard and row, and its coordinates in a cluster's metric."""
    sampler, shard.seed = shard.sampler, -1
    _relabel(shard, message)
    each = np.empty(len(sampler.membership.labels))
    row_log_likelihoods(sampler.product, sampler.scorer, sampler.size, each)
    rows = np.argsort(each[: sampler.membership.size])[:_WORST]
    points = [block.by_scale(block.coordinates(rows)) for block in sampler.blocks]
    return np.column_stack(
        [each[rows], np.full(len(rows), shard.number), shard.order[rows], *points]
    )


class _ShardedSampler(MixtureSampler):
    """A sampler whose own rows, the driver's sample, are never swept."""

    shards: Shards
    held: list[Any]
    _open: _Sweep | None = None  # a sweep whose questions await a decision

    def message(self, stream: Stream) -> _Sweep:
        rng = np.random.default_rng(seed := draw_seed(stream))
        return _Sweep(self.snapshot(), seed, [block.ask(rng) for block in self.blocks])

    def relabel(self, stream: Stream, born: np.ndarray | None = None) -> None:
        self._send(self.message(stream)._replace(born=born))

    def complete_rows(self, rng: np.random.Generator, stream: Stream) -> None:
        if (message := self._open) is not None:
            for i, block in enumerate(self.blocks):
                if (question := message.questions[i]) is not None:
                    block.decide(rng, question, sum(each[i] for each in self._answers))
            self._send(message._replace(decided=self.snapshot()))

    def _send(self, message: _Sweep) -> None:
        terms, self._answers, replies = zip(
            *self.shards.map(_sweep, self.held, message), strict=True
        )
        self.log_likelihood, own = sum(terms), _sums(self)
        for array in own:
            array[:] = 0.0
        self._open = message if len(replies[0]) == 1 else None
        for sums in replies:
            for k in np.flatnonzero(sums[0]):
                for target, source in zip(own, sums, strict=False):
                    target[UNION] = source[k]
                if self._open is None:
                    absorb(self.product, int(k), UNION)
                else:
                    own[0][k], own[0][UNION] = own[0][k] + sums[0][k], 0.0


class ShardedMixtureChain(MixtureChain):
    """The chain of a sample's Spec, with the likelihood of every shard in place of its own."""

    sampler: _ShardedSampler

    def __init__(self, shards: Shards, spec: MixtureSpec, options: MixtureOptions) -> None:
        if spec.infinite:
            raise ValueError(
                f"weights={spec.weights.prior.__name__} cannot be exact over shards, as it needs "
                'labels that a lost worker would take with it. Use weights="mfm", or components.'
            )
        super().__init__(spec, replace(options, rounds=1, split_merges=0, reseats=0))
        arguments = self.table.kernels, spec.slots + _BIRTHS
        self.shards, self.held = shards, shards.hold(_make_shard, *arguments)

    @property
    def total(self) -> int:
        return int(self.shards.sizes.sum())

    def new_sampler(self, slots: int, others: list[Any]) -> MixtureSampler:
        sampler = _ShardedSampler(*self.table.start(slots + _BIRTHS))
        sampler.shards, sampler.held = self.shards, self.held
        return sampler

    def find_mode(self, weights: WeightModel) -> None:
        """Search the sample, and then offer clusters to the rows that it explains worst."""
        super().find_mode(weights)
        sampler, best = self.sampler, -np.inf
        for attempt in range(6 if self.spec.slots > 1 else 0):
            start = sampler.snapshot()
            if attempt == 0:
                best, found = self._settle(None), sampler.snapshot()
                sampler.restore(start)
            size, born = sampler.size, self._births()
            score = self._settle(born)
            if not score > best:
                break
            best, found = score, sampler.snapshot()
            if sampler.size > size:
                self.shards.notable.update(map(tuple, born[:, :2].tolist()))
            else:
                break
        if self.spec.slots > 1:
            sampler.restore(found)

    def _births(self) -> np.ndarray:
        """Groups of the worst rows, each led by the worst that is left."""
        sampler = self.sampler
        rows = np.concatenate(self.shards.map(_worst_rows, self.held, sampler.message(self.stream)))
        rows = rows[np.argsort(rows[:, 0])[:_WORST]]
        born: list[np.ndarray] = []
        while len(rows) and len(born) < _BIRTHS:
            # Two rows of one cluster are about 2D apart, squared.
            near = np.sum((rows[:, 3:] - rows[0, 3:]) ** 2, axis=1) < 4 * rows.shape[1]
            born.append(np.c_[rows[near, 1:3], np.full(near.sum(), sampler.size + len(born))])
            rows = rows[~near]
        return np.concatenate(born).astype(int)

    def _settle(self, born: np.ndarray | None) -> float:
        """Sweep, give those rows their clusters, merge while that gains, and score the mode."""
        sampler, rng, stream = self.sampler, self.rng, self.stream
        assert sampler.weights is not None
        sampler.relabel(stream, born)
        sampler.complete_rows(rng, stream)
        for array in sampler.by_component():
            array[sampler.size :] = array[0]
        law = sampler.weights.law
        most = int(np.flatnonzero(np.isfinite(law.log_v))[-1])
        while (size := sampler.count(compact=True)) > 1:
            sampler.size, gains = size, np.where(np.tri(size, k=-1), 0.0, -np.inf)
            for _ in range(3):
                sampler.draw_components(rng, stream, adaptation=0.2)
            merge_gains(sampler.product, stream, law.discount, gains)
            np.fill_diagonal(gains, -np.inf)
            if size <= most and gains.max() + law.log_v[size - 1] - law.log_v[size] < 0:
                break
            absorb(sampler.product, *divmod(int(gains.argmax()), size)[::-1])
        sampler.size = size
        return relax(sampler, 6, rng, stream)
