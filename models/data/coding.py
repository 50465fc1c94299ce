"""Between a user's cells and the numbers that a model sees, in both directions."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from .columns import Column
from .faults import require_numbers
from .frames import Cells
from .labels import as_numbers, level_key


def encode(cells: Cells, j: int, column: Column) -> tuple[np.ndarray, pd.Series | None]:
    """A column's values by its schema, and the cells that `decode` could not recover from them.

    Those are indexed by their rows' positions. A label that is no level has the value NaN.
    """
    x = cells.values[:, j]
    if j not in cells.labels and not column.levels:
        return x, None
    rows = np.flatnonzero(~np.isnan(x))
    if j in cells.labels:
        which, labels = x[rows].astype(int), cells.labels[j]
    else:
        distinct, which = np.unique(x[rows], return_inverse=True)
        labels = distinct.astype(object)
    lost = np.full(len(labels), True)
    if column.levels:
        codes = {level_key(level): code for code, level in enumerate(column.levels)}
        found = [codes.get(level_key(label)) for label in labels]
        lost[:] = [
            code is None or column.levels[code] != label
            for code, label in zip(found, labels, strict=True)
        ]
        numbers = np.array(found, float)
    elif column.kind != "ignore" or column.roles:
        numbers, used = np.full(len(labels), np.nan), np.unique(which)
        numbers[used] = require_numbers(cells, j, labels[used])
    elif column.terms or column.support:
        numbers = as_numbers(labels)
    else:
        numbers = np.full(len(labels), np.nan)
    values = np.full(len(x), np.nan)
    values[rows] = numbers[which]
    kept = lost[which]
    return values, pd.Series(labels[which[kept]], rows[kept], object) if kept.any() else None


def decode(values: np.ndarray, column: Column, dtype: Any, verbatim: pd.Series | None) -> Any:
    """A column as a pandas array of the user's `dtype`, or of objects if that cannot hold it."""
    seen = ~np.isnan(values)
    cells = np.full(len(values), None, object)
    if column.levels:
        levels = np.fromiter(column.levels, object, len(column.levels))
        cells[seen] = levels[column.observe(values[seen]).astype(int)]
    elif isinstance(dtype, pd.StringDtype):
        cells[seen] = [repr(x).removesuffix(".0") for x in values[seen].tolist()]
    else:
        cells[seen] = values[seen]
    if verbatim is not None:
        cells[verbatim.index] = verbatim.to_numpy()
    result = pd.Series(cells, dtype=object)
    if dtype is None:
        return result.infer_objects() if column.levels else result.astype(float)
    if isinstance(dtype, pd.CategoricalDtype):
        new = [label for label in result.dropna().unique() if label not in dtype.categories]
        if new:
            dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered)
    elif dtype.kind in "biu":
        if not column.levels and column.kind != "ignore":
            return result.astype(float)
        if result.isna().any() and isinstance(dtype, np.dtype):
            dtype = pd.array(np.empty(0, dtype)).dtype  # its nullable counterpart
    try:
        return result.astype(dtype)
    except (TypeError, ValueError):
        return result


def as_array(columns: list[pd.Series]) -> np.ndarray:
    """Decoded columns as one NumPy array: of their common type, or else of objects."""
    if all(isinstance(column.dtype, pd.StringDtype) for column in columns):
        return np.column_stack([column.to_numpy(object, na_value="") for column in columns]).astype(
            str
        )
    if len({column.dtype for column in columns}) == 1 and isinstance(columns[0].dtype, np.dtype):
        return np.column_stack(columns)
    return np.column_stack([column.to_numpy(object, na_value=np.nan) for column in columns])


def as_series(column: pd.Series, name: Hashable, backend: Any) -> nw.Series:
    """A decoded column in another frame library."""
    if column.dtype == float:
        return nw.new_series(str(name), column.to_numpy(), backend=backend)
    cells = column.astype(object).where(column.notna(), None).tolist()
    dtype: Any = nw.String if isinstance(column.dtype, pd.StringDtype) else None
    if isinstance(column.dtype, pd.CategoricalDtype):
        enum = column.dtype.ordered and backend == "polars"
        if column.cat.categories.inferred_type in ("string", "empty"):
            dtype = nw.Enum(column.cat.categories.tolist()) if enum else nw.Categorical
    return nw.new_series(str(name), cells, dtype, backend=backend)
