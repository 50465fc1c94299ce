"""Turn the draws of any model that has a mixture likelihood into `MixtureDraws`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import vectorize_graph

from ...models.mixture.draws import MixtureDraws
from ...models.table import Table, read_table
from ..steps.graph import evaluate, parameters, parents
from ..steps.mixture import only_mixture

# Statistics of the step that a fit keeps in another form.
_CONSUMED = ("held", "n_clusters", "n_components", "capped")


class Reading(NamedTuple):
    """What `MixtureFit.assemble` takes."""

    table: Table
    draws: MixtureDraws
    scalars: dict[str, np.ndarray]
    sample_stats: xr.Dataset
    notes: list[str]


def read_draws(model: pm.Model, idata: xr.DataTree) -> Reading:
    """Read the result of `pm.sample`, by our step or by any other."""
    likelihood = only_mixture(model)
    weights, means, factors, tails, counts, _ = parameters(likelihood)
    if weights.ndim != 1:
        raise ValueError(
            f"The weights of {likelihood.name!r} differ from row to row, so there is no one "
            "mixture to describe. Align the draws with thali.diagnostics.align_mixture instead."
        )
    posterior = idata["posterior"].to_dataset()
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    by_draw = [_by_draw(model, posterior, each, shape) for each in (weights, means, factors, tails)]
    weights, means, factors, tails = by_draw
    statistics = idata["sample_stats"].to_dataset() if "sample_stats" in idata else xr.Dataset()
    used = weights > 0 if varies(likelihood) else np.ones(weights.shape, bool)
    draws = MixtureDraws(
        sizes=used.sum(axis=-1),
        weights=weights[used],
        means=means[used],
        factors=np.broadcast_to(factors, (*used.shape, factors.shape[-1]))[used],
        held=statistics["held"].values.reshape(used.shape)[used] if "held" in statistics else None,
        tails=tails,
        covariance=likelihood.owner.op.covariance,
        fixed=not varies(likelihood),
    )
    if "loglik" not in statistics:
        terms = pm.compute_log_likelihood(
            idata,
            model=model,
            var_names=[likelihood.name],
            extend_inferencedata=False,
            progressbar=False,
        )[likelihood.name]
        statistics = statistics.assign(loglik=terms.sum(terms.dims[2:]))
    scalars = {str(name): each.values for name, each in posterior.items() if each.ndim == 2}
    capped = float(statistics["capped"].mean()) if "capped" in statistics else 0.0
    return Reading(
        _table_of(model, likelihood, counts),
        draws,
        scalars | number_of_components(likelihood, draws),
        statistics.drop_vars(_CONSUMED, errors="ignore"),
        cap_notes(capped),
    )


def _by_draw(
    model: pm.Model, posterior: Mapping, expression: Any, shape: tuple[int, int]
) -> np.ndarray:
    """An expression's value at every draw."""
    if expression in model.free_RVs and expression.name in posterior:
        return posterior[expression.name].values
    needed = parents(model, [expression])
    if absent := [rv.name for rv in needed if rv.name not in posterior]:
        raise ValueError(f"The draws lack {absent[0]!r}. Sample without var_names, or include it.")
    stand_ins = {rv: pt.constant(posterior[rv.name].values) for rv in needed}
    value = evaluate(vectorize_graph(expression, stand_ins))
    return np.broadcast_to(value, (*shape, *value.shape[value.ndim - expression.ndim :]))


def _table_of(model: pm.Model, likelihood: Any, counts: Any) -> Table:
    """The table that the builder was given, or else the observed values."""
    if isinstance(table := getattr(model, "table", None), Table):
        return table
    values, counts = evaluate(model.rvs_to_values[likelihood]), evaluate(counts)
    return read_table(values, None if np.all(counts == 1) else np.broadcast_to(counts, len(values)))


def _weight_prior(likelihood: Any) -> Any:
    weights = parameters(likelihood)[0]
    return getattr(weights.owner.op, "prior", None) if weights.owner else None


def varies(likelihood: Any) -> bool:
    """Whether a mixture's number of components is inferred."""
    return getattr(_weight_prior(likelihood), "varies", False)


def number_of_components(likelihood: Any, draws: MixtureDraws) -> dict[str, np.ndarray]:
    """The posterior's `n_components`, where that is finite."""
    infinite = getattr(_weight_prior(likelihood), "infinite", False)
    return {} if infinite else {"n_components": draws.sizes}


def cap_notes(share: float) -> list[str]:
    """What to tell the user, given the share of draws that filled every slot."""
    if share == 0:
        return []
    return [
        f"max_components limited {share:.1%} of the draws, so the number of clusters may be "
        "understated. Raise it, or let fit_mixture choose it."
    ]
