"""Each `logp` against an independent formula, and against the distribution's own draws."""

import numpy as np
import pymc as pm
import pytest
from harness import assert_means
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_oracle import finite_prior, partitions, restaurant_prior
from scipy import integrate, special, stats

import thali
from thali.inference.steps.values import evaluate
from thali.models.families.gaussian.covariance import Covariance
from thali.models.mixture.partitions import FiniteLaw, ProcessLaw

STRUCTURES = [each.value for each in Covariance]
ROOT = np.array([[1.2, 0, 0], [0.4, 0.7, 0], [-0.3, 0.2, 0.9]])
OTHER = np.array([[0.8, 0, 0], [-0.5, 1.1, 0], [0.1, 0.6, 0.5]])


def logp(rv, value):
    return evaluate(pm.logp(rv, value))


def draw(rv):
    return pm.draw(rv, mode="FAST_COMPILE", random_seed=0)


def log_jacobian(root):
    """Of L -> LLᵀ."""
    return 3 * np.log(2) + np.arange(3, 0, -1) @ np.log(np.diag(root))


def test_full_factors_are_inverse_wishart():
    pack = Covariance.FULL.pack
    rv = thali.InverseWishartFactors.dist(2.5, pack(OTHER, 3), [1.0, 0.0], 3)
    expected = stats.invwishart(4.5, 4.5 * OTHER @ OTHER.T).logpdf(ROOT @ ROOT.T)
    value = pack(np.array([ROOT, np.eye(3)]), 3)
    assert logp(rv, value) == pytest.approx(expected + log_jacobian(ROOT))


@pytest.mark.parametrize(
    ("covariance", "pooled", "width"), [("diagonal", 1, 3), ("spherical", 3, 1)]
)
def test_other_factors_are_inverse_gamma(covariance, pooled, width):
    sd, scale = np.diag(ROOT)[:width], np.diag(OTHER)[:width]
    rv = thali.InverseWishartFactors.dist(2.5, scale, 1, 3, covariance)
    law = stats.invgamma(1.25 * pooled, scale=1.25 * pooled * scale**2)
    assert logp(rv, sd[None]) == pytest.approx(np.sum(law.logpdf(sd**2) + np.log(2 * sd)))


def test_the_scale_is_wishart():
    rv = thali.WishartScale.dist(5.0, [1.0, 2.0, 0.5])
    expected = stats.wishart(5, np.diag([1.0, 4.0, 0.25]) / 5).logpdf(ROOT @ ROOT.T)
    assert logp(rv, Covariance.FULL.pack(ROOT, 3)) == pytest.approx(expected + log_jacobian(ROOT))


def test_the_floor_is_part_of_the_density_and_of_the_draws():
    grid = np.linspace(0.9, 8, 4001)
    rv = thali.WishartScale.dist(3.0, [1.0, 1.0], 0.9, "spherical")
    density = np.exp(logp(rv, grid[:, None]))
    assert integrate.simpson(density, x=grid) == pytest.approx(1)
    assert logp(rv, [0.89]) == -np.inf
    draws = draw(thali.WishartScale.dist(3.0, [1.0, 1.0], 0.9, "spherical", size=3000))
    assert_means(draws, [integrate.simpson(grid * density, x=grid)])


def test_draws_of_factors_and_scales_have_their_stated_means():
    pack, unpack = Covariance.FULL.pack, Covariance.FULL.unpack
    roots = unpack(draw(thali.InverseWishartFactors.dist(2.5, pack(OTHER, 3), 5000, 3)), 3)
    assert_means(np.linalg.inv(roots @ roots.mT), np.linalg.inv(OTHER @ OTHER.T))
    roots = unpack(draw(thali.WishartScale.dist(4.0, [1.0, 2.0, 0.5], size=3000)), 3)
    assert_means(roots @ roots.mT, np.diag([1.0, 4.0, 0.25]))


def components(covariance):
    structure = Covariance(covariance)
    factors = structure.pack(np.array([ROOT, OTHER]), 3)[: 1 if structure.shared else 2]
    roots = np.broadcast_to(structure.unpack(factors, 3), (2, 3, 3))
    return np.array([[0.5, -1.0, 0.0], [2.0, 0.3, -1.5]]), factors, roots @ roots.mT


@pytest.mark.parametrize("covariance", STRUCTURES)
def test_means_are_normal(covariance):
    means, factors, covariances = components(covariance)
    rv = thali.ConjugateMeans.dist(np.ones(3), 0.3, factors, 2, covariance)
    laws = [stats.multivariate_normal(np.ones(3), each / 0.3) for each in covariances]
    assert logp(rv, means) == pytest.approx(laws[0].logpdf(means[0]) + laws[1].logpdf(means[1]))
    rv = thali.IndependentMeans.dist(np.ones(3), 2.0, [0.0, 1.0])
    assert logp(rv, means) == pytest.approx(stats.norm(1, 2).logpdf(means[1]).sum())


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("tails", [None, 3.5])
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_the_likelihood_is_the_mixture_of_the_observed_cells(covariance, tails, gaps):
    means, factors, covariances = components(covariance)
    x = np.random.default_rng(0).normal(size=(4, 3))
    if gaps:
        x[0, 1] = x[1, :2] = x[2] = np.nan
    counts, labels, weights = np.array([1, 3, 2, 1]), np.array([-1, 1, -1, -1]), [0.3, 0.7]
    rv = thali.GaussianMixture.dist(
        weights, means, factors, covariance, tails=tails, counts=counts, labels=labels
    )
    terms = np.tile(np.log(weights), (4, 1))
    for (i, k), _ in np.ndenumerate(terms):
        if (seen := ~np.isnan(x[i])).any():
            law = stats.multivariate_t(
                means[k, seen], covariances[k][seen][:, seen], tails or np.inf
            )
            terms[i, k] += law.logpdf(x[i, seen])
    terms[1, 0] = -np.inf
    assert logp(rv, x) == pytest.approx(counts * special.logsumexp(terms, axis=1), abs=1e-10)


@pytest.mark.parametrize("tails", [None, 12.0])
def test_rows_are_drawn_with_the_mixtures_moments(tails):
    means, factors, covariances = components("full")
    weights, inflation = np.array([0.3, 0.7]), tails / (tails - 2) if tails else 1
    x = draw(thali.GaussianMixture.dist(weights, means, factors, tails=tails, size=20_000))
    second = np.tensordot(weights, inflation * covariances + means[:, None] * means[..., None], 1)
    assert_means(
        np.c_[x, (x[:, None] * x[..., None]).reshape(-1, 9)], np.r_[weights @ means, second.flat]
    )


def test_the_weights_have_their_densities():
    value = np.array([0.5, 0.3, 0.2, 0.0])
    dirichlet = stats.dirichlet([1.5] * 3).logpdf(value[:3])
    assert logp(thali.Weights.dist(thali.FixedNumber(1.5), 3), value[:3]) == pytest.approx(
        dirichlet
    )
    rv = thali.Weights.dist(thali.FiniteMixtures([1, 2, 3, 4], 1.5), 4)
    assert logp(rv, value) == pytest.approx(dirichlet + np.log(0.3))
    sticks = stats.beta(0.75, 2.25).logpdf(0.5) + stats.beta(0.75, 2.5).logpdf(0.6) - np.log(0.5)
    assert logp(thali.Weights.dist(thali.PitmanYor(2.0, 0.25), 4), value) == pytest.approx(sticks)


@pytest.mark.parametrize("number", [[0, 1, 2, 3], stats.binom(3, 0.5, loc=1), pm.Poisson.dist(2.0)])
def test_the_number_takes_any_prior(number):
    prior = thali.FiniteMixtures(number)
    weights = draw(thali.Weights.dist(prior, 4, size=3000))
    expected = special.softmax(prior.log_prior(np.arange(1, 5)))
    assert_means((weights > 0).sum(1)[:, None] == np.arange(1, 5), expected)


def test_two_rows_share_a_stick_as_the_restaurant_says():
    weights = draw(thali.Weights.dist(thali.PitmanYor(1.0, 0.2), 200, size=3000))
    assert_means((weights**2).sum(1), [0.8 / 2])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.floats(0.01, 20), st.floats(0, 0.95), st.lists(st.floats(0.01, 1), min_size=5, max_size=8)
)
def test_partition_laws_are_distributions_and_match_their_definitions(
    concentration, discount, odds
):
    number = np.array(odds) / sum(odds)
    for law, definition in [
        (ProcessLaw(5, concentration, discount, 5), restaurant_prior(concentration, discount)),
        (FiniteLaw(5, concentration, np.log(number)), finite_prior(concentration, number)),
    ]:
        sizes = [np.bincount(labels) for labels in partitions(5)]
        logs = [law.log_probability(each) for each in sizes]
        assert special.logsumexp(logs) == pytest.approx(0, abs=1e-9)
        assert logs == pytest.approx([definition(each) for each in sizes])


@pytest.mark.parametrize("family", ["normal", "student-t"])
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_the_steps_log_likelihood_is_the_models(covariance, family):
    x = np.random.default_rng(0).normal(size=(70, 3)) * [1, 100, 0.01] + [0, 1e4, 5]
    x[::3, 1] = x[::5, 2] = np.nan
    model = thali.gaussian_mixture(x, covariance=covariance, family=family, max_components=5)
    step, point = thali.MixtureGibbs(model=model, rng=0), model.initial_point()
    point, [statistics] = step.step(step.step(point)[0])
    uncompiled = model.compile_fn(
        model.logp(model["x"]),
        inputs=model.value_vars,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    assert statistics["loglik"] == pytest.approx(uncompiled(point), abs=1e-7)
