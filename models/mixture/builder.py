"""The ready-made mixture model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ..data.resolution import resolve
from ..data.table import Table, read_table
from ..families.base import Family
from ..families.gaussian.priors import ComponentPrior, measurements
from ..memory import require_memory
from ..options import one_of, whole_number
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
    covariance: str = "full",
    family: str = "normal",
    prior: str | ComponentPrior = "conjugate",
    columns: Mapping[Any, Family] | None = None,
    counts: Any = None,
    resolution: Any = None,
    max_components: int | None = None,
) -> pm.Model:
    """Build a PyMC model of a table as a mixture of Gaussians. `pm.sample` finds our step for it.

    Parameters
    ----------
    table : array or frame
        Rows x columns of numbers; NaN is a missing cell. One dimension means one column.
    components : int, optional
        The number of components. By default it is inferred.
    weights : "mfm", "dp", "pitman-yor" or WeightPrior
        The prior on the weights. The default is a mixture of finite mixtures, or `FixedNumber`
        if `components` is given.
    covariance : "full", "shared", "diagonal" or "spherical"
    family : "normal" or "student-t"
    prior : "conjugate", "independent" or ComponentPrior
    columns : mapping, optional
        A `Family` of your own for some columns, by name. The options above are for the others.
    counts : array of whole numbers, optional
        How many times each row occurs.
    resolution : float, sequence or mapping, optional
        The step to which columns were recorded. By default it is found from their ties; 0 takes a
        column as exact.
    max_components : int, optional
        The most components that a draw can store, when their number is inferred.

    Returns
    -------
    pymc.Model
        With variables `weights`, `means`, `factors` (packed Cholesky factors of the covariances)
        and whichever parts of the prior are learned; the data are `x`.

    Examples
    --------
    >>> import numpy as np, thali
    >>> model = thali.gaussian_mixture(np.random.default_rng(0).normal(size=(50, 2)), components=2)
    >>> [rv.name for rv in model.free_RVs]
    ['weights', 'excess_dof', 'scale', 'factors', 'mean_precision', 'means']
    """
    table = read_table(table, counts)
    prior_of_weights, slots = choose_weights(components, weights, max_components)
    options = {"family": family, "covariance": covariance, "prior": prior}
    spec = mixture_spec(table, columns, resolution, options)
    return with_weights(spec, prior_of_weights, slots).build(table)


def mixture_spec(table: Table, columns: Any, resolution: Any, options: Any) -> MixtureSpec:
    """The Spec of a single component. `options` are those of the family of measurements."""
    chosen: dict[int, Family] = {}
    for name, family in (columns or {}).items():
        if not isinstance(family, Family):
            raise ValueError(f"columns[{name!r}] must be a Family, but is {family!r}.")
        chosen[int(table.positions([name])[0])] = family
    plain = np.setdiff1d(np.arange(len(table.columns)), list(chosen)).astype(int)
    resolved = resolve(table, resolution, plain)
    families: list[Family] = []
    if len(plain):
        own = table.select(plain) if chosen else table
        family = measurements(own, resolved.floor, **options)
        families.append(replace(family, columns=tuple(plain.tolist())))
    for position, family in sorted(chosen.items()):
        if not any(position in each.columns for each in families):
            alike = tuple(j for j, other in sorted(chosen.items()) if other == family)
            taken = {name for each in families for name in each.named(each.parameters)}
            clash = {"weights", "held", "covariances", "x", *taken} & set(family.parameters)
            prefix = f"{table.names[position]}_" if clash else ""
            families.append(replace(family, columns=alike, prefix=prefix))
    if len(families) > 1:
        families = [replace(each, dim=f"measure_{i}") for i, each in enumerate(families)]
    counts = 1.0 if resolved.counts is None else resolved.counts
    return MixtureSpec(
        tuple(families), np.ones(1), 1, resolved.values, counts, -1.0, resolved.spreading
    )


def with_weights(spec: MixtureSpec, prior: WeightPrior, slots: int) -> MixtureSpec:
    """The same families, in that many slots."""
    require_memory(
        8 * (3 * spec.values.size + 4 * slots * sum(each.entries for each in spec.families)),
        f"A mixture of up to {slots} components over {spec.values.shape[1]} columns",
        remedy='Use covariance="diagonal", or fewer columns.',
    )
    if not prior.varies and slots == 1:
        return spec
    return replace(spec, weights=Weighting.of(prior, slots), slots=slots)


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
