"""The one door for users' data: checks, names, units and missing cells."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from .scales import LIMIT, center_and_unit, spread_of_the_rest

_UNIT_RANGE = (1e-150, 1e150)  # a variance must be a double too
_NUMBERS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table as numbers, with what is needed to answer in the same form.

    Attributes
    ----------
    values : ndarray (rows, columns)
        Doubles in C order, a copy of the user's. NaN means missing.
    columns : tuple
        The user's column names, or 0, 1, ... where there are none.
    index : pandas.Index or None
        The row labels of a pandas or xarray object.
    kind : str
        "numpy", "pandas", "xarray", or the name of another frame library, such as "polars".
    flat : bool
        Whether the user's object was one-dimensional.
    counts : ndarray (rows,) or None
        How many times each row occurs.
    level_names : tuple
        The name of each level of a pandas frame's columns.
    """

    values: np.ndarray
    columns: tuple[Hashable, ...]
    index: pd.Index | None = None
    kind: str = "numpy"
    flat: bool = False
    counts: np.ndarray | None = None
    level_names: tuple[Hashable, ...] = (None,)

    @cached_property
    def names(self) -> list[Any]:
        """The column names as coordinates: all integers, or else all strings."""
        if all(type(column) is int for column in self.columns):
            return list(self.columns)
        return [str(column) for column in self.columns]

    @property
    def center(self) -> np.ndarray:
        """Each column's median."""
        return self._scales[0]

    @property
    def unit(self) -> np.ndarray:
        """Each column's spread: its standard deviation if it is normal, and blind to outliers."""
        return self._scales[1]

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.array([center_and_unit(x, self.counts) for x in self.values.T]).T.copy()

    def positions(self, columns: Any) -> np.ndarray:
        """Where one named column, or each of a list of them, stands."""
        single = not pd.api.types.is_list_like(columns) or (
            isinstance(columns, tuple) and columns in self.columns
        )
        wanted = [columns] if single else list(columns)
        if unknown := [column for column in wanted if column not in self.columns]:
            raise ValueError(
                f"There is no column {_listed(unknown)}. Choose from {_listed(self.columns)}."
            )
        if not wanted or len(set(wanted)) < len(wanted):
            raise ValueError("Name at least one column, and each column only once.")
        return np.array([self.columns.index(column) for column in wanted])

    def select(self, positions: np.ndarray) -> "Table":
        """The table with only the columns at `positions`."""
        columns = tuple(self.columns[position] for position in positions)
        return replace(self, values=self.values.take(positions, axis=1), columns=columns)

    def match(self, rows: Any) -> "Table":
        """Read new rows, with their columns put in the order of this table's.

        A frame is matched by name, and its other columns are ignored. An array is matched by
        position, as is a frame when this table had no names. A column may be wholly missing.
        Cells must be in the range of this table's columns.
        """
        return require_in_range(_in_kind(self._arrange(rows), rows), self)

    def _arrange(self, rows: Any) -> "Table":
        width, rows = len(self.columns), _unwrapped(rows)
        if isinstance(rows, pd.Series) and width > 1 and set(self.columns) <= set(rows.index):
            rows = [rows]
        if (frame := _as_frame(rows)) is not None:
            present = set(map(str, frame.columns))
            absent = [column for column in self.columns if str(column) not in present]
            if not absent:
                return _read_frame(frame, self.columns)
            if self.kind != "numpy":
                raise ValueError(
                    f"The rows lack column {_listed(absent)}, which the fit used. Add it, "
                    "filled with NaN if its values are unknown."
                )
        new = read_rows([rows] if isinstance(rows, float | int) else rows)
        if new.values.shape[1] != width:
            remedy = "Write a single row as [row]." if new.flat else "Pass the same columns."
            raise ValueError(
                f"The rows have {new.values.shape[1]} column(s) and the fit has {width}. {remedy}"
            )
        return new

    def like(self, values: np.ndarray) -> Any:
        """Values of this table's shape, as the kind of object that came in."""
        if self.flat:
            return self.per_row(values[:, 0], self.columns[0])
        header = pd.Index(list(self.columns))
        if header.nlevels == len(self.level_names):
            header = header.set_names(list(self.level_names))
        return self.per_row(values, header)

    def per_row(self, values: np.ndarray, names: Any) -> Any:
        """One value a row under one name, or several under a list of names, in the user's kind."""
        if self.kind == "numpy":
            return values
        if self.kind == "xarray":
            return xr.DataArray(replace(self, kind="pandas").per_row(values, names))
        if self.kind == "pandas":
            if values.ndim == 1:
                return pd.Series(values, index=self.index, name=names)
            return pd.DataFrame(values, index=self.index, columns=names)
        backend: Any = self.kind
        if values.ndim == 1:
            return nw.new_series(str(names), values, backend=backend).to_native()
        schema = [str(name) for name in names]
        return nw.from_dict(dict(zip(schema, values.T, strict=True)), backend=backend).to_native()

    def new_rows(self, values: np.ndarray) -> Any:
        """Any number of new rows with this table's columns, as the kind that came in."""
        return replace(self, index=None).like(values)


def read_table(data: Any, counts: Any = None) -> Table:
    """Check a table that is to be fitted, and copy it.

    Parameters
    ----------
    data : array, list, Series or frame
        One row an observation; one dimension means one column. NaN and null mean missing.
    counts : array (rows,), optional
        How many times each row occurs. `center` and `unit` are those of the expanded table.

    Examples
    --------
    >>> read_table([[1, 10], [2, None], [4, 30]]).center
    array([ 2., 20.])
    """
    table = read_rows(data)
    if counts is not None:
        table = replace(table, counts=_read_counts(counts, table))
    gaps = np.isnan(table.values if table.counts is None else table.values[table.counts > 0])
    if empty := _where(table.columns, gaps.all(axis=0)):
        raise ValueError(f"Column {_listed(empty)} has no values. Drop it.")
    require_in_range(table)
    low, high = _UNIT_RANGE
    if extreme := _where(table.columns, ~((low < table.unit) & (table.unit < high))):
        raise ValueError(
            f"Column {_listed(extreme)} has a spread outside {low:g} to {high:g}, so its variance "
            "cannot be stored. Multiply it by a constant."
        )
    return table


def require_in_range(rows: Table | np.ndarray, fitted: Table | None = None) -> Table:
    """Refuse a cell that is more than `LIMIT` spreads from its column's median.

    Parameters
    ----------
    rows : Table or array (rows, columns)
        NaN means missing. They are returned as a table.
    fitted : Table, optional
        The table whose medians and spreads judge them. The default is their own.
    """
    table = read_rows(rows)
    center, unit = (fitted or table).center, (fitted or table).unit
    ends = extremes(table.values)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.abs(ends - center).max(axis=0)
        for j in np.flatnonzero(reach > LIMIT * (unit if fitted else np.fmin(unit, 1))):
            x = table.values[:, j]
            spread = unit[j] if fitted else min(spread_of_the_rest(x, center[j]), unit[j])
            if len(far := np.flatnonzero(np.abs(x - center[j]) > LIMIT * spread)):
                row = int(far[0]) if table.index is None else table.index[far[:1]].tolist()[0]
                raise ValueError(
                    f"Row {row!r} of column {table.columns[j]!r} holds {x[far[0]]:g}, which is "
                    f"more than {LIMIT:g} times the column's spread ({spread:.3g}) from its median "
                    f"({center[j]:.3g}). If it is a code for no data, replace it with NaN. If it "
                    "is real, drop the row or transform the column, say by its logarithm."
                )
    return table


def extremes(values: np.ndarray) -> np.ndarray:
    """Two rows: each column's least and greatest value, or NaN if it has none."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def column_names(data: Any) -> list[Hashable]:
    """The names of a frame's columns, a dict's keys or a Series' name. An array has none."""
    if (frame := _as_frame(data)) is not None:
        return list(frame.columns)
    return [] if getattr(data, "name", None) is None else [data.name]


def _unwrapped(data: Any) -> Any:
    """An xarray object as a pandas one, unless it is an array with no names on its last axis."""
    if isinstance(data, xr.Dataset):
        return data.reset_coords(drop=True).to_dataframe() if data.dims else dict(data.to_pandas())
    if isinstance(data, xr.DataArray) and data.ndim in (1, 2) and data.dims[-1] in data.indexes:
        return data.to_pandas()
    return data


def _in_kind(table: Table, data: Any) -> Table:
    """The table that was read from `data`, answering in xarray if that was unwrapped."""
    unwrapped = isinstance(data, xr.DataArray) and table.kind == "pandas"
    return replace(table, kind="xarray") if unwrapped else table


def _as_frame(data: Any) -> Any:
    """A pandas or Narwhals frame, if `data` has several named columns."""
    if isinstance(data := _unwrapped(data), pd.DataFrame):
        return data
    first = _unwrapped(data[0]) if isinstance(data, list | tuple) and data else None
    if isinstance(first, Mapping | pd.Series) or hasattr(first, "_fields"):
        return pd.DataFrame([_unwrapped(row) for row in data])
    if isinstance(data, Mapping):
        return pd.DataFrame(data if any(map(np.ndim, data.values())) else [data])
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return pd.DataFrame(np.atleast_1d(data))
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("The table is a lazy frame. Call its collect() or compute() first.")
    if isinstance(frame, nw.DataFrame):
        return frame
    batches = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    return nw.from_arrow(data, backend="pyarrow") if batches else None


def read_rows(data: Any) -> Table:
    """Check and copy some rows, of which a column may be wholly missing."""
    if isinstance(data, Table):
        return data
    if (frame := _as_frame(data)) is not None:
        return _in_kind(_read_frame(frame, tuple(frame.columns)), data)
    if isinstance(series := _unwrapped(data), pd.Series):
        return _in_kind(replace(read_rows(series.to_frame()), flat=True), data)
    if isinstance(series := nw.from_native(data, allow_series=True, pass_through=True), nw.Series):
        return replace(read_rows(series.to_frame()), flat=True)
    return _read_array(data)


def _read_array(data: Any) -> Table:
    if sparse.issparse(data):
        raise TypeError("Sparse input is not supported. Pass table.toarray().")
    if isinstance(data, str | os.PathLike):
        raise TypeError("The table is a path or text. Read it first, say with pandas.read_csv.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError("The rows differ in length. Mark missing cells with NaN.") from error
    if array.ndim not in (1, 2):
        raise ValueError(
            f"The table has {array.ndim} dimensions and needs 1 or 2. Reshape it to "
            "(rows, columns); for images, table.reshape(len(table), -1)."
        )
    flat = array.ndim == 1
    array = array[:, None] if flat else array
    columns = tuple(range(array.shape[1]))
    if array.dtype.kind in "biuf":
        values = np.array(array, dtype=float, order="C")
    else:
        values = _read_frame(pd.DataFrame(array), columns).values
    if np.ma.isMaskedArray(data):
        values[np.ma.getmaskarray(data).reshape(values.shape)] = np.nan
    return _checked(Table(values, columns, flat=flat))


def _read_frame(frame: Any, columns: tuple[Hashable, ...]) -> Table:
    uses = Counter(map(str, frame.columns))
    if repeated := list(dict.fromkeys(name for name in map(str, columns) if uses[name] > 1)):
        raise ValueError(f"Column name {_listed(repeated)} is used twice. Rename or drop one.")
    pandas = isinstance(frame, pd.DataFrame)
    values = np.empty((len(frame), len(columns)))
    refused = []
    place = {str(column): position for position, column in enumerate(frame.columns)}
    for position, column in enumerate(columns):
        series = frame.iloc[:, place[str(column)]] if pandas else frame.get_column(str(column))
        content = _pandas_content(series) if pandas else _narwhals_content(series)
        if content != "numbers":
            refused.append(f"{column!r} ({content})")
        elif pandas:
            values[:, position] = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            values[:, position] = series.cast(nw.Float64).to_numpy()
    if refused and len(frame):
        more = f" and {len(refused) - 8} more" if len(refused) > 8 else ""
        raise TypeError(
            f"Only real numbers can be fitted, and column {', '.join(refused[:8])}{more} holds "
            "something else. Drop it or convert it to numbers; table.select_dtypes('number') "
            "keeps a pandas frame's numeric columns."
        )
    if pandas:
        levels = tuple(frame.columns.names)
        return _checked(Table(values, columns, frame.index.copy(), "pandas", level_names=levels))
    return _checked(Table(values, columns, kind=frame.implementation.value))


def _pandas_content(series: pd.Series) -> str:
    if series.dtype.kind in "biuf" and not isinstance(series.dtype, pd.CategoricalDtype):
        return "numbers"
    content = pd.api.types.infer_dtype(series.dropna(), skipna=True)
    if content in _NUMBERS:
        return "numbers"
    return {"string": "text", "mixed": "mixed types", "mixed-integer": "mixed types"}.get(
        content, content
    )


def _narwhals_content(series: Any) -> str:
    if series.dtype.is_numeric() or series.dtype == nw.Boolean or series.is_null().all():
        return "numbers"
    return "text" if series.dtype == nw.String else type(series.dtype).__name__.lower()


def _checked(table: Table) -> Table:
    if not len(table.values):
        raise ValueError("The table has no rows. Check the filter or the file that made it.")
    if not table.columns:
        raise ValueError("The table has no columns. Pass at least one column of numbers.")
    if infinite := _where(table.columns, np.isinf(table.values).any(axis=0)):
        raise ValueError(
            f"Column {_listed(infinite)} holds an infinite value. Replace it with NaN to treat "
            "it as missing, or drop its row."
        )
    return table


def _read_counts(counts: Any, table: Table) -> np.ndarray:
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


def _where(columns: Sequence[Hashable], chosen: np.ndarray) -> list[Hashable]:
    return [columns[position] for position in np.flatnonzero(chosen).tolist()]


def _listed(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
