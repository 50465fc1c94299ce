"""Take the cells out of whatever holds a user's table, with no judgement of what they mean."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..memory import require_memory
from .wording import listed

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
LARGEST_WHOLE = 2**53  # past which a double drops digits


class Cells(NamedTuple):
    """A table as it came. Its other fields are those of `Table`.

    A column that is not of numbers has its distinct cells in `labels` and its pandas dtype in
    `dtypes`, both under its position, and holds positions among those labels in `values`.
    """

    values: np.ndarray
    columns: tuple[Hashable, ...]
    labels: dict[int, np.ndarray]
    dtypes: dict[int, Any]
    index: pd.Index | None = None  # type: ignore[assignment]  # hides tuple.index
    kind: str = "numpy"
    flat: bool = False
    level_names: tuple[Hashable, ...] = (None,)


def read_cells(data: Any, columns: tuple[Hashable, ...] | None = None) -> Cells:
    """Copy a table. Of a frame, take `columns` if given: one that it lacks is wholly missing."""
    if (frame := as_frame(data)) is not None:
        cells = _read_frame(frame, tuple(frame.columns) if columns is None else columns)
    elif isinstance(series := unwrapped(data), pd.Series) or isinstance(
        series := nw.from_native(data, allow_series=True, pass_through=True), nw.Series
    ):
        cells = read_cells(series.to_frame())._replace(flat=True)
    else:
        cells = _read_array(data)
    if not len(cells.values):
        raise ValueError("The table has no rows. Check the filter or the file that made it.")
    if not cells.columns:
        raise ValueError("The table has no columns. Pass at least one.")
    if isinstance(data, xr.DataArray) and cells.kind == "pandas":
        return cells._replace(kind="xarray")
    return cells


def column_names(data: Any) -> list[Hashable]:
    """The names of a frame's columns, a dict's keys or a Series' name. An array has none."""
    if (frame := as_frame(data)) is not None:
        return list(frame.columns)
    return [] if getattr(data, "name", None) is None else [data.name]


def unwrapped(data: Any) -> Any:
    """An xarray object as a pandas one, unless it is an array with no names on its last axis."""
    if isinstance(data, xr.Dataset):
        return data.reset_coords(drop=True).to_dataframe() if data.dims else dict(data.to_pandas())
    if isinstance(data, xr.DataArray) and data.ndim in (1, 2) and data.dims[-1] in data.indexes:
        return data.to_pandas()
    return data


def as_frame(data: Any) -> Any:
    """A pandas or Narwhals frame, if `data` has several named columns."""
    if isinstance(data := unwrapped(data), pd.DataFrame):
        return data
    first = unwrapped(data[0]) if isinstance(data, list | tuple) and data else None
    if isinstance(first, Mapping | pd.Series) or hasattr(first, "_fields"):
        return pd.DataFrame([unwrapped(row) for row in data])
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


def _read_array(data: Any) -> Cells:
    if sparse.issparse(data):
        size, remedy = 8 * np.prod(data.shape, dtype=float), "Keep fewer columns or rows."
        require_memory(size, "The sparse table, with its zeros written out,", remedy)
        data = data.astype(float).toarray(order="C")
        if data.ndim == 2:
            return Cells(data, tuple(range(data.shape[1])), {}, {})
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
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        array = np.array(data, object)  # or the numbers beside text would become text
    flat = array.ndim == 1
    array = array[:, None] if flat else array
    columns = tuple(range(array.shape[1]))
    if array.dtype.kind in "iuf":
        cells = Cells(np.array(array, dtype=float, order="C"), columns, {}, {})
    else:
        dtype = {"U": "string", "O": object}.get(array.dtype.kind)
        cells = _read_frame(pd.DataFrame(array, dtype=dtype), columns)
    if np.ma.isMaskedArray(data):
        cells.values[np.ma.getmaskarray(data).reshape(array.shape)] = np.nan
    return cells._replace(index=None, kind="numpy", flat=flat)


def _read_frame(frame: Any, columns: tuple[Hashable, ...]) -> Cells:
    uses = Counter(map(str, frame.columns))
    if repeated := list(dict.fromkeys(name for name in map(str, columns) if uses[name] > 1)):
        raise ValueError(f"Column name {listed(repeated)} is used twice. Rename or drop one.")
    pandas = isinstance(frame, pd.DataFrame)
    cells = Cells(np.full((len(frame), len(columns)), np.nan), columns, {}, {})
    place = {str(column): position for position, column in enumerate(frame.columns)}
    for j, name in enumerate(map(str, columns)):
        if name not in place:
            continue
        series = frame.iloc[:, place[name]] if pandas else _as_pandas(frame.get_column(name))
        if _holds_numbers(series):
            cells.values[:, j] = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            cells.values[:, j], labels = _factorize(series, columns[j])
            if len(labels):
                cells.labels[j], cells.dtypes[j] = labels, series.dtype
    if not pandas:
        return cells._replace(kind=frame.implementation.value)
    levels = tuple(frame.columns.names)
    return cells._replace(index=frame.index.copy(), kind="pandas", level_names=levels)


def _as_pandas(series: nw.Series) -> pd.Series:
    """Another library's column in pandas, without the PyArrow that `to_pandas` would need."""
    dtype: Any = object
    if series.dtype.is_numeric():
        numbers = series.cast(nw.Float64).to_numpy()
        if not (series.dtype.is_integer() and (np.abs(numbers) >= LARGEST_WHOLE).any()):
            return pd.Series(numbers)
    elif isinstance(series.dtype, nw.Enum):
        dtype = pd.CategoricalDtype(list(series.dtype.categories), ordered=True)
    elif series.dtype == nw.Categorical:
        dtype = "category"
        if series.implementation.is_pyarrow():  # which needs no help, and may be ordered
            return series.to_pandas()
    elif series.dtype == nw.String:
        dtype = "string"
    return pd.Series(series.to_list(), dtype=dtype)


def _holds_numbers(series: pd.Series) -> bool:
    """Whether doubles can stand for the cells. Whole numbers too long for them are labels."""
    if series.dtype.kind == "f":
        return True
    if series.dtype.kind not in "iuO" or isinstance(series.dtype, pd.CategoricalDtype):
        return False
    seen = series.dropna()
    content = pd.api.types.infer_dtype(seen)
    if content == "integer" and len(seen):
        return max(int(seen.max()), -int(seen.min())) <= LARGEST_WHOLE
    return content in _NUMBERS


def _factorize(series: pd.Series, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among the distinct cells, or NaN if missing or blank; and those."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
    else:
        try:
            codes, distinct = series.factorize()
        except (TypeError, NotImplementedError) as error:
            raise TypeError(
                f"Column {name!r} holds lists or other collections. Give each of their parts a "
                "column, or drop it."
            ) from error
    labels = np.fromiter(distinct.tolist(), object, len(distinct))
    # "nan" is what a gap becomes when a column is converted to text.
    kept = np.array([not isinstance(x, str) or x.strip() not in ("", "nan") for x in labels], bool)
    return np.r_[np.where(kept, kept.cumsum() - 1, np.nan), np.nan][codes], labels[kept]
