"""The order of the mixture's moves. One `Sampler` is one chain."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...models.core import draw_log_gammas
from ...models.mixture.partitions import PartitionLaw
from ...models.mixture.weights import WeightPrior
from ..numerics.pinning import pin
from ..numerics.streams import Stream
from ..numerics.threads import run_blocks
from .families.gaussian.clusters import count_clusters, move_rows, rebuild
from .families.gaussian.density import new_scratch
from .families.gaussian.latent import draw_latent
from .families.gaussian.parameters import (
    draw_components,
    draw_dof,
    draw_empty_components,
    draw_weights,
)
from .families.gaussian.state import State
from .moves.collapsed import reseat_rows
from .moves.split_merge import split_or_merge
from .moves.sweep import begin_sweep, divide_copies, propose_labels, total_log_likelihood

# Statistics are updated by the rows that move, and rebuilt this often against rounding drift.
_REBUILD_EVERY = 500
_NO_WEIGHTS = np.zeros(0)


class Moves(NamedTuple):
    """The moves on the partition that a round makes besides its sweep."""

    split_merges: int = 0
    reseat: bool = False


@dataclass
class WeightModel:
    """A prior on the weights, at the current values of its parameters.

    `learned` maps the position of each parameter that is ours to draw to its Gamma prior's shape
    and rate.
    """

    prior: type[WeightPrior]
    rows: float
    slots: int
    parameters: list[Any]
    learned: dict[int, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.law: PartitionLaw = self.prior.law(self.rows, self.slots, *self.parameters)

    def learn(self, rng: np.random.Generator, sizes: np.ndarray) -> None:
        """A random walk on each learned parameter's logarithm, with the weights integrated out."""
        for position, (shape, rate) in self.learned.items():
            step = rng.standard_normal() * 2.4 / math.sqrt(shape + len(sizes))
            proposal = list(self.parameters)
            proposal[position] = proposal[position] * math.exp(step)
            law = self.prior.law(self.rows, self.slots, *proposal)
            log_ratio = law.log_probability(sizes) - self.law.log_probability(sizes)
            log_ratio += shape * step - rate * (proposal[position] - self.parameters[position])
            if -rng.standard_exponential() < log_ratio:
                self.parameters, self.law = proposal, law


class Sampler:
    """Blocked Gibbs sampling of a mixture: `update` given the labels, then `sweep` for new ones.

    Attributes
    ----------
    weights : WeightModel or None
        None if the weights are not ours to draw: they are then in the state's offsets.
    size : int
        The number of components now in use.
    occupied : int
        How many of those held rows when last counted.
    overflowed : bool
        Whether the last sweep wanted more clusters than can be stored.
    """

    def __init__(self, state: State, weights: WeightModel | None, threads: int = 1) -> None:
        self.state, self.weights, self.threads = state, weights, threads
        self.size = self.occupied = 1
        self.log_likelihood = math.nan
        self.overflowed = False
        self.counted = len(state.membership.copies) > 0
        self.latent = state.rows.complete < state.rows.size or len(state.membership.precisions) > 0
        self._latent_is_stale = False
        self._sweeps = 0
        self._pin()
        rebuild(self.pinned)

    def _pin(self) -> None:
        self.pinned: State = pin(self.state)
        self._threaded: dict[int, State] = {0: self.pinned}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pinned": None, "_threaded": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self._pin()

    def count(self, compact: bool) -> int:
        self.occupied = count_clusters(self.pinned, compact)
        return self.occupied

    def complete_rows(self, stream: Stream) -> None:
        """Draw the rows' latent parts, if the labels have been drawn since they were."""
        if self._latent_is_stale:
            draw_latent(self.pinned, stream, self.size)
            rebuild(self.pinned)
            self._latent_is_stale = False

    def update(
        self, rng: np.random.Generator, stream: Stream, moves: Moves, adaptation: float = 0.0
    ) -> None:
        """Move the partition, and then draw everything but the labels.

        The order is the telescoping sampler's (Frühwirth-Schnatter, Malsiner-Walli & Grün 2021):
        the partition, the number of components given it, and the rest given both.
        """
        self.complete_rows(stream)
        weights, empty = self.weights, _NO_WEIGHTS
        if weights is not None:
            law = weights.law
            if moves.split_merges:
                split_or_merge(self.pinned, stream, law.log_v, law.discount, moves.split_merges)
            if moves.reseat and reseat_rows(self.pinned, stream, law.log_v, law.discount):
                rebuild(self.pinned)
            if weights.learned:
                counts = self.state.clusters.counts[:-3]
                weights.learn(rng, counts[counts > 0])
            if weights.prior.varies:
                self.size = self.count(compact=True)
                empty = weights.law.draw_empty(rng, self.size)
                room = len(self.state.log_weights) - 3 - self.size
                self.overflowed, empty = len(empty) > room, empty[:room]
            self.draw_weights(stream, empty, weights.law.threshold)
        self.draw_components(stream, adaptation)

    def draw_weights(
        self, stream: Stream, empty: np.ndarray = _NO_WEIGHTS, least: float = 0.0
    ) -> None:
        assert self.weights is not None
        draw_weights(self.pinned, stream, self.size, self.weights.law.discount, empty, least)
        self.size += len(empty)

    def draw_components(self, stream: Stream, adaptation: float = 0.0) -> None:
        draw_dof(self.pinned, stream, self.size, adaptation)
        draw_components(self.pinned, stream, self.size)
        draw_empty_components(self.pinned, stream, self.size)

    def sweep(self, stream: Stream) -> None:
        """Draw the labels, and record the log-likelihood of the parameters that they are drawn by.

        A sweep that makes more clusters than can be stored is rejected, which is exact for the
        posterior restricted to those that can.
        """
        most = self.size if self.weights is None else len(self.weights.law.log_v) - 1
        if self.size <= most:
            self.relabel(stream)
            return
        membership = self.state.membership
        labels, shares = membership.labels.copy(), membership.shares.copy()
        self.relabel(stream)
        if self.count(compact=False) > most:
            membership.labels[:], membership.shares[:], self.overflowed = labels, shares, True
            rebuild(self.pinned)

    def relabel(self, stream: Stream) -> None:
        """A sweep, however many clusters it makes."""
        key, blocks = begin_sweep(self.pinned, stream, self.size), len(self.state.rows.tiles)
        self._sweeps += 1
        if self.counted:
            divide_copies(self.pinned, stream, self.size)
        elif self.threads == 1:
            propose_labels(self.pinned, self.size, key, 0, blocks)
        else:
            run_blocks(lambda first, last: self._propose(key, first, last), blocks, self.threads)
        inexact = self.counted or move_rows(self.pinned, self.latent)
        if inexact or self._sweeps % _REBUILD_EVERY == 0:
            rebuild(self.pinned)
        self._latent_is_stale = self.latent
        self.log_likelihood = total_log_likelihood(self.pinned)

    def _propose(self, key: int, first: int, last: int) -> None:
        if first not in self._threaded:
            scratch = new_scratch(self.state.rows, self.state.components)
            self._threaded[first] = pin(self.state._replace(scratch=scratch))
        propose_labels(self._threaded[first], self.size, key, first, last)

    def gather_rest(self, rng: np.random.Generator, stream: Stream) -> None:
        """Under an infinite prior, keep the clusters, and one component for all the rest."""
        assert self.weights is not None
        self.size = self.count(compact=True)
        self.draw_weights(
            stream, draw_log_gammas(rng, np.full(1, self.weights.law.rest(self.size)))
        )
        draw_empty_components(self.pinned, stream, self.size)
