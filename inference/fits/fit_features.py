"""One call from a table to its latent features."""

import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ...models.features.builder import DEFAULT_SLOTS, latent_features
from ...models.table import Table, read_table, require_memory
from ..cluster.features import ShardedFeatureGibbs
from ..cluster.fits import ClusterFeatureFit
from ..cluster.shards import Shards, is_distributed
from ..kernels.features.prior import PROCESS
from ..steps.features import FeatureGibbs
from ..steps.graph import Point
from .feature_draws import Record, Source, kept_every, record
from .features import FeatureFit
from .sampling import Sampling, StopSampling, run_chains, split_options

_MOST_SLOTS = 1024


def fit_features(
    table: Any, *, sampler: str = "auto", keep_assignments: bool = False, **options: Any
) -> FeatureFit:
    """Find how many binary features a table has, which rows hold each, and what each adds.

    Parameters
    ----------
    table : array or frame
        One row an observation. NaN means missing.
    sampler : {"auto", "collapsed", "uncollapsed"}
        How the rows are swept: see `FeatureGibbs`.
    keep_assignments : bool
        Whether to keep every draw of Z, aligned, as `idata.posterior["assignments"]`.
    **options
        Those of `latent_features`, and `draws`, `tune`, `chains`, `cores`, `random_seed`,
        `progressbar` and `mp_ctx` as in `pm.sample`. Left alone, `max_features` grows until it
        does not bind. Cores that no chain needs become threads. `client`, a
        `dask.distributed.Client`, runs the chains on its workers; or, if the table is a Dask
        collection, leaves its rows there. The prior is then a truncation, by default
        "beta-bernoulli" with room to spare for the features of a sample of the rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((200, 2)) < 0.3) @ rng.normal(0, 3, (2, 8)) + rng.normal(size=(200, 8))
    >>> fit_features(x, draws=200, random_seed=0, progressbar=False).n_features
    2
    """
    building, sampling = split_options(options, latent_features, ("sampler", "keep_assignments"))
    slots, shards = building.pop("max_features", None), None
    if is_distributed(table):
        _refuse_over_shards(sampler, keep_assignments)
        shards, sampling = Shards(table, sampling.client), replace(sampling, client=None, cores=1)
        building.setdefault("prior", "beta-bernoulli")
        slots = _truncation(shards.sample, building, sampling) if slots is None else slots
    rows = read_table(table) if shards is None else shards.sample
    grow = slots is None
    slots = DEFAULT_SLOTS if grow else slots
    while True:
        source = Source(latent_features(rows, max_features=slots, **building))
        if shards is not None:
            source.rows = int(shards.sizes.sum())
        try:
            can_grow = grow and source.kind == PROCESS and slots < _MOST_SLOTS
            records = _sample(source, sampling, sampler, keep_assignments, can_grow, shards)
            break
        except StopSampling:
            slots *= 4 if slots == DEFAULT_SLOTS else 2

    values = {
        name: np.array([[each.others[name] for each in chain] for chain in records])
        for name in records[0][0].others
    }
    draws = source.untransformed(values)
    fit = FeatureFit.assemble(source, records, draws, values["loglik"], keep_assignments)
    if shards is not None:
        fit.idata.attrs["thali_notes"] = json.dumps([*fit.notes, shards.note()])
    for note in fit.notes:
        if "max_features" in note:
            warnings.warn(note, stacklevel=2)
    if not fit.converged:
        warnings.warn(fit.convergence.message, stacklevel=2)
    return fit if shards is None else ClusterFeatureFit.of(fit, table)


def _refuse_over_shards(sampler: str, keep_assignments: bool) -> None:
    if keep_assignments:
        raise ValueError(
            "keep_assignments cannot go with a Dask collection, whose Z stays on the workers. "
            "Use the fit's probabilities."
        )
    if sampler not in ("auto", "uncollapsed"):
        raise ValueError(
            f'sampler={sampler!r} cannot be exact over shards. Use "auto" or "uncollapsed".'
        )


def _truncation(sample: Table, building: dict[str, Any], sampling: Sampling) -> int:
    """Slots for the features that the search finds in a sample, and half as many again or more."""
    once = replace(sampling, draws=1, tune=1, chains=1, progressbar=False)
    # These hyperpriors would bring in NUTS, and are refused later.
    options = {name: each for name, each in building.items() if not isinstance(each, Variable)}
    options["prior"], slots = "ibp", DEFAULT_SLOTS
    while True:
        model = latent_features(sample, max_features=slots, **options)
        step = FeatureGibbs(model=model)
        step.advise = False
        [[found]] = run_chains(model, once, lambda _, __, stats: stats["n_features"], step=step)
        if found < slots or slots >= _MOST_SLOTS:
            return int(found + max(8, found // 2))
        slots *= 4 if slots == DEFAULT_SLOTS else 2


def _sample(
    source: Source,
    sampling: Sampling,
    sampler: str,
    keep_assignments: bool,
    can_grow: bool,
    shards: Shards | None,
) -> list[list[Record]]:
    model, (rows, columns), slots = source.model, source.table.values.shape, source.slots
    every = 1 if keep_assignments else kept_every(sampling.draws, rows)
    if shards is None:
        # On a small table, sweeps cost less than handling a draw, and features are less certain.
        sweeps = int(np.clip(400_000 / (rows * (30 + columns)), 1, 8))
        threads = sampling.threads(rows * columns)
        step = FeatureGibbs(model=model, sampler=sampler, sweeps=sweeps, threads=threads)
    else:
        step = ShardedFeatureGibbs(model, shards, source.relation.kept, every)
    step.advise = False
    # Half of the slots are taken to be in use.
    each = slots * (12 * columns + rows * (keep_assignments / 2 + 1 / 8 / every)) + 4000
    remedy = "Ask for fewer draws" + (
        ", or leave out keep_assignments." if keep_assignments else "."
    )
    require_memory(sampling.chains * sampling.draws * each, "Storing the draws", remedy)
    z, loadings = step.keys["z"], step.keys["loadings"]
    names = [model.rvs_to_values[rv].name for rv in source.variables]

    def watch(statistics: dict[str, Any]) -> None:
        if can_grow and statistics["n_features"] == slots:
            raise StopSampling

    def keep(draw: int, point: Point, statistics: dict[str, Any]) -> Record:
        others = {name: point[name] for name in names} | {"loglik": statistics["loglik"]}
        if "counts" not in statistics:
            return record(point[z], point[loadings], draw % every == 0, others)
        # A slot may have holders on the cluster and none in the sample.
        occupied = statistics["counts"].nonzero()[0]
        packed = None if draw % every else np.packbits(point[z].T[occupied], axis=1)
        return Record(statistics["counts"][occupied], point[loadings][occupied], packed, others)

    return run_chains(model, sampling, keep, step=step, watch=watch)
