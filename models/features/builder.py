"""The ready-made linear-Gaussian feature model."""

import math
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ..data.redundancy import Relation, find_relation, fine_spread
from ..data.table import Table, read_table
from ..memory import require_memory
from ..options import one_of, whole_number
from ..spec import Gamma
from .laws import LAWS, FeatureMatrix, FeaturePrior
from .spec import FeatureSpec, ScalePrior, Spread

DEFAULT_SLOTS = 32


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
    table, options = read_table(table), (offset, noise, alpha, noise_sd, loading_sd)
    return feature_spec(table, prior, max_features, *options).build(table)


def feature_spec(
    table: Any,
    prior: str | FeaturePrior = "ibp",
    max_features: int | None = None,
    offset: bool = True,
    noise: str = "per-column",
    alpha: Any = None,
    noise_sd: Any = None,
    loading_sd: Any = None,
    extremes: np.ndarray | None = None,
) -> FeatureSpec:
    """The Spec of `latent_features`. `extremes` are the whole table's, if this is a sample."""
    table = table if isinstance(table, Table) else read_table(table)
    if not isinstance(prior, FeaturePrior):
        prior = LAWS[one_of("prior", prior, LAWS)]()
    shared = one_of("noise", noise, ["per-column", "shared"]) == "shared"
    if not isinstance(offset, bool | np.bool_):
        raise ValueError(f"offset must be True or False, but is {offset!r}.")
    slots = DEFAULT_SLOTS if max_features is None else whole_number("max_features", max_features)
    rows, width = table.values.shape
    size = 4 * rows * slots + 8 * slots * (slots + 4 * width) + 24 * rows * width
    require_memory(size, f"A model of {rows:,} rows and {slots:,} features", "Lower max_features.")

    relation = Relation.identity(width) if shared else find_relation(table)
    kept, one_noise = relation.kept, shared
    lower, upper = _noise_bounds(table, offset, extremes)[:, kept]
    if noise_sd is None:
        bounds = (lower.min(), upper.max()) if shared else (lower, upper)
        sigma = Spread(scale=ScalePrior(*bounds, 0.0, np.shape(bounds[0])))
    else:
        sigma = Spread(_given("noise_sd", noise_sd, None if shared else relation))
        if not isinstance(sigma.base, Variable):
            lower, one_noise = np.fmax(sigma.base, 1e-30 * upper), not sigma.base.ndim

    def multiple(*shape: int) -> Spread:
        """Features are expected to be 8 noise units long or more, or noise would show features.

        They can be ten times as long as any column's range, in units of its least noise.
        """
        ratios = 8 / math.sqrt(len(kept)), max(10 * np.max(upper / lower), 1e6)
        shares = ("noise_sd",) if sigma.scale else ()
        return Spread(sigma.base, ScalePrior(*ratios, 1.0, shape), shares)

    if loading_sd is None:
        loading_sd = "shared" if shared else "per-feature"
    if not isinstance(loading_sd, str):
        loadings = Spread(_given("loading_sd", loading_sd, relation))
    elif one_of("loading_sd", loading_sd, ["per-feature", "shared"]) == "shared":
        loadings = multiple()
    else:
        loadings = multiple(slots)
    mass = Gamma(1.0, 1.0) if alpha is None else _given("alpha", alpha)
    x = table.values if len(kept) == width else table.values[:, kept]
    spread, center = (multiple(), table.center[kept]) if offset else (None, 0.0)
    z = FeatureMatrix(prior, mass, rows, slots)
    return FeatureSpec(x, relation, z, sigma, loadings, spread, center, 0.0, one_noise)


def _noise_bounds(table: Table, offset: bool, extremes: np.ndarray | None) -> np.ndarray:
    """From 0.4 of a column's finest step, or a thousandth of its spread, up to all of its range.

    Below that step over √2π, features would gain by fitting rounded or tied values exactly.
    """
    lower, upper = np.empty((2, len(table.unit)))
    for d, column in enumerate(table.values.T):
        distinct = np.unique(column[~np.isnan(column)])
        step = np.diff(distinct).min() if len(distinct) > 1 else 0.0
        lower[d] = max(1e-3 * fine_spread(distinct, table.unit[d]), step / math.sqrt(2 * math.pi))
        ends = np.r_[distinct if extremes is None else extremes[:, d], distinct[0] * offset]
        upper[d] = np.nanmax(ends) - np.nanmin(ends)
    return np.array([lower, np.maximum(upper, 10 * lower)])


def _given(name: str, value: Any, relation: Relation | None = None) -> Any:
    """An option that the user set. With a `relation`, it may differ between columns."""
    if isinstance(value, Variable):
        return value
    array = np.asarray(value)
    shapes = [(), (len(relation.kept) + len(relation.derived),)] if relation else [()]
    numeric = array.dtype.kind in "iuf" and array.shape in shapes
    if not (numeric and np.all((array > 0) & np.isfinite(array))):
        each = ", one for each column," if relation else ""
        raise ValueError(
            f"{name} must be a positive number{each} or a PyMC .dist(), but is {value!r}."
        )
    return (array[relation.kept] if relation and array.ndim else array).astype(float)
