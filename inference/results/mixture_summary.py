"""What a mixture's summary says: its headline, its table, and a line on each cluster."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...models.data.wording import counted
from . import mixture_groups as groups
from . import mixture_profiles as described

if TYPE_CHECKING:
    from .mixture import MixtureFit

_SUMMARISED_ROWS = 1000  # of each cluster
_SUMMARISED_DRAWS = 24


def headline(fit: "MixtureFit") -> str:
    rows, columns = fit.table.total, len(fit.table.columns) - len(fit.table.playing())
    found = (
        f"{counted(fit.n_clusters, 'cluster')} in {counted(rows, 'row')} of "
        f"{counted(columns, 'column')}."
    )
    if fit._idata["point_estimate"].attrs["classified"]:
        unused = np.count_nonzero(fit._sizes == 0)
        rest = f", and no row is most likely in {unused} of them" if unused else ""
        return f"{found} The number was given{rest}."
    likely = fit.n_clusters_posterior.nlargest(4)
    chances = ", ".join(f"{k} ({p:.0%})" for k, p in likely[likely >= 0.005].items())
    if fit._merged and fit.n_clusters != fit.levels.number:
        return f"{found} They are a cut of the tree, whose own level has {fit.levels.number}."
    if fit._merged or likely.index[0] == fit.n_clusters:
        return f"{found} Posterior of the number: {chances}."
    if likely.index[0] < fit.n_clusters:
        return f"{found} Draws often join some of them, and hold {chances} components."
    return (
        f"{found} Draws hold {chances} components, but the extra ones overlap others too much, "
        "or hold too few rows, to be clusters."
    )


def lines(fit: "MixtureFit") -> tuple[str, ...]:
    """Each of the largest clusters in words."""
    table, count = fit.table, len(fit.weights)
    if count == 1:
        return ()
    each = [np.flatnonzero(fit._labels == k) for k in range(count)]
    each = [x[:: len(x) // _SUMMARISED_ROWS + 1] for x in each]
    rows, links = np.concatenate(each), groups.stored_links(fit._idata["components"])
    labels, some = fit._labels[rows], fit.draws.spread(_SUMMARISED_DRAWS).ravel()
    chances = groups.probabilities(fit._densities, links, table.values[rows], some)
    own = chances[np.arange(len(rows)), labels]
    return described.lines(table, rows, labels, own, fit._sizes)


def table_of(fit: "MixtureFit") -> pd.DataFrame:
    weights = fit._idata["posterior"]["weights"].values
    sizes = {"rows": fit._sizes, "weight": fit.weights, "weight sd": weights.std(axis=(0, 1))}
    means, names = _recognisable_means(fit), fit.table.names
    shown: dict[int, Any] = {j: (f"mean {names[j]}", means[:, j]) for j in fit.table.described}
    for family in fit.families:
        labels = family.labels(fit._idata["posterior"])
        shown |= {j: (f"usual {names[j]}", each) for j, each in labels.items() if j in shown}
    if fit.table.playing("known"):
        sizes = {"name": fit.names.fillna("(new)").to_numpy(), **sizes}
    return pd.DataFrame(sizes | dict(shown.values())).rename_axis("cluster")


def _recognisable_means(fit: "MixtureFit") -> np.ndarray:
    """The model's means; but the recorded cells' where a column is clipped or mostly missing.

    The model's then lies beyond the limit, or is a guess.
    """
    table, means, labels = fit.table, fit.means, fit._labels
    gapped, count = np.isnan(table.values).any(axis=0), len(means)
    for j in table.described:
        x, column = table.values[:, j], table.schema[j]
        clipped = column.floor is not None or column.ceiling is not None
        if column.kind == "continuous" and (clipped or gapped[j]):
            x = column.without_spike(x) if column.coded else x
            weights = table.weights * ~np.isnan(x)
            seen, sums = (
                np.bincount(labels, weights * each, count) for each in (1, np.nan_to_num(x))
            )
            guessed = clipped | (seen < np.bincount(labels, table.weights, count) / 2)
            means[guessed, j] = (sums / np.where(seen > 0, seen, np.nan))[guessed]
    return means
