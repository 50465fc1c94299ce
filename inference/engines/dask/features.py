"""The feature model over shards: parameters go out, and sufficient statistics come back.

Under a truncated prior, rows are independent given the frequencies and loadings of all the slots.
Those of the empty slots are drawn too, so any slot can fill or empty and no cell is frozen. Gaps
are drawn on the workers, and the driver's moves condition on them.
"""

from typing import Any, ClassVar

import numpy as np
import pymc as pm

from ....models.core import draw_log_gammas
from ...features import draw
from ...features.draw import Moves
from ...features.estimate import Estimate
from ...features.moves.plan import FIRST, LENGTH, SAMPLE
from ...features.prior import PROCESS, STICKS, Prior
from ...features.sampler import Sampler, draw_prior
from ...features.state import new_state
from ...numerics.pinning import pin
from ...numerics.streams import Stream, draw_seed
from ...steps.features import FeatureGibbs
from ...steps.graph import Point
from .feature_shards import Reply, Sweep, make_shard, replay, sweep_shard
from .shards import Shards

CHECKPOINT = 50  # sweeps between the driver's copies of Z
_MOVES = Moves(pair_flips=True, complement=0.5)


class _Chain:
    """The whole table's sums, beside a sampler of the sample, whose parameters it shares."""

    def __init__(self, sampler: Sampler, shards: Shards, held: list[Any]) -> None:
        self.sampler, self.shards, self.held = sampler, shards, held
        self.rows, state = int(shards.sizes.sum()), sampler.state
        # Its one row stands for Z, and shows which columns a move has complemented.
        sums = new_state(np.zeros((1, len(state.noise))), state.z.shape[1], bool(state.counts[-1]))
        sums.counts[-1] *= self.rows
        self.sums = sums._replace(loadings=state.loadings, spread=state.spread, noise=state.noise)
        start = Estimate(
            state.loadings.copy(), state.noise.copy(), state.counts[:-1] / len(state.x)
        )
        self.origins: list[Any] = [start] * len(held)
        self.log: list[Sweep] = []
        self.key = -1

    def draw_parameters(self, rng: np.random.Generator, stream: Stream) -> None:
        """Make the moves that need only the sums."""
        sampler, sums = self.sampler, pin(self.sums)
        scales = sampler.scales._replace(observed=np.full(len(self.sums.noise), float(self.rows)))
        prior = sampler.prior._replace(rows=self.rows)
        draw.move_columns(sums, pin(_MOVES), prior, stream)
        draw.draw_parameters(sums, pin(scales), False, stream)
        sampler.prior = draw_prior(prior, self.sums.counts, sampler.alpha_prior, rng, stream)

    def sweep(
        self, counts: np.ndarray, report: bool, rng: np.random.Generator, stream: Stream
    ) -> float:
        """Sweep every shard, with frequencies drawn given `counts`. Returns the log-likelihood."""
        sums, previous, self.key = self.sums, self.key, draw_seed(stream)
        complemented = np.flatnonzero(sums.z[0])
        plan = self._plan(_log_frequencies(self.sampler.prior, counts[:-1], rng), stream)
        parameters = sums.loadings.copy(), sums.noise.copy(), *plan
        checkpoint = len(self.log) + 1 == CHECKPOINT
        self.log.append(Sweep(previous, self.key, complemented, *parameters, report, checkpoint))
        replies = self._send()
        if checkpoint:
            self.origins, self.log = [reply.z for reply in replies], []
        for name in ("gram", "cross", "squares"):
            getattr(sums, name)[:] = sum(getattr(reply, name) for reply in replies)
        sums.counts[:-1], sums.z[:] = sums.gram.diagonal()[:-1], 0
        if report:
            packed = np.concatenate([reply.sampled for reply in replies])
            self.sampler.state.z[:] = np.unpackbits(packed, axis=1, count=sums.z.shape[1])
        return sum(reply.log_likelihood for reply in replies)

    def _plan(self, log_frequency: np.ndarray, stream: Stream) -> tuple[np.ndarray, np.ndarray]:
        """Plan for a row that holds every slot, given the frequencies, and then freeze nothing."""
        sampler = self.sampler
        full = self.sums._replace(z=np.ones_like(self.sums.z), counts=self.sums.counts + 1)
        given = sampler.prior._replace(kind=STICKS, log_frequency=log_frequency)
        arguments = pin(full), pin(sampler.scales), pin(_MOVES), given, SAMPLE, stream
        features, weights, *_ = draw.before_sweep(*arguments)
        features[:, [FIRST, LENGTH]] = 0
        return features, weights

    def _send(self) -> list[Reply]:
        """A shard is out of step if it is new, was rebuilt, or ran a task twice."""
        client = self.shards.client
        replies = self.shards.map(sweep_shard, self.held, self.log[-1])
        again = {
            i: client.submit(replay, self.held[i], self.origins[i], list(self.log), pure=False)
            for i, reply in enumerate(replies)
            if reply is None
        }
        for i, reply in (client.gather(again) if again else {}).items():
            replies[i] = reply
        return replies


def _log_frequencies(prior: Prior, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sticks, or else draws from Beta(m + α/K, N − m + 1) that cannot underflow."""
    if prior.kind == STICKS:
        return prior.log_frequency
    held = draw_log_gammas(rng, counts + prior.alpha / len(counts))
    return -np.logaddexp(0, np.log(rng.standard_gamma(prior.rows - counts + 1)) - held)


class ShardedFeatureGibbs(FeatureGibbs):
    """`FeatureGibbs` on the model of a sample, with the likelihood of every shard in its place.

    The statistic "counts" has each slot's holders in the whole table. The point's Z is that of
    the sample's rows, and is brought up to date only in one kept draw of `every`.
    """

    stats_dtypes_shapes: ClassVar[dict[str, Any]] = FeatureGibbs.stats_dtypes_shapes | {
        "counts": (object, [])
    }

    def __init__(self, model: pm.Model, shards: Shards, columns: np.ndarray, every: int) -> None:
        super().__init__(model=model, sampler="uncollapsed")
        if self.kind == PROCESS:
            raise ValueError(
                'prior="ibp" cannot be exact over shards, as the process couples all the rows. '
                'Use prior="beta-bernoulli" or "stick-breaking".'
            )
        if others := [rv.name for rv in model.free_RVs if model.rvs_to_values[rv] not in self.vars]:
            raise ValueError(
                f"A .dist() for {others[0]} cannot be exact over shards, as NUTS would see only a "
                "sample of the rows. Give a number, or leave it to be learned."
            )
        self.shards, self.columns, self.every = shards, columns, every
        self._held: list[Any] = []

    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        values, statistics = super().advance(point, stream)
        counts = self._whole.sums.counts[:-1].copy()
        return values, statistics | {"counts": counts, "n_features": np.count_nonzero(counts)}

    def _draw(self, sampler: Sampler, stream: Stream) -> float:
        """A chain's first parameters come from the search, and one draw, on the sample."""
        if self.iteration == 0:
            super()._draw(sampler, stream)
            if not self._held:
                center = self.inputs.values.get("center")
                arguments = self.columns, center, sampler.scales, self.shards.sampled
                self._held = self.shards.hold(make_shard, *arguments)
            self._whole, counts = _Chain(sampler, self.shards, self._held), sampler.state.counts
        else:
            self._whole.draw_parameters(self.rng, stream)
            counts = self._whole.sums.counts
        kept = self.iteration - self.tune_steps
        return self._whole.sweep(counts, kept >= 0 and kept % self.every == 0, self.rng, stream)
