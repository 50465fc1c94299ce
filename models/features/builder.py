"""The ready-made linear-Gaussian feature model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import scipy
from pytensor.graph.basic import Variable

from ..data.design import Design
from ..data.reading import read_table
from ..data.redundancy import fine_spread
from ..data.roles import Roles
from ..data.table import Table
from ..memory import require_memory
from ..options import one_of, whole_number
from ..spec import Gamma
from .flexible import Flexibility
from .laws import LAWS, FeatureMatrix, FeaturePrior
from .links import Counted, Link, Links, Measured, Ordered
from .spec import FeatureSpec, RegressionTerm, ScalePrior, Spread

DEFAULT_SLOTS = 32
_PROBIT_NOISE = (
    1.0,
    1 + 1e-9,
)  # the data cannot tell it from the loadings' scale, so it is held at 1
_BY_CHANCE = 1e-6  # that independent columns are taken for principal components
_MOST_COMPONENTS = 1000  # past which the test would cost more than a draw's search
_FAR = 10.0  # in spreads of a column
_MOST_PROBIT_RATIO = 10.0  # at which nearly every flag is certain, so the data cannot bound it
# A coefficient's prior standard deviation, in spreads of its column for one of its predictor.
_COEFFICIENT_SD = 2.5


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
    intensity: bool | float = False,
    factors: bool | int = False,
    columns: Any = None,
    resolution: Any = None,
    predictors: Any = None,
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
    intensity : bool or float
        Whether a held feature's strength varies from row to row, by an amount that is learned and
        may be none. A number fixes its standard deviation.
    factors : bool or int
        Whether there are continuous factors, whose number is learned and may be none. A number
        fixes it. `fit_features` has both on by default. Here they are off, because `pm.sample`
        would store every row's scores at every draw.
    columns : mapping, optional
        From a column's name to "continuous", "count", "ordinal", "category" or "ignore". By
        default the kind comes from the dtype and the values.
    resolution : float, sequence or mapping, optional
        The step to which each column was rounded. 0 takes its values as exact.
    predictors : name or list of names, optional
        Columns of numbers or labels, with no gaps, that the others' means are regressed on.

    Returns
    -------
    pymc.Model
        With variables `z` (row, slot), `loadings` (slot, column), `offset`, and the learned ones
        of `alpha`, `noise_sd`, `loading_ratio`, `offset_ratio` and `link_shape`. `intensity` and
        `factors` add those of the flexible model, and `predictors` add `coefficients`.

    Examples
    --------
    >>> model = latent_features([[1.0, 2.0], [1.5, 7.0], [0.5, 3.0]], alpha=1)
    >>> [rv.name for rv in model.free_RVs]
    ['z', 'noise_sd', 'loading_ratio', 'loadings', 'offset_ratio', 'offset']
    """
    require_kinds(columns)
    roles = Roles(predictors=predictors)
    given, table = table, read_table(table, None, columns, resolution, roles)
    if alike := for_shared_noise(table, noise, columns):
        table = read_table(given, None, alike, resolution, roles)
    options = offset, noise, alpha, noise_sd, loading_sd, None, intensity, factors
    return feature_spec(table, prior, max_features, *options).build(table)


def require_kinds(columns: Any) -> None:
    """Refuse a family in the option `columns`, which only a mixture can use."""
    for name, kind in columns.items() if isinstance(columns, Mapping) else ():
        if not isinstance(kind, str | None):
            raise ValueError(
                f"Column {name!r} cannot have a family in a feature model. Name its kind."
            )


def for_shared_noise(table: Table, noise: str, columns: Any) -> dict[Any, Any] | None:
    """The option `columns` to read a table by again, if one noise is to serve several kinds.

    That says that its numbers are on one scale, as pixels are, so they are all measurements.
    """
    kinds = {table.columns[j]: table.schema[j] for j in table.modelled}
    families = {each.kind.replace("ordinal", "category") for each in kinds.values()}
    if noise != "shared" or len(families) == 1:
        return None
    discrete = [name for name, x in kinds.items() if x.kind != "continuous" and not x.levels]
    return dict.fromkeys(discrete, "continuous") | dict(columns or {})


def are_components(table: Table) -> bool:
    """Whether the columns are far less correlated than chance allows, as principal components are.

    Those share a unit, and their sizes are all that is left to show which directions matter.
    """
    rows, columns = len(table.values), len(table.modelled)
    if not 1 < columns <= min(rows, _MOST_COMPONENTS) or Links.of(table):
        return False
    # Wild cells would make any columns look uncorrelated, unless each counted for little.
    x = np.nan_to_num((table.values - table.center) / table.unit)[:, table.modelled]
    x = x.clip(-_FAR, _FAR)
    x -= x.mean(axis=0)
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    squares = rows * np.sum(np.triu(x.T @ x, 1) ** 2)
    return bool(scipy.special.chdtr(columns * (columns - 1) / 2, squares) < _BY_CHANCE)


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
    intensity: bool | float = False,
    factors: bool | int = False,
) -> FeatureSpec:
    """The Spec of `latent_features`. `extremes` are the whole table's, if this is a sample."""
    table = table if isinstance(table, Table) else read_table(table)
    if not isinstance(prior, FeaturePrior):
        prior = LAWS[one_of("prior", prior, LAWS)]()
    shared = one_of("noise", noise, ["per-column", "shared"]) == "shared"
    if not isinstance(offset, bool | np.bool_):
        raise ValueError(f"offset must be True or False, but is {offset!r}.")
    slots = DEFAULT_SLOTS if max_features is None else whole_number("max_features", max_features)
    links, kept = Links.of(table), table.modelled
    each = links.by_column if links else [Measured(j) for j in kept]
    rows, width, sources = len(table.values), len(each), [link.source for link in each]
    size = 4 * rows * slots + 8 * slots * (slots + 4 * width) + (96 if links else 24) * rows * width
    remedy = "Lower max_features" + ", or leave out columns of many levels" * (width > len(kept))
    require_memory(size, f"A model of {rows:,} rows and {slots:,} features", f"{remedy}.")

    probit = np.array([isinstance(link, Ordered) for link in each])
    measured = np.array([isinstance(link, Measured) for link in each])
    if shared and 0 < max(probit.sum(), measured.sum()) < width:
        raise ValueError(
            'noise="shared" cannot go with a mix of measurements, counts and levels, '
            "whose scales differ. Leave it out, or give them one kind with columns=."
        )
    if probit.any() and isinstance(noise_sd, Variable):
        raise ValueError(
            "A .dist() for noise_sd cannot go with categories or ratings, whose noise is 1. Give "
            "numbers, or leave it to be learned."
        )
    one_noise = shared
    lower, upper = np.transpose([_noise_bounds(table, link, offset, extremes) for link in each])
    if noise_sd is None:
        bounds = (lower.min(), upper.max()) if shared else (lower, upper)
        sigma = Spread(scale=ScalePrior(*bounds, 0.0, np.shape(bounds[0])))
    else:
        given = _given("noise_sd", noise_sd, None if shared else (table, sources))
        sigma = Spread(np.where(probit, 1.0, given) if probit.any() else given)
        if not isinstance(sigma.base, Variable):
            lower, one_noise = np.fmax(sigma.base, 1e-30 * upper), not sigma.base.ndim

    def multiple(*shape: int) -> Spread:
        """Features are expected to be 8 noise units long or more, or noise would show features.

        They can be ten times as long as any column's range, in units of its least noise.
        """
        most = _MOST_PROBIT_RATIO if probit.all() else max(10 * np.max(upper / lower), 1e6)
        ratios = 8 / math.sqrt(len(kept)), most
        shares = ("noise_sd",) if sigma.scale else ()
        return Spread(sigma.base, ScalePrior(*ratios, 1.0, shape), shares)

    if loading_sd is None:
        loading_sd = "shared" if shared else "per-feature"
    if not isinstance(loading_sd, str):
        loadings = Spread(_given("loading_sd", loading_sd, (table, sources)))
    elif one_of("loading_sd", loading_sd, ["per-feature", "shared"]) == "shared":
        loadings = multiple()
    else:
        loadings = multiple(slots)
    mass = Gamma(1.0, 1.0) if alpha is None else _given("alpha", alpha)
    x = modelled_cells(table.values, kept, links)
    spread, center = (multiple(), table.center[sources] * measured) if offset else (None, 0.0)
    z = FeatureMatrix(prior, mass, rows, slots)
    flexible = Flexibility.of(intensity, factors, (rows, width), isinstance(loading_sd, str))
    regression = None
    if design := design_of(table, offset):
        # A latent cell of a flag, a rating or a count has a spread of about 1.
        units = np.hypot(table.unit, table.center * (not offset))[sources]
        spreads = np.outer(np.reciprocal(design.units), np.where(measured, units, 1.0))
        regression = RegressionTerm(design.matrix(table.values), _COEFFICIENT_SD * spreads)
    parts = sigma, loadings, spread, center, 0.0, one_noise, flexible, regression
    return FeatureSpec(x, links, z, *parts)


def design_of(table: Table, offset: bool) -> Design:
    """The table's predictors. They are taken about their means only if there is an offset."""
    design = Design.of(table, "predictors")
    return design if offset else replace(design, centers=(0.0,) * len(design))


def modelled_cells(values: np.ndarray, kept: np.ndarray, links: Links | None) -> np.ndarray:
    """A Spec's `x`, from whole rows of a table whose modelled columns are `kept`."""
    if links:
        return links.encode(values)
    return values if len(kept) == values.shape[1] else values.take(kept, axis=1)


def _noise_bounds(
    table: Table, link: Link, offset: bool, extremes: np.ndarray | None
) -> tuple[float, float]:
    """From 0.4 of a column's finest step, or a thousandth of its spread, up to all of its range.

    Below that step over √2π, features would gain by fitting tied values exactly. Intervals give no
    such gain, so their noise may be less, and may exceed the range that censoring leaves.
    """
    if isinstance(link, Counted):
        return max(0.1 / (link.median + 1), 1e-3), 10 + link.largest / (link.median + 1)
    if not isinstance(link, Measured):
        return _PROBIT_NOISE
    d, without_spike = link.source, table.schema[link.source].without_spike
    column = without_spike(table.values[:, d])
    distinct = np.unique(column[~np.isnan(column)])
    step = link.step / 4 or (np.diff(distinct).min() if len(distinct) > 1 else 0.0)
    lower = max(1e-3 * fine_spread(distinct, table.unit[d]), step / math.sqrt(2 * math.pi))
    ends = np.r_[distinct, [] if extremes is None else without_spike(extremes[:, d])]
    ends = np.r_[ends, distinct[0] * offset]
    return lower, max((np.nanmax(ends) - np.nanmin(ends)) * (1 if link.exact else 10), 10 * lower)


def _given(name: str, value: Any, columns: tuple[Table, list[int]] | None = None) -> Any:
    """An option that the user set. It may differ between `columns`: a table, and those to take."""
    if isinstance(value, Variable):
        return value
    array = np.asarray(value)
    shapes = [(), (len(columns[0].columns),)] if columns else [()]
    numeric = array.dtype.kind in "iuf" and array.shape in shapes
    if not (numeric and np.all((array > 0) & np.isfinite(array))):
        each = ", one for each column," if columns else ""
        raise ValueError(
            f"{name} must be a positive number{each} or a PyMC .dist(), but is {value!r}."
        )
    return (array[columns[1]] if columns and array.ndim else array).astype(float)
