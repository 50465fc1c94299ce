"""The feature model over shards: parameters go out, and sufficient statistics come back.

Under a truncated prior, rows are independent given the frequencies and loadings of all the slots.
Those of the empty slots are drawn too, so any slot can fill or empty and no cell is frozen. Gaps
are drawn on the workers, and the driver's moves condition on them. So are the latent cells of a
table of intervals.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....models.features.laws import LAWS
from ....models.features.spec import FeatureSpec
from ....models.spec import tensors
from ...chain import Chain
from ...draws import Draw
from ...features import draw
from ...features.chain import FeatureChain
from ...features.links.columns import ColumnMoves
from ...features.links.intervals import IntervalSampler
from ...features.predict.estimate import Estimate
from ...features.records import kept_every, record, watched
from ...features.state import new_state
from ...numerics.pinning import pin
from ...numerics.streams import draw_seed
from ...results.notes import Note
from .feature_shards import (
    MOVES,
    FeatureReply,
    FeatureShard,
    FeatureSweep,
    odd_rows,
    replay,
    sweep_shard,
)
from .shards import Shards

CHECKPOINT = 50  # sweeps between the driver's copies of Z
_SEARCHES = 3  # the most: of the sample, and then with the rows that it left unexplained
PLAIN_OVER_SHARDS = Note(
    "A Dask collection is fitted by the plain model, with no factors and no varying intensity.",
    "model",
)


def refuse_over_shards(spec: FeatureSpec, sampler: str, keep_assignments: bool) -> None:
    """Name the first option that cannot go with a Dask collection."""
    inexact, prior = "cannot be exact over shards", spec.z.prior
    if keep_assignments:
        raise ValueError(
            "keep_assignments cannot go with a Dask collection, whose Z stays on the workers. "
            "Use the fit's probabilities."
        )
    if spec.flexible:
        name = "factors" if spec.flexible.intensity == 0 else "intensity"
        raise ValueError(
            f"{name} cannot go with a Dask collection, which is fitted by the plain model. Leave "
            "it out, or fit a sample of the rows here."
        )
    if sampler not in ("auto", "uncollapsed"):
        raise ValueError(f'sampler={sampler!r} {inexact}. Use "auto" or "uncollapsed".')
    if type(prior) not in LAWS.values() or not prior.truncated:
        raise ValueError(
            f'prior="{getattr(prior, "name", prior)}" {inexact}, as it couples all the rows. '
            'Use prior="beta-bernoulli" or "stick-breaking".'
        )
    for name, part in {"alpha": spec.z, "noise_sd": spec.noise, "loading_sd": spec}.items():
        if tensors(part):
            raise ValueError(
                f"A .dist() for {name} {inexact}, as NUTS would see only a sample of the rows. "
                "Give a number, or leave it to be learned."
            )


class ShardedFeatureChain(Chain):
    """The whole table's sums, beside a `local` chain of the sample, whose parameters it moves.

    `z` is that of the sample's rows, and is brought up to date only for a whole record.
    """

    default_tune = FeatureChain.default_tune

    def __init__(self, spec: FeatureSpec, shards: Shards) -> None:
        self.rows, self.shards = int(shards.sizes.sum()), shards
        self.sample, self.spec = spec, replace(spec, z=replace(spec.z, rows=self.rows))
        kept = shards.sample.modelled
        self.held = shards.hold(FeatureShard, replace(spec, x=None), kept, shards.sampled)

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        self.local, origin = self._search()
        state = self.local.sampler.state
        self.prior = self.local.sampler.prior.over(self.rows)
        # Its one row stands for Z, and shows which columns a move has complemented.
        sums = new_state(np.zeros((1, len(state.noise))), state.z.shape[1], bool(state.counts[-1]))
        sums.counts[:] = state.counts * self.rows // len(state.x)
        self.sums = sums._replace(loadings=state.loadings, spread=state.spread, noise=state.noise)
        self.scales = self.local.sampler.scales._replace(observed=0 * state.noise + self.rows)
        self.origins: list[Any] = [origin] * len(self.held)
        self.log: list[FeatureSweep] = []
        self.key, self.errors, self.columns = -1, np.empty(0), None
        if isinstance(sampler := self.local.sampler, IntervalSampler):
            self.shape, link = sampler.shape, sampler.link
            self.columns = ColumnMoves(link.links, link.x, self.scales, self.rows)

    def _search(self) -> tuple[FeatureChain, Estimate]:
        """Search the sample, joined by the workers' rows that fit too badly for chance."""
        x, found = self.sample.x, -1
        for _ in range(_SEARCHES):
            local = FeatureChain(
                replace(self.sample, x=x, z=replace(self.sample.z, rows=len(x))), "uncollapsed"
            )
            local.start(self.rng, self.tune, 1)
            found, before = local.advance()["n_features"], found
            state = local.sampler.state
            estimate = Estimate(
                state.loadings.copy(), state.noise.copy(), state.counts[:-1] / len(x)
            )
            message = estimate, local.write().get("link_shape", ()), 0.01 / self.rows
            odd = np.concatenate(self.shards.map(odd_rows, self.held, message))
            if not (self.tune and len(odd) and found > before):
                break
            x = np.r_[x, odd]
        return local, estimate

    def advance(self) -> dict[str, Any]:
        """Make the moves that need only the sums, and then sweep every shard."""
        sums, prior, stream = self.sums, self.prior, self.stream
        if self.iteration:
            draw.draw_from_sums(pin(sums), pin(self.scales), self.errors, stream)
            draw.move_columns(pin(sums), pin(MOVES), prior.numbers, stream)
            prior.draw(sums.counts, self.rng, stream)
        previous, self.key, kept = self.key, draw_seed(stream), self.iteration - self.tune
        parameters = (
            sums.loadings.copy(),
            self.scales.values.copy(),
            prior.log_frequencies(sums.counts, self.rng),
        )
        report = kept >= 0 and kept % kept_every(self.draws, len(self.sample.x)) == 0
        checkpoint = len(self.log) + 1 == CHECKPOINT
        message = FeatureSweep(
            previous, self.key, np.flatnonzero(sums.z[0]), *parameters, report, checkpoint
        )
        if self.columns:  # it must not depend on Z, which is about to change, so it takes all slots
            given, slots = (
                (sums, self.scales, self.shape),
                np.arange(prior.slots + bool(sums.counts[-1])),
            )
            stretching = not len(self.shape) or self.iteration % 3 == 0
            proposal = self.columns.propose(*given, slots, stretching, self.rng)
            message = message._replace(shape=self.shape.copy(), proposal=proposal)
        self.log.append(message)
        *parts, sampled, z = zip(*self._send(), strict=True)
        sums.gram[:], cross, self.errors, score = (np.sum(each, axis=0) for each in parts)
        if self.columns:
            taken = self.columns.decide(*given, proposal, score[1] - score[0], self.rng)
            cross, self.errors, score = (
                np.where(taken, x[1], x[0]) for x in (cross, self.errors, score)
            )
        sums.cross[:] = cross
        sums.counts[:-1], sums.z[:] = sums.gram.diagonal()[:-1], 0
        if checkpoint:
            self.origins, self.log = list(z), []
        if report:
            self.z = np.unpackbits(np.concatenate(sampled), axis=1, count=prior.slots)
        return {"loglik": np.sum(score), "whole": report}

    def _send(self) -> list[FeatureReply]:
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

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        sums = self.sums
        return watched(self.spec, statistics["loglik"], sums.counts[:-1], sums.loadings[:-1])

    def record(self, statistics: dict[str, Any]) -> Draw:
        values = self.local.write() | self.prior.write() | {"z": self.z}
        return record(self.spec, values, **statistics, counts=self.sums.counts[:-1])
