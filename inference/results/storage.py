"""A fit's one netCDF file, and the groups in it that hold the user's table."""

import datetime
import io
import json
import os
import uuid
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...models.data.columns import Column
from ...models.data.table import Table
from .migrations import MIGRATIONS

FORMAT = 2


def write(idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write the whole file beside `path`, then rename it, so that a failure loses nothing."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as {path / 'fit.nc'}.")
    content = _as_bytes(idata)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        cause = f"{error.strerror}. Nothing was saved, so mend that or choose another path"
        raise OSError(error.errno, cause, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _as_bytes(idata: xr.DataTree) -> memoryview:
    """The file, made in memory, because HDF5 crashes the process when a disk fills under it.

    `to_netcdf` cannot do this while a Dask client is open: it asks the cluster for a lock.
    """
    buffer = io.BytesIO()
    with import_module("h5netcdf").File(buffer, "w") as file:
        for node in idata.subtree:
            checksums = {
                name: {"fletcher32": True}
                for name, variable in node.data_vars.items()
                if variable.dtype.kind in "biuf" and variable.ndim and variable.size
            }
            store = xr.backends.H5NetCDFStore(file, group=node.path, mode="w")
            node.to_dataset(inherit=False).dump_to_store(store, encoding=checksums)
    return buffer.getbuffer()


def read(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a file that `write` made into memory, and close it."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        if file.read(4) != b"\x89HDF":
            raise ValueError(f"{path} is not a netCDF-4 file. Pass one that fit.save() wrote.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            idata = opened.load()
    except (OSError, KeyError, RuntimeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged or incomplete ({error}). Copy it again, or save the fit again."
        ) from error
    version = idata.attrs.get("thali_format")
    if version is None:
        raise ValueError(f"{path} is not a saved thali fit. Open it with arviz.from_netcdf.")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this release of thali reads up to {FORMAT}. "
            "Upgrade thali."
        )
    try:
        stored_table(idata)
        json.loads(idata.attrs.get("thali_notes", "[]"))
        for earlier in range(version, FORMAT):
            MIGRATIONS[earlier](idata)
        idata.attrs["thali_format"] = FORMAT
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged or incomplete: the JSON of its labels or notes cannot be read "
            f"({error!r}). Copy it again, or save the fit again."
        ) from error
    return idata


def table_groups(table: Table) -> dict[str, xr.Dataset]:
    """The groups "observed_data", with the values, and "table", with the user's labels."""
    observed = xr.Dataset({"data": (("row", "measure"), table.values)}, {"measure": table.names})
    if table.counts is not None:
        observed["counts"] = ("row", table.counts)
    labels = {
        "kind": table.kind,
        "flat": table.flat,
        "columns": [_encode(column) for column in table.columns],
        "level_names": [_encode(name) for name in table.level_names],
        "index": None if table.index is None else _encode_index(table.index),
        "schema": [_encode_column(column) for column in table.schema],
        "dtypes": [
            [j, _encode_index(pd.Index([], dtype=table.dtypes[name]))]
            for j, name in enumerate(table.columns)
            if name in table.dtypes
        ],
        "verbatim": [
            [j, cells.index.tolist(), [_encode(cell) for cell in cells]]
            for j, cells in enumerate(map(table.verbatim.get, table.columns))
            if cells is not None
        ],
    }
    text = np.frombuffer(json.dumps(labels).encode("ascii"), dtype=np.uint8)
    return {"observed_data": observed, "table": xr.Dataset({"labels": ("byte", text)})}


def stored_table(idata: Any) -> Table:
    """The table that `table_groups` stored. It answers in pandas if its library is absent."""
    labels = json.loads(idata["table"]["labels"].values.tobytes())
    observed, kind = idata["observed_data"], labels["kind"]
    names = tuple(_decode(column) for column in labels["columns"])
    return Table(
        values=observed["data"].values,
        columns=names,
        index=None if labels["index"] is None else _decode_index(labels["index"]),
        kind=kind if str.isidentifier(kind) and find_spec(kind) else "pandas",
        flat=labels["flat"],
        counts=observed["counts"].values if "counts" in observed.data_vars else None,
        level_names=tuple(map(_decode, labels.get("level_names", [None]))),
        schema=tuple(map(_decode_column, labels.get("schema", []))),
        dtypes={names[j]: _decode_index(empty).dtype for j, empty in labels.get("dtypes", [])},
        verbatim={
            names[j]: pd.Series([_decode(cell) for cell in cells], rows, object)
            for j, rows, cells in labels.get("verbatim", [])
        },
    )


def _encode_column(column: Column) -> dict[str, Any]:
    """The fields that differ from a plain measurement's, so that a wide table stays small."""
    plain = vars(Column())
    return {name: _encode(value) for name, value in vars(column).items() if value != plain[name]}


def _decode_column(stored: dict[str, Any]) -> Column:
    return Column(**{name: _decode(value) for name, value in stored.items()})


def _encode_index(index: pd.Index) -> dict[str, Any]:
    result: dict[str, Any] = {"names": [_encode(name) for name in index.names]}
    if isinstance(index, pd.RangeIndex):
        return result | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        levels = [_encode_index(index.get_level_values(i)) for i in range(index.nlevels)]
        return result | {"levels": levels}
    if isinstance(index, pd.CategoricalIndex):
        result |= {"categories": _encode_index(index.categories), "ordered": bool(index.ordered)}
        return result | {"codes": index.codes.tolist()}
    if isinstance(index, pd.DatetimeIndex):
        zone = None if index.tz is None else _zone_name(index.tz)
        return result | {"ticks": index.asi8.tolist(), "unit": index.unit, "zone": zone}
    values = index.tolist()
    if not set(map(type, values)) <= {str, int, float, bool}:
        values = [_encode(value) for value in values]
    return result | {"dtype": str(index.dtype), "values": values}


def _decode_index(stored: dict[str, Any]) -> pd.Index:
    index: pd.Index
    if "range" in stored:
        index = pd.RangeIndex(*stored["range"])
    elif "levels" in stored:
        index = pd.MultiIndex.from_arrays([_decode_index(level) for level in stored["levels"]])
    elif "codes" in stored:
        categories = _decode_index(stored["categories"])
        index = pd.Index(pd.Categorical.from_codes(stored["codes"], categories, stored["ordered"]))
    elif "ticks" in stored:
        index = pd.Index(np.array(stored["ticks"]).view(f"datetime64[{stored['unit']}]"))
        if stored["zone"] is not None:
            index = index.tz_localize("UTC").tz_convert(stored["zone"])
    else:
        values = [_decode(value) for value in stored["values"]]
        index = pd.Index(values, dtype=object, tupleize_cols=False)
        if "pyarrow" not in stored["dtype"]:  # which the reader may not have
            index = index.astype(stored["dtype"])
    return index.set_names([_decode(name) for name in stored["names"]])


def _zone_name(zone: datetime.tzinfo) -> str:
    """A name that pandas accepts; a zone that has none keeps its instants, in UTC."""
    try:
        return str(pd.DatetimeTZDtype(tz=str(zone)).tz)
    except (TypeError, ValueError, KeyError):
        return "UTC"


_AS_TEXT: dict[str, tuple[Any, Any]] = {
    "missing time": (type(pd.NaT), lambda _: pd.NaT),
    "missing": (type(pd.NA), lambda _: pd.NA),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
}


def _encode(label: Any) -> Any:
    """A label as JSON. One of a type not known here is kept as its text: a file runs no code."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return ["tuple", *map(_encode, label)]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if isinstance(label, pd.Interval):
        return ["interval", _encode(label.left), _encode(label.right), label.closed]
    if isinstance(label, pd.Period):
        return ["period", label.ordinal, label.freqstr]
    for tag, (kind, _) in _AS_TEXT.items():
        if isinstance(label, kind):
            return [tag, str(label)]
    return str(label)


def _decode(stored: Any) -> Any:
    match stored:
        case ["tuple", *parts]:
            return tuple(map(_decode, parts))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["interval", left, right, closed]:
            return pd.Interval(_decode(left), _decode(right), closed)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case [tag, text]:
            return _AS_TEXT[tag][1](text)
    return stored
