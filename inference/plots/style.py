"""The look that the figures share, set on their own axes and never through `rcParams`."""

import textwrap
from collections.abc import Hashable
from functools import cache
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ft2font import FT2Font
from matplotlib.patheffects import withStroke
from matplotlib.ticker import ScalarFormatter

from ...models.data.table import Table

INK, GREY, PALE, BLUE = "#22262b", "#6b7280", "#d5d9de", "#1f77b4"
HALO = [withStroke(linewidth=2.5, foreground="white")]

# The first six are after Okabe & Ito, and stay apart for colour-blind readers.
_PALETTE = to_rgba_array(
    [
        *(BLUE, "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b52ab", "#8c564b"),
        *("#a6b727", "#d62745", "#393b79", "#17becf", "#637939", "#f58fb0", "#8c6d31"),
        *("#7f7f7f", "#9c9ede", "#843c39", "#74c476", "#a5248f"),
    ]
)


def color(cluster: Any) -> Any:
    """The RGBA colour of a cluster, or of each of an array of them."""
    return _PALETTE[np.asarray(cluster) % len(_PALETTE)]


def prepare(ax: Axes | None, title: str = "", size: tuple[float, float] = (6, 3.8)) -> Axes:
    """Style the axes, which are those of a new figure if `ax` is None."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    ax.grid(False)
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    return ax


def given_axes(ax: Any, count: int) -> np.ndarray:
    """The user's axes for a figure of `count` panels, flattened."""
    axes = np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"This figure has {count} panels, and ax has {len(axes)}. Pass {count}.")
    return axes


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(fontsize="small", framealpha=0.8, edgecolor="none", handlelength=1.2, **options)


def write_number(ax: Axes, cluster: int, x: float, y: float, above: Any = False) -> None:
    look: dict[str, Any] = {"color": INK, "fontweight": "bold", "path_effects": HALO}
    look |= {"va": "bottom", "fontsize": "small"} if above else {"va": "center"}
    ax.text(x, y, str(cluster), ha="center", **look)


def colorbar(ax: Axes, image: Any, text: str = "") -> None:
    """A thin bar as tall as the image, whatever its aspect."""
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(text, fontsize="small")
    bar.ax.tick_params(color=GREY, labelsize="small")
    bar.ax.spines[:].set_visible(False)


def column_name(table: Table, position: int, width: int = 36, lines: int = 2) -> str:
    """A column's name, wrapped, and cut in the middle if it is still too long."""
    column: Hashable = table.columns[position]
    name = f"column {column}" if isinstance(column, int) else " ".join(str(column).split())
    if len(name) > (room := width * lines):
        name = f"{name[: room // 2 - 1]}…{name[1 - room // 2 :]}"
    return textwrap.fill(name, width)


def literal(text: str) -> dict[str, Any]:
    """Text properties under which `text` is not read as mathematics, and has all its letters."""
    families = list(plt.rcParams["font.family"])
    lacking = {ord(letter) for letter in text if not letter.isascii()}
    lacking -= _letters(font_manager.findfont(font_manager.FontProperties()))
    for font in font_manager.fontManager.ttflist:
        if lacking and _is_plain(font) and (found := lacking & _letters(font.fname)):
            families.append(font.name)
            lacking -= found
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def label(axis: Any, text: str, **options: Any) -> None:
    """Label an x or y axis with a user's text."""
    axis.set_label_text(text, **literal(text), **options)
    if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
        formatter.set_powerlimits((-3, 6))  # longer numbers would run into each other


def name_levels(axis: Any, table: Table, position: int) -> None:
    """If a column holds labels, write them at their codes."""
    levels = [textwrap.fill(str(x)[:24], 12) for x in table.schema[position].levels]
    if levels:
        step = -(-len(levels) // 12)
        shown = levels[::step]
        axis.set_ticks(
            range(0, len(levels), step), shown, fontsize="small", **literal("".join(shown))
        )


def _is_plain(font: font_manager.FontEntry) -> bool:
    """Upright, of ordinary weight, and not the font that has a placeholder for every letter."""
    regular = font.style == "normal" and font.weight in (400, "normal")
    return regular and "lastresort" not in font.name.lower().replace(" ", "")


@cache
def _letters(path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives their files
        return frozenset()
