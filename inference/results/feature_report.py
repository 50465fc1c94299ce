"""What a feature fit says of itself: its table of features, its remarks, and its verdict."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..diagnostics.convergence import FEWEST_DRAWS, Convergence, check_convergence
from .feature_effects import Effects, agreement
from .feature_factors import prevails

_NOTABLE = 0.02  # the share of rows from which chains must agree that a feature exists; and of the
# variance, from which a factor is described
_LASTING = 0.9  # the share of each chain's draws that must hold a feature, to judge its loadings
_ALIKE = 0.05  # chains' mean loadings and frequencies that differ by less read the same
_NAMED = 3  # loadings of each feature
_NAMED_FACTORS = 6
_WHOLE = {
    "n_features": "the number of features",
    "n_factors": "the number of factors",
    "alpha": "alpha",
    "noise_sd": "the noise",
    "link_shape": "the scales of the ratings and counts",
    "coefficients": "the coefficients",
}


class Report:
    """`names` and `noise` are those of the modelled columns."""

    def __init__(self, idata: Any, effects: Effects, names: list[str], noise: np.ndarray) -> None:
        self.idata, self.effects, self.names, self.noise = idata, effects, names, noise
        self.posterior, self.presence = idata["posterior"], idata["estimate/presence"].values
        self._scale = effects.scale
        self.flexible = "tails" in self.posterior and prevails(self.posterior["tails"].values)

    def table(self) -> pd.DataFrame:
        effects = self.effects
        columns = {
            "rows": np.sum(self.idata["estimate/probability"].values > 0.5, axis=0),
            "share": effects.frequency,
            "importance": effects.shares[0],
            "agreement": agreement(self.presence),
            **({"intensity": effects.intensity.round(2)} if self.flexible else {}),
            "largest loadings": [self._largest(each) for each in effects.loadings],
        }
        return pd.DataFrame(columns).rename_axis("feature")

    def _largest(self, white: np.ndarray) -> str:
        """They are chosen as `importance` weighs the columns, and written in their own units."""
        chosen = np.argsort(-np.abs(white * self._scale), kind="stable")[:_NAMED]
        return ", ".join(f"{self.names[d]}: {white[d] * self.noise[d]:+.3g}" for d in chosen)

    def remarks(self) -> Iterator[str]:
        features, shares = self.effects.shares
        factors = _count(len(shares), "continuous factor")
        if not len(features):
            instead = (
                f"The table is explained instead by {factors}, with {shares.sum():.0%} of the "
                "variance, and by noise."
                if len(shares)
                else "Independent noise in each column explains the table as well."
            )
            yield f"No group of rows stands apart from the rest. {instead}"
        elif len(shares):
            yield f"Beside them: {factors}, with {shares.sum():.0%} of the variance."
        for m in np.flatnonzero(shares >= _NOTABLE)[:_NAMED_FACTORS]:
            largest = self._largest(self.effects.factors[m])
            yield f"Factor {m} ({shares[m]:.0%}) is largest in {largest}."
        if self.flexible and (drawn := int(np.median(self.posterior["n_factors"]))) > len(shares):
            yield f"A typical draw has {_count(drawn, 'factor')}. Those not shown are faint."
        if "coefficients" in self.posterior:
            yield from self._predictors()
        held = int(np.median(self.posterior["n_features"]))
        if held > len(features):
            why = (
                "are held by few rows, shade into the factors or differ between chains"
                if self.flexible
                else "come and go, mostly in a row or two"
            )
            yield (
                f"A typical draw has {_count(held, 'feature')}. Those not shown {why}. They "
                "count in predictions."
            )
        elif held < len(features):
            yield f"A typical draw has {_count(held, 'feature')}: some lack one of those shown."
        if self.verdict.converged and not self._whole.converged:
            yield (
                "The chains agree on the features shown, and differ in the rest of the model, "
                "over which predictions average."
            )

    def _predictors(self) -> Iterator[str]:
        """Each one's coefficients that stand furthest from zero, in standard errors."""
        stored = self.posterior["coefficients"][..., self.idata["relation/kept"].values]
        means, sds = stored.values.mean(axis=(0, 1)), stored.values.std(axis=(0, 1))
        for name, mean, sd in list(zip(stored["predictor"].values, means, sds, strict=True))[
            :_NAMED_FACTORS
        ]:
            order = np.argsort(-np.abs(mean) / np.maximum(sd, 1e-300), kind="stable")[:_NAMED]
            clear = [f"{self.names[d]}: {mean[d]:+.3g}" for d in order if abs(mean[d]) > 3 * sd[d]]
            effect = f"is clearest in {', '.join(clear)}" if clear else "has no clear effect"
            yield f"Predictor {name} {effect}."

    @cached_property
    def _lasting(self) -> np.ndarray:
        return self.presence.min(axis=0) > _LASTING

    def _of_features(self, which: Any) -> dict[str, np.ndarray]:
        return {"the loadings": self.posterior["loadings"].values[:, :, which]}

    def _is_settled(self, feature: Any) -> bool:
        """Whether its draws pass the usual checks, or the chains' means are as good as one."""
        kept = self.idata["relation/kept"].values
        loadings = self.posterior["loadings"].values[:, :, feature]
        means = loadings.mean(axis=1)[:, kept] / self.noise * self._scale
        apart = np.linalg.norm(means - means.mean(axis=0), axis=1).max()
        shares = self.posterior["frequency"].values[:, :, feature].mean(axis=1)
        alike = apart < _ALIKE * np.linalg.norm(means.mean(axis=0))
        if len(means) > 1 and alike and np.ptp(shares) < _ALIKE * shares.mean():
            return True
        return check_convergence(self._of_features(feature)).converged

    @cached_property
    def _whole(self) -> Convergence:
        checked = {"the log-likelihood": self.idata["sample_stats/loglik"].values}
        checked |= {s: self.posterior[n].values for n, s in _WHOLE.items() if n in self.posterior}
        return check_convergence(checked | self._of_features(self._lasting))

    @cached_property
    def verdict(self) -> Convergence:
        """The flexible model holds minor features that chains need not share. So where it shows
        any features, it is judged by those, and a remark tells of the rest."""
        verdict = self._whole
        if self.posterior.sizes["draw"] < FEWEST_DRAWS:
            return verdict
        disputed = (np.ptp(self.presence, axis=0) > 0.75) & (self.effects.frequency > _NOTABLE)
        if verdict.converged and not disputed.any():
            return verdict
        lasting = np.flatnonzero(self._lasting)
        safe = [k for k in lasting if self._is_settled(k)]
        if self.flexible and safe and len(safe) == len(disputed):
            if "coefficients" in self.posterior:
                own = check_convergence({"the coefficients": self.posterior["coefficients"].values})
                if not own.converged:
                    return verdict._replace(converged=False, message=own.message)
            return verdict._replace(converged=True, message="No sign of trouble in the features.")
        message = verdict.message
        if disputed.any():
            message = (
                f"The chains found different features ({disputed.sum()} of those shown are missing "
                "from some), though predictions average over all the chains."
            )
        if safe:
            message += f" Safe to interpret, as every chain agrees on them: {_features(safe)}."
        elif len(disputed):
            message += " No single feature is safe to interpret."
        return verdict._replace(converged=False, message=message)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _features(numbers: Iterable[Any]) -> str:
    words = [str(each) for each in numbers]
    return f"feature{'s' * (len(words) > 1)} {', '.join(words)}"
