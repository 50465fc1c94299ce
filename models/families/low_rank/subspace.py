"""How many factors a table supports, and roughly what they are. Time is linear in the columns."""

from typing import NamedTuple

import numpy as np

MOST_FACTORS = 32
_SPARE = 8  # directions followed beyond the most factors, so that those converge quickly
_ITERATIONS = 10


class Subspace(NamedTuple):
    """Factors scaled so that loadings, in noise standard deviations, have a mean square of 1."""

    scores: np.ndarray  # (row, factor)
    doubt: np.ndarray  # (factor,): the variance of each score's error
    residuals: np.ndarray  # (row, column)
    whole: bool  # whether no further factor is supported


def find_subspace(cells: np.ndarray, rank: int | None = None) -> Subspace:
    """Factor analysis of complete rows, by subspace iteration on the noise-whitened table.

    Unless the `rank` is given, a factor stays if it raises the variational evidence, which is so
    above a known eigenvalue (Nakajima, Sugiyama, Babacan & Tomioka). There are at most √rows,
    since clusters must learn a covariance of them.
    """
    (rows, columns), centered = cells.shape, cells - cells.mean(axis=0)
    most = min(MOST_FACTORS, int(rows**0.5), columns // 2) if rank is None else rank
    ratio = min(rows, columns) / max(rows, columns)
    tau = 2.5129 * ratio**0.5
    least = (1 + tau) * (1 + ratio / tau) * max(1, columns / rows)
    noise = total = np.einsum("ij,ij->j", centered, centered) / rows + 1e-12
    across = np.random.default_rng(0).normal(size=(columns, min(most + _SPARE, rows, columns)))
    for _ in range(_ITERATIONS):
        sd = np.sqrt(noise)[:, None]
        basis = np.linalg.qr(centered @ (across / sd)).Q
        across = (basis.T @ centered).T / sd
        values, turn = (each[..., ::-1] for each in np.linalg.eigh(across.T @ across / rows))
        count = min(most, int(np.sum(values > least))) if rank is None else rank
        strength, across = np.maximum(values[:count], 1.1), across @ turn
        loadings = across[:, :count] * sd * np.sqrt((1 - 1 / strength) / rows)
        left = (total - np.vecdot(loadings, loadings)) * rows / max(rows - count - 1, 1)
        noise = np.maximum(left, 1e-6 * total)
    scores = basis @ turn[:, :count] * np.sqrt(rows * (1 - 1 / strength))
    centered -= scores @ loadings.T
    size = (strength - 1) / columns
    return Subspace(
        scores * np.sqrt(size), size / strength, centered, not (values[count:] > least).any()
    )
