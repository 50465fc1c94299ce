"""One call from a table to its latent features."""

from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ..models.data.table import Table
from ..models.features.builder import DEFAULT_SLOTS, latent_features
from .engines.dask.features import ShardedFeatureGibbs
from .engines.dask.shards import is_distributed
from .engines.sampling import Sampling, split_options, with_room
from .features.prior import PROCESS
from .fitting import deliver, open_table
from .results.feature_groups import make_groups
from .results.feature_records import Recorded, kept_every, record_features, require_room
from .results.feature_source import Source
from .results.features import FeatureFit
from .steps.features import FeatureGibbs

_MOST_SLOTS = 864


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
    cap = building.pop("max_features", None)
    if is_distributed(table):
        _refuse_over_shards(sampler, keep_assignments)
    rows, shards, sampling = open_table(table, sampling)
    if shards is not None:
        building.setdefault("prior", "beta-bernoulli")
        cap = _truncation(rows, building, sampling) if cap is None else cap
    sampling, threads = sampling.share_cores(rows.values.size)
    length, columns = rows.values.shape
    every = 1 if keep_assignments else kept_every(sampling.draws, length)
    # On a small table, sweeps cost less than handling a draw, and features are less certain.
    sweeps = int(np.clip(400_000 / (length * (30 + columns)), 1, 8))

    def run(slots: int, may_grow: bool) -> tuple[Source, Recorded]:
        source = Source(latent_features(rows, max_features=slots, **building))
        require_room(source, sampling, every, keep_assignments)
        if shards is None:
            step = FeatureGibbs(model=source.model, sampler=sampler, sweeps=sweeps, threads=threads)
        else:
            source.rows = int(shards.sizes.sum())
            step = ShardedFeatureGibbs(source.model, shards, source.relation.kept, every)
        may_grow = may_grow and source.kind == PROCESS and slots < _MOST_SLOTS
        return source, record_features(source, step, sampling, every, may_grow)

    source, recorded = with_room(run, cap, DEFAULT_SLOTS)
    fit = FeatureFit.from_groups(rows, *make_groups(source, recorded, keep_assignments))
    return deliver(fit, shards, "max_features")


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
    options["prior"] = "ibp"

    def count(slots: int, _: bool) -> int:
        source = Source(latent_features(sample, max_features=slots, **options))
        step = FeatureGibbs(model=source.model)
        found = record_features(source, step, once, every=1, may_grow=slots < _MOST_SLOTS)
        return int(np.count_nonzero(found.counts))

    found = with_room(count, None, DEFAULT_SLOTS)
    return found + max(8, found // 2)
