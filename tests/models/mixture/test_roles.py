"""The PyMC model of rows that have roles, against SciPy and against its own forward draws."""

import numpy as np
import pymc as pm
import pytest
from harness import assert_means, assert_same_spec
from role_models import COLUMNS, ROWS, SLOTS, build
from role_tables import covariates, errors, predictors
from scipy import stats
from scipy.special import logsumexp, softmax

import thali
from thali.inference.steps.mixture import MixtureGibbs
from thali.models.data.reading import read_table
from thali.models.data.roles import Roles
from thali.models.families.gaussian.covariance import Covariance
from thali.models.families.gaussian.priors import ComponentPrior
from thali.models.families.measurements import Measurements
from thali.models.mixture.builder import mixture_spec, with_weights

UNCOMPILED = {"mode": "FAST_COMPILE"}


def by_hand(drawn, roles, covariance):
    """Each row's weights, means and covariances."""
    logs, means = (
        np.log(drawn["weights"]) + np.zeros((ROWS, 1)),
        drawn["means"] + np.zeros((ROWS, 1, 1)),
    )
    roots = Covariance(covariance).unpack(drawn["factors"], COLUMNS)
    covariances = np.broadcast_to(roots @ roots.mT, (ROWS, SLOTS, COLUMNS, COLUMNS))
    if "covariates" in roles:
        logs += roles["covariates"] @ drawn["effects"].T
    if "groups" in roles:
        logs += drawn["sites"].T[roles["groups"]]
    if "predictors" in roles:
        means += np.einsum("np,kpd->nkd", roles["predictors"], drawn["coefficients"])
    if "errors" in roles:
        noise = roles["errors"]
        covariances = (
            covariances + (noise if noise.ndim == 3 else noise[..., None] ** 2 * np.eye(2))[:, None]
        )
    return softmax(logs, axis=1), means, covariances


@pytest.mark.parametrize("covariance", ["full", "diagonal", "shared"])
@pytest.mark.parametrize(
    "names", [["covariates", "predictors"], ["groups", "errors"], ["correlated errors"]]
)
def test_the_likelihood_and_its_draws_are_as_written_by_hand(names, covariance):
    x = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    x[4, 1] = np.nan
    model, roles = build(names, x, covariance, varies=False)
    values = pm.draw(model.free_RVs, random_seed=1, **UNCOMPILED)
    drawn = {rv.name: value for rv, value in zip(model.free_RVs, values, strict=True)}
    weights, means, covariances = by_hand(drawn, roles, covariance)
    expected = [
        logsumexp(
            [
                stats.multivariate_normal(m[at], c[at][:, at]).logpdf(row[at])
                for m, c in zip(*own, strict=True)
            ],
            b=w,
        )
        for row, at, w, *own in zip(x, ~np.isnan(x), weights, means, covariances, strict=True)
    ]
    rv = pm.do(model, drawn)["x"]
    np.testing.assert_allclose(pm.logp(rv, x).eval(**UNCOMPILED), expected, rtol=1e-9)
    rows = pm.draw(rv, 1500, 0, **UNCOMPILED)
    squares = means**2 + np.diagonal(covariances, 0, 2, 3)
    assert_means(np.c_[rows, rows**2], np.vecmat(weights, np.concatenate([means, squares], axis=2)))


def test_the_priors_of_slopes_and_of_groups_are_as_written_by_hand():
    model, _ = build(["groups", "predictors"], np.zeros((ROWS, COLUMNS)))
    values = pm.draw(model.free_RVs, random_seed=3, **UNCOMPILED)
    drawn = {rv.name: value for rv, value in zip(model.free_RVs, values, strict=True)}
    used = np.flatnonzero(drawn["weights"])
    assert 1 < len(used) < SLOTS
    roots = Covariance.FULL.unpack(drawn["factors"], COLUMNS)
    shapes, logs = drawn["sites_concentration"] * drawn["weights"][used, None], drawn["sites"][used]
    expected = {
        "sites_concentration": stats.gamma.logpdf(
            drawn["sites_concentration"], 0.8 * len(used), scale=drawn["sites_scale"]
        ),
        "sites": np.sum(stats.loggamma.logpdf(logs + np.log(shapes), shapes)),
        "coefficients": sum(
            stats.multivariate_normal(
                cov=roots[k] @ roots[k].T / drawn["slope_precision"] / unit**2
            ).logpdf(slopes)
            for k in used
            for unit, slopes in zip([1.0, 0.5], drawn["coefficients"][k], strict=True)
        ),
    }
    for name, value in expected.items():
        rv = pm.do(model, {other: x for other, x in drawn.items() if other != name})[name]
        assert pm.logp(rv, drawn[name]).eval(**UNCOMPILED) == pytest.approx(value)


@pytest.mark.parametrize("simulate", [covariates, predictors, errors])
def test_the_matcher_recovers_the_builders_spec(simulate):
    frame, roles, *_ = simulate(np.random.default_rng(0), 40)
    frame = frame.assign(site=np.arange(40) % 3, w=1.0 + np.arange(40))
    table = read_table(frame, roles=Roles(**roles, groups="site", sample_weight="w"))
    single = mixture_spec(table, None, Measurements("normal", "auto", ComponentPrior()))
    spec = with_weights(single, thali.FiniteMixtures(), 6)
    assert_same_spec(MixtureGibbs(model=spec.build(table)).chain.spec, spec)
