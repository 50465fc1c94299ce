"""The co-clustering matrix."""

import numpy as np
from matplotlib.axes import Axes

from ...models.options import whole_number
from ..results.mixture import MixtureFit
from . import style
from .data import require, rows_shown, sample_rows


def co_clustering(fit: MixtureFit, *, max_rows: int = 400, ax: Axes | None = None) -> Axes:
    """The probability that two rows share a cluster, with the rows sorted by cluster.

    Sharp blocks are sure clusters. Within a block the surest rows come first.

    Parameters
    ----------
    fit : MixtureFit
    max_rows : int
        A longer table is shown by a random sample of this many rows.
    ax : Axes, optional

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> ax = thali.plots.co_clustering(fit)
    """
    table = require(fit, MixtureFit).table
    rows = sample_rows(table, whole_number("max_rows", max_rows))
    matrix, labels = fit.co_clustering(table.take(rows)), np.asarray(fit.labels)[rows]
    belonging = np.sum(matrix, axis=1, where=labels[:, None] == labels)
    order = np.lexsort([-belonging, labels])

    ax = style.prepare(ax, "Co-clustering", (5.2, 4.4))
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1)
    ax.set_anchor("W")
    style.colorbar(ax, image, "chance of sharing a cluster")
    sizes = np.bincount(labels)
    middles, named = sizes.cumsum() - sizes / 2 - 0.5, [0]
    for cluster in np.flatnonzero(sizes):
        if middles[cluster] - middles[named[-1]] > len(rows) / 10:  # room for its number
            named.append(int(cluster))
    ax.set_xticks(middles[named], map(str, named))
    ax.set_yticks(middles[named], map(str, named))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel(f"{rows_shown(len(rows), table.total)}, by cluster")
    return ax
