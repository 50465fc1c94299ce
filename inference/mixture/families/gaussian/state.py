"""What one chain holds for Gaussian columns."""

from typing import Any, NamedTuple

import numpy as np

from ....numerics.pinning import by_pointer
from ....numerics.simd import WIDTH, aligned_zeros
from ....numerics.triangular import Array
from ...state import Membership
from .components import Components, new_components
from .gaps import Gaps, new_gaps
from .rows import Rows, own_copy

_FLAGS = ["conjugate", "shared", "spherical", "learns_dof", "learns_precision", "learns_scale"]
_NUMBERS = [
    *("excess_dof", "dof_log_mean", "dof_log_sd", "dof_lower", "dof_step"),
    *("mean_precision", "precision_shape", "precision_rate", "scale_dof"),
]
_SETTINGS = np.dtype([*((n, bool) for n in _FLAGS), *((n, float) for n in _NUMBERS)], align=True)


@by_pointer
class GaussianPrior(NamedTuple):
    """The prior on the components. Matrices are laid out as `triangular` describes."""

    settings: Any  # (1,) of _SETTINGS
    center: Array  # (D,)
    mean_sd: Array  # (D,): used if the means are independent of the covariances
    scale: Array  # S
    scale_root: Array  # its Cholesky factor
    scale_sd: Array  # (D,)
    scale_floor: Array  # (D,)


@by_pointer
class Moments(NamedTuple):
    """Sufficient statistics, each cluster's about its own centre so that no digits cancel."""

    counts: Array  # (slots,): the membership's own
    masses: Array  # (slots,): the sum of the rows' precisions; the count, for Gaussians
    centers: Array  # (slots, D)
    scatters: Array  # (slots, D, D or 1)


@by_pointer
class Room(NamedTuple):
    """Working memory for all but the sweep."""

    matrices: Array  # (4, D, D or 1)
    vectors: Array  # (2, D)
    row: Array  # (D,)
    batches: Array  # (slots, D + 1, WIDTH): rows on their way into a cluster, and last their masses
    batched: Array  # (slots,): how many
    terms: Array  # (slots, 3): of a cluster's predictive density


class GaussianTally(NamedTuple):
    """Python reads and writes this tuple's arrays. Kernels get the same ones through `pin`."""

    rows: Rows
    membership: Membership
    precisions: Array  # (rows,): the latent scale of each Student-t row; else empty
    clusters: Moments
    components: Components
    prior: GaussianPrior
    gaps: Gaps
    work: Room


def new_tally(
    rows: Rows, membership: Membership, dense: bool, student: bool, latent: bool
) -> GaussianTally:
    slots, columns = len(membership.counts), rows.tiles.shape[1]
    matrix, rows = (columns, columns if dense else 1), own_copy(rows) if latent else rows
    components = new_components(rows, slots, dense, latent)
    center, mean_sd, scale_sd, floor, row = np.zeros((5, columns))
    scale, root = np.zeros((2, *matrix))
    sums = np.zeros(slots), np.zeros((slots, columns)), np.zeros((slots, *matrix))
    work = Room(
        matrices=np.zeros((4, *matrix)),
        vectors=np.zeros((2, columns)),
        row=row,
        batches=aligned_zeros(slots, columns + 1, WIDTH),
        batched=np.zeros(slots, np.int64),
        terms=np.zeros((slots, 3)),
    )
    return GaussianTally(
        rows,
        membership,
        np.ones(rows.size if student else 0),
        Moments(membership.counts, *sums),
        components,
        GaussianPrior(np.zeros(1, _SETTINGS), center, mean_sd, scale, root, scale_sd, floor),
        new_gaps(rows, components),
        work,
    )
