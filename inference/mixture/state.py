"""What every mixture's chain holds, whatever its families."""

from typing import Any, NamedTuple

import numpy as np

from ..numerics.jit import inlined
from ..numerics.pinning import by_pointer
from ..numerics.simd import WIDTH, aligned_zeros
from ..numerics.triangular import Array

# The last slots of every per-component array are for proposals: two parts, and their union.
FIRST, SECOND, UNION = -3, -2, -1
SPARE = 3


@by_pointer
class Membership(NamedTuple):
    """Which cluster holds each row. An array that does not apply is empty."""

    size: int  # the number of rows
    labels: Array  # (padded rows,)
    proposed: Array  # (padded rows,): the labels that a sweep has drawn
    copies: Array  # (rows,): how often each occurs
    shares: Array  # (rows, slots): with copies, those in each cluster, in place of labels
    masses: Array  # (padded rows,): the survey weight with which each counts
    counts: Array  # (slots,): the rows in each
    log_weights: Array  # (slots,)
    frozen: Array  # (slots,): whether a sweep may not move rows in or out
    log_likelihoods: Array  # (tiles,)
    changed: Array  # (tiles,): how many proposed labels differ
    odds: Array  # (slots, 2): room for the collapsed sweep
    members: Array  # (rows, 3): a row under a split or merge, its copies, those in the first part


class Scorer(NamedTuple):
    """One thread's view of the families' densities."""

    densities: Any  # a tuple of pinned states
    table: Array  # (K, WIDTH): log densities, and then probabilities
    lanes: Array  # (WIDTH,)


class Product(NamedTuple):
    """What the moves take, pinned."""

    membership: Membership
    tallies: Any  # a tuple of pinned states


class Listing(NamedTuple):
    """Mixtures that point at stored components, so that choosing among them copies little."""

    starts: Array  # (mixtures + 1,): mixture s has the members starts[s]:starts[s + 1]
    members: Array
    log_weights: Array  # (members,)


@inlined
def mass_of(membership: Membership, row: int) -> float:
    return membership.masses[row] if len(membership.masses) else 1.0


def new_membership(
    rows: int, slots: int, copies: Array | None = None, masses: Array | None = None
) -> Membership:
    """Room for `slots` components, and every row in the first."""
    copies = np.zeros(0, np.int64) if copies is None else copies
    slots, tiles = slots + SPARE, -(-rows // WIDTH)
    shares = np.zeros((len(copies), slots), np.int64)
    shares[:, 0] = copies
    return Membership(
        size=rows,
        labels=np.zeros(tiles * WIDTH, np.int32),
        proposed=np.zeros(tiles * WIDTH, np.int32),
        copies=copies,
        shares=shares,
        masses=np.zeros(0) if masses is None else np.pad(masses, (0, tiles * WIDTH - rows)),
        counts=np.zeros(slots),
        log_weights=np.zeros(slots),
        frozen=np.zeros(slots, bool),
        log_likelihoods=np.zeros(tiles),
        changed=np.zeros(tiles, np.int8),
        odds=np.zeros((slots, 2)),
        members=np.zeros((rows, 3), np.int64),
    )


def row_weights(membership: Membership) -> Array:
    """How much each row counts: its copies, its mass, or 1."""
    given = membership.copies if len(membership.copies) else membership.masses[: membership.size]
    return given.astype(float) if len(given) else np.ones(membership.size)


def new_scorer(densities: Any, capacity: int) -> Scorer:
    return Scorer(tuple(densities), aligned_zeros(capacity, WIDTH), aligned_zeros(WIDTH))
