"""Draws of a mixture for some of its columns, and averaged over the roles of its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...models.data.table import Table
from ...models.data.wording import listed
from ...models.families.base import Family
from ...models.families.product import tilt_of, tilted
from ..draws import Arrays, Draws, runs

_COPIES = 24  # of a draw's components, each at the predictors of another row


def typical_rows(table: Table, n: int, rng: np.random.Generator) -> np.ndarray:
    """A sample of the population that the fitted rows stand for."""
    return table.values[rng.choice(len(table.values), n, p=table.weights / table.weights.sum())]


def row_weights(tilt: Any, draws: Draws, s: int, values: np.ndarray) -> np.ndarray:
    """(row, component), in draw s."""
    first, last = draws.starts[s : s + 2]
    parts = {name: draws.parts[name][first:last] for name in ("weights", *tilt.parameters)}
    return tilted(parts["weights"], tilt, values, parts)


def draw_components(
    tilt: Any, draws: Draws, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each row, a component of a random draw, by the row's own weights."""
    which, starts = np.empty(len(values), int), draws.starts
    chosen = rng.choice(draws.sizes.size, min(draws.sizes.size, len(values)), replace=False)
    for s, rows in zip(
        chosen, np.array_split(rng.permutation(len(values)), len(chosen)), strict=True
    ):
        sums = row_weights(tilt, draws, s, values[rows]).cumsum(axis=1)
        which[rows] = starts[s] + np.sum(sums[:, :-1] <= rng.random((len(rows), 1)), axis=1)
    return which


def with_shares(table: Table, families: Sequence[Family], draws: Draws) -> Draws:
    """With each component's mean weight in the table and in each group, as a chain records them."""
    if (tilt := tilt_of(families)) is None:
        return draws
    members = table.weights[:, None]
    if tilt.levels:
        members = (
            members
            * np.c_[members > -1, tilt.codes(table.values)[:, None] == range(len(tilt.levels))]
        )
    members = members / np.maximum(members.sum(axis=0), 1e-300)
    shares = np.concatenate(
        [row_weights(tilt, draws, s, table.values).T @ members for s in range(draws.sizes.size)]
    )
    more = {"shares": shares[:, 0]} | ({"group_shares": shares[:, 1:]} if tilt.levels else {})
    return replace(draws, parts=draws.parts | more)


def marginal(
    table: Table, families: Sequence[Family], draws: Draws, kept: np.ndarray
) -> tuple[list[Family], Draws]:
    """The families and draws of the table that has only the columns `kept`."""
    moved, found = {old: new for new, old in enumerate(kept.tolist())}, []
    parts: Arrays = {k: x for k, x in draws.parts.items() if k in ("weights", "shares")}
    for family in families:
        places = np.flatnonzero(np.isin(kept, family.columns))
        own: Any = family.own(draws.parts)
        if len(places):
            family, own = family.marginal(family.places(kept[places]), own)
        if len(places) or family.tilts:
            found.append(replace(family, columns=tuple(places.tolist())))
            parts |= family.named(own)
    draws, averaged = (
        replace(draws, parts=parts),
        [x for x in found if _is_averaged(table, x, kept)],
    )
    if any(family.columns for family in averaged):
        found, draws = _at_typical_rows(table, found, averaged, draws)
    elif averaged:
        draws = replace(draws, parts=parts | {"weights": parts["shares"]})
    found = [family for family in found if not (family.tilts and family in averaged)]
    return [family.moved(moved) for family in found], draws


def _is_averaged(table: Table, family: Family, kept: np.ndarray) -> bool:
    needed = set(family.given) - set(table.playing("errors", "correlations"))
    if (absent := needed - set(kept.tolist())) and absent != needed:
        names = listed([table.columns[j] for j in sorted(absent)])
        roles = "covariates and groups" if family.tilts else "predictors"
        raise ValueError(f"Name all of the {roles}, or none of them. These are lacking: {names}.")
    return bool(absent)


def _at_typical_rows(
    table: Table, families: list[Family], averaged: list[Family], draws: Draws
) -> tuple[list[Family], Draws]:
    """Copy each draw's components to rows that are spread over the first predictor's range."""
    rng, sizes = np.random.default_rng(0), draws.sizes.ravel().repeat(_COPIES)
    order = np.argsort(table.values[:, averaged[0].given[0]], kind="stable")
    levels = (np.arange(_COPIES) + rng.random((draws.sizes.size, 1))) / _COPIES
    cumulative = table.weights[order].cumsum()
    rows = table.values[order[cumulative.searchsorted(levels * cumulative[-1])]]
    members = runs(draws.starts[:-1].repeat(_COPIES), sizes)
    parts, result = {name: each[members] for name, each in draws.parts.items()}, []
    for family in families:
        if family in averaged and family.tilts:
            each = [row_weights(family, draws, s, some).ravel() for s, some in enumerate(rows)]
            parts["weights"] = np.concatenate(each)
        elif family in averaged:
            family, own = family.at(np.concatenate(rows).repeat(sizes, axis=0), family.own(parts))
            parts |= family.named(own)
        result.append(family)
    parts |= {name: parts[name] / _COPIES for name in ("weights", "shares") if name in parts}
    return result, Draws(draws.sizes * _COPIES, parts, {})
