"""A fit on one page."""

from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from ..results.base import Fit
from ..results.mixture import MixtureFit
from . import style
from .checks import number, predictive_check, trace
from .data import any_fit
from .densities import density
from .features import assignments, image_shape, loadings, reconstructions
from .partitions import co_clustering
from .scatter import clusters


def overview(
    fit: Fit, *, columns: Any = None, shape: tuple[int, int] | None = None, ax: Any = None
) -> np.ndarray:
    """The main figures of a fit on one page. `fit.plot()` calls this.

    Parameters
    ----------
    fit : MixtureFit or FeatureFit
    columns : name or list of names, optional
        For a mixture, the columns of `clusters`. The first is that of the density and the check.
    shape : (height, width), optional
        For features, read each row as an image.
    ax : sequence of Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of Axes
        For a mixture: `clusters`, `number`, `co_clustering`, `density`, `predictive_check` and
        `trace`. For features: `loadings`, `assignments`, `number`, `predictive_check`, `trace`
        and, given a shape, `reconstructions`.

    Examples
    --------
    >>> import thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> figure = fit.plot()[0].figure
    """
    table = any_fit(fit).table
    column = None if columns is None else table.columns[table.positions(columns)[0]]
    check = partial(predictive_check, column=column)
    panels: list[Callable[..., Any]]
    if isinstance(fit, MixtureFit):
        if shape is not None:
            raise ValueError("shape is for a fit of features. Leave it out.")
        layout = "AAB;AAC;DEF"
        panels = [partial(clusters, columns=columns), number, co_clustering]
        panels += [partial(density, column=column), check, trace]
    else:
        layout = "AAB;AAB;CDE"
        panels = [partial(loadings, shape=shape), assignments, number, check, trace]
        if shape is not None:
            layout = "AAB;FFB;CDE"
            panels.append(partial(reconstructions, shape=image_shape(table, shape)))
    if ax is None:
        named = plt.figure(figsize=(11, 8.2), layout="constrained").subplot_mosaic(layout)
        ax = [named[letter] for letter in sorted(named)]
    axes = style.given_axes(ax, len(panels))
    for panel, each in zip(panels, axes, strict=True):
        panel(fit, ax=each)
    return axes
