"""Run a mixture's chains, and keep of each draw only the slots in use."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import softmax

from ...models.memory import require_memory
from ..diagnostics.convergence import FEWEST_DRAWS
from ..engines.sampling import CapReachedError, Sampling, run_chains
from ..steps.graph import Point, value_name
from ..steps.mixture import MixtureGibbs
from ..steps.values import untransform
from .mixture_reading import Reading, Slots, read_slots, varies


class _Draw(NamedTuple):
    """The slots in use of one draw, as the point holds them."""

    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    held: np.ndarray
    numbers: list[float]  # the log-likelihood, whether the cap bound, and the scalar variables


class _Thinning:
    """Keep every draw, or fewer where their covariances would take over 256 MB.

    The interval is a power of two, so whatever one chain kept early holds what the last one wants.
    """

    def __init__(self, sampling: Sampling, entries: int) -> None:
        self.every, self.draws = 1, sampling.draws
        self.bytes_a_component = 8 * sampling.chains * sampling.draws * entries
        self.make_room(1)

    def make_room(self, components: int) -> None:
        size = components * self.bytes_a_component
        while size / self.every > 2**28 and self.draws >= 2 * self.every * FEWEST_DRAWS:
            self.every *= 2
        remedy = 'Use covariance="diagonal", fewer columns or fewer chains.'
        require_memory(2 * size / self.every, "Storing the draws' covariances", remedy)


def record_mixture(
    model: pm.Model, step: MixtureGibbs, sampling: Sampling, may_grow: bool
) -> Reading:
    """Sample a `gaussian_mixture`. If it `may_grow`, stop as soon as its cap binds."""
    op = model["x"].owner.op
    thinning = _Thinning(sampling, op.columns * (op.columns if op.covariance.dense else 1))
    scalars = [rv for rv in model.free_RVs if rv.ndim == 0]
    keys = [value_name(model, rv) for rv in scalars]
    weights = value_name(model, model["weights"]) if "weights" in model else ""
    factors = value_name(model, model["factors"])

    def keep(draw: int, point: Point, statistics: dict[str, Any]) -> _Draw | None:
        used = statistics["n_components"]
        if draw == 0:
            thinning.make_room(used)
        if draw % thinning.every:
            return None
        return _Draw(
            np.array(point.get(weights, ())[:used]),
            point["means"][:used].copy(),
            point[factors][:used].copy(),
            statistics["held"][:used],
            [statistics["loglik"], statistics["capped"], *(float(point[key]) for key in keys)],
        )

    def watch(statistics: dict[str, Any]) -> None:
        if may_grow and statistics["capped"]:
            raise CapReachedError

    chains = run_chains(model, sampling, keep, step=step, watch=watch)
    # The chains of a cluster each had their own copy of the rule.
    thinning.make_room(max(len(chain[0].means) for chain in chains if chain[0] is not None))
    kept = [draw for chain in chains for draw in chain[:: thinning.every] if draw is not None]
    numbers = np.array([draw.numbers for draw in kept]).T.reshape(2 + len(keys), len(chains), -1)
    (loglik, capped, *values), dims = numbers, ("chain", "draw")
    return read_slots(
        model,
        _untransformed_slots(model["x"], kept, loglik.shape),
        untransform(model, scalars, dict(zip(keys, values, strict=True))),
        xr.Dataset({"loglik": (dims, loglik), "capped": (dims, capped)}),
    )


def _untransformed_slots(likelihood: Any, kept: list[_Draw], shape: tuple[int, ...]) -> Slots:
    if varies(likelihood):
        weights = np.exp(np.concatenate([draw.log_weights for draw in kept]))
    else:
        logs = np.array([draw.log_weights for draw in kept])
        weights = softmax(np.c_[logs, -logs.sum(axis=1)], axis=1).ravel()
    factors, diagonal = (
        np.concatenate([draw.factors for draw in kept]),
        likelihood.owner.op.diagonal,
    )
    factors[:, diagonal] = np.exp(factors[:, diagonal])
    return Slots(
        sizes=np.reshape([len(draw.means) for draw in kept], shape),
        weights=weights,
        means=np.concatenate([draw.means for draw in kept]),
        factors=factors,
        held=np.concatenate([draw.held for draw in kept]),
    )
