"""One call from a table to its latent features."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ..models.data.reading import read_table
from ..models.data.roles import Roles
from ..models.features.builder import (
    DEFAULT_SLOTS,
    are_components,
    feature_spec,
    for_shared_noise,
    require_kinds,
)
from ..models.features.laws import IBP, LAWS, FeaturePrior
from ..models.features.links import Links
from ..models.features.spec import FeatureSpec
from ..models.memory import require_memory
from ..models.options import whole_number
from ..models.spec import tensors
from .draws import spacing_of
from .engines.dask.features import PLAIN_OVER_SHARDS, ShardedFeatureChain, refuse_over_shards
from .engines.dask.shards import is_distributed
from .engines.fitting import deliver, open_table, with_room
from .engines.local import run_chains
from .engines.options import Sampling
from .engines.start import COLD, ColdStart
from .features.chain import FeatureChain
from .features.records import kept_every
from .features.regression.chain import chain_for
from .results.feature_groups import make_groups
from .results.features import FeatureFit
from .results.notes import Note
from .steps.features import FeatureGibbs
from .steps.with_nuts import ChainWithNuts

_COMPONENTS = Note(
    "The columns are uncorrelated, as principal components are, so they were given one noise. "
    'Pass noise="per-column" if they do not share a unit.',
    "model",
)
_MOST_SLOTS = 864
_SPARE_SLOTS = 8  # the fewest that a truncation over shards has beyond the features found


def fit_features(
    table: Any,
    *,
    prior: str | FeaturePrior | None = None,
    max_features: int | None = None,
    offset: bool = True,
    noise: str | None = None,
    alpha: Any = None,
    noise_sd: Any = None,
    loading_sd: Any = None,
    intensity: bool | float | None = None,
    factors: bool | int | None = None,
    columns: Any = None,
    resolution: Any = None,
    predictors: Any = None,
    sampler: str = "auto",
    keep_assignments: bool = False,
    draws: int | Literal["auto"] = "auto",
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    mp_ctx: Any = None,
    client: Any = None,
    target_accept: float | None = None,
    _start: ColdStart = COLD,
) -> FeatureFit:
    """Find how many binary features a table has, which rows hold each, and what each adds.

    Parameters
    ----------
    table : array or frame
        One row an observation. NaN means missing.
    prior, max_features, offset, noise, alpha, noise_sd, loading_sd, columns, resolution
        As in `latent_features`. Left alone, `max_features` grows until it does not bind. The
        default prior is "ibp", or for a Dask collection "beta-bernoulli" with room to spare. The
        default noise is "per-column", or "shared" if the columns are principal components.
    intensity : bool or float, optional
        Whether a held feature's strength may vary from row to row, by an amount that is learned.
        A number fixes its standard deviation.
    factors : bool or int, optional
        Whether continuous factors may take up correlated noise, their number learned. A number
        fixes it. Both are on by default, except in the textbook model (`offset=False,
        noise="shared"`) and for a Dask collection.
    predictors : name or list of names, optional
        Columns of numbers or labels, with no gaps, that the others' means are regressed on. The
        features are then what they leave. See `FeatureFit.coefficients`.
    sampler : {"auto", "collapsed", "uncollapsed"}
        How the rows are swept: see `FeatureGibbs`.
    keep_assignments : bool
        Whether to keep every draw of Z, aligned, as `idata.posterior["assignments"]`.
    draws, tune
        As in `fit_mixture`, but warm-up has at most 300 draws.
    chains, cores, random_seed, progressbar, mp_ctx, target_accept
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
    arguments = dict(locals())
    sampling = Sampling(
        draws, tune, chains, cores, random_seed, progressbar, mp_ctx, client, target_accept
    )
    require_kinds(columns)
    if max_features is not None:
        whole_number("max_features", max_features)
    require_room = partial(_require_room, sampling, keep_assignments)
    if not is_distributed(table) and len(shape := getattr(table, "shape", ())) == 2:
        require_room(shape, max_features or DEFAULT_SLOTS)  # reading a wide table takes long
    roles = Roles(predictors=predictors)
    if roles and is_distributed(table):
        raise ValueError("predictors cannot go with a Dask collection. Fit a table in memory.")

    def read(kinds: Any) -> Any:
        given = read_table(table, None, kinds, resolution, roles) if roles else table
        return open_table(given, sampling, None, kinds, resolution)

    opened = read(columns)
    if alike := for_shared_noise(opened[0], noise or "per-column", columns):
        opened = read(alike)
    rows, shards, sampling = opened
    if prior is None:
        prior = "beta-bernoulli" if shards else "ibp"
    usual = not shards and (bool(offset) or noise != "shared")
    parts = [usual if each is None else each for each in (intensity, factors)]
    remarks = [PLAIN_OVER_SHARDS] if shards and None in (intensity, factors) else []
    if noise is None:
        noise = "per-column"
        if parts[1] and noise_sd is None and not shards and are_components(rows):
            noise, loading_sd = "shared", "per-feature" if loading_sd is None else loading_sd
            remarks.append(_COMPONENTS)
    options: tuple[Any, ...] = (
        offset,
        noise,
        alpha,
        noise_sd,
        loading_sd,
        shards.extremes if shards else None,
        *parts,
    )
    describe = lambda slots: feature_spec(rows, prior, slots, *options)  # noqa: E731
    if shards:
        refuse_over_shards(describe(1), sampler, keep_assignments)
    sampling, threads = sampling.share_cores(rows.values.size)
    length, width = rows.values.shape
    # On a small table, sweeps cost less than handling a draw, and features are less certain.
    sweeps = int(np.clip(400_000 / (length * (30 + width)), 1, 8))
    if (links := Links.of(rows)) and not links.exact:
        width = len(links.by_column)
        sweeps = 1 + (length * width <= (5000 if links.size else 20_000))  # shapes are dear
    how: dict[str, Any] = {"sampler": sampler, "sweeps": sweeps, "threads": threads}

    if shards and max_features is None:
        require_room((length, width), _SPARE_SLOTS)
        max_features = _truncation(describe, sampling)

    def run(slots: int, may_grow: bool) -> Callable[[], FeatureFit]:
        spec = describe(slots)
        require_room((length, width), slots)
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
            chain = own = _start.chain(chain_for(spec), rows)(spec, **how)
        own.keeps_all, own.may_grow = keep_assignments, may_grow and slots < _MOST_SLOTS
        records, notes = run_chains(chain, sampling)

        def assemble() -> FeatureFit:
            every = spacing_of(records, lambda draw: "z" in draw[0])
            groups, more = make_groups(own.spec, rows, records, every, keep_assignments, others)
            fit = FeatureFit.from_groups(rows, groups, notes + more + remarks, spec)
            return _start.finish(fit, arguments)

        return assemble

    return deliver(with_room(run, max_features, DEFAULT_SLOTS), shards, sampling)


def _require_room(sampling: Sampling, keep: bool, shape: tuple[int, ...], slots: int) -> None:
    """Refuse draws that could not be stored. Half of the slots are taken to be in use."""
    length, width = shape
    draws = sampling.of_size(length * width).most_draws
    every = 1 if keep else kept_every(draws, max(length, 1))
    each = slots * (12 * width + length * (keep / 2 + 1 / 8 / every)) + 4000
    remedy = f"Lower max_features, or ask for fewer draws{' without keep_assignments' * keep}."
    require_memory(sampling.chains * draws * each, "Storing the draws", remedy)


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
    return found + max(_SPARE_SLOTS, found // 2)
