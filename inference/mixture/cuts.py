"""Ways to cut a cluster's rows into pieces, for the warm-up search to try.

Each takes rows that are centred and whitened in some metric, and returns a piece for each row.
"""

import numpy as np
from scipy.cluster.vq import vq

_SAMPLE = 2000
_MOST_SEARCHED = 30_000  # rows of a cluster, for a dense spot
_MOST_ROTATED = 400  # columns: with more, the sample is too small to try any direction but theirs


def _sample(rng: np.random.Generator, rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) <= size else rows[rng.integers(len(rows), size=size)]


def _squared_distances(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    distances = points @ (-2 * rows.T)
    distances += np.vecdot(rows, rows)
    distances += np.vecdot(points, points)[:, None]
    return np.maximum(distances, 0.0, out=distances)


def k_means(rng: np.random.Generator, rows: np.ndarray, pieces: int) -> np.ndarray:
    """A few of Lloyd's iterations, from seeds spread as in k-means++ (Arthur & Vassilvitskii)."""
    sample = _sample(rng, rows, max(_SAMPLE, 40 * rows.shape[1]))
    centers, nearest = np.empty((pieces, rows.shape[1])), np.ones(len(sample))
    for piece in range(pieces):
        # Exponential races pick a row in proportion to its squared distance.
        centers[piece] = sample[np.argmax(nearest / rng.standard_exponential(len(sample)))]
        distances = _squared_distances(centers[piece, None], sample)[0]
        nearest = np.minimum(nearest, distances) if piece else distances
    for _ in range(6):
        held = vq(sample, centers, check_finite=False)[0] == np.arange(pieces)[:, None]
        held = held[held.any(axis=1)].astype(float)
        centers = held @ sample / held.sum(axis=1, keepdims=True)
    return vq(rows, centers, check_finite=False)[0]


def flattest_direction(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Halve along the direction of least kurtosis (Peña & Prieto), given rows of unit covariance.

    Two clusters side by side are flat across their gap, however long they are in other directions.
    """
    sample = _sample(rng, rows, _SAMPLE)
    if rows.shape[1] > _MOST_ROTATED:
        return k_means(rng, rows[:, [np.argmin(np.vecdot(sample.T**2, sample.T**2))]], 2)
    weighted = sample * np.vecdot(sample, sample)[:, None]
    direction = np.linalg.eigh(weighted.T @ sample).eigenvectors[:, 0]
    return k_means(rng, (rows @ direction)[:, None], 2)


def densest_spot(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Carve out the neighbours that are most crowded for where they lie, given unit covariance.

    This finds a tight cluster inside a wide one, and a rare one in the tail of a common one.
    """
    if len(rows) > _MOST_SEARCHED:  # what a smaller sample missed is rare, and shows in the tail
        tail = np.argpartition(-np.vecdot(rows, rows), _MOST_SEARCHED)[:_MOST_SEARCHED]
        pieces = np.zeros(len(rows), int)
        pieces[tail] = densest_spot(rng, rows[tail])
        return pieces
    size, columns = rows.shape
    neighbors = min(size // 2, columns + 8)
    lengths = np.vecdot(rows, rows)
    farthest = np.argpartition(-lengths, min(16, size - 1))[:16]
    seeds = np.r_[farthest, rng.integers(size, size=min(200, 16 + 500_000 // size))]
    distances = _squared_distances(rows[seeds], rows)
    reach = np.partition(distances, neighbors - 1, axis=1)[:, neighbors - 1] + 1e-12
    # The log density at a seed, less that expected at the near edge of its neighbourhood.
    edge = np.maximum(np.sqrt(lengths[seeds]) - 0.5 * np.sqrt(reach), 0.0)
    best = np.argmax(edge**2 - columns * np.log(reach))
    return (distances[best] <= reach[best]).astype(int)


def farthest_row(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Set an outlier apart."""
    return (np.arange(len(rows)) == np.argmax(np.vecdot(rows, rows))).astype(int)
