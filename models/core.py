"""What thali's distributions and builders have in common."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp

# Forward draws are NumPy calls on whole arrays, so running them uncompiled costs nothing.
warnings.filterwarnings("ignore", message="Numba will use object mode to run thali_")


class CoreRV(RandomVariable):
    """A random variable defined by one unbatched `draw`. Its name starts with "thali_".

    A subclass adds to `__props__` the settings that tell its instances apart.
    """

    dtype = "floatX"

    def __init__(self, **properties: Any) -> None:
        for name in set(properties) - set(RandomVariable.__props__):
            setattr(self, name, properties.pop(name))
        super().__init__(**properties)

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
        return draws.reshape(*size, *draws.shape[1:])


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

    None gives `default(name)`; an unnamed distribution, as from `pm.Gamma.dist`, becomes a variable
    of the model; a number or one of the model's own tensors is kept.
    """
    if value is None:
        return default(name)
    if not isinstance(value, pt.TensorVariable):
        return positive(name, value)
    model = pm.modelcontext(None)
    if value.owner and isinstance(value.owner.op, RNGConsumerOp) and value not in model.basic_RVs:
        return model.register_rv(change_dist_size(value, ()), name)
    return value


def positive(name: str, value: Any) -> float:
    """Check that an option is a positive, finite number."""
    if not isinstance(value, int | float | np.number) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, but is {value!r}.")
    return float(value)
