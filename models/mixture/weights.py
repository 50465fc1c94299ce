"""The distribution of a mixture's weights, and what a prior on them must provide."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform, simplex
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.op import RandomVariable

from ..core import CoreRV, UnsupportedModelError, make_rv
from ..families.product import slots_in_use
from ..part import Part
from .partitions import PartitionLaw


class WeightPrior(Part):
    """A prior on the weights of a mixture.

    Weights fill the first few of a fixed number of slots, and the other slots are zero. An instance
    holds the user's choices and turns them into `parameters`. The other methods are static, and
    take those parameters: as tensors in `logp`, as arrays elsewhere.

    Attributes
    ----------
    signature : str
        The core dimensions of the parameters, as in "(),(m)" for a scalar and a vector.
    varies : bool
        Whether the number of slots in use can change.
    infinite : bool
        Whether the last weight in use stands for infinitely many components.
    """

    signature: ClassVar[str]
    varies: ClassVar[bool] = True
    infinite: ClassVar[bool] = False

    def least_slots(self) -> int:
        """The number of slots below which the prior would be cut short noticeably."""
        return 1

    @staticmethod
    def starting_number(slots: int, *parameters: Any) -> Any:
        """The number of slots in use at the initial point, from the parameters as tensors."""
        return pt.constant(slots)

    @abstractmethod
    def parameters(self, slots: int) -> list[Any]:
        """The parameters. Those to be learned become variables of the current model."""

    @staticmethod
    @abstractmethod
    def draw(rng: np.random.Generator, slots: int, *parameters: Any) -> np.ndarray:
        """Weights for the slots in use."""

    @staticmethod
    @abstractmethod
    def logp(log_weights: Any, used: Any, slots: int, *parameters: Any) -> Any:
        """The log density of the weights. `log_weights` is 0 wherever `used` is false."""

    @staticmethod
    @abstractmethod
    def law(rows: float, slots: int, *parameters: Any) -> PartitionLaw:
        """The law of the partition of that many rows."""


class WeightsRV(CoreRV):
    name = "thali_weights"
    __props__ = (*RandomVariable.__props__, "prior", "slots")  # type: ignore[assignment]
    _print_name = ("Weights", r"\operatorname{Weights}")
    prior: type[WeightPrior]
    slots: int

    @property
    def needs_own_step(self) -> bool:
        return self.prior.varies

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        weights = self.prior.draw(rng, self.slots, *parameters)
        return np.pad(weights, (0, self.slots - len(weights)))


class Weights(pm.Distribution):
    """The weights of a mixture, under any `WeightPrior`.

    Parameters
    ----------
    prior : WeightPrior
        `FixedNumber`, `FiniteMixtures`, `DirichletProcess`, `PitmanYor` or your own.
    slots : int
        The length of the vector: the number of components under `FixedNumber`, and otherwise the
        most that can be stored.

    Examples
    --------
    >>> import pymc as pm, thali
    >>> with pm.Model():
    ...     weights = thali.Weights("weights", thali.DirichletProcess(1.0), slots=20)
    >>> pm.draw(weights).shape
    (20,)
    """

    @classmethod
    def dist(cls, prior: WeightPrior, slots: int, **options: Any) -> Any:  # type: ignore[override]
        signature = f"{prior.signature}->({slots})"
        op = WeightsRV(prior=type(prior), slots=slots, signature=signature)
        return make_rv(op, prior.parameters(slots), **options)


@_logprob.register(WeightsRV)
def _logp(op: WeightsRV, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [weights] = values
    used = slots_in_use(weights)
    logp = op.prior.logp(pt.where(used, pt.log(weights), 0.0), used, op.slots, *parameters)
    return pt.where(pt.isclose(weights.sum(-1), 1.0) & (weights.min(-1) >= 0), logp, -np.inf)


@_support_point.register(WeightsRV)
def _start(op: WeightsRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    number = op.prior.starting_number(op.slots, *parameters)[..., None]
    return pt.zeros_like(rv) + (np.arange(op.slots) < number) / number.astype("float64")


_ON_THE_SIMPLEX = CheckAndRaise(
    UnsupportedModelError,
    "The number of components is inferred, and only thali's step can change it: NUTS, find_MAP "
    "and pm.fit cannot. Use a bare pm.sample(), or give the number of components.",
)


class LogWeights(Transform):
    """The logarithm, which is minus infinity in an unused slot.

    Any other method's first move leaves weights that do not sum to 1, and is refused there.
    """

    name = "log"
    ndim_supp = 1

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(_ON_THE_SIMPLEX(value, pt.all(abs(pt.exp(value).sum(-1) - 1) < 1e-6)))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.where(value > -np.inf, value, 0.0).sum(-1)


@_default_transform.register(WeightsRV)
def _transform(op: WeightsRV, rv: Any) -> Transform:
    return LogWeights() if op.prior.varies else simplex
