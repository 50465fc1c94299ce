"""Whole fits of tables whose columns play roles."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import role_tables
from harness import SHORT_CHAINS, assert_same_means
from role_tables import true_clusters
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import thali
from thali.inference.steps.values import UNCOMPILED

pytestmark = SHORT_CHAINS
QUICK = {"draws": 200, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
ROLES = ["covariates", "groups", "predictors", "errors", "sample_weight", "known"]


@cache
def fitted(role):
    table = getattr(role_tables, role)(np.random.default_rng(1), 500)
    fit = thali.fit_mixture(table.frame, **table.roles, **QUICK)
    assert fit.n_clusters == len(table.truth)
    return fit, table, table.truth[true_clusters(fit, table.labels)]


def assert_near(found, truth):
    """Within four posterior standard deviations, from the ends of 90% intervals."""
    middle, sd = (found["upper"] + found["lower"]) / 2, (found["upper"] - found["lower"]) / 3.29
    assert (np.abs(middle - truth.ravel()) < 4 * sd).all()


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gives_a_whole_fit(role, tmp_path):
    fit, (frame, _, labels, _), _ = fitted(role)
    assert adjusted_rand_score(labels, fit.predict(frame)) > 0.6
    assert fit.cut(1).n_clusters == 1
    assert fit.loo().elpd == pytest.approx(fit.table.weights @ fit.log_density(), abs=40)
    assert list(fit.simulate(5)) == list(fit.impute()) == list(fit.columns.index) == list(frame)
    exported = fit.to_arviz(draws=20)
    for name, observed in exported["observed_data"].data_vars.items():
        replicas, observed = exported["posterior_predictive"][name].values, observed.values
        assert role == "sample_weight" or replicas.std() == pytest.approx(observed.std(), rel=0.1)
    assert "prior_predictive" in exported.children
    fit.plot()
    plt.close("all")
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.predict_proba(frame), fit.predict_proba())
    assert loaded.model.named_vars.keys() == fit.model.named_vars.keys()


@pytest.mark.parametrize("role", ROLES[:-1])
def test_the_chains_log_likelihood_is_the_models_and_the_predictions(role):
    frame, roles, *_ = getattr(role_tables, role)(np.random.default_rng(2), 60)
    frame.iloc[::9, 0] = np.nan
    model = thali.gaussian_mixture(frame, 2, **roles)
    step = thali.MixtureGibbs(model=model, rng=0)
    point, [statistics] = step.step(step.step(model.initial_point())[0])
    logp = model.compile_fn(
        model.observedlogp, inputs=model.value_vars, mode=UNCOMPILED, on_unused_input="ignore"
    )
    assert statistics["loglik"] == pytest.approx(logp(point))
    fit = fitted(role)[0]
    totals = fit._log_likelihood(np.arange(500)).sum(axis=-1)
    np.testing.assert_allclose(totals, fit.idata["sample_stats"]["loglik"][:, fit._scored_draws])


def test_effects_are_found_and_move_the_predictions():
    fit, _, truth = fitted("covariates")
    assert_near(fit.effects, (truth - truth[0])[1:])
    rows = pd.DataFrame({"age": [30, 60], "smokes": "no"})
    chances = fit.weights_at(rows)
    odds = np.diff(np.log(chances.to_numpy()[:, 1:] / chances.to_numpy()[:, :1]), axis=0)[0] / 30
    np.testing.assert_allclose(odds, fit.effects["mean"].xs("age", level=1), atol=0.003)
    np.testing.assert_allclose(
        fit.predict_proba(rows.assign(a=np.nan, b=np.nan)), chances, atol=0.01
    )
    np.testing.assert_allclose(fit.weights_at(fit.table).mean(), fit.weights, atol=0.005)
    assert len(thali.plots.effects(fit)) == 2


def test_groups_have_weights_of_their_own_and_a_new_one_the_common_weights():
    fit, _, truth = fitted("groups")
    assert_near(fit.group_weights, truth.T)
    chances = fit.weights_at({"site": [4, 99]}).to_numpy()
    np.testing.assert_allclose(chances[0], fit.group_weights.loc[4, "mean"], atol=0.01)
    np.testing.assert_allclose(chances[1], truth.mean(axis=1), atol=0.1)


def test_lines_are_found_and_predict():
    fit, _, truth = fitted("predictors")
    assert_near(fit.coefficients, truth)
    lines = fit.coefficients["mean"].to_numpy().reshape(-1, 2)
    expected = fit.weights @ lines @ [[1, 1], [0, 10]]
    np.testing.assert_allclose(
        fit.conditional({"dose": [0, 10]}).mean()["response"], expected, atol=0.05
    )
    grid = pd.DataFrame({"response": np.linspace(-5, 25, 300)})
    averaged = np.exp(fit.marginal("response").log_density(grid))
    assert np.trapezoid(averaged, grid["response"]) == pytest.approx(1, abs=0.01)
    assert np.average(grid["response"], weights=averaged) == pytest.approx(
        fit.weights @ fit.means[:, 0], abs=0.05
    )
    assert len(thali.plots.regressions(fit)) == 1


@pytest.mark.parametrize(("shift", "clusters"), [(0, 1), (12, 2)])
def test_skewed_residuals_make_no_cluster_and_a_parallel_line_does(shift, clusters):
    rng = np.random.default_rng(0)
    dose, second = rng.uniform(0, 10, 1000), np.arange(1000) % 2
    table = {"dose": dose, "response": 2 * dose + rng.gamma(2, size=1000) + shift * second}
    fit = thali.fit_mixture(table, predictors="dose", **QUICK)
    assert fit.idata["posterior"]["n_occupied"].mean() > clusters + 0.9
    assert fit.n_clusters == clusters
    assert_near(fit.coefficients.xs("dose", level="predictor"), np.full(clusters, 2.0))


@pytest.mark.slow
def test_regressions_go_with_rounded_clipped_and_missing_cells():
    frame, roles, labels, truth = role_tables.predictors(np.random.default_rng(1), 400)
    response = (frame["response"] * 2).round().clip(upper=14).mask(frame.index % 20 == 0)
    fit = thali.fit_mixture(frame.assign(response=response), len(truth), **roles, **QUICK)
    assert fit.table.schema[0].ceiling == 14
    assert_near(fit.coefficients, 2 * truth[true_clusters(fit, labels)])
    cases = pd.DataFrame({"response": np.arange(-6.0, 15), "dose": 4.0})
    assert np.exp(fit.log_density(cases)).sum() == pytest.approx(1, abs=0.02)
    assert fit.impute_draws(n=1)[0]["response"].between(-8, 14).all()


def test_errors_are_deconvolved_and_true_values_are_covered():
    fit, _, truth = fitted("errors")
    assert_near(fit.profiles().xs("sd", level="statistic"), truth)
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    true = role_tables.blobs(
        rng, labels, role_tables.errors(np.random.default_rng(1), 500).truth[labels]
    )
    rows = (true + 0.7 * rng.normal(size=true.shape)).assign(da=0.7, db=0.7)
    assert np.std((fit.impute(rows, true_values=True) - true)[["a", "b"]].to_numpy()) < 0.4
    lower, upper = (x[["a", "b"]] for x in fit.impute_interval(rows, true_values=True))
    assert 0.8 < np.mean((lower < true) & (true < upper)) < 0.96
    pd.testing.assert_frame_equal(fit.impute(rows), rows)


def test_errors_may_be_arrays_of_spreads_or_of_covariances():
    frame, roles, *_ = role_tables.errors(np.random.default_rng(0), 100)
    x, sds = frame[["a", "b"]].to_numpy(), frame[["da", "db"]].to_numpy()
    named = thali.fit_mixture(frame, 3, **roles, **QUICK)
    for errors in (sds, sds[:, :, None] ** 2 * np.eye(2)):
        fit = thali.fit_mixture(x, 3, errors=errors, **QUICK)
        np.testing.assert_allclose(fit.means, named.means[:, :2], atol=1e-6)
        np.testing.assert_allclose(
            fit.log_density(fit.with_roles(x, errors=errors)), named.log_density(), atol=1e-6
        )
        np.testing.assert_allclose(
            fit.log_density(x), named.log_density(frame.assign(da=0, db=0)), atol=1e-6
        )
        assert fit.impute(true_values=True).shape == fit.simulate(100).shape == x.shape


def test_survey_weights_describe_the_population_in_any_unit():
    fit, (frame, roles, *_), truth = fitted("sample_weight")
    np.testing.assert_allclose(fit.weights, truth, atol=0.08)
    assert "pseudo-posterior" in repr(fit)
    other = thali.fit_mixture(frame.assign(w=frame["w"] / 7e5), **roles, **QUICK)
    np.testing.assert_array_equal(other.weights, fit.weights)


def test_equal_weights_change_nothing_and_zero_weights_drop_rows():
    x = role_tables.known(np.random.default_rng(0), 90).frame[["a", "b"]].to_numpy()
    plain = thali.fit_mixture(x, 3, **QUICK)
    np.testing.assert_array_equal(
        thali.fit_mixture(x, 3, sample_weight=np.full(90, 7), **QUICK).means, plain.means
    )
    fit = thali.fit_mixture(np.r_[x, x[:20] + 30], sample_weight=np.arange(110) < 90, **QUICK)
    assert fit.means.max() < 6


@pytest.mark.slow
def test_the_weighted_chain_is_near_the_pseudo_posterior():
    """One weight, of two known components that overlap, has a pseudo-posterior by quadrature."""
    rng = np.random.default_rng(0)
    x, weights = rng.normal(2.0 * (rng.random(600) < 0.3)), rng.lognormal(0, 0.7, 600)
    with pm.Model() as model:
        w = thali.Weights("w", thali.FixedNumber(), 2)
        factors = thali.InverseWishartFactors("factors", 1e7, [1.0], w, 1)
        means = thali.IndependentMeans("means", [0.0], 10.0, w)
        thali.GaussianMixture("x", w, means, factors, sample_weight=weights, observed=x[:, None])
    idata = pm.sample(
        6000,
        tune=200,
        model=model,
        chains=1,
        cores=1,
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
    )
    drawn = idata["posterior"]["means"].values[0, :, :, 0]
    upper = np.take_along_axis(idata["posterior"]["w"].values[0], drawn.argmax(1)[:, None], 1)
    found = np.c_[upper, np.sort(drawn)]
    grid = np.stack(
        np.meshgrid(*np.linspace([0.05, -0.6, 1.0], [0.65, 0.5, 3.0], 28).T), -1
    ).reshape(-1, 3)
    terms = np.log([1 - grid[:, :1], grid[:, :1]]) + stats.norm.logpdf(x, grid.T[1:, :, None])
    chances = softmax(logsumexp(terms, axis=0) @ (weights * weights.sum() / (weights @ weights)))
    mean = chances @ grid
    sd = np.sqrt(chances @ (grid - mean) ** 2)
    np.testing.assert_allclose((found.mean(axis=0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(found.std(axis=0) / sd, 1, atol=0.12)


def test_known_rows_keep_their_names_and_a_new_cluster_appears():
    fit, (frame, *_), _ = fitted("known")
    assert set(fit.names) == {"oak", "elm", None}
    named = frame["tree"].notna()
    assert (fit.names[fit.labels[named]].to_numpy() == frame["tree"][named]).all()
    assert (fit.uncertainty[named] == 0).all()


@pytest.mark.parametrize("options", [{}, {"merge": False}, {"components": 2}])
def test_names_part_one_blob_and_join_two(options):
    rng = np.random.default_rng(0)
    x = rng.normal(np.repeat([[0, 0], [1.2, 0], [1.2, 9]], 100, axis=0))
    names = np.where(np.arange(300) % 2, np.repeat(["p", "q", "q"], 100), None)
    fit = thali.fit_mixture(x, known=names, **options, **QUICK)
    assert fit.n_clusters == 2
    assert (fit.names[fit.labels].to_numpy()[1::2] == names[1::2]).all()
    assert set(fit.names[fit.labels[200:]]) == {"q"}


def test_named_rows_on_a_border_do_not_name_the_cluster_beyond_it():
    x = np.random.default_rng(0).normal(np.repeat([[0, 0], [4, 0]], 400, axis=0))
    fit = thali.fit_mixture(x, known=np.repeat(["p", None], [300, 500]), **QUICK)
    assert x[:300, 0].max() > 2
    assert set(fit.names) == {"p", None}
    assert np.mean(fit.names[fit.labels[400:]].isna()) > 0.9


@pytest.mark.slow
def test_all_that_can_go_together_do_with_every_kind_of_column():
    rng = np.random.default_rng(0)
    frame, roles, labels, _ = role_tables.covariates(rng, 400)
    frame = frame.assign(
        a=frame["a"] + 0.1 * frame["age"],
        visits=rng.poisson(np.array([1, 4, 9])[labels]),
        pet=np.where(rng.random(400) < 0.8, np.array(["cat", "dog", "fish"])[labels], "dog"),
        site=rng.integers(4, size=400),
        w=rng.uniform(1, 3, 400),
        name=np.where((labels == 0) & (rng.random(400) < 0.2), "first", None),
    )
    more = {"groups": "site", "known": "name", "sample_weight": "w", "predictors": "age"}
    fit = thali.fit_mixture(frame, **roles, **more, **QUICK)
    assert adjusted_rand_score(labels, fit.labels) > 0.9
    assert_near(fit.coefficients.xs(("a", "age"), level=(1, 2)), np.full(3, 0.1))


@pytest.mark.slow
@pytest.mark.parametrize("role", ["weights", "means"])
def test_a_users_own_weights_or_means_for_each_row_make_a_fit(role):
    table = role_tables.covariates if role == "weights" else role_tables.predictors
    frame, _, labels, truth = table(np.random.default_rng(1), 200)
    x = frame.iloc[:, : 2 if role == "weights" else 1].to_numpy()
    given = stats.zscore(frame["age" if role == "weights" else "dose"].to_numpy())
    count, columns = len(truth), x.shape[1]
    start = np.array([x[labels == k].mean(axis=0) for k in range(count)])

    def sample(own):
        with pm.Model(coords={"component": range(count), "term": [0], "response": [0]}) as model:
            weights = thali.Weights("weights", thali.FixedNumber(), count)
            factors = thali.InverseWishartFactors(
                "factors", 6.0, np.eye(columns)[np.tril_indices(columns)], count, columns
            )
            means = thali.IndependentMeans("means", np.zeros(columns), 10.0, count, initval=start)
            if role == "weights":
                b = thali.IndependentMeans("b", [0.0], 1.5, count, dims=("component", "term"))
                logs = pt.log(weights) + given[:, None] * b[:, 0]
                options = (
                    {"weights": pt.special.softmax(logs, axis=1)}
                    if own
                    else {"covariates": given, "effects": b}
                )
            else:
                b = thali.Coefficients(
                    "b", 1.0, 0.05, factors, count, columns, dims=("component", "term", "response")
                )
                options = (
                    {"means": means + given[:, None, None] * b[:, 0]}
                    if own
                    else {"predictors": given, "coefficients": b}
                )
            thali.GaussianMixture(
                "x",
                **{"weights": weights, "means": means, "factors": factors} | options,
                observed=x,
            )
            idata = pm.sample(
                600,
                tune=400,
                chains=1,
                cores=1,
                random_seed=0,
                progressbar=False,
                compute_convergence_checks=False,
                initvals={
                    "b": np.array(
                        [np.polyfit(given[labels == k], x[labels == k], 1)[0] for k in range(count)]
                    )[:, None]
                }
                if role == "means"
                else None,
            )
        return thali.MixtureFit.from_draws(model, idata)

    own, pieces = sample(True), sample(False)
    assert adjusted_rand_score(own.labels, pieces.labels) > 0.95
    draws = []
    for fit in (own, pieces):
        posterior = fit.idata["posterior"].isel(
            chain=0, cluster=np.argsort(true_clusters(fit, labels))
        )
        b = posterior["b"].values.reshape(600, -1)
        draws.append(
            np.c_[
                b - b[:, :1] * (role == "weights"),
                posterior["weights"],
                posterior["means"].values.reshape(600, -1),
            ]
        )
    assert_same_means(*draws)
    assert own.loo().elpd == pytest.approx(pieces.loo().elpd, abs=1.5)
    with pytest.raises(ValueError, match="with_roles"):
        own.predict(x)
    name = "covariates" if role == "weights" else "predictors"
    np.testing.assert_allclose(
        pieces.log_density(pieces.with_roles(x, **{name: given})), pieces.log_density()
    )
