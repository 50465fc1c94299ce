"""A component's factor in the posterior, once a latent variable has parted it from the others.

Row i's weights are in proportion to Gₖg exp(xᵢ·βₖ), with each Gₖg a Gamma(aₖ) variable. Without
groups aₖ is the weights' Dirichlet parameter γ; with them it is Gamma(γ, scale). Given an
exponential Uᵢ whose rate is the sum over k, the components are independent. With its G integrated
out, one whose rows number n_g in group g, and whose covariates sum to s, has the factor

    p(β) p(a) exp(s·β) ∏_g Γ(a + n_g)/Γ(a) (1 + Z_g)^-(a + n_g),    Z_g = Σᵢ in g Uᵢ exp(xᵢ·β).

β and log a are proposed from Student-t laws about the mode of that. The proposal depends on the
rows alone, so the factor over its density serves split-merge as the evidence.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean
from ....numerics.simd import WIDTH, load, store
from ....numerics.triangular import Array
from ...state import Membership
from .. import ops
from ..sums import copy, register_sums

_NUMBERS = ["shape", "scale", "scale_mu", "scale_sigma", "concentration"]
SETTINGS = np.dtype(
    [("grouped", bool), ("searching", bool), *((name, float) for name in _NUMBERS)], align=True
)
_TAILS = 12.0  # of the proposals; those of the target are lighter
_NEWTON_STEPS = 30
_NEAR = 0.05  # a squared Newton step, in posterior spreads, after which no other is needed
_LARGEST = 600.0  # exponent; the factor is zero long before


class Patterns(NamedTuple):
    """The distinct rows of covariates and group, sorted by group. Each has one U for its rows."""

    x: Array  # (P, padded patterns)
    starts: Array  # (G + 1,): each group's patterns
    of_rows: Array  # (rows,)
    groups: Array  # (padded patterns,)


class TiltTally(NamedTuple):
    patterns: Patterns
    membership: Membership
    sums: Array  # (slots, P + G): s, and each n_g
    parameters: Array  # (slots, P + 1): β and log a
    totals: Array  # (slots, G): Z, as last worked out
    settings: Any  # (1,) of SETTINGS
    prior: Array  # (2, P): the centre and the standard deviation of β
    latent: Array  # (2, padded patterns): U is the first, times the exponential of the second
    room: Array  # (2, padded patterns)
    vectors: Array  # (4, P)
    root: Array  # (P, P): the factor of the curvature at the mode


@inlined
def _add_row(tally: TiltTally, k: int, row: int, copies: float) -> None:
    x, pattern = tally.patterns.x, tally.patterns.of_rows[row]
    for j in range(len(x)):
        tally.sums[k, j] += copies * x[j, pattern]
    tally.sums[k, len(x) + tally.patterns.groups[pattern]] += copies


register_sums(TiltTally, _add_row)


@lean
def sum_latent(tally: TiltTally, k: int, effects: Array) -> None:
    """Put Z in `totals[k]`, and leave its terms in the first row of `room`."""
    x, starts, length = tally.patterns.x, tally.patterns.starts, tally.latent.shape[1]
    for at in range(0, length, WIDTH):
        exponent = load(tally.latent, length + at)
        for j in range(len(x)):
            exponent += load(x, j * length + at) * effects[j]
        exponent = simd.if_less(exponent, _LARGEST, exponent, _LARGEST)
        store(tally.room, at, simd.exp(exponent) * load(tally.latent, at))
    for g in range(len(starts) - 1):
        total = 0.0
        for term in tally.room[0, starts[g] : starts[g + 1]]:
            total += term
        tally.totals[k, g] = total


@lean
def log_group_terms(tally: TiltTally, k: int, shape: float, shrink: float) -> float:
    """The logarithm of the product over groups, where a is `shape` and Z is divided by `shrink`."""
    result = 0.0
    for g, total in enumerate(tally.totals[k]):
        rows = tally.sums[k, len(tally.patterns.x) + g]
        result -= (shape + rows) * math.log1p(total / shrink)
        if rows > 0:
            result += math.lgamma(shape + rows) - math.lgamma(shape)
    return result


@lean
def _log_effect_terms(tally: TiltTally, k: int, effects: Array) -> float:
    """log p(β) + s·β."""
    result = 0.0
    for j, sd in enumerate(tally.prior[1]):
        result += tally.sums[k, j] * effects[j] - 0.5 * ((effects[j] - tally.prior[0, j]) / sd) ** 2
        result -= math.log(sd * math.sqrt(2 * math.pi))
    return result


@lean
def _find_shape(tally: TiltTally, k: int) -> tuple[float, float]:
    """Roughly, the mode of log a given `totals[k]`, and its spread."""
    settings, counts = tally.settings[0], tally.sums[k, len(tally.patterns.x) :]
    rate, shape, curvature = 1.0 / settings.scale, settings.shape, 1.0
    for total in tally.totals[k]:
        rate += math.log1p(total)
    shape /= rate
    for _ in range(5):
        tables = curvature = settings.shape
        for rows in counts:
            if rows >= 1:
                tables += 1 + shape * math.log((shape + rows - 0.5) / (shape + 0.5))
                curvature += 1 + shape**2 * (1 / (shape + 0.5) - 1 / (shape + rows - 0.5))
        shape *= math.exp(min(max((tables - shape * rate) / curvature, -4.0), 4.0))
        shape = min(shape, (tables + tally.membership.counts[k]) / rate)
    return math.log(shape), 1.0 / math.sqrt(curvature)


@lean
def _differentiate(tally: TiltTally, k: int, shape: float) -> None:
    """At the β of the last `sum_latent`, which is in `vectors[0]`: the slope, and `root`."""
    x, starts, root = tally.patterns.x, tally.patterns.starts, tally.root
    effects, slope, mean = tally.vectors[0], tally.vectors[1], tally.vectors[3]
    tri.clear(root)
    for j, sd in enumerate(tally.prior[1]):
        slope[j], root[j, j] = tally.sums[k, j] - (effects[j] - tally.prior[0, j]) / sd**2, sd**-2
    for g, total in enumerate(tally.totals[k]):
        first, size, rows = starts[g], starts[g + 1] - starts[g], shape + tally.sums[k, len(x) + g]
        terms, products = tally.room[0, first:], tally.room[1]
        for j in range(len(x)):
            column = x[j, first:]
            for i in range(size):
                products[i] = terms[i] * column[i]
            mean[j] = tri.dot(terms, column, size) / (1 + total)
            slope[j] -= rows * mean[j]
            for other in range(j + 1):
                moment = tri.dot(products, x[other, first:], size) / (1 + total)
                root[j, other] += rows * (moment - mean[j] * mean[other])
    tri.cholesky(root, len(x))


@lean
def find_mode(tally: TiltTally, k: int) -> None:
    """Newton's method from β = 0. It leaves the mode in `vectors[0]`, and sets `root`."""
    effects, slope, step = tally.vectors[0], tally.vectors[1], tally.vectors[2]
    shape, best = tally.settings[0].shape, -np.inf
    for j in range(len(effects)):
        effects[j] = step[j] = 0.0
    for turn in range(_NEWTON_STEPS if len(effects) else 0):
        sum_latent(tally, k, effects)
        if turn == 0 and tally.settings[0].grouped:
            shape = math.exp(_find_shape(tally, k)[0])
        height = _log_effect_terms(tally, k, effects) + log_group_terms(tally, k, shape, 1.0)
        if turn and not height > best:  # the step overshot
            for j in range(len(step)):
                step[j] /= 2
                effects[j] -= step[j]
            continue
        best = height
        _differentiate(tally, k, shape)
        copy(step, slope)
        distance = tri.solve(tally.root, step, len(step))
        tri.solve_transposed(tally.root, step, len(step))
        tri.add_to(effects, step, 1.0, len(step))
        if distance < _NEAR:
            break


@lean
def _log_student(distance: float, size: int) -> float:
    constant = math.lgamma((_TAILS + size) / 2) - math.lgamma(_TAILS / 2)
    constant -= size / 2 * math.log(_TAILS * math.pi)
    return constant - (_TAILS + size) / 2 * math.log1p(distance / _TAILS)


@lean
def draw_near_mode(tally: TiltTally, rng: np.random.Generator, k: int) -> None:
    """Propose slot k's parameters, after `find_mode`."""
    size, drawn = len(tally.patterns.x), tally.parameters[k]
    spread = math.sqrt(_TAILS / 2 / rng.standard_gamma(_TAILS / 2))
    for j in range(size):
        drawn[j] = spread * rng.standard_normal()
    tri.solve_transposed(tally.root, drawn, size)
    tri.add_to(drawn, tally.vectors[0], 1.0, size)
    drawn[size] = math.log(tally.settings[0].shape)
    if tally.settings[0].grouped:
        sum_latent(tally, k, drawn)
        mode, sd = _find_shape(tally, k)
        spread = math.sqrt(_TAILS / 2 / rng.standard_gamma(_TAILS / 2))
        drawn[size] = mode + sd * spread * rng.standard_normal()


@lean
def log_importance(tally: TiltTally, k: int) -> float:
    """The factor of slot k, over the density of proposing its parameters. After `find_mode`."""
    settings, size, own = tally.settings[0], len(tally.patterns.x), tally.parameters[k]
    sum_latent(tally, k, own)
    result = _log_effect_terms(tally, k, own) + log_group_terms(tally, k, math.exp(own[size]), 1.0)
    distance = 0.0
    for j in range(size):
        entry = 0.0
        for i in range(j, size):
            entry += tally.root[i, j] * (own[i] - tally.vectors[0, i])
        distance += entry**2
    result -= _log_student(distance, size) + tri.log_diagonal(tally.root, size)
    if settings.grouped:
        relative, (mode, sd) = own[size] - math.log(settings.scale), _find_shape(tally, k)
        result += settings.shape * relative - math.exp(relative) - math.lgamma(settings.shape)
        result -= _log_student(((own[size] - mode) / sd) ** 2, 1) - math.log(sd)
    return result


@ops.propose.of(TiltTally)
@lean
def _propose(tally: TiltTally, rng: np.random.Generator, k: int, source: int) -> None:
    if not tally.settings[0].searching:
        find_mode(tally, k)
        draw_near_mode(tally, rng, k)
    else:
        copy(tally.parameters[k], tally.parameters[source])


@ops.log_evidence.of(TiltTally)
@lean
def _log_evidence(tally: TiltTally, k: int) -> float:
    """Less the term for the cluster's size that split-merge adds. The search sees no tilt."""
    settings, rows = tally.settings[0], tally.membership.counts[k]
    if settings.searching:
        return 0.0
    find_mode(tally, k)
    return (
        log_importance(tally, k)
        - math.lgamma(rows + settings.shape)
        + math.lgamma(1 + settings.shape)
    )


@ops.log_predictive.of(TiltTally)
@inlined
def _log_predictive(tally: TiltTally, part: int, row: int) -> float:
    """Of the row's group among the part's rows. The covariates are left out of the deal."""
    if not tally.settings[0].grouped:
        return 0.0
    patterns, groups = tally.patterns, tally.totals.shape[1]
    rows = tally.sums[part, len(patterns.x) + patterns.groups[patterns.of_rows[row]]]
    return math.log((rows + 1.0) / (tally.membership.counts[part] + groups))
