"""`tail_probability` is uniform on the model's own rows, and small for wild ones."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import workloads
from harness import SHORT_CHAINS
from scipy import stats

import thali
from thali.inference.results import tails
from thali.models.data.table import Table

pytestmark = SHORT_CHAINS
QUICK = {"draws": 100, "tune": 60, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def of_every_kind(rng, rows=300):
    groups = rng.random(rows) < 0.4
    latent = rng.normal(2.5 * groups[:, None], size=(rows, 6))
    return pd.DataFrame(
        {
            "plain": latent[:, 0],
            "floor": np.maximum(latent[:, 1], 0) * 1e4,
            "spike": np.where(rng.random(rows) < 0.3, 0.0, latent[:, 2] + 20),
            "count": rng.poisson(np.exp(latent[:, 3] / 2)),
            "rating": np.digitize(latent[:, 4], [-0.5, 0.7, 1.8, 3]) + 1,
            "label": np.array(["a", "b", "c"])[np.digitize(latent[:, 5], [0, 2])],
        }
    )


@cache
def fitted(name):
    rng = np.random.default_rng(0)
    if name == "features":
        return thali.fit_features(pd.DataFrame(workloads.features(0, 200, 10, 3).x), **QUICK)
    if name == "features of every kind":
        return thali.fit_features(of_every_kind(rng), **QUICK)
    if name == "flags":
        flags = rng.random((400, 3)) < np.where(rng.random((400, 1)) < 0.4, 0.85, 0.2)
        return thali.fit_mixture(pd.DataFrame(flags * 1.0), **QUICK)
    if name == "every kind":
        return thali.fit_mixture(of_every_kind(rng), **QUICK)
    return thali.fit_mixture(pd.DataFrame(workloads.blobs(0, 300, 4, 3, 5.0).x), **QUICK)


def assert_uniform(p):
    """In the bulk, and in the tail."""
    assert stats.kstest(p, "uniform").pvalue > 0.001
    assert stats.binomtest(int(np.sum(p < 0.02)), len(p), 0.02).pvalue > 0.001


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize(
    "name",
    [
        *("numbers", "flags", "features"),
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("every kind", "features of every kind")
        ),
    ],
)
def test_it_is_uniform_on_new_rows_from_the_model(name, gaps):
    fit = fitted(name)
    rows = fit.simulate(1000, random_seed=1)
    rows = rows.mask(np.random.default_rng(2).random(rows.shape) < gaps).dropna(how="all")
    assert_uniform(p := fit.tail_probability(rows))
    assert p.index.equals(rows.index)
    if gaps and name == "numbers":  # which the density, with no regard for the gaps, is not
        few = rows.isna().sum(axis=1) > 1
        assert_uniform(p[few])
        with pytest.raises(AssertionError):
            assert_uniform(fit.log_density(rows).rank(pct=True)[few])


def test_one_normal_has_the_chi_squared_tail():
    fit = thali.fit_mixture(np.random.default_rng(0).normal(size=(5000, 3)), 1, **QUICK)
    rows = np.array([[1, 1, 1], [2, -2, 2], [3, np.nan, np.nan], [np.nan, 2, 2]])
    expected = stats.chi2.sf([3, 12, 9, 8], [3, 3, 1, 2])
    np.testing.assert_allclose(fit.tail_probability(rows), expected, rtol=0.4)
    assert fit.tail_probability([[np.nan] * 3]) == 1
    assert np.all(np.diff(fit.tail_probability([[6, 0, 0], [12, 0, 0], [99, 0, 0]])) < 0)


def test_the_sequential_estimate_is_uniform_where_its_stages_meet():
    """Each row is a case of its own, of the fewest simulations, and only the tail goes on."""

    class Normal(tails.Yardstick):
        affordable, table = 0, Table(np.zeros((1, 16)), tuple(range(16)))
        log_likelihoods = None

        def score(self, rows):
            return -(rows.values[:, 0] ** 2)

        def simulate(self, rows, common, rng):
            return rng.normal(size=(len(rows.values), 1)).repeat(16, axis=1)

    rng = np.random.default_rng(0)
    values = np.where(rng.random((20_000, 16)) < 0.5, np.nan, 1.0)
    values[:, 0] = rng.normal(size=len(values))
    p = tails.tail_probabilities(Normal(), Table(values, Normal.table.columns), True, rng)
    edges = np.array([0, 0.001, 0.005, 0.02, 0.06, 0.09, 0.11, 0.14, 0.5, 1])
    assert stats.chisquare(np.histogram(p, edges)[0], np.diff(edges) * len(p)).pvalue > 0.001


def test_a_fitted_row_that_is_left_out_still_ties_with_its_like():
    assert_uniform(fitted("flags").tail_probability())


def test_ties_may_be_counted_in_place_of_ordered():
    fit = fitted("flags")
    rows = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, index=np.arange(8) - 8)
    chances = np.exp(fit.log_density(rows)).to_numpy()
    expected = (chances[:, None] >= chances) @ chances
    # Rows that are nearly tied may come in either order.
    found = fit.tail_probability(rows, ties="include")
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=0.03)
    twice = fit.tail_probability(pd.concat([rows, rows]), ties="include").to_numpy()
    np.testing.assert_array_equal(twice[:8], twice[8:])


@pytest.mark.parametrize("model", ["mixture", "features"])
def test_a_few_wild_rows_cannot_vouch_for_each_other(model):
    if model == "mixture":
        x, fit_model = workloads.blobs(0, 150, 4, 2, 6.0).x, thali.fit_mixture
    else:
        x, fit_model = workloads.features(0, 150, 10, 2).x, thali.fit_features
    x[:3] = 25.5 * (-1) ** np.arange(x.shape[1])
    fit = fit_model(
        x, **QUICK, **({"factors": False, "intensity": False} if model != "mixture" else {})
    )
    p = fit.tail_probability()
    assert np.all(p[:3] < 1e-6)
    assert_uniform(p[3:])
    assert np.all(fit.tail_probability(x[:2]) < 1e-6)
    assert np.all(fit.tail_probability(few=0)[:3] > 0.003)


@pytest.mark.slow
def test_fitted_rows_are_left_out_where_each_sways_the_fit():
    """With 20 columns and 80 rows, a row is much likelier for having been fitted."""
    x = np.random.default_rng(0).normal(size=(80, 20)) @ np.triu(np.ones((20, 20)))
    fit = thali.fit_mixture(x, 1, covariance="full", **QUICK | {"draws": 400})
    others = (
        thali.fit_mixture(np.delete(x, i, 0), 1, covariance="full", **QUICK) for i in range(8)
    )
    refitted = np.array([each.tail_probability(x[[i]])[0] for i, each in enumerate(others)])
    as_new = fit.tail_probability(x[::-1])[::-1][:8]
    assert (
        np.abs(fit.tail_probability()[:8] - refitted).mean() < np.abs(as_new - refitted).mean() / 2
    )


@pytest.mark.slow
def test_the_units_of_a_censored_column_change_nothing():
    table = of_every_kind(np.random.default_rng(0))
    other = thali.fit_mixture(table.assign(floor=table["floor"] / 2**27), **QUICK)
    np.testing.assert_allclose(
        other.tail_probability(), fitted("every kind").tail_probability(), atol=0.1
    )


def test_a_saved_fit_gives_the_same(tmp_path):
    fitted("numbers").save(tmp_path / "fit.nc")
    found = thali.load(tmp_path / "fit.nc").tail_probability()
    pd.testing.assert_series_equal(found, fitted("numbers").tail_probability())


@pytest.mark.parametrize("option", [{"few": -1}, {"ties": "mid"}])
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fitted("numbers").tail_probability(**option)
