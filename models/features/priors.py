"""PyMC distributions over feature matrices: the buffet process and its two truncations.

Each is over an int8 matrix of rows by *slots*. A slot is a column of storage, which may be empty,
and under every prior the slots are exchangeable. Give the size as `shape=` or `dims=`.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.transforms import Transform, _default_transform

from ..core import CoreRV, as_floats
from . import buffet


class _SizedRV(CoreRV):
    """A variable whose last parameters are the lengths of its own axes."""

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        lengths = dist_params[-self.ndim_supp :]
        return [length.flatten()[0] if length.ndim else length for length in lengths]


class FeatureMatrixRV(_SizedRV):
    """What the steps look for. Its last two parameters are the numbers of rows and of slots."""

    dtype = "int8"


class IndianBuffetRV(FeatureMatrixRV):
    name = "thali_indian_buffet"
    signature = "(),(),(),(),()->(n,k)"
    _print_name = ("IndianBuffet", r"\operatorname{IndianBuffet}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        alpha, concentration, discount, rows, slots = parameters
        rates = buffet.new_dish_rates(int(rows), alpha, concentration, discount)
        fits = scipy.special.softmax(scipy.stats.poisson.logpmf(np.arange(slots + 1), rates.sum()))
        count = rng.choice(slots + 1, p=fits)
        new = rng.multinomial(count, rates / rates.sum())
        z = np.zeros((rows, slots), np.int8)
        z[:, rng.permutation(slots)[:count]] = buffet.serve(rng, new, concentration, discount)
        return z


class BetaBernoulliRV(FeatureMatrixRV):
    name = "thali_beta_bernoulli"
    signature = "(),(),()->(n,k)"
    _print_name = ("BetaBernoulli", r"\operatorname{BetaBernoulli}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        alpha, rows, slots = parameters
        return rng.random((rows, slots)) < rng.beta(alpha / slots, 1, slots)


class StickBreakingRV(FeatureMatrixRV):
    name = "thali_stick_breaking"
    signature = "(k),(),()->(n,k)"
    _print_name = ("StickBreaking", r"\operatorname{StickBreaking}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        log_frequency, rows, slots = parameters
        return rng.random((rows, slots)) < np.exp(log_frequency)


class FeatureSticksRV(_SizedRV):
    name = "thali_feature_sticks"
    signature = "(),()->(k)"
    _print_name = ("FeatureSticks", r"\operatorname{FeatureSticks}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        alpha, slots = parameters
        return rng.permutation(-np.cumsum(rng.exponential(1 / alpha, slots)))


def _with_lengths(parameters: list[Any], axes: int, shape: Any) -> list[Any]:
    if shape is None or len(shape := pm.distributions.shape_utils.convert_shape(shape)) < axes:
        wanted = "(rows, max_features)" if axes == 2 else "max_features"
        raise ValueError(f"Give the size, as shape={wanted} or as dims.")
    return [as_floats(each) for each in parameters] + list(shape[-axes:])


def _no_features(rv: Any, *_: Any) -> Any:
    return pt.zeros(rv.shape, "int8")


def _binary(z: Any, logp: Any) -> Any:
    return pt.switch(pt.all(pt.eq(z, 0) | pt.eq(z, 1), axis=(-2, -1)), logp, -np.inf)


class IndianBuffet(pm.Discrete):
    """The exact Indian buffet process, with one, two or three parameters.

    The slots are storage only. `logp` is the process's own probability of the features, shared
    evenly among the ways to place them in the slots, so it sums to the chance that they fit.
    Random draws are conditioned to fit.

    Parameters
    ----------
    alpha : tensor_like
        The mean number of features of a row.
    concentration : tensor_like, default 1
        Larger values make rows share fewer of their features. It must exceed `-discount`.
    discount : tensor_like, default 0
        In [0, 1). Above 0, the number of features grows as a power of the number of rows.

    Examples
    --------
    >>> pm.draw(IndianBuffet.dist(2.0, shape=(5, 20)), random_seed=0).shape
    (5, 20)
    """

    rv_op = IndianBuffetRV()
    support_point = _no_features

    @classmethod
    def dist(cls, alpha: Any, concentration: Any = 1.0, discount: Any = 0.0, **kwargs: Any) -> Any:  # type: ignore[override]
        parameters = _with_lengths([alpha, concentration, discount], 2, kwargs.get("shape"))
        return super().dist(parameters, **kwargs)

    def logp(z: Any, alpha: Any, c: Any, discount: Any, rows: Any, slots: Any) -> Any:  # noqa: N805
        rows, slots = (pt.cast(length, "float64") for length in (z.shape[-2], z.shape[-1]))
        m = pt.sum(z, axis=-2, dtype="float64")
        count = pt.sum(m > 0, axis=-1, dtype="float64")
        scale = pt.log(alpha) + pt.gammaln(1 + c) - pt.gammaln(c + discount)
        a, b, before = -discount[..., None], (c + discount)[..., None], pt.arange(rows)
        rates = pt.exp(
            scale[..., None] + pt.gammaln(before + b) - pt.gammaln(before + 1 + c[..., None])
        )
        columns = pt.gammaln(pt.maximum(m, 1) + a) + pt.gammaln(rows - m + b)
        logp = (
            count * (scale - pt.gammaln(1 - discount) - pt.gammaln(rows + c))
            + pt.sum((m > 0) * columns, axis=-1)
            - rates.sum(axis=-1)
            + pt.gammaln(slots - count + 1)
            - pt.gammaln(slots + 1)
        )
        return check_parameters(
            _binary(z, logp),
            alpha > 0,
            discount >= 0,
            discount < 1,
            c > -discount,
            msg="alpha > 0, 0 <= discount < 1, concentration > -discount",
        )


class BetaBernoulli(pm.Discrete):
    """The finite model: each of K slots has a Beta(α/K, 1) frequency, which is integrated out.

    Examples
    --------
    >>> pm.draw(BetaBernoulli.dist(2.0, shape=(5, 20)), random_seed=0).shape
    (5, 20)
    """

    rv_op = BetaBernoulliRV()
    support_point = _no_features

    @classmethod
    def dist(cls, alpha: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().dist(_with_lengths([alpha], 2, kwargs.get("shape")), **kwargs)

    def logp(z: Any, alpha: Any, rows: Any, slots: Any) -> Any:  # noqa: N805
        rows, a = z.shape[-2], alpha[..., None] / z.shape[-1]
        m = pt.sum(z, axis=-2, dtype="float64")
        columns = pt.log(a) + pt.special.betaln(m + a, rows - m + 1)
        return check_parameters(_binary(z, columns.sum(axis=-1)), alpha > 0, msg="alpha > 0")


class FeatureSticks(pm.Continuous):
    """The logarithms of the K largest feature frequencies of the buffet process.

    The k-th largest is a product of k Beta(α, 1) variables (Teh, Görür & Ghahramani 2007). They
    are stored in random order, so that two features can pass each other while sampling, and as
    logarithms, because the smallest underflow.

    Examples
    --------
    >>> bool((pm.draw(FeatureSticks.dist(2.0, shape=20)) < 0).all())
    True
    """

    rv_op = FeatureSticksRV()

    @classmethod
    def dist(cls, alpha: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().dist(_with_lengths([alpha], 1, kwargs.get("shape")), **kwargs)

    def support_point(rv: Any, *parameters: Any) -> Any:  # noqa: N805
        alpha = parameters[-2]
        return pt.full(rv.shape, -(1 + pt.arange(rv.shape[-1])) / alpha[..., None])

    def logp(value: Any, alpha: Any, slots: Any) -> Any:  # noqa: N805
        slots = pt.cast(value.shape[-1], "float64")
        logp = slots * pt.log(alpha) - pt.gammaln(slots + 1) + alpha * value.min(axis=-1)
        logp = pt.switch(pt.all(value <= 0, axis=-1), logp, -np.inf)
        return check_parameters(logp, alpha > 0, msg="alpha > 0")


class _Negative(Transform):
    """From a vector of negative numbers to the logarithms of their sizes."""

    name = "negative"
    ndim_supp = 1

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(-value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return -pt.exp(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value.sum(axis=-1)


_default_transform.register(FeatureSticks, lambda op, rv: _Negative())


class StickBreaking(pm.Discrete):
    """The stick-breaking truncation: rows hold features independently, given `FeatureSticks`.

    Examples
    --------
    >>> sticks = FeatureSticks.dist(2.0, shape=20)
    >>> pm.draw(StickBreaking.dist(sticks, shape=(5, 20)), random_seed=0).shape
    (5, 20)
    """

    rv_op = StickBreakingRV()
    support_point = _no_features

    @classmethod
    def dist(cls, log_frequency: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().dist(_with_lengths([log_frequency], 2, kwargs.get("shape")), **kwargs)

    def logp(z: Any, log_frequency: Any, rows: Any, slots: Any) -> Any:  # noqa: N805
        m = pt.sum(z, axis=-2, dtype="float64")
        columns = m * log_frequency + (z.shape[-2] - m) * pt.log1mexp(log_frequency)
        return check_parameters(
            _binary(z, columns.sum(axis=-1)), log_frequency < 0, msg="log_frequency < 0"
        )
