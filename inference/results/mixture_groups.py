"""How a mixture's draws are laid out in the groups of a fit's idata."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ...models.data.table import Table
from ...models.families.base import Family
from ...models.families.product import tilt_of
from ...models.families.shared import Shared
from ...models.memory import require_memory
from ..diagnostics.alignment import ClusterLinks, draw_partitions, find_clusters
from ..diagnostics.clusters.known import Known, respected
from ..diagnostics.partitions import Loss, by_size
from ..draws import Draws, runs, spaced
from ..mixture.predict import Densities
from .mixture_tree import Levels, cluster_sizes
from .notes import Note
from .plain_data import encode

_SAMPLE = ("chain", "draw")
STATISTIC = "statistic:"  # before a name in `Draws.whole` that is no variable of the model
OWN = "own_"  # before a name in `Draws.parts` that is a variable of a user's, to be aligned


def make_groups(
    table: Table,
    families: Sequence[Family],
    draws: Draws,
    fixed: bool,
    loss: Any,
    seed: Any,
    merge: bool = False,
) -> dict[str, xr.Dataset]:
    """Align the draws. Each component is a cluster if their number is `fixed`, or none `merge`."""
    loss, rng = Loss(loss), np.random.default_rng(seed)
    densities = Densities.of(families, draws, table.values)
    if "held" not in draws.parts:
        draws = replace(draws, parts=draws.parts | {"held": _draw_held(table, densities, rng)})
    labels, links, disagreement = find_clusters(table, densities, draws, fixed, loss, rng)
    # A larger table has a narrower posterior and dearer predictions, so it keeps fewer draws.
    cost = len(table.values) * draws.sizes.mean() * (sum(x.entries for x in families) / 2 + 20)
    wanted = min(int(np.clip(1e9 / cost, 400, 2000)), densities.affordable(table.values, 100))
    chosen = draws.spread(wanted)
    members, count = draws.members(chosen), int(links.clusters.max()) + 1
    linked = np.isin(links.components, members)
    kept = ClusterLinks(
        members.searchsorted(links.components[linked]), *(x[linked] for x in links[1:])
    )
    if fixed:
        labels = probabilities(densities.take(chosen.ravel()), kept, table.values).argmax(axis=1)
        rank = np.argsort(np.argsort(-cluster_sizes(table, labels, count), kind="stable"))
        labels = rank[labels]
        links, kept = (each._replace(clusters=rank[each.clusters]) for each in (links, kept))
    about = {"loss": loss.value, "disagreement": disagreement, "classified": int(fixed)}
    thinned, tree = draws.take(chosen), {}
    merge = merge and not fixed and _has_shape(table)
    if (known := Known.of(table, None)) is not None:
        chances = probabilities(densities.take(chosen.ravel()), kept, table.values[known.rows])
        labels = known.imposed(labels, chances, several=not fixed)
        if not (merge or fixed):  # the components of a name are still one cluster
            owners = respected(np.arange(count), known.of_pieces(labels, count), np.empty(0))
            owners = by_size(owners, cluster_sizes(table, labels, count))
            links, kept = (each._replace(clusters=owners[each.clusters]) for each in (links, kept))
            labels, count = owners[labels], int(owners.max()) + 1
    if merge:
        some = Densities.of(families, thinned, table.values)
        levels = Levels.grow(table, thinned, some, labels, kept, loss, rng)
        owners, count = levels.owners(levels.number), levels.number
        links, kept = (each._replace(clusters=owners[each.clusters]) for each in (links, kept))
        labels, tree = owners[labels], {"tree": levels.as_group()}
        numbers = levels.numbers(chosen.shape[1], draws.sizes.shape[1])
        counted = {"n_clusters": numbers, "n_occupied": _occupied(draws)}
        draws = replace(draws, whole=draws.whole | counted)
    statistics = {
        name.removeprefix(STATISTIC): (_SAMPLE, values)
        for name, values in draws.whole.items()
        if name == "loglik" or name.startswith(STATISTIC)
    }
    return {
        "posterior": _posterior(table, families, draws, links),
        "sample_stats": xr.Dataset(statistics),
        "point_estimate": xr.Dataset({"labels": ("row", labels)}, attrs=about | {"count": count}),
        "components": _components(families, thinned, kept, fixed),
        **tree,
    }


def cut_groups(
    idata: Any, table: Table, families: Sequence[Family], levels: Levels, count: int
) -> dict[str, xr.Dataset]:
    """The groups that differ at another level of the tree. They hold only the kept draws."""
    components, owners = idata["components"].to_dataset(), levels.owners(count)
    draws, links = stored_draws(components), stored_links(components)
    links = links._replace(clusters=owners[levels.links])
    places = spaced(idata["posterior"].sizes["draw"], draws.sizes.shape[1])
    before = idata["posterior"].to_dataset().drop_dims("cluster").isel(draw=places)
    estimate = idata["point_estimate"].to_dataset().assign(labels=("row", owners[levels.labels]))
    return {
        "posterior": _posterior(table, families, draws, links).assign(before.drop_vars("draw")),
        "sample_stats": idata["sample_stats"].to_dataset().isel(draw=places),
        "point_estimate": estimate.assign_attrs(count=count, classified=0),
        "components": components.assign(link_clusters=("link", links.clusters)),
        "tree": levels.as_group(),
    }


def _has_shape(table: Table) -> bool:
    """A lone column of a few values has none: its components are those values."""
    return len(table.modelled) > 1 or not table.schema[table.modelled[0]].support


def _occupied(draws: Draws) -> np.ndarray:
    """(chain, draw): the number of components that hold a row."""
    counts = np.add.reduceat(draws.parts["held"] > 0, draws.starts[:-1], dtype=int)
    return counts.reshape(draws.sizes.shape)


def notes_on(draws: Draws) -> list[Note]:
    if not (share := float(np.mean(draws.whole.get("capped", 0)))):
        return []
    text = (
        f"max_components limited {share:.1%} of the draws, so the number of clusters may be "
        "understated. Raise it, or let fit_mixture choose it."
    )
    return [Note(text, "cap")]


def probabilities(
    densities: Densities, links: ClusterLinks, values: np.ndarray, chosen: np.ndarray | None = None
) -> np.ndarray:
    """(row, cluster), given that a row is in one of them; by all the draws, or those `chosen`."""
    count, clusters = int(links.clusters.max()) + 1, links.clusters
    require_memory(8 * len(values) * count, "The clusters' probabilities", "Pass fewer rows.")
    linked = densities.parts(links.components, links.shares)
    if chosen is not None:
        clusters = clusters[runs(linked.listing.starts[chosen], linked.sizes[chosen])]
        linked = linked.take(chosen)
    return linked.probabilities(values, clusters, count)


def _draw_held(table: Table, densities: Densities, rng: np.random.Generator) -> np.ndarray:
    """The rows in each component, for a sampler that drew no labels."""
    held, parts = [], min(densities.length, -(-densities.length * len(table.values) // 10_000_000))
    for chosen in np.array_split(np.arange(densities.length), parts):
        drawn = draw_partitions(table, densities, chosen, rng)
        for labels, size in zip(drawn.labels, densities.sizes[chosen], strict=True):
            held.append(np.bincount(labels, drawn.counts, size))
    return np.concatenate(held)


def pool(draws: Draws, links: ClusterLinks, count: int) -> sparse.csr_array:
    """The `pooling` of `Family.describe`."""
    slots, held = draws.owners[links.components] * count + links.clusters, draws.parts["held"]
    rows = np.maximum(held[links.components], 1e-9) * links.shares  # a given one may be empty
    shares = rows / np.bincount(slots, rows)[slots]
    return sparse.csr_array(
        (shares, (slots, links.components)), (draws.sizes.size * count, len(held))
    )


def _posterior(
    table: Table, families: Sequence[Family], draws: Draws, links: ClusterLinks
) -> xr.Dataset:
    """Each draw's clusters, with the pooled weight and parameters of their components."""
    shape, count = draws.sizes.shape, links.clusters.max() + 1
    slots, pooling = (
        draws.owners[links.components] * count + links.clusters,
        pool(draws, links, count),
    )
    summing = sparse.csr_array((links.shares, (slots, links.components)), pooling.shape)

    def summed(weights: np.ndarray) -> np.ndarray:
        sums = (summing @ weights).reshape(*shape, count, *weights.shape[1:])
        return sums / np.maximum(sums.sum(axis=2, keepdims=True), 1e-300)

    # Where they differ from row to row, a cluster's weight is its mean over the rows.
    weights = summed(draws.parts.get("shares", draws.parts["weights"]))
    variables: dict[str, Any] = {"weights": ((*_SAMPLE, "cluster"), weights)}
    coords: dict[str, Any] = {"chain": range(shape[0]), "draw": range(shape[1])}
    coords["cluster"] = range(count)
    if "group_shares" in draws.parts:
        coords["group"] = list(tilt_of(families).levels)
        by_group = summed(draws.parts["group_shares"])
        variables["group_weights"] = (*_SAMPLE, "cluster", "group"), by_group
    for name, part in draws.parts.items():
        if name.startswith(OWN):
            name, pooled = name.removeprefix(OWN), pooling @ part.reshape(len(part), -1)
            dims = (*_SAMPLE, "cluster", *(f"{name}_{i}" for i in range(part.ndim - 1)))
            variables.setdefault(name, (dims, pooled.reshape(*shape, count, *part.shape[1:])))
    for family in families:
        described = family.describe(family.own(draws.parts), pooling, count)
        for name, (dims, values) in family.named(described).items():
            variables[name] = (*_SAMPLE, *dims), values.reshape(*shape, *values.shape[1:])
            coords |= {dim: x for dim, x in family.coords(table.names).items() if dim in dims}
    for name, values in {"n_clusters": _occupied(draws), **draws.whole}.items():
        if name not in ("loglik", "capped") and not name.startswith(STATISTIC):
            dims = (*_SAMPLE, *(f"{name}_{i}" for i in range(values.ndim - 2)))
            variables.setdefault(name, (dims, values, {"unaligned": 1} if values.ndim > 2 else {}))
    return xr.Dataset(variables, coords)


def _components(
    families: Sequence[Family], draws: Draws, links: ClusterLinks, fixed: bool
) -> xr.Dataset:
    """The unaligned components of the draws that predictions use, and their links to clusters."""
    variables: dict[str, Any] = {"sizes": (("chain", "kept_draw"), draws.sizes)}
    for name, part in draws.parts.items():
        values, along = (part.values, "stored") if isinstance(part, Shared) else (part, "component")
        variables[name] = (along, *(f"{name}_{i}" for i in range(1, values.ndim))), values
    variables |= {f"link_{name}": ("link", values) for name, values in links._asdict().items()}
    bare = encode(tuple(family.without_prior() for family in families))
    return xr.Dataset(variables, attrs={"families": bare, "fixed": int(fixed)})


def stored_draws(group: Any) -> Draws:
    """The draws in the group "components"."""
    parts = {name: x.values for name, x in group.data_vars.items() if x.dims[0] == "component"}
    owners = Draws(group["sizes"].values, parts, {}).owners
    shared: Any = {
        k: Shared(x.values, owners) for k, x in group.data_vars.items() if x.dims[0] == "stored"
    }
    return Draws(group["sizes"].values, parts | shared, {})


def stored_links(group: Any) -> ClusterLinks:
    return ClusterLinks(*(group[f"link_{name}"].values for name in ClusterLinks._fields))
