"""Each cluster's profile across the columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..results.mixture import MixtureFit
from ..results.mixture_profiles import Measures, contrasts
from . import style
from .data import require, sample_rows

_MOST_LINES = 12  # that are chosen by default
_MOST_ROWS = 20_000  # from which they are chosen and scaled


def profiles(
    fit: MixtureFit, columns: Any = None, *, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Each cluster's mean in each column, with its interval, in standard deviations of the column.

    A column of labels has a line for the share of each level. `fit.profiles()` has the figures.

    Parameters
    ----------
    fit : MixtureFit
    columns : name or list of names, optional
        By default, the twelve columns or levels that most set the clusters apart.
    prob : float
        The probability of each interval.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) + [[0], [6]] * 50
    >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
    >>> len(thali.plots.profiles(fit).get_yticks())
    3
    """
    table, count = require(fit, MixtureFit).table, fit.n_clusters
    positions = table.described if columns is None else table.modelled_positions(columns)
    rows = sample_rows(table, _MOST_ROWS)
    measures, ones = Measures.of(table, rows, positions), np.ones(len(rows))
    _, (centers,), (variances,) = measures.moments(np.zeros(len(rows), int), ones, 1)
    shown = np.flatnonzero(measures.needed() & (variances > 0))
    if columns is None:
        effects = np.abs(contrasts(measures, np.asarray(fit.labels)[rows], ones, count)[0])
        strengths = np.sqrt(fit.weights) @ np.minimum(effects, 4)[:, shown]
        shown = shown[np.argsort(-strengths, kind="stable")[:_MOST_LINES]]
    if not len(shown):
        raise ValueError("No column varies, so there is no profile to draw.")
    names = [table.columns[j] for j in np.unique(measures.columns[shown])]
    figures = fit.profiles(names, prob).to_numpy().reshape(count, -1, 3)
    lines = Measures.of(table, rows[:1], table.positions(names)).lines()
    places = [lines.index((measures.columns[m], measures.statistic(m))) for m in shown.tolist()]
    origins, units = (centers + measures.origins)[shown], np.sqrt(variances[shown])
    middle, lower, upper = (figures[:, places].transpose(2, 0, 1) - origins) / units

    height = 1.4 + len(shown) * np.clip(0.07 * count, 0.3, 0.6)
    ax = style.prepare(ax, "Profiles", (6.6, max(height, 0.9 + 0.22 * min(count, 20))))
    for line in range(0, len(shown), 2):
        ax.axhspan(line - 0.5, line + 0.5, color=style.PALE, alpha=0.3, linewidth=0)
    ax.axvline(0, color=style.GREY, linewidth=0.6)
    for cluster in range(count):
        y = np.arange(len(shown)) + 0.7 * ((cluster + 0.5) / count - 0.5)
        shade = style.color(cluster)
        ax.hlines(y, lower[cluster], upper[cluster], color=shade, linewidth=1.4)
        name = f"cluster {cluster}" if cluster < 20 else None
        ax.plot(middle[cluster], y, "o", markersize=4, color=shade, label=name)
    texts = [
        style.column_name(table, measures.columns[m], 28, 1)
        + ("" if measures.levels[m] is None else f": {str(measures.levels[m])[:20]}")
        for m in shown
    ]
    ax.set_yticks(range(len(shown)), texts, fontsize="small", **style.literal("".join(texts)))
    ax.tick_params(axis="y", length=0)
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel="standard deviations from the column's mean")
    style.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
