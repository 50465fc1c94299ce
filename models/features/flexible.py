"""What a feature model needs on a real table: intensities, factors, and uneven rows and columns.

Each part is exactly zero when it is absent, so the plain model is one of the values that these
variables can take. Their densities are with respect to a point mass at that value, and a length
elsewhere. Only thali's step can sample them.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor.random.op import RandomVariable

from ..core import as_floats
from ..options import whole_number
from ..part import Part
from .likelihood import LinearGaussian, Loadings, Scale, scale_quantile

_CHANCE = 0.2  # before the data, that a table needs more than the plain model
_MOST_FACTORS = 48  # a draw's cost grows with the square of their number
_ROWS_A_FACTOR = 3  # with fewer, factors could pass through every row
_VARIES = 0.5  # the chance that a feature's strength varies among its holders
_STRENGTH_SD = 0.02, 0.5  # from too little to see, to where holders run into the other rows
_TAILS = 0.002, 0.5  # one over the degrees of freedom: from all but normal, to infinite variance
_COLUMN_SD = 1.5  # of a column's log scale, so that one in twenty is 20 times over or under
# A factor's loadings are about a blend of the features', with weights of this size. Without that,
# the prior would pay a wide table to move a feature into any factor that resembles it.
BLEND_SD = 0.25
_MOST_RATIO = 1e4  # a factor's loadings, over the noise: past the least noise that is allowed


class Amount(NamedTuple):
    """A prior: with probability `chance` a `Scale` with these parameters, and otherwise zero."""

    chance: Any
    lower: float
    upper: float
    tail: float = 0.0

    def draw(self, rng: np.random.Generator, size: Any = None) -> np.ndarray:
        return scale_quantile(rng.random(size), *self[1:]) * (rng.random(size) < self.chance)


@dataclass(frozen=True)
class Flexibility(Part):
    """The prior of the flexible parts.

    Attributes
    ----------
    intensity : float or None
        The standard deviation of a held feature's strength, or None if each has its own to learn.
    factors : int or None
        Their number, or None if it is learned, up to `slots`.
    least_ratio : float
        Of a factor's loadings to the noise.
    column_sd : float
        The prior standard deviation of each column's log scale.
    """

    intensity: float | None
    factors: int | None
    slots: int
    least_ratio: float
    column_sd: float

    @classmethod
    def of(
        cls, intensity: Any, factors: Any, shape: tuple[int, int], scaled: bool = True
    ) -> "Flexibility | None":
        """From the two options, for a table of latent cells. None if both are off.

        The columns are not `scaled` if the user has given the loadings' scale.
        """
        (rows, columns), flags = shape, bool | np.bool_
        if isinstance(intensity, flags):
            intensity = None if intensity else 0.0
        elif not (isinstance(intensity, int | float | np.number) and 0 <= intensity <= 1):
            raise ValueError(
                "intensity must be True, False, or the standard deviation of a held feature's "
                f"strength, from 0 to 1, but is {intensity!r}."
            )
        if isinstance(factors, flags) and factors:
            # Past Ledermann's bound, factors and noise have more parameters than a covariance.
            identified = int(columns + 0.5 - math.sqrt(2 * columns + 0.25))
            factors, slots = None, min(_MOST_FACTORS, rows // _ROWS_A_FACTOR, identified)
        elif isinstance(factors, flags):
            factors = slots = 0
        elif (slots := whole_number("factors", factors, 0)) >= max(min(shape), 1) and slots:
            raise ValueError(
                f"factors={slots} needs more rows and columns than that, and the model has "
                f"{rows:,} and {columns:,}. Ask for fewer, or leave their number to be learned."
            )
        if intensity == 0 and factors == 0:
            return None
        return cls(intensity, factors, slots, columns**-0.5, _COLUMN_SD * scaled)

    @property
    def roles(self) -> list[str]:
        """The names of the variables that `declare` makes."""
        factors = ["factor_ratio", "blends", "factor_loadings", "factor_scores"] * bool(self.slots)
        return ["tails", "row_weights", "log_column_scale", "intensity", "deviations", *factors]

    @property
    def tails(self) -> Amount:
        """One over the degrees of freedom of the rows' weights. Zero is the plain model."""
        return Amount(1.0 if self.intensity or self.factors else _CHANCE, *_TAILS)

    @property
    def strength_sd(self) -> Amount:
        return Amount(_VARIES * (self.intensity is None), *_STRENGTH_SD)

    @property
    def factor_ratio(self) -> Amount:
        """If their number is learned, about one factor is expected, and each more costs more."""
        chance = 1.0 if self.factors else 1 / (self.slots + 1)
        return Amount(chance, self.least_ratio, _MOST_RATIO, 1.0)

    @property
    def fixed_intensity(self) -> float:
        """What is added to each feature's learned amount. One of the two is zero."""
        return float(self.intensity or 0)

    def declare(
        self, z: Any, ratio: Any, unit: Any, shape: tuple[int, int, int]
    ) -> tuple[Any, Any, Any]:
        """Add the parts to the current model, for Z and a `shape` of rows, slots and columns.

        In the plain model the loadings' scale is `ratio`, if there is one, times `unit`. Returns
        the loadings, what the parts add to the mean, and what multiplies each row's noise.
        """
        rows, slots, columns = shape

        def add(op: type, role: str, size: dict[str, int], *given: Any) -> Any:
            model = pm.modelcontext(None)
            rng, lengths = pt.random.shared_rng(seed=None), tuple(size.values())
            given = tuple(map(as_floats, given))
            rv = op(role, self)(*given, size=lengths, rng=rng, return_next_rng=True)[1]
            for dim, length in size.items():
                if dim not in model.dim_lengths:
                    model.add_coord(dim, length=length)
            return model.register_rv(rv, role, dims=tuple(size) or None)

        tails = add(AmountRV, "tails", {}, *self.tails)
        on = as_floats(tails > 0)
        row, by_slot, measure = {"row": rows}, {"slot": slots}, {"measure": columns}
        weights = add(RowWeightsRV, "row_weights", row, tails)[:, None]
        scale = pt.exp(add(NormalOrZeroRV, "log_column_scale", measure, 0.0, on * self.column_sd))
        chance, *rest = self.strength_sd
        sd = add(AmountRV, "intensity", by_slot, on * chance, *rest) + self.fixed_intensity
        deviations = add(NormalOrZeroRV, "deviations", row | by_slot, 0.0, z * sd)
        spread, dims = (1.0 if ratio is None else ratio) * unit * scale, ("slot", "measure")
        loadings = Loadings("loadings", sigma=spread, dims=dims)
        mean = pt.dot(deviations, loadings)
        if self.slots:
            (chance, *rest), each = self.factor_ratio, {"factor_slot": self.slots}
            own = add(AmountRV, "factor_ratio", each, on * chance, *rest)[:, None]
            sd = BLEND_SD * as_floats(own > 0) * pt.any(z, axis=0)
            center = pt.dot(add(NormalOrZeroRV, "blends", each | by_slot, 0.0, sd), loadings)
            factors = add(
                NormalOrZeroRV, "factor_loadings", each | measure, center, own * unit * scale
            )
            sd = (own > 0).T * weights**-0.5
            mean += pt.dot(add(NormalOrZeroRV, "factor_scores", row | each, 0.0, sd), factors)
        return loadings, mean, weights**-0.5


def flexible_gaussian(
    name: str,
    z: Any,
    loading_sd: Any,
    sigma: Any,
    mu: Any = 0.0,
    *,
    observed: Any,
    intensity: bool | float = True,
    factors: bool | int = True,
) -> Any:
    """`LinearGaussian` with varying intensity and factors, in a model of your own.

    It also declares `loadings`, and the other variables of the flexible model.

    Parameters
    ----------
    z : variable (rows, slots)
        From `IndianBuffet`, `BetaBernoulli` or `StickBreaking`.
    loading_sd, sigma : tensor_like
        The scales of the loadings and of the noise: one, or one a column.
    mu : tensor_like, default 0
        The rest of the mean.
    observed : array (rows, columns)
        NaN means missing.
    intensity, factors
        As in `latent_features`.

    Examples
    --------
    >>> import thali
    >>> with pm.Model() as model:
    ...     z = thali.IndianBuffet("z", 1.0, shape=(9, 8))
    ...     x = flexible_gaussian("x", z, 3.0, 1.0, observed=np.eye(9))
    >>> "factor_loadings" in model.named_vars
    True
    """
    unit, (rows, slots) = as_floats(loading_sd), z.shape.eval(mode="FAST_COMPILE").tolist()
    if np.ndim(observed) != 2 or len(observed) != rows or unit.ndim > 1:
        raise ValueError(
            "observed must be a table with a row for each of z, and loading_sd one scale or one "
            "a column."
        )
    if not (prior := Flexibility.of(intensity, factors, np.shape(observed))):  # type: ignore[arg-type]
        raise ValueError("With neither intensity nor factors, use LinearGaussian.")
    loadings, added, row_scale = prior.declare(z, None, unit, (rows, slots, np.shape(observed)[1]))
    return LinearGaussian(name, z, loadings, sigma * row_scale, mu + added, observed=observed)


class FlexibleRV(RandomVariable):
    """A variable that `Flexibility.declare` made. It carries its `role` and that `prior`."""

    __props__ = (*RandomVariable.__props__, "role", "prior_of_parts")  # type: ignore[assignment]
    dtype = "float64"
    needs_own_step = True

    def __init__(self, role: str, prior_of_parts: Flexibility, **options: Any) -> None:
        super().__init__(**options)
        self.role, self.prior_of_parts = role, prior_of_parts

    @staticmethod
    def logp(value: Any, *parameters: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def start(*parameters: Any) -> Any:
        return 0.0


def _or_point(spread: Any, logp: Any, at_point: Any) -> Any:
    return pt.switch(spread > 0, logp, pt.switch(at_point, 0.0, -np.inf))


class AmountRV(FlexibleRV):
    name = "thali_amount"
    signature = "(),(),(),()->()"
    _print_name = ("Amount", r"\operatorname{Amount}")

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        return Amount(*arguments[:4]).draw(rng, arguments[4])

    @staticmethod
    def logp(value: Any, *parameters: Any) -> Any:
        chance, *scale = parameters
        some = pt.log(chance) + Scale.logp(pt.switch(value > 0, value, scale[0]), *scale)
        return pt.switch(value > 0, some, pt.switch(value < 0, -np.inf, pt.log1p(-chance)))

    @staticmethod
    def start(*parameters: Any) -> Any:
        return pt.switch(parameters[0] < 1, 0.0, 2 * parameters[1])


class NormalOrZeroRV(FlexibleRV):
    name = "thali_normal_or_zero"
    signature = "(),()->()"
    _print_name = ("NormalOrZero", r"\operatorname{NormalOrZero}")

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        return rng.normal(*arguments)

    @staticmethod
    def logp(value: Any, *parameters: Any) -> Any:
        mu, sd = parameters
        return _or_point(sd, pm.Normal.logp(value, mu, pt.switch(sd > 0, sd, 1)), pt.eq(value, 0))


class RowWeightsRV(FlexibleRV):
    """Gamma with mean 1 and variance 2 x tails, which makes a row's noise Student's t."""

    name = "thali_row_weights"
    signature = "()->()"
    _print_name = ("RowWeights", r"\operatorname{RowWeights}")

    def rng_fn(self, rng: np.random.Generator, tails: Any, size: Any) -> np.ndarray:  # type: ignore[override]
        variance = np.where(tails > 0, 2 * tails, 1)
        return np.where(tails > 0, rng.gamma(1 / variance, variance, size), 1.0)

    @staticmethod
    def logp(value: Any, *parameters: Any) -> Any:
        (tails,) = parameters
        variance = pt.switch(tails > 0, 2 * tails, 1)
        return _or_point(tails, pm.Gamma.logp(value, 1 / variance, variance), pt.eq(value, 1))

    @staticmethod
    def start(*parameters: Any) -> Any:
        return 1.0


@_logprob.register(FlexibleRV)
def _flexible_logp(op: FlexibleRV, values: Any, rng: Any, size: Any, *given: Any, **_: Any) -> Any:
    return op.logp(*values, *given)


@_support_point.register(FlexibleRV)
def _flexible_start(op: FlexibleRV, rv: Any, rng: Any, size: Any, *given: Any) -> Any:
    return pt.zeros(rv.shape) + op.start(*given)
