"""The ready-made mixture model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.resolution import resolve
from ..data.table import read_table
from ..families.gaussian.covariance import Covariance
from ..families.gaussian.priors import ComponentPrior
from ..memory import require_memory
from ..options import one_of, whole_number
from .finite import FiniteMixtures, FixedNumber
from .likelihood import GaussianMixture
from .processes import DirichletProcess, PitmanYor
from .weights import WeightPrior, Weights

DEFAULT_SLOTS = 40

_WEIGHTS = {"mfm": FiniteMixtures(), "dp": DirichletProcess(), "pitman-yor": PitmanYor()}
_PRIORS = {"conjugate": ComponentPrior(), "independent": ComponentPrior(conjugate=False)}


def gaussian_mixture(
    table: Any,
    components: int | None = None,
    *,
    weights: str | WeightPrior | None = None,
    covariance: str | Covariance = "full",
    family: str = "normal",
    prior: str | ComponentPrior = "conjugate",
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
    table, covariance = read_table(table, counts), Covariance(covariance)
    student = one_of("family", family, ["normal", "student-t"]) == "student-t"
    if not isinstance(prior, ComponentPrior):
        prior = _PRIORS[one_of("prior", prior, _PRIORS)]
    if prior.tails is not None and not student:
        raise ValueError('The prior sets tails, which only family="student-t" has.')
    weight_prior, slots = choose_weights(components, weights, max_components)
    rows, columns = table.values.shape
    require_memory(
        8 * (3 * rows * columns + 8 * slots * covariance.width(columns)),
        f"A mixture of up to {slots} {covariance.value} covariances over {columns} columns",
        remedy='Use covariance="diagonal", or fewer columns.',
    )
    resolved = resolve(table, resolution)
    coords = {
        "component": range(slots),
        "measure": table.names,
        "entry": range(covariance.width(columns)),
    }
    with pm.Model(coords=coords, model=None) as model:
        model.add_coord("row", length=len(resolved.values))
        mixing = np.ones(1)
        if weight_prior.varies or slots > 1:
            mixing = Weights("weights", weight_prior, slots, dims="component")
        in_use = mixing if weight_prior.varies else slots
        factors = prior.add_factors(table, resolved.floor, covariance, in_use)
        GaussianMixture(
            "x",
            mixing,
            prior.add_means(table, covariance, in_use, factors),
            factors,
            covariance,
            tails=prior.add_tails() if student else None,
            counts=resolved.counts,
            observed=pt.constant(resolved.values),
            dims=("row", "measure"),
        )
    model.table, model.spreading = table, resolved.spreading  # type: ignore[attr-defined]
    return model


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
