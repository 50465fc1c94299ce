"""One call from a table to its latent features."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..models.features.builder import DEFAULT_SLOTS, feature_spec, for_shared_noise, require_kinds
from ..models.features.laws import IBP, LAWS, FeaturePrior
from ..models.features.links import Links
from ..models.features.spec import FeatureSpec
from ..models.memory import require_memory
from ..models.spec import tensors
from .engines.dask.features import ShardedFeatureChain, refuse_over_shards
from .engines.fitting import deliver, open_table, with_room
from .engines.local import run_chains
from .engines.options import Sampling
from .features.chain import FeatureChain
from .features.records import kept_every
from .results.feature_groups import make_groups
from .results.features import FeatureFit
from .steps.features import FeatureGibbs
from .steps.with_nuts import ChainWithNuts

_MOST_SLOTS = 864


def fit_features(
    table: Any,
    *,
    prior: str | FeaturePrior | None = None,
    max_features: int | None = None,
    offset: bool = True,
    noise: str = "per-column",
    alpha: Any = None,
    noise_sd: Any = None,
    loading_sd: Any = None,
    columns: Any = None,
    resolution: Any = None,
    sampler: str = "auto",
    keep_assignments: bool = False,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    mp_ctx: Any = None,
    client: Any = None,
    target_accept: float | None = None,
) -> FeatureFit:
    """Find how many binary features a table has, which rows hold each, and what each adds.

    Parameters
    ----------
    table : array or frame
        One row an observation. NaN means missing.
    prior, max_features, offset, noise, alpha, noise_sd, loading_sd, columns, resolution
        As in `latent_features`. Left alone, `max_features` grows until it does not bind. The
        default prior is "ibp", or for a Dask collection "beta-bernoulli" with room to spare.
    sampler : {"auto", "collapsed", "uncollapsed"}
        How the rows are swept: see `FeatureGibbs`.
    keep_assignments : bool
        Whether to keep every draw of Z, aligned, as `idata.posterior["assignments"]`.
    draws, tune, chains, cores, random_seed, progressbar, mp_ctx, target_accept
        As in `pm.sample`. Cores that no chain needs become threads.
    client : dask.distributed.Client, optional
        Runs the chains on its workers; or, if the table is a Dask collection, leaves it there.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((200, 2)) < 0.3) @ rng.normal(0, 3, (2, 8)) + rng.normal(size=(200, 8))
    >>> fit_features(x, draws=200, random_seed=0, progressbar=False).n_features
    2
    """
    sampling = Sampling(
        draws, tune, chains, cores, random_seed, progressbar, mp_ctx, client, target_accept
    )
    require_kinds(columns)
    opened = open_table(table, sampling, None, columns, resolution)
    if alike := for_shared_noise(opened[0], noise, columns):
        opened = open_table(table, sampling, None, alike, resolution)
    rows, shards, sampling = opened
    if prior is None:
        prior = "beta-bernoulli" if shards else "ibp"
    options = offset, noise, alpha, noise_sd, loading_sd, shards.extremes if shards else None
    describe = lambda slots: feature_spec(rows, prior, slots, *options)  # noqa: E731
    if shards:
        refuse_over_shards(describe(1), sampler, keep_assignments)
        max_features = _truncation(describe, sampling) if max_features is None else max_features
    sampling, threads = sampling.share_cores(rows.values.size)
    length, width = rows.values.shape
    every = 1 if keep_assignments else kept_every(draws, length)
    # On a small table, sweeps cost less than handling a draw, and features are less certain.
    sweeps = int(np.clip(400_000 / (length * (30 + width)), 1, 8))
    if (links := Links.of(rows)) and not links.exact:
        width = len(links.by_column)
        sweeps = 1 + (length * width <= (5000 if links.size else 20_000))  # shapes are dear
    how: dict[str, Any] = {"sampler": sampler, "sweeps": sweeps, "threads": threads}

    def run(slots: int, may_grow: bool) -> Callable[[], FeatureFit]:
        spec = describe(slots)
        # Half of the slots are taken to be in use.
        each = slots * (12 * width + length * (keep_assignments / 2 + 1 / 8 / every)) + 4000
        remedy = f"Ask for fewer draws{', or leave out keep_assignments' * keep_assignments}."
        require_memory(chains * draws * each, "Storing the draws", remedy)
        chain: Any
        own: Any  # the part of it that is ours
        others: list[str] = []
        if shards:
            chain = own = ShardedFeatureChain(spec, shards)
        elif tensors(spec) or type(spec.z.prior) not in LAWS.values():
            step = FeatureGibbs(model=(model := spec.build(rows)), **how)
            own, step.advise = step.chain, False
            others = [rv.name for rv in model.free_RVs if model.rvs_to_values[rv] not in step.vars]
            chain = ChainWithNuts(model, step, target_accept) if others else own
        else:
            chain = own = FeatureChain(spec, **how)
        own.every, own.may_grow = every, may_grow and slots < _MOST_SLOTS
        records, notes = run_chains(chain, sampling)

        def assemble() -> FeatureFit:
            groups, more = make_groups(own.spec, rows, records, every, keep_assignments, others)
            return FeatureFit.from_groups(rows, groups, notes + more, spec)

        return assemble

    return deliver(with_room(run, max_features, DEFAULT_SLOTS), shards, sampling)


def _truncation(describe: Callable[[int], FeatureSpec], sampling: Sampling) -> int:
    """Slots for the features that the search finds in a sample, and half as many again or more."""

    def count(slots: int, _: bool) -> int:
        spec = describe(slots)
        chain = FeatureChain(replace(spec, z=replace(spec.z, prior=IBP())))
        chain.may_grow = slots < _MOST_SLOTS
        once = replace(sampling, draws=1, tune=1, chains=1, progressbar=False)
        [[draw]] = run_chains(chain, once)[0]
        return len(draw[0]["counts"])

    found = with_room(count, None, DEFAULT_SLOTS)
    return found + max(8, found // 2)
