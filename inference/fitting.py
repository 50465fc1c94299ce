"""What `fit_mixture` and `fit_features` both do before and after they sample."""

import json
import warnings
from dataclasses import replace
from typing import Any

from ..models.data.table import Table, read_table
from .engines.dask.fits import on_cluster
from .engines.dask.shards import Shards, is_distributed
from .engines.sampling import Sampling
from .results.base import Fit


def open_table(
    table: Any, sampling: Sampling, counts: Any = None
) -> tuple[Table, Shards | None, Sampling]:
    """The rows to build the model on; the shards, if they are a sample of those; and how to run."""
    if not is_distributed(table):
        return read_table(table, counts), None, sampling
    if counts is not None:
        raise ValueError("counts cannot go with a Dask collection. Fit the short table here.")
    shards = Shards(table, sampling.client)
    return shards.sample, shards, replace(sampling, client=None, cores=1)


def deliver[Kind: Fit](fit: Kind, shards: Shards | None, cap: str) -> Kind:
    """Warn of notes on the option `cap`, and of faulty chains. Tie a fit to its shards, if any."""
    faults = [note for note in fit.notes if cap in note]
    for message in faults if fit.converged else [*faults, fit.convergence.message]:
        warnings.warn(message, stacklevel=3)
    if shards is None:
        return fit
    fit.idata.attrs["thali_notes"] = json.dumps([*fit.notes, shards.note()])
    return on_cluster(fit, shards.collection)
