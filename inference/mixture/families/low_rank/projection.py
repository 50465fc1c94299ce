"""Rows seen through one draw's loadings, after which a component costs nothing for each column.

In noise standard deviations, let a row be r, the loadings W, and component k have shifts δ and
scores of mean m and precision P. With A = P + WᵀW and b = Wᵀ(r - δ) + Pm, the row's scores are
N(A⁻¹b, A⁻¹), and twice its log density is bᵀA⁻¹b - |r - δ|² - mᵀPm + log |P|/|A|, less a constant.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ....numerics.simd import WIDTH, aligned_zeros
from ...rows import tile
from . import loops

_NEWTON_STEPS = 4
_LOG_ROOT = np.log(2 * np.pi) / 2


class Loadings(NamedTuple):
    """What all the components of a draw share."""

    base: np.ndarray  # (D,): a column's mean, apart from its shifts and the factors
    sd: np.ndarray  # (D,)
    across: np.ndarray  # (factor, D): Wᵀ
    relevant: np.ndarray  # positions

    def means(self, scores: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """(row, D), for each row's scores and shifts."""
        means = scores @ self.across
        means[:, self.relevant] += shifts
        means *= self.sd
        means += self.base
        return means


class Latents(NamedTuple):
    """What each component has of its own."""

    shifts: np.ndarray  # (K, relevant)
    means: np.ndarray  # (K, factor)
    whiteners: np.ndarray  # (K, factor, factor): of the scores


class Projection:
    """Rows with a NaN, or a censored cell, are *partial*: each needs its own A.

    Parameters
    ----------
    cells : array (row, D)
    sides : array (row, D), optional
        1 where the true value lies above the cell, and -1 where it lies below.
    typical : Latents, optional
        With `sides`: components that show roughly where scores lie.
    """

    def __init__(
        self,
        cells: np.ndarray,
        loadings: Loadings,
        sides: np.ndarray | None = None,
        typical: Latents | None = None,
    ) -> None:
        base, sd, across, relevant = self.loadings = loadings
        self.pulls, self.gram = np.zeros((len(cells), len(across))), across @ across.T
        squares = np.zeros(len(cells)), np.zeros(len(sd))
        for rows, columns, block in loops.standard_blocks(cells, base, 1 / sd, *squares):
            self.pulls[rows] += block @ across[:, columns].T
        self.constants = -squares[0] / 2 - np.log(sd).sum() - len(sd) * _LOG_ROOT
        self.shifted = (cells[:, relevant] - base[relevant]) / sd[relevant]  # r, where δ is not 0
        self.reach = across[:, relevant]
        odd = np.isnan(self.constants)
        self.partial = np.flatnonzero(odd if sides is None else odd | sides.any(axis=1))
        self.sides = None if sides is None else sides[self.partial]
        if len(self.partial):
            self._weigh_cells(cells[self.partial], typical)
        self.tiles = tile(self.pulls, np.arange(len(cells))) if len(across) else np.zeros((0, 0, 0))

    def _weigh_cells(self, cells: np.ndarray, typical: Latents | None) -> None:
        """Give each cell of a partial row a weight: 0 for a gap, 1 if it is exact."""
        (base, sd, across, relevant), rows = self.loadings, self.partial
        r = np.nan_to_num((cells - base) / sd, copy=False)
        exact = ~np.isnan(cells) if self.sides is None else ~np.isnan(cells) & (self.sides == 0)
        weights, pairs = exact.astype(float), (across[:, None] * across).reshape(-1, len(sd)).T
        self.constants[rows], self.shifted[rows] = (
            -weights @ (np.log(sd) + _LOG_ROOT),
            r[:, relevant],
        )
        self.ends, self.seen = r[:, relevant], weights[:, relevant]
        self.shifted[rows] *= self.seen
        if self.sides is not None and typical is not None:
            self.constants[rows] += self._linearize(r, weights, pairs, typical)
        self.grams = (weights @ pairs).reshape(len(rows), *self.gram.shape)
        weights *= r
        self.pulls[rows] = weights @ across.T
        self.constants[rows] -= np.vecdot(weights, r) / 2

    def _linearize(
        self, r: np.ndarray, weights: np.ndarray, pairs: np.ndarray, typical: Latents
    ) -> np.ndarray:
        """Replace censored cells, in place, by weighted ones that say the same of the scores.

        This is Laplace's method, about each row's scores under all the components together.
        Returns what each row's log density gains. Relevant columns are left for `_censored_terms`.
        """
        assert self.sides is not None
        across, plain = self.loadings.across, self.sides.copy()
        plain[:, self.loadings.relevant] = 0
        at, roots = np.nonzero(plain), np.linalg.inv(typical.whiteners)
        spread = np.mean(roots @ roots.mT, axis=0) + typical.means.T @ typical.means / len(roots)
        sides, ends, prior, kept = plain[at], r[at], np.linalg.inv(spread), weights.copy()
        weights[at], weights[:, self.loadings.relevant] = 0.5, 0.0
        for _ in range(_NEWTON_STEPS):
            grams = (weights @ pairs).reshape(len(r), *prior.shape) + prior
            scores = np.linalg.solve(grams, ((weights * r) @ across.T)[..., None])[..., 0]
            means = (scores @ across)[at]
            z = (sides * (means - ends)).clip(max=6.0)
            logs = special.log_ndtr(z)
            slopes = np.exp(-(z**2) / 2 - _LOG_ROOT - logs)
            weights[at] = curvatures = np.clip(slopes * (slopes + z), 1e-12, 1)
            r[at] = means + sides * slopes / curvatures
        weights[:, self.loadings.relevant] = kept[:, self.loadings.relevant]
        return np.bincount(at[0], logs + slopes**2 / curvatures / 2, len(r))

    def _complete(self, latents: Latents) -> tuple[np.ndarray, np.ndarray]:
        """For complete rows: T, where TᵀT = A⁻¹, and T times b's part that no row changes."""
        precisions = latents.whiteners.mT @ latents.whiteners
        whiteners = np.linalg.inv(np.linalg.cholesky(precisions + self.gram))
        pulls = np.matvec(precisions, latents.means) - latents.shifts @ self.reach.T
        return whiteners, np.matvec(whiteners, pulls)

    def _partial(self, latents: Latents) -> tuple[np.ndarray, np.ndarray]:
        """For partial rows: (row, K) their terms of A and δ, and (row, K, factor) A⁻¹b."""
        precisions, shifts = latents.whiteners.mT @ latents.whiteners, latents.shifts
        pulls = self.pulls[self.partial, None] + np.matvec(precisions, latents.means)
        pulls -= np.tensordot(self.seen, shifts.T[:, :, None] * self.reach.T[:, None], 1)
        terms = (1 - self.seen) @ shifts.T**2 / 2
        if len(self.gram):
            loops.solve_rows(self.grams, precisions, pulls, np.zeros_like(self.gram), terms)
        return terms, pulls

    def _censored_terms(self, shifts: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(partial row, K): censored cells of relevant columns, at the scores' means."""
        assert self.sides is not None
        sides, terms = self.sides[:, self.loadings.relevant], np.zeros(scores.shape[:2])
        at = np.nonzero(sides)
        for k, own in enumerate(shifts):
            z = sides[at] * (own + scores[:, k] @ self.reach - self.ends)[at]
            terms[:, k] = np.bincount(at[0], special.log_ndtr(z), len(terms))
        return terms

    def new_table(self, capacity: int) -> np.ndarray:
        return aligned_zeros(capacity, -(-len(self.pulls) // WIDTH) * WIDTH)

    def log_densities(self, latents: Latents, table: np.ndarray) -> None:
        """Fill in table[k, row], with the scores and the gaps integrated out."""
        (shifts, means, whiteners), own = latents, table[: len(latents.means), : len(self.pulls)]
        white = np.matvec(whiteners, means)
        terms = _log_det(whiteners) - (np.vecdot(white, white) + np.vecdot(shifts, shifts)) / 2
        np.add(terms[:, None], self.constants, out=own)
        if shifts.size:
            own += shifts @ self.shifted.T
        partial = own[:, self.partial]
        if len(self.gram):
            whiteners, offsets = self._complete(latents)
            loops.add_explained(self.tiles, whiteners, offsets, table)
            own += _log_det(whiteners)[:, None]
        if len(self.partial):
            terms, scores = self._partial(latents)
            if self.sides is not None:
                terms += self._censored_terms(shifts, scores)
            own[:, self.partial] = partial + terms.T

    def mean_scores(self, latents: Latents, chances: np.ndarray) -> np.ndarray:
        """Of the partial rows, whose chances (row, K) of the components are given."""
        return np.vecmat(chances, self._partial(latents)[1])

    def draw_scores(
        self, latents: Latents, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        scores, rows = np.zeros_like(self.pulls), self.partial
        if not len(self.gram):
            return scores
        noise = rng.standard_normal(scores.shape)
        for k, (whitener, offset) in enumerate(zip(*self._complete(latents), strict=True)):
            at = np.flatnonzero(labels == k)
            scores[at] = (
                self.pulls.take(at, 0) @ whitener.T + offset + noise.take(at, 0)
            ) @ whitener
        if len(rows):
            precisions, own = latents.whiteners.mT @ latents.whiteners, labels[rows]
            pulls = self.pulls[rows] + np.matvec(precisions, latents.means)[own]
            pulls -= (self.seen * latents.shifts[own]) @ self.reach.T
            inner = self.grams + precisions[own]
            pulls += np.matvec(np.linalg.cholesky(inner), noise[rows])
            scores[rows] = np.linalg.solve(inner, pulls[..., None])[..., 0]
        return scores


def _log_det(triangles: np.ndarray) -> np.ndarray:
    return np.log(triangles.diagonal(0, 1, 2)).sum(axis=1)
