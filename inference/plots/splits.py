"""The tree of a mixture's clusters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...models.options import whole_number
from ..results.mixture import MixtureFit
from . import style
from .data import require

_BEYOND = 6  # levels that are drawn below the fit's own


def tree(fit: MixtureFit, *, max_clusters: int | None = None, ax: Axes | None = None) -> Axes:
    """The tree of clusters, with the posterior probability that each split is real.

    A line across the tree at any level meets the clusters of `fit.cut` there. The fit's own
    clusters have their colours and numbers, and each branch ends in its number of rows.

    Parameters
    ----------
    fit : MixtureFit
    max_clusters : int, optional
        The finest level to draw. By default, six more than the fit has.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> x = np.random.default_rng(0).normal([0] * 60 + [10] * 40 + [50] * 20)
    >>> fit = thali.fit_mixture(x, draws=200, random_seed=0, progressbar=False)
    >>> thali.plots.tree(fit).get_ylabel()
    'clusters'
    """
    own = require(fit, MixtureFit).n_clusters
    finest = own + _BEYOND if max_clusters is None else whole_number("max_clusters", max_clusters)
    levels = fit.levels
    finest, owners = min(finest, levels.most), levels.owners(own)
    branches = [np.arange(levels.most)]  # each one's pieces, from left to right
    forks = levels.forks()[: finest - 1]
    for fork in forks:
        at = next(i for i, pieces in enumerate(branches) if fork.sides[0][0] in pieces)
        branches[at : at + 1] = fork.sides

    ax = style.prepare(ax, "Tree of clusters", (max(5, 1.5 + 0.42 * finest), 4.4))
    tips = np.empty((levels.most, 2))  # where the branch that holds each piece has been drawn to
    for x, pieces in enumerate(branches):
        tips[pieces] = x, finest + 0.5

    def draw_up(pieces: np.ndarray, top: float) -> float:
        x, bottom = tips[pieces[0]]
        inside = np.ptp(owners[pieces]) == 0
        shade = style.color(owners[pieces[0]]) if inside else style.GREY
        ax.plot([x, x], [bottom, top], color=shade, linewidth=2, solid_capstyle="butt")
        return float(x)

    def write_numbers() -> None:
        for cluster in range(own):
            style.write_number(ax, cluster, tips[owners == cluster][0, 0], own)

    for count, fork in reversed(list(enumerate(forks, 2))):
        if count == own:
            write_numbers()
        y = count - 0.5
        ends = [draw_up(side, y) for side in fork.sides]
        tips[np.concatenate(fork.sides)] = np.mean(ends), y
        ax.plot(
            ends, [y, y], color=style.GREY, linewidth=1.2, ls="-" if fork.support > 0.5 else ":"
        )
        look: dict[str, Any] = {
            "fontsize": "x-small",
            "color": style.INK,
            "path_effects": style.HALO,
        }
        ax.annotate(
            f"{fork.support:.0%}", (np.mean(ends), y), (3, 2), textcoords="offset points", **look
        )
    draw_up(np.arange(levels.most), 0.6)
    ax.axhline(own, color=style.PALE, linewidth=8, zorder=0)
    sizes = [f"{levels.sizes[pieces].sum():,}" for pieces in branches]
    ax.set_xticks(range(finest), sizes, rotation=90 if finest > 10 else 0)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlim=(-0.7, finest - 0.3), ylim=(finest + 0.5, 0.5), xlabel="rows", ylabel="clusters")
    return ax
