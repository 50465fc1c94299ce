"""Readings of Gaussian true values, each with a known normal error.

A reading y of component k is normal with covariance Σₖ + E, where E is its row's. So each row needs
a factorisation of its own, and these are made side by side in the lanes. A gap stands in as an
independent unit normal.
"""

from typing import NamedTuple

import numpy as np

from ....numerics import simd
from ....numerics import triangular as tri
from ....numerics.jit import inlined, lean, lean_kernel
from ....numerics.simd import WIDTH, Lanes, aligned_zeros, load, splat, store
from ....numerics.streams import Stream
from ....numerics.triangular import Array
from ...state import Listing
from .. import ops
from .components import Components, log_constant
from .density import Stored


class Readings(NamedTuple):
    values: Array  # (tiles, D, WIDTH), about the origin; 0 in a gap
    seen: Array  # (tiles, D, WIDTH): 1, or 0 in a gap
    roots: Array  # (tiles, D, D or 1, WIDTH): the factor of E


class Room(NamedTuple):
    own: Array  # (D, band, WIDTH): each lane's Σ
    factor: Array  # (D, band, WIDTH): that of Σ + E, with the reciprocals of its diagonal
    vector: Array  # (D, WIDTH)
    noise: Array  # (D, WIDTH)


class ErrorDensity(NamedTuple):
    readings: Readings
    components: Components  # the means and the whiteners; in predictions, only the means
    roots: Array  # (K, D, D or 1): the factors of Σ
    covariances: Array  # (K, D, band), where band is D if Σ or E is dense
    room: Room
    stored: Stored
    filled: Array  # as `values`: sums of the true values' means


def new_error_density(
    readings: Readings, components: Components, stored: Stored | None = None
) -> ErrorDensity:
    capacity, columns, band = components.whiteners.shape
    wider = max(band, readings.roots.shape[2])
    room = Room(*aligned_zeros(2, columns, wider, WIDTH), *aligned_zeros(2, columns, WIDTH))
    filled = aligned_zeros(0 if stored is None else len(readings.values), columns, WIDTH)
    stored = stored or Stored(*np.zeros((2, 0, 0)), *np.zeros((3, 0)))
    roots, covariances = np.zeros((capacity, columns, band)), np.zeros((capacity, columns, wider))
    return ErrorDensity(readings, components, roots, covariances, room, stored, filled)


@lean
def _square(density: ErrorDensity, k: int) -> None:
    root, covariance = density.roots[k], density.covariances[k]
    if root.shape[1] == covariance.shape[1]:
        tri.square(covariance, root)
    for j in range(len(root) if root.shape[1] < covariance.shape[1] else 0):
        covariance[j, j] = root[j, 0] ** 2


@ops.prepare.of(ErrorDensity)
@lean
def _prepare(density: ErrorDensity, size: int) -> None:
    for k in range(size):
        tri.invert(density.roots[k], density.components.whiteners[k])
        _square(density, k)


@ops.select.of(ErrorDensity)
@lean
def _select(density: ErrorDensity, members: Array) -> None:
    for k, member in enumerate(members):
        for j, origin in enumerate(density.stored.origin):
            density.components.means[k, j] = density.stored.means[member, j] - origin
        tri.unpack(density.roots[k], density.stored.factors[member])
        _square(density, k)


@inlined
def _error_covariance(roots: Array, block: int, j: int, other: int) -> Lanes:
    """An entry of E, on or below its diagonal."""
    _, columns, band, _ = roots.shape
    entry, first, second = (
        splat(0.0),
        (block * columns + j) * band,
        (block * columns + other) * band,
    )
    for m in range(other + 1 if band > 1 else int(other == j)):
        entry += load(roots, (first + m) * WIDTH) * load(roots, (second + m) * WIDTH)
    return entry


@lean
def _whiten(density: ErrorDensity, block: int) -> None:
    """Factor Σ + E as LLᵀ, and replace the vector v, a gap's entry dropped, by L⁻¹v."""
    (own, factor, vector, _), seen = density.room, density.readings.seen
    columns, band, _ = own.shape
    for j in range(columns):
        last, here = min(j, band - 1), load(seen, (block * columns + j) * WIDTH)
        left = load(vector, j * WIDTH) * here
        for i in range(last + 1):
            other = j - last + i
            entry = load(own, (j * band + i) * WIDTH)
            entry += _error_covariance(density.readings.roots, block, j, other)
            entry *= here * load(seen, (block * columns + other) * WIDTH)
            least = entry * 1e-15  # below which a pivot is rounding error
            for m in range(i):
                entry -= load(factor, (j * band + m) * WIDTH) * load(
                    factor, (other * band + m) * WIDTH
                )
            if i < last:
                entry *= load(factor, (other * band + other) * WIDTH)
                left -= entry * load(vector, other * WIDTH)
            else:
                entry = 1.0 / simd.sqrt(simd.maximum(entry, least) + (1.0 - here))
                left *= entry
            store(factor, (j * band + i) * WIDTH, entry)
        store(vector, j * WIDTH, left)


@lean
def _hold_against(density: ErrorDensity, block: int, k: int) -> None:
    """`_whiten` the readings' residuals from component k."""
    (own, _, vector, _), values = density.room, density.readings.values
    columns, band, _ = own.shape
    for j in range(columns):
        residual = load(values, (block * columns + j) * WIDTH) - density.components.means[k, j]
        store(vector, j * WIDTH, residual)
        for i in range(min(j, band - 1) + 1):
            store(own, (j * band + i) * WIDTH, splat(density.covariances[k, j, i]))
    _whiten(density, block)


@ops.add_log_densities.of(ErrorDensity)
@lean
def _add_log_densities(density: ErrorDensity, block: int, size: int, table: Array) -> None:
    (_, factor, vector, _), constant = density.room, log_constant(np.inf, 1)
    columns, band, _ = factor.shape
    for k in range(size):
        _hold_against(density, block, k)
        total, product = load(table, k * WIDTH), splat(1.0)
        for j in range(columns):
            whitened = load(vector, j * WIDTH)
            total += load(density.readings.seen, (block * columns + j) * WIDTH) * constant
            total -= whitened * whitened * 0.5
            product *= load(factor, (j * band + min(j, band - 1)) * WIDTH)
            if j % 2 or j == columns - 1:  # any two spreads' product is a double
                total, product = total + simd.log(product), splat(1.0)
        store(table, k * WIDTH, total)


@lean
def _add_share(density: ErrorDensity, weight: Array, target: Array) -> None:
    """After `_whiten` of v, add to `target` (D, WIDTH) each lane's weight times Σ(Σ + E)⁻¹v."""
    own, factor, vector, _ = density.room
    columns, band, _ = own.shape
    for j in range(columns - 1, -1, -1):
        last = min(j, band - 1)
        solved = load(vector, j * WIDTH) * load(factor, (j * band + last) * WIDTH)
        for i in range(last):
            entry = load(factor, (j * band + i) * WIDTH)
            store(vector, i * WIDTH, load(vector, i * WIDTH) - entry * solved)
        store(vector, j * WIDTH, solved * load(weight, 0))
    for j in range(columns):
        total = load(target, j * WIDTH)
        for other in range(0 if band > 1 else j, columns if band > 1 else j + 1):
            at = max(j, other) * band + min(j, other, band - 1)
            total += load(own, at * WIDTH) * load(vector, other * WIDTH)
        store(target, j * WIDTH, total)


@ops.add_gaps.of(ErrorDensity)
@lean
def _add_true_values(density: ErrorDensity, block: int, size: int, table: Array) -> None:
    sums = density.filled[block]
    for k in range(size):
        chances = load(table, k * WIDTH)
        if simd.total(chances) > 1e-14:
            _hold_against(density, block, k)
            _add_share(density, table[k], sums)
            for j, mean in enumerate(density.components.means[k]):
                store(sums, j * WIDTH, load(sums, j * WIDTH) + chances * mean)


@lean
def _draw_tile(
    density: ErrorDensity, rng: np.random.Generator, block: int, labels: Array, target: Array
) -> None:
    """Simulate true values t and readings r. Then t + Σ(Σ + E)⁻¹(y - r) is a posterior draw."""
    (own, _, vector, noise), (values, _, errors) = density.room, density.readings
    (columns, band, _), inner = own.shape, density.roots.shape[2]
    for lane in range(WIDTH):
        k = labels[lane]
        for j in range(columns):
            vector[j, lane], noise[j, lane] = rng.standard_normal(), rng.standard_normal()
            last, drawn = min(j, inner - 1), density.components.means[k, j]
            for i in range(last + 1):
                drawn += density.roots[k, j, i] * vector[j - last + i, lane]
            target[j, lane] = drawn
            for i in range(min(j, band - 1) + 1):
                own[j, i, lane] = density.covariances[k, j, i]
    for j in range(columns):
        missed = load(values, (block * columns + j) * WIDTH) - load(target, j * WIDTH)
        last = min(j, errors.shape[2] - 1)
        for i in range(last + 1):
            missed -= load(errors[block, j], i * WIDTH) * load(noise, (j - last + i) * WIDTH)
        store(vector, j * WIDTH, missed)
    _whiten(density, block)
    store(noise, 0, splat(1.0))
    _add_share(density, noise[0], target)


@lean_kernel
def draw_true_values(
    density: ErrorDensity, stream: Stream, size: int, labels: Array, tiles: Array
) -> None:
    _prepare(density, size)
    for block in range(len(tiles)):
        _draw_tile(density, stream.rng, block, labels[block * WIDTH :], tiles[block])


@lean_kernel
def predict_true_values(
    density: ErrorDensity, listing: Listing, labels: Array, stream: Stream, result: Array
) -> None:
    """Draw them into result[s, repeat], which is laid out as the readings are."""
    for s in range(len(result)):
        _select(density, listing.members[listing.starts[s] : listing.starts[s + 1]])
        for repeat in range(result.shape[1]):
            for block in range(result.shape[2]):
                own = labels[s, repeat, block * WIDTH :]
                _draw_tile(density, stream.rng, block, own, result[s, repeat, block])
