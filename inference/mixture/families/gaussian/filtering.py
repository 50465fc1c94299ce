"""Predictions for rows in which some cells are intervals.

Those cells first count as gaps, which gives their joint normal given the exact cells. Then each
interval in turn takes its probability, and passes the mean and variance within it on to the cells
after it (Mendell & Elston 1974). True gaps come last. That is exact for one interval a row, and for
independent columns. A Student-t row is summed over a grid of its scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics.jit import inlined, lean, lean_kernel
from ....numerics.simd import WIDTH, Lanes, aligned_zeros, if_less, load, splat, store
from ....numerics.streams import Stream
from ....numerics.triangular import Array
from ....numerics.truncated import moments
from ...state import Listing
from .. import ops
from . import density as plain
from . import gaps
from .density import GaussianDensity
from .gaps import OWN, entry_at
from .intervals import is_interval
from .rows import gap_lines, locate_gaps

_SCALES = 16  # points of that grid
_NEGLIGIBLE = 1e-9  # a responsibility


class IntervalDensity(NamedTuple):
    exact: GaussianDensity
    ends: Array  # (lines, 4, WIDTH): each one's interval, and its column's floor and ceiling
    depths: Array  # (tiles,): the lines that hold any interval
    log_steps: Array  # (tiles, WIDTH): what turns a row's probability into a density
    covariance: Array  # (2, entries, WIDTH): of the lines, packed; and as it is conditioned
    means: Array  # (lines, WIDTH), likewise


def new_interval_density(
    exact: GaussianDensity, lower: Array, upper: Array, floor: Array, ceiling: Array
) -> IntervalDensity:
    """The ends are about the origin, and their rows in the order of the tiles."""
    rows, (at, row, column) = exact.rows, locate_gaps(exact.rows)
    ends = np.tile([[-np.inf], [np.inf]], (len(rows.gap_columns), 2, WIDTH))
    found = lower[row, column], upper[row, column], floor[column], ceiling[column]
    ends[at // WIDTH, :, at % WIDTH] = np.transpose(found)
    depths, log_steps = np.zeros((2, len(rows.tiles) * WIDTH))
    depths[: rows.size] = is_interval(lower, upper).sum(axis=1)
    widths = np.where((lower < upper) & np.isfinite(upper - lower), upper - lower, 1.0)
    log_steps[: rows.size] = np.log(widths).sum(axis=1)
    return IntervalDensity(
        exact,
        ends,
        depths.reshape(-1, WIDTH).max(axis=1).astype(int),
        log_steps.reshape(-1, WIDTH),
        aligned_zeros(2, *exact.gaps.roots.shape[1:]),
        aligned_zeros(*exact.gaps.solved.shape),
    )


@ops.select.of(IntervalDensity)
@lean
def _select(density: IntervalDensity, members: Array) -> None:
    plain.select(density.exact, members)


@lean
def _condition(density: IntervalDensity, block: int, k: int, lines: int) -> None:
    """The means of a tile's lines, and the covariance G⁻ᵀG⁻¹ of the first `lines` of them."""
    rows, components, work = density.exact.rows, density.exact.components, density.exact.gaps
    every = rows.gap_columns[gap_lines(rows, block)]
    gaps.condition(rows, block, components, k, work)
    gaps.fill(every, components, k, work)
    root, result, inverse = work.roots[k], density.covariance[0], density.covariance[1]
    dense = components.precisions.shape[2] > 1
    for a in range(len(every)):
        pivot = load(root, entry_at(dense, a, a))
        store(inverse, entry_at(dense, a, a), pivot)
        for b in range(min(a, lines) * dense):
            total = splat(0.0)
            for c in range(b, a):
                total -= load(root, entry_at(True, a, c)) * load(inverse, entry_at(True, c, b))
            store(inverse, entry_at(True, a, b), total * pivot)
    for a in range(lines):
        for b in range(0 if dense else a, a + 1):
            total = splat(0.0)
            for c in range(a, len(every) if dense else a + 1):
                total += load(inverse, entry_at(dense, c, a)) * load(inverse, entry_at(dense, c, b))
            store(result, entry_at(dense, a, b), total)


@lean
def _filter(density: IntervalDensity, block: int, lines: int, scale: Lanes, rng: Any) -> Lanes:
    """Take in the intervals, and return their log probability. With `rng`, also draw the gaps."""
    exact, means, covariance = density.exact, density.means, density.covariance[1]
    dense, result = exact.components.precisions.shape[2] > 1, splat(0.0)
    for a in range(lines):
        store(means, a * WIDTH, load(exact.gaps.solved, a * WIDTH))
    for at in range(0, entry_at(dense, lines, 0), WIDTH):
        store(covariance, at, load(density.covariance[0], at) * scale)
    for a in range(density.depths[block] if rng is None else lines):
        ends, mean = density.ends[exact.rows.gap_starts[block] + a], load(means, a * WIDTH)
        sd = simd.sqrt(simd.maximum(load(covariance, entry_at(dense, a, a)), 1e-300))
        lower, upper = load(ends, 0), load(ends, WIDTH)
        log_chance, shift, left = moments((lower - mean) / sd, (upper - mean) / sd)
        if rng is not None:
            for lane in range(WIDTH):
                means[a, lane] = rng.standard_normal()
            known = if_less(-np.inf, lower, 1.0, if_less(upper, np.inf, 1.0, 0.0))
            shift, left = if_less(0.5, known, shift, load(means, a * WIDTH)), left * known
        result += log_chance
        store(means, a * WIDTH, mean + shift * sd)
        shift, taken = shift / sd, (1.0 - left) / (sd * sd)
        for b in range(a + 1, lines * dense):
            link = load(covariance, entry_at(True, b, a))
            store(means, b * WIDTH, load(means, b * WIDTH) + link * shift)
            link *= taken
            for c in range(a + 1, b + 1):
                at = entry_at(True, b, c)
                less = link * load(covariance, entry_at(True, c, a))
                store(covariance, at, load(covariance, at) - less)
    return result


@inlined
def _precision(density: IntervalDensity, k: int) -> tuple[Lanes, Lanes]:
    """Twice the shape and the rate of a Student-t row's precision, given its exact cells."""
    work, tails = density.exact.gaps, density.exact.components.tails[0]
    return load(work.observed, 0) + tails, load(work.distances, k * WIDTH) + tails


@ops.add_log_densities.of(IntervalDensity)
@lean
def _add_log_densities(density: IntervalDensity, block: int, size: int, table: Array) -> None:
    plain.add_log_densities(density.exact, block, size, table)
    lines = density.depths[block]
    for k in range(size if lines else 0):
        _condition(density, block, k, lines)
        if density.exact.components.tails[0] == np.inf:
            log_chance = _filter(density, block, lines, splat(1.0), None)
        else:
            log_chance = _sum_over_scales(density, block, k, lines)
        store(
            table,
            k * WIDTH,
            load(table, k * WIDTH) + log_chance - load(density.log_steps[block], 0),
        )


@lean
def _sum_over_scales(density: IntervalDensity, block: int, k: int, lines: int) -> Lanes:
    """By the trapezoid rule in the logarithm of the precision, about its mode."""
    shape, rate = _precision(density, k)
    reach = 6.0 / simd.sqrt(shape) + 10.0 / shape
    stride = (reach + simd.log(reach + 1.0)) / (_SCALES - 1)
    peak, total, weights = splat(-1e300), splat(0.0), splat(0.0)
    for point in range(_SCALES):
        at = stride * point - reach
        log_weight = (at + 1.0 - simd.exp(at)) * shape * 0.5
        term = log_weight + _filter(density, block, lines, rate / shape / simd.exp(at), None)
        higher = simd.maximum(peak, term)
        total, peak = total * simd.exp(peak - higher) + simd.exp(term - higher), higher
        weights += simd.exp(log_weight)
    return peak + simd.log(total / weights)


@ops.add_gaps.of(IntervalDensity)
@lean
def _add_gaps(density: IntervalDensity, block: int, size: int, table: Array) -> None:
    """A gap's mean is that of what would be recorded, between its floor and its ceiling."""
    exact = density.exact
    span, dense = gap_lines(exact.rows, block), exact.components.precisions.shape[2] > 1
    sums, ends = exact.filled[span], density.ends[span]
    for k in range(size if len(sums) else 0):
        chances, scale = load(table, k * WIDTH), splat(1.0)
        if simd.total(chances) < _NEGLIGIBLE:
            continue
        if exact.components.tails[0] < np.inf:
            shape, rate = _precision(density, k)
            scale = rate / shape
        _condition(density, block, k, len(sums))
        _filter(density, block, len(sums), scale, None)
        for a in range(len(sums)):
            mean = recorded = load(density.means, a * WIDTH)
            variance = load(density.covariance[1], entry_at(dense, a, a))
            sd = simd.sqrt(simd.maximum(variance, 1e-300))
            recorded += sd * _mean_excess((mean - load(ends[a], 2 * WIDTH)) / sd)
            recorded -= sd * _mean_excess((load(ends[a], 3 * WIDTH) - mean) / sd)
            store(sums, a * WIDTH, load(sums, a * WIDTH) + chances * recorded)


@lean
def _mean_excess(limit: Lanes) -> Lanes:
    """The mean of max(z - limit, 0), for a standard normal z."""
    limit = if_less(limit, 40.0, limit, 40.0)
    log_chance, mean, _ = moments(limit, splat(np.inf))
    return simd.exp(log_chance) * (mean - limit)


@lean_kernel
def draw_gaps(
    density: IntervalDensity, listing: Listing, labels: Array, stream: Stream, result: Array
) -> None:
    """As `density.draw_gaps`."""
    rows, components, work = density.exact.rows, density.exact.components, density.exact.gaps
    for s in range(len(result)):
        members = listing.members[listing.starts[s] : listing.starts[s + 1]]
        plain.select(density.exact, members)
        tails = components.tails[0]
        for block in range(rows.complete // WIDTH, len(rows.tiles)):
            gaps.open_block(rows, block, components, work)
            gaps.measure(rows, block, components, len(members), work)
            for repeat in range(result.shape[1]):
                drawn, scales = result[s, repeat][gap_lines(rows, block)], work.distances[OWN]
                for lane in range(WIDTH):
                    work.owners[lane] = labels[s, repeat, block * WIDTH + lane]
                store(scales, 0, gaps.condition(rows, block, components, OWN, work))
                for lane in range(WIDTH):
                    distance = max(work.distances[work.owners[lane], lane] - scales[lane], 0.0)
                    scales[lane] = 1.0
                    if tails < math.inf:
                        shape = 0.5 * (tails + work.observed[0, lane])
                        scales[lane] = 0.5 * (tails + distance) / stream.rng.standard_gamma(shape)
                _condition(density, block, OWN, len(drawn))
                _filter(density, block, len(drawn), load(scales, 0), stream.rng)
                for a in range(len(drawn)):
                    store(drawn, a * WIDTH, load(density.means, a * WIDTH))
