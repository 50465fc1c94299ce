"""How a mixture's draws are laid out in the groups of a fit's idata."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ...models.data.table import Table
from ...models.families.gaussian.covariance import Covariance
from ...models.memory import require_memory
from ...models.mixture.draws import MixtureDraws
from ..diagnostics.alignment import Links
from ..diagnostics.densities import Densities, spread_draws

_SAMPLE = ("chain", "draw")
_COVARIANCE_DIMS = {
    Covariance.FULL: ("cluster", "measure", "measure_bis"),
    Covariance.SHARED: ("measure", "measure_bis"),
    Covariance.DIAGONAL: ("cluster", "measure"),
    Covariance.SPHERICAL: ("cluster",),
}


def posterior_group(
    table: Table, draws: MixtureDraws, links: Links, scalars: Mapping[str, Any]
) -> xr.Dataset:
    """Each draw's clusters, with the pooled weight and moments of their components."""
    assert draws.held is not None
    shape, count = draws.sizes.shape, links.clusters.max() + 1
    slots = (np.searchsorted(draws.starts, links.components, "right") - 1) * count + links.clusters
    weights = np.bincount(slots, draws.weights[links.components] * links.shares).reshape(*shape, -1)
    rows = np.ones(len(slots)) if draws.fixed else draws.held[links.components] * links.shares
    shares = rows / np.bincount(slots, rows)[slots]
    pooling = sparse.csr_array(
        (shares, (slots, links.components)), (weights.size, len(draws.means))
    )
    means = pooling @ draws.means
    covariances = _covariances(draws, pooling, means)
    dims = _COVARIANCE_DIMS[draws.covariance]
    coords: dict[str, Any] = {
        "chain": np.arange(shape[0]),
        "draw": np.arange(shape[1]),
        "cluster": np.arange(count),
        **{dim: table.names for dim in ("measure", "measure_bis") if dim in ("measure", *dims)},
    }
    occupied = np.add.reduceat(draws.held > 0, draws.starts[:-1], dtype=int).reshape(shape)
    tails = {"tails": draws.tails} if np.isfinite(draws.tails).all() else {}
    variables = {
        "weights": ((*_SAMPLE, "cluster"), weights / weights.sum(axis=-1, keepdims=True)),
        "means": ((*_SAMPLE, "cluster", "measure"), means.reshape(*shape, count, -1)),
        "covariances": (
            (*_SAMPLE, *dims),
            covariances.reshape(*shape, *(len(coords[d]) for d in dims)),
        ),
    }
    for name, values in {"n_clusters": occupied, **scalars, **tails}.items():
        variables[name] = (getattr(values, "dims", _SAMPLE), np.asarray(values))
    return xr.Dataset(variables, coords)


def _covariances(draws: MixtureDraws, pooling: sparse.csr_array, means: np.ndarray) -> np.ndarray:
    """Each pool's covariance: the mean of its components' own, and the spread of their means."""
    structure, columns = draws.covariance, means.shape[1]
    if structure.shared:
        factors = structure.unpack(draws.factors[draws.starts[:-1]], columns)
        return factors @ factors.mT
    shape = (columns, columns) if structure.dense else (columns,)
    size = math.prod(shape)
    require_memory(8 * len(means) * size, "Storing the covariances", "Ask for fewer draws.")
    result, step = np.empty((len(means), *shape)), max(1, 100_000 // size)
    for first in range(0, len(means), step):
        starts = pooling.indptr[first : first + step + 1]
        members, shares = (x[starts[0] : starts[-1]] for x in (pooling.indices, pooling.data))
        offsets = draws.means[members] - means[first : first + step].repeat(np.diff(starts), axis=0)
        if structure.dense:
            factors = structure.unpack(draws.factors[members], columns)
            roots = np.concatenate([factors, offsets[..., None]], axis=2)
            moments = roots @ roots.mT
        else:
            moments = draws.factors[members] ** 2 + offsets**2
        part = sparse.csr_array((shares, np.arange(len(members)), starts - starts[0]))
        result[first : first + step] = (part @ moments.reshape(-1, size)).reshape(-1, *shape)
    return result.mean(axis=1) if structure.spherical else result


def components_group(table: Table, draws: MixtureDraws, links: Links) -> xr.Dataset:
    """The unaligned components of the draws that predictions use, and their links to clusters.

    A larger table has a narrower posterior and dearer predictions, so it keeps fewer draws.
    """
    cost = len(table.values) * draws.sizes.mean() * (draws.factors.shape[1] + 20)
    chosen = spread_draws(draws.sizes.shape, int(np.clip(1e9 / cost, 400, 2000)))
    kept = Densities.of(draws, table.center).take(chosen.ravel()).mixtures.members
    linked = np.isin(links.components, kept)
    sample = ("chain", "kept_draw")
    return xr.Dataset(
        {
            "sizes": (sample, draws.sizes.ravel()[chosen]),
            "tails": (sample, draws.tails.ravel()[chosen]),
            "weights": ("component", draws.weights[kept]),
            "means": (("component", "measure"), draws.means[kept]),
            "factors": (("component", "entry"), draws.factors[kept]),
            "link_components": ("link", np.searchsorted(kept, links.components[linked])),
            "link_clusters": ("link", links.clusters[linked]),
            "link_shares": ("link", links.shares[linked]),
        },
        attrs={"covariance": draws.covariance.value, "fixed": int(draws.fixed)},
    )


def stored_draws(group: Any) -> MixtureDraws:
    """The draws in a `components_group`."""
    arrays = {
        name: group[name].values for name in ("sizes", "weights", "means", "factors", "tails")
    }
    structure = Covariance(group.attrs["covariance"])
    return MixtureDraws(**arrays, held=None, covariance=structure, fixed=bool(group.attrs["fixed"]))


def stored_links(group: Any) -> Links:
    """The links in a `components_group`."""
    return Links(*(group[f"link_{name}"].values for name in Links._fields))
