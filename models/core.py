"""What thali's distributions and builders have in common."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.gradient import UndefinedGrad
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp

from .options import positive

# Forward draws are NumPy calls on whole arrays, so running them uncompiled costs nothing.
warnings.filterwarnings("ignore", message=r"Numba will use object mode to run \S*thali_")


class UnsupportedModelError(ValueError):
    """The model breaks an assumption of a step. The message names the variable."""


# Each model in which a variable of ours has been made. PyMC asks who is to sample a variable
# without saying of which model.
MODELS: weakref.WeakSet[pm.Model] = weakref.WeakSet()


class _NoAscent(UndefinedGrad):
    def pullback(self, *_: Any) -> Any:
        raise UnsupportedModelError(
            "find_MAP cannot move the feature matrix or the number of components: only thali's "
            "step can. Use pm.sample, fit_mixture or fit_features, which search for the mode."
        )


class UnknownSizeModel(pm.Model):
    """A model that refuses an optimiser, which would answer for the size at which it started.

    Only an optimiser wants the gradient of the whole density without its Jacobians.
    """

    def logp(self, vars: Any = None, jacobian: bool = True, sum: bool = True) -> Any:
        logp = super().logp(vars, jacobian, sum)
        return _NoAscent()(logp) if vars is None and sum and not jacobian else logp


def claim(rv: Any) -> Any:
    """Mark a variable of one of PyMC's own types as one that our step can sample."""
    rv.tag.thali = True
    return rv


class CoreRV(RandomVariable):
    """A random variable defined by one unbatched `draw`. Its name starts with "thali_".

    A subclass adds to `__props__` the settings that tell its instances apart.
    """

    dtype = "float64"

    def __init__(self, **properties: Any) -> None:
        for name in set(properties) - set(RandomVariable.__props__):
            setattr(self, name, properties.pop(name))
        super().__init__(**properties)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if (model := pm.Model.get_context(error_if_none=False)) is not None:
            MODELS.add(model.root)
        return super().__call__(*arguments, **options)

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        raise NotImplementedError

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        *parameters, size = arguments
        batches = [
            p.shape[: p.ndim - n] for p, n in zip(parameters, self.ndims_params, strict=True)
        ]
        size = np.broadcast_shapes(*batches) if size is None else size
        spread = [
            np.broadcast_to(p, (*size, *p.shape[len(batch) :]))
            for p, batch in zip(parameters, batches, strict=True)
        ]
        draws = np.array([self.draw(rng, *(p[at] for p in spread)) for at in np.ndindex(*size)])
        return draws.reshape((*size, *draws.shape[1:]))


def make_rv(op: RandomVariable, parameters: list[Any], **options: Any) -> Any:
    """The `dist` of a distribution whose op depends on its settings."""
    holder: Any = type("Bound", (), {"rv_op": op, "rv_type": None})
    return pm.Distribution.dist.__func__(holder, [as_floats(p) for p in parameters], **options)  # type: ignore[attr-defined]


def as_floats(value: Any) -> pt.TensorVariable:
    """A number, array or tensor as a tensor of doubles."""
    if isinstance(value, pt.TensorVariable):
        return value.astype("float64")
    return pt.constant(np.asarray(value, float), dtype="float64")


def hyperparameter(name: str, value: Any, default: Callable[[str], Any]) -> Any:
    """A positive scalar of the current model, from what the user gave for it.

    None gives `default(name)`, a number is checked, and a tensor goes through `learned`.
    """
    if value is None:
        return default(name)
    return learned(name, value) if isinstance(value, pt.TensorVariable) else positive(name, value)


def learned(name: str, value: Any, dims: str | None = None) -> Any:
    """Make an unnamed distribution, as from `pm.Gamma.dist`, a variable of the current model.

    A constant, or an expression of the model's own variables, is kept as it is.
    """
    model = pm.modelcontext(None)
    foreign = [
        each
        for each in ancestors([value], blockers=model.basic_RVs)
        if each.owner and isinstance(each.owner.op, RNGConsumerOp) and each not in model.basic_RVs
    ]
    if not foreign:
        return value
    if value not in foreign or value.name or value.ndim:
        raise ValueError(f"A prior for {name} must be a scalar .dist(), as pm.Gamma.dist(1, 1) is.")
    size = (model.dim_lengths[dims],) if dims else ()
    return model.register_rv(change_dist_size(value, size), name, dims=dims)


def draw_log_gammas(rng: np.random.Generator, shapes: np.ndarray) -> np.ndarray:
    """Logarithms of Gamma draws. Gamma(a) is Gamma(a + 1) U^(1/a), which cannot underflow."""
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(len(shapes)) / shapes
