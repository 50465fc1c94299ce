"""Turn `pm.sample`'s draws of any model that has a mixture likelihood into `Draws`."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...models.data.table import Table, read_table
from ...models.families.base import Family
from ...models.families.shared import Shared
from ..draws import Draws
from ..mixture.predict import Densities
from ..steps.graph import parameters
from ..steps.mixture import only_mixture
from ..steps.values import by_draw, evaluate, observed_table
from .mixture_groups import STATISTIC


def read_draws(
    model: pm.Model, idata: xr.DataTree
) -> tuple[Table, tuple[Family, ...], Draws, bool]:
    """By our step or by any other. The last result is whether the number of components varies."""
    likelihood = only_mixture(model)
    op, given = likelihood.owner.op, parameters(likelihood)
    if given[0].ndim != 1:
        raise ValueError(
            f"The weights of {likelihood.name!r} differ from row to row, so there is no one "
            "mixture to describe. Align the draws with thali.diagnostics.align_mixture instead."
        )
    posterior = {str(name): each.values for name, each in idata["posterior"].data_vars.items()}
    found = idata["sample_stats"].data_vars if "sample_stats" in idata else {}
    statistics = {str(name): each.values for name, each in found.items()}
    shape = idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]
    weights = by_draw(model, given[0], posterior, shape)
    prior = getattr(given[0].owner and given[0].owner.op, "prior", None)
    varies = prior is not None and prior.varies
    used = weights > 0 if varies else np.ones(weights.shape, bool)
    parts: dict[str, Any] = {"weights": weights[used]}
    shared = {family.prefix + name for family in op.families for name in family.shared}
    for (name, each), axes in zip(op.by_name(given).items(), op.ndims_params[3:], strict=True):
        values = np.expand_dims(by_draw(model, each, posterior, shape), (2,) * (each.ndim < axes))
        if name in shared:
            owners = np.repeat(np.arange(used[..., 0].size), used.sum(axis=-1).ravel())
            parts[name] = Shared(np.concatenate(values[:, :, 0]), owners)
        else:
            parts[name] = np.broadcast_to(values, used.shape + values.shape[3:])[used]
    if "held" in statistics:
        parts["held"] = statistics.pop("held").reshape(used.shape)[used]
    # Arrays are kept as sampled only if the aligned ones take none of their names.
    renamed = not {"weights", *op.by_name(given)} & {rv.name for rv in model.free_RVs}
    free = {rv.name for rv in model.free_RVs} if renamed else set()
    whole = {name: x for name, x in posterior.items() if x.ndim == 2 or name in free}
    if prior is None or not prior.infinite:
        whole["n_components"] = used.sum(axis=-1)
    for name, values in statistics.items():
        if values.ndim == 2 and name not in ("n_clusters", "n_components"):
            whole[name if name in ("loglik", "capped") else STATISTIC + name] = values
    table, counts = observed_table(model, likelihood), evaluate(given[1])
    if table.counts is None and np.any(counts != 1):
        table = read_table(table, np.broadcast_to(counts, len(table.values)))
    draws = Draws(used.sum(axis=-1), parts, whole)
    if "loglik" not in whole:
        each = Densities.of(op.families, draws, table.values).log_likelihoods
        copies = np.ones(len(table.values)) if table.counts is None else table.counts
        blocks = np.array_split(np.arange(len(copies)), -(-len(copies) // 2048))
        whole["loglik"] = np.reshape(
            sum(each(table.values[at]) @ copies[at] for at in blocks), shape
        )
    return table, op.families, draws, varies
