"""The directions in which a table's rows vary by more than their noise: a quick factor analysis."""

from typing import NamedTuple

import numpy as np

from ...chain import checkpoint

_ROUNDS = 60
_SPARE = 8  # directions followed beyond those kept, so that more can come in
_ROBUST = 10.0  # the degrees of freedom by which rows far from the subspace count for less
_WILD = 6.0  # times the range of the middle 98% of its column: where a cell is clipped
_GRID = 2.0**14  # steps in a column's spread


class Subspace(NamedTuple):
    """Uncorrelated `scores` (N, Q) of variance 1, their errors' variances, and the noise."""

    scores: np.ndarray
    errors: np.ndarray
    noise: np.ndarray


def tame(x: np.ndarray) -> np.ndarray:
    """The cells about their columns' means, with wild ones clipped and zeros for the gaps."""
    low, middle, high = np.nan_to_num(
        np.nanquantile(x, [0.01, 0.5, 0.99], axis=0, method="nearest")
    )
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    x = np.clip(x - middle, -reach, reach)
    return np.nan_to_num(x - np.nansum(x, axis=0) / np.maximum(np.sum(~np.isnan(x), axis=0), 1))


def find_subspace(
    x: np.ndarray, limits: tuple[int, int], one_noise: bool, floor: float, rng: np.random.Generator
) -> Subspace:
    """Alternate between the noise and the leading directions of tame cells, in units of it.

    A direction is kept if its variance passes the threshold of Nakajima et al.'s variational PCA,
    a little past the largest that noise gives. Their number is held within the `limits`, and
    each column's noise above a `floor`, as a share of its variance.
    """
    rows, columns = x.shape
    least, most = (min(each, rows - 1, columns) for each in limits)
    spread = np.maximum(np.mean(x**2, axis=0), 1e-280)
    # What follows amplifies rounding error, so on a grid it does not depend on the data's units.
    unit = np.sqrt(np.median(spread) if one_noise else spread)
    x = np.round(x / unit * _GRID) / _GRID
    spread = np.maximum(np.mean(x**2, axis=0), _GRID**-2)
    noise = np.full(columns, 1.0 if one_noise else 0.5)
    shape, weights = columns / rows, np.ones(rows)
    edge = 1 + shape + 2.91 * shape**0.5
    directions, size = np.empty((columns, 0)), 0
    for step in range(_ROUNDS):
        checkpoint()
        white = (x - weights @ x / weights.sum()) * noise**-0.5
        weighted = white * np.sqrt(weights / rows)[:, None]
        width = min(max(size, least) + _SPARE, columns, rows)
        start = np.c_[directions, rng.standard_normal((columns, width))][:, :width]
        basis = np.linalg.qr(weighted @ (weighted.T @ (weighted @ start))).Q
        variances, vectors = np.linalg.eigh((along := basis.T @ weighted) @ along.T)
        variances = np.maximum(variances[::-1], 1e-12)
        directions = along.T @ vectors[:, ::-1] / np.sqrt(variances)
        # Until the noise has been estimated once, any direction could pass.
        size, before = int(np.clip(np.sum(variances > edge), least, most if step else 1)), size
        kept = directions[:, :size]
        left = (white - (white @ kept) @ kept.T) ** 2
        free = 1 - np.vecdot(kept, kept)
        # The fixed point is that of maximum likelihood, with the degrees of freedom that are left.
        ratio = weights @ left / max(rows - size - 1, 1)
        change = (ratio.sum() + 1e-3) / (free.sum() + 1e-3) if one_noise else ratio + 1 - free
        if not one_noise:
            change = change ** np.minimum(1 / np.maximum(free, 1e-9), 2)
        noise, old = (
            np.maximum(noise * change, floor * (spread.min() if one_noise else spread)),
            noise,
        )
        weights = (_ROBUST + columns - size) / (_ROBUST + left @ (old / noise))
        weights /= weights.mean()
        if step > 3 and size == before and np.mean(np.abs(np.log(noise / old))) < 2e-3:
            break
    scores = white @ kept
    left, lengths, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    return Subspace(left * rows**0.5, rows / np.maximum(lengths**2, 1e-12), np.sqrt(noise) * unit)
