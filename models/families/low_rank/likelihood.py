"""The density of rows under low-rank components, by Woodbury's identity. Nothing is D x D.

A rounded cell counts as exact, with the variance of its rounding error added. A censored one takes
its own probability given the row's other cells.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from ...data.columns import Column, limits
from ..gaussian.factors import InverseWishartFactorsRV


def low_rank_logp(family: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
    """(row, component). Everything is in noise standard deviations."""
    steps, floor, ceiling, spike = limits(family.kinds or [Column()])
    sd = pt.sqrt(parameters["noise"][0])
    gaps = pt.isnan(cells) | pt.eq(cells, spike)
    low, high = (cells <= floor) & ~gaps, (cells >= ceiling) & ~gaps
    seen = ~(gaps | low | high)
    if isinstance(cells, Constant) and not family.kinds and not np.isnan(cells.data).any():
        seen = pt.constant(np.ones((1, len(family.columns)), bool))  # one factorisation for all
    own = 1 + (steps / sd) ** 2 / 12
    weights, x = seen / own, pt.where(seen, cells - family.center, 0.0) / sd
    means = parameters["offset"]
    if family.selects:
        means = pt.where(parameters["relevant"], parameters["shifts"], means)
    if rank := family.rank:
        loadings = parameters["loadings"][0]
        means += parameters["latent_means"] @ loadings.T
    terms = (weights * x) @ means.T - weights @ (means**2).T / 2
    terms -= (weights * x**2 + seen * pt.log(2 * np.pi * own * sd**2)).sum(1)[:, None] / 2
    variances: Any = 1.0
    if rank:
        algebra = InverseWishartFactorsRV(covariance=family.latent.covariance, columns=rank)
        roots = algebra.matrices(parameters["latent_factors"])
        gram = pt.tensordot(weights, loadings[:, :, None] * loadings[:, None], 1)
        inner = pt.linalg.cholesky(np.eye(rank) + roots.mT @ gram[:, None] @ roots)
        whitener = pt.linalg.solve_triangular(inner, roots.mT, lower=True, b_ndim=2)
        pull = ((weights * x) @ loadings)[:, None]
        pull -= pt.tensordot(weights, means.T[:, :, None] * loadings[:, None], 1)
        explained = (whitener * pull[:, :, None]).sum(-1)
        terms += (explained**2).sum(-1) / 2 - pt.log(pt.diagonal(inner, 0, -2, -1)).sum(-1)
        reach = whitener @ loadings.T
        means, variances = means + (explained[..., None] * reach).sum(2), 1 + (reach**2).sum(2)
    if np.isinf([floor, ceiling]).all():
        return terms
    ends = pt.where(low, floor + steps / 2, pt.where(high, ceiling - steps / 2, family.center))
    beyond = (((ends - family.center) / sd)[:, None] - means) * pt.where(low, 1, -1)[:, None]
    tails = pm.logcdf(pm.Normal.dist(), beyond / pt.sqrt(variances))
    return terms + pt.where((low | high)[:, None], tails, 0.0).sum(-1)
