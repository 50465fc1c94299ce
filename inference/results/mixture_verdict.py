"""Whether the chains agree on what a mixture's fit reports."""

from typing import Any

import numpy as np

from ...models.data.table import Table
from ..diagnostics.clusters import agreement
from ..diagnostics.convergence import Convergence, check_convergence
from ..draws import FEWEST_DRAWS
from .mixture_tree import Levels

_SPOKEN = {
    "n_clusters": "the number of clusters",
    "n_components": "the number of components",
    "weights": "the weights",
    "means": "the means",
    "covariances": "the variances",
}
_FEWEST_ROWS = 20  # a smaller cluster comes and goes, so its parameters have little meaning


def judge_components(idata: Any, sizes: np.ndarray, skipped: tuple[str, ...] = ()) -> Convergence:
    """The verdict on the partitions of the components, and on every aligned parameter."""
    posterior, judged = idata["posterior"], _large(sizes)
    draws = {"the log-likelihood": idata["sample_stats"]["loglik"].values}
    for name in dict.fromkeys(["n_clusters", *map(str, posterior.data_vars)]):
        values = posterior[name].values
        if "unaligned" in posterior[name].attrs or name in skipped:
            continue
        if posterior[name].dims[-1].endswith("_bis"):
            values = np.diagonal(values, axis1=-2, axis2=-1)
        if "cluster" in posterior[name].dims:
            values = values[:, :, judged]
        if name.endswith("probabilities"):  # one that is all but certain need never change
            values = values[:, :, np.abs(np.median(values, axis=(0, 1)) - 0.5) < 0.499]
        draws[_SPOKEN.get(name, name)] = values
    return check_convergence(draws, idata["point_estimate"].attrs["disagreement"])


def judge_clusters(idata: Any, table: Table, levels: Levels, sizes: np.ndarray) -> Convergence:
    """The verdict where clusters may hold several components, on which chains need not agree."""
    strict = judge_components(idata, sizes, skipped=("n_clusters",))
    log_likelihoods, count = idata["sample_stats"]["loglik"].values, len(sizes)
    still = np.ptp(log_likelihoods, axis=1) == 0
    if (
        log_likelihoods.shape[1] < FEWEST_DRAWS
        or still.any()
        or not np.isfinite(log_likelihoods).all()
    ):
        return strict
    tree = levels.tree

    def in_doubt(number: int) -> np.ndarray:
        owners = levels.owners(number)
        # At its own level each draw has its own clusters. Any other is imposed on its components.
        draws = tree.clusters if number == levels.number else owners[tree.pieces]
        discord = agreement.discord(owners[levels.labels[tree.rows]], draws, tree.weights, number)
        return (discord > agreement.DOUBT) & _large(np.bincount(owners, levels.sizes))

    if (doubtful := in_doubt(count)).any():
        nearest = sorted(range(2, min(2 * count, levels.most) + 1), key=lambda n: abs(n - count))
        level = next((n for n in nearest if n != count and not in_doubt(n).any()), None)
        lists = (
            np.flatnonzero(doubtful).tolist(),
            np.flatnonzero(~doubtful & _large(sizes)).tolist(),
        )
        return strict._replace(converged=False, message=agreement.doubt_message(*lists, level))
    if strict.converged:
        return strict
    gap = agreement.density_gap(log_likelihoods, sizes.sum() * len(table.modelled))
    if gap > agreement.DENSITY_NATS:
        message = (
            f"Every cluster is safe, but the chains' densities differ by {gap:.2f} nats a cell. "
            "Predictions average them, and improve with more `chains`."
        )
        return strict._replace(converged=False, message=message)
    message = "The chains agree on the clusters and the density, though not on every parameter."
    return strict._replace(converged=True, message=message)


def _large(sizes: np.ndarray) -> np.ndarray:
    return sizes >= min(_FEWEST_ROWS, sizes.max() / 4)
