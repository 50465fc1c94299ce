"""Split one cluster in two, or merge two, by sequential allocation (Dahl 2003).

A split picks one of the t clusters and two of its n rows, and deals out the others in random order,
each by its predictive density under the parts so far. A merge picks two clusters and a row of
each, and replays that deal for its probability q. Splitting into parts of sizes a and b has ratio

    V(t + 1)/V(t) · Γ(a - σ)Γ(b - σ) / (Γ(n - σ)Γ(1 - σ)) · evidence(a) evidence(b) / evidence(n)
    · (1 - p) n(n - 1) / (p (t + 1) a b q),

and a merge has its inverse. As q ≤ 1, most merges are rejected before any row is read. Weights and
means are integrated out, and so are conjugate covariances: they must be drawn next.
"""

import math

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.streams import Stream, draw_key, uniform_at
from ...numerics.triangular import Array
from ..families.gaussian.clusters import (
    add_cluster,
    add_row,
    copy_cluster,
    empty_cluster,
    precision_of,
)
from ..families.gaussian.components import log_constant
from ..families.gaussian.evidence import log_evidence, propose_covariance
from ..families.gaussian.state import FIRST, SECOND, UNION, State
from ..families.gaussian.wishart import factorize, prior_dof
from ..rows import read_row
from .sweep import draw_binomial

# p: the share of attempts that are splits, which cost far more than merges.
SPLIT_SHARE = 0.2


@lean_kernel
def split_or_merge(
    state: State, stream: Stream, log_v: Array, discount: float, attempts: int
) -> None:
    for _ in range(attempts):
        _attempt(state, stream.rng, log_v, discount)


@lean
def _attempt(state: State, rng: np.random.Generator, log_v: Array, discount: float) -> bool:
    counts = state.clusters.counts
    occupied = 0
    for k in range(len(counts) - 3):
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
        members = _gather(state, a, b)
        log_ratio -= _deal(state, rng, members, discount, True, -np.inf)
        propose_covariance(state, rng, FIRST, a)
        propose_covariance(state, rng, SECOND, a)
        log_ratio += _log_gain(state, FIRST, SECOND, a, discount)
        if not bar < log_ratio:
            return False
        copy_cluster(state, a, FIRST)
        copy_cluster(state, b, SECOND)
    else:
        unite(state, rng, a, b)
        least = bar + log_ratio + _log_gain(state, a, b, UNION, discount)
        if not least < 0.0:
            return False
        members = _gather(state, a, b)
        if not least < _deal(state, rng, members, discount, False, least):
            return False
        copy_cluster(state, a, UNION)
        empty_cluster(state.clusters, b)
    _scatter(state, members, a, b, splitting)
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
def unite(state: State, rng: np.random.Generator, a: int, b: int) -> None:
    """Put the union of two clusters in its proposal slot."""
    copy_cluster(state, UNION, a)
    add_cluster(state, UNION, state.clusters, b)
    propose_covariance(state, rng, UNION, a)


@lean
def log_cluster_weight(state: State, k: int, discount: float) -> float:
    """A cluster's factor in the posterior of the partition."""
    sizes = math.lgamma(state.clusters.counts[k] - discount) - math.lgamma(1.0 - discount)
    return sizes + log_evidence(state, k)


@lean
def _log_gain(state: State, a: int, b: int, union: int, discount: float) -> float:
    """The terms of a split's log ratio that depend on the parts."""
    counts = state.clusters.counts
    gain = math.log(counts[union] * (counts[union] - 1) / (counts[a] * counts[b]))
    gain += log_cluster_weight(state, a, discount) + log_cluster_weight(state, b, discount)
    return gain - log_cluster_weight(state, union, discount)


@lean
def _gather(state: State, a: int, b: int) -> int:
    """List the rows of two clusters in `work.members`, and return their number."""
    members, labels, shares = state.work.members, state.membership.labels, state.membership.shares
    found = 0
    for row in range(state.rows.size):
        in_a = shares[row, a] if len(shares) else int(labels[row] == a)
        in_b = shares[row, b] if len(shares) else int(labels[row] == b)
        members[found, 0], members[found, 1], members[found, 2] = row, in_a + in_b, in_a
        found += in_a + in_b > 0
    return found


@lean
def _scatter(state: State, members: int, a: int, b: int, split: bool) -> None:
    shares = state.membership.shares
    for member in state.work.members[:members]:
        row, copies, first = member[0], member[1], member[2] if split else member[1]
        if len(shares):
            shares[row, a], shares[row, b] = first, copies - first
        else:
            state.membership.labels[row] = a if first else b


@lean
def _deal(
    state: State, rng: np.random.Generator, size: int, discount: float, free: bool, least: float
) -> float:
    """Deal the members into the two parts, afresh if `free` and otherwise as they are.

    Returns log q, or as soon as that falls below `least`, its value so far. The predictive
    densities are refreshed only when the parts have grown by half.
    """
    members, clusters = state.work.members[:size], state.clusters
    first_anchor, second_anchor = _choose_anchors(rng, members, free)
    for part, anchor in ((FIRST, first_anchor), (SECOND, second_anchor)):
        empty_cluster(clusters, part)
        _add_member(state, part, members[anchor, 0], 1)
        members[anchor, 1] -= 1
    first_row, second_row = members[first_anchor, 0], members[second_anchor, 0]
    members[first_anchor, 2] -= 1
    key = draw_key(rng)
    log_q, q, refresh_at = 0.0, 1.0, 0.0
    first = second = (0.0, 0.0, 0.0)
    for position in range(size):
        other = position + int(uniform_at(key, position) * (size - position))
        for field in range(3):
            swapped = members[other, field]
            members[other, field], members[position, field] = members[position, field], swapped
        row, copies = members[position, 0], members[position, 1]
        dealt = clusters.counts[FIRST] + clusters.counts[SECOND]
        if dealt >= refresh_at:
            first, second = _refresh(state, FIRST), _refresh(state, SECOND)
            refresh_at = 1.5 * dealt
        log_odds = _log_predictive(state, FIRST, row, first)
        log_odds -= _log_predictive(state, SECOND, row, second)
        for_first = math.exp(min(max(log_odds, -200.0), 200.0))
        for_first *= clusters.counts[FIRST] - discount
        for_second = clusters.counts[SECOND] - discount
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
                if joining == 1:
                    q *= chance
                else:
                    log_q += joining * math.log(chance)
                _add_member(state, part, row, joining)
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
def _add_member(state: State, part: int, row: int, copies: int) -> None:
    read_row(state.rows, row, state.work.row)
    mass = copies * precision_of(state, row)
    add_row(state.clusters, part, state.work.row, float(copies), mass)


@lean
def _refresh(state: State, part: int) -> tuple[float, float, float]:
    """Factor a part's Student-t predictive. Return its log constant, exponent and scale."""
    prior, clusters, root = state.prior, state.clusters, state.work.matrices[part + 1]
    settings, columns = prior.settings[0], len(root)
    dof = (settings.excess_dof + clusters.counts[part] - 1) * (columns if settings.spherical else 1)
    if settings.shared:
        dof = 1000.0
        tri.invert(root, state.components.whiteners[0])
    else:
        weight = (columns if settings.spherical else 1) / dof
        tri.combine(root, prior.scale, weight * prior_dof(prior), clusters.scatters[part], weight)
        factorize(prior, root)
    inflation = 1.0 + 1.0 / clusters.masses[part]
    constant = log_constant(dof, columns) - tri.log_diagonal(root, columns)
    constant -= 0.5 * columns * math.log(inflation)
    return constant, 0.5 * (dof + columns), 1.0 / (dof * inflation)


@inlined
def _log_predictive(state: State, part: int, row: int, terms: tuple[float, float, float]) -> float:
    constant, exponent, scale = terms
    residual = state.work.row
    read_row(state.rows, row, residual)
    tri.add_to(residual, state.clusters.centers[part], -1.0, len(residual))
    distance = tri.solve(state.work.matrices[part + 1], residual, len(residual))
    x = scale * distance * precision_of(state, row)
    # Any deal is exact, so log(1 + x) may be Padé's approximation where that is close.
    return constant - exponent * (x / (1.0 + 0.5 * x) if x < 1.0 else math.log(1.0 + x))
