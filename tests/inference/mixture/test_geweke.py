"""Joint-distribution tests: a draw from the PyMC model, then the step, is again such a draw.

The forward draws share no code with the kernels, and `test_distributions.py` ties them to `logp`.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytest
from harness import assert_invariant

import thali
from thali.inference.mixture import sampler as moves
from thali.inference.mixture.families.gaussian import kernel, parameters
from thali.models.families.gaussian.covariance import Covariance

ROWS, COLUMNS, TRIALS = 6, 3, 1500
CENTER = np.array([0.5, -1.0, 2.0])


def build(covariance, conjugate, student, varies, row_weights=False):
    with pm.Model() as model:
        data = pytensor.shared(np.zeros((ROWS, COLUMNS)), shape=(ROWS, COLUMNS))
        prior = (
            thali.FiniteMixtures([0.3, 0.3, 0.2, 0.2], 0.8) if varies else thali.FixedNumber(0.8)
        )
        if row_weights:
            weights, slots = np.random.default_rng(0).dirichlet(np.ones(4), ROWS), 4
        else:
            weights = slots = thali.Weights("weights", prior, 4)
        excess = thali.LearnedLogNormal("excess_dof", 1.3, 0.6, lower=0.7)
        scale = thali.WishartScale("scale", 5.0, [1.0, 0.5, 2.0], [0.7, 0.3, 1.0], covariance)
        factors = thali.InverseWishartFactors("factors", excess, scale, slots, COLUMNS, covariance)
        if conjugate:
            precision = thali.LearnedGamma("mean_precision", 3.0, 4.0)
            means = thali.ConjugateMeans("means", CENTER, precision, factors, slots, covariance)
        else:
            means = thali.IndependentMeans("means", CENTER, [1.0, 2.0, 0.5], slots)
        tails = None
        if student and conjugate:
            tails = thali.LearnedLogNormal("tails", 1.0, 0.6, lower=1.0)
        elif student:
            tails = thali.LearnedGamma("tails", 4.0, 1.0)
        thali.GaussianMixture("x", weights, means, factors, covariance, tails=tails, observed=data)
    return model, data


def joint_draws(model, gaps):
    """Points and data from the model, unused slots last."""
    outputs = [
        rv
        if (transform := model.rvs_to_transforms[rv]) is None
        else transform.forward(rv, *rv.owner.inputs)
        for rv in model.free_RVs
    ]
    draw = pm.compile([], [*outputs, model["x"]], mode="FAST_COMPILE", random_seed=0)
    missing = np.random.default_rng(0).random((ROWS, COLUMNS)) < 0.35 * gaps
    missing[0] = gaps

    def draw_joint():
        with np.errstate(divide="ignore"):
            *values, x = draw()
        point = {value.name: each for value, each in zip(model.value_vars, values, strict=True)}
        return point, np.where(missing, np.nan, x)

    return draw_joint


def statistics(covariance):
    """Functions that labels do not affect, of the parameters and of their fit to the data."""
    structure = Covariance(covariance)
    diagonal = structure.diagonal(COLUMNS)

    def of(state):
        point, x = state
        if "weights_log__" in point:
            weights = np.exp(point["weights_log__"])
        else:
            logs = point.get("weights_simplex__", np.zeros(3))
            weights = np.exp(np.append(logs, -logs.sum()))
        weights /= weights.sum()
        factors, means = point["factors_logdiag__"], point["means"]
        nearness = np.exp(-0.5 * np.nan_to_num(x[:, None] - means) ** 2) @ np.ones(COLUMNS)
        logs = np.broadcast_to(factors[:, diagonal].mean(1), 4)
        hyper = np.array([value for value in point.values() if value.ndim == 0])
        scale = point["scale_logdiag__"]
        return [
            *hyper,
            *hyper**2,
            *np.tanh(scale),
            *weights @ np.tanh(np.broadcast_to(factors, (4, factors.shape[1]))) ** 2,
            *weights @ np.tanh(means - CENTER) ** 2,
            (weights > 0).sum(),
            weights @ weights,
            weights @ logs,
            (weights > 0) @ logs,
            (weights @ logs) * np.tanh(scale[0]),
            hyper[0] * np.tanh(weights @ logs - scale[0]) ** 2,
            (nearness @ weights).mean(),
            np.where(weights > 0, nearness, 0).max(1).mean(),
        ]

    return of


def check(covariance, conjugate, student, varies, gaps=False, row_weights=False):
    model, data = build(covariance, conjugate, student, varies, row_weights)
    step = thali.MixtureGibbs(model=model, rounds=3, split_merges=6, reseats=0.5, rng=1)

    def advance(state):
        point, x = state
        data.set_value(x)
        return step.step(point)[0], x

    assert_invariant(joint_draws(model, gaps), advance, statistics(covariance), TRIALS)


def marked(covariance, conjugate, latent):
    """CI has each structure under both priors, and with and without latent parts."""
    slow = covariance != "full" and conjugate == latent
    return pytest.param(covariance, conjugate, latent, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(
    ("covariance", "conjugate", "latent"),
    [
        marked(x.value, *more)
        for x in Covariance
        for more in itertools.product([True, False], repeat=2)
    ],
)
def test_all_moves_together(covariance, conjugate, latent):
    check(covariance, conjugate, student=latent, varies=True, gaps=latent)


@pytest.mark.parametrize(("student", "gaps"), [(False, False), (True, False), (False, True)])
def test_a_given_number_of_components(student, gaps):
    check("full", True, student, varies=False, gaps=gaps)


def test_weights_that_differ_by_row():
    check("full", True, False, varies=False, row_weights=True)


@pytest.mark.parametrize(
    ("left", "conjugate"),
    [
        *itertools.product(["draw_dof", "split_or_merge", None], [True, False]),
        ("reseat_rows", True),
    ],
)
def test_the_gibbs_draws_with_each_other_move_alone(monkeypatch, left, conjugate):
    for name in {"draw_dof", "split_or_merge", "reseat_rows"} - {left}:
        monkeypatch.setattr(
            parameters if name == "draw_dof" else moves, name, lambda *arguments: None
        )
    check("full", conjugate, False, varies=True)


def test_the_check_fails_if_the_kernel_has_another_prior(monkeypatch):
    draw = moves.draw_weights
    monkeypatch.setattr(moves, "draw_weights", lambda *a: draw(*a[:3], a[3] - 1.0, *a[4:]))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check("full", True, False, varies=False)


def test_the_check_fails_if_the_gaps_are_not_redrawn(monkeypatch):
    monkeypatch.setattr(kernel, "draw_latent", lambda *arguments: None)
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check("full", True, False, varies=False, gaps=True)
