"""Each rule for a column's kind, on several seeds and sizes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thali.models.data.columns import Column
from thali.models.data.reading import read_table


def coded(x, code, every):
    return np.where(np.arange(len(x)) % every == 1, code, x)


PLAIN = {"kind": "continuous", "floor": None, "ceiling": None, "spike": None}
COUNT = {"kind": "count"}
RULES = {
    "measurement": (lambda r, n: r.normal(size=n), vars(Column())),
    "age": (lambda r, n: r.normal(50, 10, n).round(), PLAIN | {"step": 1}),
    "rounded": (lambda r, n: r.normal(0, 1.5, n).round(), PLAIN | {"binned": True, "step": 1}),
    "halves": (lambda r, n: r.normal(9, 2, n).round() / 2, PLAIN | {"binned": True, "step": 0.5}),
    "fine": (lambda r, n: r.normal(size=n).round(3), PLAIN | {"binned": False}),
    "far apart": (
        lambda r, n: r.normal(np.arange(n) % 2 * 500 + 100).round(),
        PLAIN | {"binned": True},
    ),
    "flag": (lambda r, n: r.random(n).round(), {"kind": "category", "support": (0, 1)}),
    "rating": (
        lambda r, n: r.choice([1, 2, 4, 5], n),
        {"kind": "ordinal", "support": (1, 2, 3, 4, 5)},
    ),
    "doses": (lambda r, n: r.choice([10, 50, 90], n), {"kind": "ordinal", "support": (10, 50, 90)}),
    "coded rating": (lambda r, n: coded(r.integers(1, 6, n), 99, 20), {"kind": "category"}),
    "rare events": (lambda r, n: r.poisson(0.5, n), COUNT),
    "poisson": (lambda r, n: r.poisson(6, n), COUNT),
    "overdispersed": (lambda r, n: r.negative_binomial(1, 0.1, n), COUNT),
    "mostly zero": (lambda r, n: r.poisson(5, n) * (r.random(n) < 0.3), COUNT),
    "ceiling": (lambda r, n: np.minimum(r.normal(8, 1, n), 9), PLAIN | {"ceiling": 9}),
    "floor": (lambda r, n: np.maximum(r.normal(1, 1, n), 0).round(1), PLAIN | {"floor": 0}),
    "often zero": (lambda r, n: coded(r.lognormal(4, 0.5, n).round(), 0, 3), PLAIN | {"spike": 0}),
    "one code": (lambda r, n: coded(r.normal(size=n), -9999, n), PLAIN | {"spike": -9999}),
    "one outlier": (lambda r, n: coded(r.normal(size=n), 1e4, n), PLAIN),
    "filled in": (lambda r, n: coded(r.normal(size=n), 0.25, 10), PLAIN | {"spike": 0.25}),
    "constant": (lambda r, n: np.full(n, 2024), {"kind": "ignore", "note": "always 2024"}),
    "row number": (lambda r, n: r.permutation(n), {"kind": "ignore", "note": "a row number"}),
    "filtered IDs": (lambda r, n: r.permutation(3 * n)[:n], {"kind": "ignore"}),
    "names": (lambda r, n: [f"S{i}" for i in range(n)], {"kind": "ignore"}),
    "text": (
        lambda r, n: r.choice(["red", " RED", "blue"], n, p=[0.5, 0.1, 0.4]),
        {"kind": "category", "levels": ("blue", "red")},
    ),
    "numbers as text": (lambda r, n: r.normal(size=n).astype(str), PLAIN),
    "padded codes": (lambda r, n: r.choice(["01", "10"], n), {"levels": ("01", "10")}),
    "ordered": (
        lambda r, n: pd.Categorical(r.choice(["lo", "hi"], n), ["lo", "mid", "hi"], ordered=True),
        {"kind": "ordinal", "levels": ("lo", "mid", "hi")},
    ),
}


@pytest.mark.parametrize("rows", [300, 5000])
@pytest.mark.parametrize("rule", RULES)
def test_a_column_is_read_as_its_kind_with_or_without_empty_rows(rule, rows):
    make, expected = RULES[rule]
    for rng in map(np.random.default_rng, range(3)):
        frame = pd.DataFrame({"x": make(rng, rows), "other": rng.normal(size=rows)})
        column = read_table(frame).schema[0]
        assert {name: getattr(column, name) for name in expected} == expected
        assert read_table(frame.reindex(range(-5, rows))).schema[0] == column


@pytest.mark.parametrize("store", [np.float64, np.float32, lambda x: x.round(3)])
@pytest.mark.parametrize(
    "transform", [np.log1p, np.sqrt, lambda n: np.log2(n + 1), lambda n: np.log10(n + 1)]
)
def test_transformed_counts_are_recovered(transform, store):
    n = np.random.default_rng(0).poisson([2, 80] * 200)
    table = read_table(store(transform(n)))
    (column,) = table.schema
    assert column.kind == "count"
    assert_array_equal(column.to_counts(table.values[:, 0]), n)
    assert_allclose(column.from_counts(n), transform(n))


def test_pixels_share_a_censored_scale_and_counts_do_not():
    rng = np.random.default_rng(0)
    pixels = rng.normal([8] * 6 + [-4], [6] * 6 + [3], (500, 7)).round().clip(0, 16)
    limits = {(c.kind, c.floor, c.ceiling) for c in read_table(pixels).schema}
    assert limits == {("continuous", 0, 16)}
    assert {c.kind for c in read_table(rng.poisson(5, (500, 40))).schema} == {"count"}


def test_a_repeated_row_makes_no_spike_or_pile():
    x = np.random.default_rng(0).normal(size=(200, 2))
    for row in (x[0], x[x[:, 0].argmax()], [50, 50]):
        assert read_table(np.r_[x, np.tile(row, (20, 1))]).schema == (Column(),) * 2


@pytest.mark.parametrize("data", [[0.3, 1.2, 5, 2, 9], [[1, 2], [1, 3]], np.ones((50, 2))])
def test_tiny_or_wholly_constant_tables_stay_continuous(data):
    assert {column.kind for column in read_table(data).schema} == {"continuous"}


def test_left_out_columns_are_restored():
    x = np.random.default_rng(0).normal(size=(100, 2))
    table = read_table(np.c_[np.arange(100), x, x.sum(axis=1), np.full(100, 7)])
    assert table.modelled.tolist() == [1, 2]
    assert table.describe()["note"][3] == "determined by 1, 2"
    filled, given = np.array([[[0, 1, 2, 0, 0]]]), np.array([[5, 1, np.nan, 4, np.nan]])
    assert_allclose(table.restore(filled, None), [[[np.nan, 1, 2, 3, 7]]])
    assert_allclose(table.restore(filled, given), [[[5, 1, 3, 4, 7]]])  # the total holds
    assert_allclose(table.select([3, 2, 1]).restore(np.array([[0, 2, 1]])), [[3, 2, 1]])
    assert_allclose(table.select([3, 2]).restore(np.array([[0, 2]])), [[np.nan, 2]])


def test_bounds_and_recorded_values():
    column = Column(step=0.1, binned=True, floor=0, ceiling=1, spike=-99)
    lower, upper = column.bounds(np.array([0, 0.5, 1, -99, np.nan]))
    assert_allclose(lower, [-np.inf, 0.45, 0.95, -np.inf, -np.inf])
    assert_allclose(upper, [0.05, 0.55, np.inf, np.inf, np.inf])
    assert column.observe(np.array([-3, 0.31, 7])).tolist() == [0, 0.3, 1]


SMALL = pd.DataFrame({"n": [0, 1, 2] * 10, "x": [-0.5, 1.5] * 15, "t": list("abc") * 10})


def test_the_user_overrides_the_kind():
    for kind in ("continuous", "count", "ordinal", "category", "ignore"):
        assert read_table(SMALL, columns={"n": kind}).schema[0].kind == kind
    assert read_table(SMALL, columns={"n": object()}).schema[0] == Column(note="modelled by object")
    exact = read_table(SMALL, resolution=0).schema
    assert (exact[0], exact[1], exact[2].kind) == (Column(), Column(), "category")
    rounded = read_table(SMALL, resolution={"n": 0.5}).schema[0]
    assert (rounded.kind, rounded.step, rounded.binned) == ("continuous", 0.5, True)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"z": "count"}, "no column 'z'"),
        ({"n": "counts"}, "cannot be 'counts'"),
        ({"x": "count"}, "holds -0.5"),
        ({"t": "continuous"}, "'a', which is not a number"),
        ({"t": "ordinal"}, "no order"),
        (dict.fromkeys("nxt", "ignore"), "every column"),
    ],
)
def test_an_impossible_override_is_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        read_table(SMALL, columns=columns)
