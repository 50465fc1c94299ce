"""Synthetic tables with a known answer, on which speed and recovery are measured."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

import thali
from thali.__main__ import block_shapes

# rows, columns, clusters, distance between the two closest means
BLOBS = {
    "blobs-small": (1_000, 2, 4, 4.0),
    "blobs-medium": (10_000, 10, 8, 5.0),
    "blobs-wide": (5_000, 50, 5, 8.0),
    "blobs-large": (1_000_000, 10, 10, 5.0),
}
# rows, columns, clusters, rank
EMBEDDED = {"embeddings": (5_000, 384, 10, 15), "expression": (300, 20_000, 5, 8)}
# rows
BLOCKS = {"blocks-small": 100, "blocks-medium": 1_000}
# rows, columns, features
FEATURES = {"features-medium": (2_000, 50, 12), "features-large": (100_000, 100, 20)}


class Clusters(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Features(NamedTuple):
    x: np.ndarray
    z: np.ndarray
    loadings: np.ndarray
    noise_sd: float


def blobs(seed: int, rows: int, columns: int, clusters: int, gap: float) -> Clusters:
    """Randomly rotated Gaussian clusters, the largest five times the size of the smallest."""
    rng = np.random.default_rng(seed)
    sizes = np.geomspace(1.0, 0.2, clusters)
    weights = sizes / sizes.sum()
    centers = rng.normal(size=(clusters, columns))
    centers *= gap / pdist(centers).min()
    axes, _ = np.linalg.qr(rng.normal(size=(clusters, columns, columns)))
    axes *= rng.uniform(0.5, 1.5, size=(clusters, 1, columns))
    labels = rng.choice(clusters, size=rows, p=weights)
    x = rng.normal(size=(rows, columns))
    for label, (center, root) in enumerate(zip(centers, axes, strict=True)):
        x[labels == label] = center + x[labels == label] @ root.T
    return Clusters(x, labels, weights, centers, axes @ axes.mT)


def embedded(seed: int, rows: int, columns: int, clusters: int, rank: int) -> Clusters:
    """Blobs in `rank` dimensions, mapped at random into columns of unequal noise."""
    hidden, rng = blobs(seed, rows, rank, clusters, 7.0), np.random.default_rng([seed, 1])
    signal = hidden.x @ rng.normal(size=(rank, columns)) / np.sqrt(rank)
    return hidden._replace(x=signal + rng.normal(size=signal.shape) * rng.uniform(0.5, 2, columns))


def _with_noise(rng: np.random.Generator, z: np.ndarray, a: np.ndarray, sd: float) -> Features:
    signal = z @ a
    return Features(signal + rng.normal(0, sd, signal.shape), z, a, sd)


def blocks(seed: int, rows: int) -> Features:
    """Images that each hold every shape with probability one half."""
    rng = np.random.default_rng(seed)
    return _with_noise(rng, rng.random((rows, 4)) < 0.5, block_shapes(), 0.5)


def features(seed: int, rows: int, columns: int, count: int) -> Features:
    """Standard normal loadings, held by shares of the rows that fall from 1/2 to 1/20."""
    rng = np.random.default_rng(seed)
    z = rng.random((rows, count)) < np.geomspace(0.5, 0.05, count)
    return _with_noise(rng, z, rng.normal(size=(count, columns)), 1.0)


def workload(name: str, seed: int = 0) -> Clusters | Features:
    """One of the named tables."""
    if name in EMBEDDED:
        return embedded(seed, *EMBEDDED[name])
    if name in BLOBS:
        return blobs(seed, *BLOBS[name])
    return blocks(seed, BLOCKS[name]) if name in BLOCKS else features(seed, *FEATURES[name])


def recovered(found: thali.FeatureFit, truth: Features) -> bool:
    """Whether the fit has the true number of features, each true loading correlating over 0.9.

    Features of under 2% of the rows are left out, or 5% in 100 rows. With an offset, the sign of
    a correlation does not count.
    """
    size = len(truth.loadings)
    shares = np.asarray(found.assignments).mean(axis=0)
    loadings = np.asarray(found.loadings)[shares >= (0.05 if len(truth.x) <= 100 else 0.02)]
    if len(loadings) != size:
        return False
    correlations = np.corrcoef(truth.loadings, loadings)[:size, size:]
    if "offset" in found.idata.posterior:
        correlations = np.abs(correlations)
    return bool((correlations.max(axis=1) > 0.9).all())
