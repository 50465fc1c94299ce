"""Turn the draws of any model that has a mixture likelihood into `MixtureDraws`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from ...models.data.table import Table, read_table
from ...models.mixture.draws import MixtureDraws
from ..steps.graph import parameters
from ..steps.mixture import only_mixture
from ..steps.values import by_draw, evaluate

# Statistics of the step that a fit keeps in another form.
_CONSUMED = ("held", "n_clusters", "n_components", "capped")


class Reading(NamedTuple):
    """What `MixtureFit.assemble` takes."""

    table: Table
    draws: MixtureDraws
    scalars: dict[str, np.ndarray]
    sample_stats: xr.Dataset
    notes: list[str]


class Slots(NamedTuple):
    """The slots in use, draw after draw, as in `MixtureDraws`. A shared factor is not repeated."""

    sizes: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    held: np.ndarray | None


def read_draws(model: pm.Model, idata: xr.DataTree) -> Reading:
    """Read the result of `pm.sample`, by our step or by any other."""
    likelihood = only_mixture(model)
    given = parameters(likelihood)[:3]
    if given[0].ndim != 1:
        raise ValueError(
            f"The weights of {likelihood.name!r} differ from row to row, so there is no one "
            "mixture to describe. Align the draws with thali.diagnostics.align_mixture instead."
        )
    posterior = {str(name): each.values for name, each in idata["posterior"].data_vars.items()}
    shape = idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]
    weights, means, factors = (by_draw(model, each, posterior, shape) for each in given)
    statistics = idata["sample_stats"].to_dataset() if "sample_stats" in idata else xr.Dataset()
    used = weights > 0 if varies(likelihood) else np.ones(weights.shape, bool)
    slots = Slots(
        sizes=used.sum(axis=-1),
        weights=weights[used],
        means=means[used],
        factors=factors[used if factors.shape[:3] == used.shape else np.ones((*shape, 1), bool)],
        held=statistics["held"].values.reshape(used.shape)[used] if "held" in statistics else None,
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
    return read_slots(model, slots, posterior, statistics)


def read_slots(
    model: pm.Model, slots: Slots, posterior: Mapping[str, np.ndarray], statistics: xr.Dataset
) -> Reading:
    """Complete the slots with the model's other variables, and with the sampler's statistics."""
    likelihood = only_mixture(model)
    tails, counts = parameters(likelihood)[3:5]
    if len(slots.factors) < len(slots.means):
        slots = slots._replace(factors=np.repeat(slots.factors, slots.sizes.ravel(), axis=0))
    draws = MixtureDraws(
        *slots,
        tails=by_draw(model, tails, posterior, slots.sizes.shape),
        covariance=likelihood.owner.op.covariance,
        fixed=not varies(likelihood),
    )
    scalars = {name: each for name, each in posterior.items() if each.ndim == 2}
    if not getattr(_weight_prior(likelihood), "infinite", False):
        scalars["n_components"] = draws.sizes
    notes = []
    if "capped" in statistics and (share := float(statistics["capped"].mean())):
        notes.append(
            f"max_components limited {share:.1%} of the draws, so the number of clusters may be "
            "understated. Raise it, or let fit_mixture choose it."
        )
    statistics = statistics.drop_vars(_CONSUMED, errors="ignore")
    return Reading(_table_of(model, likelihood, counts), draws, scalars, statistics, notes)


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
