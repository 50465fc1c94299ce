"""The steps through `pm.sample`, on the ready-made model and on models of a user's own."""

import itertools
import logging
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import workloads
from harness import assert_frequencies, assert_means, assert_same_spec
from pymc.variational.opvi import ParametrizationError
from scipy import special, stats

import thali
from thali import buffet
from thali.inference.diagnostics import calibrate
from thali.inference.steps.values import evaluate
from thali.models.core import UnsupportedModelError
from thali.models.features.builder import feature_spec
from thali.models.hyperpriors import LearnedGamma
from thali.models.spec import map_tensors

TWO_ROWS = np.array([[2, -1, 1.5, 0.5], [1, -2, 0.2, 1.5]])
THREE_ROWS = np.array([[1.5, -1.0], [1.0, -0.4], [0.2, 1.2]])


def sample(model, draws, tune=300, **options):
    options = {"chains": 1, "cores": 1, "random_seed": 0} | options
    return pm.sample(
        draws, tune=tune, model=model, quiet=True, compute_convergence_checks=False, **options
    )


def matrices(rows, slots):
    cells = itertools.product((0, 1), repeat=rows * slots)
    return np.array(list(cells), np.int8).reshape(-1, rows, slots)


def finite_prior(z, alpha):
    m = z.sum(axis=-2)
    return special.betaln(m + alpha / z.shape[-1], z.shape[-2] - m + 1).sum(axis=-1)


def assert_posterior_of_z(idata, states, scores):
    expected = dict(zip(map(bytes, states), special.softmax(scores), strict=True))
    assert_frequencies(list(map(bytes, idata.posterior["z"].values[0])), expected)


def test_bare_sample_gives_the_two_row_answer():
    fixed = {"alpha": 3, "noise_sd": 0.3, "loading_sd": 1}
    model = thali.latent_features(TWO_ROWS, offset=False, noise="shared", **fixed)
    idata = sample(model, 30_000, var_names=["z"])
    z = idata.posterior["z"].values[0]
    assert set(idata.sample_stats) == {"loglik", "n_features"}
    np.testing.assert_array_equal(idata.sample_stats["n_features"][0], z.any(axis=1).sum(axis=1))
    assert_means(np.c_[z.any(axis=1).sum(axis=1), z.all(axis=1).sum(axis=1)], [4.1750, 1.6277])


def test_same_seed_gives_the_same_draws_however_the_chains_run():
    x = workloads.blocks(0, 40).x
    x[::7, ::5] = np.nan
    model = thali.latent_features(x, prior="stick-breaking")
    runs = [{"cores": 1}, {"cores": 2, "mp_ctx": "fork"}, {"cores": 2, "mp_ctx": "spawn"}]
    first, *others = (sample(model, 20, 10, chains=2, **run).posterior.dataset for run in runs)
    assert all(first.equals(other) for other in others)
    assert not first.sel(chain=0, drop=True).equals(first.sel(chain=1, drop=True))


def test_step_pickles_without_the_model_and_resumes_from_its_state():
    model = thali.latent_features(workloads.blocks(0, 30).x)
    step = thali.FeatureGibbs(model=model, rng=1)
    start = model.initial_point()
    before = {name: value.copy() for name, value in start.items()}
    point, _ = step.step(start)
    assert all(np.array_equal(start[name], before[name]) for name in start)
    assert b"pymc.model" not in pickle.dumps(step)
    state = step.sampling_state
    expected, _ = step.step(point)
    step.sampling_state = state
    again, _ = step.step(point)
    assert all(np.array_equal(expected[name], again[name]) for name in point)


def test_forward_sampling_and_log_likelihood():
    x = workloads.blocks(0, 30).x
    x[0, :3] = np.nan
    model = thali.latent_features(x)
    prior = pm.sample_prior_predictive(5, model=model, random_seed=0)
    assert prior.prior["z"].dims == ("chain", "draw", "row", "slot")
    assert np.isfinite(prior.prior_predictive["x"]).all()
    idata = sample(model, 50, 20)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    total = idata.log_likelihood["x"].sum(["row", "measure"])
    np.testing.assert_allclose(total, idata.sample_stats["loglik"])
    new = pm.sample_posterior_predictive(idata, model=model, random_seed=0, progressbar=False)
    assert np.nanstd(new.posterior_predictive["x"].mean(["chain", "draw"]) - x) < 0.6


def test_default_model_is_calibrated():
    def quantities(draw):
        mean = draw["offset"] + draw["z"] @ draw["loadings"]
        errors = np.sum(((draw["x"] - mean) / draw["noise_sd"]) ** 2)
        used = draw["z"].any(axis=0).sum()
        return {name: draw[name] for name in ("alpha", "noise_sd")} | {
            "features": used,
            "mean": mean[0],
            "errors": errors,
        }

    model = thali.latent_features(np.random.default_rng(0).normal(size=(6, 2)))
    assert calibrate(model, quantities, simulations=25, draws=600, tune=200, random_seed=0).passed


def test_any_hyperprior_goes_to_nuts():
    """Two rows' covariance depends on a class through its three numbers, so a grid integrates."""
    priors = {"alpha": pm.HalfNormal.dist(2), "loading_sd": pm.LogNormal.dist(0, 0.3)}
    model = thali.latent_features(
        TWO_ROWS, max_features=16, offset=False, noise="shared", noise_sd=0.5, **priors
    )
    idata = sample(model, 6000)
    first, second, both, alpha, spread = np.ix_(
        *[np.arange(11)] * 3, np.linspace(0.02, 10, 100), np.geomspace(0.25, 4, 40)
    )
    count = first + second + both
    score = count * np.log(alpha / 2) - 1.5 * alpha + stats.halfnorm.logpdf(alpha, scale=2)
    score = score - sum(special.gammaln(n + 1) for n in (first, second, both))
    one, two = ((n + both) * spread**2 + 0.25 for n in (first, second))
    link, (xx, xy), (_, yy) = both * spread**2, *(TWO_ROWS @ TWO_ROWS.T)
    determinant = one * two - link**2
    score = (
        score - 2 * np.log(determinant) - (two * xx - 2 * link * xy + one * yy) / determinant / 2
    )
    chance = special.softmax(score + stats.norm.logpdf(np.log(spread), 0, 0.3))
    found = [
        idata.sample_stats["n_features"],
        idata.posterior["alpha"],
        idata.posterior["loading_sd"],
    ]
    assert "diverging" in idata.sample_stats
    assert_means(np.vstack(found).T, [np.sum(chance * each) for each in (count, alpha, spread)])


def regression(covariate, x, slots):
    with pm.Model() as model:
        data, observed = pm.Data("covariate", covariate), pm.Data("observed", x)
        z = thali.BetaBernoulli("z", 1.5, shape=(data.shape[0], slots))
        loadings = thali.Loadings("loadings", sigma=1.0, shape=(slots, x.shape[1]))
        slope = pm.Normal("slope", 0, 2, shape=x.shape[1])
        pm.Normal("x", data[:, None] * slope + z @ loadings, 0.5, observed=observed)
    return model


def test_regression_term_matches_the_enumeration():
    covariate, states = np.array([1.0, -0.5, 0.3]), matrices(3, 2)
    idata = sample(regression(covariate, THREE_ROWS, 2), 8000)
    covariances = states @ states.mT + 0.25 * np.eye(3) + 4 * np.outer(covariate, covariate)
    scores = [
        stats.multivariate_normal(cov=each).logpdf(THREE_ROWS.T).sum() for each in covariances
    ]
    scores += finite_prior(states, 1.5)
    assert "loglik" in idata.sample_stats
    assert_posterior_of_z(idata, states, scores)
    slopes = 4 * covariate @ np.linalg.solve(covariances, THREE_ROWS)
    assert_means(idata.posterior["slope"].values[0], special.softmax(scores) @ slopes)


def test_features_do_not_absorb_a_regression_term():
    rng = np.random.default_rng(0)
    truth, covariate = workloads.blocks(0, 200), rng.normal(size=200)
    slope = rng.normal(size=36)
    model = regression(covariate, truth.x + np.outer(covariate, slope), 12)
    idata = sample(model, 50, 150)
    assert np.sum(idata.posterior["z"].values[0, -1].sum(axis=0) > 10) == 4
    np.testing.assert_allclose(idata.posterior["slope"].mean(["chain", "draw"]), slope, atol=0.15)
    fit = thali.FeatureFit.from_draws(model, idata)
    means = truth.z @ truth.loadings + np.outer(covariate, slope)
    assert np.std(fit.reconstruct() - means) < 0.15
    assert fit.idata["row_means"].sizes["term"] == 1
    with pytest.raises(ValueError, match="differs between rows"):
        fit.transform(truth.x)


@pytest.mark.parametrize("coupled", [False, True])
def test_counts_under_the_general_step_match_the_enumeration(coupled):
    """Coupling the rows makes the stand-in likelihood wrong, which the correction must mend."""
    y, rates = np.array([[4, 0], [3, 2], [0, 0]]), np.array([[3.0, 0], [1, 1], [0, 2]])
    with pm.Model() as model:
        z = thali.IndianBuffet("z", 1.0, 2.0, 0.2, shape=(3, 3))
        pm.Poisson("y", 0.2 + z @ rates, observed=y)
        if coupled:
            pm.Potential("penalty", -0.7 * (z.sum() - 4.0) ** 2 + 2.0 * z[0, 0] * z[2, 0])
    states = matrices(3, 3)
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert_posterior_of_z(sample(model, 5000), states, [logp({"z": each}) for each in states])


def test_general_step_learns_alpha_and_sticks():
    with pm.Model() as model:
        sticks = thali.FeatureSticks("sticks", LearnedGamma("alpha", 4, 2), shape=3)
        z = thali.StickBreaking("z", sticks, shape=(2, 3))
        pm.Bernoulli("y", pt.where(z.any(axis=1), 0.9, 0.2), observed=[1, 0])
    posterior = sample(model, 5000).posterior
    rng = np.random.default_rng(0)
    alpha = rng.gamma(4, 0.5, 10**6)
    none = np.prod(1 - np.cumprod(rng.beta(alpha, 1, (3, len(alpha))), axis=0), axis=0)
    one, zero = 0.2 * none + 0.9 * (1 - none), 0.8 * none + 0.1 * (1 - none)
    expected = [np.average(each, weights=one * zero) for each in (alpha, 0.1 * (1 - none) / zero)]
    found = posterior["alpha"].values[0], posterior["z"].values[0, :, 1].any(axis=1)
    assert_means(np.transpose(found), expected)


def test_general_step_evaluates_a_few_terms_a_column():
    rng = np.random.default_rng(0)
    truth, rates = rng.random((300, 4)) < 0.3, rng.gamma(1, 5, (4, 10))
    with pm.Model() as model:
        z = thali.BetaBernoulli("z", 2.0, shape=truth.shape)
        pm.Poisson("y", 0.1 + z @ rates, observed=rng.poisson(0.1 + truth @ rates))
        step, calls = thali.ColumnGibbs(), []
    terms = step.terms
    step.terms = lambda *values: calls.append(1) or terms(*values)
    idata = sample(model, 20, 20, step=step)
    assert len(calls) <= 40 * (1 + 3 * 4)
    assert np.mean(idata.posterior["z"].values[0, -1] == truth) > 0.9


def test_extra_term_on_the_loadings_and_z_is_sampled_right():
    with pm.Model() as model:
        z = thali.BetaBernoulli("z", 1.5, shape=(3, 2))
        loadings = thali.Loadings("loadings", sigma=1.0, shape=(2, 2))
        thali.LinearGaussian("x", z, loadings, 0.7, observed=THREE_ROWS)
        pm.Potential("extra", 1.5 * z[2].sum() - 1.5 * pt.sum(loadings**2))
    states = matrices(3, 2)
    scores = [buffet.log_marginal_likelihood(THREE_ROWS, each, 0.7, 0.5) for each in states]
    scores += finite_prior(states, 1.5) + 1.5 * states[:, 2].sum(axis=1)
    assert_posterior_of_z(sample(model, 5000), states, scores)
    with pytest.raises(UnsupportedModelError, match="'z' also feeds 'extra'"):
        thali.FeatureGibbs(model=model)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("alpha", {"alpha"}),
        ("noise_sd", {"noise_sd"}),
        ("loading_ratio", {"loading_ratio"}),
        ("offset", {"offset", "offset_ratio", "noise_sd"}),
    ],
)
def test_a_variable_with_another_use_is_left_to_nuts(name, lost):
    with thali.latent_features(THREE_ROWS) as model:
        pm.Normal("second", model[name].sum(), observed=1.0)
    taken = {rv.name for rv in thali.FeatureGibbs.match(model, model["z"]).variables.values()}
    assert taken == {rv.name for rv in model.free_RVs} - lost


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu": 1.0}, "prior mean of 'loadings' is not zero"),
        ({"sigma": np.ones((3, 2))}, "'z' has no linear-Gaussian likelihood"),
        ({"term": lambda z, a: z[:, :1]}, "'z' also feeds"),
        ({"term": lambda z, a: a[0]}, "'loadings' also feeds"),
        ({"term": lambda z, a: z @ a}, "'z' also feeds"),
    ],
)
def test_conjugate_step_refuses_by_name(change, message):
    with pm.Model():
        z = thali.IndianBuffet("z", 1.0, shape=(3, 4))
        loadings = thali.Loadings("loadings", change.get("mu", 0.0), 1.0, shape=(4, 2))
        mu = z @ loadings + change.get("term", lambda *_: 0)(z, loadings)
        pm.Normal("x", mu, change.get("sigma", 1.0), observed=THREE_ROWS)
        with pytest.raises(UnsupportedModelError, match=message):
            thali.FeatureGibbs()


def test_step_follows_set_data_and_do():
    x = workloads.blocks(0, 60).x
    with pm.Model() as model:
        z = thali.IndianBuffet("z", 1.0, shape=(60, 20))
        noise = thali.Scale("noise", 0.01, 100)
        loadings = thali.Loadings("loadings", sigma=noise, shape=(20, 36))
        thali.LinearGaussian("x", z, loadings, noise, observed=pm.Data("data", x))
        step = thali.FeatureGibbs()
    assert sample(model, 50, 20, step=step).posterior["noise"].mean() == pytest.approx(
        0.5, abs=0.03
    )
    x[0, 0] = np.nan
    pm.set_data({"data": 10 * x}, model=model)
    assert sample(model, 50, 20, step=step).posterior["noise"].mean() == pytest.approx(5, abs=0.3)
    assert sample(pm.do(model, {"noise": 50.0}), 50, 20).posterior["loadings"].std() > 30


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": thali.IBP(2.0, 0.3), "alpha": 3, "loading_sd": "shared"},
        {"prior": "beta-bernoulli", "noise_sd": np.arange(1, 6), "max_features": 7},
        {"prior": "stick-breaking", "offset": False, "noise": "shared"},
        {"noise_sd": 0.5, "loading_sd": np.arange(1, 6)},
    ],
)
def test_the_matcher_recovers_the_builders_spec(options):
    x = workloads.features(0, 60, 4, 2).x
    x = np.c_[x, x.sum(axis=1)]
    x[0, 0] = np.nan
    model = thali.latent_features(x, **options)
    found = map_tensors(thali.FeatureGibbs.match(model, model["z"]).spec, evaluate)
    assert_same_spec(found, feature_spec(x, **options))
    with pytest.raises(AssertionError):
        assert_same_spec(found, feature_spec(x, **options | {"alpha": 9}))


@pytest.mark.parametrize("both", [False, True])
def test_one_ratio_may_serve_the_loadings_and_the_offset(both):
    with pm.Model() as model:
        z, ratio = thali.BetaBernoulli("z", 1.5, shape=(3, 2)), thali.Scale("ratio", 0.3, 3)
        loadings = thali.Loadings("loadings", sigma=ratio, shape=(2, 2))
        more = thali.Scale("more", 0.999, 1.001) if both else 1
        offset = thali.Loadings("offset", sigma=ratio * more, shape=2)
        thali.LinearGaussian("x", z, loadings, 0.7, offset, observed=THREE_ROWS)
    taken = {rv.name for rv in thali.FeatureGibbs.match(model, z).variables.values()}
    assert taken == {"z", "ratio", "loadings", "offset"}
    states, grid = matrices(3, 2), np.geomspace(0.3, 3, 201)[1::2]
    scores = [
        [buffet.log_marginal_likelihood(THREE_ROWS, np.c_[z, [1] * 3], 0.7, r) for z in states]
        for r in grid
    ]
    chances = special.softmax(scores + finite_prior(states, 1.5)).sum(axis=1)
    assert_means(sample(model, 4000).posterior["ratio"].values.T, [chances @ grid])


def test_step_options_pass_through_sample():
    model = thali.latent_features(workloads.blocks(0, 40).x)
    options = {"sampler": "collapsed", "sweeps": 2, "search": False}
    steps = {"thali": {"features": options}}, {"step": thali.FeatureGibbs(model=model, **options)}
    given, made, default = (sample(model, 5, 2, **o).sample_stats["loglik"] for o in (*steps, {}))
    assert given.equals(made)
    assert not given.equals(default)


def test_nuts_by_request_leaves_z_to_the_step_and_is_right():
    with pm.Model() as model:
        z = thali.BetaBernoulli("z", 1.5, shape=(3, 2))
        loadings = thali.Loadings("loadings", sigma=1.0, shape=(2, 2))
        thali.LinearGaussian("x", z, loadings, 0.7, observed=THREE_ROWS)
        with pytest.raises(ParametrizationError, match="Discrete variables are not supported"):
            pm.fit(10)
        idata = sample(model, 5000, step=pm.NUTS())
    states = matrices(3, 2)
    scores = [buffet.log_marginal_likelihood(THREE_ROWS, each, 0.7, 1) for each in states]
    assert_posterior_of_z(idata, states, scores + finite_prior(states, 1.5))


def test_find_map_is_refused_and_the_density_is_not():
    model = thali.latent_features(THREE_ROWS, max_features=2)
    with pytest.raises(ValueError, match="find_MAP cannot move"):
        pm.find_MAP(model=model, return_inferencedata=True, jitter=False)
    whole, terms = model.logp(jacobian=False), model.logp(jacobian=False, sum=False)
    logp = model.compile_fn([whole, sum(map(pt.sum, terms))], mode="FAST_COMPILE")
    assert np.isclose(*logp(model.initial_point()))


def test_floatx_of_32_bits_changes_nothing():
    x = workloads.features(0, 100, 20, 2).x + 1e6
    expected = sample(thali.latent_features(x, prior="stick-breaking"), 5, 2).posterior
    with pytensor.config.change_flags(floatX="float32"):
        model = thali.latent_features(x, prior="stick-breaking")
        idata = sample(model, 5, 2)
        assert thali.FeatureFit.from_draws(model, idata).n_features == 2
    for name, values in expected.items():
        np.testing.assert_allclose(idata.posterior[name], values, rtol=1e-5)


def test_logp_is_finite_at_a_gap_however_the_value_is_held():
    x, value = thali.LinearGaussian.dist([[1]], [[5.0, 5.0]], sigma=1), pt.matrix()
    row, expected = np.array([[5.0, np.nan]]), [[stats.norm.logpdf(0), 0]]
    np.testing.assert_allclose(pm.logp(x, value).eval({value: row}), expected, rtol=1e-6)
    np.testing.assert_allclose(pm.logp(x, 1 * pytensor.shared(row)).eval(), expected, rtol=1e-6)


def test_a_fit_after_do_keeps_the_columns_names():
    frame = pd.DataFrame(workloads.features(0, 60, 3, 1).x, range(5, 65), ["a", "b", "c"])
    model = pm.do(thali.latent_features(frame), {"alpha": 2.0})
    found = thali.FeatureFit.from_draws(model, sample(model, 20, 5))
    assert list(found.loadings.columns) == ["a", "b", "c"]
    assert found.assignments.index.equals(frame.index)


def test_advice_on_a_full_cap_and_a_large_trace(caplog):
    caplog.set_level(logging.WARNING, "pymc")
    model = thali.latent_features(workloads.blocks(0, 60).x, max_features=2)
    step = thali.FeatureGibbs(model=model)
    step.setup_chain(0, 0, 10**7)
    assert "`var_names`" in caplog.text
    point = model.initial_point()
    for _ in range(300):
        point, _ = step.step(point)
    assert caplog.text.count("All 2 slots of 'z' are in use") == 1


@pytest.mark.parametrize("options", [{}, {"max_features": 4, "prior": "beta-bernoulli"}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pymcs_posterior_predictive_refuses_a_fits_aligned_draws(options):
    quick = {"draws": 50, "chains": 1, "random_seed": 0, "progressbar": False}
    fit = thali.fit_features(workloads.blocks(0, 100).x, **quick, **options)
    assert fit.n_features == 4
    with pytest.raises(ValueError, match=r"fit\.simulate or fit\.to_arviz"):
        pm.sample_posterior_predictive(fit.idata, model=fit.model, progressbar=False)
