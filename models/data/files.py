"""A delimited text file, as a spreadsheet or a person saved it, read for the `thali` command."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from .labels import are_codes

_SEPARATORS = "\t;|,"  # the comma is last, and loses ties, since it also marks decimals
_EXAMINED = 200  # records, which are plenty to tell the separator
_GAPS = {"", "na", "n/a", "#n/a", "nan", "null"}
_GAPS_AMONG_NUMBERS = {".", "?", "-", "–", "—", "none"}  # in a column of text they may be answers
_DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"

Records = dict[int, list[str]]  # the cells of each line that has any, by the line's number


@dataclass(frozen=True)
class Layout:
    """What the user says of a file, under the names that `pandas.read_csv` has for it."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: Sequence[str] = ()
    skiprows: int | None = None
    skipfooter: int = 0
    header: bool = True
    encoding: str = "utf-8-sig"


class Sheet(NamedTuple):
    """A file's table, indexed by line number, and a sentence on each thing that was inferred."""

    frame: pd.DataFrame
    remarks: list[str]


def read_file(path: Path, layout: Layout) -> Sheet:
    """Find the separator, the header and the numbers. What is ambiguous raises `ValueError`."""
    text = _text(path, layout.encoding)
    records = _records(text, layout.sep or _separator(text))
    lines = [line for line in records if line > (layout.skiprows or 0)]
    lines = lines[: max(len(lines) - layout.skipfooter, 0)]
    if len(lines) <= layout.header:
        raise ValueError("The file has no rows.")
    width = _usual(records[line] for line in lines)
    remarks = []
    if layout.skiprows is None:
        first = next((i for i, x in enumerate(lines) if not _is_title(records[x], width)), 0)
        remarks += [_skipped(records, line, "a title") for line in lines[:first]]
        lines = lines[first:]
    end = _end_of_table(records, lines, width)
    remarks += [_skipped(records, line, "a note") for line in lines[end:]]
    frame = _frame({line: records[line] for line in lines[:end]}, layout)
    frame = frame.mask(frame.map(str.casefold).isin(_GAPS) | frame.isin(layout.na_values))
    if empty := frame.columns[frame.isna().all()].tolist():
        frame = frame.drop(columns=empty)
        remarks.append(f"Empty, and left out: {', '.join(empty)}.")
    decimal = layout.decimal or ("," if _has_decimal_commas(frame) else ".")
    if decimal != "." and not layout.decimal:
        remarks.append("Commas in numbers are read as decimal marks.")
    return Sheet(frame.apply(_numbers, args=(decimal, layout.thousands)), remarks)


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(
            f"The file is not text in the encoding {encoding}. Save it as 'CSV UTF-8', or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        )
    return text


def _records(text: str, separator: str, most: int | None = None) -> Records:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records: Records = {}
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                records[line] = cells
            if len(records) == most:
                break
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} cannot be read: {error}. Is a quote left open?") from None
    return records


def _usual(records: Iterable[list[str]]) -> int:
    """The commonest number of cells in a record."""
    return Counter(map(len, records)).most_common(1)[0][0]


def _separator(text: str) -> str:
    """The one that cuts most records into the same number of cells, which is more than one."""

    def regularity(separator: str) -> float:
        widths = Counter(map(len, _records(text, separator, _EXAMINED).values()))
        shares = (n / widths.total() for width, n in widths.items() if width > 1)
        return round(max(shares, default=0), 1)

    best = max(_SEPARATORS, key=regularity)
    # A lone column of decimal commas has a comma on every line but its header.
    if best == "," and re.fullmatch(rf"[^,\n]+(\s+({_DECIMAL_COMMA}|\d+))+\s*", text):
        return ";"
    return best if regularity(best) else ","


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_title(cells: list[str], width: int) -> bool:
    """Whether it is too bare for a header, which may lack only the name of the rows' labels."""
    if len(cells) == width and all(cells[1:]):
        return False
    return cells[0].startswith(("#", "sep=")) or _filled(cells) <= width / 2


def _end_of_table(records: Records, lines: list[int], width: int) -> int:
    """Where the notes begin: last lines of one cell, with no separator or below an empty line."""
    end = len(lines)
    for i in range(len(lines) - 1, 1, -1):
        if width == 1 or _filled(records[lines[i]]) > 1:
            break
        if len(records[lines[i]]) == 1 or lines[i] > lines[i - 1] + 1:
            end = i
    return end


def _skipped(records: Records, line: int, what: str) -> str:
    return f"Line {line} is skipped as {what}: {' '.join(filter(None, records[line]))[:60]!r}."


def _frame(records: Records, layout: Layout) -> pd.DataFrame:
    """The cells as text, under their columns' names."""
    width = _usual(records.values())
    start = next(iter(records))
    names = records.pop(start) if layout.header else []
    if not records:
        raise ValueError(f"The file has no rows below its header, on line {start}.")
    if len(names) == width - 1 and all(cells[-1] for cells in records.values()):
        names = ["", *names]  # as R writes a table with row names
    width = max(width, len(names))
    for line, cells in records.items():
        if any(cells[width:]):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, where the table has {width} columns. Put "
                "quotes around a cell that holds the separator, or name the separator with --sep."
            )
    padded = [(cells + [""] * width)[:width] for cells in (names, *records.values())]
    frame = pd.DataFrame(padded[1:], pd.Index(list(records), name="line"), dtype=str)
    if layout.header and layout.skiprows is None and _looks_like_a_row(padded[0], frame):
        raise ValueError(
            f"Line {start}, which starts with {names[0]!r}, looks like a row and not a header. "
            f"If the file has no header, pass --no-header; if this is it, --skiprows {start - 1}."
        )
    used = [j for j in range(width) if padded[0][j] or frame[j].any()]
    names = [" ".join(padded[0][j].split()) or f"column {j + 1}" for j in used]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Line {start} has two columns named {repeated[0]!r}. Rename one.")
    return frame[used].set_axis(names, axis=1)


def _looks_like_a_row(names: list[str], frame: pd.DataFrame) -> bool:
    """Whether each name is a number, or one of its column's values."""
    return all(
        re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?|", name) or (frame[j] == name).any()
        for j, name in enumerate(names)
    )


def _has_decimal_commas(frame: pd.DataFrame) -> bool:
    """Whether some column of numbers has a comma that cannot be a separator of thousands."""
    for _, column in frame.items():
        cells = _as_numerals(column).dropna()
        marked = cells.str.fullmatch(_DECIMAL_COMMA)
        numeric = marked | cells.str.fullmatch(r"[-+]?\d+")
        if numeric.all() and (marked & ~cells.str.fullmatch(_MAYBE_THOUSANDS)).any():
            return True
    return False


def _as_numerals(column: pd.Series) -> pd.Series:
    return column.mask(column.str.casefold().isin(_GAPS_AMONG_NUMBERS)).str.replace("−", "-")


def _numbers(column: pd.Series, decimal: str, thousands: str | None) -> pd.Series:
    """The column as numbers, if all of it spells them. Otherwise the fit judges its text."""
    cells = _as_numerals(column)
    if thousands:
        cells = cells.str.replace(
            r"\s" if thousands.isspace() else re.escape(thousands), "", regex=True
        )
    numbers = pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce")
    if numbers.isna().all() or are_codes(cells.dropna().unique()):
        return column
    if len(strays := cells[numbers.isna() & cells.notna()]):
        # With the numbers out of the way, the fit's error names a cell that is at fault.
        mostly_numbers = len(strays) < numbers.count()
        return numbers.astype(object).fillna(strays) if mostly_numbers else column
    if decimal != "." and len(dotted := cells[cells.str.contains(".", regex=False, na=False)]):
        raise ValueError(
            f"Line {dotted.index[0]} of column {column.name!r} holds {dotted.iloc[0]!r}, and the "
            f"decimal mark is {decimal!r}. If points separate thousands, pass --thousands '.'."
        )
    return numbers
