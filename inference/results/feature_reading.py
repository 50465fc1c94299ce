"""Turn `pm.sample`'s draws of any linear-Gaussian feature model into a chain's records."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from ...models.core import UnsupportedModelError
from ...models.data.table import Table
from ...models.features.spec import FeatureSpec
from ...models.spec import map_tensors, tensors
from ..draws import Draw
from ..features.flexible.records import FlexibleRecord, scored_every
from ..features.records import kept_every, record
from ..steps.feature_patterns import feature_table
from ..steps.features import FeatureGibbs
from ..steps.graph import parents
from ..steps.values import by_draw
from .row_means import RowMeans

_BLOCK = 4_000_000  # numbers held at a time


class Reading(NamedTuple):
    """`others` names the variables that other steps drew, and `design` is that of `RowMeans`."""

    spec: FeatureSpec
    table: Table
    chains: list[list[Draw]]
    every: int
    others: list[str]
    design: np.ndarray | None


def read_draws(model: pm.Model, idata: Any, keep_assignments: bool) -> Reading:
    """A mean that differs between rows has its average in the offset, and the rest apart."""
    if len(matrices := FeatureGibbs.targets(model)) != 1:
        raise ValueError(
            f"A FeatureFit needs one feature matrix, and the model has {len(matrices)}."
        )
    try:
        spec, roles = FeatureGibbs.match(model, matrices[0])
    except UnsupportedModelError as reason:
        remedy = "Use thali.align_features on the draws instead."
        raise UnsupportedModelError(f"No FeatureFit: {reason}. {remedy}") from None
    if "sample_stats" not in idata.children or "loglik" not in idata["sample_stats"]:
        raise ValueError("The draws have no `loglik` statistic. Let pm.sample choose the step.")
    table, posterior = feature_table(model, matrices[0]), idata["posterior"]
    loglik, others = idata["sample_stats"]["loglik"].values, parents(model, tensors(spec))
    drawn = {role: by_draw(model, rv, posterior, loglik.shape) for role, rv in roles.items()}
    by_row = bool(tensors(spec.mean)) and not all(spec.mean.type.broadcastable[:-1])
    mean, spec = (spec.mean, replace(spec, mean=0.0)) if by_row else (None, spec)
    given = {each: by_draw(model, each, posterior, loglik.shape) for each in tensors(spec)}
    if absent := [rv.name for rv in others if rv.name not in posterior]:
        raise ValueError(f"The draws lack {absent[0]!r}. Sample without var_names, or include it.")
    extra = {str(rv.name): posterior[rv.name].values for rv in others}
    first, rows = map_tensors(spec, lambda each: given[each][0, 0]), len(table.values)
    if drawn["z"].shape[2:] != (rows, first.z.slots):
        raise ValueError("The draws are of another model: their Z differs in size.")
    every = 1 if keep_assignments else kept_every(loglik.shape[1], rows)
    scored, means = scored_every(first, loglik.shape[1], every), None
    unnamed = spec.regression is not None and not table.playing("predictors")
    if by_row or unnamed:
        means = RowMeans(rows, loglik.size // every)

    def one(at: tuple[int, int], mean: np.ndarray | None) -> Draw:
        numbers = map_tensors(spec, lambda each: given[each][at]) if others else first
        values, term = {role: each[at] for role, each in drawn.items()}, np.zeros((1, 1))
        if mean is not None:
            term = mean + np.zeros(first.x.shape)
            numbers = replace(numbers, mean=term.mean(axis=0))
            term -= numbers.mean
        flexible = None, FlexibleRecord.of(numbers, values), at[1] % scored == 0
        parts, whole = record(numbers, values, loglik[at], at[1] % every == 0, *flexible)
        whole = {**{name: each[at] for name, each in extra.items()}, **whole}
        if numbers.regression:
            whole["coefficients"] = values["coefficients"]
        if means and at[1] % every == 0:
            if numbers.regression:
                term = term + numbers.regression.design @ values["coefficients"]
            whole["row_terms"] = means.add(term)
        return parts, whole

    def of_chain(chain: int) -> list[Draw]:
        found, length = [], loglik.shape[1]
        for some in np.array_split(range(length), min(length, 1 + length * first.x.size // _BLOCK)):
            part = {name: each[chain, some] for name, each in extra.items()}
            own = [None] * len(some) if mean is None else by_draw(model, mean, part, some.shape)
            found += [one((chain, i), each) for i, each in zip(some, own, strict=True)]
        return found

    chains: list[Any] = [of_chain(chain) for chain in range(len(loglik))]
    for _, whole in (draw for each in chains for draw in each[::every] if means):
        whole["row_terms"] = means.padded(whole["row_terms"])  # type: ignore[union-attr]
    return Reading(first, table, chains, every, [*extra], means.design if means else None)
