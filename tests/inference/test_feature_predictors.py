"""A regression term beside the features, from the table to a whole fit."""

import itertools
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from harness import SHORT_CHAINS, assert_means, assert_same_spec
from scipy import special, stats

import thali
from thali.models.features.builder import feature_spec

pytestmark = SHORT_CHAINS
QUICK = {"draws": 150, "tune": 60, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
SAMPLE = {"chains": 1, "cores": 1, "random_seed": 0, "quiet": True}
NAMES = list("abcdefghij")


def trial(seed, rows=300):
    """The first feature goes with the dose, so a plain regression takes in part of it."""
    rng = np.random.default_rng(seed)
    dose, site = rng.normal(5, 2, rows), rng.choice(["north", "south"], rows)
    z = rng.random((rows, 2)) < np.c_[special.expit(dose - 6), np.full(rows, 0.3)]
    slopes, loadings = rng.normal(0, 0.7, (2, 10)), rng.normal(0, 2.5, (2, 10))
    means = np.c_[dose, site == "south"] @ slopes + z @ loadings
    table = pd.DataFrame(rng.normal(means), columns=NAMES).assign(dose=dose, site=site)
    return table, z, slopes, means


@cache
def fitted():
    return thali.fit_features(trial(0, 400)[0][:300], predictors=["dose", "site"], **QUICK)


def test_the_coefficients_are_those_of_an_enumeration():
    """Three rows and two slots, with the loadings and the coefficients integrated out."""
    x, dose = np.array([[2.0, -1], [0.3, 0.5], [-2, 3]]), np.array([[1.0], [-0.5], [2.0]])
    scores, means = [], []
    for bits in itertools.product([0, 1], repeat=6):
        z = np.reshape(bits, (3, 2))
        covariance, held = 0.49 * np.eye(3) + 2.25 * z @ z.T + 4 * dose @ dose.T, z.sum(axis=0)
        prior = special.betaln(held + 0.5, 4 - held).sum()
        scores.append(prior + stats.multivariate_normal(cov=covariance).logpdf(x.T).sum())
        means.append(4 * dose.T @ np.linalg.solve(covariance, x))
    with pm.Model():
        z = thali.BetaBernoulli("z", 1.0, shape=(3, 2))
        slopes = thali.Loadings("slopes", sigma=2.0, shape=(1, 2))
        loadings = thali.Loadings("loadings", sigma=1.5, shape=(2, 2))
        thali.LinearGaussian("x", z, loadings, 0.7, pt.dot(dose, slopes), observed=x)
        step = thali.FeatureGibbs()
        assert len(step.vars) == 3
        idata = pm.sample(4000, tune=20, step=step, **SAMPLE)
    assert_means(idata.posterior["slopes"].values[0], np.average(means, 0, special.softmax(scores)))


def test_a_feature_that_goes_with_a_predictor_is_told_from_it():
    covered = []
    for seed in range(6):
        table, z, slopes, _ = trial(seed)
        fit = thali.fit_features(table, predictors=["dose", "site"], **QUICK | {"chains": 1})
        assert (fit.n_features, fit.n_factors) == (2, 0)
        assert np.abs(np.corrcoef(z.T, fit.assignments.T)[:2, 2:]).max(axis=1).min() > 0.95
        found = fit.coefficients
        covered.append((found["lower"] < slopes.T.ravel()) & (slopes.T.ravel() < found["upper"]))
    assert found.index[:2].tolist() == [("a", "dose"), ("a", "site=south")]
    assert (found.index.names, [*found]) == (["column", "predictor"], ["mean", "lower", "upper"])
    assert stats.binomtest(np.sum(covered), np.size(covered), 0.9).pvalue > 0.001


def test_new_rows_are_predicted_given_their_predictors():
    (table, _, _, means), fit = trial(0, 400), fitted()
    new = table[300:]
    assert np.std(fit.reconstruct(new)[NAMES] - means[300:]).max() < 0.5
    assert np.std(fit.reconstruct()[NAMES] - means[:300]).max() < 0.5
    pd.testing.assert_frame_equal(fit.reconstruct(new)[["dose", "site"]], new[["dose", "site"]])
    hidden = new.assign(a=np.nan)
    assert np.std(fit.impute(hidden)["a"] - new["a"]) < 1.3
    lower, upper = fit.impute_interval(hidden)
    assert 0.8 < np.mean((lower["a"] < new["a"]) & (new["a"] < upper["a"])) < 0.98
    # Ten cells of unit noise, and a little for the features.
    assert fit.log_density(new).mean() == pytest.approx(-15.5, abs=0.7)
    assert fit.loo().elpd / 300 == pytest.approx(-15.5, abs=0.5)
    assert stats.kstest(fit.tail_probability(new), "uniform").pvalue > 0.001
    # The model itself gives about one new row in 300 a feature of its own.
    assert fit.tail_probability(new.assign(dose=new["dose"] + 6)).max() < 1 / 300


def test_simulated_rows_follow_their_predictors():
    table, rows = trial(0, 400)[0], fitted().simulate(3000, random_seed=0)
    found, expected = (x[NAMES].corrwith(x["dose"]) for x in (rows, table))
    # The model takes the features to be independent of the predictors, which the first is not.
    assert np.corrcoef(found, expected)[0, 1] > 0.8
    assert set(rows["site"]) == {"north", "south"}
    assert stats.kstest(fitted().tail_probability(rows[:400]), "uniform").pvalue > 0.001


def test_it_is_a_whole_fit(tmp_path):
    fit, new = fitted(), trial(0, 400)[0][300:]
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.coefficients, fit.coefficients)
    pd.testing.assert_series_equal(loaded.log_density(new), fit.log_density(new))
    assert "Predictor dose is clearest in" in repr(loaded)
    assert loaded.model["coefficients"].type.ndim == 2
    tree = fit.to_arviz("a", draws=20)
    replicates, observed = (tree[x]["a"] for x in ("posterior_predictive", "observed_data"))
    assert np.corrcoef(replicates.mean(["chain", "draw"]), observed)[0, 1] > 0.3
    assert len(np.ravel(fit.plot())) > 1
    plt.close("all")


def test_the_ready_made_model_is_the_same_and_makes_a_fit():
    table = trial(0, 400)[0]
    model = thali.latent_features(table[:300], predictors=["dose", "site"])
    step = thali.FeatureGibbs(model=model)
    assert len(step.vars) == len(model.free_RVs)
    assert_same_spec(step.chain.spec.regression, feature_spec(fitted().table).regression)
    fit = thali.FeatureFit.from_draws(model, pm.sample(150, tune=50, model=model, **SAMPLE))
    np.testing.assert_allclose(fit.coefficients, fitted().coefficients, atol=0.1)
    np.testing.assert_allclose(
        fit.log_density(table[300:]), fitted().log_density(table[300:]), atol=1
    )


def test_a_users_own_regression_makes_a_fit_of_its_rows():
    table, _, slopes, means = trial(0)
    x, design = table[NAMES].to_numpy(copy=True), np.c_[table["dose"], table["site"] == "south"]
    x[:40, 0] = np.nan
    with pm.Model() as model:
        z = thali.IndianBuffet("z", 1.0, shape=(300, 12))
        term = pt.dot(design, thali.Loadings("slopes", sigma=2.0, shape=(2, 10)))
        loadings = thali.Loadings("loadings", sigma=3.0, shape=(12, 10))
        thali.LinearGaussian("x", z, loadings, 1.0, term, observed=x)
        fit = thali.FeatureFit.from_draws(model, pm.sample(150, tune=50, **SAMPLE))
    np.testing.assert_allclose(fit.coefficients["mean"], slopes.T.ravel(), atol=0.4)
    assert np.std(fit.impute()[:40, 0] - means[:40, 0]) < 0.5
    assert fit.idata["row_means"].sizes["term"] == 2
    for method in (lambda: fit.log_density(x[:5]), fit.tail_probability):
        with pytest.raises(ValueError, match="differs between rows"):
            method()


@pytest.fixture(scope="module")
def discrete():
    """A fit with a flag, a rating and a count, and its imputations at doses of 1 and 9."""
    table, rng = trial(1, 500)[0], np.random.default_rng(0)
    latent = rng.normal(0.4 * (table["dose"].to_numpy()[:, None] - 5), size=(500, 2))
    table["flag"], table["rating"] = latent[:, 0] > 0, np.digitize(latent[:, 1], [-1, 0, 1]) + 1
    table["count"] = rng.poisson(np.exp(0.3 * table["dose"]))
    fit = thali.fit_features(table, predictors="dose", columns={"site": "ignore"}, **QUICK)
    return fit, fit.impute(table[:2].assign(dose=[1.0, 9.0], rating=np.nan, count=np.nan))


@pytest.mark.slow
def test_flags_ratings_and_counts_are_regressed_on_their_latent_scale(discrete):
    fit, filled = discrete
    found = fit.coefficients.xs("dose", level="predictor")
    np.testing.assert_allclose(found["mean"][["flag", "rating"]], 0.4, atol=0.12)
    assert filled["rating"].diff().iloc[1] > 1.5
    np.testing.assert_allclose(filled["count"].iloc[1], np.exp(2.7), rtol=0.5)


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="A count's latent scale is a power, and no logarithm.")
def test_a_log_linear_count_is_imputed_at_the_lowest_doses(discrete):
    np.testing.assert_allclose(discrete[1]["count"].iloc[0], np.exp(0.3), rtol=0.5)


def test_bad_predictors_are_refused():
    table = trial(0)[0]
    with pytest.raises(ValueError, match="no column 'age'"):
        thali.fit_features(table, predictors=["age"])
    with pytest.raises(ValueError, match="must be complete"):
        thali.fit_features(table.assign(dose=table["dose"].shift()), predictors=["dose"])
    with pytest.raises(ValueError, match="lack column 'dose'"):
        fitted().log_density(table.drop(columns="dose"))
