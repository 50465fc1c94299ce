"""Families that users write in NumPy, a cell at a time."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from ..core import UnsupportedModelError, claim
from ..spec import Matcher
from .base import Arrays, Described, Family

_SIMULATED = 2000  # cells of a cluster, to measure its spread


@dataclass(frozen=True, kw_only=True)
class ExponentialFamily(Family):
    """Columns that are independent given the component, each with sufficient statistics.

    A cell's log density is `natural[0]` plus the sum of its `statistics` times the rest of
    `natural`. Write every method for one cell, with operations that broadcast: thali sees to
    columns, components and gaps. A setting is a field of a frozen dataclass.

    Attributes
    ----------
    conjugate : bool
        Whether `evidence` is exact, and `draw` is a fresh draw from the posterior. Only then are
        clusters split and merged after warm-up.
    """

    conjugate: ClassVar[bool] = False

    @abstractmethod
    def prior(self) -> dict[str, Any]:
        """Each parameter's name, and its prior as a scalar PyMC `.dist()`."""

    @abstractmethod
    def distribution(self, *_: Any, **parameters: Any) -> Any:
        """The PyMC `.dist()` of a cell."""

    @abstractmethod
    def statistics(self, x: np.ndarray) -> Sequence[np.ndarray]:
        """A cell's sufficient statistics. Give one that is not finite for an impossible value."""

    @abstractmethod
    def natural(self, *_: Any, **parameters: Any) -> Sequence[Any]:
        """The constant term of the log density, and the coefficient of each statistic."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, *sums: Any, **current: Any) -> Mapping[str, Any]:
        """New parameters, given the number of cells and the sum of each statistic.

        Any update of the current ones that leaves their posterior as it is will do.
        """

    @abstractmethod
    def evidence(self, *sums: Any) -> np.ndarray:
        """The log marginal likelihood of those cells. Unless `conjugate`, it may be approximate."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator, *_: Any, **parameters: Any) -> np.ndarray:
        """A cell for each value of the parameters."""

    @abstractmethod
    def moments(self, *_: Any, **parameters: Any) -> Sequence[np.ndarray]:
        """Expectations from which `estimate` tells a typical cell. Usually, just the mean."""

    def estimate(self, *moments: np.ndarray) -> np.ndarray:
        """The value to impute, from `moments` averaged over components and draws."""
        return moments[0]

    @property
    def parameters(self) -> dict[str, int]:
        return dict.fromkeys(self._samplers, 2)

    @cached_property
    def _samplers(self) -> dict[str, tuple[Any, list[np.ndarray]]]:
        samplers = {}
        for name, prior in self.prior().items():
            node = prior.owner
            if not isinstance(node.op, RandomVariable) or prior.ndim:
                raise ValueError(
                    f"The prior of {name!r} must be a scalar, as pm.Gamma.dist(2, 1) is."
                )
            values = [each.eval(mode="FAST_COMPILE") for each in node.op.dist_params(node)]
            samplers[name] = node.op, values
        return samplers

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {name: op.rng_fn(rng, *given, shape) for name, (op, given) in self._samplers.items()}

    def declare(self, slots: Any) -> dict[str, Any]:
        """Every slot holds a draw from the prior, whether it is in use or not."""
        model, dims = pm.modelcontext(None), ("component", self.dim)
        size = len(model.coords["component"]), len(self.columns)  # type: ignore[arg-type]
        return {
            name: claim(
                model.register_rv(change_dist_size(prior, size), self.prefix + name, dims=dims)
            )
            for name, prior in self.prior().items()
        }

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        for name, prior in self.prior().items():
            found = matcher.require(self.prefix + name, parameters[name], type(prior.owner.op))
            if not equal_computations(found, matcher.parameters(prior)):
                raise UnsupportedModelError(f"{name!r} no longer has its family's prior")
        return self

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        gaps = pt.isnan(cells)
        # A gap borrows a value from its column, so that its gradient stays finite.
        cells = pt.where(gaps, cells[pt.argmin(gaps, axis=0), np.arange(len(self.columns))], cells)
        terms = pm.logp(self.distribution(**parameters), cells[:, None])
        return pt.where(gaps[:, None], 0.0, terms).sum(-1)

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        return np.asarray(self.simulate(rng, **{k: x[which] for k, x in parts.items()}), float)

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        """A cluster has the parameters of its main component."""
        main, shape = pooling.argmax(axis=1), (-1, count, len(self.columns))
        return {name: (("cluster", self.dim), x[main].reshape(shape)) for name, x in parts.items()}

    def centers(self, posterior: Any) -> np.ndarray:
        return self.estimate(*(x.mean(axis=0) for x in self.moments(**self._stacked(posterior))))

    def variances(self, posterior: Any) -> np.ndarray:
        rng, parts = np.random.default_rng(0), self._stacked(posterior)
        which = rng.integers(posterior.sizes["chain"] * posterior.sizes["draw"], size=_SIMULATED)
        return np.mean((self.draw_rows(rng, which, parts) - self.centers(posterior)) ** 2, 0)

    def _stacked(self, posterior: Any) -> dict[str, np.ndarray]:
        return {name: np.concatenate(x.values) for name, x in self.own(posterior).items()}
