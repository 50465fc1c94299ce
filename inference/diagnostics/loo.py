"""Leave-one-out cross-validation of many rows, a block at a time."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ...models.memory import require_memory
from ..draws import log_mean_exp

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO

_ALWAYS_SMOOTHED = 4000  # rows
_EVEN = np.log(1.5)


def leave_one_out(
    blocks: Iterable[np.ndarray], rows: int, counts: np.ndarray | None = None, normal: bool = False
) -> "ELPDDataLOO":
    """ArviZ's PSIS-LOO, without ever holding every row's log-likelihood under every draw.

    Smoothing takes 0.1 ms a row. In a table of over 4,000 it is left out, and Pareto k is NaN, for
    rows that have no importance weight over 1.5 times their mean: there it has nothing to do.

    Parameters
    ----------
    blocks : iterable of arrays (chain, draw, row)
        The log-likelihood of successive rows, each with its own latent variables integrated out.
    rows : int
        How many there are in all.
    counts : array (row,), optional
        How often each row occurs. One occurrence is left out at a time.
    normal : bool
        Whether a row's log-likelihood is a sum over so many parameters that it is normal across
        draws. Importance sampling then fails, but its limit is known: the mean less half the
        variance. Rows whose variance is over 1 take that, and their Pareto k is NaN.
    """
    from arviz_stats.utils import ELPDDataLOO  # which takes a second to import

    if counts is not None:
        require_memory(24 * counts.sum(), "A score for each counted row", "Use log_density.")
    parts = []
    for block in blocks:
        chains, draws, _ = block.shape
        if chains * draws < 30:
            raise ValueError(f"{chains * draws} draws are too few for LOO. Sample at least 400.")
        parts.append(_score(block, rows <= _ALWAYS_SMOOTHED, normal))
    elpd_i, pareto_k, p_i = (
        np.repeat(np.concatenate(part), 1 if counts is None else counts)
        for part in zip(*parts, strict=True)
    )
    good_k = min(1 - 1 / np.log10(chains * draws), 0.7)
    if bad := int((pareto_k > good_k).sum()):
        warnings.warn(
            f"LOO is too hopeful for {bad} of {len(elpd_i)} rows, which sway the fit strongly "
            f"(Pareto k over {good_k:.2f}). To be sure of them, refit without them and use "
            "log_density.",
            stacklevel=3,
        )
    coords = {"row": np.arange(len(elpd_i))}
    return ELPDDataLOO(
        elpd=float(elpd_i.sum()),
        se=float(np.sqrt(len(elpd_i) * elpd_i.var())),
        p=float(p_i.sum()),
        n_samples=chains * draws,
        n_data_points=len(elpd_i),
        scale="log",
        warning=bad > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(elpd_i, coords, name="elpd_i"),
        pareto_k=xr.DataArray(pareto_k, coords, name="pareto_k"),
    )


def untied(block: np.ndarray) -> np.ndarray:
    """PSIS refuses ties, which a row with no values has. This adds a ramp far below any error."""
    chains, draws, _ = block.shape
    return block + np.linspace(0, 1e-9, chains * draws).reshape(chains, draws, 1)


def _score(block: np.ndarray, smooth_all: bool, normal: bool) -> np.ndarray:
    """Each row's expected log density, Pareto k and effective number of parameters."""
    from arviz_stats.base import array_stats

    flat = block.reshape(-1, block.shape[2])
    elpd, pareto_k = -log_mean_exp(-flat), np.full(flat.shape[1], np.nan)
    uneven = smooth_all | (elpd - flat.min(axis=0) > _EVEN)
    if normal:
        variances = flat.var(axis=0, ddof=1)
        elpd = np.where(variances > 1, flat.mean(axis=0) - variances / 2, elpd)
        uneven &= variances <= 1
    if uneven.any():
        each = untied(block[..., uneven]).reshape(len(flat), -1).T
        log_weights, pareto_k[uneven] = array_stats.psislw(each, axis=-1)
        elpd[uneven] = log_mean_exp((log_weights + each).T) + np.log(len(flat))
    return np.array([elpd, pareto_k, log_mean_exp(flat.copy()) - elpd])
