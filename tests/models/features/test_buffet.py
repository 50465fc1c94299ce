import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from harness import assert_frequencies, assert_means, assert_same_means
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, special, stats

import thali
from thali import buffet
from thali.inference.steps.values import evaluate

SHAPES = [(1.0, 0.0), (3.0, 0.0), (0.5, 0.4)]
matrices = arrays(
    np.int8, st.tuples(st.integers(1, 20), st.integers(0, 6)), elements=st.integers(0, 1)
)


def draws(n, *parameters, seed=0):
    rng = np.random.default_rng(seed)
    return [buffet.draw(*parameters, random_seed=rng) for _ in range(n)]


def every_matrix(rows, slots):
    cells = itertools.product((0, 1), repeat=rows * slots)
    return np.array(list(cells), np.int8).reshape(-1, rows, slots)


def poisson(mean):
    return {k: stats.poisson.pmf(k, mean) for k in range(100)}


@pytest.mark.parametrize("shape", SHAPES)
def test_numbers_of_features_are_poisson_and_rows_exchangeable(shape):
    found = draws(8000, 5, 1.5, *shape)
    assert_frequencies(
        [z.shape[1] for z in found], poisson(buffet.expected_features(5, 1.5, *shape))
    )
    for row in (0, 4):
        assert_frequencies([int(z[row].sum()) for z in found], poisson(1.5))
    first, last = (
        [(z[i] @ z[j], z[i] @ (z[j] * z[2])) for z in found] for i, j in ((0, 1), (4, 3))
    )
    assert_same_means(first, last)


def test_expected_features_is_alpha_times_a_harmonic_number():
    assert buffet.expected_features(1000, 2.0) == pytest.approx(2 * np.sum(1 / np.arange(1, 1001)))


@pytest.mark.parametrize("shape", SHAPES)
def test_probabilities_are_those_of_the_draws(shape):
    found = draws(12_000, 3, 0.5, *shape)
    for form, log_probability in (
        (lambda z: z, buffet.log_process_probability),
        (buffet.left_ordered, buffet.log_class_probability),
    ):
        states = [tuple([4, 2, 1] @ form(z)) for z in found]
        examples = dict(zip(states, found, strict=True))
        expected = {key: np.exp(log_probability(z, 0.5, *shape)) for key, z in examples.items()}
        assert_frequencies(states, expected)


def test_columns_out_of_process_order_are_impossible():
    assert buffet.log_process_probability([[0, 1], [1, 0]], 1.0) == -np.inf


@settings(max_examples=50, deadline=None, derandomize=True)
@given(matrices, st.integers(0, 99))
def test_class_ignores_the_order_of_columns_and_its_probability_that_of_rows(z, seed):
    rng = np.random.default_rng(seed)
    ordered = buffet.left_ordered(z)
    np.testing.assert_array_equal(ordered, buffet.left_ordered(rng.permutation(z, axis=1)))
    numbers = 2 ** np.arange(len(z))[::-1] @ ordered
    assert (np.diff(numbers) <= 0).all()
    assert buffet.log_class_probability(z, 2.0, 2.0, 0.3) == pytest.approx(
        buffet.log_class_probability(rng.permutation(z), 2.0, 2.0, 0.3)
    )


@settings(max_examples=30, deadline=None, derandomize=True)
@given(matrices, st.integers(0, 99))
def test_marginal_likelihood_is_a_normal_density(z, seed):
    rng = np.random.default_rng(seed)
    x, noise, spread = rng.normal(size=(len(z), 2)), np.array([0.3, 2.0]), 1.5
    x[1:][rng.random((len(z) - 1, 2)) < 0.2] = np.nan
    expected = 0.0
    for column, sd in zip(x.T, noise, strict=True):
        held = z[~np.isnan(column)].astype(float)
        covariance = spread**2 * held @ held.T + sd**2 * np.eye(len(held))
        expected += stats.multivariate_normal(cov=covariance).logpdf(column[~np.isnan(column)])
    assert buffet.log_marginal_likelihood(x, z, noise, spread) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: buffet.draw(3, -1.0), "alpha > 0"),
        (lambda: buffet.draw(0, 1.0), "rows must be"),
        (lambda: buffet.left_ordered([[2]]), "zeros and ones"),
        (lambda: buffet.log_marginal_likelihood([[1.0]], [[1]], 0, 1), "positive"),
        (lambda: buffet.truncation_error(5, 1.0, 5, "ibp"), "prior must be"),
        (lambda: buffet.features_needed(5, 1.0, 0, "stick-breaking"), "error must be"),
        (lambda: thali.IndianBuffet.dist(1.0), "Give the size"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_stick_breaking_error_is_the_chance_of_losing_a_feature():
    size = buffet.features_needed(30, 2.0, 0.1, "stick-breaking")
    sticks = np.cumprod(np.random.default_rng(1).beta(2.0, 1, (20_000, 100)), axis=1)
    used = np.random.default_rng(2).binomial(30, sticks) > 0
    errors = [buffet.truncation_error(30, 2.0, k, "stick-breaking") for k in (size - 1, size)]
    assert_means(np.c_[used[:, size - 1 :].any(axis=1), used[:, size:].any(axis=1)], errors)
    assert errors[1] <= 0.1 < errors[0]


def test_beta_bernoulli_error_is_a_close_bound_on_total_variation():
    size = buffet.features_needed(10, 2.0, 0.1, "beta-bernoulli")
    a, excess = 2.0 / size, []
    for z in draws(4000, 10, 2.0):
        m, count = z.sum(axis=0), z.shape[1]
        finite = special.gammaln(size + 1) - special.gammaln(size - count + 1)
        finite += np.sum(special.betaln(m + a, 11 - m) + np.log(a))
        finite += (size - count) * (special.betaln(a, 11) + np.log(a))
        exact = np.sum(np.log(2.0) + special.betaln(m, 11 - m)) - buffet.expected_features(10, 2.0)
        excess.append(max(0, 1 - np.exp(finite - exact)))
    assert 0.06 < np.mean(excess) < 0.1


def logp(distribution, value):
    return evaluate(pm.logp(distribution, pt.constant(value)))


@pytest.mark.parametrize(
    ("make", "mass"),
    [
        (lambda shape: thali.IndianBuffet.dist(0.8, shape=shape), stats.poisson.cdf(3, 1.2)),
        (
            lambda shape: thali.IndianBuffet.dist(0.8, 0.5, 0.3, shape=shape),
            stats.poisson.cdf(3, buffet.expected_features(2, 0.8, 0.5, 0.3)),
        ),
        (lambda shape: thali.BetaBernoulli.dist(2.0, shape=shape), 1.0),
        (lambda shape: thali.StickBreaking.dist(np.log([0.6, 0.1, 0.3]), shape=shape), 1.0),
    ],
)
def test_logp_of_a_matrix_is_the_law_of_its_draws(make, mass):
    matrices = every_matrix(2, 3)
    chances = np.exp(logp(make((2, 3)), matrices))
    assert chances.sum() == pytest.approx(mass)
    found = pm.draw(make((4000, 2, 3)), random_seed=0, mode="FAST_COMPILE")
    expected = dict(zip(map(bytes, matrices), chances / mass, strict=True))
    assert_frequencies(list(map(bytes, found)), expected)
    assert logp(make((2, 3)), 2 * matrices[-1]) == -np.inf


def test_sticks_are_products_of_beta_variables_and_their_density_is_proper():
    found = pm.draw(
        thali.FeatureSticks.dist(2.0, shape=(5000, 3)), random_seed=0, mode="FAST_COMPILE"
    )
    assert_means(np.sort(np.exp(found)), (2 / 3) ** np.array([3, 2, 1]))
    grid = np.linspace(-8, 0, 401)
    density = np.exp(
        logp(thali.FeatureSticks.dist(2.0, shape=2), np.dstack(np.meshgrid(grid, grid)))
    )
    assert integrate.trapezoid(integrate.trapezoid(density, grid), grid) == pytest.approx(
        1, abs=1e-3
    )


@pytest.mark.parametrize(
    ("tail", "law"), [(0.0, stats.loguniform(0.5, 4)), (1.5, stats.truncpareto(1.5, 8, scale=0.5))]
)
def test_scale_is_log_uniform_or_pareto(tail, law):
    values = np.array([0.4, 0.7, 3.0, 5.0])
    np.testing.assert_allclose(logp(thali.Scale.dist(0.5, 4.0, tail), values), law.logpdf(values))
    found = pm.draw(
        thali.Scale.dist(0.5, 4.0, tail, shape=5000), random_seed=0, mode="FAST_COMPILE"
    )
    assert stats.kstest(found, law.cdf).pvalue > 1e-3
