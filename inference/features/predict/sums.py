"""Sum rows over their patterns, by the kernel that suits their cells."""

import numpy as np
from scipy.special import expit

from ...numerics.pinning import pin
from ..links.cells import CellIntervals
from .intervals import Prior, integrate_intervals
from .patterns import Buffet, Sums, integrate_exact, new_job


def integrate_rows(
    rows: np.ndarray | CellIntervals,
    offset: np.ndarray | float,
    held: np.ndarray,
    buffet: Buffet,
    particles: int,
    keys: np.ndarray,
) -> Sums:
    """`rows` are exact cells, with NaN for a gap, or intervals. The rest is as in `new_job`."""
    if not isinstance(rows, CellIntervals):
        job = new_job(np.subtract(rows, offset, order="C"), held, buffet, particles, keys)
        integrate_exact(pin(job))
        return job.sums
    job = new_job(np.zeros(rows.ends.shape[:2]), held, buffet, particles, keys)
    chance, loadings = expit(buffet.log_odds[0]), buffet.loadings
    prior = Prior(np.array(offset, float), chance @ loadings, chance * (1 - chance) @ loadings**2)
    integrate_intervals(pin(job), rows, prior)
    return job.sums
