"""Rows whose features, scores and weight are unknown, under one draw of the flexible model.

It is importance sampling, so a row's density is unbiased. Newton's method finds a normal
approximation, with a wide normal standing in for each feature. The features are then drawn from it
one at a time, each with its true prior put back, and the factors after them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, log_expit, logit, logsumexp, ndtri

from ...chain import checkpoint
from ...numerics.jit import kernel
from ...numerics.streams import uniform_at
from ..links.cells import CellIntervals
from .cells import Noise, judge_cells

_PARTICLES = 12
_BLOCK = 2_000_000  # rows x scores x columns, at a time
_NEWTON_STEPS = 2, 5  # for exact cells, where only the weight needs a second; and for intervals
_WEIGHT_SPREAD = 0.7  # of the logistic proposal of a log weight, whose tails then cover the gamma's


class RowSums(NamedTuple):
    """For each row: its log density, its features' probabilities, its mean scores, and a draw."""

    log_density: np.ndarray
    probability: np.ndarray
    mean_scores: np.ndarray
    held: np.ndarray
    scores: np.ndarray
    weights: np.ndarray

    def mixed(self, other: "RowSums", share: np.ndarray, taken: np.ndarray) -> "RowSums":
        """With a `share` (N, 1) of the other's averages, and its draws where they are `taken`."""
        return self._replace(
            probability=self.probability + share * (other.probability - self.probability),
            mean_scores=self.mean_scores + share * (other.mean_scores - self.mean_scores),
            held=np.where(taken, other.held, self.held),
            scores=np.where(taken, other.scores, self.scores),
            weights=np.where(taken[:, 0], other.weights, self.weights),
        )


class RowModel(NamedTuple):
    """K features and then M factors: `loadings` (K + M, D), `intensity` and `shares` (K,).

    `extra` (D,) is variance that a row's weight does not scale. With no `tails`, weights are 1.
    """

    loadings: np.ndarray
    offset: np.ndarray
    noise: np.ndarray
    intensity: np.ndarray
    shares: np.ndarray
    tails: float
    extra: np.ndarray

    def integrate(
        self, rows: np.ndarray | CellIntervals, log_odds: np.ndarray, keys: np.ndarray
    ) -> RowSums:
        """`log_odds` (N, K) are the rows' priors. Their random numbers come from `keys` alone."""
        cells = rows if isinstance(rows, CellIntervals) else _as_intervals(rows)
        step = max(1, _BLOCK // (len(self.noise) * max(len(self.loadings), _PARTICLES)))
        blocks = [slice(n, n + step) for n in range(0, max(len(keys), 1), step)]
        parts = [self._integrate(cells.take(part), log_odds[part], keys[part]) for part in blocks]
        return RowSums(*map(np.concatenate, zip(*parts, strict=True)))

    def _noise(self, weights: np.ndarray) -> Noise:
        return Noise(self.noise**2, np.ascontiguousarray(weights), self.extra)

    def _approximate(
        self, cells: CellIntervals, order: np.ndarray, center: np.ndarray, spread: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The scores' modes and precisions, and the weights' modes and gamma shapes."""
        loadings, rows, size = self.loadings[order], len(cells.ends), len(order)
        factors, diagonal = order >= len(self.shares), np.arange(size)
        modes, weights = np.tile(center, (rows, 1)), np.ones(rows)
        for step in range(_NEWTON_STEPS[not cells.exact.all()] + 1):
            noise = self._noise(weights)
            _, errors, left = judge_cells(cells, modes @ loadings + self.offset, noise, 3)
            shapes = (1 / (self.tails or 1) + np.sum(1 - left, axis=1)) / 2
            variances = before = noise.by_cell()
            if step and self.tails:
                squares = np.vecdot(errors, errors) / weights + modes**2 @ factors
                weights = 2 * shapes / (1 / self.tails + squares)
                variances = self._noise(weights).by_cell()
            prior = np.where(factors, weights[:, None], 1 / spread)
            precisions = (loadings * ((1 - left) / variances)[:, None]) @ loadings.T
            precisions[:, diagonal, diagonal] *= 1 + 1e-12
            precisions[:, diagonal, diagonal] += prior
            slopes = (errors * np.sqrt(before) / variances) @ loadings.T - prior * (modes - center)
            modes += np.linalg.solve(precisions, slopes[..., None])[..., 0]
        return modes, precisions, weights, shapes

    def _integrate(self, cells: CellIntervals, log_odds: np.ndarray, keys: np.ndarray) -> RowSums:
        checkpoint()
        features, size, rows = len(self.shares), len(self.loadings), len(keys)
        variances = self.shares * (1 - self.shares)
        effects = np.sum((self.loadings[:features] / self.noise) ** 2, axis=1) * variances
        order = np.r_[np.arange(features, size), np.argsort(effects)]  # drawn from last to first
        center = np.append(self.shares, np.zeros(size - features))[order]
        spread = np.append(0.1 + variances + self.intensity**2, np.ones(size - features))
        modes, precisions, typical, shapes = self._approximate(cells, order, center, spread[order])
        factor, count = np.linalg.cholesky(precisions), 1 + size + features
        chances = uniforms(keys, count * _PARTICLES).reshape(rows, count, _PARTICLES)
        weights, logs = self._propose_weights(typical, shapes, chances[:, 0])
        relative, normals = weights / typical[:, None], ndtri(chances[:, 1 : 1 + size])

        moved, held = np.zeros((rows, size, _PARTICLES)), np.zeros((rows, features, _PARTICLES))
        for j in range(size - 1, -1, -1):
            pivot, k, mode = factor[:, j, j, None], order[j], modes[:, j, None]
            mean = mode - (factor[:, None, j + 1 :, j] @ moved[:, j + 1 :])[:, 0] / pivot
            if k >= features:
                value = mean + normals[:, j] / (pivot * np.sqrt(relative))
                logs += (
                    normals[:, j] ** 2 - weights * value**2 + np.log(typical[:, None] / pivot**2)
                ) / 2
            else:
                own = np.maximum(pivot**2 - 1 / spread[k], 1e-3)
                estimate = center[j] + (mean - center[j]) * pivot**2 / own
                given = estimate, 1 / (own * relative), self.intensity[k], log_odds[:, k, None]
                held[:, k], value, gain = _draw_feature(
                    *given, chances[:, 1 + size + k], normals[:, j]
                )
                logs += gain
            moved[:, j] = value - mode
        scores = (moved + modes[..., None])[:, np.argsort(order)]
        for p in range(_PARTICLES):
            means = scores[..., p] @ self.loadings + self.offset
            logs[:, p] += judge_cells(cells, means, self._noise(weights[:, p]))[0].sum(axis=1)

        total = logsumexp(logs, axis=1)
        shares, pick = np.exp(logs - total[:, None]), uniforms(~keys, 1)
        drawn = np.arange(rows), ..., np.sum(shares.cumsum(axis=1)[:, :-1] < pick, axis=1)
        probability, means = (np.vecdot(each, shares[:, None]) for each in (held, scores))
        density = total - math.log(_PARTICLES)
        return RowSums(density, probability, means, held[drawn], scores[drawn], weights[drawn])

    def _propose_weights(
        self, typical: np.ndarray, shapes: np.ndarray, chances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights, one from each stratum, and the log of their prior over their proposal."""
        if not self.tails:
            return np.ones(chances.shape), np.zeros(chances.shape)
        chances = (np.arange(_PARTICLES) + chances) / _PARTICLES
        spread, half = _WEIGHT_SPREAD * shapes[:, None] ** -0.5, 0.5 / self.tails
        weights = typical[:, None] * np.exp(spread * logit(chances))
        prior = half * (np.log(half * weights) - weights) - gammaln(half)
        return weights, prior - np.log(chances * (1 - chances) / spread)


def _draw_feature(
    estimate: np.ndarray,
    error: np.ndarray,
    intensity: float,
    log_odds: np.ndarray,
    chance: np.ndarray,
    normal: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Z and the strength, given a normal `estimate` of it, and their log prior over proposal."""
    off, on = (
        log_expit((2 * bit - 1) * log_odds)
        - ((estimate - bit) ** 2 / (sd**2 + error) + np.log1p(sd**2 / error)) / 2
        for bit, sd in enumerate((0.0, intensity))
    )
    held = chance < expit(on - off)
    variance = held * intensity**2
    share = variance / (variance + error)
    value = held + share * (estimate - held) + np.sqrt(share * error) * normal
    return held, value, np.logaddexp(off, on) + (estimate - value) ** 2 / error / 2


def _as_intervals(x: np.ndarray) -> CellIntervals:
    ends = np.where(np.isnan(x)[..., None], [-np.inf, np.inf], x[..., None])
    return CellIntervals(ends, np.empty(0), np.zeros(x.shape[1], bool), np.ones(x.shape[1], bool))


@kernel
def uniforms(keys: np.ndarray, count: int) -> np.ndarray:
    """(keys, count): each key's sequence, kept off zero."""
    out = np.empty((len(keys), count))
    for n in range(len(keys)):
        for i in range(out.shape[1]):
            out[n, i] = max(uniform_at(keys[n], i), 1e-17)
    return out
