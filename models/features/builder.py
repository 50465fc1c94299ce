"""The ready-made linear-Gaussian feature model."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ..core import learned
from ..data.redundancy import Relation, find_relation, fine_spread
from ..data.table import Table, read_table
from ..hyperpriors import LearnedGamma
from ..memory import require_memory
from ..options import one_of, whole_number
from . import buffet
from .likelihood import LinearGaussian, Loadings, Scale
from .priors import BetaBernoulli, FeatureSticks, IndianBuffet, StickBreaking

DEFAULT_SLOTS = 32


@runtime_checkable
class FeaturePrior(Protocol):
    """What `latent_features` asks of a `prior`."""

    def declare(self, alpha: Any) -> Variable:
        """Add the feature matrix "z", with dims ("row", "slot"), to the current model."""


@dataclass(frozen=True)
class IBP:
    """The exact buffet process as a `prior`, with the parameters of `IndianBuffet`.

    Each is a number, or a PyMC `.dist()` to learn it.

    Examples
    --------
    >>> model = latent_features([[1.0, 2.0], [2.0, 5.0]], prior=IBP(concentration=3, discount=0.2))
    """

    concentration: Any = 1.0
    discount: Any = 0.0

    def __post_init__(self) -> None:
        if not any(isinstance(each, Variable) for each in vars(self).values()):
            buffet.new_dish_rates(1, 1.0, self.concentration, self.discount)

    def declare(self, alpha: Any) -> Variable:
        shape = {
            name: learned(name, value) if isinstance(value, Variable) else value
            for name, value in vars(self).items()
        }
        return IndianBuffet("z", alpha, **shape, dims=("row", "slot"))


class _Finite:
    def declare(self, alpha: Any) -> Variable:
        return BetaBernoulli("z", alpha, dims=("row", "slot"))


class _Sticks:
    def declare(self, alpha: Any) -> Variable:
        sticks = FeatureSticks("log_frequency", alpha, dims="slot")
        return StickBreaking("z", sticks, dims=("row", "slot"))


_PRIORS: dict[str, FeaturePrior] = {
    "ibp": IBP(),
    "beta-bernoulli": _Finite(),
    "stick-breaking": _Sticks(),
}


def latent_features(
    table: Any,
    *,
    prior: str | FeaturePrior = "ibp",
    max_features: int | None = None,
    offset: bool = True,
    noise: str = "per-column",
    alpha: Any = None,
    noise_sd: Any = None,
    loading_sd: Any = None,
) -> pm.Model:
    """A PyMC model in which each row is an offset, plus the loadings of its features, plus noise.

    `offset=False, noise="shared"` is the model of Griffiths & Ghahramani on the data as given.

    Parameters
    ----------
    table : array or frame
        One row an observation. NaN means missing.
    prior : {"ibp", "beta-bernoulli", "stick-breaking"} or IBP
        The exact buffet process, or one of its truncations.
    max_features : int, default 32
        The size of a truncation. For the exact process it is storage only.
    offset : bool
        Whether rows with no features have a learned mean, rather than zero.
    noise : {"per-column", "shared"}
        With "per-column" and an offset, no result depends on the columns' units or origins.
    alpha, noise_sd, loading_sd : optional
        Each is learned by default. A number fixes it, and a PyMC `.dist()` is its prior. The two
        scales are in the data's units, and may be given for each column. By default the loadings'
        scale is a learned multiple of the noise's: `loading_sd="per-feature"`, or "shared" when
        the noise is.

    Returns
    -------
    pymc.Model
        With variables `z` (row, slot), `loadings` (slot, column), `offset`, and the learned ones
        of `alpha`, `noise_sd`, `loading_ratio` and `offset_ratio`.

    Examples
    --------
    >>> model = latent_features([[1.0, 2.0], [1.5, 7.0], [0.5, 3.0]], alpha=1)
    >>> [rv.name for rv in model.free_RVs]
    ['z', 'noise_sd', 'loading_ratio', 'loadings', 'offset_ratio', 'offset']
    """
    table = read_table(table)
    if not isinstance(prior, FeaturePrior):
        prior = _PRIORS[one_of("prior", prior, _PRIORS)]
    shared = one_of("noise", noise, ["per-column", "shared"]) == "shared"
    if not isinstance(offset, bool | np.bool_):
        raise ValueError(f"offset must be True or False, but is {offset!r}.")
    slots = DEFAULT_SLOTS if max_features is None else whole_number("max_features", max_features)
    rows, width = table.values.shape
    size = 4 * rows * slots + 8 * slots * (slots + 4 * width) + 24 * rows * width
    require_memory(size, f"A model of {rows:,} rows and {slots:,} features", "Lower max_features.")
    if loading_sd is None:
        loading_sd = "shared" if shared else "per-feature"

    relation = Relation.identity(width) if shared else find_relation(table)
    kept = relation.kept
    values = table.values if len(kept) == width else table.values[:, kept]
    coords: dict[str, Any] = {"slot": range(slots), "measure": [table.names[d] for d in kept]}
    with pm.Model(coords=coords, model=None) as model:
        model.add_coord("row", length=rows)
        mass = LearnedGamma("alpha", 1, 1) if alpha is None else _given("alpha", alpha)
        z = prior.declare(mass)

        lower, upper = (bound[kept] for bound in _noise_bounds(table, offset))
        if noise_sd is None:
            bounds = (lower.min(), upper.max()) if shared else (lower, upper)
            sigma = Scale("noise_sd", *bounds, dims=None if shared else "measure")
        else:
            sigma = _given("noise_sd", noise_sd, None if shared else relation)
            lower = getattr(sigma, 'data', lower)

        # Features are expected to be 8 noise units long or more. Else noise would show features.
        ratios = (8 / math.sqrt(len(kept)), np.clip(10 * np.max(upper / lower), 1e6, 1e30), 1.0)
        if not isinstance(loading_sd, str):
            spread = _given("loading_sd", loading_sd, relation, scalar=True)
        elif one_of("loading_sd", loading_sd, ["per-feature", "shared"]) == "shared":
            spread = Scale("loading_ratio", *ratios) * sigma
        else:
            spread = Scale("loading_ratio", *ratios, dims="slot")[:, None] * sigma
        loadings = Loadings("loadings", sigma=spread, dims=("slot", "measure"))

        mean: Any = 0.0
        if offset:
            spread = Scale("offset_ratio", *ratios) * sigma
            mean = Loadings("offset", table.center[kept], spread, dims="measure")
        x = LinearGaussian(
            "x", z, loadings, sigma, mean, observed=pt.constant(values), dims=("row", "measure")
        )
    x.tag.source = table, relation
    return model


def _noise_bounds(table: Table, offset: bool) -> tuple[np.ndarray, np.ndarray]:
    """From 0.4 of a column's finest step, or a thousandth of its spread, up to all of its range.

    Below that step over √2π, features would gain by fitting rounded or tied values exactly.
    """
    lower, upper = np.empty((2, len(table.unit)))
    for d, column in enumerate(table.values.T):
        distinct = np.unique(column[~np.isnan(column)])
        lower[d] = 1e-3 * fine_spread(distinct, table.unit[d])
        if len(distinct) > 1:
            lower[d] = max(lower[d], np.diff(distinct).min() / math.sqrt(2 * math.pi))
        upper[d] = np.ptp(distinct if offset else np.r_[distinct, 0])
    return lower, np.maximum(upper, 10 * lower)


def _given(name: str, value: Any, relation: Relation | None = None, scalar: bool = False) -> Any:
    """An option that the user set. With a `relation`, it may differ between columns."""
    if isinstance(value, Variable):
        return learned(name, value, "measure" if relation and not scalar else None)
    array = np.asarray(value)
    shapes = [(), (len(relation.kept) + len(relation.derived),)] if relation else [()]
    numeric = array.dtype.kind in "iuf" and array.shape in shapes
    if not (numeric and np.all((array > 0) & np.isfinite(array))):
        each = ", one for each column," if relation else ""
        raise ValueError(
            f"{name} must be a positive number{each} or a PyMC .dist(), but is {value!r}."
        )
    return pt.constant((array[relation.kept] if relation and array.ndim else array).astype(float))
