"""Find groups that differ in only a few columns of many, which no factor would show.

A cut starts from one column, and then takes in the columns that agree with it. Any skewed or flat
column gains by a cut, so one counts only if it has a valley, or if several columns agree on it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .regression import SHIFT_SD, log_mixed

_SEEDS = 12  # columns of each sort from which cuts start
_FEWEST = 3  # rows on a side: one wild cell is no group
_SURE = 8.0  # nats
_APART = 8.0  # spreads between two sides, which make a valley however few the rows
_WITNESSES = 20  # columns that are asked whether they agree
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
        squares = np.einsum("ij,ij->j", cells, cells) + 1e-12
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
        left, log_factors = _log_factors(mass, apart, len(cells))
        scored = sides
        pull = special.expit(log_factors + np.log(share)) * apart / left * len(cells)
        middle = np.vecdot(pull, apart)[:, None] * (0.5 - counts / size)
        along = pull.astype(np.float32) @ part.T
        sides = along - middle > np.log((size - counts) / counts)
    counts = scored.sum(axis=1)
    gains = log_mixed(log_factors, share) + special.betaln(counts + 1, size - counts + 1)
    gains[np.minimum(counts, size - counts) < _FEWEST] = -np.inf
    for seed in np.argsort(-gains)[: np.isfinite(gains).sum()]:
        side = scored[seed]
        if _has_valley(along[seed], side, len(squares)) or _columns_agree(part, side):
            return _Cut(gains[seed], rows[side])
    return _Cut(-np.inf, rows[:0])


def _has_valley(x: np.ndarray, side: np.ndarray, columns: int) -> bool:
    """Whether rows are too scarce between the sides for any of that many one-humped columns."""
    (low, high), fewer = sorted([x[side].mean(), x[~side].mean()]), min(side.sum(), (~side).sum())
    if fewer >= max(5, len(x) / 10) and high - low > _APART * max(x[side].std(), x[~side].std()):
        return True
    x, width = np.sort(x), (high - low) / 3
    starts, near = (
        np.linspace(low, high - width, 9),
        np.searchsorted(x, x + width) - np.arange(len(x)),
    )
    between = np.searchsorted(x, starts + width) - np.searchsorted(x, starts)
    start, fewest = starts[between.argmin()], between.min()
    hump = min(near[x < start].max(initial=0), near[x > start].max(initial=0))
    return special.bdtr(fewest, fewest + hump, 0.5) < np.exp(-_SURE) / columns


def _columns_agree(part: np.ndarray, side: np.ndarray) -> bool:
    """Whether the ranks in other columns bear out the cut that the best column makes alone."""
    (size, columns), count = part.shape, side.sum()
    apart = (side - side.mean()).astype(np.float32) @ part
    best = np.argsort(-np.abs(apart))[:_WITNESSES]
    ranks = np.argsort(np.argsort(part[:, best] * np.sign(apart[best]), axis=0), axis=0)
    alone, mass = ranks[:, 0] >= size - count, count * (size - count) / size
    others = (ranks[:, 1:] - (size - 1) / 2) / np.sqrt(size * (size**2 - 1) / 12)
    log_factors = _log_factors(mass, alone @ others / mass, size)[1] - np.log(columns)
    return np.maximum(log_factors, 0).sum() > _SURE + np.log(columns)


def _log_factors(mass: Any, apart: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of each column's squares that a cut leaves, and the log Bayes factor of that."""
    left = np.maximum(1 - mass * apart**2, 1e-6)
    return left, -(total * np.log(left) + np.log1p(mass * SHIFT_SD**2)) / 2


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
