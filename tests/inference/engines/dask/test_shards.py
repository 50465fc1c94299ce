"""The door for Dask collections. Nothing here samples."""

from functools import partial
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import wait
from numpy.testing import assert_array_equal

from thali.inference.engines.dask.shards import Shards, map_rows
from thali.models.data.reading import read_table

X = np.random.default_rng(0).normal([0, 50], size=(200, 2)).round(6)
FRAME = pd.DataFrame(X, columns=["a", "b"])


def held_rows(shards):
    return np.concatenate(shards.client.gather(shards.hold(lambda values, number: values)))


def two_files(folder, second):
    FRAME[:100].to_csv(folder / "0.csv", index=False)
    second[100:].to_csv(folder / "1.csv", index=False)
    return dd.read_csv(folder / "*.csv")


def echo(fitted):
    """As a fit's `impute` of complete rows."""

    def answer(table, rows):
        new = table.match(rows)
        return new.like(new.values)

    return partial(answer, read_table(fitted))


def test_partitions_are_matched_by_name(client, tmp_path):
    table = two_files(tmp_path, FRAME[["b", "a"]])
    shards = Shards(table, client)
    assert_array_equal(held_rows(shards), X)
    assert_array_equal(shards.sample.values, X[np.r_[shards.sampled[0], 100 + shards.sampled[1]]])
    for fitted in (FRAME, X):
        assert_array_equal(map_rows(echo(fitted), table).compute(), X)


@pytest.mark.parametrize("second", [FRAME.rename(columns={"b": "c"}), FRAME.assign(c=1.0)])
def test_a_partition_with_other_columns_is_refused_by_name(client, tmp_path, second):
    with pytest.raises(ValueError, match=r"'c'.* is in some partitions and not in others"):
        Shards(two_files(tmp_path, second), client)


def test_partitions_that_differ_between_readings_are_refused(client):
    shuffled = da.from_array(X, 100).map_blocks(lambda x: np.random.default_rng().permutation(x))
    with pytest.raises(ValueError, match=r"changed between two readings.*persist"):
        Shards(shuffled, client)
    kept = client.persist(shuffled)
    assert_array_equal(held_rows(Shards(kept, client)), kept.compute())


def test_a_file_that_changes_is_noticed_when_its_shard_is_built(client, tmp_path):
    def read(number):
        return pd.read_csv(tmp_path / f"{number}.csv")

    two_files(tmp_path, FRAME)
    shards = Shards(dd.from_map(read, [0, 1]), client)
    two_files(tmp_path, FRAME[::-1])
    with pytest.raises(ValueError, match="starts at row 100 changed"):
        held_rows(shards)


@pytest.mark.parametrize("in_sample", [True, False])
def test_a_cell_past_the_limit_is_refused_wherever_it_lies(client, in_sample):
    sampled = Shards(dd.from_pandas(FRAME, 2), client).sampled[1]
    row = 100 + np.flatnonzero(np.isin(np.arange(100), sampled) == in_sample)[-1]
    frame = FRAME.copy()
    frame.loc[row, "b"] = 1e300
    with pytest.raises(ValueError, match=f"Row {row} of column 'b' holds 1e"):
        Shards(dd.from_pandas(frame, 2), client)


def test_a_shard_reports_its_size(client):
    def make(values, number):
        shard = SimpleNamespace(values=values, views=(values[1:], values.T))
        shard.inner = {"copy": values.copy(), "cycle": shard}
        return shard

    def rows(shard, message):
        return len(shard.values)

    shards = Shards(da.ones((100_000, 2), chunks=50_000), client)
    wait(held := shards.hold(make))
    sizes = client.nbytes([future.key for future in held], summary=False)
    assert list(sizes.values()) == pytest.approx([1_600_000] * 2, rel=0.01)
    assert shards.map(rows, held, None) == [50_000] * 2


@pytest.mark.parametrize("fitted", [FRAME, X], ids=["fit of a frame", "fit of an array"])
def test_a_collection_is_answered_in_its_own_kind(client, fitted):
    array = map_rows(echo(fitted), da.from_array(X, (70, 1)))
    assert isinstance(array, da.Array)
    assert_array_equal(array.compute(), X)
    pd.testing.assert_frame_equal(map_rows(echo(fitted), dd.from_pandas(FRAME, 3)).compute(), FRAME)
    column = echo(fitted["a"] if fitted is FRAME else fitted[:, 0])
    assert_array_equal(map_rows(column, da.from_array(X[:, 0], 70)).compute(), X[:, 0])
    series = map_rows(column, dd.from_pandas(FRAME["a"], 3)).compute()
    pd.testing.assert_series_equal(series, FRAME["a"])


def test_the_schema_holds_for_rows_outside_the_sample(client):
    rng, rows = np.random.default_rng(0), 8000
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "coded"]).assign(
        total=lambda f: f["a"] + f["b"],
        pet=np.repeat(["dog", "cat"], rows // 2),
        stars=rng.integers(1, 5, rows),
        year=2024,
        n=rng.negative_binomial(0.3, 0.0003, rows).astype(float),
        name=[f"S{row}" for row in range(rows)],
    )
    before = Shards(dd.from_pandas(frame, 2), client)
    kinds = before.sample.describe()["kind"]
    assert kinds[["total", "year", "n", "name"]].tolist() == ["ignore", "ignore", "count", "ignore"]
    row = np.setdiff1d(np.arange(rows // 2), before.sampled[0])[0]
    odd = {"coded": -9999, "total": 9, "pet": "ant", "stars": 5, "year": 2025, "n": 7.5}
    frame.loc[row, list(odd)] = list(odd.values())
    shards = Shards(dd.from_pandas(frame, 2), client)
    schema = dict(zip(frame, shards.sample.schema, strict=True))
    assert schema["coded"].spike == -9999
    assert schema["pet"].levels == ("ant", "cat", "dog")
    assert (schema["stars"].support, schema["year"].support) == ((1, 2, 3, 4, 5), (2024, 2025))
    assert schema["total"].kind == schema["n"].kind == "continuous"
    assert_array_equal(held_rows(shards), read_table(frame).values)


def test_text_is_answered_lazily_and_options_reach_the_schema(client):
    frame = FRAME.assign(pet=pd.array(["cat", "dog"] * 100, "string"))
    table = dd.from_pandas(frame, 3)
    pd.testing.assert_frame_equal(map_rows(echo(frame), table).compute(), table.compute())
    schema = Shards(table, client, {"pet": "ignore"}, {"a": 0.5}).sample.schema
    assert (schema[0].step, schema[2].kind) == (0.5, "ignore")
