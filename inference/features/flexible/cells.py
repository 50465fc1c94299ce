"""Cells that are intervals, given any matrix of means and a weight for each row."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import kernel
from ...numerics.simd import WIDTH, load, log, splat, sqrt, store, total
from ...numerics.streams import Stream, draw_key, uniform_at
from ...numerics.truncated import draw_between, is_moderate, moments, quantile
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


def judge_cells(
    cells: CellIntervals, means: np.ndarray, noise: Noise, parts: int = 1
) -> np.ndarray:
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
    cells: CellIntervals, means: np.ndarray, noise: Noise, x: np.ndarray, stream: Stream
) -> float:
    """Draw every latent cell into `x`, gaps included, and return the log-likelihood.

    Each row's moderate intervals are gathered, and drawn in lanes. There is no `extra` variance.
    """
    key, (rows, columns) = draw_key(stream.rng), x.shape
    sds, listed, row = (
        np.sqrt(noise.variances),
        np.empty(columns, np.int64),
        new_row(columns + WIDTH),
    )
    inverses, logs = 1 / sds, np.log(2 * math.pi * noise.variances)
    masses, result = splat(0.0), 0.0
    for n in range(rows):
        root, log_weight, size = math.sqrt(noise.weights[n]), math.log(noise.weights[n]), 0
        for d in range(columns):
            (lower, upper), scale = interval(cells, n, d), root * inverses[d]
            a, b = (lower - means[n, d]) * scale, (upper - means[n, d]) * scale
            share, moderate = uniform_at(key, n * columns + d), is_moderate(a, b)
            row[0, size], row[1, size], row[2, size], listed[size] = a, b, share, d
            size += moderate
            x[n, d] = lower
            result -= 0.5 * (a * a + logs[d] - log_weight) if lower == upper else 0.0
            if not moderate and lower < upper:
                x[n, d] = means[n, d] + draw_between(int(share * 2.0**53), a, b) / scale
                result += total(moments(splat(a), splat(b))[0]) / WIDTH
        for spare in range(size, size + WIDTH):
            row[0, spare], row[1, spare], row[2, spare] = -math.inf, math.inf, 0.5
        for lane in range(0, size, WIDTH):
            drawn, mass = quantile(load(row[0], lane), load(row[1], lane), load(row[2], lane))
            store(row[0], lane, drawn)
            masses += log(mass)
        for i in range(size):
            d = listed[i]
            x[n, d] = means[n, d] + row[0, i] * sds[d] / root
    return result + total(masses)
