"""Predictions of a feature model, from the draws whose whole state a fit has kept."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ....models.features.likelihood import scale_quantile
from ....models.features.links import Links
from ...draws import spaced
from ..flexible.rows import RowModel, uniforms
from ..links.cells import CellIntervals
from ..links.edges import Intervals
from .patterns import Buffet, by_effect
from .sums import integrate_rows

# Strata of the scale of a row's own feature. They narrow towards the tail, where wild rows are.
_TAILS = np.r_[1, 0.6, 0.3, 0.1 * 0.25 ** np.arange(9)]
_FAR_TAILS = 10.0 ** np.arange(-8, -15, -2)  # for those priors that reach so far
_MOST_OWN = 12
_OWN_EFFORT = 10  # how much oftener than their chance a flexible draw sums a row's own features
_FLEXIBLE_COST = 5  # a flexible draw's score is about as dear as this many plain features
_NODES = 8  # of the noise, in each draw, for the mean of a count or of a censored cell


class Integral(NamedTuple):
    """Rows under one draw: log densities, each slot's probability, and the scores' means.

    `pattern` and `variance` are a draw of the scores, and of the cells' variances about them.
    """

    log_density: np.ndarray
    probability: np.ndarray
    scores: np.ndarray
    pattern: np.ndarray
    variance: np.ndarray


class KeptDraw(NamedTuple):
    """One draw, as the group "states" holds it, over the columns that are modelled.

    Attributes
    ----------
    loadings, counts, z : (slot, column), (slot,) and (slot, byte)
        The occupied slots come first.
    slots, flipped : (feature,)
        Where each of the fit's features is.
    own_sd, own_ratio : (column,) and (3,)
        A new feature's loadings have this scale, times a `Scale` variable with these parameters.
    a, b, new_rate, left_out_rate : float
        The prior of another row's features.
    link_shape : (shape,)
    tails : float
        Zero in a draw of the plain model, which needs none of the rest.
    intensity, factor_loadings : (slot,) and (factor, column)
    scores, row_weights : (slot + factor, row) and (row,)
        The fitted rows' strengths and then their factors' scores, and their weights.
    coefficients : (term, column)
        Of the regression term, if there is one. `at` adds that to the offset.
    """

    loadings: np.ndarray
    counts: np.ndarray
    z: np.ndarray
    slots: np.ndarray
    flipped: np.ndarray
    offset: np.ndarray
    noise_sd: np.ndarray
    own_sd: np.ndarray
    own_ratio: np.ndarray
    a: float
    b: float
    new_rate: float
    left_out_rate: float
    link_shape: np.ndarray
    tails: float = 0.0
    intensity: Any = None
    factor_loadings: Any = None
    scores: Any = None
    row_weights: Any = None
    coefficients: Any = None

    def at(self, design: np.ndarray | None) -> "KeptDraw":
        """The draw for rows with these terms (row, term). Its offset is then (row, column)."""
        if design is None:
            return self
        return self._replace(offset=self.offset + design @ self.coefficients)

    def means(self, scores: np.ndarray) -> np.ndarray:
        """(row, column), from (row, slot), or in a flexible draw from (row, slot + factor)."""
        loadings = np.r_[self.loadings, self.factor_loadings] if self.tails else self.loadings
        return scores @ loadings + self.offset

    def fitted(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some of the fitted rows' scores, and their cells' variances."""
        if self.tails:
            return self.scores[:, which].T, self.noise_sd**2 / self.row_weights[which, None]
        return self.held(which), np.broadcast_to(self.noise_sd**2, (len(which), len(self.own_sd)))

    def held(self, which: np.ndarray) -> np.ndarray:
        """(row, slot): Z, for some of the fitted rows."""
        return (self.z[:, which >> 3] >> (7 - (which & 7)).astype(np.uint8) & 1).T.view(np.int8)

    def ratios(self, share: np.ndarray) -> np.ndarray:
        return scale_quantile(share, *self.own_ratio)

    def integrate(
        self,
        x: np.ndarray | Intervals,
        rows: int,
        keys: np.ndarray,
        rng: np.random.Generator,
        which: np.ndarray | None = None,
    ) -> Integral:
        """Sum over the patterns of new rows or, given their positions, of left-out ones.

        A row's result depends on its key and on `rng`, and not on the other rows.
        """
        cells: Any = x.cells(self.link_shape) if isinstance(x, Intervals) else x
        if self.offset.ndim == 1:
            return self._integrate(cells, rows, keys, rng, which)
        cells = cells._replace(origins=self.offset) if cells is not x else cells - self.offset
        return self._replace(offset=0 * self.own_sd)._integrate(cells, rows, keys, rng, which)

    def _integrate(
        self,
        cells: np.ndarray | CellIntervals,
        rows: int,
        keys: np.ndarray,
        rng: np.random.Generator,
        which: np.ndarray | None,
    ) -> Integral:
        counts = self.counts
        order = by_effect(self.loadings, self.noise_sd, counts / (rows + 1))
        if which is None:
            held, rate = np.zeros((len(keys), len(order)), np.int8), self.new_rate
            others = counts[order] + np.zeros((2, 1))
        else:
            held, rate, rows = self.held(which)[:, order], self.left_out_rate, rows - 1
            others = np.minimum(counts[order] - np.arange(2)[:, None], rows)
        with np.errstate(divide="ignore"):
            log_odds = np.log(np.where(others > 0, others + self.a, 0) / (rows - others + self.b))
        variances, log_weights = self._levels(rate, rng)
        if self.tails:
            odds = np.where(held, log_odds[1], log_odds[0])
            added = variances - self.noise_sd**2
            return self._integrate_flexible(cells, order, odds, added, log_weights, keys, rng)
        density, probability, pattern, level = integrate_rows(
            cells,
            self.offset,
            np.ascontiguousarray(held),
            Buffet(self.loadings[order], variances, log_weights, np.ascontiguousarray(log_odds)),
            int(np.clip(2e5 / (1 + len(order)) ** 2, 16, 512)),
            keys + rng.integers(2**62),
        )
        by_slot = np.zeros((2, len(keys), len(self.counts)))
        by_slot[0][:, order], by_slot[1][:, order] = probability, pattern
        return Integral(density, by_slot[0], by_slot[0], by_slot[1], variances[level])

    def _integrate_flexible(
        self,
        cells: np.ndarray | CellIntervals,
        order: np.ndarray,
        log_odds: np.ndarray,
        added: np.ndarray,
        log_weights: np.ndarray,
        keys: np.ndarray,
        rng: np.random.Generator,
    ) -> Integral:
        """Of the levels that a row's own features add, at most one is summed, and weighted up.

        The tails of the noise already allow for odd rows, so those levels add little.
        """
        factors = np.flatnonzero(self.factor_loadings.any(axis=1))
        places, rows = np.r_[order, len(self.counts) + factors], self.scores.shape[1]
        loadings = np.r_[self.loadings[order], self.factor_loadings[factors]]
        shares, intensity = self.counts[order] / (rows + 1), self.intensity[order]
        model = RowModel(
            loadings, self.offset, self.noise_sd, intensity, shares, self.tails, added[0]
        )
        keys = keys + rng.integers(2**62)
        sums, own = model.integrate(cells, log_odds, keys), np.exp(log_weights[1:])
        density, extra = sums.log_density + log_weights[0], np.zeros((len(keys), 1))
        if rng.random() < (chance := min(_OWN_EFFORT * own.sum(), 1)):
            level = 1 + rng.choice(len(own), p=own / own.sum())
            other = model._replace(extra=added[level]).integrate(cells, log_odds, keys + 1)
            more = other.log_density + np.log(own.sum() / chance)
            density = np.logaddexp(density, more)
            share = np.exp(more - density)[:, None]
            taken = share > uniforms(keys + 2, 1)
            sums, extra = sums.mixed(other, share, taken), taken * added[level]
        by_slot = np.zeros((3, len(keys), len(self.scores)))
        by_slot[0][:, order] = sums.probability
        by_slot[1][:, places], by_slot[2][:, places] = sums.mean_scores, sums.scores
        return Integral(density, *by_slot, self.noise_sd**2 / sums.weights[:, None] + extra)  # type: ignore[call-arg]

    def _levels(self, rate: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Noise variances and their log probabilities, for no feature of a row's own and for some.

        Unknown scales are drawn by strata, so the mixture is right on average over the draws.
        """
        number = np.arange(_MOST_OWN + int(3 * rate))
        chance = np.exp(-rate) * np.cumprod(np.r_[1, rate / number[1:]])
        if self.own_ratio[0] == self.own_ratio[1]:
            added = number * self.own_ratio[0] ** 2
        else:
            far = _FAR_TAILS[self.own_ratio[0] / self.own_ratio[1] < _FAR_TAILS]
            strata = 1 - np.r_[_TAILS, far, 0]
            widths = np.diff(strata)
            first = self.ratios(strata[:-1] + widths * rng.random(len(widths))) ** 2
            more = np.searchsorted(
                np.cumsum(chance[1:]), rng.random(len(widths)) * chance[1:].sum()
            )
            rest = np.cumsum(np.r_[0, self.ratios(rng.random(more.max())) ** 2])[more]
            added, chance = np.r_[0, first + rest], np.r_[chance[0], (1 - chance[0]) * widths]
        possible = chance > 0
        variances = self.noise_sd**2 + added[possible, None] * self.own_sd**2
        return variances, np.log(chance[possible])

    def simulate(self, n: int, rows: int, rng: np.random.Generator) -> np.ndarray:
        chance = np.where(self.counts > 0, (self.counts + self.a) / (rows + self.a + self.b), 0)
        owners = np.repeat(np.arange(n), rng.poisson(self.new_rate, n))
        added = np.bincount(owners, self.ratios(rng.random(len(owners))) ** 2, n)
        scores, variances = rng.random((n, len(chance))) < chance, np.ones((n, 1))
        if self.tails:
            variances = 1 / rng.gamma(0.5 / self.tails, 2 * self.tails, (n, 1))
            factors = rng.normal(0, np.sqrt(variances), (n, len(self.factor_loadings)))
            scores = np.c_[scores * rng.normal(1, self.intensity, scores.shape), factors]
        sd = np.sqrt(variances * self.noise_sd**2 + added[:, None] * self.own_sd**2)
        return rng.normal(self.means(scores), sd)


class ModelledRows(NamedTuple):
    """Rows as a Spec's `x` holds them, and their terms of the regression, if there is one."""

    x: np.ndarray
    design: np.ndarray | None = None


def _keys(x: np.ndarray) -> np.ndarray:
    """A hash of each row, so that equal rows get equal answers in any batch."""
    bits = np.where(np.isnan(x), np.inf, x + 0.0).view(np.int64)
    odd = np.random.default_rng(0).integers(2**62, size=x.shape[1]) | 1
    return (bits ^ (bits >> 32)) @ odd


class Predictor:
    """Averages over the kept draws. Rows go out as modelled columns.

    New rows are each judged against the posterior as it stands: they do not update it.
    """

    def __init__(self, states: dict[str, Any], rows: int, links: Links | None) -> None:
        self.arrays = {"link_shape": np.empty((*states["a"].shape, 0)), **states}
        self.rows, self.links = rows, links
        self.chains = len(states["a"])

    @cached_property
    def states(self) -> list[KeptDraw]:
        places = np.ndindex(self.arrays["a"].shape)
        names = [name for name in KeptDraw._fields if name in self.arrays]
        return [KeptDraw(**{name: self.arrays[name][at] for name in names}) for at in places]

    def thinned(self, wanted: int) -> "Predictor":
        """About so many of the draws, evenly spaced in every chain."""
        length = self.arrays["a"].shape[1]
        places = spaced(length, int(np.clip(wanted // self.chains, 1, length)))
        return Predictor({k: x[:, places] for k, x in self.arrays.items()}, self.rows, self.links)

    def common(self, few: int) -> "Predictor":
        """Without the features that only a `few` rows hold, and with no new ones."""
        counts, none = self.arrays["counts"], np.zeros(self.arrays["a"].shape)
        changes = {"counts": counts * (counts > few), "new_rate": none, "left_out_rate": none}
        return Predictor(self.arrays | changes, self.rows, self.links)

    def _some(self, most: int = 200) -> list[KeptDraw]:
        """Evenly spaced draws, fewer where the features are many and each draw is dear."""
        size = self.arrays["scores" if "scores" in self.arrays else "counts"].shape[2]
        size *= _FLEXIBLE_COST if "scores" in self.arrays else 1
        number = min(len(self.states), int(np.clip(4e5 / size**2, most // 5, most)))
        return [self.states[i] for i in np.linspace(0, len(self.states) - 1, number).astype(int)]

    def _cells(self, x: np.ndarray) -> np.ndarray | Intervals:
        if not self.links:
            return x
        return self.links.stand_ins(x) if self.links.exact else Intervals(self.links, x)

    def _log_factor(self, x: np.ndarray) -> Any:
        return self.links.log_factor(x).sum(axis=1) if self.links else 0.0

    def record(
        self, latent: np.ndarray, state: KeptDraw, rng: np.random.Generator, codes: bool = True
    ) -> np.ndarray:
        """The modelled columns that latent cells give."""
        if not self.links:
            return latent
        return self.links.decode(self.links.observe(latent, state.link_shape, rng, codes))

    def integrals(self, rows: ModelledRows) -> Iterator[tuple[KeptDraw, Integral]]:
        """The rows as new ones, under each of the draws that predictions average."""
        rng, keys, cells = np.random.default_rng(0), _keys(rows.x), self._cells(rows.x)
        states = (state.at(rows.design) for state in self._some())
        return ((state, state.integrate(cells, self.rows, keys, rng)) for state in states)

    def log_density(self, rows: ModelledRows) -> np.ndarray:
        total = np.full(len(rows.x), -np.inf)
        for _, integral in self.integrals(rows):
            total = np.logaddexp(total, integral.log_density)
        return total - np.log(len(self._some())) + self._log_factor(rows.x)

    def probabilities(self, rows: ModelledRows) -> np.ndarray:
        """(row, feature), among the draws that have each feature."""
        size = self.arrays["slots"].shape[2]
        total, draws = np.zeros((len(rows.x), size)), np.zeros(size)
        for state, integral in self.integrals(rows):
            found = integral.probability[:, state.slots]
            total += np.where(state.flipped, 1 - found, found) * (state.slots >= 0)
            draws += state.slots >= 0
        return np.clip(total / np.maximum(draws, 1), 0, 1)

    def mean(self, rows: ModelledRows, which: np.ndarray | None, wanted: np.ndarray) -> np.ndarray:
        """The rows without their noise, in the `wanted` cells at least.

        `which` gives the positions of fitted rows.
        """
        if self.links:
            return self._linked_mean(self.links, rows, which, wanted)
        total, draws = np.zeros(rows.x.shape), 0
        if which is None:
            pairs = ((state, integral.scores) for state, integral in self.integrals(rows))
        else:
            states = self.states[:: -(-len(self.states) // 400)]
            pairs = ((state.at(rows.design), state.fitted(which)[0]) for state in states)
        for state, scores in pairs:
            total += state.means(scores)
            draws += 1
        return total / draws

    def _linked_mean(
        self, links: Links, given: ModelledRows, which: np.ndarray | None, wanted: np.ndarray
    ) -> np.ndarray:
        """A link is not linear, so a new row's pattern is drawn, where it could be averaged."""
        states = self._some()
        if which is None:
            drawn = ((each.pattern, each.variance) for _, each in self.integrals(given))
        else:
            if "scores" in self.arrays:  # whose fitted rows cost little, and vary much
                states = self.states[:: -(-len(self.states) // 200)]
            drawn = (state.fitted(which) for state in states)
        # Each draw has a node in every stratum, and together they cover each stratum evenly.
        within = (np.random.default_rng(0).permutation(len(states)) + 0.5) / len(states)
        nodes = ndtri((within[:, None] + np.arange(_NODES)) / _NODES)
        rows, totals = [*map(np.flatnonzero, wanted.T)], [0.0] * len(links.each)
        for state, (scores, variance), own_nodes in zip(states, drawn, nodes, strict=True):
            mean = state.at(given.design).means(scores)
            sd = np.sqrt(variance) if state.tails else np.broadcast_to(state.noise_sd, mean.shape)
            for j, (link, own, part) in enumerate(links):
                cells = rows[j], own
                totals[j] += link.expect(mean[cells], sd[cells], state.link_shape[part], own_nodes)
        result = np.zeros(wanted.shape)
        for j, link in enumerate(links.each):
            result[rows[j], j] = link.estimate(np.divide(totals[j], len(states)))
        return result

    def draws(
        self,
        rows: ModelledRows,
        which: np.ndarray | None,
        gaps: np.ndarray,
        n: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """(n, gaps): draws of the gaps in row-major order."""
        (x, design), states = rows, self._some() if which is None else self.states
        result, cells = np.empty((n, gaps.sum())), self._cells(x)
        chosen = rng.permutation(len(states))[:n]
        for start, state in enumerate(states[i].at(design) for i in chosen):
            if which is None:
                keys = rng.integers(2**62, size=len(x))
                *_, scores, variance = state.integrate(cells, self.rows, keys, rng)
            else:
                scores, variance = state.fitted(which)
            share, mean = result[start :: len(chosen)], state.means(scores)
            if self.links:
                latent = rng.normal(mean, np.sqrt(variance), (len(share), *x.shape))
                share[:] = self.record(latent, state, rng, codes=False)[:, gaps]
            else:
                share[:] = rng.standard_normal(share.shape) * np.sqrt(variance[gaps]) + mean[gaps]
        return result

    def simulate(
        self, n: int, rng: np.random.Generator, design: np.ndarray | None = None
    ) -> np.ndarray:
        """`n` rows, each from a draw of its own; with a `design`, one for each row of that."""
        sizes = rng.multinomial(n, np.full(len(self.states), 1 / len(self.states)))
        order, parts = rng.permutation(n), []
        for state, own in zip(self.states, np.split(order, sizes.cumsum()), strict=False):
            if len(own):
                here = state.at(None if design is None else design[own])
                parts.append(self.record(here.simulate(len(own), self.rows, rng), state, rng))
        return np.concatenate(parts)[np.argsort(order)]

    @property
    def stride(self) -> int:
        """The spacing, among the kept draws, of those that score the fitted rows."""
        return max(1, len(self.states) // (1000 if self.rows <= 1000 else 400))

    @property
    def scored(self) -> list[list[KeptDraw]]:
        """Those draws, chain by chain."""
        length = len(self.states) // self.chains
        return [
            self.states[c * length : (c + 1) * length : self.stride] for c in range(self.chains)
        ]

    def left_out(self, rows: ModelledRows, which: np.ndarray) -> np.ndarray:
        """(chain, draw, row): fitted rows' densities, given the other rows' features only."""
        (x, design), rng = rows, np.random.default_rng(0)
        given = self._cells(x), self.rows, _keys(x), rng, which
        scores = [[state.at(design).integrate(*given)[0] for state in each] for each in self.scored]
        return self._log_factor(x) + np.array(scores)
