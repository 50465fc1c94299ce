"""`fit_mixture` and the builder, as users call them."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import SHORT_CHAINS, assert_same_means
from real_tables import GALAXY_POSTERIOR, fit_galaxies
from sklearn.metrics import adjusted_rand_score
from workloads import blobs, workload

import thali

pytestmark = SHORT_CHAINS
SHORT = {"draws": 150, "tune": 40, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
THREE = blobs(0, 240, 3, 3, 9.0)


def fit(table, *arguments, **options):
    return thali.fit_mixture(table, *arguments, **SHORT | options)


def test_the_summary_of_a_given_number_is_short_and_aligned():
    data = workload("blobs-small", 7)
    found = thali.fit_mixture(data.x, components=4, random_seed=0, cores=1, progressbar=False)
    assert found.converged
    assert len(az.summary(found.idata)) < 40
    assert az.rhat(found.idata, var_names=["means"])["means"].max() < 1.01
    assert np.abs(np.asarray(found.means) - data.means).max() < 0.4


@pytest.mark.parametrize(
    ("weights", "covariance", "family", "prior"),
    [
        ("mfm", "shared", "normal", "conjugate"),
        ("mfm", "diagonal", "student-t", "independent"),
        ("dp", "full", "student-t", "conjugate"),
        ("dp", "spherical", "normal", "independent"),
        ("pitman-yor", "full", "normal", "independent"),
        ("pitman-yor", "shared", "student-t", "independent"),
        (None, "spherical", "student-t", "conjugate"),
    ],
)
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_axes_combine(weights, covariance, family, prior, gaps):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 3)) + 10.0 * (np.arange(150) % 3)[:, None]
    x[:, :2][rng.random((150, 2)) < gaps] = np.nan
    options = {"weights": weights, "covariance": covariance, "family": family, "prior": prior}
    found = fit(x, None if weights else 3, counts=rng.integers(1, 3, 150), draws=60, **options)
    assert adjusted_rand_score(found.labels, np.arange(150) % 3) > 0.85
    assert np.isfinite(found.log_density(x)).all()


@pytest.mark.parametrize("components", [None, 8])
def test_a_single_chain_finds_eight_clusters_in_ten_columns(components):
    data = workload("blobs-medium", 5)
    found = fit(data.x, components, chains=1)
    assert found.n_clusters == 8
    assert adjusted_rand_score(found.labels, data.labels) > 0.97


def test_a_rare_cluster_that_the_first_sample_misses_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 4)) + 8.0 * (np.arange(100_000) % 2)[:, None]
    x[:30] = rng.normal([7, 0, 0, -3], 0.7, (30, 4))
    labels = fit(x, chains=1, draws=50).labels
    assert np.array_equal(np.bincount(labels)[2:], [30])


def test_the_galaxy_posterior_is_richardson_and_greens():
    numbers = fit_galaxies(**SHORT | {"draws": 4000, "tune": 100}).idata.posterior["n_components"]
    found = {k: float((numbers == k).mean()) for k in GALAXY_POSTERIOR}
    assert found == pytest.approx(GALAXY_POSTERIOR, abs=0.015)


@pytest.mark.parametrize("rounded", [False, True])
def test_shifting_a_column_or_changing_its_unit_changes_no_label(rounded):
    x = blobs(3, 300, 3, 3, 3.0).x
    x = np.round(x * 2) if rounded else x
    moved = x * [1e-5, 2.54, 1e6] + [3.0, -1e4, 0.0]
    assert np.array_equal(fit(x).labels, fit(moved).labels)


@pytest.mark.parametrize("elsewhere", [{"cores": 2}, {"cores": 2, "mp_ctx": "spawn"}])
def test_a_seed_gives_the_same_draws_on_any_cores(elsewhere):
    x = np.where(np.eye(240, 3, dtype=bool), np.nan, THREE.x)
    model = thali.gaussian_mixture(x, weights="dp", family="student-t")
    options = SHORT | {"model": model, "draws": 30, "compute_convergence_checks": False}
    here, there = pm.sample(**options), pm.sample(**options | elsewhere)
    assert here.posterior.to_dataset().equals(there.posterior.to_dataset())
    assert not here.posterior["means"][0].equals(here.posterior["means"][1])


def test_the_draws_do_not_depend_on_threads_and_a_step_resumes_from_its_state():
    model = thali.gaussian_mixture(THREE.x)

    def run(step, point):
        for _ in range(20):
            point, _ = step.step(point)
        return point

    one, three = (thali.MixtureGibbs(model=model, threads=n, rng=0) for n in (1, 3))
    point = run(one, model.initial_point())
    assert np.array_equal(point["means"], run(three, model.initial_point())["means"])
    copy, three.sampling_state = pickle.loads(pickle.dumps(one)), one.sampling_state
    expected = run(one, point)["means"]
    assert np.array_equal(expected, run(copy, point)["means"])
    assert np.array_equal(expected, run(three, point)["means"])


@pytest.mark.parametrize(
    "options", [{}, {"components": 1}, {"components": 3, "covariance": "shared"}]
)
def test_a_fit_from_pm_sample_is_that_of_fit_mixture(options):
    frame = pd.DataFrame(THREE.x, columns=list("abc"), index=np.arange(240) * 2)
    model = thali.gaussian_mixture(frame, **options)
    step = thali.MixtureGibbs(model=model, repeat=True)
    idata = pm.sample(model=model, step=step, compute_convergence_checks=False, **SHORT)
    by_hand, direct = (
        thali.MixtureFit.from_draws(model, idata, random_seed=0),
        fit(frame, **options),
    )
    assert by_hand.labels.equals(direct.labels)
    for name, values in direct.idata.posterior.items():
        np.testing.assert_allclose(by_hand.idata.posterior[name], values, rtol=1e-9)


def test_counts_cost_the_short_table_and_give_the_posterior_of_the_long_one():
    counts = np.random.default_rng(0).integers(0, 4, 240)
    short, long = (
        fit(THREE.x, 3, counts=counts, draws=600),
        fit(THREE.x.repeat(counts, 0), 3, draws=600),
    )
    assert_same_means(
        *(each.idata.posterior["means"].values.reshape(1200, -1) for each in (short, long))
    )
    assert fit(THREE.x, 3, counts=counts * 10**8).n_clusters == 3


def test_small_counts_on_a_long_table_give_the_fit_of_its_expansion():
    x, counts = blobs(1, 1800, 2, 3, 6.0).x, np.arange(1800) % 3
    prior = thali.ComponentPrior(scale_floor=0.01)
    counted = fit(x, counts=counts, prior=prior)
    expanded = fit(x.repeat(counts, axis=0), prior=prior, resolution=0)
    assert np.array_equal(counted.labels.repeat(counts), expanded.labels)
    np.testing.assert_allclose(counted.means, expanded.means, atol=0.02)


def test_a_cap_grows_unless_the_user_set_it():
    grid = 12.0 * np.array(list(np.ndindex(7, 7)))
    x = np.random.default_rng(0).normal(grid.repeat(25, axis=0))
    assert fit(x, chains=1, draws=50).n_clusters == 49
    with pytest.warns(UserWarning, match="max_components limited"):
        assert fit(THREE.x, max_components=2).n_clusters == 2


def test_a_hyperprior_can_be_given_to_the_builder():
    weights = thali.DirichletProcess(pm.Uniform.dist(0.5, 0.6))
    values = fit(THREE.x[:30, 0], weights=weights, chains=1).idata.posterior["concentration"]
    assert 0.5 < values.min() < 0.52 < 0.58 < values.max() < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"componets": 3}, "unexpected keyword argument 'componets'"),
        ({"components": 0}, "components must be a whole number"),
        ({"components": 2.5}, "components must be a whole number"),
        ({"components": 3, "weights": "dp"}, "leave out components"),
        ({"components": 5, "max_components": 3}, "exceeds max_components"),
        ({"weights": "dirichlet"}, "weights must be one of 'mfm'"),
        ({"weights": thali.FixedNumber()}, "give components"),
        ({"weights": thali.PitmanYor(discount=1.0)}, "discount must be"),
        ({"weights": thali.FiniteMixtures(concentration=-1)}, "concentration must be a positive"),
        ({"weights": thali.FiniteMixtures(3)}, "use components="),
        ({"covariance": "tied"}, "covariance must be one of 'auto', 'full'"),
        ({"family": "t"}, "family must be one of"),
        ({"prior": thali.ComponentPrior(tails=4)}, "student-t"),
        ({"prior": thali.ComponentPrior(scale_dof=2)}, "scale_dof must exceed D - 1 = 2"),
        ({"prior": thali.ComponentPrior(mean_sd=[1, 2])}, "each of the 3 columns"),
        ({"prior": thali.ComponentPrior(scale=-np.eye(3))}, "positive definite"),
        ({"resolution": -1}, "resolution must be"),
        ({"loss": "squared"}, "loss"),
        ({"draws": 0}, "draws must be"),
    ],
)
def test_impossible_options_are_refused_with_their_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(THREE.x, **options)
