"""A fitted table and new rows, as the one table that their owner would have had.

That is read afresh, so a column may gain levels or change its kind just as in a first fit.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...models.data.frames import Cells
from ...models.data.reading import read_counts
from ...models.data.roles import REGRESSORS, Roles
from ...models.data.table import Table
from ...models.data.wording import listed
from ..engines.dask.shards import is_distributed

_TOO_MANY_FOR_CHANCE = 30  # rows, to be the same as the fitted ones


class Grown(NamedTuple):
    """All the `rows`, and the `options` that go with them: their counts and their roles.

    `new` has the added ones, as the earlier fit reads them.
    """

    rows: Any
    options: dict[str, Any]
    new: Table


def append_rows(old: Table, rows: Any, given: dict[str, Any]) -> Grown:
    """`given` has the new rows' counts, and those of their roles that are no columns."""
    if is_distributed(rows):
        raise ValueError("update() cannot add a Dask collection. Call its compute() first.")
    cells, given = old.arranged(rows), {k: x for k, x in given.items() if x is not None}
    options, counts = _named_roles(old), read_counts(given.pop("counts", None), cells)
    if counts is not None or old.counts is not None:
        pairs = (old.counts, old.values), (counts, cells.values)
        options["counts"] = np.concatenate([np.ones(len(x)) if n is None else n for n, x in pairs])
    new = _with_appended(old, cells, options, given)
    first = new.values[: len(old.values), old.modelled]
    repeated = np.array_equal(first, old.values[:, old.modelled], equal_nan=True)
    if repeated and "counts" not in options and len(first) >= _TOO_MANY_FOR_CHANCE:
        raise ValueError("The rows begin with all those that were fitted. Pass only the new ones.")
    if old.kind == "numpy" and not (old.playing() or old.dtypes or new.dtypes or new.verbatim):
        return Grown(np.r_[old.values, new.values], options, replace(new, counts=counts))
    frame = _joined(old, new)
    options |= _appended_roles(old, new, frame)
    return Grown(frame.iloc[:, : old.width], options, replace(new, counts=counts))


def _named_roles(table: Table) -> dict[str, Any]:
    """The options that name columns of the user's own."""
    found: dict[str, Any] = {}
    for name, column in zip(table.columns[: table.width], table.schema, strict=False):
        for role in set(column.roles) - {"errors"}:
            found[role] = [*found.get(role, ()), name] if role in REGRESSORS else name
        if column.error is not None and column.error < table.width:
            found.setdefault("errors", {})[name] = table.columns[column.error]
    return found


def _with_appended(old: Table, cells: Cells, named: dict[str, Any], given: dict[str, Any]) -> Table:
    """The new rows, with a value in each column that the first fit was given as an array."""
    appended = old.schema[old.width :]
    arrays = {column.roles[0] for column in appended}
    for role in given.keys() - arrays:
        raise ValueError(
            f"update() takes {role} only if the fit had it as an array. Otherwise the new rows "
            "carry the same columns as the old."
        )
    constant = all(x.support for x in appended if x.roles[0] in ("errors", "correlations"))
    for role in arrays - given.keys() - {"known", "correlations", *["errors"] * constant}:
        raise ValueError(f"The fit had {role} as an array, so pass the new rows' as {role}=.")
    if not given:
        return old.recoded(cells, check_range=True)
    own = cells._replace(columns=old.columns[: old.width])
    more = Roles(**{k: x for k, x in named.items() if k not in ("counts", "errors")} | given)
    cast = more.cast(own).cells
    places = {name: j for j, name in enumerate(cast.columns)}
    if extra := [name for name in cast.columns if name not in old.columns]:
        raise ValueError(f"The new rows have {listed(extra)}, and the fit has not. Fit afresh.")
    # An array of errors has no column for what is all zeros.
    absent = [x.support[0] if x.support and not x.levels else np.nan for x in old.schema]
    if "errors" in given:
        absent = np.where([x.levels != () for x in old.schema], np.nan, 0.0).tolist()
    values = np.tile(absent, (len(cast.values), 1))
    moved = {places[name]: j for j, name in enumerate(old.columns) if name in places}
    values[:, [*moved.values()]] = cast.values[:, [*moved]]
    labels, dtypes = ({moved[j]: x for j, x in each.items()} for each in (cast.labels, cast.dtypes))
    whole = cast._replace(values=values, columns=old.columns, labels=labels, dtypes=dtypes)
    return old.recoded(whole, check_range=True)


def _appended_roles(old: Table, new: Table, frame: pd.DataFrame) -> dict[str, Any]:
    """The options that were arrays, for all the rows."""
    schema, values = old.schema, np.r_[old.values, new.values]
    found = {
        schema[j].roles[0]: frame.iloc[:, j]
        for j in old.playing("groups", "known", "sample_weight")
        if j >= old.width
    }
    errors = {j: column.error for j, column in enumerate(schema) if column.error is not None}
    if not old.playing("correlations"):
        sources = (old.columns[at] if at < old.width else values[:, at] for at in errors.values())
        names = [old.columns[j] for j in errors]
        return found | ({"errors": dict(zip(names, sources, strict=True))} if errors else {})
    free = [j for j in range(old.width) if not schema[j].roles]
    sds, matrices = (
        np.zeros((len(values), len(free))),
        np.eye(len(free))[None].repeat(len(values), 0),
    )
    for j, at in errors.items():
        sds[:, (a := free.index(j))] = values[:, at]
        for other, between in schema[j].correlations:
            matrices[:, a, free.index(other)] = matrices[:, free.index(other), a] = values[
                :, between
            ]
    return found | {"errors": matrices * sds[:, :, None] * sds[:, None]}


def _joined(old: Table, new: Table) -> pd.DataFrame:
    """Both tables' cells as they were given, the appended columns among them."""
    first, second = (_as_frame(each).reset_index(drop=True) for each in (old, new))
    second = second.set_axis(first.columns, axis=1)
    for j, (before, after) in enumerate(zip(first.dtypes, second.dtypes, strict=True)):
        if isinstance(before, pd.CategoricalDtype):
            dtype = _with_levels(before, second.iloc[:, j], old.columns[j])
            for frame in (first, second):
                frame.isetitem(j, frame.iloc[:, j].astype(object).astype(dtype))
        elif before != after and "f" not in {before.kind} & {after.kind}:
            for frame in (first, second):  # or a flag beside a gap would become a number
                frame.isetitem(j, frame.iloc[:, j].astype(object))
    joined = pd.concat([first, second], ignore_index=True)
    return joined if old.index is None else joined.set_axis(_joined_index(old.index, new))


def _as_frame(table: Table) -> pd.DataFrame:
    shown = tuple(replace(column, appended=False) for column in table.schema)
    return replace(table, kind="pandas", flat=False, schema=shown).like(table.values)


def _with_levels(dtype: pd.CategoricalDtype, cells: pd.Series, name: Any) -> pd.CategoricalDtype:
    if not (unseen := [x for x in cells.dropna().unique() if x not in dtype.categories]):
        return dtype
    if not dtype.ordered:
        return pd.CategoricalDtype([*dtype.categories, *unseen])
    if (
        getattr(own := cells.dtype, "ordered", False)
        and dtype.categories.isin(own.categories).all()
    ):
        return own
    raise ValueError(
        f"Column {name!r} has the new level {listed(unseen)}, which has no place in its order. "
        "Make the new rows' column an ordered Categorical of all the levels."
    )


def _joined_index(old: pd.Index, new: Table) -> pd.Index:
    """New rows keep their labels. If they have only their positions, they are numbered on."""
    own, size = new.index, len(new.values)
    if own is not None and not (own.equals(pd.RangeIndex(size)) and own.isin(old).any()):
        return old.append(own)
    start = int(old.max()) + 1 if old.dtype.kind in "iu" else len(old)
    return old.append(pd.RangeIndex(start, start + size, name=old.name))
