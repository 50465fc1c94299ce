"""Users' own models: our step takes what it knows, NUTS takes the rest, or the model is refused."""

import numpy as np
import pymc as pm
import pytest
from harness import SHORT_CHAINS, assert_means, assert_same_means, assert_same_spec
from mixture_oracle import conjugate_evidence, finite_prior, log_joint, restaurant_prior
from pymc.step_methods.compound import flatten_steps
from scipy import special, stats
from von_mises import VonMises

import thali

RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 2
COVARIATE = LABELS - 0.5 + RNG.normal(0, 0.7, 60)
X = RNG.normal(0, 0.7, (60, 1)) + 4.0 * LABELS[:, None] - 2.0
OPTIONS = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "random_seed": 0}


def mixture(weights, slots=2, x=X, scale=0.8, **options):
    factors = thali.InverseWishartFactors("factors", 3.5, scale, slots, columns=1)
    means = thali.ConjugateMeans("means", [0.0], 0.1, factors, slots)
    return thali.GaussianMixture("x", weights, means, factors, observed=x, **options)


def sample(model, draws=3000, **options):
    idata = pm.sample(draws, tune=400, model=model, **OPTIONS, **options)
    return {name: value.values[0] for name, value in idata.posterior.items()} | {
        name: value.values[0] for name, value in idata.sample_stats.items()
    }


def steps_of(model):
    chosen = pm.sampling.mcmc.assign_step_methods(model)[1]
    steps = pm.sampling.mcmc.instantiate_steppers(
        model, [], chosen, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    steps = flatten_steps(pm.step_methods.CompoundStep(steps) if isinstance(steps, list) else steps)
    return [
        (type(step).__name__, {model.values_to_rvs[v].name for v in step.vars}) for step in steps
    ]


def by_nuts(model, **options):
    return sample(model, step=pm.NUTS(model=model), initvals={"means": [[-2.0], [2.0]]}, **options)


def ordered(draws, name):
    """A per-component variable, with the component of the lower mean first."""
    order = np.argsort(draws["means"][:, :, 0], axis=1)
    return np.take_along_axis(
        draws[name], order.reshape(*order.shape, *[1] * (draws[name].ndim - 2)), 1
    )


def summary(draws, *others):
    parts = [ordered(draws, "means"), np.log(np.abs(ordered(draws, "factors"))), *others]
    first = np.column_stack([part.reshape(len(part), -1) for part in parts])
    return np.c_[first, np.abs(first - first.mean(0))]


@pytest.mark.slow
def test_nuts_on_the_ready_made_model_agrees_with_our_step():
    x = np.c_[X, X * LABELS[:, None] + np.random.default_rng(1).normal(size=(60, 1))]
    model = thali.gaussian_mixture(x, components=2)
    start = {"means": [[-2.0, 0.0], [2.0, 2.0]]}
    assert [name for name, _ in steps_of(model)] == ["MixtureGibbs"]
    ours, nuts = sample(model, 8000), sample(model, 2000, step=pm.NUTS(model=model), initvals=start)

    def of(draws):
        hyperparameters = (
            np.log(draws["excess_dof"]),
            np.log(draws["mean_precision"]),
            draws["scale"],
        )
        return summary(draws, ordered(draws, "weights"), *hyperparameters)

    assert_same_means(of(ours), of(nuts))


TINY = np.array([[-1.6], [-1.1], [0.2], [1.4], [1.7]])


@pytest.mark.parametrize("infinite", [True, False])
@pytest.mark.slow
def test_nuts_takes_hyperpriors_on_the_concentration_and_the_scale(infinite):
    number = [0.2, 0.3, 0.3, 0.2]
    with pm.Model() as model:
        concentration, scale = pm.Uniform("concentration", 0.2, 3), pm.Uniform("scale", 0.1, 2)
        prior = (
            thali.DirichletProcess(concentration)
            if infinite
            else thali.FiniteMixtures(number, concentration)
        )
        weights = thali.Weights("weights", prior, 7)
        mixture(weights, weights, TINY, scale)
    draws = sample(model, 5000)
    middles = (np.arange(24) + 0.5) / 24
    concentrations, scales = 0.2 + 2.8 * middles, 0.1 + 1.9 * middles
    laws = [restaurant_prior(a, 0) if infinite else finite_prior(a, number) for a in concentrations]
    priors = [log_joint(5, law, lambda rows: 0.0) for law in laws]
    fits = [
        log_joint(5, lambda n: 0.0, conjugate_evidence(TINY, 0.1, 3.5, np.eye(1) * s**2))
        for s in scales
    ]
    mass = special.softmax(
        np.array([list(p.values()) for p in priors])[:, None] + [list(f.values()) for f in fits]
    )
    sizes = [max(labels) + 1 for labels in priors[0]]
    expected = (
        mass.sum((1, 2)) @ concentrations,
        mass.sum((0, 2)) @ scales,
        mass.sum((0, 1)) @ sizes,
    )
    assert_means(np.c_[draws["concentration"], draws["scale"], draws["n_clusters"]], expected)


@pytest.mark.slow
def test_weights_may_depend_on_covariates():
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 2)
        second = pm.math.sigmoid(slope * COVARIATE)
        mixture(pm.math.stack([1 - second, second], axis=1))

    def of(draws):
        return summary(draws, draws["slope"] * np.sign(np.diff(draws["means"][..., 0]))[:, 0])

    assert_same_means(of(sample(model)), of(by_nuts(model)))


@pytest.mark.slow
def test_groups_may_share_components():
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.ones((2, 2)))
        mixture(shares[(COVARIATE > 0).astype(int)])

    def of(draws):
        return summary(draws, ordered(draws | {"shares": draws["shares"].mT}, "shares"))

    assert_same_means(of(sample(model)), of(by_nuts(model)))


def test_known_labels_fix_the_order_of_the_components():
    known = np.where(np.arange(60) < 6, 1 - LABELS, -1)
    with pm.Model() as model:
        mixture(thali.Weights("weights", thali.FixedNumber(), 2), labels=known)
    assert steps_of(model) == [("MixtureGibbs", {"weights", "factors", "means"})]
    ours = sample(model)
    nuts = sample(model, step=pm.NUTS(model=model), initvals={"means": [[2.0], [-2.0]]})
    assert np.all(ours["means"][:, 0] > ours["means"][:, 1])
    assert_same_means(summary(ours, ours["weights"]), summary(nuts, nuts["weights"]))


def test_the_likelihood_works_under_priors_of_the_users_own():
    def build(likelihood):
        with pm.Model() as model:
            ordering = {"transform": pm.distributions.transforms.ordered, "initval": [-1.0, 1.0]}
            mu, sd = pm.Normal("mu", 0, 2, shape=2, **ordering), pm.HalfNormal("sd", 2, shape=2)
            share = pm.Beta("share", 5, 5)
            likelihood(pm.math.stack([share, 1 - share]), mu, sd)
        return model

    ours = build(lambda w, mu, sd: thali.GaussianMixture("x", w, mu[:, None], sd=sd, observed=X))
    stock = build(lambda w, mu, sd: pm.NormalMixture("x", w, mu, sd, observed=X[:, 0]))
    functions = [model.compile_logp(mode="FAST_COMPILE") for model in (ours, stock)]
    for seed in range(5):
        rng = np.random.default_rng(seed)
        point = {name: rng.normal(size=value.shape) for name, value in ours.initial_point().items()}
        assert functions[0](point) == pytest.approx(functions[1](point))
    assert steps_of(ours) == [("NUTS", {"mu", "sd", "share"})]


@pytest.mark.slow
def test_a_potential_on_the_means_hands_a_fixed_mixture_to_nuts():
    with pm.Model() as model:
        mixture(thali.Weights("weights", thali.FixedNumber(), 2))
        pm.Potential("pull", -50 * (model["means"] ** 2).sum())
    assert steps_of(model) == [("NUTS", {"weights", "factors", "means"})]


def test_a_second_use_of_a_learned_scalar_hands_only_that_to_nuts():
    with pm.Model() as model:
        concentration = thali.LearnedGamma("concentration", 2.0, 1.0)
        weights = thali.Weights("weights", thali.FiniteMixtures(concentration=concentration), 5)
        mixture(weights, weights)
        pm.Normal("survey", concentration, 1, observed=3.0)
    assert sorted(steps_of(model)) == [
        ("MixtureGibbs", {"weights", "factors", "means"}),
        ("NUTS", {"concentration"}),
    ]


@pytest.mark.parametrize(
    ("extend", "named"),
    [
        (lambda m: pm.Potential("pull", -m["means"].sum()), "'means' also feeds 'pull'"),
        (lambda m: pm.Normal("y", m["factors"][0, 0], observed=1.0), "'factors' also feeds 'y'"),
        (lambda m: pm.Normal("y", m["weights"][0], observed=1.0), "'weights' varies in size.*'y'"),
    ],
)
def test_a_mixture_of_varying_size_that_feeds_anything_else_is_refused_by_name(extend, named):
    with pm.Model() as model:
        weights = thali.Weights("weights", thali.DirichletProcess(1.0), 6)
        mixture(weights, weights)
        extend(model)
    with pytest.raises(thali.UnsupportedModelError, match=named):
        pm.sample(model=model, **OPTIONS)


def test_set_data_and_do_reach_the_step():
    with pm.Model() as model:
        weights = thali.Weights("weights", thali.FixedNumber(), 2)
        mixture(weights, x=pm.Data("rows", X), scale=pm.HalfNormal("scale"))
    fixed = pm.do(model, {"scale": 0.8, "weights": np.array([0.5, 0.5])})
    assert steps_of(fixed) == [("MixtureGibbs", {"factors", "means"})]
    assert ordered(sample(fixed, 300), "means").mean(0).ravel() == pytest.approx([-2, 2], abs=0.3)
    moved = np.where(np.arange(40)[:, None] == 3, np.nan, 3 * X[:40])
    pm.set_data({"rows": moved}, model=fixed)
    assert ordered(sample(fixed, 300), "means").mean(0).ravel() == pytest.approx([-6, 6], abs=1)


def test_two_mixtures_in_one_model_get_a_step_each():
    with pm.Model() as model:
        for name in "ab":
            with pm.Model(name):
                mixture(thali.Weights("weights", thali.FixedNumber(), 2))
    assert [name for name, _ in steps_of(model)] == ["MixtureGibbs"] * 2


class Gnedin(thali.FiniteMixtures):
    def log_prior(self, numbers):
        return special.gammaln(numbers - 0.5) - special.gammaln(numbers + 1)


def test_a_new_weight_prior_needs_no_new_kernel():
    prior = thali.ComponentPrior(mean_center=0, mean_precision=0.1, excess_dof=3.5, scale=0.64)
    model = thali.gaussian_mixture(
        TINY, weights=Gnedin(concentration=1.0), prior=prior, max_components=12
    )
    number = special.softmax(Gnedin().log_prior(np.arange(1, 13)))
    joint = log_joint(
        5, finite_prior(1.0, number), conjugate_evidence(TINY, 0.1, 3.5, np.eye(1) * 0.64)
    )
    expected = special.softmax(list(joint.values())) @ [max(labels) + 1 for labels in joint]
    assert_means(sample(model, 2000)["n_clusters"], [expected])


@pytest.mark.parametrize("options", [{"components": 2}, {"weights": "dp", "covariance": "shared"}])
def test_pymcs_predictive_and_log_likelihood_functions_work(options):
    model = thali.gaussian_mixture(np.c_[X, COVARIATE], max_components=8, **options)
    uncompiled = {"model": model, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    idata = pm.sample(100, model=model, **OPTIONS)
    assert pm.sample_prior_predictive(5, **uncompiled).prior_predictive["x"].shape == (1, 5, 60, 2)
    rows = pm.sample_posterior_predictive(idata, progressbar=False, random_seed=0, **uncompiled)
    assert (
        stats.ks_2samp(rows.posterior_predictive["x"].values[..., 0].ravel(), X[:, 0]).pvalue > 0.01
    )
    pm.compute_log_likelihood(idata, progressbar=False, **uncompiled)
    gap = idata.log_likelihood["x"].sum("row") - idata.sample_stats["loglik"]
    assert abs(gap.mean()) < (1e-8 if "components" in options else 3)


@SHORT_CHAINS
def test_the_matcher_recovers_the_builders_spec_whatever_the_options():
    x = np.c_[X, COVARIATE]
    for options in [
        {},
        {"components": 1, "covariance": "spherical"},
        {"components": 3, "covariance": "shared", "prior": "independent", "counts": LABELS + 1},
        {"weights": "pitman-yor", "covariance": "diagonal", "family": "student-t"},
        {"columns": {1: VonMises()}, "prior": thali.ComponentPrior(scale=2.0, excess_dof=4.0)},
    ]:
        fit = thali.fit_mixture(x, **options, draws=60, tune=0, cores=1, progressbar=False)
        assert_same_spec(thali.MixtureGibbs(model=fit.model).chain.spec, fit.source)


@pytest.mark.slow
def test_a_fit_is_made_from_nuts_draws_under_priors_of_the_users_own():
    with pm.Model() as model:
        ordering = {"transform": pm.distributions.transforms.ordered, "initval": [0, 1]}
        mu, sd = pm.Normal("mu", 0, 2, size=2, **ordering), pm.HalfNormal("sd", 2, size=2)
        thali.GaussianMixture("x", pm.Dirichlet("w", [5, 5]), mu[:, None], sd=sd, observed=X)
        fit = thali.MixtureFit.from_draws(model, pm.sample(300, tune=200, **OPTIONS))
        rows = pm.sample_posterior_predictive(fit.idata, progressbar=False, random_seed=0)
    assert np.sort(fit.means[:, 0]) == pytest.approx([-2, 2], abs=0.3)
    assert fit.covariances.ravel() == pytest.approx(0.49, abs=0.25)
    assert "diverging" in fit.idata.sample_stats
    assert fit.model is model
    assert np.abs(rows.posterior_predictive["x"]).std() == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize("shared", [False, True])
def test_cholesky_factors_give_the_mixtures_density(shared):
    roots = np.array([[[1.0, 0], [0.5, 2]], [[0.7, 0], [-0.3, 0.4]]])[[0, 1 - shared]]
    x, means = np.c_[X, COVARIATE][:5], np.array([[0.0, 1], [2, 0]])
    rv = thali.GaussianMixture.dist([0.3, 0.7], means, chol=roots[0] if shared else roots)
    expected = thali.gaussian.mixture_log_density(x, [0.3, 0.7], means, roots @ roots.mT)
    assert pm.logp(rv, x).eval(mode="FAST_COMPILE") == pytest.approx(expected)


def test_options_reach_our_step_and_nuts_through_pm_sample():
    with pm.Model() as model:
        concentration = thali.LearnedGamma("concentration", 2.0, 1.0)
        weights = thali.Weights("weights", thali.FiniteMixtures(concentration=concentration), 5)
        mixture(weights, weights)
        pm.Normal("survey", concentration, 1, observed=3.0)
    still = {"mixture": {"search": False, "rounds": 0}}
    draws = sample(model, 200, thali=still, target_accept=0.99)
    assert np.ptp(draws["means"], axis=0).max() == 0
    assert draws["acceptance_rate"].mean() > 0.95
