"""The table of a user's own model, with what made its rows differ appended as roles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ...models.data.columns import Column
from ...models.data.design import Design
from ...models.data.table import Table
from ...models.families.base import Family
from ...models.families.gaussian.family import Gaussian
from ...models.families.gaussian.regression import Regression
from ...models.families.product import tilt_of
from ...models.families.tilt import Tilt
from .row_means import RowMeans

_LEAST_LOG = -700.0  # of a weight


def appended(table: Table, values: np.ndarray, schema: Sequence[Column]) -> Table:
    """With more columns, which answers do not show."""
    names = (f"({x.roles[0]} {len(table.columns) + j})" for j, x in enumerate(schema))
    return replace(
        table,
        values=np.hstack([table.values, values]),
        columns=(*table.columns, *names),
        schema=(*table.schema, *(replace(each, appended=True) for each in schema)),
    )


def with_roles_of(table: Table, families: Sequence[Any], given: np.ndarray) -> Table:
    """`given` has the table's columns, and then those that the families depend on."""
    schema = dict(enumerate(table.schema))
    for family in families:
        role = "covariates" if family.tilts else "predictors"
        schema |= dict.fromkeys(family.given, Column("ignore", roles=(role,)))
        if family.tilts and family.levels:
            codes = tuple(range(len(family.levels)))
            schema[family.group] = Column("ignore", "", codes, codes, roles=("groups",))
        for j, kind in zip(family.columns, family.kinds, strict=False):
            schema |= {j: kind, kind.error: Column("ignore", roles=("errors",))}
            schema |= {at: Column("ignore", roles=("correlations",)) for _, at in kind.correlations}
    width, ordered = len(table.columns), [schema[j] for j in range(len(schema))]
    return appended(
        replace(table, schema=tuple(ordered[:width])), given[:, width:], ordered[width:]
    )


def in_terms_of_patterns(
    table: Table, families: tuple[Family, ...], drawn: dict[str, np.ndarray], by_row: list[str]
) -> tuple[Table, tuple[Family, ...]]:
    """Rewrite the values `drawn` that are (chain, draw, row, K, ...) as a regression on patterns.

    However a model makes its rows' means or log weights, their draws are exact combinations of
    some patterns over the rows: of P, if it is linear in P columns.
    """
    for name in by_row:
        if name == "weights" and tilt_of(families) is None:
            logs = np.log(np.maximum(drawn[name], np.exp(_LEAST_LOG)))
            patterns, middle, slopes = _factorize(logs - logs.mean(axis=-1, keepdims=True))
            role, drawn[name], drawn["effects"] = "covariates", softmax(middle, axis=-1), slopes
        elif name == "means" and type(families[0]) is Gaussian:
            patterns, drawn[name], slopes = _factorize(drawn[name])
            role, drawn["coefficients"] = "predictors", slopes.swapaxes(-1, -2)
        else:
            raise ValueError(
                f"The {name} differ from row to row, in a way that a fit cannot describe. Align "
                "the draws with thali.diagnostics.align_mixture instead."
            )
        design = Design.as_given(len(table.columns), patterns.shape[1], "pattern")
        table = appended(table, patterns, [Column("ignore", roles=(role,))] * len(design))
        if name == "weights":
            families = (*families, Tilt(design=design))
        else:
            first: Any = families[0]
            families = (first.recast(Regression, design=design), *families[1:])
    return table, families


def _factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Patterns (row, pattern); and of `values`, the mean over the rows and the slopes on those."""
    chains, draws, rows, *shape = values.shape
    directions = RowMeans(rows, chains * draws)
    directions.add(np.ones((rows, 1)))  # so that the others have mean zero
    found = [directions.add(each) for each in values.reshape(chains * draws, rows, -1)]
    slopes = np.array([directions.padded(each)[1:].T for each in found]) / np.sqrt(rows)
    patterns = directions.design[:, 1:] * np.sqrt(rows)
    if not patterns.size:  # all the rows are alike after all
        patterns, slopes = np.zeros((rows, 1)), np.zeros((*slopes.shape[:2], 1))
    return patterns, values.mean(axis=2), slopes.reshape(chains, draws, *shape, -1)
