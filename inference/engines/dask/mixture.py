"""The mixture's sweep over shards: parameters go out, and sufficient statistics come back.

Labels are drawn afresh from the parameters in every sweep, so a shard that is rebuilt loses
nothing. Its old labels only save work: statistics are updated by the rows that move.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from ....models.data.resolution import Spreading
from ...mixture.families.gaussian.clusters import add_clusters
from ...mixture.families.gaussian.state import Clusters, State, new_prior, new_state
from ...mixture.rows import arrange_rows
from ...mixture.sampler import Sampler
from ...numerics.streams import Stream, draw_seed, open_stream
from ...steps.graph import Point
from ...steps.mixture import MixtureGibbs
from ...steps.mixture_chain import MixtureChain
from .shards import Shards


class _Parameters(NamedTuple):
    means: np.ndarray
    whiteners: np.ndarray
    log_weights: np.ndarray
    tails: float
    seed: int


class _Statistics(NamedTuple):
    clusters: Clusters
    log_likelihood: float
    log_less_precision: float  # Σ (log u - u) over Student-t rows


class _Shard(NamedTuple):
    sampler: Sampler
    number: int


def _make_shard(
    values: np.ndarray, number: int, spreading: Spreading, origin: np.ndarray, shape: dict[str, Any]
) -> _Shard:
    rows, _ = arrange_rows(spreading.apply(values, number), origin)
    prior = new_prior(len(origin), shape["dense"])
    state = new_state(rows, prior, shape["slots"], student=shape["student"])
    return _Shard(Sampler(state, None), number)


def _sweep(shard: _Shard, message: _Parameters) -> _Statistics:
    sampler, state, size = shard.sampler, shard.sampler.state, len(message.means)
    state.components.means[:size] = message.means
    state.components.whiteners[:size] = message.whiteners
    state.log_weights[:size], state.components.tails[0] = message.log_weights, message.tails
    rng = np.random.default_rng([message.seed, shard.number])
    sampler.size, stream = size, open_stream(rng)
    sampler.relabel(stream)
    sampler.complete_rows(stream)
    clusters = Clusters(*(array[:size].copy() for array in state.clusters))
    precisions = state.membership.precisions
    return _Statistics(clusters, sampler.log_likelihood, np.sum(np.log(precisions) - precisions))


class _ShardedSampler(Sampler):
    """A sampler whose own rows, the driver's sample, serve only the search."""

    def __init__(self, state: State, shards: Shards, held: list[Any]) -> None:
        super().__init__(state, None)
        self.shards, self.held, self.latent = shards, held, False

    def relabel(self, stream: Stream) -> None:
        state, size = self.state, self.size
        components = state.components
        message = _Parameters(
            components.means[:size].copy(),
            components.whiteners[:size].copy(),
            state.log_weights[:size].copy(),
            components.tails[0],
            draw_seed(stream),
        )
        replies = self.shards.map(_sweep, self.held, message)
        for array in state.clusters:
            array[:] = 0.0
        for reply in replies:
            add_clusters(self.pinned, reply.clusters)
        self.log_likelihood = sum(reply.log_likelihood for reply in replies)
        self._log_less_precision = sum(reply.log_less_precision for reply in replies)

    def complete_rows(self, stream: Stream) -> None:
        """The workers have drawn the rows' scales. Draw the tails given those, by a random walk."""
        settings, tails = self.state.prior.settings[0], self.state.components.tails
        if math.isnan(settings["tails_shape"]):
            return
        rng, rows = np.random.default_rng(draw_seed(stream)), self.shards.sizes.sum()

        def log_density(nu: float) -> float:
            of_row = nu / 2 * math.log(nu / 2) - math.lgamma(nu / 2)
            prior = settings["tails_shape"] * math.log(nu) - settings["tails_rate"] * nu
            return rows * of_row + nu / 2 * self._log_less_precision + prior

        for step in rng.normal(0, 3 / math.sqrt(rows), 10):
            proposal = tails[0] * math.exp(step)
            if -rng.standard_exponential() < log_density(proposal) - log_density(tails[0]):
                tails[0] = proposal


class ShardedMixtureGibbs(MixtureGibbs):
    """`MixtureGibbs` on the model of a sample, with the likelihood of every shard in its place."""

    def __init__(self, model: pm.Model, shards: Shards) -> None:
        super().__init__(model=model, rounds=1, split_merges=0, reseats=0)
        prior = self.layout.weight_prior
        if prior is not None and prior.infinite:
            raise ValueError(
                f"weights={prior.__name__} cannot be exact over shards, as it needs labels that a "
                'lost worker would take with it. Use weights="mfm", or give components.'
            )
        self.shards, self.spreading = shards, model.spreading  # type: ignore[attr-defined]
        self._held: list[Any] = []

    def start_chain(self, point: Point) -> MixtureChain:
        chain = super().start_chain(point)
        if not self._held:
            shape = {"dense": self.layout.covariance.dense, "student": self.layout.student}
            arguments = self.spreading, chain.data.origin, shape | {"slots": chain.slots}
            self._held = self.shards.hold(_make_shard, *arguments)
        chain.sampler = _ShardedSampler(chain.state, self.shards, self._held)
        chain.total = int(self.shards.sizes.sum())
        return chain
