"""Priors on scalars that thali's steps sample themselves.

PyMC assigns variables to steps by their type. These are a Gamma and a log-normal under types of
ours, so `thali.LearnedGamma("alpha", 1, 1)` is updated inside a compiled step, and
`pm.Gamma("alpha", 1, 1)`, like any other hyperprior, is left to NUTS.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, _default_transform
from pytensor.tensor.random.basic import GammaRV

from .core import CoreRV, as_floats


class LearnedGammaRV(GammaRV):
    """Its graph parameters are the shape and the scale (one over the rate)."""

    dtype = "float64"


class LearnedGamma(pm.Gamma):
    """`pm.Gamma`, sampled by the thali step whose distribution it is a parameter of."""

    rv_op = LearnedGammaRV()


class LearnedLogNormalRV(CoreRV):
    name = "thali_learned_log_normal"
    signature = "(),(),()->()"
    _print_name = ("LearnedLogNormal", r"\operatorname{LearnedLogNormal}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        return parameters[2] + rng.lognormal(*parameters[:2])


class LearnedLogNormal(pm.Continuous):
    """`lower` plus `pm.LogNormal(mu, sigma)`, sampled by thali's step as `LearnedGamma` is."""

    rv_op = LearnedLogNormalRV()

    @classmethod
    def dist(cls, mu: Any = 0.0, sigma: Any = 1.0, lower: Any = 0.0, **options: Any) -> Any:  # type: ignore[override]
        return super().dist([as_floats(each) for each in (mu, sigma, lower)], **options)

    def support_point(rv: Any, *parameters: Any) -> Any:  # noqa: N805
        return pt.full(rv.shape, parameters[-1] + pt.exp(parameters[-3]))

    def logp(value: Any, mu: Any, sigma: Any, lower: Any) -> Any:  # noqa: N805
        return pm.logp(pm.LogNormal.dist(mu, sigma), value - lower)


def _bounds(*inputs: Any) -> tuple[Any, None]:
    return inputs[-1], None


_ABOVE_LOWER = Interval(bounds_fn=_bounds)
_default_transform.register(LearnedLogNormal, lambda op, rv: _ABOVE_LOWER)
