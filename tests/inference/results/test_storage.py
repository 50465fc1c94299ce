import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from thali.inference.results import storage
from thali.models.data.reading import read_table

LABELS = [
    pd.RangeIndex(10, 4, -2, name="n"),
    pd.Index(["a$b$", "<i>/é\n", ""], name=("x", 1)),
    pd.Index(["体重", None, "nul\0"]),
    pd.Index([1, "one", (2.5, None)], tupleize_cols=False),
    pd.Index([3, 1, 2], dtype="uint8"),
    pd.Index([0.1, np.inf, -2.0]),
    pd.Index([1, None, 3], dtype="Int64"),
    pd.Index([b"a", datetime.date(2020, 1, 2), True]),
    pd.DatetimeIndex(["2020-01-01", None, "2020-10-25 12:00:00.000000001"], tz="Europe/Paris"),
    pd.DatetimeIndex(["2020-01-01T00:00+05:30", "2021-01-01T00:00+05:30", None]),
    pd.to_timedelta([1, 2, 3], unit="h"),
    pd.period_range("2020-01", periods=3, freq="M"),
    pd.interval_range(0, 3),
    pd.CategoricalIndex(["b", "a", "c"], categories=["c", "z", "b", "a"], ordered=True),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["letter", None]),
]


def saved(table, path):
    idata = xr.DataTree.from_dict(storage.table_groups(table))
    idata.attrs["thali_format"] = storage.FORMAT
    storage.write(idata, path)
    return idata


@pytest.mark.parametrize("labels", LABELS)
def test_odd_indexes_and_column_names_survive(labels, tmp_path):
    frame = pd.DataFrame(np.eye(3), index=labels, columns=labels)
    table = read_table(frame)
    saved(table, tmp_path / "fit.nc")
    back = storage.stored_table(storage.read(tmp_path / "fit.nc"))
    assert list(map(str, back.columns)) == list(map(str, table.columns))
    assert pd.Index(list(back.columns)).inferred_type == pd.Index(list(labels)).inferred_type
    pd.testing.assert_index_equal(back.index, labels, exact=True)
    np.testing.assert_array_equal(back.match(frame.iloc[:, ::-1]).values, np.eye(3))


def test_polars_and_counts_survive(tmp_path):
    series = pl.Series("x", [1.0, 2.0])
    saved(read_table(series, [3, 0]), tmp_path / "fit.nc")
    back = storage.stored_table(storage.read(tmp_path / "fit.nc"))
    assert back.like(back.values).equals(series, check_names=True)
    assert back.counts.tolist() == [3, 0]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "fit.nc"
    idata = saved(read_table([1, 2]), path)
    before = path.read_bytes()
    idata["table"]["bad"] = xr.DataArray(np.array([object(), 1]))
    with pytest.raises((ValueError, TypeError)):
        storage.write(idata, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="Create it first"):
        storage.write(idata, tmp_path / "absent" / "fit.nc")


def test_damaged_foreign_and_newer_files_get_clear_errors(tmp_path):
    path, values = tmp_path / "fit.nc", np.random.default_rng(0).normal(size=20)
    idata = saved(read_table(values), path)
    whole = path.read_bytes()
    for content, message in [
        (b"", "not a netCDF"),
        (b"a,b\n1,2\n", "not a netCDF"),
        (whole[: len(whole) // 2], "damaged"),
        (whole.replace(values[:2].tobytes(), bytes(16)), "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            storage.read(path)
    idata.attrs["thali_format"] += 1
    storage.write(idata, path)
    with pytest.raises(ValueError, match="Upgrade thali"):
        storage.read(path)
    storage.write(xr.DataTree(xr.Dataset({"x": 1})), path)
    with pytest.raises(ValueError, match="not a saved thali fit"):
        storage.read(path)


@pytest.mark.parametrize(
    ("labels", "notes"),
    [
        (b'{"kind": "num', "[]"),
        (b"\xff\xfe\xff", "[]"),
        (b"{}", "[]"),
        (b"[]", "[]"),
        (None, '["a'),
    ],
)
def test_damaged_json_is_named(labels, notes, tmp_path):
    idata = saved(read_table([1, 2]), tmp_path / "fit.nc")
    idata.attrs["thali_notes"] = notes
    if labels:
        idata["table"] = xr.Dataset({"labels": ("byte", np.frombuffer(labels, np.uint8))})
    storage.write(idata, tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"fit\.nc is damaged .* JSON .* save the fit again"):
        storage.read(tmp_path / "fit.nc")


FULL_DISK = """
import gc, resource, sys
from thali.inference.results import storage

idata = storage.read(sys.argv[1])
for room in (0, 5000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        storage.write(idata, sys.argv[1])
    except OSError as error:
        print(error)
    gc.collect()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It limits a file's size as POSIX does")
def test_a_full_disk_raises_and_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "fit.nc"
    saved(read_table(np.arange(50_000)), path)
    before = path.read_bytes()
    said = subprocess.check_output([sys.executable, "-c", FULL_DISK, path], text=True, cwd=tmp_path)
    assert said.count("File too large. Nothing was saved") == said.count(str(path)) == 3
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_polars_table_answers_in_pandas_where_polars_is_absent(tmp_path, monkeypatch):
    columns = {"a": [1.0, 2.0], "b": [3.0, 5.0]}
    saved(read_table(pl.DataFrame(columns)), tmp_path / "fit.nc")
    monkeypatch.setitem(sys.modules, "polars", None)
    back = storage.stored_table(storage.read(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(back.like(back.values), pd.DataFrame(columns))
    assert back.per_row(np.array([0, 1]), "cluster").tolist() == [0, 1]
    assert back.match({"b": 7, "a": 6}).values.tolist() == [[6, 7]]


@pytest.mark.parametrize(
    "header",
    [
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["letter", ("x", 1)]),
        pd.Index(["a", "b"], name="letter"),
    ],
)
def test_the_names_of_the_columns_levels_survive(header, tmp_path):
    frame = pd.DataFrame(np.eye(2), columns=header)
    saved(table := read_table(frame), tmp_path / "fit.nc")
    back = storage.stored_table(storage.read(tmp_path / "fit.nc"))
    for each in (table, back, back.match(frame.iloc[:, ::-1])):
        pd.testing.assert_frame_equal(each.like(each.values), frame)
