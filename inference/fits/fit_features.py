"""One call from a table to its latent features."""

import os
import warnings
from typing import Any

import numpy as np

from ...models.features.builder import DEFAULT_SLOTS, latent_features
from ...models.table import read_table, require_memory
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
        does not bind. Cores that no chain needs become threads.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((200, 2)) < 0.3) @ rng.normal(0, 3, (2, 8)) + rng.normal(size=(200, 8))
    >>> fit_features(x, draws=200, random_seed=0, progressbar=False).n_features
    2
    """
    building, sampling = split_options(options, latent_features, ("sampler", "keep_assignments"))
    table = read_table(table)
    slots = building.pop("max_features", None)
    grow = slots is None
    slots = DEFAULT_SLOTS if grow else slots
    while True:
        source = Source(latent_features(table, max_features=slots, **building))
        try:
            can_grow = grow and source.kind == PROCESS and slots < _MOST_SLOTS
            records = _sample(source, sampling, sampler, keep_assignments, can_grow)
            break
        except StopSampling:
            slots *= 4 if slots == DEFAULT_SLOTS else 2

    values = {
        name: np.array([[each.others[name] for each in chain] for chain in records])
        for name in records[0][0].others
    }
    draws = source.untransformed(values)
    fit = FeatureFit.assemble(source, records, draws, values["loglik"], keep_assignments)
    for note in fit.notes:
        if "max_features" in note:
            warnings.warn(note, stacklevel=2)
    if not fit.converged:
        warnings.warn(fit.convergence.message, stacklevel=2)
    return fit


def _sample(
    source: Source, sampling: Sampling, sampler: str, keep_assignments: bool, can_grow: bool
) -> list[list[Record]]:
    model, (rows, columns) = source.model, source.table.values.shape
    cores = sampling.cores or os.cpu_count() or 1
    threads = max(1, cores // sampling.chains)
    # On a small table, sweeps cost less than handling a draw, and its features are less certain.
    sweeps = int(np.clip(400_000 / (rows * (30 + columns)), 1, 8))
    step = FeatureGibbs(model=model, sampler=sampler, sweeps=sweeps, threads=threads)
    step.advise = False
    every = 1 if keep_assignments else kept_every(sampling.draws, rows)
    # Half of the slots are taken to be in use.
    each = source.slots * (12 * columns + rows * (keep_assignments / 2 + 1 / 8 / every)) + 4000
    remedy = "Ask for fewer draws" + (
        ", or leave out keep_assignments." if keep_assignments else "."
    )
    require_memory(sampling.chains * sampling.draws * each, "Storing the draws", remedy)
    z, loadings = step.keys["z"], step.keys["loadings"]
    names = [model.rvs_to_values[rv].name for rv in source.variables]

    def watch(statistics: dict[str, Any]) -> None:
        if can_grow and statistics["n_features"] == source.slots:
            raise StopSampling

    def keep(draw: int, point: Point, statistics: dict[str, Any]) -> Record:
        others = {name: point[name] for name in names} | {"loglik": statistics["loglik"]}
        return record(point[z], point[loadings], draw % every == 0, others)

    return run_chains(model, sampling, keep, step=step, watch=watch)
