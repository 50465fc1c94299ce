"""Split one cluster in two, or merge two, by sequential allocation (Dahl 2003).

A split picks one of the t clusters and two of its n rows, and deals out the others in random order,
each by its predictive density under the parts so far. A merge picks two clusters and a row of
each, and replays that deal for its probability q. Splitting into parts of sizes a and b has ratio

    V(t + 1)/V(t) · Γ(a - σ)Γ(b - σ) / (Γ(n - σ)Γ(1 - σ)) · evidence(a) evidence(b) / evidence(n)
    · (1 - p) n(n - 1) / (p (t + 1) a b q),

and a merge has its inverse. As q ≤ 1, most merges are rejected before any row is read. The weights,
and whatever the families' evidence integrates out, must be drawn next.
"""

import math

import numpy as np

from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.streams import Stream, draw_key, uniform_at
from ...numerics.triangular import Array
from ..families import ops
from ..state import FIRST, SECOND, SPARE, UNION, Product, mass_of
from .bookkeeping import add_cluster, copy_cluster, empty_cluster
from .sweep import draw_binomial

# p: the share of attempts that are splits, which cost far more than merges.
SPLIT_SHARE = 0.2


@lean_kernel
def split_or_merge(
    product: Product, stream: Stream, log_v: Array, discount: float, attempts: int
) -> None:
    for _ in range(attempts):
        _attempt(product, stream.rng, log_v, discount)


@lean
def _attempt(product: Product, rng: np.random.Generator, log_v: Array, discount: float) -> bool:
    counts = product.membership.counts
    occupied = 0
    for k in range(len(counts) - SPARE):
        occupied += counts[k] > 0
    splitting = rng.random() < SPLIT_SHARE
    rank = _below(rng, occupied)
    a = _find(counts, rank, True)
    if splitting:
        if counts[a] < 2 or occupied + 1 >= len(log_v) or log_v[occupied + 1] == -np.inf:
            return False
        b = _find(counts, 0, False)
    elif occupied < 2:
        return False
    else:
        b = _find(counts, (rank + 1 + _below(rng, occupied - 1)) % occupied, True)
        occupied -= 1
    bar = math.log(1.0 - rng.random())
    log_ratio = log_v[occupied + 1] - log_v[occupied] - math.log(occupied + 1)
    log_ratio += math.log(1.0 / SPLIT_SHARE - 1.0)
    if splitting:
        members = _gather(product, a, b)
        if members == 1 and len(product.membership.masses):
            return False
        log_ratio -= _deal(product, rng, members, discount, True, -np.inf)
        ops.propose(product.tallies, rng, FIRST, a)
        ops.propose(product.tallies, rng, SECOND, a)
        log_ratio += _log_gain(product, FIRST, SECOND, a, discount)
        if not bar < log_ratio:
            return False
        copy_cluster(product, a, FIRST)
        copy_cluster(product, b, SECOND)
    else:
        _unite(product, rng, a, b)
        least = bar + log_ratio + _log_gain(product, a, b, UNION, discount)
        if not least < 0.0:
            return False
        members = _gather(product, a, b)
        if not least < _deal(product, rng, members, discount, False, least):
            return False
        copy_cluster(product, a, UNION)
        empty_cluster(product, b)
    _scatter(product, members, a, b, splitting)
    return True


@lean
def _below(rng: np.random.Generator, limit: float) -> int:
    return int(rng.random() * limit)


@lean
def _find(counts: Array, rank: int, occupied: bool) -> int:
    """The slot of that rank among the occupied ones, or among the empty ones."""
    for k in range(len(counts)):
        rank -= (counts[k] > 0) == occupied
        if rank < 0:
            break
    return k


@lean
def _unite(product: Product, rng: np.random.Generator, a: int, b: int) -> None:
    """Put the union of two clusters in its proposal slot."""
    copy_cluster(product, UNION, a)
    add_cluster(product, UNION, b)
    ops.propose(product.tallies, rng, UNION, a)


@lean
def _log_cluster_weight(product: Product, k: int, discount: float) -> float:
    """A cluster's factor in the posterior of the partition."""
    sizes = math.lgamma(product.membership.counts[k] - discount) - math.lgamma(1.0 - discount)
    return sizes + ops.log_evidence(product.tallies, k)


@lean
def _log_gain(product: Product, a: int, b: int, union: int, discount: float) -> float:
    """The terms of a split's log ratio that depend on the parts."""
    counts = product.membership.counts
    pairs = counts[union] * max(counts[union] - 1, 1.0)  # survey weights may sum to less than 2
    gain = math.log(pairs / (max(counts[a], 1.0) * max(counts[b], 1.0)))
    gain += _log_cluster_weight(product, a, discount) + _log_cluster_weight(product, b, discount)
    return gain - _log_cluster_weight(product, union, discount)


@lean
def _gather(product: Product, a: int, b: int) -> int:
    """List the rows of two clusters in `members`, and return their number."""
    membership, found = product.membership, 0
    members, labels, shares = membership.members, membership.labels, membership.shares
    for row in range(membership.size):
        in_a = shares[row, a] if len(shares) else int(labels[row] == a)
        in_b = shares[row, b] if len(shares) else int(labels[row] == b)
        members[found, 0], members[found, 1], members[found, 2] = row, in_a + in_b, in_a
        found += in_a + in_b > 0
    return found


@lean
def _scatter(product: Product, members: int, a: int, b: int, split: bool) -> None:
    shares = product.membership.shares
    for member in product.membership.members[:members]:
        row, copies, first = member[0], member[1], member[2] if split else member[1]
        if len(shares):
            shares[row, a], shares[row, b] = first, copies - first
        else:
            product.membership.labels[row] = a if first else b


@lean
def _deal(
    product: Product, rng: np.random.Generator, size: int, discount: float, free: bool, least: float
) -> float:
    """Deal the members into the two parts, afresh if `free` and otherwise as they are.

    Returns log q, or as soon as that falls below `least`, its value so far. The predictive
    densities are refreshed only when the parts have grown by half.
    """
    members, counts = product.membership.members[:size], product.membership.counts
    first_anchor, second_anchor = _choose_anchors(rng, members, free)
    for part, anchor in ((FIRST, first_anchor), (SECOND, second_anchor)):
        empty_cluster(product, part)
        _add_member(product, part, members[anchor, 0], 1)
        members[anchor, 1] -= 1
    first_row, second_row = members[first_anchor, 0], members[second_anchor, 0]
    members[first_anchor, 2] -= 1
    key = draw_key(rng)
    log_q, q, refresh_at = 0.0, 1.0, 0.0
    for position in range(size):
        other = position + int(uniform_at(key, position) * (size - position))
        for field in range(3):
            swapped = members[other, field]
            members[other, field], members[position, field] = members[position, field], swapped
        row, copies = members[position, 0], members[position, 1]
        dealt = counts[FIRST] + counts[SECOND]
        if dealt >= refresh_at:
            ops.refresh(product.tallies, FIRST)
            ops.refresh(product.tallies, SECOND)
            refresh_at = 1.5 * dealt
        log_odds = ops.log_predictive(product.tallies, FIRST, row)
        log_odds -= ops.log_predictive(product.tallies, SECOND, row)
        for_first = math.exp(min(max(log_odds, -200.0), 200.0))
        for_first *= counts[FIRST] - discount
        for_second = counts[SECOND] - discount
        each = 1.0 / (for_first + for_second)
        if free and copies == 1:
            members[position, 2] = uniform_at(key, size + position) < for_first * each
        elif free:
            members[position, 2] = draw_binomial(rng, copies, for_first * each)
        in_first = members[position, 2]
        for part in range(FIRST, SECOND + 1):
            joining = in_first if part == FIRST else copies - in_first
            if joining:
                chance = each * (for_first if part == FIRST else for_second)
                if joining == 1 and not len(product.membership.masses):
                    q *= chance
                else:
                    log_q += joining * mass_of(product.membership, row) * math.log(chance)
                _add_member(product, part, row, joining)
        if q < 1e-10:
            log_q, q = log_q + math.log(q), 1.0
            if log_q < least:
                break
        members[position, 1] += int(row == first_row) + int(row == second_row)
        members[position, 2] += row == first_row
    return log_q + math.log(q)


@lean
def _choose_anchors(rng: np.random.Generator, members: Array, free: bool) -> tuple[int, int]:
    """The members that hold two random copies: any two if `free`, else one from each part."""
    total = in_first = 0
    for member in members:
        total, in_first = total + member[1], in_first + member[2]
    one = _below(rng, in_first)
    two = (one + 1 + _below(rng, total - 1)) % total if free else _below(rng, total - in_first)
    first = second = 0
    for position in range(len(members)):
        first, second = position if one >= 0 else first, position if two >= 0 else second
        one -= members[position, 2]
        two -= members[position, 1] - (0 if free else members[position, 2])
    return first, second


@inlined
def _add_member(product: Product, part: int, row: int, copies: int) -> None:
    mass = copies * mass_of(product.membership, row)
    product.membership.counts[part] += mass
    ops.add_row(product.tallies, part, row, mass)


@lean_kernel
def merge_gains(product: Product, stream: Stream, discount: float, gains: Array) -> None:
    """For each pair a > b whose gain is 0, what merging would add to the log posterior, V apart."""
    for a in range(len(gains)):
        gains[a, a] = _log_cluster_weight(product, a, discount)
        for b in range(a):
            if gains[a, b] == 0:
                _unite(product, stream.rng, a, b)
                union = _log_cluster_weight(product, UNION, discount)
                gains[a, b] = union - gains[a, a] - gains[b, b]
