"""Signs that a file was misread. Its text would otherwise pass for categories, or for names."""

import datetime
import re
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from .frames import Cells
from .labels import as_numbers
from .tallies import Tally
from .wording import row_label

_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{4})|(19|20)\d\d[-/](0[1-9]|1[0-2])"
    rf"|(\w+, )?(\d\d?\w*\.?[- ]{_MONTH}|{_MONTH}( \d\d?\w*)?),?[- ](\d\d|\d{{4}})"
    r"|\d\d?:\d\d(:\d\d[.\d]*)?( ?[ap]m)?)(,?[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
# Numbers as people write them, each with its remedy. The first that matches a cell names it.
_DRESSED = {
    r"[-+]?[1-9]\d{0,2},\d{3}": "Its comma separates thousands or marks decimals: read the file "
    "with thousands=',' or with decimal=','",
    r"[-+]?(\d*|\d{1,3}([.\s']\d{3})+),\d+([eE][-+]?\d+)?": "It has a decimal comma: read the "
    "file with decimal=',', and with thousands= if digits are grouped",
    r"[-+]?\d{1,3}([,.\s'’]\d{2,3})*[,.\s'’]\d{3}(\.\d+)?": "Its digits are grouped: read the "
    "file with thousands= set to their separator",
    r"[-+−–(]?[$€£¥]?\s?-?\d[\d,.\s]*[%$€£¥)-]?": "Remove the signs around the digits, and convert "
    "the column with pandas.to_numeric",
}
_ANY_DRESSED = re.compile("|".join(f"(?:{pattern})" for pattern in _DRESSED))
_WITH_UNIT = re.compile(r"[-+]?\d+([.,]\d+)?\s?(?P<unit>[^\d\s]{1,6})")
_MOST_DOSES = 11  # "5 mg", "10 mg" and "20 mg" are levels, and many more are measurements
_SEPARATORS = ";\t|, "
_FEWEST_SUMMED = 10  # rows, whose sums a last row does not match by chance
_EXAMINED = 2000  # distinct labels, which are plenty to tell what a column is


def require_sound_layout(cells: Cells) -> None:
    """Refuse a table that was read with the wrong separator, or a row that is not data."""
    _require_no_totals(cells)
    names = [str(name) for name in cells.columns]
    if len(names) == 1 and (separator := _unsplit(cells)):
        start = "Column" if cells.labels else "The header"
        holds = f" holds {cells.labels[0][0]!r}, and" if cells.labels else ""
        raise ValueError(
            f"{start} {names[0]!r}{holds} looks like several columns in one. Read the file with "
            f"sep={separator!r}."
        )
    if cells.labels and _has_title(cells):
        j = max(cells.labels)
        raise ValueError(
            f"Column {names[j]!r} starts with {cells.labels[j][0]!r}, which looks like its real "
            "name: the file seems to have a title above its header. Read it with skiprows= set to "
            "the number of lines above the header."
        )
    if len(cells.labels) == len(names) > 1 and all(
        name in cells.labels[j] for j, name in enumerate(names)
    ):
        rows = [cells.values[:, j] == list(cells.labels[j]).index(x) for j, x in enumerate(names)]
        if len(again := np.flatnonzero(np.all(rows, axis=0))):
            row = row_label(cells.index, again[0])
            raise ValueError(f"Row {row!r} repeats the header, from {names[0]!r} on. Drop it.")


def _require_no_totals(cells: Cells) -> None:
    rows = np.flatnonzero(~np.isnan(cells.values).all(axis=1))
    if len(rows) <= _FEWEST_SUMMED:
        return
    numeric = np.setdiff1d(np.arange(len(cells.columns)), list(cells.labels))
    last = cells.values[rows[-1], numeric]
    if not (given := ~np.isnan(last)).any():
        return
    rest, last = cells.values[: rows[-1], numeric[given]], last[given]
    # A total is far beyond its parts, which a cell that equals their sum by chance is not.
    summed = np.isclose(last, np.nansum(rest, axis=0), rtol=1e-6, atol=0)
    summed &= np.abs(last) > 2 * np.fmax.reduce(np.abs(rest))
    if summed.sum() > 1 and summed.mean() >= 0.5:
        raise ValueError(
            f"Row {row_label(cells.index, rows[-1])!r} holds the totals of the rows above it, as "
            f"in column {cells.columns[numeric[given][summed][0]]!r}. Drop it."
        )


def _unsplit(cells: Cells) -> str | None:
    """The separator that a lone column's name shares with its cells."""
    name = str(cells.columns[0]).strip()
    first = str(cells.labels[0][0]).strip() if cells.labels else ""
    # When lines have more commas than the header, pandas makes an index of their first parts.
    line = f"{row_label(cells.index, 0)}{first}"
    for separator in _SEPARATORS:
        if separator not in name:
            continue
        if separator == ",":
            if name.count(",") == first.count(",") and not _ANY_DRESSED.fullmatch(first):
                return separator
        elif separator == " ":
            parts = np.array(first.split(), object)
            if np.isfinite(as_numbers(parts)).sum() > 1:
                return r"\s+"
        elif separator in line:
            return separator
    return None


def _has_title(cells: Cells) -> bool:
    """Whether the header has at most one name, and the first row has labels found nowhere else."""
    if len(cells.columns) > 1:
        nameless = all(re.fullmatch(r"Unnamed: \d+", str(name)) for name in cells.columns[1:])
    else:
        # Under a header of one field, pandas makes an unnamed index of all columns but the last.
        index = cells.index
        nameless = (
            index is not None
            and not (cells.flat or any(index.names))
            and (index.nlevels > 1 or index.inferred_type == "string")
        )
    last = len(cells.columns) - 1
    return nameless and last in cells.labels and np.sum(cells.values[:, last] == 0) == 1


def require_categories(cells: Cells, j: int, tally: Tally) -> None:
    """Refuse a column of labels that are really dates, or numbers that could not be read."""
    labels, frequencies = tally.take(slice(_EXAMINED))
    texts = [str(label).strip() for label in labels]

    def most(chosen: Any) -> bool:
        """Whether they are half of the cells, or several labels and half of those."""
        chosen = np.array(chosen, bool)
        return bool(np.average(chosen, weights=frequencies) >= 0.5) or bool(
            chosen.sum() > 2 and chosen.mean() >= 0.5
        )

    dates = [
        isinstance(label, _TIMES) or bool(_DATE.fullmatch(text))
        for label, text in zip(labels, texts, strict=True)
    ]
    if most(dates):
        _refuse(
            cells,
            j,
            labels[dates.index(True)],
            "a date or a time. Convert the column to a number, such as the days since a start",
        )
    if imaginary := [label for label in labels if isinstance(label, complex)]:
        _refuse(cells, j, imaginary[0], "a complex number. Give each of its two parts a column")
    plain = ~np.isnan(as_numbers(labels))
    if most(plain | [bool(_ANY_DRESSED.fullmatch(text)) for text in texts]):
        require_numbers(cells, j, tally.values)
    units = [found["unit"] if (found := _WITH_UNIT.fullmatch(text)) else "" for text in texts]
    if len(labels) > _MOST_DOSES and most(measured := [unit == max(units) != "" for unit in units]):
        label = labels[measured.index(True)]
        _refuse(cells, j, label, "a number with a unit. Remove the unit, and convert the column")


def require_numbers(cells: Cells, j: int, labels: np.ndarray) -> np.ndarray:
    """The numbers that a column's labels spell. The first that spells none is refused."""
    numbers = as_numbers(labels)
    if not len(strays := np.flatnonzero(np.isnan(numbers))):
        return numbers
    label = labels[strays[0]]
    text = str(label).strip()
    remedy = f"If it means no data, read the file with na_values=[{text!r}]"
    if dressed := [cure for pattern, cure in _DRESSED.items() if re.fullmatch(pattern, text)]:
        remedy = dressed[0]
    elif text == str(cells.columns[j]):
        remedy = "The row repeats the header: drop it"
    elif strays[0] == 0 and len(_rows_with(cells, j, label)) == 1:
        remedy = (
            "If its row holds units, or the real header under a title, leave lines out with "
            f"skiprows=. {remedy}"
        )
    _refuse(cells, j, label, f"not a number. {remedy}")


def _rows_with(cells: Cells, j: int, label: Hashable) -> np.ndarray:
    codes = [code for code, each in enumerate(cells.labels.get(j, ())) if each == label]
    return np.flatnonzero(np.isin(cells.values[:, j], codes))


def _refuse(cells: Cells, j: int, label: Hashable, what: str) -> NoReturn:
    name, rows = cells.columns[j], _rows_with(cells, j, label)
    where = f"Row {row_label(cells.index, rows[0])!r} of column" if len(rows) else "Column"
    raise ValueError(
        f"{where} {name!r} holds {label!r}, which is {what}. Or fit with "
        f"columns={{{name!r}: 'category'}} or 'ignore'."
    )
