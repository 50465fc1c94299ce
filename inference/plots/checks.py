"""Figures that judge either kind of fit: the number found, the chains, and replicated data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...models.options import interval_levels
from ..results.base import Fit
from ..results.features import FeatureFit
from ..results.mixture import MixtureFit
from . import style
from .data import Histogram, any_fit, one_column, require

_SIMULATED_CELLS = 2_000_000


def number(fit: Fit, *, empty: bool = False, ax: Axes | None = None) -> Axes:
    """The posterior of the number of clusters or features, with the point estimate marked.

    A draw's number may include passing clusters or features of a row or two, which the point
    estimate leaves out, so the mark may stand below the mode.

    Parameters
    ----------
    fit : MixtureFit or FeatureFit
    empty : bool
        Whether to count a mixture's components instead, the empty ones too.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> thali.plots.number(fit).get_xlabel()
    'clusters'
    """
    posterior = any_fit(fit).idata["posterior"]
    if isinstance(fit, MixtureFit):
        noun, estimate = "clusters", fit.n_clusters
    else:
        noun, estimate = "features", require(fit, FeatureFit).n_features
    if empty and "n_components" not in posterior:
        raise ValueError("This fit has no finite number of components. Leave out `empty`.")
    noun = "components" if empty else noun
    numbers, counts = np.unique(posterior[f"n_{noun}"].values, return_counts=True)

    ax = style.prepare(ax, f"Number of {noun}", (4.8, 3.4))
    ax.bar(numbers, counts / counts.sum(), color=style.BLUE, alpha=0.85)
    if not empty:
        height = (
            counts[numbers == estimate].sum() / counts.sum() + 0.06 * counts.max() / counts.sum()
        )
        ax.plot(estimate, height, "v", color=style.INK, label="point estimate")
        style.legend(ax, loc="upper left" if estimate > numbers.mean() else "upper right")
        numbers = np.r_[numbers, estimate]
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(lambda chance, _: f"{chance:g}" if chance < 1.001 else "")
    # Set through the data's limits, so that axes which are shared hold every fit.
    left = max(numbers.min() - 1.6, (noun != "features") - 0.6)
    ax.update_datalim([(left, 0), (numbers.max() + 1.6, 1.3 * counts.max() / counts.sum())])
    ax.set(xmargin=0, ymargin=0, xlabel=noun, ylabel="probability")
    ax.autoscale()
    return ax


def trace(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Each chain's log-likelihood, which labels cannot affect. Chains in one mode overlap.

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> len(thali.plots.trace(fit).lines)
    4
    """
    chains = any_fit(fit).idata["sample_stats"]["loglik"].values
    ax = style.prepare(ax, "Chains" if fit.converged else "Chains: not converged")
    draws = np.arange(0, chains.shape[1], -(-chains.shape[1] // 500))
    for chain, values in enumerate(chains):
        ax.plot(draws, values[draws], color=style.color(chain), linewidth=0.6, alpha=0.65)
    ax.set(xlabel="draw", ylabel="log-likelihood", xmargin=0)
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 9))
    return ax


def predictive_check(
    fit: Fit, column: Any = None, *, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A column's histogram against those of tables of as many rows, simulated from the fit.

    If the model suits the column, about `prob` of the bins, or more, fall inside the band.

    Parameters
    ----------
    fit : MixtureFit or FeatureFit
    column : name, optional
        By default, the column in which the clusters or features stand out most.
    prob : float
        The probability of each bin's interval.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> ax = thali.plots.predictive_check(fit)
    """
    position = one_column(any_fit(fit), column)
    levels = interval_levels(prob)
    histogram, rng = Histogram.of(fit.table, position), np.random.default_rng(0)
    source: Any = fit
    if isinstance(fit, MixtureFit) and not fit.table.playing():
        source = fit.marginal([fit.table.columns[position]])
    rows, width = int(histogram.weights.sum()), len(source.table.columns)
    size = max(2000, min(50 * rows + 10_000, _SIMULATED_CELLS // width))
    simulated = source.table.match(source.simulate(size, rng)).values
    hits = histogram.tally(simulated[:, position if width > 1 else 0])
    # A bin's count is binomial. Its chance is drawn too, so that the band owns up to the
    # simulation's error where the table is longer than the simulation.
    chances = rng.beta(hits + 0.5, size - hits + 0.5, (2000, len(hits)))
    lower, upper = np.quantile(rng.binomial(rows, chances), levels, axis=0)

    ax, edges = style.prepare(ax, "Predictive check"), histogram.edges
    band = f"simulated, {100 * prob:g}%"
    ax.stairs(upper, edges, baseline=lower, fill=True, color=style.BLUE, alpha=0.3, label=band)
    observed = histogram.tally(histogram.values, histogram.weights)
    ax.plot((edges[1:] + edges[:-1]) / 2, observed, "o", ms=2.5, color=style.INK, label="data")
    top = max(upper.max(), observed.max())
    ax.set(xlim=edges[[0, -1]], ylim=(-0.02 * top, 1.2 * top), ylabel="rows")
    style.label(ax.xaxis, style.column_name(fit.table, position) + histogram.remark)
    style.name_levels(ax.xaxis, fit.table, position)
    style.legend(ax, loc="upper right", ncols=2, columnspacing=1)
    return ax
