"""Turn `pm.sample`'s draws of any model that has a mixture likelihood into `Draws`."""

import math
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...models.data.columns import Column
from ...models.data.reading import read_table
from ...models.data.table import Table
from ...models.families.base import Family
from ...models.families.shared import Shared
from ...models.memory import require_memory
from ..draws import Draws
from ..mixture.predict import Densities
from ..steps.graph import parameters
from ..steps.mixture import only_mixture
from ..steps.values import by_draw, evaluate, observed_table
from .mixture_groups import OWN, STATISTIC
from .mixture_margins import with_shares
from .mixture_patterns import appended, in_terms_of_patterns, with_roles_of


def read_draws(
    model: pm.Model, idata: xr.DataTree
) -> tuple[Table, tuple[Family, ...], Draws, bool]:
    """By our step or by any other. The last result is whether the number of components varies."""
    likelihood = only_mixture(model)
    op, given = likelihood.owner.op, parameters(likelihood)
    posterior = {str(name): each.values for name, each in idata["posterior"].data_vars.items()}
    found = idata["sample_stats"].data_vars if "sample_stats" in idata else {}
    statistics = {str(name): each.values for name, each in found.items()}
    shape = idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]
    table = _table(model, likelihood)
    drawn = {"weights": given[0], **op.by_name(given)}
    by_row = [name for name, each in drawn.items() if each.ndim > op.axes.get(name, 1)]
    for name in by_row:
        size = (
            24
            * math.prod(shape)
            * len(table.values)
            * math.prod(x or 1 for x in drawn[name].type.shape[1:])
        )
        require_memory(size, f"Each row's {name} in every draw", "Pass fewer draws.")
    drawn = {name: by_draw(model, each, posterior, shape) for name, each in drawn.items()}
    table, families = in_terms_of_patterns(table, op.families, drawn, by_row)
    weights = drawn.pop("weights")
    prior = getattr(given[0].owner and given[0].owner.op, "prior", None)
    varies = prior is not None and prior.varies
    used = weights > 0 if varies else np.ones(weights.shape, bool)
    parts: dict[str, Any] = {"weights": weights[used]}
    shared = {family.prefix + name for family in op.families for name in family.shared}
    for name, values in drawn.items():
        values = np.expand_dims(values, (2,) * (values.ndim - 2 < op.axes.get(name, 0)))
        if name in shared:
            owners = np.repeat(np.arange(used[..., 0].size), used.sum(axis=-1).ravel())
            parts[name] = Shared(np.concatenate(values[:, :, 0]), owners)
        else:
            parts[name] = np.broadcast_to(values, used.shape + values.shape[3:])[used]
    for name, values in posterior.items():
        dims = model.named_vars_to_dims.get(name, ())
        if "component" in dims and name not in parts and not hasattr(likelihood.tag, "table"):
            parts[OWN + name] = np.moveaxis(values, 2 + dims.index("component"), 2)[used]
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
    draws = with_shares(table, families, Draws(used.sum(axis=-1), parts, whole))
    if "loglik" not in whole:
        each, copies = Densities.of(families, draws, table.values).log_likelihoods, table.weights
        blocks = np.array_split(np.arange(len(copies)), -(-len(copies) // 2048))
        whole["loglik"] = np.reshape(
            sum(each(table.values[at]) @ copies[at] for at in blocks), shape
        )
    return table, families, draws, varies


def _table(model: pm.Model, likelihood: Any) -> Table:
    """What it observes. In a user's own model, the roles that it was given are appended."""
    op, given = likelihood.owner.op, parameters(likelihood)
    table, counts = observed_table(model, likelihood), evaluate(given[1])
    if op.given(given) is not None and not table.playing():
        table = with_roles_of(table, op.families, evaluate(op.given(given)))
    if op.weighted and table.masses is None:
        return appended(table, counts[:, None], [Column("ignore", roles=("sample_weight",))])
    if not op.weighted and table.counts is None and np.any(counts != 1):
        return read_table(table, np.broadcast_to(counts, len(table.values)))
    return table
