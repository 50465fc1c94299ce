"""Weights on infinitely many components."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..core import hyperparameter, learned
from ..hyperpriors import LearnedGamma
from .partitions import ProcessLaw
from .weights import WeightPrior


@dataclass(frozen=True)
class PitmanYor(WeightPrior):
    """The Pitman-Yor process: stick k takes a Beta(1 - discount, concentration + k discount) share.

    The slots in use hold some of the sticks, and then one weight for all the rest. A draw from the
    prior fills every slot; a draw from the posterior keeps the sticks that hold rows.

    Parameters
    ----------
    concentration : float, distribution or None
        None learns it, under Gamma(2, 4).
    discount : float or distribution
        In [0, 1). The larger it is, the more small clusters there are.
    """

    concentration: Any = None
    discount: Any = 0.25
    signature = "(),()"
    infinite = True

    def least_slots(self) -> int:
        return 2

    def parameters(self, slots: int) -> list[Any]:
        discount = self.discount
        if isinstance(discount, pt.TensorVariable):
            discount = learned("discount", discount)
        elif not 0 <= discount < 1:
            raise ValueError(f"discount must be at least 0 and below 1, but is {discount!r}.")
        concentration = hyperparameter(
            "concentration", self.concentration, lambda name: LearnedGamma(name, 2.0, 4.0)
        )
        return [concentration, discount]

    @staticmethod
    def draw(rng: np.random.Generator, slots: int, *parameters: Any) -> np.ndarray:
        concentration, discount = parameters
        shares = rng.beta(1 - discount, concentration + discount * np.arange(1, slots))
        return np.r_[shares, 1.0] * np.r_[1.0, np.cumprod(1 - shares)]

    @staticmethod
    def logp(log_weights: Any, used: Any, slots: int, *parameters: Any) -> Any:
        concentration, discount = (each[..., None] for each in parameters)
        k, sticks = np.arange(1, slots + 1), used.sum(-1, keepdims=True) - 1
        weights = pt.where(used, pt.exp(log_weights), 0.0)
        unbroken = pt.cumsum(weights[..., ::-1], axis=-1)[..., ::-1]
        of_stick = (
            -pt.special.betaln(1 - discount, concentration + k * discount)
            - discount * log_weights
            - pt.log(pt.where(k <= sticks, unbroken, 1.0))
        )
        of_rest = (concentration + sticks * discount - 1) * log_weights
        return pt.where(k <= sticks, of_stick, of_rest).sum(-1)

    @staticmethod
    def law(rows: float, slots: int, *parameters: Any) -> ProcessLaw:
        return ProcessLaw(rows, float(parameters[0]), float(parameters[1]), slots - 1)


@dataclass(frozen=True)
class DirichletProcess(PitmanYor):
    """The Dirichlet process: `PitmanYor` with no discount.

    Parameters
    ----------
    concentration : float, distribution or None
        None learns it, under Gamma(2, 4).
    """

    discount: Any = field(default=0.0, init=False, repr=False)
