"""Cells that are intervals, given any matrix of means and a weight for each row."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import kernel
from ...numerics.simd import WIDTH, load, log, sqrt, store
from ...numerics.streams import Stream, draw_key, uniform_at
from ...numerics.truncated import draw_between
from ..links.cells import CellIntervals, cell_moments, interval, new_row


class Noise(NamedTuple):
    """Cell (n, d) has variance `variances[d] / weights[n] + extra[d]`."""

    variances: np.ndarray
    weights: np.ndarray
    extra: np.ndarray

    @classmethod
    def of(cls, sd: np.ndarray, weights: np.ndarray) -> "Noise":
        return cls(sd**2, weights, np.zeros(len(sd)))

    def by_cell(self) -> np.ndarray:
        return self.variances / self.weights[:, None] + self.extra


def judge_cells(cells: CellIntervals, means: np.ndarray, noise: Noise, parts: int = 1) -> np.ndarray:
    """(parts, N, D): each cell's log-likelihood, and its standardised error's mean and variance."""
    rows, columns = means.shape
    result = np.empty((parts, rows, -(-columns // WIDTH) * WIDTH))
    _judge(cells, means, noise, result)
    return result[:, :, :columns]


@kernel
def _judge(cells: CellIntervals, means: np.ndarray, noise: Noise, out: np.ndarray) -> None:
    row = new_row(means.shape[1])
    for n in range(len(means)):
        scale = 1 / noise.weights[n]
        for d in range(means.shape[1]):
            lower, upper = interval(cells, n, d)
            row[0, d], row[1, d] = lower - means[n, d], upper - means[n, d]
            row[2, d] = noise.variances[d] * scale + noise.extra[d]
        for lane in range(0, row.shape[1], WIDTH):
            sd = sqrt(load(row[2], lane))
            found = cell_moments(load(row[0], lane) / sd, load(row[1], lane) / sd, log(sd))
            store(out[0, n], lane, found[0])
            if len(out) > 1:
                store(out[1, n], lane, found[1])
                store(out[2, n], lane, found[2])


@kernel
def draw_cells(
    cells: CellIntervals,
    means: np.ndarray,
    noise: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    stream: Stream,
) -> None:
    """Draw every latent cell into `x`, gaps included."""
    key, columns = draw_key(stream.rng), len(noise)
    for n in range(len(x)):
        scale = 1 / math.sqrt(weights[n])
        for d in range(columns):
            lower, upper = interval(cells, n, d)
            if lower < upper:
                own, sd = int(uniform_at(key, n * columns + d) * 2.0**53), noise[d] * scale
                mean, inverse = means[n, d], 1 / sd
                lower = mean + sd * draw_between(
                    own, (lower - mean) * inverse, (upper - mean) * inverse
                )
            x[n, d] = lower
