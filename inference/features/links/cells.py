"""Cells that are intervals of a normal latent cell, and the likelihood that they have."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import helper, inlined, kernel, lean
from ...numerics.simd import WIDTH, Lanes, if_less, load, log, splat, sqrt, store, total
from ...numerics.truncated import moments
from ..state import FeatureState, nonzero

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class CellIntervals(NamedTuple):
    """The intervals of N rows and D latent columns, less the columns' known means.

    Attributes
    ----------
    ends : (N, D, 2)
        They are equal if a cell is exact, and both infinite if it is a gap. In a column that is
        `shaped`, they are places in `edges`, so a new shape costs only its distinct values.
    edges : (places,)
    shaped, exact : (D,), bool
        `exact` is whether a column has only exact cells and gaps, which are quicker to score.
    origins : (N, D)
        A known mean that is yet to be taken from each cell's ends. It has no rows if there is none.
    """

    ends: np.ndarray
    edges: np.ndarray
    shaped: np.ndarray
    exact: np.ndarray
    origins: np.ndarray = np.empty((0, 0))

    def take(self, rows: np.ndarray | slice) -> "CellIntervals":
        origins = np.ascontiguousarray(self.origins[rows]) if len(self.origins) else self.origins
        return self._replace(ends=np.ascontiguousarray(self.ends[rows]), origins=origins)


@inlined
def origin_of(cells: CellIntervals, n: int, d: int) -> float:
    return cells.origins[n, d] if len(cells.origins) else 0.0


@inlined
def interval(cells: CellIntervals, n: int, d: int) -> tuple[float, float]:
    lower, upper = cells.ends[n, d, 0], cells.ends[n, d, 1]
    if cells.shaped[d]:
        lower, upper = cells.edges[np.uint64(lower)], cells.edges[np.uint64(upper)]
    origin = origin_of(cells, n, d)
    return lower - origin, upper - origin


@inlined
def cell_moments(a: Lanes, b: Lanes, log_sd: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`moments` of standardised intervals, with the log density in place of a point's mass."""
    log_mass, mean, variance = moments(a, b)
    log_density = a * a * -0.5 - (log_sd + _LOG_ROOT_TWO_PI)
    return if_less(a, b, log_mass, log_density), mean, if_less(a, b, variance, 0.0)


@helper
def new_row(columns: int) -> np.ndarray:
    """Room for `row_log_likelihood`: its cells lie along the lanes, and the spare ones are gaps."""
    row = np.ones((3, -(-columns // WIDTH) * WIDTH))
    row[0].fill(-math.inf)
    row[1].fill(math.inf)
    return row


@lean
def row_log_likelihood(row: np.ndarray) -> float:
    """Of one row, given its cells' lower and upper ends less their means, and their variances."""
    result = splat(0.0)
    for lane in range(0, row.shape[1], WIDTH):
        sd = sqrt(load(row[2], lane))
        result += cell_moments(load(row[0], lane) / sd, load(row[1], lane) / sd, log(sd))[0]
    return total(result)


class Tile(NamedTuple):
    """`WIDTH` rows, which lie along the lanes. Those past the table's end are all gaps."""

    slots: np.ndarray  # (K,): the occupied ones
    held: np.ndarray  # (K, WIDTH)
    lower: np.ndarray  # (D, WIDTH): the ends less the means, in units of the noise
    upper: np.ndarray


@helper
def new_tile(state: FeatureState) -> Tile:
    slots, shape = nonzero(state.counts, state.z.shape[1]), (len(state.noise), WIDTH)
    return Tile(slots, np.zeros((len(slots), WIDTH)), np.empty(shape), np.empty(shape))


@lean
def read_tile(state: FeatureState, cells: CellIntervals, tile: Tile, first: int) -> None:
    slots, held, lower, upper = tile
    for lane in range(WIDTH):
        n, inside = first + lane, first + lane < len(state.z)
        for i in range(len(slots) * inside):
            held[i, lane] = state.z[n, slots[i]]
        for d in range(len(lower)):
            ends = interval(cells, n, d) if inside else (-math.inf, math.inf)
            lower[d, lane], upper[d, lane] = ends
    for d in range(len(lower)):
        mean, scale = splat(state.loadings[-1, d]), 1 / state.noise[d]
        for i in range(len(slots)):
            mean += load(held[i], 0) * state.loadings[slots[i], d]
        store(lower[d], 0, (load(lower[d], 0) - mean) * scale)
        store(upper[d], 0, (load(upper[d], 0) - mean) * scale)


@kernel
def score_cells(state: FeatureState, cells: CellIntervals, errors: np.ndarray) -> np.ndarray:
    """Each column's log-likelihood, given Z.

    `errors` (2, D, N padded to whole lanes), unless it is empty, receives the mean and the variance
    of each latent cell's error, in units of the noise.
    """
    tile, result = new_tile(state), np.zeros(len(state.noise))
    for first in range(0, len(state.z), WIDTH):
        read_tile(state, cells, tile, first)
        for d in range(len(result)):
            a, b, log_sd = load(tile.lower[d], 0), load(tile.upper[d], 0), math.log(state.noise[d])
            log_likelihood, mean, variance = cell_moments(a, b, splat(log_sd))
            result[d] += total(log_likelihood)
            if errors.size:
                store(errors[0, d], first, mean)
                store(errors[1, d], first, variance)
    return result


def column_log_likelihoods(state: FeatureState, cells: CellIntervals) -> np.ndarray:
    return score_cells(state, cells, np.empty((2, 0, 0)))


def latent_errors(
    state: FeatureState, cells: CellIntervals
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log-likelihood, and the means and variances (D, N) of `score_cells`."""
    rows = len(state.z)
    errors = np.empty((2, len(state.noise), -(-rows // WIDTH) * WIDTH))
    return score_cells(state, cells, errors).sum(), errors[0, :, :rows], errors[1, :, :rows]
