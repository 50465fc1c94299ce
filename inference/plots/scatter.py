"""The rows of a mixture, coloured by cluster, with the clusters' ellipses."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from ...models.options import interval_levels
from ..results.mixture import MixtureFit
from . import style
from .data import require, rows_shown, telling_columns
from .densities import draw_stacked
from .geometry import SURE, Plane, Sample, best_plane, ellipses, wild

_MOST_ROWS = 4000
_MOST_PROJECTED = 50  # columns
_BOLD_RINGS = 60  # the most that are drawn at full strength
_UNSURE = f"under {SURE:.0%} sure"


def clusters(
    fit: MixtureFit, columns: Any = None, *, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """The rows coloured by cluster, with an ellipse for each cluster and uncertain rows ringed.

    A row with gaps is a triangle, drawn where its own cluster expects it. Of a long table, about
    4,000 rows are drawn, with some from every cluster.

    Parameters
    ----------
    fit : MixtureFit
    columns : name or list of names, optional
        By default all. One gives a histogram and two a scatter plot. More are projected on the
        plane that best separates the clusters.
    prob : float
        The share of a cluster that its ellipse holds.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) + [[0], [6]] * 50
    >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
    >>> thali.plots.clusters(fit, [0, 2]).get_ylabel()
    'column 2'
    """
    table = require(fit, MixtureFit).table
    positions = telling_columns(fit) if columns is None else table.modelled_positions(columns)
    if columns is None and len(positions) == 2:
        positions = np.sort(positions)
    interval_levels(prob)
    sample = Sample.of(fit, _MOST_ROWS)
    title = f"{fit.n_clusters} cluster{'s' * (fit.n_clusters != 1)}"
    if len(positions) == 1:
        ax = style.prepare(ax, title)
        _draw_line(ax, fit, sample, positions[0])
        return ax

    if len(positions) == 2:
        plane, names = (
            Plane(positions, np.eye(2)),
            [style.column_name(table, p) for p in positions],
        )
    else:
        plane, names = best_plane(fit, positions[:_MOST_PROJECTED])
    ax = style.prepare(ax, title, (6, 4.8))
    outlines, far = _draw_plane(ax, fit, sample, plane, prob)
    for cluster, outline in outlines.items():
        low, high = outline.min(axis=1), outline.max(axis=1)
        # A number would hide a small ellipse, so it stands above.
        small = np.max((high - low) / [np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())]) < 0.12
        x, y = (low + high) / 2
        style.write_number(ax, cluster, x, high[1] if small else y, above=small)
    style.label(ax.xaxis, names[0])
    style.label(ax.yaxis, names[1])
    for axis, position in zip(
        (ax.xaxis, ax.yaxis), positions[: 2 * (len(positions) == 2)], strict=False
    ):
        style.name_levels(axis, table, position)
    if keys := _marks(sample, plane.positions):
        style.legend(ax, handles=keys)
    remarks = [f"{far:,} beyond the axes"] if far else []
    if len(table.values) > _MOST_ROWS:
        remarks.insert(0, rows_shown(len(sample.labels), len(table.values)))
    ax.set_title(", ".join(remarks), loc="right", fontsize="small", color=style.GREY)
    return ax


def pairs(fit: MixtureFit, columns: Any = None, *, prob: float = 0.9, ax: Any = None) -> np.ndarray:
    """`clusters` for every pair of columns, with histograms on the diagonal.

    Parameters
    ----------
    fit : MixtureFit
    columns : list of names, optional
        By default all, or the five that best separate the clusters.
    prob : float
        The share of a cluster that its ellipse holds.
    ax : square array of Axes, optional

    Returns
    -------
    ndarray of Axes (columns, columns)

    Examples
    --------
    >>> import thali
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) + [[0], [6]] * 50
    >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
    >>> thali.plots.pairs(fit).shape
    (3, 3)
    """
    table = require(fit, MixtureFit).table
    positions = (
        np.sort(telling_columns(fit)[:5]) if columns is None else table.modelled_positions(columns)
    )
    interval_levels(prob)
    count, sample = len(positions), Sample.of(fit, _MOST_ROWS // 2)
    if ax is None:
        side = 2.5 + 1.4 * count
        ax = plt.subplots(count, count, figsize=(side, side), sharex="col", layout="constrained")[1]
    axes = style.given_axes(ax, count**2).reshape(count, count)
    for (i, j), each in np.ndenumerate(axes):
        if j > i:
            each.set_axis_off()
            continue
        style.prepare(each).locator_params(nbins=4)
        if i == j:
            draw_stacked(each, fit, positions[i])
            each.set_yticks([])
            each.spines["left"].set_visible(False)
        else:
            _draw_plane(each, fit, sample, Plane(positions[[j, i]], np.eye(2)), prob, area=0.45)
            each.tick_params(labelleft=j == 0)
        each.tick_params(labelbottom=i == count - 1)
        if i == count - 1:
            style.label(each.xaxis, style.column_name(table, positions[j], 20), fontsize="small")
            style.name_levels(each.xaxis, table, positions[j])
        if j == 0 and i:
            style.label(each.yaxis, style.column_name(table, positions[i], 20), fontsize="small")
            style.name_levels(each.yaxis, table, positions[i])
    keys = [_key(f"cluster {k}", style.color(k), "none") for k in range(min(fit.n_clusters, 20))]
    keys += _marks(sample, positions) if count > 1 else []
    style.legend(axes[0, -1], handles=keys, loc="upper right", ncols=1 + (len(keys) > 8))
    axes[0, -1].get_legend().set_in_layout(False)
    return axes


def _draw_plane(
    ax: Axes, fit: MixtureFit, sample: Sample, plane: Plane, prob: float, area: float = 1.0
) -> tuple[dict[int, np.ndarray], int]:
    """Returns the outlines of the ellipses drawn, and the number of wild rows left off."""
    points, outlines = (
        plane.project(sample.filled(fit, plane.positions)),
        ellipses(fit, plane, prob),
    )
    placed, far = sample.shown(plane.positions), wild(points, sample.labels, outlines)
    shown = placed & ~far
    area *= np.clip(350 / np.sqrt(len(points)), 7, 32)
    areas = area * np.clip(sample.counts / sample.counts.mean(), 0.15, 12)
    colors, gaps = style.color(sample.labels), sample.gaps(plane.positions).any(axis=1)

    def draw(which: np.ndarray, scale: float = 1.0, **options: Any) -> None:
        ax.scatter(points[which, 0], points[which, 1], s=scale * areas[which], **options)

    whole, filled = shown & ~gaps, shown & gaps
    draw(whole, facecolors=colors[whole], edgecolors="none", alpha=0.7)
    draw(filled, facecolors="none", edgecolors=colors[filled], marker="^", linewidths=0.7)
    # Rings lie beneath the points, and fade as they multiply, so that they hide none.
    ringed = shown & sample.uncertain
    ink = (*to_rgb(style.INK), np.clip(_BOLD_RINGS / max(ringed.sum(), 1), 0.2, 1))
    draw(ringed, 2.0, facecolors="none", edgecolors=[ink], linewidths=0.6, zorder=0.8)

    drawn = {cluster: outlines[cluster] for cluster in np.unique(sample.labels[~far])}
    for cluster, outline in drawn.items():
        shade = style.color(cluster)
        ax.fill(*outline, facecolor=(*shade[:3], 0.08), edgecolor=shade, linewidth=1.2, zorder=0.5)
    return drawn, int(np.sum(placed & far))


def _draw_line(ax: Axes, fit: MixtureFit, sample: Sample, position: int) -> None:
    """One column: the stacked histogram, above a tick for each uncertain row."""
    histogram = draw_stacked(ax, fit, position)
    edges, heights = histogram.edges, histogram.heights()
    labels = np.asarray(fit.labels)[histogram.rows]
    for cluster in range(fit.n_clusters):
        if (own := histogram.heights(labels == cluster)).any():
            peak = own.argmax()
            style.write_number(
                ax, cluster, edges[peak : peak + 2].mean(), heights[peak], above=True
            )
    doubtful = sample.values[sample.uncertain & sample.shown(np.array([position])), position]
    if len(doubtful):
        level = np.full(len(doubtful), -0.025 * heights.max())
        ax.plot(doubtful, level, "|", color=style.INK, label=_UNSURE)
        style.legend(ax)
    ax.set(xlim=edges[[0, -1]], ylim=heights.max() * np.array([-0.05, 1.12]), ylabel="density")
    style.label(ax.xaxis, style.column_name(fit.table, position) + histogram.remark)
    style.name_levels(ax.xaxis, fit.table, position)


def _marks(sample: Sample, positions: np.ndarray) -> list[Line2D]:
    """Legend entries for the marks in use."""
    shown, keys = sample.shown(positions), []
    if sample.uncertain[shown].any():
        keys.append(_key(_UNSURE, style.PALE, style.INK))
    if sample.gaps(positions)[shown].any():
        keys.append(_key("gaps filled", "none", style.GREY, marker="^"))
    return keys


def _key(text: str, face: Any, edge: Any, marker: str = "o") -> Line2D:
    return Line2D([], [], ls="", marker=marker, mfc=face, mec=edge, mew=0.7, label=text)
