"""Joint-distribution tests of the moves for covariates, groups, predictors and errors.

The forward draws are the PyMC model's. `models/mixture/test_roles.py` ties them to `logp`.
"""

import numpy as np
import pymc as pm
import pytensor
import pytest
from harness import assert_invariant
from role_models import COLUMNS, ROWS, SLOTS, build

import thali
from thali.inference.mixture import tilted
from thali.inference.mixture.families.gaussian import errors, slopes
from thali.inference.mixture.families.tilt import moves

TRIALS = 1500


def joint_draws(model, gaps):
    transforms = model.rvs_to_transforms
    outputs = [
        rv if transforms[rv] is None else transforms[rv].forward(rv, *rv.owner.inputs)
        for rv in model.free_RVs
    ]
    draw = pm.compile([], [*outputs, model["x"]], mode="FAST_COMPILE", random_seed=0)
    missing = np.random.default_rng(0).random((ROWS, COLUMNS)) < 0.2 * gaps

    def draw_joint():
        with np.errstate(divide="ignore"):
            *values, x = draw()
        point = {value.name: each for value, each in zip(model.value_vars, values, strict=True)}
        return point, np.where(missing, np.nan, x)

    return draw_joint


def statistics(roles):
    """Functions that labels do not affect, of the parameters and of their fit to the rows."""

    def of(state):
        point, x = state
        simplex = point.get("weights_simplex__", np.zeros(1))
        weights = np.exp(point.get("weights_log__", np.append(simplex, -simplex.sum())))
        weights /= weights.sum()
        used, logs = weights > 0, np.zeros((ROWS, SLOTS))
        means, factors = point["means"] + logs[..., None], point["factors_logdiag__"]
        scalars = np.tanh([each for each in point.values() if each.ndim == 0])
        found = [used.sum(), weights @ weights, *scalars, *scalars**2]
        if "covariates" in roles:
            logs += roles["covariates"] @ point["effects"].T
        if "groups" in roles:
            logs += point["sites"].T[roles["groups"]]
        if "predictors" in roles:
            means += np.einsum("np,kpd->nkd", roles["predictors"], point["coefficients"])
        for name in sorted({"effects", "sites", "coefficients", "means"} & point.keys()):
            each = np.tanh(point[name].reshape(SLOTS, -1))
            found += [*weights @ each, *weights @ each**2, np.sum(each[used] ** 2)]
        own = (
            np.exp(
                logs - logs.max(axis=1, keepdims=True, where=used, initial=-1e300),
                where=used,
                out=0 * logs,
            )
            * weights
        )
        own /= own.sum(axis=1, keepdims=True)
        nearness = np.exp(-0.5 * np.nan_to_num(x[:, None] - means) ** 2).prod(axis=-1)
        spreads = np.tanh(np.broadcast_to(factors, (SLOTS, factors.shape[1])))
        fit = np.vecdot(own, nearness)
        found += [*weights @ spreads, *weights @ spreads**2, np.mean(own**2), fit.mean()]
        return [*found, fit.mean() * (weights @ spreads[:, 0]), np.mean(own[0] * own[1])]

    return of


def check(*names, gaps=False, split_merges=6, **options):
    data = pytensor.shared(np.zeros((ROWS, COLUMNS)), shape=(ROWS, COLUMNS))
    model, roles = build(names, data, **options)
    step = thali.MixtureGibbs(model=model, rounds=3, split_merges=split_merges, reseats=0.5, rng=1)
    assert len(step.vars) == len(model.free_RVs)

    def advance(state):
        data.set_value(state[1])
        return step.step(state[0])[0], state[1]

    assert_invariant(joint_draws(model, gaps), advance, statistics(roles), TRIALS)


@pytest.mark.slow
@pytest.mark.parametrize("varies", [True, False])
@pytest.mark.parametrize("names", [["covariates"], ["groups"], ["covariates", "groups"]])
def test_weights_that_depend_on_the_row(names, varies):
    check(*names, varies=varies)


@pytest.mark.slow
@pytest.mark.parametrize("left", ["split_or_merge", "vary_empty", "draw_scale", None])
def test_the_draws_of_a_tilt_with_each_other_move_alone(monkeypatch, left):
    idle = {
        "split_or_merge": (tilted, lambda *arguments: None),
        "vary_empty": (moves, lambda tally, stream, clusters, size, prior: size),
        "draw_scale": (moves, lambda *arguments: None),
    }
    for name, (module, function) in idle.items():
        if name != left:
            monkeypatch.setattr(module, name, function)
    check("covariates", "groups")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("covariance", "conjugate", "gaps"),
    [
        ("full", True, False),
        ("full", False, True),
        ("diagonal", True, True),
        ("shared", True, True),
    ],
)
@pytest.mark.parametrize("role", ["predictors", "errors"])
def test_means_and_covariances_that_depend_on_the_row(role, covariance, conjugate, gaps):
    check(role, covariance=covariance, conjugate=conjugate, gaps=gaps)


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["full", "spherical"])
def test_correlated_errors(covariance):
    check("correlated errors", covariance=covariance, gaps=True)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["predictors", "errors"])
def test_without_split_merge_or_a_varying_number(role):
    check(role, split_merges=0, varies=False)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["predictors", "errors"])
def test_roles_together(role):
    check(role, "covariates", "groups", gaps=True)


@pytest.mark.parametrize("names", [["covariates", "groups"], ["predictors"], ["correlated errors"]])
def test_each_kernel_with_all_its_moves(names):
    check(*names, gaps=True)


def test_the_check_fails_if_empty_components_have_another_prior(monkeypatch):
    vary = moves.vary_empty
    monkeypatch.setattr(moves, "vary_empty", lambda *a: vary(*a[:4], a[4] + np.arange(len(a[4]))))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check("covariates")


@pytest.mark.slow
def test_the_check_fails_if_the_slopes_have_another_prior(monkeypatch):
    draw = slopes.draw_slopes
    monkeypatch.setattr(slopes, "draw_slopes", lambda *a: draw(*a[:4], 2 * a[4]))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check("predictors")


@pytest.mark.slow
def test_the_check_fails_if_the_true_values_are_not_drawn(monkeypatch):
    monkeypatch.setattr(errors, "draw_true_values", lambda *arguments: None)
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check("errors")
