import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thali
from thali.models.data.design import Design
from thali.models.data.reading import read_table
from thali.models.data.roles import Roles, effective_weights


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(0), 30
    numbers = {name: rng.uniform(1, 2, rows) for name in ("a", "b", "e", "age", "w")}
    return pd.DataFrame(numbers).assign(
        sex=["m", "F", "f "] * 10, site=[3, 7] * 15, tree=["oak", None] * 15
    )


def test_roles_are_read_shown_and_given_back(frame):
    roles = Roles(["age", "sex"], "site", "tree", "age", {"a": "e", "b": 0.2}, "w")
    table = read_table(frame, roles=roles)
    assert table.describe()["kind"].iloc[:8].tolist() == [
        *("continuous", "continuous", "errors", "covariates, predictors", "sample_weight"),
        *("covariates", "groups", "known"),
    ]
    assert Design.of(table, "covariates").names == ("age", "sex=m")
    pd.testing.assert_frame_equal(table.like(table.values), frame, check_dtype=False)
    new = table.match(frame.drop(columns=["w", "tree"]).assign(site=99))
    assert np.isnan(new.values[:, 6]).all()
    assert (new.values[:, -1] == 0.2).all()


def put(name, value):
    return lambda frame: frame.assign(
        **{name: frame[name].astype(object).mask(frame.index == 4, value)}
    )


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"covariates": ["Age"]}, None, "covariates must name columns.*no column 'Age'"),
        ({"errors": {"c": "e"}}, None, "errors must name columns.*no column 'c'"),
        ({"groups": ["site", "sex"]}, None, "groups must name one column"),
        ({"covariates": "age"}, put("age", None), "Row 4 of column 'age' is missing"),
        ({"predictors": "age"}, put("age", "n/a?"), "n/a"),
        ({"groups": "site"}, put("site", None), "Row 4 of column 'site' has no group"),
        ({"errors": {"a": "e"}}, put("e", -1.0), "Row 4 of column 'e' is negative"),
        ({"errors": {"a": "e"}}, put("e", None), "Row 4 of column 'e' has no error"),
        ({"errors": {"sex": "e"}}, None, "'sex' has errors, so it must be continuous"),
        ({"errors": np.ones((30, 3))}, None, r"Its shape is \(30, 3\)"),
        ({"errors": -np.ones((30, 8, 8))}, None, "row 0 are not a covariance matrix"),
        ({"sample_weight": "w"}, put("w", -1.0), "Row 4 of column 'w' is negative"),
        ({"sample_weight": np.zeros(30)}, None, "zero for every row"),
        ({"sample_weight": pd.Series(np.ones(30), range(1, 31))}, None, "different indexes"),
        (
            {"sample_weight": "w", "counts": np.ones(30)},
            None,
            "counts cannot go with sample_weight",
        ),
        ({"sample_weight": "w", "covariates": "w"}, None, "both covariates and sample_weight"),
        ({"covariates": "age"}, lambda frame: frame.assign(age=3), "never varies"),
        ({"covariates": "age"}, lambda frame: frame[["age"]], "none is left"),
        ({"predictors": "age"}, lambda frame: frame[["age", "sex"]], "the table has none"),
        ({"errors": {"a": "e"}, "predictors": "age"}, None, "errors cannot go with predictors"),
        ({"errors": {"a": "e"}, "family": "student-t"}, None, "errors cannot go with family"),
        ({"predictors": "age", "covariance": "factor"}, None, '"factor" cannot go with predictors'),
        ({"groups": "site", "weights": "dp"}, None, "groups cannot go with weights=Dirichlet"),
        ({"covariates": "age", "components": 1}, None, "components must be more than 1"),
        ({"known": "sex", "components": 1}, None, "known names 2 clusters"),
    ],
)
def test_what_a_role_cannot_have_is_refused_by_name(frame, options, change, cause):
    with pytest.raises(ValueError, match=cause):
        thali.fit_mixture(change(frame) if change else frame, **options)


def test_new_rows_need_their_covariates(frame):
    table = read_table(frame, roles=Roles(covariates=["age", "sex"]))
    with pytest.raises(ValueError, match="lack column 'age'"):
        table.match(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="'sex' is missing or not one of"):
        table.match(frame.assign(sex="x"))


@settings(deadline=None, derandomize=True)
@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), st.floats(1e-200, 1e200))
def test_weights_sum_to_their_effective_number_in_any_unit(weights, unit):
    weights = np.array(weights)
    scaled = effective_weights(weights * unit)
    assert scaled.sum() == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=1e-6)
    np.testing.assert_allclose(scaled, effective_weights(weights), rtol=2e-7)
