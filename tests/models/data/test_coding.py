"""Cells go in as codes, and come back as they were."""

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from thali.inference.results.storage import stored_table, table_groups
from thali.models.data.reading import read_table

WORDS = st.sampled_from(["yes", "Yes ", "no", "été", None])
CELLS = [
    (WORDS, "string"),
    (WORDS, "category"),
    (st.sampled_from(["lo", "hi", None]), pd.CategoricalDtype(["lo", "mid", "hi"], ordered=True)),
    (st.sampled_from(["1.50", "2", " 3e1", None]), "string"),
    (st.text("abc", min_size=4), object),
    (st.booleans(), bool),
    (st.booleans() | st.none(), "boolean"),
    (st.integers(2**60, 2**61), "int64"),
    (st.integers(0, 6) | st.none(), float),
]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 25))
def test_a_frame_comes_back_as_it_was_also_after_saving(data, rows):
    frame = pd.DataFrame({"x": np.sqrt(np.arange(rows) + 0.5)})
    for name in "abc":
        cells, dtype = data.draw(st.sampled_from(CELLS))
        column = st.lists(cells, min_size=rows, max_size=rows)
        column = column.filter(lambda drawn: set(drawn) != {None})
        frame[name] = pd.Series(data.draw(column), dtype=dtype)
    table = read_table(frame)
    loaded = stored_table(xr.DataTree.from_dict(table_groups(table)))
    assert loaded.schema == table.schema
    for each in (table, loaded, table.match(frame)):
        pd.testing.assert_frame_equal(each.like(each.values), frame)


def test_polars_keeps_its_dtypes():
    frame = pl.DataFrame(
        {
            "text": ["a", "A", "b", None],
            "flag": [True, None, False, True],
            "category": pl.Series(["u", "v", None, "u"], dtype=pl.Categorical),
            "enum": pl.Series(["hi", "lo", "lo", None], dtype=pl.Enum(["lo", "hi"])),
            "name": list("wxyz"),
        }
    )
    table = read_table(frame)
    assert table.describe()["kind"].tolist() == [*["category"] * 3, "ordinal", "ignore"]
    polars.testing.assert_frame_equal(table.like(table.values), frame)
    simulated = table.new_rows(table.restore(np.ones((1, 5))))
    assert simulated.schema == frame.schema
    assert simulated.row(0) == ("b", True, "v", "hi", None)


@pytest.mark.parametrize(
    "array",
    [
        np.array([["a", "1.5"], ["b", "2"], ["a", "7"]]),
        np.array([["a", 1.5], ["b", 2.0], ["a", 7.0]], object),
        np.array([True, False, True]),
    ],
)
def test_arrays_keep_their_dtypes(array):
    table = read_table(array)
    assert_array_equal(table.like(table.values), array, strict=True)


def test_unseen_and_impossible_cells_are_missing_and_given_back():
    table = read_table({"pet": ["cat", "dog"] * 15, "stars": [1, 2, 3] * 10, "id": range(30)})
    new = table.match(pd.DataFrame({"pet": [" DOG", "eel", None], "stars": [2.5, 3, None]}))
    assert_array_equal(new.values[:, :2], [[1, np.nan], [np.nan, 3], [np.nan, np.nan]])
    answer = new.like(np.where(np.isnan(new.values), 1, new.values))
    assert answer["pet"].tolist() == [" DOG", "eel", "dog"]
    assert answer["stars"].tolist() == [2.5, 3, 1]
    with pytest.raises(ValueError, match="'stars' holds 'many'"):
        table.match({"pet": "cat", "stars": "many"})


def test_spellings_that_look_alike_are_one_level():
    spellings = ["é b", "É  B ", "e\u0301\u00a0b", "é\tb", "other"]
    assert read_table(spellings).values[:, 0].tolist() == [1, 1, 1, 1, 0]
