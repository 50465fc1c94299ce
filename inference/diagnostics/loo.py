"""Leave-one-out cross-validation of many rows, a block at a time."""

import warnings
from collections.abc import Iterable

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO

from ...models.table import require_memory
from .densities import log_mean_exp

_ALWAYS_SMOOTHED = 20_000  # rows
_EVEN = np.log(1.5)


def leave_one_out(blocks: Iterable[np.ndarray], counts: np.ndarray | None = None) -> ELPDDataLOO:
    """ArviZ's PSIS-LOO, without ever holding every row's log-likelihood under every draw.

    Smoothing takes 0.2 ms a row. Past the first 20,000 it is left out, and Pareto k is NaN, for
    rows that have no importance weight over 1.5 times their mean: there it has nothing to do.

    Parameters
    ----------
    blocks : iterable of arrays (chain, draw, row)
        The log-likelihood of successive rows, each with its own latent variables integrated out.
    counts : array (row,), optional
        How often each row occurs. One occurrence is left out at a time.
    """
    if counts is not None:
        require_memory(24 * counts.sum(), "A score for each counted row", "Use log_density.")
    parts, rows = [], 0
    for block in blocks:
        chains, draws, _ = block.shape
        if chains * draws < 30:
            raise ValueError(f"{chains * draws} draws are too few for LOO. Sample at least 400.")
        parts.append(_score(block, smooth_all=rows < _ALWAYS_SMOOTHED))
        rows += block.shape[2]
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


def _score(block: np.ndarray, smooth_all: bool) -> np.ndarray:
    """Each row's expected log density, Pareto k and effective number of parameters."""
    flat = block.reshape(-1, block.shape[2])
    elpd = -log_mean_exp(-flat)
    result = np.array([elpd, np.full(len(elpd), np.nan), log_mean_exp(flat.copy()) - elpd])
    if (uneven := smooth_all | (elpd - flat.min(axis=0) > _EVEN)).any():
        # PSIS refuses ties, which a row with no values has. The ramp is far below any error.
        ramp = np.linspace(0, 1e-9, len(flat)).reshape(block.shape[:2])
        result[:, uneven] = array_stats.loo(np.moveaxis(block, -1, 0)[uneven] + ramp)
    return result
