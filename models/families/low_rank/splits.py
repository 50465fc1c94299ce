"""Find groups that differ in only a few columns of many, which no factor would show.

A cut starts from one column, and then takes in the columns that agree with it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .regression import SHIFT_SD, log_mixed

_SEEDS = 12  # columns of each sort from which cuts start
_FEWEST = 3  # rows on a side: one wild cell is no group
_PAIRED = 2e9  # the multiplications spent on correlations between columns


class _Cut(NamedTuple):
    gain: float
    rows: np.ndarray  # those of one side


def nested_partitions(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Labels with two groups, three and so on, each by the best cut of one group of the last."""
    cells = cells.astype(np.float32)
    labels, fresh = np.zeros(len(cells), int), [0]
    cuts: dict[int, _Cut] = {}
    while True:
        for k in fresh:
            part = cells[labels == k]
            cells[labels == k] = part - part.mean(axis=0)
        squares = np.einsum("ij,ij->j", cells, cells) + 1e-6
        for k in fresh:
            cuts[k] = _best_cut(cells, np.flatnonzero(labels == k), squares)
        best = max(cuts, key=lambda k: cuts[k].gain)
        if not len(cuts[best].rows):
            return
        labels[cuts[best].rows], fresh = len(cuts), [best, len(cuts)]
        yield labels.copy()


def _best_cut(cells: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> _Cut:
    """Of a centred group. `squares` are those of all groups, which share their variances."""
    if (size := len(rows)) < 2 * _FEWEST:
        return _Cut(-np.inf, rows[:0])
    part, share = cells[rows] / np.sqrt(squares), 1 / (1 + len(squares))
    sides = _first_sides(part, len(cells))
    for _ in range(5):
        counts = sides.sum(axis=1, keepdims=True).clip(1, size - 1)
        mass = counts * (size - counts) / size
        apart = sides.astype(np.float32) @ part / mass
        left = np.maximum(1 - mass * apart**2, 1e-6)
        log_factors = -(len(cells) * np.log(left) + np.log1p(mass * SHIFT_SD**2)) / 2
        scored = sides
        pull = special.expit(log_factors + np.log(share)) * apart / left * len(cells)
        middle = np.vecdot(pull, apart)[:, None] * (0.5 - counts / size)
        sides = pull.astype(np.float32) @ part.T - middle > np.log((size - counts) / counts)
    counts = scored.sum(axis=1)
    gains = log_mixed(log_factors, share) + special.betaln(counts + 1, size - counts + 1)
    gains[np.minimum(counts, size - counts) < _FEWEST] = -np.inf
    best = gains.argmax()
    return _Cut(gains[best], rows[scored[best] & np.isfinite(gains[best])])


def _first_sides(part: np.ndarray, total: int) -> np.ndarray:
    """(seed, row): the best cuts of the columns that cut best, and of the most correlated."""
    size, columns = part.shape
    ordered = np.sort(np.ascontiguousarray(part.T), axis=1)
    counts = np.arange(_FEWEST, size - _FEWEST + 1)
    between = ordered.cumsum(axis=1)[:, counts - 1] ** 2
    between *= (size / (counts * (size - counts))).astype(np.float32)
    gains = np.log(np.maximum(1 - between, 1e-6, out=between), out=between)
    gains *= -total / 2
    gains += special.betaln(counts + 1, size - counts + 1).astype(np.float32)
    seeds = np.argsort(-gains.max(axis=1))[:_SEEDS]
    sides = part.T[seeds] > ordered[seeds, counts[gains[seeds].argmax(axis=1)] - 1, None]
    nearest = []
    for first in range(0, int(min(columns, _PAIRED / part.size + 1)), 128):
        alike = np.abs(part.T[first : first + 128] @ part)
        np.fill_diagonal(alike[:, first:], 0)
        nearest.append(alike.max(axis=1))
    return np.vstack([sides, part.T[np.argsort(-np.concatenate(nearest))[:_SEEDS]] > 0])
