"""The linear-Gaussian likelihood, and the priors of it that the feature step samples itself."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, log_diff_normal_cdf, normal_lcdf
from pymc.distributions.transforms import Interval, _default_transform
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.op import RandomVariable

from ..core import as_floats
from ..partial_draws import refuse_partial_draws
from .links import Links


class LinearGaussianRV(NormalRV):
    """A normal variable whose NaN cells are integrated out."""


def _products(node: Any) -> list[Any]:
    """The factors of each product in the mean: a Z and its loadings mean nothing apart."""
    nodes = [each.owner for each in ancestors([node.inputs[2]]) if each.owner]
    return [each.inputs for each in nodes if isinstance(getattr(each.op, "core_op", each.op), Dot)]


refuse_partial_draws(LinearGaussianRV, _products)


class LinearGaussian(pm.Normal):
    """X = mu + ZA + noise, cell by cell. Observed cells that are NaN are integrated out.

    Parameters
    ----------
    z : tensor_like (rows, slots)
    loadings : tensor_like (slots, columns)
    sigma : tensor_like
        The noise's standard deviation: one, or one a column.
    mu : tensor_like, default 0
        The rest of the mean: an offset, a regression term, or their sum.

    Examples
    --------
    >>> x = LinearGaussian.dist([[1, 0]], [[5.0, 5.0], [0.0, 1.0]], sigma=1)
    >>> pm.logp(x, [[5.0, np.nan]]).eval().round(3)
    array([[-0.919,  0.   ]])
    """

    rv_op = LinearGaussianRV(dtype="float64")

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        # PyMC would make a free variable of every missing cell.
        if observed is not None and not isinstance(observed, Variable):
            observed = pt.constant(np.ma.filled(np.ma.array(observed, float), np.nan))
        with pytensor.config.change_flags(floatX="float64"):  # or PyMC would round the data
            return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(cls, z: Any, loadings: Any, sigma: Any, mu: Any = 0.0, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().dist(mu + pt.dot(z, loadings), sigma, **kwargs)

    def logp(value: Any, mu: Any, sigma: Any) -> Any:  # noqa: N805
        gap = pt.isnan(value)
        return pt.switch(gap, 0.0, pm.Normal.logp(pt.switch(gap, 0.0, value), mu, sigma))


class LinkedGaussianRV(RandomVariable):
    """Normal latent cells, seen through `links` of a given shape. NaN cells are integrated out."""

    __props__ = (*RandomVariable.__props__, "links")  # type: ignore[assignment]
    name = "thali_linked_gaussian"
    signature = "(),(),(s)->()"
    dtype = "float64"
    _print_name = ("LinkedGaussian", r"\operatorname{LinkedGaussian}")

    def __init__(self, links: Links, **options: Any) -> None:
        super().__init__(**options)
        self.links = links

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        mu, sigma, shape, size = arguments
        return self.links.observe(rng.normal(mu, sigma, size), shape.ravel(), rng)


refuse_partial_draws(LinkedGaussianRV, _products)


def linked_gaussian(links: Links, mu: Any, sigma: Any, shape: Any) -> Any:
    """An unnamed `LinkedGaussianRV`."""
    rng = pt.random.shared_rng(seed=None)
    return LinkedGaussianRV(links)(mu, sigma, shape, rng=rng, return_next_rng=True)[1]


@_logprob.register(LinkedGaussianRV)
def _linked_logp(op: LinkedGaussianRV, values: Any, *inputs: Any, **_: Any) -> Any:
    """Each branch has finite ends, even where it is not taken, so that gradients are finite."""
    (x,), (mu, sigma, shape) = values, inputs[-3:]
    lower, upper = op.links.bounds(x, shape.ravel(), pt)
    below, above, exact = pt.isinf(lower), pt.isinf(upper), pt.eq(lower, upper)
    a, b = ((pt.switch(pt.isinf(end), mu, end) - mu) / sigma for end in (lower, upper))
    between = log_diff_normal_cdf(0.0, 1.0, pt.switch(below | above | exact, a + 1, b), a)
    bounded = pt.switch(exact, pm.Normal.logp(a, 0.0, 1.0) - pt.log(sigma), between)
    tail = pt.switch(below & above, 0.0, normal_lcdf(0.0, 1.0, pt.switch(below, b, -a)))
    return pt.switch(below | above, tail, bounded) + op.links.log_factor(x, pt)


class LoadingsRV(NormalRV):
    """A normal variable that the feature step draws from its conditional."""


class Loadings(pm.Normal):
    """`pm.Normal`, for the loadings or the offset of a feature model: thali's step samples it.

    The loadings have mean zero. `sigma` may be a product of the noise's `Scale`, one other
    `Scale` (a scalar, or one a slot) and anything else.

    Examples
    --------
    >>> Loadings.dist(sigma=2.0, shape=(10, 3)).type.shape
    (10, 3)
    """

    rv_op = LoadingsRV(dtype="float64")


class ScaleRV(RandomVariable):
    name = "thali_scale"
    signature = "(),(),()->()"
    dtype = "float64"
    _print_name = ("Scale", r"\operatorname{Scale}")

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        *parameters, size = arguments
        share = rng.random(np.broadcast(*parameters).shape if size is None else size)
        return scale_quantile(share, *parameters)


def scale_quantile(share: Any, lower: Any, upper: Any, tail: Any) -> Any:
    """The quantile function of `Scale`. A tail of 1e-12 is as good as none."""
    tail = np.maximum(tail, 1e-12)
    return lower * np.exp(-np.log1p(share * np.expm1(-tail * np.log(upper / lower))) / tail)


class Scale(pm.Continuous):
    """A standard deviation with density proportional to σ^(−1 − tail) between two bounds.

    It is log-uniform when `tail` is 0, and otherwise a bounded Pareto distribution. Both are
    conjugate to a normal likelihood, so thali's feature step samples it.

    Examples
    --------
    >>> bool(0.1 < pm.draw(Scale.dist(0.1, 10.0)) < 10)
    True
    """

    rv_op = ScaleRV()

    @classmethod
    def dist(cls, lower: Any, upper: Any, tail: Any = 0.0, **kwargs: Any) -> Any:  # type: ignore[override]
        parameters = [as_floats(each) for each in (lower, upper, tail)]
        return super().dist(parameters, **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:  # noqa: N805
        lower, upper, tail = parameters[-3:]
        return pt.full(
            rv.shape, lower * (upper / lower) ** (1 / (2 + tail * pt.log(upper / lower)))
        )

    def logp(value: Any, lower: Any, upper: Any, tail: Any) -> Any:  # noqa: N805
        power = pt.maximum(tail, 1e-12)
        mass = -pt.expm1(-power * pt.log(upper / lower)) / power
        logp = -tail * pt.log(value / lower) - pt.log(value) - pt.log(mass)
        return check_parameters(
            pt.switch((value >= lower) & (value <= upper), logp, -np.inf),
            lower > 0,
            upper > lower,
            tail >= 0,
            msg="0 < lower < upper, tail >= 0",
        )


def _bounds(rng: Any, size: Any, lower: Any, upper: Any, tail: Any) -> tuple[Any, Any]:
    return lower, upper


_default_transform.register(Scale, lambda op, rv: Interval(bounds_fn=_bounds))
