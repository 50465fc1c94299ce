"""From a table to a mixture fit, in one call."""

import contextlib
import functools
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import softmax

from ...models.mixture.builder import choose_weights, gaussian_mixture
from ...models.mixture.draws import MixtureDraws
from ...models.mixture.resolution import resolve
from ...models.table import read_table, require_memory
from ..cluster.fits import ClusterMixtureFit
from ..cluster.mixture import ShardedMixtureGibbs
from ..cluster.shards import Shards, is_distributed
from ..diagnostics.convergence import FEWEST_DRAWS
from ..diagnostics.partitions import Loss
from ..steps.graph import Point, evaluate, value_name
from ..steps.mixture import MixtureGibbs
from .mixture import MixtureFit
from .reading import Reading, cap_notes, number_of_components, varies
from .sampling import Sampling, StopSampling, run_chains, split_options


def fit_mixture(
    table: Any, components: int | None = None, *, loss: str = "vi", **options: Any
) -> MixtureFit:
    """Find the clusters of a table, and how many there are.

    Parameters
    ----------
    table : array or frame
        Rows x columns of numbers; NaN is a missing cell. One dimension means one column.
    components : int, optional
        The number of components. By default it is inferred.
    loss : "vi" or "binder"
        What `labels` minimises in expectation: the variation of information, or Binder's loss.
    **options
        Those of `gaussian_mixture`; and `draws` (1000), `tune` (200), `chains` (4), `cores`,
        `random_seed`, `progressbar` and `mp_ctx`, as for `pm.sample`. Cores that no chain needs
        become threads. `client`, a `dask.distributed.Client`, runs the chains on its workers; or,
        if the table is a Dask collection, leaves its rows there.

    Warns
    -----
    UserWarning
        If the chains have not converged, or a `max_components` that was given binds.

    Examples
    --------
    >>> import numpy as np, thali
    >>> rows = np.random.default_rng(0).normal(size=(200, 2)) + [[0], [8]] * 100
    >>> thali.fit_mixture(rows, random_seed=0, progressbar=False).n_clusters
    2
    """
    of_model, sampling = split_options(options, gaussian_mixture, own=["loss"])
    Loss(loss)
    counts, cap, shards = of_model.pop("counts", None), of_model.get("max_components"), None
    slots = choose_weights(components, of_model.get("weights"), cap)[1]
    if is_distributed(table):
        if counts is not None:
            raise ValueError("counts cannot go with a Dask collection. Fit the short table here.")
        shards, sampling = Shards(table, sampling.client), replace(sampling, client=None, cores=1)
    rows = read_table(table, counts) if shards is None else shards.sample
    while True:
        model = gaussian_mixture(rows, components, **of_model)
        if shards is None:
            step = MixtureGibbs(
                model=model, repeat=True, threads=sampling.threads(rows.values.size)
            )
        else:
            spreading = resolve(rows, of_model.get("resolution")).spreading
            step = ShardedMixtureGibbs(model, shards, spreading)
        with contextlib.suppress(StopSampling):
            reading = _sample(model, step, sampling, grow=cap is None)
            break
        of_model["max_components"] = slots = 3 * slots
    notes = [*reading.notes, *([] if shards is None else [shards.note()])]
    fit = MixtureFit.assemble(
        *reading[:4], loss=loss, random_seed=sampling.random_seed, notes=notes
    )
    for message in [*reading.notes, *([] if fit.converged else [fit.convergence.message])]:
        warnings.warn(message, stacklevel=2)
    return fit if shards is None else ClusterMixtureFit.of(fit, table)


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


def _sample(model: pm.Model, step: MixtureGibbs, sampling: Sampling, grow: bool) -> Reading:
    """Run the chains, storing only the slots in use. If `grow`, stop as soon as the cap binds."""
    likelihood, table = model["x"], model.table  # type: ignore[attr-defined]
    covariance, columns = likelihood.owner.op.covariance, table.values.shape[1]
    thinning = _Thinning(sampling, columns * (columns if covariance.dense else 1))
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
        if grow and statistics["capped"]:
            raise StopSampling

    if sampling.cores != 1 and sampling.chains > 1:
        _load_kernels()
    chains = run_chains(model, sampling, keep, step=step, watch=watch)
    # The chains of a cluster each had their own copy of the rule.
    thinning.make_room(max(len(chain[0].means) for chain in chains if chain[0] is not None))
    kept = [draw for chain in chains for draw in chain[:: thinning.every] if draw is not None]
    numbers = np.array([draw.numbers for draw in kept]).T.reshape(2 + len(keys), len(chains), -1)
    values = {
        rv.name: _untransform(model, rv, each)
        for rv, each in zip(scalars, numbers[2:], strict=True)
    }
    draws = _assemble(likelihood, kept, numbers.shape[1:], values.get("tails"))
    statistics = xr.Dataset({"loglik": (("chain", "draw"), numbers[0])})
    values |= number_of_components(likelihood, draws)
    return Reading(table, draws, values, statistics, cap_notes(numbers[1].mean()))


@functools.cache
def _load_kernels() -> None:
    """Compile or load the kernels here, so that forked chains need not each do it."""
    model = gaussian_mixture(np.log(np.arange(1.0, 13.0)))
    step = MixtureGibbs(model=model, rounds=1, split_merges=1, reseats=1, rng=0)
    step.setup_chain(step.rng, 1, 1)
    step.step(model.initial_point())


def _untransform(model: pm.Model, rv: Any, values: np.ndarray) -> np.ndarray:
    transform = model.rvs_to_transforms[rv]
    return (
        values
        if transform is None
        else evaluate(transform.backward(pt.constant(values), *rv.owner.inputs))
    )


def _assemble(
    likelihood: Any, kept: list[_Draw], shape: tuple[int, ...], tails: Any
) -> MixtureDraws:
    op, fixed = likelihood.owner.op, not varies(likelihood)
    sizes = np.array([len(draw.means) for draw in kept])
    if fixed:
        logs = np.array([draw.log_weights for draw in kept])
        weights = softmax(np.c_[logs, -logs.sum(axis=1)], axis=1).ravel()
    else:
        weights = np.exp(np.concatenate([draw.log_weights for draw in kept]))
    factors = np.concatenate([draw.factors for draw in kept])
    factors[:, op.diagonal] = np.exp(factors[:, op.diagonal])
    if tails is None:
        tails = np.full(shape, evaluate(op.dist_params(likelihood.owner)[3]).item())
    return MixtureDraws(
        sizes=sizes.reshape(shape),
        weights=weights,
        means=np.concatenate([draw.means for draw in kept]),
        factors=np.repeat(factors, sizes, axis=0) if op.covariance.shared else factors,
        held=np.concatenate([draw.held for draw in kept]),
        tails=tails,
        covariance=op.covariance,
        fixed=fixed,
    )
