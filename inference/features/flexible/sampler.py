"""One draw of the flexible model, and the jump between it and the plain one."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....models.features.flexible import BLEND_SD, Flexibility
from ....models.features.likelihood import scale_quantile
from ...numerics.streams import Stream
from ..links.intervals import IntervalSampler
from ..sampler import FeatureSampler
from .cells import Noise, draw_cells, judge_cells
from .cuts import Ratings, draw_cuts
from .factors import Factors, draw_tails, draw_weights, log_t_kernel
from .parts import FlexibleParts
from .shears import Product, shear_factor, stretch_feature
from .steps import accept_single, draw_each_scale
from .strengths import Strengths, draw_strengths

_RESCALES = 0.5  # the share of draws in which the columns' scales are moved
_STRETCHES = 0.15  # the share of the shapes' steps that stretch their columns instead


class FlexibleMoves(NamedTuple):
    """How often a draw makes each move. The loadings, weights and scales are always drawn.

    Attributes
    ----------
    strengths, cuts : bool
        Whether Z is swept, with the strengths and intensities; and the ratings' cuts are moved.
    shapes, factors : float
        The chances of a step of the links' shapes, and of offering a factor's birth or death.
    births, shears : int
        The features of one row that are offered birth or death, and the scores that are sheared.
    """

    strengths: bool = True
    cuts: bool = True
    shapes: float = 0.5
    factors: float = 0.5
    births: int = 1
    shears: int = 6


class FlexibleSampler(FlexibleParts):
    """The moves of the flexible parts."""

    def __init__(self, plain: FeatureSampler, prior: Flexibility) -> None:
        super().__init__(plain, prior)
        self.moves, self._gaps = FlexibleMoves(), np.nonzero(~self.state.seen)

    @cached_property
    def _room(self) -> np.ndarray:
        """For two tables of cells. New arrays of that size would cost as much as the arithmetic."""
        return np.empty((2, *self.state.x.shape))

    def draw(self, rng: np.random.Generator, stream: Stream) -> float:
        """Make the moves, and return the log-likelihood given the scores and the weights.

        All but the last two condition on the latent cells and the gaps.
        """
        if not self.has_cells:
            self._draw_cells(self.scores.T @ self.loadings, rng, stream)
        self._draw_scores(rng, stream)
        for _ in range(self.moves.births):
            self._offer_single(rng, stream)
        scores = self.scores
        loadings = self.draw_loadings(self.state.x, scores, rng)
        self._shear(scores, loadings, rng, stream)
        self.put(scores, loadings)
        means, left = np.matmul(scores.T, loadings, out=self._room[0]), self._room[1]
        errors = self.weights @ np.square(np.subtract(self.state.x, means, out=left), out=left)
        self.draw_scales(errors, rng, stream)
        self.plain.prior.draw(self.state.counts, rng, stream)
        if isinstance(self.plain, IntervalSampler):
            self._move_shapes(self.plain, means, rng, stream)
        self.draw_empty_slots(rng)
        if isinstance(self.plain, IntervalSampler):
            return self._draw_cells(means, rng, stream) + self.plain.constant.sum()
        return self._log_likelihood(errors, means) + self._draw_cells(means, rng, stream)

    def _draw_scores(self, rng: np.random.Generator, stream: Stream) -> None:
        """With the factors' scores integrated out: the features, the weights and the factors."""
        state, slots = self.state, self.slots
        factors = Factors(self.factor_loadings / state.noise)
        scores = np.array([*(self.strengths[k] for k in slots), np.ones(len(self.weights))])
        loadings = state.loadings[np.append(slots, -1)]
        if len(slots) and self.moves.strengths:
            pulls = factors.solve(loadings[:-1] / state.noise) / state.noise
            gram = pulls @ loadings.T
            self._sweep(scores[:-1], pulls @ state.x.T - gram[:, -1:], gram[:, :-1].copy(), stream)
        left = np.matmul(scores.T, loadings, out=self._room[0])
        np.multiply(np.subtract(state.x, left, out=left), 1 / state.noise, out=left)
        if self.prior.factors is None and self.prior.slots and rng.random() < self.moves.factors:
            factors = self._offer_factor(factors, left, rng)
        read, columns = factors.reader @ left.T, left.shape[1]
        squares = np.maximum(np.vecdot(left, left) - np.einsum("mn,mn->n", read, read), 0)
        self.tails = draw_tails(self.tails, squares, columns, self.prior.tails, rng)
        self.weights = draw_weights(self.tails, squares, columns, rng)
        read += rng.standard_normal(read.shape) * self.weights**-0.5
        self.factor_scores = factors.root.T @ read

    def _sweep(
        self, values: np.ndarray, pulls: np.ndarray, gram: np.ndarray, stream: Stream
    ) -> None:
        state, slots = self.state, self.slots
        held = np.ascontiguousarray(state.z.T[slots])
        counts, intensity = state.counts[slots], self.intensity[slots]
        features = Strengths(held, values, counts, slots, intensity, pulls, gram, self.weights)
        draw_strengths(features, self.plain.prior.numbers, self.prior.strength_sd, stream)
        state.z[:, slots], state.counts[slots], self.intensity[slots] = held.T, counts, intensity
        self.strengths = dict(zip(slots, values, strict=True))

    def _offer_factor(
        self, factors: Factors, left: np.ndarray, rng: np.random.Generator
    ) -> Factors:
        """A birth from the prior, or a death. With M others in F slots, each filled with chance p,
        a birth's ratio is that of the likelihoods times p (F − M) / ((1 − p)(M + 1))."""
        law, size, death = self.prior.factor_ratio, len(self.factor_ratios), rng.random() < 0.5
        if size == (0 if death else self.prior.slots):
            return factors
        if death:
            kept = np.arange(size) != rng.integers(size)
            ratios, loadings = self.factor_ratios[kept], factors.loadings[kept]
            others, new = Factors(loadings), factors.loadings[~kept][0]
        else:
            ratios = np.append(self.factor_ratios, scale_quantile(rng.random(), *law[1:]))
            center = rng.normal(0, BLEND_SD, len(self.slots)) @ self.state.loadings[self.slots]
            others, new = factors, rng.normal(center, ratios[-1] * self.profile) / self.state.noise
            loadings = np.vstack([factors.loadings, new])
        size -= death
        odds = law.chance / (1 - law.chance) * (self.prior.slots - size) / (size + 1)
        log_ratio = math.log(odds) + others.gain(new, left, self.weights)
        if rng.standard_exponential() < (log_ratio if death else -log_ratio):
            return factors
        self.factor_ratios, self.factor_loadings = ratios, loadings * self.state.noise
        return Factors(loadings)

    def _offer_single(self, rng: np.random.Generator, stream: Stream) -> None:
        """The birth or death of a feature of one row, whose loadings are proposed given that row.

        Its slot keeps its ratio and its intensity. It must pass two tests, as in Christen & Fox's
        delayed acceptance: by the row's likelihood, and then by the priors of Z and the factors.
        """
        state, death = self.state, rng.random() < 0.5
        candidates = np.flatnonzero(state.counts[:-1] == death)
        if not len(candidates):
            return
        k = candidates[rng.integers(len(candidates))]
        n = state.z[:, k].argmax() if death else rng.integers(len(state.z))
        strength = self.strengths[k][n] if death else rng.normal(1, self.intensity[k])
        others = [j for j in self.slots if j != k]
        left = state.x[n] - state.loadings[-1] - self.factor_scores[:, n] @ self.factor_loadings
        left -= [self.strengths[j][n] for j in others] @ state.loadings[others]
        noise = state.noise**2 / self.weights[n]
        added = (strength * self.scales.values[self.scales.of_slot[k]] * self.profile) ** 2
        share = added / (noise + added)
        gain = np.sum(left**2 / noise * share - np.log1p(added / noise)) / 2
        if rng.standard_exponential() < (gain if death else -gain):
            return
        if not death:  # an empty slot's loadings are integrated out
            state.loadings[k] = rng.normal(share * left, np.sqrt(share * noise)) / strength
        gain = self._blends([*others, k]).log_evidence - self._blends(others).log_evidence
        numbers = len(others), int(np.sum(state.counts[others] == 1))
        if not accept_single(self.plain.prior.numbers, k, death, numbers, gain, stream):
            return
        state.z[n, k] = state.counts[k] = not death
        if death:
            del self.strengths[k]
        else:
            self.strengths[k] = state.z[:, k] * np.float64(strength)

    def draw_loadings(
        self, x: np.ndarray, scores: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the blends, move the columns' scales, and return a draw of the loadings."""
        self.blends = np.empty((len(self.factor_ratios), len(self.slots)))
        if self.blends.size:
            self.blends = self._blends(self.slots).draw(rng)
        regression, noise = self.regression(x, scores), self.state.noise
        base = self._unit(0) / noise
        if (sd := self.prior.column_sd) and rng.random() < _RESCALES:
            self.log_scales = regression.draw_log_scales(self.log_scales, base, sd, rng)
        return regression.draw(base * np.exp(self.log_scales), rng) * noise

    def _shear(
        self, scores: np.ndarray, loadings: np.ndarray, rng: np.random.Generator, stream: Stream
    ) -> None:
        slots, size = self.slots, len(scores) - 1
        used = size + (self.state.counts[-1] > 0)
        root = self._mixing(-1) / self._ratios[:, None]
        priors = root.T @ root, self.profile**-2, self._offset_sd**-2
        product = Product(scores[:used], loadings[:used], *priors)
        for j in rng.permutation(size)[: self.moves.shears]:
            if j >= len(slots):
                shear_factor(product, j, self.weights, stream)
            elif sd := self.intensity[slots[j]]:
                stretch_feature(product, j, self.state.z[:, slots[j]] / sd**2, stream)

    def draw_scales(self, errors: np.ndarray, rng: np.random.Generator, stream: Stream) -> None:
        """The noise, given each column's weighted squared `errors`, and then the ratios."""
        state, scales, slots, loadings = self.state, self.scales, self.slots, self.own_loadings
        size, columns = len(loadings) - 1, len(errors)
        present = np.append(np.ones(size), state.counts[-1] > 0)
        tied = present * np.append(np.full(size, scales.tied[0]), scales.tied[-1])
        squares = errors / state.noise**2 + tied @ (loadings / self.spreads) ** 2
        self._draw_shared(scales.of_column, len(state.x) + tied.sum(), squares, stream)
        state.noise[:] = scales.noise_base * scales.values[scales.of_column]

        white = loadings / self.spreads
        squares, law = np.vecdot(white, white), self.prior.factor_ratio
        own = np.r_[: len(slots), size][: len(slots) + int(present[-1])]
        self._draw_shared(
            scales.of_slot[np.r_[slots, -1][: len(own)]], columns, squares[own], stream
        )
        if len(ratios := self.factor_ratios):
            bounds = np.repeat([[law.lower], [law.upper]], len(ratios), axis=1)
            powers = np.full(len(ratios), columns + law.tail)
            draw_each_scale(ratios, powers, squares[len(slots) : -1] * ratios**2, bounds, stream)

    def _draw_shared(
        self, places: np.ndarray, number: float, squares: np.ndarray, stream: Stream
    ) -> None:
        """Draw the plain scales at `places`, each of which scales `number` normals."""
        scales = self.scales
        uses = np.bincount(places + 1, minlength=len(scales.values))[1:]
        which = uses.nonzero()[0]
        values, bounds = scales.values[which], np.array([scales.lower[which], scales.upper[which]])
        total = np.bincount(places + 1, squares)[which + 1] * values**2
        draw_each_scale(values, uses[which] * number + scales.tail[which], total, bounds, stream)
        scales.values[which] = values

    def _log_likelihood(self, errors: np.ndarray, means: np.ndarray) -> float:
        """Of the observed cells, from the `errors` of all of them."""
        (rows, columns), noise, weights = self._gaps, self.state.noise, self.weights
        total = errors @ noise**-2 - len(noise) * np.log(weights).sum()
        total += self.scales.observed @ np.log(2 * math.pi * noise**2)
        left = (self.state.x[self._gaps] - means[self._gaps]) / noise[columns]
        return (weights[rows] @ left**2 - np.log(weights)[rows].sum() - total) / 2

    def _move_shapes(
        self, plain: IntervalSampler, means: np.ndarray, rng: np.random.Generator, stream: Stream
    ) -> None:
        """Move the ratings' cuts, or now and then take a step of `ColumnMoves` instead."""
        state, u, ratings = self.state, rng.random(), self._ratings
        stretching = u < _STRETCHES * self.moves.shapes
        if stretching or (u < self.moves.shapes and len(plain.shape) > ratings.sizes.sum()):
            self._step_columns(plain, means, stretching, rng)
        elif self.moves.cuts and len(ratings.columns):
            noise = Noise.of(state.noise, self.weights)
            draw_cuts(ratings, plain.cells, state.x, means, noise, plain.shape, stream)
        plain.cells = plain.link.intervals.cells(plain.shape)

    @cached_property
    def _ratings(self) -> Ratings:
        assert isinstance(self.plain, IntervalSampler)
        return Ratings.of(self.plain.link.links)

    def _step_columns(
        self, plain: IntervalSampler, means: np.ndarray, stretching: bool, rng: np.random.Generator
    ) -> None:
        """`means` follow a stretch."""
        state = self.state
        loadings, tied = self.own_loadings, self.scales.tied
        given = (
            state._replace(loadings=loadings, spread=self.spreads),
            self.scales._replace(tied=np.append(np.full(len(loadings) - 1, tied[0]), tied[-1])),
            plain.shape,
        )
        used = np.arange(len(loadings) - (state.counts[-1] == 0))
        proposal = plain.columns.propose(*given, used, stretching, rng)
        cells = plain.link.intervals.cells(proposal.shape)
        gains = judge_cells(cells, means * proposal.stretch, Noise.of(proposal.noise, self.weights))
        gains -= judge_cells(plain.cells, means, Noise.of(state.noise, self.weights))
        stretch = proposal.stretch ** plain.columns.decide(*given, proposal, gains[0].sum(0), rng)
        means *= stretch
        state.loadings[:] *= stretch
        self.factor_loadings *= stretch

    def _draw_cells(self, means: np.ndarray, rng: np.random.Generator, stream: Stream) -> float:
        """Returns the log-likelihood if the cells are intervals, and otherwise zero."""
        state, (rows, columns), self.has_cells = self.state, self._gaps, True
        if cells := self.plain.cells:
            return draw_cells(cells, means, Noise.of(state.noise, self.weights), state.x, stream)
        if len(rows):
            sd = state.noise[columns] * (self.weights**-0.5)[rows]
            state.x[self._gaps] = means[self._gaps] + sd * rng.standard_normal(len(sd))
        return 0.0

    def jump(self, rng: np.random.Generator) -> None:
        """Propose the other model, where there are no factors and no strength varies.

        The parts are proposed from their prior, with the weights and the gaps integrated out. The
        ratio is then the prior odds, times that of the likelihoods and the loadings' priors.
        """
        state, prior, slots = self.state, self.prior, self.slots
        if (chance := prior.tails.chance) == 1:
            return
        if self.tails:
            tails, log_scales = self.tails, self.log_scales
            if len(self.factor_ratios) or self.intensity[slots].any():
                return
        else:
            bare = (1 - prior.strength_sd.chance) ** len(slots)
            if rng.random() > bare * (1 - prior.factor_ratio.chance) ** prior.slots:
                return
            tails = float(scale_quantile(rng.random(), *prior.tails[1:]))
            log_scales = rng.normal(0, prior.column_sd, len(state.noise))
        white = state.loadings[slots] / (self._ratios[:, None] * self._unit(0))
        log_ratio = math.log(chance / (1 - chance))
        log_ratio -= np.sum(log_scales + white**2 * np.expm1(-2 * log_scales) / 2)
        left = (
            state.x - state.z[:, slots] @ state.loadings[slots] - state.loadings[-1]
        ) / state.noise
        left[self._gaps] = 0
        squares, cells = np.vecdot(left, left), len(state.noise) - np.diff(state.gap_starts)
        log_ratio += log_t_kernel(tails, squares, cells) - log_t_kernel(0, squares, cells)
        if not rng.standard_exponential() > (log_ratio if self.tails else -log_ratio):
            return
        leaving = bool(self.tails)
        self.clear()
        if not leaving:
            self.tails, self.log_scales = tails, log_scales
            self.weights = draw_weights(tails, squares, cells, rng)
            self.strengths = {k: state.z[:, k].astype(float) for k in slots}
        self.draw_empty_slots(rng)
        self.draw_empty_loadings(rng)
        self.plain.recount()
