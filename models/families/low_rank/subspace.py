"""How many factors a table supports, and roughly what they are. Time is linear in the columns."""

from typing import NamedTuple

import numpy as np

from .regression import LEAST_NOISE
from .sample import Sample

MOST_FACTORS = 32
_SPARE = 8  # directions followed beyond the most factors, so that those converge quickly
_ITERATIONS = 10


class Subspace(NamedTuple):
    """Factors scaled so that loadings, in noise standard deviations, have a mean square of 1."""

    scores: np.ndarray  # (row, factor)
    doubt: np.ndarray  # (factor,): the variance of each score's error
    residuals: np.ndarray  # (row, column)
    whole: bool  # whether no further factor is supported


def find_subspace(sample: Sample, rank: int | None = None) -> Subspace:
    """Factor analysis by subspace iteration on the noise-whitened table. It redraws hidden cells.

    Unless the `rank` is given, a factor stays if it raises the variational evidence, which is so
    above a known eigenvalue (Nakajima, Sugiyama, Babacan & Tomioka). There are at most √rows,
    since clusters must learn a covariance of them.
    """
    (rows, columns), rng = sample.cells.shape, np.random.default_rng(0)
    most = min(MOST_FACTORS, int(rows**0.5), rows // 4, columns // 2) if rank is None else rank
    ratio = min(free := max(rows - 1, 1), columns) / max(free, columns)
    tau = 2.5129 * ratio**0.5
    least = (1 + tau) * (1 + ratio / tau) * max(1, columns / free)
    across = rng.normal(size=(columns, min(most + _SPARE, rows, columns)))
    hides = len(sample.hidden) > 0
    for turn in range(_ITERATIONS * (1 + hides)):
        if hides or not turn:
            centered = sample.cells - (mean := sample.cells.mean(axis=0))
            total = np.einsum("ij,ij->j", centered, centered) / rows + 1e-12
        if not turn:
            sd = np.sqrt(total)[:, None]
        basis = np.linalg.qr(centered @ (across / sd)).Q
        across = (basis.T @ centered).T / sd
        values, axes = (each[..., ::-1] for each in np.linalg.eigh(across.T @ across / rows))
        count = min(most, int(np.sum(values > least))) if rank is None else rank
        strength, across = np.maximum(values[:count], 1.1), across @ axes
        loadings = across[:, :count] * sd * np.sqrt((1 - 1 / strength) / rows)
        scores = basis @ axes[:, :count] * np.sqrt(rows * (1 - 1 / strength))
        left = (total - np.vecdot(loadings, loadings)) * rows / max(free - count, 1)
        sd = np.sqrt(np.maximum(left, LEAST_NOISE * total))[:, None]
        if hides and turn + 1 < 2 * _ITERATIONS:
            drawn = scores + rng.normal(size=scores.shape) / np.sqrt(strength)
            sample.redraw(mean + drawn @ loadings.T, sd[:, 0], rng)
    centered -= scores @ loadings.T
    size, whole = (strength - 1) / columns, not (values[count:] > least).any()
    return Subspace(scores * np.sqrt(size), size / strength, centered, whole)
