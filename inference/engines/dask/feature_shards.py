"""The workers' half of the feature model: rows and their Z, and the sweep over them.

Z is state, which a lost worker takes with it. But it is a function of an earlier Z and the sweeps
since, so each shard knows the last sweep that it made, and one that is out of step replays them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ....models.features.spec import FeatureSpec
from ...features import draw
from ...features.chain import FeatureChain
from ...features.links.identity import log_likelihood
from ...features.moves.plan import BLOCK, FIRST, LENGTH, SAMPLE
from ...features.predict.estimate import Estimate
from ...numerics.pinning import pin
from ...numerics.streams import open_stream

MOVES = draw.FeatureMoves(pair_flips=True, complement=0.5)
_ODD_ROWS = 200  # the most that a shard sends


class FeatureSweep(NamedTuple):
    """What the driver sends out. Nothing in it is laid out for a processor.

    Attributes
    ----------
    previous, key : int
        The keys of the last sweep and of this one. A key also seeds its sweep.
    complemented : ndarray
        The slots whose columns of Z the driver has complemented since the last sweep.
    report, checkpoint : bool
        Whether to send back Z for the rows of the driver's sample, and for all the rows.
    """

    previous: int
    key: int
    complemented: np.ndarray
    loadings: np.ndarray
    scales: np.ndarray
    log_frequency: np.ndarray
    report: bool
    checkpoint: bool


class FeatureReply(NamedTuple):
    """A shard's sums, the log-likelihood of its observed cells, and bit-packed rows of Z."""

    gram: np.ndarray
    cross: np.ndarray
    errors: np.ndarray  # each column's squared residuals, those of its gaps included
    log_likelihood: float
    sampled: np.ndarray | None
    z: np.ndarray | None


class FeatureShard:
    """`sampled` are the positions of the sample's rows, and `key` is that of the last sweep."""

    def __init__(
        self, values: np.ndarray, number: int, spec: FeatureSpec, sampled: list[np.ndarray]
    ) -> None:
        chain = FeatureChain(replace(spec, x=values.take(spec.relation.kept, axis=1)), MOVES)
        chain.start(np.random.default_rng(), 0, 0)
        self.sampler, self.number, self.sampled = chain.sampler, number, sampled[number]
        self.key: int | None = None


def odd_rows(shard: FeatureShard, message: tuple[Estimate, float]) -> np.ndarray:
    """The worst of the unsampled rows that an estimate fits badly, by a test of the given level."""
    (estimate, level), state, shard.key = message, shard.sampler.state, None
    estimate.assign(state)
    errors = estimate.errors(state, state.z)
    errors[shard.sampled] = 0
    worst = np.argsort(errors)[-_ODD_ROWS:]
    return state.rows(worst[errors[worst] > chdtri(len(state.noise), level)])


def sweep_shard(shard: FeatureShard, message: FeatureSweep) -> FeatureReply | None:
    """Make a sweep, or return None if the shard has not just made the one before it."""
    if shard.key != message.previous:
        return None
    shard.key = None
    _sweep(shard, message)
    return _reply(shard, message)


def replay(
    shard: FeatureShard, origin: Estimate | np.ndarray, log: list[FeatureSweep]
) -> FeatureReply:
    """Whatever the shard holds, go back to a chain's start or a checkpoint, and sweep from it."""
    state, shard.key = shard.sampler.state, None
    if len(state.seen):
        state.x[~state.seen] = 0.0
    if isinstance(origin, Estimate):
        origin.assign(state)
    else:
        state.z[:] = np.unpackbits(origin, axis=1, count=state.z.shape[1])
    shard.sampler.recount()
    for message in log:
        _sweep(shard, message)
    return _reply(shard, log[-1])


def _sweep(shard: FeatureShard, message: FeatureSweep) -> None:
    """Plan for one row that holds every slot, given the frequencies, and then freeze nothing."""
    state, scales, pinned = shard.sampler.state, shard.sampler.scales, pin(shard.sampler.state)
    for slot in message.complemented:
        state.z[:, slot] ^= 1
        for sums in (state.gram, state.gram.T, state.cross):
            sums[slot] = sums[-1] - sums[slot]
    state.loadings[:], scales.values[:] = message.loadings, message.scales
    prior = shard.sampler.prior.numbers._replace(keeps_frequencies=True)
    prior.log_frequency[:] = message.log_frequency
    full = state._replace(z=np.ones_like(state.z[:1]), counts=np.ones_like(state.counts))
    stream = open_stream(np.random.default_rng([message.key, shard.number]))
    features, weights, one, *rest = draw.before_sweep(
        pin(full), pin(scales), pin(MOVES), prior, SAMPLE, stream
    )
    features[:, [FIRST, LENGTH]] = 0
    changes = one.repeat(-(-len(state.z) // BLOCK), axis=0)
    draw.sweep_blocks(pinned, plan := (features, weights, changes, *rest), 0, len(changes))
    draw.after_sweep(pinned, plan)


def _reply(shard: FeatureShard, message: FeatureSweep) -> FeatureReply:
    state, scales = shard.sampler.state, shard.sampler.scales
    observed = draw.residual_squares(pin(state))
    errors = draw.residual_squares(pin(state._replace(seen=state.seen[:0])))
    if message.checkpoint:  # fresh sums, against the drift of the updates
        shard.sampler.recount()
    shard.key = message.key
    return FeatureReply(
        state.gram.copy(),
        state.cross.copy(),
        errors,
        log_likelihood(observed, state.noise, scales.observed),
        np.packbits(state.z[shard.sampled], axis=1) if message.report else None,
        np.packbits(state.z, axis=1) if message.checkpoint else None,
    )
