import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from thali.models.data.table import read_table
from thali.models.memory import require_memory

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
        (pd.DataFrame({"a": [1, 2], "b": ["1", "2"]}), r"'b' \(text\)"),
        (pd.DataFrame({"a": pd.Categorical([1, 2])}), r"'a' \(categorical\)"),
        (pd.DataFrame({"a": pd.to_datetime(["2020", "2021"])}), r"'a' \(datetime"),
        (pd.DataFrame({"a": [1, "?"]}), "mixed types"),
        (pl.DataFrame({"a": ["x"]}), r"'a' \(text\)"),
        (pl.DataFrame({"a": [datetime.date(2020, 1, 1)]}), r"'a' \(date\)"),
        (pl.DataFrame({"a": [1]}).lazy(), "collect"),
        (pl.DataFrame({"a": [1, 2], "b": [None, None]}), "'b' has no values"),
        (np.array([1j, 2]), "complex"),
        (np.array(["1", "2"]), "text"),
        (np.array([[1, np.inf]]), "1 holds an infinite"),
        (np.empty((0, 2)), "no rows"),
        (pd.DataFrame(columns=["a"]), "no rows"),
        (np.empty((2, 0)), "no columns"),
        (np.ones((2, 2, 2)), "3 dimensions"),
        (None, "0 dimensions"),
        ([[1, 2], [3]], "differ in length"),
        ("penguins.csv", "Read it first"),
        (sparse.eye_array(3), "toarray"),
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


def test_a_job_too_large_is_refused_with_its_size(monkeypatch):
    monkeypatch.setenv("THALI_MEMORY_GB", "2")
    require_memory(1.9e9, "A job")
    with pytest.raises(MemoryError, match=r"A job needs 3\.00 GB, and the limit is 2\.00 GB"):
        require_memory(3e9, "A job")
