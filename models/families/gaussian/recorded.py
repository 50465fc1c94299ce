"""The density of Gaussian cells that were rounded or censored.

A row's probability is an integral over a box, which the sampler never needs. Here each rounded
cell first counts as exact, with the variance of its rounding error added (Sheppard). Then every
interval takes its own probability given the row's other cells. That is exact for one interval a
row, and for Gaussian columns that are independent.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from ...data.columns import limits
from .factors import InverseWishartFactorsRV


def recorded_logp(family: Any, cells: Any, parameters: Mapping[str, Any]) -> Any:
    """(row, component). A rounded cell has its probability over its step."""
    steps, floor, ceiling, spike = limits(family.kinds)
    blur, means, x = steps**2 / 12, parameters["means"], cells[:, None]
    gaps = pt.isnan(x) | pt.eq(x, spike)
    low, high = (x <= floor) & ~gaps, (x >= ceiling) & ~gaps
    seen = ~(gaps | low | high)
    if isinstance(cells, Constant) and (mask := seen.eval(mode="FAST_COMPILE")).all():
        seen = pt.constant(mask[:1])  # so that all rows share one factorisation
    residuals = pt.where(seen, x, means) - means
    if family.covariance.dense:
        algebra = InverseWishartFactorsRV(covariance=family.covariance, columns=len(blur))
        roots = algebra.matrices(parameters["factors"])
        whole, identity = roots @ roots.mT, np.eye(len(blur))
        both = seen[..., None] & seen[..., None, :]
        kept = pt.where(both, whole + np.diag(blur), identity)
        precision: Any = pt.linalg.inv(kept)
        cross = whole * seen[..., None, :]
        pull, own = pt.matvec(precision, residuals), 1 / (precision * identity).sum(-1)
        log_det = pt.log(pt.diagonal(pt.linalg.cholesky(kept), 0, -2, -1)).sum(-1)
        centers = means + pt.matvec(cross, pull)
        left = (whole * identity).sum(-1) - (cross @ precision * cross).sum(-1)
    else:
        left, centers = parameters["factors"] ** 2, means
        own = pt.where(seen, left + blur, 1.0)
        pull, log_det = residuals / own, pt.log(own).sum(-1) / 2
    distance, count = (residuals * pull).sum(-1, keepdims=True), seen.sum(-1, keepdims=True)
    base = family.log_standard(distance, count, parameters)

    rounded, others = seen & (steps > 0), (distance - pull**2 * own, pt.maximum(count - 1, 0))
    sd, width = pt.sqrt(pt.where(rounded, own - blur, 1.0)), np.where(steps > 0, steps, 1.0)
    near, far = (
        family.log_cdf(
            pt.where(rounded, half * width - abs(pull * own), half) / sd, *others, parameters
        )
        for half in (0.5, -0.5)
    )
    exact = near + pt.log1mexp(far - near) - np.log(width)
    rough = base - family.log_standard(*others, parameters) - pt.log(own) / 2
    beyond = pt.where(low, floor - centers, pt.where(high, centers - ceiling, 0.0)) + steps / 2
    beyond /= pt.sqrt(pt.where(low | high, left, 1.0))
    tails = family.log_cdf(beyond, distance, count, parameters)
    terms = pt.where(rounded, exact - rough, pt.where(low | high, tails, 0.0))
    return base[..., 0] - log_det + terms.sum(-1)
