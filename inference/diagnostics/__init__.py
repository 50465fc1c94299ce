"""Alignment, point estimates and convergence, as functions of plain arrays of draws."""

from .alignment import align_mixture
from .calibration import calibrate
from .convergence import check_convergence
from .exactness import check_family
from .partitions import (
    chain_disagreement,
    co_clustering,
    credible_ball,
    estimate_partition,
    partition_distances,
)

__all__ = [
    "align_mixture",
    "calibrate",
    "chain_disagreement",
    "check_convergence",
    "check_family",
    "co_clustering",
    "credible_ball",
    "estimate_partition",
    "partition_distances",
]
