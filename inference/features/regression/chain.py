"""The chain of a feature model that has a regression term. Other moves see the table less that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....models.features.spec import FeatureSpec
from ...chain import checkpoint
from ...draws import Arrays, Draw, spaced
from ..chain import FeatureChain
from ..flexible.cells import Noise, judge_cells
from ..flexible.sampler import FlexibleSampler
from ..links.intervals import IntervalSampler
from ..moves.plan import HOLD
from ..search.explore import SAMPLE_ROWS
from .moves import DrawnTerm, Terms, Translation, shear_factors
from .search import hidden_features, slopes_beside

_SETTLING = 12  # draws, in which the coefficients follow a change of the features
_MOST_SEARCHES = 3
_WATCHED = 16  # coefficients


class RegressionChain(FeatureChain):
    """A draw ends with the coefficients' moves, and its log-likelihood is from just before them."""

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self._take(self.spec, 0.0)
        super().start(rng, tune, draws)

    def condition(self, spec: FeatureSpec) -> None:
        values = self.write()
        self._take(spec, values["coefficients"])
        self._build(None)
        if self.iteration:
            self.read(values)

    def _take(self, spec: FeatureSpec, values: Any) -> None:
        """Lay out a table of this chain's own, less the term with these coefficients."""
        assert spec.regression
        design = np.asarray(spec.regression.design, float)
        zeros = np.zeros((design.shape[1], spec.x.shape[1]))
        spreads = spec.regression.spread + zeros
        if not (np.isfinite(design).all() and np.all(spreads > 0)):
            raise ValueError("Predictors must be finite, and their coefficients' scale positive.")
        self.spec, self.coefficients = spec, DrawnTerm(design, spreads, zeros + values)
        self.link = type(self.link)(self._with_known_term())

    def _with_known_term(self) -> FeatureSpec:
        term = self.coefficients.design @ self.coefficients.values
        return replace(self.spec, regression=None, mean=self.spec.mean + term)

    def of_rows(self, rows: np.ndarray) -> FeatureChain:
        whole = FeatureChain(self._with_known_term(), self.moves)
        whole.start(self.rng, 0, 0)
        return whole.of_rows(rows)

    def read(self, values: Arrays) -> None:
        if "coefficients" in values:  # which a search does not change
            self._add(values["coefficients"] - self.coefficients.values)
        super().read(values)

    def write(self) -> Arrays:
        return super().write() | {"coefficients": self.coefficients.values.copy()}

    def record(self, statistics: dict[str, Any]) -> Draw:
        parts, whole = super().record(statistics)
        return parts, {**whole, "coefficients": self.coefficients.values.copy()}

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        values = self.coefficients.values.ravel()
        return [
            *super().watch(statistics),
            *values[spaced(len(values), min(len(values), _WATCHED))],
        ]

    def advance(self) -> dict[str, Any]:
        due = self.search and self.tune and not (self.iteration or self.shares_model)
        if due and not self.sampler.state.z.any():
            return self._search()
        return self._advance(self.search)

    def _advance(self, search: bool) -> dict[str, Any]:
        usual, self.search = self.search, search
        statistics, self.search = super().advance(), usual
        self.move_coefficients()
        return statistics

    def _search(self) -> dict[str, Any]:
        """Seek features in what the predictors leave, and again if that changes much."""
        if self.flexible:
            self.flexible.clear()
        if isinstance(sampler := self.sampler, IntervalSampler):
            sampler.shape[:] = sampler.link.links.guess_shape(sampler.link.x)
        sampler.recount()
        for _ in range(_SETTLING):
            sampler.sweep(HOLD, self.stream)
            sampler.draw_parameters(False, self.stream)
            self.move_coefficients()
        design, before, statistics = self.coefficients.design, self.coefficients.values.copy(), {}
        rows = self.rng.permutation(len(design))[:SAMPLE_ROWS]
        for attempt in range(_MOST_SEARCHES):
            state, values = self.sampler.state, self.coefficients.values
            x, known = state.x[rows], state.z[rows][:, state.counts[:-1] > 0]
            if (hidden := hidden_features(x, design[rows], known, self.rng)).size:
                values = values + slopes_beside(x, design[rows], np.c_[known, hidden])
            elif attempt and _is_faint(design @ (values - before) / state.noise, len(values)):
                break
            self._take(self.spec, before := values)
            self._build(None)
            for draw in range(_SETTLING):
                checkpoint()
                statistics = self._advance(search=draw == 0)
        return statistics

    @property
    def _flexible(self) -> FlexibleSampler | None:
        """Its sampler, while the chain is in the flexible model."""
        return self.flexible if self.flexible and self.flexible.tails else None

    def move_coefficients(self) -> None:
        """Those that integrate out the latent cells come last, as they leave those out of date."""
        self.move_given_cells()
        self.move_with_factors()
        if isinstance(self.sampler, IntervalSampler):
            self.move_given_intervals(self.sampler)
            self.stretch(self.sampler)
        if not self._flexible:
            self.sampler.recount()

    def move_given_cells(self) -> None:
        """The flexible moves condition on the gaps' draws, once there are any."""
        state, translation = self.sampler.state, Translation(self.coefficients, self._terms())
        whole = not len(state.seen) or (self._flexible and self._flexible.has_cells)
        given = state.x, None if whole else state.seen, state.noise
        self._translate(translation, translation.given_cells(*given, self.rng))

    def move_with_factors(self) -> None:
        if (flexible := self._flexible) and len(flexible.factor_ratios):
            given = flexible.factor_scores, flexible.factor_loadings, flexible.weights
            change, of_scores = shear_factors(self.coefficients, *given, self.rng)
            flexible.factor_scores = flexible.factor_scores + of_scores
            self._add(change)

    def move_given_intervals(self, sampler: IntervalSampler) -> None:
        """Latent cells would hold still the coefficients of a flag that is all but certain."""
        translation = Translation(self.coefficients, terms := self._terms())
        noise = Noise.of(sampler.state.noise, terms.weights)
        change = translation.given_intervals(
            lambda means: judge_cells(sampler.cells, means, noise, 3),
            np.sqrt(noise.by_cell()),
            self.rng,
        )
        self._translate(translation, change)
        if self.flexible:
            self.flexible.has_cells = False

    def stretch(self, sampler: IntervalSampler) -> None:
        """The stretch of `ColumnMoves`, in which the coefficients count among the loadings."""
        terms, (design, spreads, values), state = self._terms(), self.coefficients, sampler.state
        loadings = np.r_[terms.unmixing @ terms.loadings, values]
        given = (
            state._replace(loadings=loadings, spread=np.r_[terms.spreads, spreads]),
            sampler.scales._replace(tied=np.r_[terms.tied, np.zeros(len(values), bool)]),
            sampler.shape,
        )
        proposal = sampler.columns.propose(*given, np.arange(len(loadings)), True, self.rng)
        means, cells = terms.means, sampler.link.intervals.cells(proposal.shape)
        stretched = means + (means + design @ values) * (proposal.stretch - 1)
        gains = judge_cells(cells, stretched, Noise.of(proposal.noise, terms.weights))
        gains -= judge_cells(sampler.cells, means, Noise.of(state.noise, terms.weights))
        taken = sampler.columns.decide(*given, proposal, gains[0].sum(axis=0), self.rng)
        sampler.cells = sampler.link.intervals.cells(sampler.shape)
        self._put(terms.loadings * proposal.stretch**taken)
        self._add(values * (proposal.stretch**taken - 1))
        if self.flexible:
            self.flexible.has_cells = False

    def _terms(self) -> Terms:
        """The features, any factors, and last any offset."""
        state, tied = self.sampler.state, self.sampler.scales.tied
        if not (flexible := self._flexible):
            slots, rows = state.counts.nonzero()[0], len(state.z)
            scores, held = np.ones((len(slots), rows)), slots[slots < state.z.shape[1]]
            scores[: len(held)] = state.z.T[held]
            prior = np.eye(len(slots)), state.spread[slots], tied[slots]
            return Terms(scores, state.loadings[slots], *prior, np.ones(rows))
        size = len(scores := flexible.scores)
        used, unmixing = slice(size - (state.counts[-1] == 0)), np.eye(size)
        unmixing[len(flexible.slots) : -1, : flexible.blends.shape[1]] = -flexible.blends
        tied = np.append(np.full(size - 1, tied[0]), tied[-1])
        prior = unmixing[used, used], flexible.spreads[used], tied[used]
        return Terms(scores[used], flexible.loadings[used], *prior, flexible.weights)

    def _put(self, loadings: np.ndarray) -> None:
        """Set the loadings of the `_terms`."""
        state = self.sampler.state
        features = state.counts[:-1].nonzero()[0]
        state.loadings[features] = loadings[: len(features)]
        if state.counts[-1]:
            state.loadings[-1] = loadings[-1]
        if flexible := self._flexible:
            flexible.factor_loadings = loadings[len(features) :][: len(flexible.factor_ratios)]

    def _translate(self, translation: Translation, change: np.ndarray) -> None:
        self._put(translation.terms.loadings - translation.shared @ change)
        self._add(change)

    def _add(self, change: np.ndarray) -> None:
        """Change the coefficients. The cells stay where they are, so the moves' table shifts."""
        shift = self.coefficients.design @ change
        self.coefficients.values[:] += change
        self.sampler.state.x[:] -= shift
        if self.sampler.cells:
            self.sampler.cells.origins[:] += shift


def _is_faint(change: np.ndarray, terms: int) -> bool:
    """A change of the means, in units of the noise, looks like a factor past a variance √(D/N)."""
    aspect = change.shape[1] / len(change)
    return bool(np.sum(change**2) / len(change) < aspect**0.5 + 2 * aspect * terms)


def chain_for(spec: FeatureSpec) -> type[FeatureChain]:
    return RegressionChain if spec.regression else FeatureChain
