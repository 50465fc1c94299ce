"""The diagnostics on real chains: ours, planted or not, and NUTS's."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import thali
from thali import diagnostics

QUIET = {"cores": 1, "quiet": True, "compute_convergence_checks": False}


def groups(*centers):
    return np.random.default_rng(0).normal(np.repeat(centers, 60))


@pytest.mark.parametrize("planted", [False, True])
def test_chains_planted_in_different_modes_are_caught(planted):
    """Two components for three even groups: the middle one can join either side."""
    model = thali.gaussian_mixture(groups(-30, 0, 30), components=2)
    left = {"means": np.array([[-15.0], [30]]), "factors": np.array([[15.0], [1]])}
    right = {"means": np.array([[-30.0], [15]]), "factors": np.array([[1.0], [15]])}
    step = thali.MixtureGibbs(model=model, search=False, split_merges=0)
    starts = [left, right if planted else left]
    idata = pm.sample(
        500, tune=100, chains=2, step=step, initvals=starts, model=model, random_seed=0, **QUIET
    )
    fit = thali.MixtureFit.from_draws(model, idata)
    assert fit.converged is not planted
    assert ("group the rows differently" in str(fit)) is planted


def test_a_mixture_sampled_by_nuts_is_mended():
    x = groups(-4, 4)[20:]
    with pm.Model():
        weights, means = pm.Dirichlet("weights", np.ones(2)), pm.Normal("means", 0, 5, shape=2)
        pm.NormalMixture("x", weights, means, sigma=1, observed=x)
        starts = [{"means": np.array([-4.0, 4])}, {"means": np.array([4.0, -4])}]
        drawn = pm.sample(
            400, tune=300, chains=2, initvals=starts, random_seed=0, **QUIET
        ).posterior
    assert not diagnostics.check_convergence({"means": drawn["means"]}).converged
    aligned = diagnostics.align_mixture(
        x, drawn["weights"], drawn["means"], xr.ones_like(drawn["means"])
    )
    assert diagnostics.check_convergence({"means": aligned.means}, aligned.disagreement).converged
    assert az.rhat(aligned.weights[..., 0]) < 1.02
    assert_allclose(aligned.means.mean(axis=(0, 1)), [x[40:].mean(), x[:40].mean()], atol=0.03)


@pytest.mark.slow
def test_our_mixture_is_calibrated():
    model = thali.gaussian_mixture(np.random.default_rng(0).normal(size=(12, 2)))

    def quantities(draw):
        first = draw["weights"].argmax()
        return {
            "number": np.count_nonzero(draw["weights"]),
            "largest weight": draw["weights"][first],
            "its mean's error": draw["means"][first] - np.median(draw["x"], axis=0),
            "its factor": draw["factors"][first],
            "mean precision": draw["mean_precision"],
        }

    result = diagnostics.calibrate(
        model,
        quantities,
        simulations=50,
        draws=100,
        tune=50,
        step=thali.MixtureGibbs,
        random_seed=0,
    )
    assert result.passed, result
