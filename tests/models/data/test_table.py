import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from thali.models.data.reading import read_table
from thali.models.data.table import require_in_range

quick = settings(max_examples=60, deadline=None, derandomize=True)
WITH_GAP = np.array([[1.0, 1.0], [np.nan, 0.0], [3.0, np.nan]])


@pytest.mark.parametrize(
    "data",
    [
        WITH_GAP.astype(np.float32),
        [[1, 1], [None, 0], [3, None]],
        np.ma.masked_equal([[1, 1], [9, 0], [3, 9]], 9),
        {"a": [1, None, 3], "b": [1, 0, None]},
        pd.DataFrame({"a": pd.array([1, None, 3]), "b": pd.array([True, False, None])}),
        pd.DataFrame({"a": [Decimal(1), None, Decimal(3)], "b": [True, False, pd.NA]}),
        pl.DataFrame({"a": [1, None, 3], "b": [True, False, None]}),
    ],
)
def test_numbers_of_every_kind_are_read(data):
    values = read_table(data).values
    assert_array_equal(values, WITH_GAP)
    assert values.dtype == float
    assert values.flags.c_contiguous


def test_the_users_table_is_copied():
    for data in (np.ones((3, 2)), pd.DataFrame(np.ones((3, 2))), np.ones(3)):
        assert not np.shares_memory(read_table(data).values, np.asarray(data))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"a": pd.to_datetime(["2020", "2021"])}), "'a' holds .* a date"),
        (pd.DataFrame({"a": [1, "?"]}), r"'a' holds '\?', which is not a number"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' holds lists"),
        (pl.DataFrame({"a": [datetime.date(2020, 1, 1)]}), "'a' holds .* a date"),
        (pl.DataFrame({"a": [1]}).lazy(), "collect"),
        (pl.DataFrame({"a": [1, 2], "b": [None, None]}), "'b' has no values"),
        (np.array([1j, 2]), "complex"),
        (np.array([[1, np.inf]]), "1 holds an infinite"),
        (np.empty((0, 2)), "no rows"),
        (pd.DataFrame(columns=["a"]), "no rows"),
        (np.empty((2, 0)), "no columns"),
        (np.ones((2, 2, 2)), "3 dimensions"),
        (None, "0 dimensions"),
        ([[1, 2], [3]], "differ in length"),
        ("penguins.csv", "Read it first"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' is used twice"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "'1' is used twice"),
        (np.array([1e200, 3e200]), "Multiply"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_table(data)


@pytest.mark.parametrize(
    "counts", [[1, 2], [1, -1, 1], [0.5, 1, 1], [0, 0, 0], "abc", [1, None, 1]]
)
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match="counts must be 3 whole numbers"):
        read_table([1, 2, 3], counts)


@quick
@given(st.lists(st.integers(-5, 5), min_size=2, max_size=60), st.integers(0, 200), st.data())
def test_scales_follow_a_change_of_unit_and_expand_counts(values, ties, data):
    x = np.array([*values, 7, *[0] * ties], dtype=float)
    counts = np.random.default_rng(ties).integers(1, 4, len(x))
    scale, shift = data.draw(st.floats(1e-3, 1e3)), data.draw(st.floats(-1e3, 1e3))
    expanded = read_table(np.repeat(x, counts))
    moved = read_table(x * scale + shift, counts)
    assert_allclose(moved.center, expanded.center * scale + shift, atol=1e-9)
    assert_allclose(moved.unit, expanded.unit * scale, rtol=1e-6)


def test_units_resist_outliers_and_constants():
    x = np.random.default_rng(0).normal(0, 2, 20_000)
    x[0] = 1e12
    table = read_table(np.c_[x, np.zeros_like(x), np.full_like(x, -7), np.arange(len(x)) < 200])
    assert_allclose(table.unit, [2, 1, 7, 0.1], rtol=0.03)


def test_new_frames_are_matched_by_name_and_answered_in_kind():
    table = read_table(pd.DataFrame({"a": [1, 2], "b": [3, 4]}))
    new = table.match(pd.DataFrame({"note": ["x"], "b": [None], "a": [5]}, index=["r"]))
    expected = pd.DataFrame({"a": [5.0], "b": [np.nan]}, index=["r"])
    pd.testing.assert_frame_equal(new.like(new.values), expected)
    new = table.match(pl.DataFrame({"b": [6], "a": [5]}))
    assert new.like(new.values).equals(pl.DataFrame({"a": [5.0], "b": [6.0]}))
    assert new.per_row(np.array([1]), "cluster").to_list() == [1]
    row = {"note": "x", "b": 6, "a": 5}
    for one in (row, [row], pd.Series(row)):
        assert_array_equal(table.match(one).values, [[5, 6]])
    with pytest.raises(ValueError, match="lack column 'b'"):
        table.match(pd.DataFrame({"a": [1]}))
    with pytest.raises(ValueError, match=r"single row as \[row\]"):
        table.match([1, 2])


@pytest.mark.parametrize("data", [np.arange(3.0), pd.Series([1.0, 2], name="x"), pl.Series([1.0])])
def test_one_dimension_is_one_column(data):
    table = read_table(data)
    assert table.values.shape == (len(data), 1)
    assert type(table.like(table.values)) is type(data)
    assert_array_equal(table.like(table.values), data)


AB = pd.DataFrame({"a": [1.0, 2.0], "b": [30.0, 40.0]}).rename_axis(index="row", columns="band")
NAMED = {
    "record batch": pa.RecordBatch.from_pandas,
    "arrow table": pa.Table.from_pandas,
    "batch reader": lambda frame: pa.Table.from_pandas(frame).to_reader(),
    "data array": xr.DataArray,
    "dataset": lambda frame: frame.to_xarray().assign_coords(site=("row", ["x", "y"])),
    "records": lambda frame: frame.to_records(index=False),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "tuple of dicts": lambda frame: tuple(frame.to_dict("records")),
    "list of data arrays": lambda frame: list(xr.DataArray(frame)),
}


@pytest.mark.parametrize("kind", NAMED)
def test_whatever_names_its_columns_is_matched_by_name(kind):
    make = NAMED[kind]
    for fitted, rows in [(AB, make(AB[["b", "a"]])), (make(AB), AB[["b", "a"]])]:
        table = read_table(fitted)
        assert table.columns == ("a", "b")
        assert_array_equal(table.match(rows).values, AB)
    with pytest.raises(ValueError, match="lack column 'b'"):
        read_table(AB).match(make(AB.rename(columns={"b": "c"})))


def test_one_named_row_is_matched_by_name():
    swapped = AB[["b", "a"]]
    for row in (xr.DataArray(swapped)[0], swapped.to_xarray().isel(row=0), swapped.to_records()[0]):
        assert_array_equal(read_table(AB).match(row).values, [[1, 30]])


def test_xarray_and_arrow_are_answered_in_kind():
    array = xr.DataArray(AB)
    new = read_table(AB).match(array[:, ::-1])
    xr.testing.assert_identical(new.like(new.values), array)
    labels = new.per_row(np.array([0, 1]), "cluster")
    xr.testing.assert_identical(labels, xr.DataArray([0, 1], {"row": [0, 1]}, name="cluster"))
    column = read_table(series := xr.DataArray(AB["a"]))
    xr.testing.assert_identical(column.like(column.values), series)
    assert_array_equal(read_table(AB).match(xr.DataArray(AB.to_numpy())).values, AB)
    table = read_table(pa.record_batch({"a": [1, None]}))
    assert table.like(np.ones((2, 1))).equals(pa.table({"a": [1.0, 1.0]}))


def column_with(value, others):
    frame = pd.DataFrame({"a": 1.0, "b": np.r_[others[:1], value, others[1:]]})
    return frame.set_axis([f"r{i}" for i in range(len(frame))])


NOISE = np.random.default_rng(0).normal(size=200)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [2e12, -1e20, 1e160, 1e300, -np.finfo(float).max])
@pytest.mark.parametrize(
    "others",
    [NOISE, NOISE[:3], np.zeros(200), np.r_[NOISE, np.nan], NOISE > 0],
    ids=["plain", "short", "constant", "with a gap", "binary"],
)
def test_a_cell_past_the_limit_is_refused_by_row_and_column(value, others):
    frame = column_with(value, others)
    with pytest.raises(ValueError, match=r"Row 'r1' of column 'b' holds .* replace it with NaN"):
        read_table(frame)
    with pytest.raises(ValueError, match="Row 1 of column 1 holds"):
        require_in_range(frame.to_numpy())
    with pytest.raises(ValueError, match="Row 'r1' of column 'b' holds"):
        read_table(frame.drop("r1")).match(frame)


@pytest.mark.filterwarnings("error")
def test_a_code_that_fills_a_third_of_a_column_is_a_spike_and_a_second_is_refused():
    table, clean = read_table(np.r_[NOISE, [9.97e36] * 100]), read_table(NOISE)
    assert table.schema[0].spike == 9.97e36
    assert (table.center, table.unit) == (clean.center, clean.unit)
    assert table.match([9.97e36]).values == 9.97e36
    with pytest.raises(ValueError, match="Row 200 of column 0"):
        read_table(np.r_[NOISE, [1.7e308, -1.7e308] * 50])


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_the_limit_is_in_the_columns_own_unit(scale):
    table = read_table(np.r_[NOISE, 5e11] * scale)
    near, far = table.center + np.array([0.99e12, 1.01e12]) * table.unit
    assert table.match([near]).values == near
    with pytest.raises(ValueError, match="Row 0 of column 0"):
        table.match([far])


@pytest.mark.parametrize(
    "x",
    [
        np.r_[np.zeros(300), np.exp(NOISE) * 1e30],
        np.r_[np.exp(NOISE) * 1e-20, np.ones(100)],
        np.r_[np.full(200, 1e30), 2e30],
        np.full(3, np.nan),
    ],
    ids=["zeros and large values", "probabilities", "nearly constant", "wholly missing"],
)
def test_lopsided_columns_are_in_range(x):
    assert_array_equal(require_in_range(x).values[:, 0], x)
