"""The values that the flexible model has beyond the plain one's, and their priors."""

from typing import Any

import numpy as np

from ....models.features.flexible import Flexibility
from ....models.features.likelihood import scale_quantile
from ...draws import Arrays
from ..sampler import FeatureSampler
from .blends import Blends
from .loadings import Regression
from .records import FlexibleRecord


class FlexibleParts:
    """The flexible parts, beside a `plain` sampler that holds Z, its loadings and their scales.

    While `tails` is zero the parts are absent and the plain sampler draws. Otherwise
    `FlexibleSampler` does, and the plain one's sums are out of date.

    Attributes
    ----------
    weights, log_scales : (N,) and (D,)
    intensity : (slots,)
    strengths : dict
        From each occupied slot to its (N,) strengths.
    factor_ratios, factor_loadings, factor_scores : (M,), (M, D) and (M, N)
        The factors that are present.
    blends : (M, K)
        Integrated out while features and factors come and go, and then drawn afresh.
    """

    def __init__(self, plain: FeatureSampler, prior: Flexibility) -> None:
        self.plain, self.prior = plain, prior
        self.state, self.scales = plain.state, plain.scales
        self.clear()
        if prior.tails.chance == 1:  # where the PyMC model starts
            self.tails, size = 2 * prior.tails.lower, prior.factors or 0
            self.factor_ratios = np.full(size, 2 * prior.least_ratio)
            self.factor_loadings = np.zeros((size, len(self.log_scales)))
            self.factor_scores = np.zeros((size, len(self.weights)))
            self.blends = np.empty((size, 0))

    def clear(self) -> None:
        """Become the plain model."""
        (rows, slots), columns = self.state.z.shape, len(self.state.noise)
        self.tails, self.weights, self.log_scales = 0.0, np.ones(rows), np.zeros(columns)
        self.intensity = np.full(slots, self.prior.fixed_intensity)
        self.strengths: dict[Any, np.ndarray] = {}
        self.factor_ratios, self.factor_loadings = np.empty(0), np.empty((0, columns))
        self.factor_scores, self.has_cells = np.empty((0, rows)), False
        self.blends = np.empty((0, 0))

    def read(self, values: Arrays) -> None:
        """Take the PyMC model's values. The plain sampler must have taken its own."""
        self.clear()
        self.tails = float(values["tails"])
        if not self.tails:
            return
        self.weights, self.log_scales = values["row_weights"] + 0, values["log_column_scale"] + 0
        self.intensity += values["intensity"]
        z = self.state.z
        self.strengths = {k: z[:, k] + values["deviations"][:, k] for k in np.flatnonzero(z.any(0))}
        if self.prior.slots:
            used = values["factor_ratio"] > 0
            self.factor_ratios = values["factor_ratio"][used]
            self.factor_loadings = values["factor_loadings"][used]
            self.factor_scores = np.ascontiguousarray(values["factor_scores"].T[used])
            self.blends = values["blends"][used][:, z.any(axis=0)]

    def write(self) -> Arrays:
        """New arrays for `read`. The factors fill the first of their slots."""
        deviations, size = np.zeros(self.state.z.shape), len(self.factor_ratios)
        for k, strengths in self.strengths.items():
            deviations[:, k] = strengths - self.state.z[:, k]
        values = {
            "tails": np.array(self.tails),
            "row_weights": self.weights.copy(),
            "log_column_scale": self.log_scales.copy(),
            "intensity": self.intensity - self.prior.fixed_intensity,
            "deviations": deviations,
        }
        if not self.prior.slots:
            return values
        spare, blends = (
            (0, self.prior.slots - size),
            np.zeros((self.prior.slots, len(self.intensity))),
        )
        if size:
            blends[:size, sorted(self.strengths)] = self.blends
        return values | {
            "factor_ratio": np.pad(self.factor_ratios, spare),
            "blends": blends,
            "factor_loadings": np.pad(self.factor_loadings, (spare, (0, 0))),
            "factor_scores": np.pad(self.factor_scores.T, ((0, 0), spare)),
        }

    def record(self) -> FlexibleRecord:
        """What `FlexibleRecord.of` makes of `write`, without the empty slots."""
        slots, size = self.slots, len(self.factor_ratios)
        return FlexibleRecord(
            *(self.tails, self.intensity[slots], size, np.exp(self.log_scales)),
            *(self.factor_loadings.copy(), self.scores[: len(slots)], self.factor_scores),
            self.weights,
        )

    @property
    def slots(self) -> np.ndarray:
        return self.state.counts[:-1].nonzero()[0]

    @property
    def scores(self) -> np.ndarray:
        """(K + M + 1, N): the strengths, the factors' scores, and ones for the offset."""
        ones = np.ones(len(self.weights))
        return np.vstack([*(self.strengths[k] for k in self.slots), self.factor_scores, ones])

    @property
    def loadings(self) -> np.ndarray:
        """(K + M + 1, D): those of the `scores`."""
        plain = self.state.loadings
        return np.vstack([plain[self.slots], self.factor_loadings, plain[-1]])

    def put(self, scores: np.ndarray, loadings: np.ndarray) -> None:
        slots = self.slots
        self.strengths = dict(zip(slots, scores, strict=False))
        self.state.loadings[slots], self.state.loadings[-1] = loadings[: len(slots)], loadings[-1]
        self.factor_scores, self.factor_loadings = (x[len(slots) : -1] for x in (scores, loadings))

    def _unit(self, slot: int) -> np.ndarray:
        """(D,): the prior standard deviation of a slot's loadings, before its ratio."""
        scales = self.scales
        return scales.spread_base[slot] * scales.values[scales.of_column] ** scales.tied[slot]

    @property
    def _ratios(self) -> np.ndarray:
        return np.append(self.scales.values[self.scales.of_slot[self.slots]], self.factor_ratios)

    @property
    def profile(self) -> np.ndarray:
        """(D,): the prior standard deviation of any loadings, before their ratio."""
        return self._unit(0) * np.exp(self.log_scales)

    @property
    def _offset_sd(self) -> np.ndarray:
        return self._unit(-1) * self.scales.values[self.scales.of_slot[-1]]

    def _blends(self, slots: Any) -> Blends:
        profile = self.profile
        features, factors = self.state.loadings[slots] / profile, self.factor_loadings / profile
        return Blends(features, factors, self.factor_ratios)

    def _mixing(self, sign: float = 1.0) -> np.ndarray:
        """The matrix that adds the blends to the factors' own loadings, or takes them away."""
        factors, features = self.blends.shape
        matrix = np.eye(len(self.slots) + factors)
        matrix[len(matrix) - factors :, :features] = sign * self.blends
        return matrix

    @property
    def own_loadings(self) -> np.ndarray:
        """The `loadings`, less the blends. They are independent under the prior."""
        loadings = self.loadings
        loadings[:-1] = self._mixing(-1) @ loadings[:-1]
        return loadings

    def regression(self, x: np.ndarray, scores: np.ndarray) -> Regression:
        offset_sd = self._offset_sd / self.state.noise * (self.state.counts[-1] > 0)
        root = self._mixing() * self._ratios
        return Regression(x, self.state.noise, scores[:-1], self.weights, root, offset_sd)

    @property
    def spreads(self) -> np.ndarray:
        """The prior standard deviations of the `own_loadings`."""
        return np.vstack([self._ratios[:, None] * self.profile, self._offset_sd])

    def draw_empty_slots(self, rng: np.random.Generator) -> None:
        """The moves integrate out what the empty slots hold, so it is drawn from its prior."""
        state, scales = self.state, self.scales
        empty = np.flatnonzero(state.counts[:-1] == 0)
        free = np.zeros(len(scales.values), bool)
        free[scales.of_slot[empty]] = True
        free[scales.of_slot[state.counts > 0]] = False
        own = free[:-1].nonzero()[0]
        priors = scales.lower[own], scales.upper[own], scales.tail[own]
        scales.values[own] = scale_quantile(rng.random(len(own)), *priors)
        if self.tails:
            learned = self.prior.strength_sd.draw(rng, len(empty))
            self.intensity[empty] = learned + self.prior.fixed_intensity

    def draw_empty_loadings(self, rng: np.random.Generator) -> None:
        """No flexible move reads them, so they are drawn only for the PyMC or the plain model."""
        empty = np.flatnonzero(self.state.counts[:-1] == 0)
        spreads = self.scales.values[self.scales.of_slot[empty], None] * self.profile
        self.state.loadings[empty] = spreads * rng.standard_normal(spreads.shape)
