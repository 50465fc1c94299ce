"""The workers' half of the feature model: rows and their Z, and the sweep over them.

Z is state, which a lost worker takes with it. But it is a function of an earlier Z and the sweeps
since, so each shard knows the last sweep that it made, and one that is out of step replays them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...features import draw
from ...features.estimate import Estimate
from ...features.moves.plan import BLOCK, SAMPLE
from ...features.moves.scales import Scales
from ...features.state import State, new_state
from ...numerics.pinning import pin


class Sweep(NamedTuple):
    """What the driver sends out.

    Attributes
    ----------
    previous, key : int
        The keys of the last sweep and of this one. A key also seeds its sweep.
    complemented : ndarray
        The slots whose columns of Z the driver has complemented since the last sweep.
    features, weights : ndarray
        Those of a `Plan` over all the slots.
    report, checkpoint : bool
        Whether to send back Z for the rows of the driver's sample, and for all the rows.
    """

    previous: int
    key: int
    complemented: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    features: np.ndarray
    weights: np.ndarray
    report: bool
    checkpoint: bool


class Reply(NamedTuple):
    """A shard's sums, the log-likelihood of its observed cells, and bit-packed rows of Z."""

    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray
    log_likelihood: float
    sampled: np.ndarray | None
    z: np.ndarray | None


@dataclass
class Shard:
    """`sampled` are the positions of the sample's rows, and `key` is that of the last sweep."""

    state: State
    scales: Scales
    number: int
    sampled: np.ndarray
    key: int | None = None


def make_shard(
    values: np.ndarray,
    number: int,
    columns: np.ndarray,
    center: np.ndarray | None,
    scales: Scales,
    sampled: list[np.ndarray],
) -> Shard:
    """`columns` are the modelled ones, and `center` is None if the model has no offset."""
    x = values.take(columns, axis=1)
    x -= 0.0 if center is None else center
    scales = scales._replace(observed=np.sum(~np.isnan(x), axis=0).astype(float))
    state = new_state(x, len(scales.of_slot) - 1, center is not None)
    return Shard(state, scales, number, sampled[number])


def sweep_shard(shard: Shard, message: Sweep) -> Reply | None:
    """Make a sweep, or return None if the shard has not just made the one before it."""
    if shard.key != message.previous:
        return None
    shard.key = None
    _sweep(shard, message)
    return _reply(shard, message)


def replay(shard: Shard, origin: Estimate | np.ndarray, log: list[Sweep]) -> Reply:
    """Whatever the shard holds, go back to a chain's start or a checkpoint, and sweep from it."""
    state, shard.key = shard.state, None
    if len(state.seen):
        state.x[~state.seen] = 0.0
    if isinstance(origin, Estimate):
        origin.assign(state)
    else:
        state.z[:] = np.unpackbits(origin, axis=1, count=state.z.shape[1])
    draw.recount(pin(state), pin(shard.scales))
    for message in log:
        _sweep(shard, message)
    return _reply(shard, log[-1])


def _sweep(shard: Shard, message: Sweep) -> None:
    state, pinned = shard.state, pin(shard.state)
    for slot in message.complemented:
        state.z[:, slot] ^= 1
        for sums in (state.gram, state.gram.T, state.cross):
            sums[slot] = sums[-1] - sums[slot]
    state.loadings[:], state.noise[:] = message.loadings, message.noise
    (rows, slots), columns = state.z.shape, len(state.noise)
    changes = np.zeros((-(-rows // BLOCK), slots + 2, slots + 1 + columns))
    key = int(np.random.default_rng([message.key, shard.number]).integers(2**53))
    # Arrays may arrive read-only, for which the kernel would be compiled again.
    plan = message.features.copy(), message.weights.copy(), changes, key, SAMPLE
    draw.sweep_blocks(pinned, plan, 0, len(changes))
    draw.after_sweep(pinned, plan)


def _reply(shard: Shard, message: Sweep) -> Reply:
    state, variances = shard.state, message.noise**2
    deviance = shard.scales.observed @ np.log(2 * math.pi * variances)
    deviance += np.sum(draw.residual_squares(pin(state)) / variances)
    if message.checkpoint:  # fresh sums, against the drift of the updates
        draw.recount(pin(state), pin(shard.scales))
    shard.key = message.key
    return Reply(
        state.gram.copy(),
        state.cross.copy(),
        state.squares.copy(),
        -0.5 * deviance,
        np.packbits(state.z[shard.sampled], axis=1) if message.report else None,
        np.packbits(state.z, axis=1) if message.checkpoint else None,
    )
