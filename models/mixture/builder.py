"""The ready-made mixture model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ..data.reading import read_table
from ..data.roles import MixtureRoles
from ..data.table import Table
from ..families.base import Family
from ..families.choice import choose_families
from ..families.gaussian.priors import ComponentPrior, as_prior
from ..families.measurements import Measurements
from ..families.product import tilt_of
from ..memory import require_memory
from ..options import one_of, whole_number
from ..spec import Gamma
from .finite import FiniteMixtures, FixedNumber
from .processes import DirichletProcess, PitmanYor
from .spec import MixtureSpec, Weighting
from .weights import WeightPrior

DEFAULT_SLOTS = 40

_WEIGHTS = {"mfm": FiniteMixtures(), "dp": DirichletProcess(), "pitman-yor": PitmanYor()}


def gaussian_mixture(
    table: Any,
    components: int | None = None,
    *,
    weights: str | WeightPrior | None = None,
    covariance: str = "auto",
    family: str = "normal",
    prior: str | ComponentPrior = "conjugate",
    columns: Mapping[Any, str | Family] | None = None,
    covariates: Any = None,
    groups: Any = None,
    known: Any = None,
    predictors: Any = None,
    errors: Any = None,
    sample_weight: Any = None,
    counts: Any = None,
    resolution: Any = None,
    max_components: int | None = None,
) -> pm.Model:
    """Build a PyMC model of a table as a mixture of Gaussians. `pm.sample` finds our step for it.

    Parameters
    ----------
    table : array or frame
        Rows x columns of numbers or labels; NaN is a missing cell. One dimension means one column.
    components : int, optional
        The number of components. By default it is inferred.
    weights : "mfm", "dp", "pitman-yor" or WeightPrior
        The prior on the weights. The default is a mixture of finite mixtures, or `FixedNumber`
        if `components` is given.
    covariance : str
        How columns vary together within a component. "auto" takes whichever the table supports of
        "full", "shared", "diagonal", "shared-diagonal" and, for wide tables, "factor". There is
        also "spherical".
    family : "normal" or "student-t"
    prior : "conjugate", "independent" or ComponentPrior
    columns : mapping, optional
        By name, what some columns are: "continuous", "count", "ordinal", "category", "ignore", or
        a `Family` of your own. By default their values tell. The three options above are for the
        continuous ones.
    covariates : name or list of names, optional
        Columns that the weights depend on, as in a multinomial logistic regression.
    groups : name or array, optional
        The column that names each row's group. Groups share the components, and each has weights
        of its own.
    known : name or array, optional
        The column that names some rows' clusters, and is missing in the other rows.
    predictors : name or list of names, optional
        Columns that the continuous ones are regressed on, with slopes for each component.
    errors : mapping or array, optional
        From a column to the column of its errors' standard deviations, or to one for all rows. Or
        an array of them, rows x columns; or of covariances, rows x columns x columns. The
        components then describe the true values.
    sample_weight : name or array, optional
        Survey weights. They are scaled to the effective number of rows, and each row's likelihood
        is raised to its own, which makes the result a pseudo-posterior.
    counts : array of whole numbers, optional
        How many times each row occurs.
    resolution : float, sequence or mapping, optional
        The step to which columns were recorded. By default it is found from their ties; 0 takes a
        column as continuous and exact.
    max_components : int, optional
        The most components that a draw can store, when their number is inferred.

    Returns
    -------
    pymc.Model
        With variables `weights`, `means`, `factors` (packed Cholesky factors of the covariances)
        and whichever parts of the prior are learned; the data are `x`. The structure "factor" has
        the variables of `LowRank` in place of `means` and `factors`.

    Examples
    --------
    >>> import numpy as np, thali
    >>> model = thali.gaussian_mixture(np.random.default_rng(0).normal(size=(50, 2)), components=2)
    >>> [rv.name for rv in model.free_RVs]
    ['weights', 'excess_dof', 'scale', 'factors', 'mean_precision', 'means']
    """
    roles = MixtureRoles(covariates, groups, known, predictors, errors, sample_weight)
    table = read_table(table, counts, columns, resolution, roles)
    prior_of_weights, slots = choose_weights(components, weights, max_components)
    spec = mixture_spec(table, columns, Measurements(family, covariance, as_prior(prior)))
    return with_weights(spec, prior_of_weights, slots).build(table)


def mixture_spec(table: Table, columns: Any, options: Measurements) -> MixtureSpec:
    """The Spec of a single component."""
    roles = tuple(dict.fromkeys(role for column in table.schema for role in column.roles))
    families = choose_families(table, columns, replace(options, roles=roles))
    if table.counts is None and table.masses is None:
        return MixtureSpec(families, np.ones(1), 1, table.values)
    kept = table.weights > 0
    values = table.values if kept.all() else table.values[kept]
    weighted = table.masses is not None
    return MixtureSpec(families, np.ones(1), 1, values, table.weights[kept], weighted=weighted)


def with_weights(spec: MixtureSpec, prior: WeightPrior, slots: int) -> MixtureSpec:
    """The same families, in that many slots."""
    require_memory(
        8 * (3 * spec.values.size + 4 * slots * sum(each.entries for each in spec.families)),
        f"A mixture of up to {slots} components over {spec.values.shape[1]} columns",
        remedy='Use covariance="factor", or fewer columns.',
    )
    tilt, weighting = tilt_of(spec.families), Weighting.of(prior, slots)
    role = tilt and ("covariates" if tilt.design else "groups")
    if prior.infinite and (role or spec.weighted):
        raise ValueError(
            f"{role or 'sample_weight'} cannot go with weights={type(prior).__name__}. Use the "
            "default, which also infers the number of clusters."
        )
    if role and any(isinstance(each, Gamma) for each in weighting.parameters):
        raise ValueError(f"{role} cannot go with a learned concentration. Give it a number.")
    if not prior.varies:
        spec = _with_known(spec, slots)
        if slots == 1 and role:
            raise ValueError(f"{role} change the weights, so components must be more than 1.")
        if slots == 1:
            return spec
    return replace(spec, weights=weighting, slots=slots)


def _with_known(spec: MixtureSpec, components: int) -> MixtureSpec:
    """Where each component is a cluster, the known clusters are the first components."""
    for family in spec.families:
        for j, kind in zip(family.columns, family.kinds, strict=False):
            if "known" in kind.roles:
                if len(kind.levels) > components:
                    raise ValueError(
                        f"known names {len(kind.levels)} clusters, but components is {components}."
                    )
                return replace(spec, labels=np.nan_to_num(spec.values[:, j], nan=-1.0))
    return spec


def choose_weights(components: Any, weights: Any, max_components: Any) -> tuple[WeightPrior, int]:
    """The prior on the weights and its number of slots, from the builder's options."""
    for name, value in {"components": components, "max_components": max_components}.items():
        if value is not None:
            whole_number(name, value)
    if weights is None or (weights == "mfm" and components is not None):
        weights = FiniteMixtures() if components is None else FixedNumber()
    prior = weights
    if not isinstance(prior, WeightPrior):
        prior = _WEIGHTS[one_of("weights", weights, _WEIGHTS)]
    if prior.varies == (components is not None):
        raise ValueError(
            f"{type(prior).__name__} infers the number of components: leave out components."
            if prior.varies
            else "FixedNumber needs the number of components: give components."
        )
    if components is not None:
        if max_components is not None and max_components < components:
            raise ValueError(f"components={components} exceeds max_components={max_components}.")
        return prior, int(components)
    if max_components is None:
        return prior, max(DEFAULT_SLOTS, 2 * prior.least_slots())
    # An infinite prior needs one more slot, for the weight of all the rest.
    return prior, int(max_components) + prior.infinite
