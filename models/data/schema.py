"""Decide every column of a table, from its values, its neighbours and the user's options."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from . import kinds
from .columns import KINDS, Column
from .faults import require_categories, require_numbers, require_sound_layout
from .frames import Cells
from .labels import are_codes, as_numbers
from .piles import find_shared_scale
from .tallies import Tally
from .wording import listed

_FEWEST_ROWS = 3  # for equal cells to show that a column is constant
_COMPARED_COLUMNS = 200  # or a wide table would cost its columns squared
_COMPARED_ROWS = 5000  # which are enough to tell what share of some rows are copies


def positions_of(wanted: Sequence[Hashable], columns: tuple[Hashable, ...]) -> list[int]:
    """Where each named column stands."""
    place = {column: position for position, column in enumerate(columns)}
    if unknown := [column for column in wanted if column not in place]:
        raise ValueError(f"There is no column {listed(unknown)}. Choose from {listed(columns)}.")
    return [place[column] for column in wanted]


def kinds_asked(names: tuple[Hashable, ...], columns: Any) -> dict[int, Any]:
    """The option `columns`, by position."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise TypeError("columns must map names to kinds, as in columns={'stage': 'ordinal'}.")
    for name, kind in columns.items():
        if kind is None or (isinstance(kind, str) and kind not in KINDS):
            raise ValueError(f"Column {name!r} cannot be {kind!r}. Choose from {listed(KINDS)}.")
    return dict(zip(positions_of(list(columns), names), columns.values(), strict=True))


def steps_asked(names: tuple[Hashable, ...], resolution: Any) -> dict[int, float]:
    """The option `resolution`, by position. A column whose step is to be found has no entry."""
    steps = np.full(len(names), np.nan)
    try:
        if isinstance(resolution, Mapping):
            steps[positions_of(list(resolution), names)] = list(resolution.values())
        else:
            steps[:] = np.asarray(resolution, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"resolution must be a number, or one for each column: {error}") from None
    if np.any((steps < 0) | np.isinf(steps)):
        raise ValueError(f"resolution must be finite and 0 or more, but is {resolution!r}.")
    return {j: step for j, step in enumerate(steps.tolist()) if not np.isnan(step)}


@np.errstate(over="ignore", invalid="ignore")
def decide(
    cells: Cells,
    counts: np.ndarray | None,
    asked: dict[int, Any],
    steps: dict[int, float],
    known: Mapping[int, Tally],
) -> tuple[Column, ...]:
    """Each column's kind. `known` has tallies of a whole table, of which `cells` are a sample."""
    if not asked or len(cells.columns) > 1:
        require_sound_layout(cells)
    schema: dict[int, Column] = {}
    tallies: dict[int, Tally] = {}
    for j in range(len(cells.columns)):
        if asked.get(j) == "ignore":
            schema[j] = Column("ignore", "as asked")
        else:
            tally = known[j] if j in known else Tally.of_column(cells, j, counts)
            tallies[j] = readable(cells, j, tally, asked.get(j))
    if not tallies:
        raise ValueError("columns= leaves out every column. Keep at least one.")
    if empty := [cells.columns[j] for j, tally in tallies.items() if not len(tally.values)]:
        raise ValueError(f"Column {listed(empty)} has no values. Drop it.")

    rows = (~np.isnan(cells.values)).any(axis=1)
    tiny = (rows.sum() if counts is None else counts[rows].sum()) < _FEWEST_ROWS
    for j, tally in tallies.items():
        kind, name = asked.get(j), cells.columns[j]
        if tally.labelled:
            schema[j] = kinds.of_labels(tally, cells.dtypes.get(j), kind, name)
        elif kind is not None and not isinstance(kind, str):
            schema[j] = Column(note=f"modelled by {type(kind).__name__}")
        elif kind not in (None, "continuous"):
            schema[j] = kinds.as_asked(tally, kind, name)
        elif steps.get(j) == 0:
            schema[j] = Column()
        elif kind is None and j not in steps and (column := kinds.left_out(tally)):
            schema[j] = Column() if tiny else column
    if all(j in schema and schema[j].kind == "ignore" for j in tallies):
        for j, tally in tallies.items():
            as_labels = partial(kinds.of_labels, tally, cells.dtypes.get(j), "category")
            schema[j] = as_labels(cells.columns[j]) if tally.labelled else Column()

    numbers = {j: tally for j, tally in tallies.items() if j not in schema}
    compared = [j for j in tallies if j in numbers or schema[j].kind != "ignore"]
    fine = {j for j, tally in numbers.items() if len(tally.values) > kinds.LONGEST_RATING}

    def occurrences(j: int, value: float, frequency: int) -> int:
        # Rows agree by chance, unless some other column is finely measured.
        if j in cells.labels or len(fine) == (j in fine):
            return frequency
        return _without_copies(cells.values, counts, compared, j, value, frequency)

    free = {j: tally for j, tally in numbers.items() if j not in steps and len(tally.values) > 2}
    shared = find_shared_scale({j: t for j, t in free.items() if t.whole}, kinds.LONGEST_RATING)
    for j, tally in numbers.items():
        among = partial(occurrences, j)
        measured = j in asked or j in steps or j in shared
        column = None if measured else kinds.discrete(tally, among)
        schema[j] = column or kinds.continuous(tally, among, steps.get(j), shared.get(j))
    for j in cells.labels.keys() & numbers.keys() - asked.keys():
        note = "; ".join(filter(None, ["numbers written as text", schema[j].note]))
        schema[j] = replace(schema[j], note=note)
    return tuple(schema[j] for j in range(len(cells.columns)))


def readable(cells: Cells, j: int, tally: Tally, kind: Any) -> Tally:
    """The column's tally, of numbers if its labels stand for numbers. A broken one is refused."""
    declared = isinstance(cells.dtypes.get(j), pd.CategoricalDtype)
    if tally.labelled and len(tally.values) and kind != "category":
        if kind not in (None, "ordinal"):
            tally = Tally.of(require_numbers(cells, j, tally.values), tally.frequencies)
        elif not (declared and (kind is None or cells.dtypes[j].ordered)):
            numbers = as_numbers(tally.values)
            if not np.isnan(numbers).any() and (kind or not are_codes(tally.values)):
                tally = Tally.of(numbers, tally.frequencies)
            elif kind is None:
                require_categories(cells, j, tally)
    if not tally.labelled:
        require_finite(tally.values[:, None], cells.columns[j : j + 1])
    return tally


def require_finite(values: np.ndarray, columns: tuple[Hashable, ...]) -> None:
    if (infinite := np.isinf(values)).any():
        names = [columns[j] for j in np.flatnonzero(infinite.any(axis=0))]
        raise ValueError(
            f"Column {listed(names)} holds an infinite value. Replace it with NaN to treat "
            "it as missing, or drop its row."
        )


def _without_copies(
    values: np.ndarray,
    counts: np.ndarray | None,
    compared: list[int],
    j: int,
    value: float,
    frequency: int,
) -> int:
    """A value's frequency in column `j`, with its most repeated row counted only once."""
    rows = np.flatnonzero(values[:, j] == value)
    if frequency < 2 or not len(rows):
        return frequency
    rows = rows[:: len(rows) // _COMPARED_ROWS + 1]
    alike, _ = pd.factorize(
        np.array(
            [
                row.tobytes()
                for row in values[np.ix_(rows, compared[:: len(compared) // _COMPARED_COLUMNS + 1])]
            ],
            object,
        )
    )
    copies = np.bincount(alike, None if counts is None else counts[rows])
    if copies.max() < 2:
        return frequency
    return round(frequency * (1 - copies.max() / copies.sum())) + 1
