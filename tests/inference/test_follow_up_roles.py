"""`relate`, `tail_probability` and `update`, with each of the mixture's roles."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from harness import SHORT_CHAINS, assert_same_means
from scipy import special, stats

import thali

pytestmark = SHORT_CHAINS
RUN = {"cores": 1, "random_seed": 0, "progressbar": False}
QUICK = {"draws": 300, "tune": 100, "chains": 2, **RUN}
ROLES = {
    "covariates": {"covariates": "age"},
    "groups": {"groups": "site"},
    "known": {"known": "name"},
    "predictors": {"predictors": "age"},
    "errors": {"errors": {"a": "error"}},
    "sample_weight": {"sample_weight": "weight"},
}
# Most roles have kernels of their own to compile.
EACH = [pytest.param(x, marks=() if x == "covariates" else pytest.mark.slow) for x in ROLES]
OLD, ALL = 2000, 2200


@cache
def survey(role):
    """A table for the role; and an outside column, which goes with the role within each group."""
    rng = np.random.default_rng(0)
    age, site = rng.normal(size=ALL), rng.integers(6, size=ALL)
    odds = {"covariates": 1.5 * age, "groups": 0.8 * (site - 2.5)}.get(role, 0)
    groups = (rng.random(ALL) < special.expit(odds - 0.7)).astype(int)
    table = pd.DataFrame(rng.normal(1.8 * groups[:, None], size=(ALL, 2)), columns=["a", "b"])
    error, weight = np.exp(age / 2) / 2, np.where(age > 0, 3.0, 1.0)
    if role == "predictors":
        table["a"] += age * np.where(groups, 1.5, -0.5)
    if role == "errors":
        table["a"] += rng.normal(0, error)
    name = pd.Series(np.array(["low", "high"])[groups]).where(rng.random(ALL) < 0.2)
    given = {"age": age, "site": site, "name": name, "error": error, "weight": weight}
    [column] = {"errors": ["error"]}.get(role, ROLES[role].values())
    table[column] = given[column]
    y = 2 * groups + 2 * {"groups": site, "errors": error}.get(role, age) + rng.normal(size=ALL)
    return table, groups, y, weight if role == "sample_weight" else np.ones(ALL)


@cache
def fitted(role):
    return thali.fit_mixture(survey(role)[0][:OLD], 2, **ROLES[role], **QUICK)


@pytest.mark.parametrize("role", EACH)
def test_relate_finds_the_groups_means(role):
    (_, groups, y, weights), fit = survey(role), fitted(role)
    found = fit.relate({"y": y[:OLD]}, prob=0.99).xs("mean", level="statistic")
    order = np.argsort(fit.means[:, 1])
    for k, (_, lower, upper) in enumerate(found.to_numpy()[order]):
        own = groups[:OLD] == k
        assert lower < np.average(y[:OLD][own], weights=weights[:OLD][own]) < upper
        assert upper - lower < 1.5


@pytest.mark.parametrize("role", EACH)
def test_tail_probabilities_are_uniform_given_the_roles(role):
    fit = fitted(role)
    rows = fit.simulate(600, random_seed=1)
    rows.loc[::3, "b"] = np.nan
    assert stats.kstest(fit.tail_probability(rows), "uniform").pvalue > 0.001
    assert stats.kstest(fit.tail_probability()[:600], "uniform").pvalue > 0.001


@pytest.mark.parametrize("role", EACH)
def test_update_has_the_posterior_of_a_fresh_fit(role):
    table = survey(role)[0]
    updated = fitted(role).update(table[OLD:], **RUN)
    fresh = thali.fit_mixture(table, 2, **ROLES[role], **QUICK | {"random_seed": 1})
    assert "went on" in updated.notes[-1]
    assert updated.table.schema == fresh.table.schema
    names = {"weights", "means", "effects", "coefficients"} & set(fresh.idata["posterior"])
    one, other = (
        np.hstack([fit.idata["posterior"][x].values.reshape(600, -1) for x in sorted(names)])
        for fit in (updated, fresh)
    )
    assert_same_means(one, other)


def test_effects_are_still_from_cluster_0_once_it_is_not_the_largest():
    rng = np.random.default_rng(0)
    age = rng.normal(np.repeat([-1, 2], 300))
    table = pd.DataFrame({"x": rng.normal(9 * (rng.logistic(size=600) < age)), "age": age})
    fit = thali.fit_mixture(table[:300], covariates="age", **QUICK).update(table[300:], **RUN)
    assert fit.weights[0] < fit.weights[1]
    assert fit.effects["mean"].item() == pytest.approx(1, abs=0.3)
    assert not fit.idata["posterior"]["effects"][:, :, 0].any()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["weights", "labels", "sds", "constant", "covariances"])
def test_roles_that_were_arrays_are_passed_again(case, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([0, 8], 120)[:, None], size=(120, 2))
    sds = rng.uniform(0.2, 0.6, (120, 2))
    roles = {
        "weights": {"sample_weight": rng.uniform(1, 3, 120)},
        "labels": {
            "groups": np.array([*rng.choice(["p", "q"], 110), *["r"] * 10]),
            "known": np.where(np.arange(120) % 5, None, np.where(x[:, 0] > 4, "high", "low")),
        },
        "sds": {"errors": sds},
        "constant": {"errors": {0: 0.3}},
        "covariances": {"errors": sds[:, :, None] * sds[:, None] * [[1, 0.5], [0.5, 1]]},
    }[case]
    arrays = {k: v for k, v in roles.items() if not isinstance(v, dict)}
    options = QUICK | {"draws": 60}
    first = thali.fit_mixture(x[:110], **roles | {k: v[:110] for k, v in arrays.items()}, **options)
    first.save(tmp_path / "fit.nc")
    new = {k: v[110:] for k, v in arrays.items()}
    fit = thali.load(tmp_path / "fit.nc").update(x[110:], **new, **RUN)
    fresh = thali.fit_mixture(x, **roles, **options)
    assert fit.table.schema == fresh.table.schema
    np.testing.assert_allclose(fit.table.values, fresh.table.values)
    if arrays:
        with pytest.raises(ValueError, match="pass the new rows'"):
            first.update(x[110:])
