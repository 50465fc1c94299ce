"""A mixture in one column: its density, and its clusters' shares of the histogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ...models.data.table import Table
from ...models.options import interval_levels
from ..results.mixture import MixtureFit
from . import style
from .data import Histogram, one_column, one_each, require


def density(
    fit: MixtureFit, column: Any = None, *, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """One column's predictive density and its pointwise credible band, over the histogram.

    A discrete column has the probability of each value instead.

    Parameters
    ----------
    fit : MixtureFit
    column : name, optional
        By default, the column that best separates the clusters.
    prob : float
        The band's probability.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> ax = thali.plots.density(fit, prob=0.8)
    """
    position = one_column(require(fit, MixtureFit), column)
    interval_levels(prob)
    histogram, marginal = (
        Histogram.of(fit.table, position),
        fit.marginal([fit.table.columns[position]]),
    )
    low, high = histogram.edges[[0, -1]] + 0.04 * np.ptp(histogram.edges) * np.array([-1, 1])
    ax, band = style.prepare(ax, "Density"), f"{100 * prob:g}% band"
    discrete = one_each(fit.table, position)
    # A narrow cluster could fall between the points of an even grid.
    grid = np.union1d(
        np.linspace(low, high, 400), np.nan_to_num(fit.means[:, position]).clip(low, high)
    )
    column = fit.table.schema[position]
    inside = np.isfinite(column.bounds(grid)).all(axis=0)
    grid = grid[inside] if discrete is None else discrete
    rows = Table(grid[:, None], marginal.table.columns)
    (lower, upper), mean = marginal.density_interval(rows, prob), np.exp(marginal.log_density(rows))
    if discrete is None:
        ax.stairs(histogram.heights(), histogram.edges, fill=True, color=style.PALE, label="data")
        ax.fill_between(grid, lower, upper, color=style.BLUE, alpha=0.25, linewidth=0, label=band)
        ax.plot(grid, mean, color=style.BLUE, label="mean")
    else:
        shares = np.isclose(histogram.values, grid[:, None], atol=1e-3) @ histogram.weights
        width = 0.8 * np.diff(grid).min()
        ax.bar(grid, shares / histogram.weights.sum(), width, color=style.PALE, label="data")
        ax.vlines(grid, lower, upper, color=style.BLUE, alpha=0.4, linewidth=3, label=band)
        ax.plot(grid, mean, "o", markersize=3, color=style.BLUE, label="mean")
    ax.set(xlim=(low, high), ymargin=0.15, ylabel="density" if discrete is None else "probability")
    style.label(ax.xaxis, style.column_name(fit.table, position) + histogram.remark)
    style.name_levels(ax.xaxis, fit.table, position)
    style.legend(ax)
    return ax


def draw_stacked(ax: Axes, fit: MixtureFit, position: int) -> Histogram:
    """Draw a column's histogram with each cluster's rows in its colour."""
    histogram = Histogram.of(fit.table, position)
    labels = np.asarray(fit.labels)[histogram.rows]
    below = np.zeros(len(histogram.edges) - 1)
    for cluster in range(fit.n_clusters):
        top = below + histogram.heights(labels == cluster)
        shade = style.color(cluster)
        ax.stairs(top, histogram.edges, baseline=below, fill=True, color=shade, alpha=0.75, lw=0)
        below = top
    return histogram
