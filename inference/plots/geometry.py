"""Where a mixture's rows and ellipses fall on the page."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..results.mixture import MixtureFit
from .data import jitters, moments, sample_rows

SURE = 0.8  # the chance of its own cluster below which a row is marked
_FEWEST_OF_A_CLUSTER = 25


class Sample(NamedTuple):
    """The rows that are drawn."""

    values: np.ndarray
    labels: np.ndarray
    uncertain: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, fit: MixtureFit, most: int) -> "Sample":
        table, labels = fit.table, np.asarray(fit.labels)
        counts = np.ones(len(labels)) if table.counts is None else table.counts
        rows = np.flatnonzero(counts)
        if len(rows) > most:
            firsts = [rows[labels[rows] == k][:_FEWEST_OF_A_CLUSTER] for k in range(fit.n_clusters)]
            rows = np.unique(np.concatenate([sample_rows(table, most), *firsts]))
        # Shuffled, so that no cluster is painted over another.
        rows = np.random.default_rng(0).permutation(rows)
        values, labels = table.values[rows], labels[rows]
        sure = fit.predict_proba(table.take(rows))[np.arange(len(rows)), labels]
        codes = [column.spike if column.coded else np.nan for column in table.schema]
        values[values == codes] = np.nan
        values += jitters(table) * np.random.default_rng(0).uniform(-0.5, 0.5, values.shape)
        return cls(values, labels, sure < SURE, counts[rows])

    def gaps(self, positions: np.ndarray) -> np.ndarray:
        return np.isnan(self.values[:, positions])

    def filled(self, fit: MixtureFit, positions: np.ndarray) -> np.ndarray:
        """These columns, with gaps at their conditional means in the row's own cluster.

        `fit.impute` averages over clusters, and would put an unsure row where no cluster is.
        """
        values, gaps = self.values[:, positions], self.gaps(positions)
        rows = np.flatnonzero(gaps.any(axis=1))
        seen, labels = ~gaps[rows], self.labels[rows]
        means, covariances = (each[labels] for each in moments(fit, positions))
        known = np.where(seen[:, :, None] & seen[:, None], covariances, np.eye(len(positions)))
        shift = np.linalg.solve(known, np.where(seen, values[rows] - means, 0)[..., None])
        values[rows] = np.where(seen, values[rows], means + (covariances @ shift)[..., 0])
        return values

    def shown(self, positions: np.ndarray) -> np.ndarray:
        """A row that has none of these columns has no place to be drawn."""
        return ~self.gaps(positions).all(axis=1)


class Plane(NamedTuple):
    """Two directions among some of the columns."""

    positions: np.ndarray
    directions: np.ndarray  # (positions, 2)
    origin: Any = 0.0

    def project(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.origin) @ self.directions


def best_plane(fit: MixtureFit, positions: np.ndarray) -> tuple[Plane, list[str]]:
    """Fisher's discriminants; with under three clusters, the widest directions that remain."""
    unit, weights = fit.table.unit[positions], fit.weights
    means, covariances = moments(fit, positions)
    within = np.tensordot(weights, covariances, 1) / np.outer(unit, unit)
    within += 1e-9 * np.trace(within) * np.eye(len(unit))
    first, second = np.triu_indices(fit.n_clusters, 1)
    apart = (means[first] - means[second]) / unit
    # Every pair counts equally, so that one far cluster does not squash the rest together.
    apart /= np.sqrt(1 + np.vecdot(apart, np.linalg.solve(within, apart.T).T))[:, None]
    count = min(fit.n_clusters - 1, 2)
    best = linalg.eigh(apart.T @ apart, within)[1][:, ::-1][:, :count]
    rest = linalg.null_space(best.T @ within) if count else np.eye(len(unit))
    widest = rest @ np.linalg.eigh(rest.T @ within @ rest)[1][:, ::-1]
    directions = np.c_[best, widest][:, :2]
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    names = [f"discriminant {i + 1}" for i in range(count)]
    names += [f"principal direction {i + 1}" for i in range(2 - count)]
    return Plane(positions, directions / unit[:, None], weights @ means), names


def ellipses(fit: MixtureFit, plane: Plane, prob: float) -> list[np.ndarray]:
    """For each cluster, (2, points): the contour that holds `prob` of it."""
    family = next(each for each in fit.families if plane.positions[0] in each.columns)
    squared, angles = (
        family.contour(prob, family.own(fit.draws.parts)),
        np.linspace(0, 2 * np.pi, 101),
    )
    circle = np.sqrt(squared) * np.array([np.cos(angles), np.sin(angles)])
    means, covariances = moments(fit, plane.positions)
    centers = plane.project(means[: fit.n_clusters])
    covariances = plane.directions.T @ covariances @ plane.directions
    outlines = []
    for center, covariance in zip(centers, covariances, strict=False):
        # Factored through the correlation, which rounding may push to 1 in a thin cluster.
        sd = np.sqrt(np.diag(covariance))
        r = np.clip(covariance[0, 1] / sd[0] / sd[1], -1, 1)
        root = sd[:, None] * np.array([[1, 0], [r, np.sqrt(1 - r**2)]])
        outlines.append(center[:, None] + root @ circle)
    return outlines


def wild(points: np.ndarray, labels: np.ndarray, outlines: list[np.ndarray]) -> np.ndarray:
    """Stray rows so far from every cluster of five or more that they would shrink it to a dot."""
    sizes = np.bincount(labels)
    bulk = np.hstack([outlines[k] for k in np.flatnonzero(sizes >= min(5, int(sizes.max())))])
    return (np.abs(points - bulk.mean(axis=1)) > 4 * np.ptp(bulk, axis=1)).any(axis=1)
