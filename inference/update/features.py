"""A feature model that goes on from an earlier fit."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...models.data.table import Table
from ...models.features.links import Links
from ...models.features.spec import FeatureSpec
from ..chain import CapReachedError, checkpoint
from ..draws import Arrays
from ..features.chain import FeatureChain
from ..features.moves.plan import HOLD
from ..features.predict.predictor import KeptDraw
from ..features.regression.chain import RegressionChain
from .start import WarmStart, own_state

_ALIKE = 0.3  # the correlation of two features' rows, under which they are not the same
_JUDGING_DRAWS = 4
# Draws of the parameters before any row may move; and where a column's latent scale has changed.
_SETTLING, _RESETTLING = 3, 30
_INSIDE = 1.001  # a scale starts this far within its bounds


class Carried(NamedTuple):
    """An earlier chain's last draw, whose `scores` and `row_weights` now cover all the rows."""

    draw: KeptDraw
    z: np.ndarray
    alpha: float | None
    links: Links | None


class ResumedFeatureChain(FeatureChain):
    """A chain that has no earlier one of its own searches as usual."""

    default_tune = 30

    def __init__(self, spec: FeatureSpec, starts: list[Carried], chains: int, **how: Any) -> None:
        super().__init__(spec, **how)
        self.starts, self.chains = starts, chains
        if len(starts) < chains:
            self.default_tune = FeatureChain.default_tune

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        if (carried := own_state(self.starts, self.chains, rng)) is None:
            return
        if carried.z.shape[1] > self.spec.z.slots:
            raise CapReachedError
        self.search = False
        self.read(self._values(carried))
        sampler, flexible = self.sampler, self.flexible
        sampler.recount()
        sampler.prior.follow(sampler.state.counts[: carried.z.shape[1]], rng)
        for _ in range(_SETTLING if carried.links == self.spec.links else _RESETTLING):
            checkpoint()
            if flexible and flexible.tails:
                usual = flexible.moves
                flexible.moves = usual._replace(strengths=False, births=0, factors=0.0)
                flexible.draw(rng, self.stream)
                flexible.moves = usual
            else:
                sampler.sweep(HOLD, self.stream)
                sampler.draw_parameters(False, self.stream)

    def _values(self, carried: Carried) -> Arrays:
        """A fit keeps no ratios of the loadings to the noise, so they start at what those show."""
        (draw, z, alpha, _), spec, values = carried, self.spec, self.write()
        size, unit = z.shape[1], draw.own_sd
        values["z"][:, :size], values["loadings"][:size] = z, draw.loadings[:size]
        known = {"offset": draw.offset, "link_shape": draw.link_shape, "alpha": alpha}
        known["coefficients"] = draw.coefficients
        values |= {name: np.array(x) for name, x in known.items() if name in values}
        ratios = values.get("loading_ratio", np.zeros(())).copy()
        if ratios.ndim:
            ratios[:size] = _spread(draw.loadings[:size] / unit)
        elif size:
            ratios, unit = _spread((draw.loadings[:size] / draw.noise_sd).ravel()), draw.noise_sd
        guesses = {
            "noise_sd": draw.noise_sd if np.ndim(values.get("noise_sd", 0)) else draw.noise_sd[0],
            "loading_ratio": ratios,
            "offset_ratio": _spread((draw.offset - spec.center) / draw.noise_sd),
        }
        for role, prior in spec.scales.items():
            middle = np.sqrt(prior.lower * prior.upper)
            ends = np.fmin(prior.lower * _INSIDE, middle), np.fmax(prior.upper / _INSIDE, middle)
            values[role] = np.clip(guesses[role], *ends)
        if not (draw.tails and (flexible := spec.flexible)):
            return values
        values |= {"tails": np.array(draw.tails), "row_weights": draw.row_weights}
        if flexible.column_sd:
            scales = np.log(draw.own_sd / draw.noise_sd)
            values["log_column_scale"] = scales - scales.mean() * (not ratios.ndim)
        values["intensity"][:size] = draw.intensity[:size] - flexible.fixed_intensity
        values["deviations"][:, :size] = (draw.scores[:size].T - z) * z
        if count := len(factors := np.flatnonzero(draw.factor_loadings.any(axis=1))):
            loadings, law = draw.factor_loadings[factors], flexible.factor_ratio
            ends = law.lower * _INSIDE, law.upper / _INSIDE
            values["factor_ratio"][:count] = np.clip(_spread(loadings / unit), *ends)
            values["factor_loadings"][:count] = loadings
            values["factor_scores"][:, :count] = draw.scores[len(draw.counts) + factors].T
        return values


class ResumedRegressionChain(ResumedFeatureChain, RegressionChain):
    pass


def _spread(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=-1))


class FeatureStart(WarmStart):
    noun = "feature"

    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        predictor, rows = self.fit._predictor, self.fit._modelled(self.new.values)
        chances = predictor.thinned(_JUDGING_DRAWS).probabilities(rows)
        old, new = self.fit._probabilities > 0.5, chances > 0.5
        return np.c_[old, ~old], np.c_[new, ~new]

    def resuming(self, kind: Any, rows: Table) -> Any:
        fit, starts = self.fit, []
        predictor, fitted = fit._predictor.thinned(1), np.arange(len(fit.table.values))
        alphas = fit.idata["posterior"].get("alpha")
        for chain, (draw, new) in enumerate(predictor.integrals(fit._modelled(self.new.values))):
            size, draw = np.count_nonzero(draw.counts), predictor.states[chain]
            z = np.r_[draw.held(fitted), new.pattern[:, : len(draw.counts)] != 0][:, :size]
            if draw.tails:
                weights = np.mean(draw.noise_sd**2 / new.variance, axis=1)
                scores = np.c_[draw.scores, new.pattern.T]
                draw = draw._replace(scores=scores, row_weights=np.r_[draw.row_weights, weights])
            alpha = None if alphas is None else float(alphas[chain, -1])
            starts.append(Carried(draw, z, alpha, fit._links))
        resumed = ResumedRegressionChain if kind is RegressionChain else ResumedFeatureChain
        return partial(resumed, starts=starts, chains=self.chains)

    def likeness(self, fit: Any) -> np.ndarray:
        """With an offset, a feature and its complement are one."""
        found = self._correlations(fit)
        found = np.abs(found) if "offset" in fit.idata["posterior"] else found
        return found * (found > _ALIKE)

    def _correlations(self, fit: Any) -> np.ndarray:
        old = self.fit._probabilities
        pair = old, fit._probabilities[: len(old)]
        if "offset" in fit.idata["posterior"]:
            pair = old - old.mean(axis=0), pair[1] - pair[1].mean(axis=0)
        before, after = (x / np.maximum(np.linalg.norm(x, axis=0), 1e-9) for x in pair)
        return before.T @ after

    def renumbered(self, fit: Any, order: np.ndarray, earlier: np.ndarray) -> xr.DataTree:
        """A feature that about half of the rows hold may also have to be turned back."""
        idata, found = fit.idata.copy(), self._correlations(fit)
        turned = np.array(
            [was >= 0 and found[was, k] < 0 for k, was in zip(order, earlier, strict=True)], bool
        )
        posterior, estimate, states = (
            idata[name].to_dataset().isel(feature=order)
            for name in ("posterior", "estimate", "states")
        )
        if turned.any():
            turn = xr.DataArray(turned, dims="feature")
            posterior = posterior.drop_vars("feature")
            present = (posterior["loadings"] != 0).any("measure") & turn
            posterior["offset"] = posterior["offset"] + (posterior["loadings"] * turn).sum(
                "feature"
            )
            posterior["loadings"] = posterior["loadings"] * (1 - 2 * turn)
            for name in {"frequency", "assignments"} & set(posterior):
                posterior[name] = posterior[name].where(~present, 1 - posterior[name])
            estimate["probability"] = abs(estimate["probability"] - turn)
            states["flipped"] = states["flipped"] ^ ((states["slots"] >= 0) & turn)
        posterior = posterior.assign_coords(feature=np.arange(len(order)))
        for name, group in {"posterior": posterior, "estimate": estimate, "states": states}.items():
            idata[name] = xr.DataTree(group)
        return idata
