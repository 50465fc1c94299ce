"""The priors on Z as parts of a Spec: how each is declared, recognised, and put in numbers.

Every one weighs a column of m holders among N rows by Γ(m + a) Γ(N − m + b). They differ in a and
b, and in the odds of one column more.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
from pytensor.graph.basic import Variable

from ..part import Part
from ..spec import Gamma, Matcher, declare, tensors
from . import buffet, priors

_new_dish_rate = lru_cache(maxsize=16)(buffet.new_dish_rate)


@runtime_checkable
class FeaturePrior(Protocol):
    """What `latent_features` asks of a `prior`."""

    def declare(self, alpha: Any) -> Variable:
        """Add the feature matrix "z", with dims ("row", "slot"), to the current model."""


@dataclass(frozen=True)
class FeatureMatrix(Part):
    """Z in a Spec. `alpha` is a `Gamma` if it is learned."""

    prior: Any
    alpha: Any
    rows: Any
    slots: Any


@dataclass(frozen=True)
class IBP(Part):
    """The exact buffet process as a `prior`, with the parameters of `IndianBuffet`.

    Each is a number, or a PyMC `.dist()` to learn it.

    Examples
    --------
    >>> import thali
    >>> model = thali.latent_features([[1, 2], [2, 5]], prior=IBP(concentration=3, discount=0.2))
    """

    concentration: Any = 1.0
    discount: Any = 0.0
    name: ClassVar = "ibp"
    rv_type: ClassVar = priors.IndianBuffetRV
    truncated: ClassVar = False  # whether the slots are part of the prior, or only storage
    keeps_frequencies: ClassVar = False

    def __post_init__(self) -> None:
        if not tensors(self):
            buffet.new_dish_rates(1, 1.0, self.concentration, self.discount)

    def declare(self, alpha: Any) -> Variable:
        shape = [declare(name, getattr(self, name)) for name in ("concentration", "discount")]
        return priors.IndianBuffet("z", alpha, *shape, dims=("row", "slot"))

    @classmethod
    def match(cls, matcher: Matcher, alpha: Any, *shape: Any) -> tuple[Any, Any]:
        """The prior and its α, from the parameters of Z."""
        return cls(*shape), matcher.learn("alpha", alpha, Gamma)

    def weights(self, alpha: float, rows: int, slots: int) -> tuple[float, float, float, float]:
        """a and b; the odds that a given row alone holds one feature more; and what each empty
        slot adds to those odds."""
        c, discount = float(self.concentration), float(self.discount)
        return -discount, c + discount, alpha * _new_dish_rate(rows - 1, c, discount), 0.0

    def next_row(self, alpha: float, rows: int, empty: np.ndarray, sticks: Any) -> tuple[Any, ...]:
        """a, b and the mean number of new features, for a row that comes after `rows` others."""
        return self.weights(alpha, rows + 1, len(empty))[:3]

    def exposure(self, rows: int) -> float:
        """The number of features is Poisson, with α times this for its mean."""
        return buffet.expected_features(rows, 1.0, float(self.concentration), float(self.discount))


@dataclass(frozen=True)
class FiniteBuffet(Part):
    """The finite model, with its frequencies integrated out. Its methods are as `IBP`'s."""

    name: ClassVar = "beta-bernoulli"
    rv_type: ClassVar[type] = priors.BetaBernoulliRV
    truncated: ClassVar = True
    keeps_frequencies: ClassVar = False

    def declare(self, alpha: Any) -> Variable:
        return priors.BetaBernoulli("z", alpha, dims=("row", "slot"))

    @classmethod
    def match(cls, matcher: Matcher, alpha: Any) -> tuple[Any, Any]:
        return cls(), matcher.learn("alpha", alpha, Gamma)

    def weights(self, alpha: float, rows: int, slots: int) -> tuple[float, float, float, float]:
        return alpha / slots, 1.0, 0.0, alpha / slots / rows

    def next_row(self, alpha: float, rows: int, empty: np.ndarray, sticks: Any) -> tuple[Any, ...]:
        a, b, _, odds = self.weights(alpha, rows + 1, len(empty))
        return a, b, empty.sum() * odds / (1 + odds)


@dataclass(frozen=True)
class StickBuffet(FiniteBuffet):
    """Stick-breaking. Its log frequencies are `given`, if they are not its own `FeatureSticks`."""

    given: Any = None
    name = "stick-breaking"
    rv_type = priors.StickBreakingRV
    keeps_frequencies = True

    def declare(self, alpha: Any) -> Variable:
        sticks = priors.FeatureSticks("log_frequency", alpha, dims="slot")
        return priors.StickBreaking("z", sticks, dims=("row", "slot"))

    @classmethod
    def match(cls, matcher: Matcher, sticks: Any) -> tuple[Any, Any]:
        found = matcher.take("log_frequency", sticks, priors.FeatureSticksRV)
        return (cls(sticks), 1.0) if found is None else super().match(matcher, found[0])

    def next_row(self, alpha: float, rows: int, empty: np.ndarray, sticks: Any) -> tuple[Any, ...]:
        """The process's, less the features that are rarer than the last stick."""
        a, b, rate = IBP().next_row(alpha, rows, empty, sticks)
        return a, b, rate * (-np.expm1(sticks.min())) ** (rows + 1)


LAWS: dict[str, Any] = {"ibp": IBP, FiniteBuffet.name: FiniteBuffet, StickBuffet.name: StickBuffet}
