"""Weights on finitely many components, their number given or not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln, logsumexp

from ..core import hyperparameter
from ..hyperpriors import LearnedGamma
from .partitions import FiniteLaw
from .weights import WeightPrior

# The default mean of the number less one. At 1, a small sample of one Gaussian is often two.
_MORE_COMPONENTS = 0.25


def _concentration(value: Any) -> Any:
    return hyperparameter("concentration", value, lambda name: LearnedGamma(name, 2.0, 1.0))


def _dirichlet_logp(log_weights: Any, number: Any, concentration: Any) -> Any:
    normalizer = pt.gammaln(number * concentration) - number * pt.gammaln(concentration)
    return normalizer + (concentration - 1) * log_weights.sum(-1)


@dataclass(frozen=True)
class FixedNumber(WeightPrior):
    """Symmetric Dirichlet weights on every slot.

    Parameters
    ----------
    concentration : float, distribution or None
        The Dirichlet parameter of each component. None learns it, under Gamma(2, 1).
    """

    concentration: Any = 1.0
    signature = "()"
    varies = False

    def parameters(self, slots: int) -> list[Any]:
        return [_concentration(self.concentration)]

    @staticmethod
    def draw(rng: np.random.Generator, slots: int, *parameters: Any) -> np.ndarray:
        return rng.dirichlet(np.full(slots, parameters[0]))

    @staticmethod
    def logp(log_weights: Any, used: Any, slots: int, *parameters: Any) -> Any:
        return _dirichlet_logp(log_weights, slots, parameters[0])

    @staticmethod
    def law(rows: float, slots: int, *parameters: Any) -> FiniteLaw:
        return FiniteLaw(rows, float(parameters[0]), np.r_[np.full(slots - 1, -np.inf), 0.0])


@dataclass(frozen=True)
class FiniteMixtures(WeightPrior):
    """A mixture of finite mixtures: a prior on the number, then symmetric Dirichlet weights.

    Parameters
    ----------
    number : array, distribution or None
        The prior on the number of components, empty ones included: probabilities of 1, 2, 3...,
        a frozen SciPy distribution or an unnamed PyMC one. It is cut to the slots and
        renormalised. By default the number less one is Poisson(1/4).
    concentration : float, distribution or None
        The Dirichlet parameter of each component. None learns it, under Gamma(2, 1).

    Examples
    --------
    >>> import numpy as np, thali
    >>> uniform_up_to_30 = thali.FiniteMixtures(number=np.ones(30))
    """

    number: Any = None
    concentration: Any = 4.0
    signature = "(),(m)"

    def log_prior(self, numbers: np.ndarray) -> np.ndarray:
        """The log prior of each number of components, up to a constant."""
        if self.number is None:
            return numbers * np.log(_MORE_COMPONENTS) - gammaln(numbers)
        if isinstance(self.number, pt.TensorVariable):
            return pm.logp(self.number, numbers).eval(mode="FAST_COMPILE")
        if hasattr(self.number, "logpmf"):
            return self.number.logpmf(numbers)
        given = np.asarray(self.number, float)
        if given.ndim != 1 or not np.all(np.isfinite(given) & (given >= 0)):
            raise ValueError(
                "number must be a distribution, or the probabilities of 1, 2, 3... components. "
                "To fix the number, use components= instead."
            )
        with np.errstate(divide="ignore"):
            return np.log(np.r_[given, np.zeros(len(numbers))][numbers - 1])

    def least_slots(self) -> int:
        log_prior = self._normalized(4096)
        return 1 + int(np.searchsorted(np.exp(log_prior).cumsum(), 0.99))

    @staticmethod
    def starting_number(slots: int, *parameters: Any) -> Any:
        return 1 + pt.argmax(parameters[1], axis=-1)

    def parameters(self, slots: int) -> list[Any]:
        return [_concentration(self.concentration), self._normalized(slots)]

    def _normalized(self, slots: int) -> np.ndarray:
        log_prior = self.log_prior(np.arange(1, slots + 1))
        if not np.isfinite(log_prior).any():
            raise ValueError(
                f"The prior on the number of components allows none from 1 to {slots}."
            )
        return log_prior - logsumexp(log_prior)

    @staticmethod
    def draw(rng: np.random.Generator, slots: int, *parameters: Any) -> np.ndarray:
        concentration, log_prior = parameters
        return FixedNumber.draw(rng, 1 + rng.choice(slots, p=np.exp(log_prior)), concentration)

    @staticmethod
    def logp(log_weights: Any, used: Any, slots: int, *parameters: Any) -> Any:
        concentration, log_prior = parameters
        number = used.sum(-1)
        chosen = pt.eq(np.arange(1, slots + 1), number[..., None])
        of_number = pt.where(chosen, log_prior, 0.0).sum(-1)
        return of_number + _dirichlet_logp(log_weights, number, concentration)

    @staticmethod
    def law(rows: float, slots: int, *parameters: Any) -> FiniteLaw:
        return FiniteLaw(rows, float(parameters[0]), parameters[1])
