"""Everything that one chain of the mixture sampler holds."""

from typing import Any, NamedTuple

import numpy as np

from ....numerics.simd import WIDTH, aligned_zeros
from ....numerics.triangular import Array
from ...rows import Rows
from .components import Components, new_components
from .density import Scratch, new_scratch

# The last slots of every per-component array are for proposals: two parts, and their union.
FIRST, SECOND, UNION = -3, -2, -1

# A prior's parameters are NaN when the value that it is a prior on is not ours to draw.
SETTINGS = np.dtype(
    [
        ("conjugate", bool),
        ("shared", bool),
        ("spherical", bool),
        ("excess_dof", float),
        ("dof_log_mean", float),
        ("dof_log_sd", float),
        ("dof_step", float),
        ("mean_precision", float),
        ("precision_shape", float),
        ("precision_rate", float),
        ("tails_shape", float),
        ("tails_rate", float),
        ("scale_dof", float),
    ],
    align=True,
)


class Prior(NamedTuple):
    """The prior on the components. Matrices are laid out as `triangular` describes."""

    settings: Any  # (1,) of SETTINGS
    center: Array  # (D,)
    mean_sd: Array  # (D,): used if the means are independent of the covariances
    scale: Array  # S
    scale_root: Array  # its Cholesky factor
    scale_sd: Array  # (D,)
    scale_floor: Array  # (D,)


class Clusters(NamedTuple):
    """Sufficient statistics, each cluster's about its own centre so that no digits cancel."""

    counts: Array  # (slots,)
    masses: Array  # (slots,): the sum of the rows' precisions; the count, for Gaussians
    centers: Array  # (slots, D)
    scatters: Array  # (slots, D, D or 1)


class Membership(NamedTuple):
    """Which cluster holds each row. An array that does not apply is empty."""

    labels: Array  # (padded rows,)
    proposed: Array  # (padded rows,): the labels that a sweep has drawn
    copies: Array  # (rows,): counts
    shares: Array  # (rows, slots): with counts, the copies in each cluster, in place of labels
    precisions: Array  # (rows,): the latent scale of each Student-t row
    offsets: Array  # (blocks, K, WIDTH): log weights that differ from row to row
    log_likelihoods: Array  # (blocks,)
    changed: Array  # (blocks,): how many proposed labels differ


class Work(NamedTuple):
    """Working memory for all but the sweep."""

    matrices: Array  # (4, D, D or 1)
    vectors: Array  # (2, D)
    row: Array  # (D,)
    residual: Array  # (D,)
    batches: Array  # (slots, D + 1, WIDTH): rows on their way into a cluster, and last their masses
    batched: Array  # (slots,): how many
    terms: Array  # (slots, 3): for the collapsed sweep
    members: Array  # (rows, 3): a row under a split or merge, its copies, those in the first part


class State(NamedTuple):
    """Python reads and writes this tuple's arrays. Kernels get the same ones through `pin`."""

    rows: Rows
    membership: Membership
    clusters: Clusters
    components: Components
    log_weights: Array  # (slots,)
    frozen: Array  # (slots,): whether a sweep may not move rows in or out
    prior: Prior
    scratch: Scratch
    work: Work


def new_prior(columns: int, dense: bool) -> Prior:
    settings = np.full(1, np.nan, [(name, float) for name in SETTINGS.names or ()]).astype(SETTINGS)
    settings["dof_step"] = 0.5
    center, mean_sd, scale_sd, floor = np.zeros((4, columns))
    scale, root = np.zeros((2, columns, columns if dense else 1))
    return Prior(settings, center, mean_sd, scale, root, scale_sd, floor)


def new_state(
    rows: Rows,
    prior: Prior,
    slots: int,
    *,
    student: bool = False,
    copies: Array | None = None,
    offsets: bool = False,
) -> State:
    """A state with room for `slots` components, and every row in the first."""
    offset_shape = (len(rows.tiles) if offsets else 0, slots, WIDTH)
    copies = np.zeros(0, np.int64) if copies is None else copies
    slots += 3
    matrix = prior.scale.shape
    components = new_components(rows, slots, dense=matrix[1] > 1)
    shares = np.zeros((len(copies), slots), np.int64)
    shares[:, 0] = copies
    padded = len(rows.tiles) * WIDTH
    membership = Membership(
        labels=np.zeros(padded, np.int32),
        proposed=np.zeros(padded, np.int32),
        copies=copies,
        shares=shares,
        precisions=np.ones(rows.size if student else 0),
        offsets=np.zeros(offset_shape),
        log_likelihoods=np.zeros(len(rows.tiles)),
        changed=np.zeros(len(rows.tiles), np.int8),
    )
    clusters = Clusters(
        np.zeros(slots), np.zeros(slots), np.zeros((slots, matrix[0])), np.zeros((slots, *matrix))
    )
    work = Work(
        matrices=np.zeros((4, *matrix)),
        vectors=np.zeros((2, matrix[0])),
        row=np.zeros(matrix[0]),
        residual=np.zeros(matrix[0]),
        batches=aligned_zeros(slots, matrix[0] + 1, WIDTH),
        batched=np.zeros(slots, np.int64),
        terms=np.zeros((slots, 3)),
        members=np.zeros((rows.size, 3), np.int64),
    )
    log_weights, frozen = np.zeros(slots), np.zeros(slots, bool)
    scratch = new_scratch(rows, components)
    return State(rows, membership, clusters, components, log_weights, frozen, prior, scratch, work)
