"""The workers' half of the feature model: rows and their Z, and the sweep over them.

Z is state, which a lost worker takes with it. But it is a function of an earlier Z and the sweeps
since, so each shard knows the last sweep that it made, and one that is out of step replays them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from ....models.features.builder import modelled_cells
from ....models.features.spec import FeatureSpec
from ...features import draw
from ...features.chain import FeatureChain
from ...features.links import rows
from ...features.links.cells import column_log_likelihoods
from ...features.links.columns import ColumnProposal
from ...features.links.identity import log_likelihood
from ...features.links.intervals import IntervalSampler
from ...features.moves.plan import BLOCK, FIRST, LENGTH, SAMPLE
from ...features.predict.estimate import Estimate
from ...features.sampler import FeatureSampler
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
    shape, proposal
        For a table of intervals: the links' shape, and a change of the columns to be scored.
    """

    previous: int
    key: int
    complemented: np.ndarray
    loadings: np.ndarray
    scales: np.ndarray
    log_frequency: np.ndarray
    report: bool
    checkpoint: bool
    shape: np.ndarray | None = None
    proposal: ColumnProposal | None = None


class FeatureReply(NamedTuple):
    """A shard's sums, the log-likelihood of its observed cells, and bit-packed rows of Z.

    Given a proposal, `cross`, `errors` and each column's `log_likelihood` come twice, on a new
    first axis: without it and with it. So it can be decided with no second round of messages.
    """

    gram: np.ndarray
    cross: np.ndarray
    errors: np.ndarray  # each column's squared residuals, those of its gaps included
    log_likelihood: Any
    sampled: np.ndarray | None
    z: np.ndarray | None


class FeatureShard:
    """`sampled` are the positions of the sample's rows, and `key` is that of the last sweep."""

    def __init__(
        self,
        values: np.ndarray,
        number: int,
        spec: FeatureSpec,
        kept: np.ndarray,
        sampled: list[np.ndarray],
    ) -> None:
        x = modelled_cells(values, kept, spec.links)
        chain = FeatureChain(replace(spec, x=x), MOVES)
        chain.start(np.random.default_rng(), 0, 0)
        self.sampler, self.number, self.sampled = chain.sampler, number, sampled[number]
        self.key: int | None = None
        self.center, self.x = spec.center, x if spec.links else None


def odd_rows(shard: FeatureShard, message: tuple[Estimate, Any, float]) -> np.ndarray:
    """The worst of the unsampled rows that an estimate fits badly, by a test of the given level."""
    (estimate, shape, level), sampler, shard.key = message, shard.sampler, None
    _reshape(sampler, shape)
    estimate.assign(sampler)
    errors = estimate.errors(sampler, sampler.state.z)
    errors[shard.sampled] = 0
    worst = np.argsort(errors)[-_ODD_ROWS:]
    odd = worst[errors[worst] > chdtri(len(estimate.noise), level)]
    return sampler.state.rows(odd) + shard.center if shard.x is None else shard.x[odd]


def _reshape(sampler: FeatureSampler, shape: Any) -> None:
    if isinstance(sampler, IntervalSampler):
        sampler.shape[:] = shape
        sampler.cells = sampler.link.intervals.cells(sampler.shape)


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
        _reshape(shard.sampler, log[0].shape)
        origin.assign(shard.sampler)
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
    plan = features, weights, changes, *rest
    if isinstance(sampler := shard.sampler, IntervalSampler):
        _reshape(sampler, message.shape)
        every_slot = pin(state._replace(counts=full.counts))
        rows.sweep_blocks(every_slot, sampler.cells, plan, 0, len(changes))
    else:
        draw.sweep_blocks(pinned, plan, 0, len(changes))
        draw.after_sweep(pinned, plan)


def _reply(shard: FeatureShard, message: FeatureSweep) -> FeatureReply:
    sampler, state = shard.sampler, shard.sampler.state
    if isinstance(sampler, IntervalSampler):
        cross, errors, score = _latent_sums(sampler, message, shard.number)
    else:
        observed = draw.residual_squares(pin(state))
        errors = draw.residual_squares(pin(state._replace(seen=state.seen[:0])))
        if message.checkpoint:  # fresh sums, against the drift of the updates
            sampler.recount()
        cross = state.cross.copy()
        score = log_likelihood(observed, state.noise, sampler.scales.observed)
    shard.key = message.key
    return FeatureReply(
        state.gram.copy(),
        cross,
        errors,
        score,
        np.packbits(state.z[shard.sampled], axis=1) if message.report else None,
        np.packbits(state.z, axis=1) if message.checkpoint else None,
    )


def _latent_sums(sampler: IntervalSampler, message: FeatureSweep, number: int) -> list[Any]:
    """Draw the latent cells without the proposal and with it. Z's next sweep needs neither."""
    state, proposal, sums = sampler.state, message.proposal, []
    stream = open_stream(np.random.default_rng([message.key, number, 1]))
    assert proposal
    for given, shape in ((state, sampler.shape), (proposal.applied(state), proposal.shape)):
        cells, pinned = (
            sampler.link.intervals.cells(shape),
            pin(given._replace(seen=state.seen[:0])),
        )
        rows.draw_latent(pinned, cells, stream)
        sampler.recount()
        scores = column_log_likelihoods(given, cells) + sampler.constant
        sums.append((state.cross.copy(), draw.residual_squares(pinned), scores))
    return [np.array(each) for each in zip(*sums, strict=True)]
