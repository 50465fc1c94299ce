"""From a table to a mixture fit, in one call."""

from typing import Any

from ..models.mixture.builder import choose_weights, gaussian_mixture
from .diagnostics.partitions import Loss
from .engines.dask.mixture import ShardedMixtureGibbs
from .engines.sampling import split_options, with_room
from .fitting import deliver, open_table
from .results.mixture import MixtureFit
from .results.mixture_reading import Reading
from .results.mixture_records import record_mixture
from .steps.mixture import MixtureGibbs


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
    building, sampling = split_options(options, gaussian_mixture, own=["loss"])
    Loss(loss)
    counts, cap = building.pop("counts", None), building.pop("max_components", None)
    _, slots = choose_weights(components, building.get("weights"), cap)
    rows, shards, sampling = open_table(table, sampling, counts)
    sampling, threads = sampling.share_cores(rows.values.size)

    def run(slots: int, may_grow: bool) -> Reading:
        model = gaussian_mixture(rows, components, max_components=slots, **building)
        if shards is None:
            step = MixtureGibbs(model=model, repeat=True, threads=threads)
        else:
            step = ShardedMixtureGibbs(model, shards)
        return record_mixture(model, step, sampling, may_grow)

    fit = MixtureFit.assemble(with_room(run, cap, slots), loss, sampling.random_seed)
    return deliver(fit, shards, "max_components")
