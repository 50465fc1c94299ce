"""From a table to a mixture fit, in one call."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ..models.data.reading import read_table
from ..models.data.roles import MixtureRoles
from ..models.families.base import Family
from ..models.families.gaussian.priors import ComponentPrior, as_prior
from ..models.families.measurements import Measurements
from ..models.mixture.builder import choose_weights, mixture_spec, with_weights
from ..models.mixture.spec import MixtureSpec
from ..models.mixture.weights import WeightPrior
from ..models.options import yes_or_no
from ..models.spec import tensors
from .chain import Chain
from .diagnostics.partitions import Loss
from .draws import Draws
from .engines.dask.mixture import ShardedMixtureChain
from .engines.dask.shards import is_distributed
from .engines.fitting import deliver, open_table, with_room
from .engines.local import run_chains
from .engines.options import Sampling
from .engines.phases import phase
from .engines.start import COLD, ColdStart
from .mixture.chain import MixtureChain, MixtureOptions, thinning
from .results.mixture import MixtureFit
from .results.mixture_groups import make_groups, notes_on
from .steps.mixture import MixtureGibbs
from .steps.with_nuts import ChainWithNuts


def fit_mixture(
    table: Any,
    components: int | None = None,
    *,
    weights: str | WeightPrior | None = None,
    covariance: str = "auto",
    family: str = "normal",
    prior: str | ComponentPrior = "conjugate",
    columns: Mapping[Any, str | Family] | None = None,
    covariates: Any = None,
    groups: Any = None,
    known: Any = None,
    predictors: Any = None,
    errors: Any = None,
    sample_weight: Any = None,
    counts: Any = None,
    resolution: Any = None,
    max_components: int | None = None,
    merge: bool = True,
    loss: str = "vi",
    draws: int | Literal["auto"] = "auto",
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool | str = True,
    mp_ctx: Any = None,
    client: Any = None,
    target_accept: float | None = None,
    _start: ColdStart = COLD,
) -> MixtureFit:
    """Find the clusters of a table, and how many there are.

    Parameters
    ----------
    table : array or frame
        Rows x columns of numbers or labels; NaN is a missing cell. One dimension means one column.
    components : int, optional
        The number of components, each of which is then a cluster. By default it is inferred.
    weights, covariance, family, prior, columns, counts, resolution
        As in `gaussian_mixture`.
    covariates, groups, known, predictors, errors, sample_weight
        The roles that columns play, as in `gaussian_mixture`.
    max_components : int, optional
        The most components that a draw can store. By default it grows until it does not bind.
    merge : bool
        Whether a cluster may hold several components, so that a skewed or curved group is one.
        With False, or with `components` given, each component is a cluster.
    loss : "vi" or "binder"
        What `labels` minimises in expectation where the number is inferred: the variation of
        information, or Binder's loss.
    draws : int or "auto"
        Of each chain. "auto" samples until R-hat is under 1.01 with 400 effective draws, or until
        that is out of reach. Its limit is 4,000 draws, or 1,000 on a table of over 50,000 cells.
    tune : int, optional
        The draws of warm-up: 200, or with draws="auto" as few as the chains need to settle.
    chains, cores, random_seed, progressbar, mp_ctx
        As in `pm.sample`. Cores that no chain needs become threads.
    client : dask.distributed.Client, optional
        Runs the chains on its workers; or, if the table is a Dask collection, leaves it there.
    target_accept : float, optional
        For NUTS, which samples any hyperprior that is given as a `.dist()`.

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
    arguments = dict(locals())
    where = cores, random_seed, progressbar, mp_ctx, client
    sampling, loss = Sampling(draws, tune, chains, *where, target_accept), Loss(loss).value
    merge = yes_or_no("merge", merge)
    weight_prior, slots = choose_weights(components, weights, max_components)
    options = Measurements(family, covariance, as_prior(prior))
    if roles := MixtureRoles(covariates, groups, known, predictors, errors, sample_weight):
        if is_distributed(table):
            raise ValueError(
                f"{roles.given[0]} cannot go with a Dask collection. Fit a sample here."
            )
        table = read_table(table, counts, columns, resolution, roles)
    rows, shards, sampling = open_table(table, sampling, counts, columns, resolution)
    sampling, threads = sampling.share_cores(rows.values.size)
    with phase("Choosing the model", progressbar):
        single = mixture_spec(rows, columns, replace(options, sharded=shards is not None))
    thinning(single, 1, chains, sampling.most_draws)  # which refuses at once what cannot be stored

    def run(most: int, may_grow: bool) -> tuple[MixtureSpec, Any, Any]:
        spec = with_weights(single, *choose_weights(components, weight_prior, most))
        how = MixtureOptions(repeat=True, threads=threads, chains=chains, may_grow=may_grow)
        new_chain: Any = partial(ShardedMixtureChain, shards) if shards else MixtureChain
        if not tensors(spec):
            chain: Chain = _start.chain(new_chain, rows)(spec, how)
        else:
            model = spec.build(rows)
            step = MixtureGibbs(model=model)
            step.chain = new_chain(step.chain.spec, how)
            others = len(step.vars) < len(model.value_vars)
            chain = ChainWithNuts(model, step, target_accept) if others else step.chain
        return spec, *run_chains(chain, sampling)

    spec, kept, notes = with_room(run, max_components, slots)

    if shards:  # so that every cluster has rows in the fit
        rows = shards.with_notable()

    def assemble() -> MixtureFit:
        drawn = Draws.gather(kept)
        kept.clear()  # or the draws would be held twice
        if not spec.infinite:
            drawn.whole["n_components"] = drawn.sizes
        groups = make_groups(rows, spec.families, drawn, not spec.varies, loss, random_seed, merge)
        fit = MixtureFit.from_groups(rows, groups, [*notes, *notes_on(drawn)], spec)
        return _start.finish(fit, arguments)

    return deliver(assemble, shards, sampling)
