"""Which rows hold which features, and what each feature adds."""

import math
import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...models.data.table import Table
from ...models.features import buffet
from ...models.options import whole_number
from ..results.base import Fit
from ..results.features import FeatureFit
from . import style
from .data import require, rows_shown, sample_rows, signal_to_noise

_MOST_NAMES = 40


def assignments(fit: Any, *, max_rows: int = 200, ax: Axes | None = None) -> Axes:
    """The feature matrix Z in left-ordered form, each cell shaded by its probability.

    Parameters
    ----------
    fit : FeatureFit or binary matrix
        A matrix may be, say, a draw of `buffet.draw`.
    max_rows : int
        A longer table is shown by a random sample of this many rows, in their own order.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> ax = thali.plots.assignments(thali.buffet.draw(30, alpha=4, random_seed=0))
    """
    if isinstance(fit, Fit):
        chances = np.asarray(require(fit, FeatureFit).probabilities, float)
    else:
        chances = buffet.left_ordered(fit)
    total, count = chances.shape
    chances = chances[sample_rows(Table(chances, ()), whole_number("max_rows", max_rows))]
    ax = style.prepare(ax, "Assignments", (4.5, 4.8))
    if not count:
        return _say(ax, "No features")
    # An identity below the rows records where each column went.
    order = buffet.left_ordered(np.r_[chances > 0.5, np.eye(count)])[-count:].argmax(axis=0)
    look: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1, "interpolation": "nearest"}
    ax.imshow(chances[:, order], aspect="auto", **look)
    if isinstance(fit, Fit):
        step = math.ceil(count / 12)
        ax.set_xticks(range(0, count, step), map(str, order[::step]))
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel="feature, left-ordered", ylabel=rows_shown(len(chances), total), yticks=[])
    ax.spines[:].set_visible(False)
    return ax


def loadings(
    fit: FeatureFit, shape: tuple[int, int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """What each feature adds to a row: a heat map or, given their `shape`, images.

    Parameters
    ----------
    fit : FeatureFit
    shape : (height, width), optional
        Read each row as an image. Images are in the data's units. The heat map is in units of
        each column's noise, since columns may differ in theirs.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((100, 2)) < 0.3) @ rng.normal(0, 3, (2, 6)) + rng.normal(size=(100, 6))
    >>> fit = thali.fit_features(x, draws=200, random_seed=0, progressbar=False)
    >>> ax = thali.plots.loadings(fit, shape=(2, 3))
    """
    table, count = require(fit, FeatureFit).table, fit.n_features
    if shape is None:
        ax = style.prepare(ax, "Loadings", (7, min(3 + 0.2 * count, 8)))
    else:
        shape = image_shape(table, shape)
        across = max(1, min(count, max(6, math.ceil(math.sqrt(2.5 * count)))))
        height = 6.5 * math.ceil(count / across) / max(across, 3) * shape[0] / shape[1]
        ax = style.prepare(ax, "Loadings", (7, np.clip(1.2 * height + 0.5, 2, 9)))
    if not count:
        return _say(ax, "No features")

    values = signal_to_noise(fit) if shape is None else np.asarray(fit.loadings, float)
    reach = np.abs(values).max()
    look: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    if shape is not None:
        captions = [str(feature) for feature in range(count)]
        style.colorbar(ax, _draw_images(ax, values.reshape(-1, *shape), across, captions, look))
        return ax
    image = ax.imshow(values, aspect="auto", interpolation="nearest", **look)
    style.colorbar(ax, image, "in noise standard deviations")
    if count <= 12 and values.shape[1] <= 12:
        for (feature, column), value in np.ndenumerate(values):
            ink = "white" if abs(value) > 0.6 * reach else style.INK
            text = f"{value:z.{int(reach < 100)}f}"
            ax.text(column, feature, text, color=ink, ha="center", va="center", fontsize="small")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set_ylabel("feature")
    ax.spines[:].set_visible(False)
    if values.shape[1] > len(table.columns):
        table = Table(values, tuple(np.asarray(fit.idata["posterior/measure"]).tolist()))
    _name_columns(ax, table)
    return ax


def reconstructions(
    fit: FeatureFit, shape: tuple[int, int], rows: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Rows as images, above their posterior means without the noise. Gaps are orange.

    Parameters
    ----------
    fit : FeatureFit
    shape : (height, width)
    rows : array or frame, optional
        The rows to show, of which the first eight are. By default, those that were fitted.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((100, 2)) < 0.3) @ rng.normal(0, 3, (2, 6)) + rng.normal(size=(100, 6))
    >>> fit = thali.fit_features(x, draws=200, random_seed=0, progressbar=False)
    >>> ax = thali.plots.reconstructions(fit, (2, 3), x[10:14])
    """
    table = require(fit, FeatureFit).table
    shape = image_shape(table, shape)
    given = (table if rows is None else table.match(rows)).values[:8]
    clean = fit.reconstruct(Table(given, table.columns))
    height = np.clip(14 / max(len(given), 4) * shape[0] / shape[1] + 0.5, 2, 9)
    ax = style.prepare(ax, "Rows, above their reconstructions", (7, height))
    room = np.median(fit.noise_sd * [not each.support for each in table.schema]) / 4
    low, high = np.nanmin(clean), np.nanmax(clean) + room
    look = {"cmap": "gray_r", "vmin": low, "vmax": high}
    _draw_images(ax, np.r_[given, clean].reshape(-1, *shape), len(given), [], look)
    return ax


def image_shape(table: Table, shape: Any) -> tuple[int, int]:
    """`shape`, if it holds one row of the table."""
    whole = np.shape(shape) == (2,) and all(isinstance(n, numbers.Integral) for n in shape)
    if not (whole and min(shape) > 0 and math.prod(shape) == len(table.columns)):
        raise ValueError(
            f"shape is {shape!r}, and must be a (height, width) whose product is the number of "
            f"columns, {len(table.columns)}."
        )
    if any(column.kind == "category" and len(column.support) > 2 for column in table.schema):
        raise ValueError("Rows with a column of categories are not images. Leave out shape.")
    return shape[0], shape[1]


def _draw_images(
    ax: Axes, images: np.ndarray, across: int, captions: list[str], look: dict[str, Any]
) -> Any:
    """Tile images on one axes, which is far quicker than axes for each. Returns the last."""
    count, height, width = images.shape
    gap = 0.1 * max(height, width)
    down = height + gap * (3 if captions else 1)
    for i, image in enumerate(images):
        left, top = i % across * (width + gap), i // across * down
        xs, ys = left + np.array([0, width, width, 0]), top + np.array([0, 0, height, height])
        ax.fill(xs, ys, facecolor="#f6c667", linewidth=0, zorder=-1)  # shows through the gaps
        ax.fill(xs, ys, fill=False, edgecolor=style.PALE, clip_on=False)
        extent = (left, left + width, top + height, top)
        drawn = ax.imshow(image, extent=extent, interpolation="nearest", **look)
        if captions:
            place = (left + width / 2, top + height + gap / 3)
            ax.text(*place, captions[i], ha="center", va="top", fontsize="small")
    bottom = math.ceil(count / across) * down - gap
    ax.set(xlim=(0, across * (width + gap) - gap), ylim=(bottom, 0))
    ax.set_axis_off()
    ax.set_anchor("NW")
    return drawn


def _name_columns(ax: Axes, table: Table) -> None:
    if table.columns == tuple(range(len(table.columns))):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        ax.set_xlabel("column")
        return
    positions = range(0, len(table.columns), math.ceil(len(table.columns) / _MOST_NAMES))
    names = [style.column_name(table, position, 22, lines=1) for position in positions]
    upright = len(names) * (2 + max(map(len, names))) > 60
    look = style.literal("".join(names))
    look["fontsize"] = "x-small" if len(names) > 20 else "small"
    ax.set_xticks(positions, names, rotation=90 * upright, **look)


def _say(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=style.GREY)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color=style.PALE)
    return ax
