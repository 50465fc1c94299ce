"""The order of the mixture's moves, on one set of rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...models.core import draw_log_gammas
from ..numerics.pinning import pin
from ..numerics.streams import Stream
from ..numerics.threads import run_blocks
from .families.base import Block, Costs
from .moves.bookkeeping import count_clusters, move_rows, rebuild
from .moves.collapsed import reseat_rows
from .moves.split_merge import split_or_merge
from .moves.sweep import begin_sweep, divide_copies, propose_labels, total_log_likelihood
from .moves.weights import WeightModel, draw_weights
from .state import SPARE, Membership, Product, Scorer, new_scorer

# Statistics are updated by the rows that move, and rebuilt this often against rounding drift.
_REBUILD_EVERY = 500
_NO_WEIGHTS = np.zeros(0)


class Snapshot(NamedTuple):
    """A sampler's parameters, from which a sweep recovers its labels."""

    size: int
    arrays: list[np.ndarray]


class MixtureSampler:
    """Blocked Gibbs sampling of a mixture: `update` given the labels, then `sweep` for new ones.

    Attributes
    ----------
    blocks : list of Block
        One for each family.
    others : list
        Densities that are factors of the sweep, and have no parameters to draw.
    weights : WeightModel or None
        None if the weights are not ours to draw: they are then among the `others`.
    size : int
        The number of components now in use.
    occupied : int
        How many of those held rows when last counted.
    overflowed : bool
        Whether the last sweep wanted more clusters than can be stored.
    """

    def __init__(
        self,
        membership: Membership,
        blocks: Sequence[Block[Any]],
        others: Sequence[Any] = (),
        threads: int = 1,
    ) -> None:
        self.membership, self.blocks, self.others, self.threads = (
            membership,
            blocks,
            others,
            threads,
        )
        self.weights: WeightModel | None = None
        self.size = self.occupied = 1
        self.log_likelihood = math.nan
        self.overflowed = False
        self.counted, self.weighted = len(membership.copies) > 0, len(membership.masses) > 0
        self.latent = any(block.latent for block in blocks)  # as of the last sweep
        self._asks = any(block.asks for block in blocks)
        self.costs = Costs(*np.sum([block.costs for block in blocks], axis=0).tolist())
        self._latent_is_stale = False
        self._sweeps = 0
        self.__setstate__({})
        rebuild(self.product)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"product": None, "scorer": None, "_scorers": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        tallies = tuple(pin(tally) for block in self.blocks for tally in block.tallies)
        self.product = pin(Product(self.membership, tallies))
        self.scorer = self._new_scorer([block.density for block in self.blocks])
        self._scorers = {0: self.scorer}

    def _new_scorer(self, densities: list[Any]) -> Scorer:
        return pin(new_scorer(map(pin, [*densities, *self.others]), len(self.membership.counts)))

    def by_component(self) -> list[np.ndarray]:
        """The very arrays that hold the families' parameters of each component."""
        return [array for block in self.blocks for array in block.arrays()[0]]

    def _arrays(self) -> list[np.ndarray]:
        used = (each[: self.size] for each in [self.membership.log_weights, *self.by_component()])
        return [*used, *(array for block in self.blocks for array in block.arrays()[1])]

    def snapshot(self) -> Snapshot:
        return Snapshot(self.size, [array.copy() for array in self._arrays()])

    def restore(self, snapshot: Snapshot) -> None:
        self.size = snapshot.size
        for target, source in zip(self._arrays(), snapshot.arrays, strict=True):
            target[...] = source

    def count(self, compact: bool) -> int:
        self.occupied = count_clusters(self.product, compact)
        return self.occupied

    def complete_rows(self, rng: np.random.Generator, stream: Stream) -> None:
        """Draw the rows' latent parts, if the labels have been drawn since they were."""
        if self._latent_is_stale:
            for block in self.blocks:
                question = block.ask(rng)
                block.decide(rng, question, block.draw_latent(stream, self.size, question))
                block.finish_latent(rng)
            if self.latent:
                rebuild(self.product)
            self._latent_is_stale = False

    def update(
        self,
        rng: np.random.Generator,
        stream: Stream,
        split_merges: int,
        reseat: bool,
        adaptation: float,
    ) -> None:
        """Move the partition, and then draw everything but the labels.

        The order is the telescoping sampler's (Frühwirth-Schnatter, Malsiner-Walli & Grün 2021):
        the partition, the number of components given it, and the rest given both.
        """
        self.complete_rows(rng, stream)
        if self.weights is not None:
            self.move_partition(rng, stream, split_merges, reseat)
        self.draw_components(rng, stream, adaptation)
        for block in self.blocks:
            block.draw_shared(rng, self.size)

    def move_partition(
        self, rng: np.random.Generator, stream: Stream, split_merges: int, reseat: bool
    ) -> None:
        """And then draw the number of components, and their weights."""
        weights, empty = self.weights, _NO_WEIGHTS
        assert weights is not None
        law = weights.law
        if split_merges:
            split_or_merge(self.product, stream, law.log_v, law.discount, split_merges)
        if reseat and reseat_rows(self.product, stream, law.log_v, law.discount):
            rebuild(self.product)
        if weights.learned:
            counts = self.membership.counts[:-SPARE]
            weights.learn(rng, counts[counts > 0])
        if weights.prior.varies:
            self.size = self.count(compact=True)
            empty = weights.law.draw_empty(rng, self.size)
            room = len(self.membership.counts) - SPARE - self.size
            self.overflowed, empty = len(empty) > room, empty[:room]
        self.draw_weights(stream, empty, weights.law.threshold)

    def draw_weights(
        self, stream: Stream, empty: np.ndarray = _NO_WEIGHTS, least: float = 0.0
    ) -> None:
        assert self.weights is not None
        draw_weights(self.product, stream, self.size, self.weights.law.discount, empty, least)
        self.size += len(empty)

    def draw_components(self, rng: np.random.Generator, stream: Stream, adaptation: float) -> None:
        for block in self.blocks:
            block.draw(rng, stream, self.size, adaptation)
            block.draw_empty(rng, stream, self.size)

    def sweep(self, stream: Stream) -> None:
        """Draw the labels, and record the log-likelihood of the parameters that they are drawn by.

        A sweep that makes more clusters than can be stored is rejected, which is exact for the
        posterior restricted to those that can.
        """
        most = self.size if self.weights is None else len(self.weights.law.log_v) - 1
        if self.size <= most:
            self.relabel(stream)
            return
        membership = self.membership
        labels, shares = membership.labels.copy(), membership.shares.copy()
        self.relabel(stream)
        if self.count(compact=False) > most:
            membership.labels[:], membership.shares[:], self.overflowed = labels, shares, True
            rebuild(self.product)

    def relabel(self, stream: Stream) -> None:
        """A sweep, however many clusters it makes."""
        for block in self.blocks:
            block.begin_sweep(self.size)
        key, tiles = begin_sweep(self.scorer, stream, self.size), len(self.membership.changed)
        self._sweeps += 1
        self.latent = True in [block.latent for block in self.blocks]
        if self.counted:
            divide_copies(self.product, self.scorer, stream, self.size)
        elif self.threads == 1:
            propose_labels(self.product, self.scorer, self.size, key, 0, tiles)
        else:
            run_blocks(lambda first, last: self._propose(key, first, last), tiles, self.threads)
        if self.weighted:
            self.membership.labels[:] = self.membership.proposed
        inexact = self.counted or self.weighted or move_rows(self.product, self.latent)
        if inexact or self._sweeps % _REBUILD_EVERY == 0:
            rebuild(self.product)
        self._latent_is_stale = self.latent or self._asks
        self.log_likelihood = total_log_likelihood(self.product)

    def _propose(self, key: int, first: int, last: int) -> None:
        if first not in self._scorers:
            self._scorers[first] = self._new_scorer([b.density_for_thread() for b in self.blocks])
        propose_labels(self.product, self._scorers[first], self.size, key, first, last)

    def gather_rest(self, rng: np.random.Generator, stream: Stream) -> None:
        """Under an infinite prior, keep the clusters, and one component for all the rest."""
        assert self.weights is not None
        self.size = self.count(compact=True)
        rest = np.full(1, self.weights.law.rest(self.size))
        self.draw_weights(stream, draw_log_gammas(rng, rest))
        for block in self.blocks:
            block.draw_empty(rng, stream, self.size)
