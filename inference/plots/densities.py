"""A mixture in one column: its density, and its clusters' shares of the histogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ...models.options import interval_levels
from ..results.mixture import MixtureFit
from . import style
from .data import Histogram, one_column, require


def density(
    fit: MixtureFit, column: Any = None, *, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """One column's predictive density and its pointwise credible band, over the histogram.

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
    # A narrow cluster could fall between the points of an even grid.
    peaks = fit.means[:, position].clip(low, high)
    grid = np.union1d(np.linspace(low, high, 400), peaks)
    lower, upper = marginal.density_interval(grid, prob)

    ax = style.prepare(ax, "Density")
    ax.stairs(histogram.heights(), histogram.edges, fill=True, color=style.PALE, label="data")
    band = f"{100 * prob:g}% band"
    ax.fill_between(grid, lower, upper, color=style.BLUE, alpha=0.25, linewidth=0, label=band)
    ax.plot(grid, np.exp(marginal.log_density(grid)), color=style.BLUE, label="mean")
    ax.set(xlim=(low, high), ymargin=0.15, ylabel="density")
    style.label(ax.xaxis, style.column_name(fit.table, position) + histogram.remark)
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
