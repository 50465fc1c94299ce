"""A bare `pm.sample` of a ready-made model raises no false alarm, and loses nothing by that."""

import logging

import numpy as np
import pymc as pm
import pytest

import thali

RNG = np.random.default_rng(0)
CLUSTERS = RNG.normal(0, 0.2, (90, 2)) + np.array([[-1], [2], [2]] * 30)
Z = RNG.random((60, 2)) < 0.3
FEATURES = Z @ RNG.normal(0, 3, (2, 8)) + RNG.normal(size=(60, 8))
OPTIONS = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}


def sample_without_alarm(model, caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        idata = pm.sample(model=model, **OPTIONS)
    assert caplog.text.count("from_draws") == 1
    assert "rhat" not in caplog.text
    assert "effective sample size" not in caplog.text
    return idata


@pytest.mark.parametrize("options", [{}, {"components": 2}])
@pytest.mark.filterwarnings("error")
def test_a_mixture(options, caplog):
    model = thali.gaussian_mixture(CLUSTERS, **options)
    idata = sample_without_alarm(model, caplog)
    held = np.stack(idata.sample_stats["held"].values.ravel()).ravel()
    assert np.corrcoef(held, idata.posterior["weights"].values.ravel())[0, 1] > 0.9
    fit = thali.MixtureFit.from_draws(model, idata)
    assert fit.converged
    assert fit.means[:, 0] == pytest.approx([2, -1], abs=0.1)
    assert fit.weights == pytest.approx([2 / 3, 1 / 3], abs=0.03)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # R-hat of a cell that stays 0
def test_features(caplog):
    model = thali.latent_features(FEATURES, max_features=12)
    fit = thali.FeatureFit.from_draws(model, sample_without_alarm(model, caplog))
    assert fit.converged
    assert sorted(map(list, fit.assignments.T)) == sorted(map(list, Z.T))


def test_slots_keep_their_order_under_a_step_of_the_users_or_where_it_has_a_meaning():
    def weights(model, **options):
        idata = pm.sample(50, tune=50, model=model, **OPTIONS | {"chains": 1}, **options)
        return idata.posterior["weights"].values[0]

    model = thali.gaussian_mixture(CLUSTERS, 2)
    assert len(set(weights(model, step=thali.MixtureGibbs(model=model)).argmax(axis=1))) == 1
    used = weights(thali.gaussian_mixture(CLUSTERS, weights="dp")) > 0
    assert (used[:, :-1] >= used[:, 1:]).all()
