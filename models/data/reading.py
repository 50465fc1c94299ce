"""The one door for users' data: it checks a table, and decides what each column is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .columns import Column
from .frames import Cells, read_cells
from .redundancy import find_relation
from .roles import Roles, require_played
from .schema import decide, kinds_asked, steps_asked
from .table import Table, encoded, read_rows, require_in_range
from .tallies import Tally
from .wording import listed

_UNIT_RANGE = (1e-150, 1e150)  # a variance must be a double too


def read_table(
    data: Any,
    counts: Any = None,
    columns: Any = None,
    resolution: Any = None,
    roles: Roles | None = None,
) -> Table:
    """Check a table that is to be fitted, copy it, and decide what each column is.

    Parameters
    ----------
    data : array, list, Series or frame
        One row an observation; one dimension means one column. NaN and null mean missing. A
        `Table` has been read already, and keeps its schema.
    counts : array (rows,), optional
        How many times each row occurs. Kinds, `center` and `unit` are those of the expanded table.
    columns : mapping, optional
        From a column's name to "continuous", "count", "ordinal", "category" or "ignore", or to a
        family of the user's own, for which it is read as plain numbers.
    resolution : float, sequence or mapping, optional
        The step to which each column of numbers was rounded. 0 takes its values as exact.
    roles : Roles, optional

    Examples
    --------
    >>> read_table([[1, 10], [2, None], [4, 30]]).center
    array([ 2., 20.])
    >>> read_table({"x": [0.3, 1.2, 2.9], "pet": ["cat", "Dog", "dog "]}).schema[1].levels
    ('cat', 'Dog')
    """
    if not isinstance(data, Table):
        cells = read_cells(data)
        return table_of(cells, read_counts(counts, cells), columns, resolution, {}, roles)
    if roles:
        raise TypeError(f"{roles.given[0]} needs the table as a frame or an array.")
    return _checked(data if counts is None else replace(data, counts=read_counts(counts, data)))


def table_of(
    cells: Cells,
    counts: Any,
    columns: Any,
    resolution: Any,
    known: Mapping[int, Tally],
    roles: Roles | None = None,
) -> Table:
    """As `read_table`. If `cells` are a sample, `known` has the tallies of the whole table."""
    asked, steps = kinds_asked(cells.columns, columns), steps_asked(cells.columns, resolution)
    if roles:
        if counts is not None and roles.sample_weight is not None:
            raise ValueError(
                "counts cannot go with sample_weight. Repeat the rows, or leave one out."
            )
        cast = roles.cast(cells)
        kinds, steps = cast.kinds(asked), steps | dict.fromkeys(cast.errors, 0.0)
        schema = decide(cast.cells, counts, kinds, steps, known)
        if widened := dict.fromkeys(roles.widened(schema), "continuous"):
            schema = decide(cast.cells, counts, widened | kinds, steps, known)
        table = encoded(cast.cells, cast.schema(schema, asked), counts)
        require_played(table, fitting=True)
    else:
        table = encoded(cells, decide(cells, counts, asked, steps, known), counts)
    return _without_determined(_checked(table), asked.keys() | steps.keys())


def _checked(table: Table) -> Table:
    require_in_range(table)
    low, high = _UNIT_RANGE
    if extreme := [table.columns[j] for j in table.modelled if not low < table.unit[j] < high]:
        raise ValueError(
            f"Column {listed(extreme)} has a spread outside {low:g} to {high:g}, so its variance "
            "cannot be stored. Multiply it by a constant."
        )
    return table


def _without_determined(table: Table, chosen: set[int]) -> Table:
    """Leave out the columns of numbers that others determine, unless the user `chosen` them."""
    numeric = np.array([j for j in table.modelled if not table.schema[j].levels], int)
    if not 1 < len(numeric) < len(table.values) or chosen.issuperset(numeric.tolist()):
        return table
    numbers = table.select(numeric)
    for x, column in zip(numbers.values.T, numbers.schema, strict=True):
        if column.spike:  # a zero is a real part of a total, and a code is not
            x[:] = column.without_spike(x)
    relation, schema = find_relation(numbers), list(table.schema)
    for j, weights, intercept in zip(
        numeric[relation.derived], relation.weights.T, relation.intercept, strict=True
    ):
        if j not in chosen:
            parts = numeric[relation.kept][weights != 0].tolist()
            note = f"determined by {listed([table.columns[k] for k in parts])}"
            terms = tuple(zip(parts, weights[weights != 0].tolist(), strict=True))
            schema[j] = Column(
                "ignore", note, schema[j].support, terms=terms, intercept=float(intercept)
            )
    table = replace(table, schema=tuple(schema)) if len(relation.derived) else table
    return table.solved(table)


def read_counts(counts: Any, table: Table | Cells) -> np.ndarray | None:
    """Check how many times each row is said to occur."""
    if counts is None:
        return None
    rows = len(table.values)
    rule = f"counts must be {rows} whole numbers, one a row, none negative and not all zero"
    try:
        given = read_rows(counts)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule}.") from error
    x = given.values
    if x.shape != (rows, 1) or not ((x >= 0) & (x == np.round(x))).all() or not x.any():
        raise ValueError(f"{rule}. They are frequencies, not weights.")
    if given.index is not None and table.index is not None and not given.index.equals(table.index):
        raise ValueError("counts and the table have different indexes. Use counts[table.index].")
    return x[:, 0].astype(np.int64)
