"""How the clusters depend on a mixture's covariates, and its regressions on its predictors."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ...models.data.table import Table
from ...models.options import interval_levels
from ..results.mixture import MixtureFit
from ..results.mixture_margins import typical_rows
from . import style
from .data import one_column, require, sample_rows

_MOST_PANELS, _ACROSS = 9, 3  # as many as a page can hold
_MOST_POINTS = 3000  # more would only hide the lines
_GRID = 30  # points on a curve
_AVERAGED = 400  # rows, and draws


def effects(
    fit: MixtureFit, columns: Any = None, *, prob: float = 0.9, ax: Any = None
) -> np.ndarray:
    """Each cluster's probability against each covariate, with credible bands.

    A point is the mean over the fitted rows, if all had that value and kept their other ones. The
    groups have a panel too.

    Parameters
    ----------
    fit : MixtureFit
    columns : name or list of names, optional
        By default, the first nine of the covariates and the groups.
    prob : float
        The bands' probability.
    ax : array of Axes, optional
        One for each column.

    Examples
    --------
    >>> import thali
    >>> age = np.linspace(20, 80, 100)
    >>> table = {"x": np.random.default_rng(0).normal(8 * (age > 50)), "age": age}
    >>> fit = thali.fit_mixture(table, covariates="age", draws=100, progressbar=False)
    >>> axes = thali.plots.effects(fit)
    """
    table, ends = require(fit, MixtureFit).table, interval_levels(prob)
    positions = _playing(table, columns, "covariates", "groups")
    axes = _panels(ax, len(positions), "Weights")
    for each, j in zip(axes, positions, strict=True):
        grid, rows, draws = (
            _grid(table, j),
            typical_rows(table, _AVERAGED, np.random.default_rng(0)),
            [],
        )
        for value in grid:
            rows[:, j] = value
            draws.append(fit.weight_draws(rows, _AVERAGED).mean(axis=1))
        _draw_curves(each, table, j, grid, np.stack(draws, axis=1), ends)
        each.set(ylim=(0, 1), ylabel="probability")
    _name_clusters(axes[:_ACROSS][-1])
    return axes


def regressions(
    fit: MixtureFit,
    column: Any = None,
    predictors: Any = None,
    *,
    prob: float = 0.9,
    ax: Any = None,
) -> np.ndarray:
    """A column against each predictor, with each cluster's line and its credible band.

    In each panel, the lines have the other predictors at their means. The points are as recorded.

    Parameters
    ----------
    fit : MixtureFit
    column : name, optional
        By default, the first continuous one.
    predictors : name or list of names, optional
        By default, the first nine.
    prob : float
        The bands' probability.
    ax : array of Axes, optional
        One for each predictor.
    """
    table, ends = require(fit, MixtureFit).table, interval_levels(prob)
    positions, family = _playing(table, predictors, "predictors"), fit.families[0]
    response = family.columns[0] if column is None else one_column(fit, column)
    if response not in family.columns:
        raise ValueError(f"Column {column!r} is not continuous, so it has no regression.")
    posterior, place = fit.idata["posterior"].to_dataset(), family.columns.index(response)
    means, slopes = (
        np.concatenate(posterior[x].values[..., place]) for x in ("means", "coefficients")
    )
    axes, some = _panels(ax, len(positions), "Regressions"), sample_rows(table, _MOST_POINTS)
    shades = style.color(np.asarray(fit.labels)[some])
    for each, j in zip(axes, positions, strict=True):
        grid = _grid(table, j)
        rows = np.full((len(grid), len(table.columns)), np.nan)
        rows[:, j] = grid
        lines = means[:, None] + family.design.matrix(rows) @ slopes.mT  # type: ignore[attr-defined]
        each.scatter(*table.values[some][:, [j, response]].T, s=8, c=shades, alpha=0.4, linewidth=0)
        _draw_curves(each, table, j, grid, lines, ends)
        style.label(each.yaxis, style.column_name(table, response))
    _name_clusters(axes[:_ACROSS][-1])
    return axes


def _playing(table: Table, columns: Any, *roles: str) -> list[int]:
    found, wanted = table.playing(*roles), " or ".join(roles)
    if not found:
        raise ValueError(f"This figure needs a fit that was given {wanted}.")
    if columns is None:
        return found[:_MOST_PANELS]
    for j in np.setdiff1d(chosen := table.positions(columns), found):
        raise ValueError(f"Column {table.columns[j]!r} is not among the {wanted}.")
    return chosen.tolist()


def _panels(ax: Any, count: int, title: str) -> np.ndarray:
    if ax is None:
        across, down = min(count, _ACROSS), -(-count // _ACROSS)
        figure = plt.figure(figsize=(2 + 3.2 * across, 0.6 + 3 * down), layout="constrained")
        ax = [figure.add_subplot(down, across, i + 1) for i in range(count)]
    axes = style.given_axes(ax, count)
    for i, each in enumerate(axes):
        style.prepare(each, "" if i else title)
    return axes


def _name_clusters(ax: Axes) -> None:
    style.legend(
        ax, title="cluster", title_fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    )


def _grid(table: Table, position: int) -> np.ndarray:
    """A column's first levels, or its two values; or else its range, less the farthest rows."""
    x = table.values[:, position]
    if table.schema[position].levels or len(np.unique(x)) == 2:
        return np.unique(x)[:_GRID]
    low, high = np.quantile(x, [0.005, 0.995])
    return np.linspace(low, high, _GRID)


def _draw_curves(
    ax: Axes, table: Table, position: int, grid: np.ndarray, draws: np.ndarray, ends: Any
) -> None:
    """`draws` is (draw, grid, cluster). Levels have points and bars, side by side."""
    count, (lower, upper) = draws.shape[2], np.quantile(draws, ends, axis=0)
    for k, mean in enumerate(draws.mean(axis=0).T):
        shade = style.color(k)
        if table.schema[position].levels or len(grid) == 2:
            at = grid + 0.5 * (grid[1] - grid[0]) * ((k + 0.5) / count - 0.5)
            ax.vlines(at, lower[:, k], upper[:, k], color=shade, alpha=0.5, linewidth=2)
            ax.plot(at, mean, "o", markersize=4, color=shade, label=str(k))
        else:
            ax.fill_between(grid, lower[:, k], upper[:, k], color=shade, alpha=0.2, linewidth=0)
            ax.plot(grid, mean, color=shade, label=str(k))
    ax.locator_params(axis="x", nbins=5)
    style.label(ax.xaxis, style.column_name(table, position))
    style.name_levels(ax.xaxis, table, position)
