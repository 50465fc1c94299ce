"""Draw all that belongs to the columns at once, given the rows' scores and clusters.

Each column's relevance is drawn with its coefficients and its noise integrated out, and then they
are. The share of relevant columns also tries a leap from its prior, with relevance summed out,
whose ratio is Π (1 - share + share x Bayes factor).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .....models.families.low_rank.regression import Regression, log_mixed


class Columns(NamedTuple):
    """A chain's values, which are changed in place. Their meanings are those in `LowRank`."""

    relevant: np.ndarray  # (D,)
    offset: np.ndarray  # (D,)
    sd: np.ndarray  # (D,): the root of `noise`
    across: np.ndarray  # (factor, D): the loadings
    share: np.ndarray  # (1,): 0 stays 0, for a family that selects no column
    version: np.ndarray  # (1,): a number that changes whenever the rest do


def draw_columns(
    columns: Columns,
    common: Regression,
    own: Regression,
    unit: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the clusters' shifts in the columns that are now relevant."""
    log_factors, rank = own.log_evidence - common.log_evidence, len(columns.across)
    share = columns.share[0] and _draw_share(columns.relevant, log_factors, rng)
    relevant = rng.random(len(unit)) < special.expit(log_factors + special.logit(share))
    scales = np.where(relevant, own.scales, common.scales)
    sd = np.sqrt(scales / rng.standard_gamma(own.shape, len(unit)))
    plain, shifted = (
        _draw_coefficients(each.whitener, each.explained[:, chosen] / sd[chosen], rng)
        for each, chosen in ((common, ~relevant), (own, relevant))
    )
    columns.across[:, ~relevant], columns.across[:, relevant] = plain[:rank], shifted[:rank]
    columns.offset[~relevant], columns.offset[relevant] = plain[rank], 0.0
    columns.relevant[:], columns.sd[:] = relevant, sd * unit
    columns.share[0], columns.version[0] = share, rng.random()
    return shifted[rank:]


def _draw_coefficients(
    whitener: np.ndarray, explained: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return whitener.T @ (explained + rng.standard_normal(explained.shape))


def _draw_share(relevant: np.ndarray, log_factors: np.ndarray, rng: np.random.Generator) -> float:
    count = np.count_nonzero(relevant)
    share, leap = rng.beta(1 + count, 1 + len(relevant) - count), rng.random()
    gain = log_mixed(log_factors, leap) - log_mixed(log_factors, share)
    return leap if -rng.exponential() < gain else share
