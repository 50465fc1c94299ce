"""A fit as a DataTree on which ArviZ's functions need no arguments.

Three facts about ArviZ decide its layout. `loo` wants one variable in `log_likelihood`. `loo_pit`
wants every observed variable there too, with the same shape and no gaps. So a row, which is what
is left out, shows one cell. And `plot_trace` draws every number in `posterior`, so that is short.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from pymc.pytensorf import compile as compile_draw

from ...models.data.table import Table
from ...models.memory import require_memory
from ...models.options import whole_number
from ..diagnostics.loo import untied
from ..draws import spaced
from ..steps.values import UNCOMPILED
from .predictive import Seed

if TYPE_CHECKING:
    from .base import Fit

_BUDGET = 256e6  # bytes, of the log-likelihood and the replicated columns
_MOST_DRAWS, _LEAST_DRAWS = 1000, 100  # of all chains, by default; PSIS needs the latter
_PRIOR_DRAWS = 100
_PRIOR_ENTRIES = 10_000  # in a draw of a variable, above which the prior group leaves it out
_PANELS = 24  # ArviZ refuses over 40
_SAMPLE = ("chain", "draw")


def export(
    fit: "Fit", columns: Any, var_names: Sequence[str] | None, draws: int | None, seed: Seed
) -> xr.DataTree:
    """See `Fit.to_arviz`."""
    table, rng = fit.table, np.random.default_rng(seed)
    shown = _fullest(table) if columns is None else table.positions(columns)
    names = [_variable_name(table.names[column]) for column in shown]
    counts = np.ones(len(table.values), int) if table.counts is None else table.counts
    chosen = _choose(fit, 8.0 * counts.sum() * (1 + len(shown)), draws)
    rows = np.repeat(np.arange(len(counts)), counts)

    def by_column(values: np.ndarray, dims: tuple[str, ...] = _SAMPLE) -> xr.Dataset:
        return xr.Dataset({name: ((*dims, "row"), values[..., j]) for j, name in enumerate(names)})

    def thinned(group: str) -> xr.Dataset:
        return fit.idata[group].to_dataset().isel(draw=fit._scored_draws[chosen])

    posterior, statistics = thinned("posterior"), thinned("sample_stats")
    if var_names is not None:
        posterior = posterior[[var_names] if isinstance(var_names, str) else list(var_names)]
    else:
        posterior = _readable(posterior, table, shown) or statistics[["loglik"]]
    scores = np.empty((statistics.sizes["chain"], len(chosen), len(rows)))
    for which, block in fit._log_likelihood_blocks():
        place = slice(*rows.searchsorted([which[0], which[-1] + 1]))
        scores[..., place] = untied(block[:, chosen]).repeat(counts[which], axis=2)
    observed = table.values[:, shown][rows]
    groups = {
        "posterior": posterior,
        "sample_stats": statistics,
        "log_likelihood": xr.Dataset({names[0]: ((*_SAMPLE, "row"), scores)}),
        "observed_data": by_column(_completed(fit, rows, shown, rng), ()),
        "constant_data": by_column(np.isnan(observed), ()).rename(
            {name: f"{name} is imputed" for name in names}
        ),
        "posterior_predictive": by_column(fit._replicate(chosen, len(rows), shown, rng)),
    }
    if prior := _draw_prior(fit, shown, rng):
        groups |= {"prior": prior[0], "prior_predictive": by_column(prior[1])}
    for name, group in groups.items():
        numbered = [dim for dim in (*_SAMPLE, "row") if dim in group.dims]
        groups[name] = group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in numbered})
    return xr.DataTree.from_dict(groups)


def _fullest(table: Table) -> np.ndarray:
    """Of the columns that vary and have the fewest gaps, that with the most distinct values."""
    distinct, gaps = _distinct(table), np.isnan(table.values).sum(axis=0)
    left_out = np.array([column.kind == "ignore" for column in table.schema])
    return np.lexsort([-distinct, gaps, distinct < 2, left_out])[:1]


def _distinct(table: Table) -> np.ndarray:
    return np.array([len(np.unique(column[~np.isnan(column)])) for column in table.values.T])


def _variable_name(column: Any) -> str:
    """xarray keeps slashes for groups, and a variable cannot share a dimension's name."""
    name = str(column).replace("/", "|")
    return f"column {name}" if name.isdigit() or name in (*_SAMPLE, "row", "sample") else name


def _choose(fit: "Fit", size: float, draws: int | None) -> np.ndarray:
    """Evenly spaced places among a chain's scored draws, each of which takes `size` bytes."""
    chains, scored = fit.idata["posterior"].sizes["chain"], len(fit._scored_draws)
    if draws is None:
        draws = -(-int(np.clip(_BUDGET / size, _LEAST_DRAWS, _MOST_DRAWS)) // chains)
    draws = min(whole_number("draws", draws), scored)
    remedy = "Ask for fewer draws or columns, or use fit.loo(), which keeps no draws."
    require_memory(size * (chains * draws + _PRIOR_DRAWS), "The export to ArviZ", remedy)
    return spaced(scored, draws)


def _readable(posterior: xr.Dataset, table: Table, shown: np.ndarray) -> xr.Dataset:
    """The first few parts and columns of each aligned variable, few enough for one figure.

    Matrices of columns by columns are left out, and so are constants, whose R-hat is 0/0.
    """
    varied = np.flatnonzero(_distinct(table) > 1)
    order = [table.names[column] for column in dict.fromkeys([*shown, *varied])]
    left_out = [
        name
        for name, each in posterior.items()
        if "unaligned" in each.attrs or "row" in each.dims or str(each.dims[-1]).endswith("_bis")
    ]
    posterior = posterior.drop_vars(left_out)
    for dim in [dim for dim in posterior.indexes if str(dim).startswith("measure")]:
        posterior = posterior.sel({dim: [x for x in order if x in posterior.indexes[dim]]})
    for length in range(_PANELS, 0, -1):
        short = posterior.head({dim: length for dim in posterior.dims if dim not in _SAMPLE})
        panels = {
            name: each[0, 0].size
            for name, each in short.items()
            if each.size and np.ptp(each.values.astype(float), axis=(0, 1)).all()
        }
        if sum(panels.values()) <= _PANELS:
            break
    return short[list(panels)[:_PANELS]]


def _completed(
    fit: "Fit", rows: np.ndarray, shown: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The rows' cells in some columns, with a draw in each gap, given the rest of its row."""
    values = fit.table.values[:, shown]
    if len(which := np.flatnonzero(np.isnan(values).any(axis=1))):
        filled = fit.table.values[which]
        filled[np.isnan(filled)] = fit._draws(fit.table, which, 1, rng)[0]
        values[which] = filled[:, shown]
    return values[rows]


def _draw_prior(
    fit: "Fit", shown: np.ndarray, rng: np.random.Generator
) -> tuple[xr.Dataset, np.ndarray] | None:
    """The model's variables and the columns `shown`; None without a model or a proper prior."""
    try:
        model = fit.model
    except ValueError:
        return None
    if model.potentials:
        return None
    outputs, tables = [fit._observed_variable(), *model.free_RVs], []
    draw = compile_draw([], outputs, random_seed=rng.integers(2**30), mode=UNCOMPILED)
    kept: dict[str, list[np.ndarray]] = {}
    for _ in range(_PRIOR_DRAWS):
        try:
            values, *parameters = draw()
        except NotImplementedError:  # as pm.Flat raises
            return None
        tables.append(fit._whole_rows(values)[:, shown])
        for rv, value in zip(model.free_RVs, parameters, strict=True):
            if value.size <= _PRIOR_ENTRIES:
                kept.setdefault(rv.name, []).append(value)
    prior = xr.Dataset()
    for name, each in kept.items():
        given = model.named_vars_to_dims.get(name) or [None] * each[0].ndim
        dims = [dim or f"{name}_{i}" for i, dim in enumerate(given)]
        prior[name] = (*_SAMPLE, *dims), np.array([each])
    coords = {dim: list(labels) for dim in prior.dims if (labels := model.coords.get(str(dim)))}
    return prior.assign_coords(coords), np.array([tables])
