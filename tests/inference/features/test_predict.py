"""Alignment, and predictions with a row's features summed out."""

import itertools

import arviz as az
import numpy as np
import pytest
import workloads
from harness import assert_means
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import thali
from thali.inference.features.predict.patterns import Buffet
from thali.inference.features.predict.sums import integrate_rows

pytestmark = pytest.mark.filterwarnings(
    "ignore:(The chains|The two halves of the chain) disagree about",
    r"ignore:There are only \d+ effective draws",
    r"ignore:\d+ draws a chain are too few to judge",
)


def fit(x, **options):
    short = {"draws": 250, "tune": 50, "chains": 1, "cores": 1, "random_seed": 0}
    return thali.fit_features(x, progressbar=False, **short | options)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 6), st.booleans())
def test_alignment_undoes_permutations_and_complements(seed, size, offset):
    rng = np.random.default_rng(seed)
    truth, shares = rng.normal(size=(size, 15)), np.linspace(0.4, 0.1, size)
    shape = (3, 20, size + 3)
    loadings, frequencies = rng.normal(size=(*shape, 15)), np.zeros(shape)
    means = np.zeros((3, 20, 15))
    for draw in np.ndindex(3, 20):
        *slots, passing = rng.permutation(size + 3)[: size + 1]
        loadings[draw][slots] = truth + rng.normal(0, 0.05, truth.shape)
        frequencies[draw][[*slots, passing]] = *shares, 0.002
        for slot in [*slots, passing] * offset:
            if rng.random() < 0.3:
                means[draw] += loadings[draw][slot]
                loadings[draw][slot] *= -1
                frequencies[draw][slot] = 1 - frequencies[draw][slot]
    found = thali.align_features(loadings, frequencies, offset=offset)
    assert np.abs(found.loadings(loadings) - truth).max() < 0.3
    assert np.abs(found.frequencies(frequencies) - shares).max() < 1e-12
    assert np.abs(found.offset(means, loadings, frequencies)).max() < 1e-12


def enumerate_row(x, buffet):
    """The exact log density, the patterns, and their probabilities."""
    patterns = np.array(list(itertools.product((0, 1), repeat=len(buffet.loadings))), np.int8)
    odds = buffet.log_odds[0]
    cells = stats.norm.logpdf(x, patterns @ buffet.loadings, np.sqrt(buffet.variances[:, None]))
    scores = np.nansum(cells, axis=2) + buffet.log_weights[:, None]
    scores += patterns @ odds - np.logaddexp(0, odds).sum()
    return special.logsumexp(scores), patterns, special.softmax(scores).sum(axis=0)


def copies(x, buffet, particles, n):
    held = np.zeros((n, len(buffet.loadings)), np.int8)
    keys = np.random.default_rng(0).integers(2**62, size=n)
    return integrate_rows(np.tile(x, (n, 1)), 0.0, held, buffet, particles, keys)


@pytest.mark.parametrize("x", [[1.0, -2, 0.5, 2], [1.0, np.nan, np.nan, 2], [9.0, -7, 12, 0]])
def test_sum_over_patterns_is_unbiased_and_close(x):
    rng = np.random.default_rng(1)
    buffet = Buffet(
        rng.normal(size=(10, 4)),
        np.outer([1, 3, 40], [0.3, 0.5, 1, 0.2]),
        np.log([0.8, 0.15, 0.05]),
        np.tile(rng.normal(-1, 1, 10), (2, 1)),
    )
    exact, patterns, chances = enumerate_row(x, buffet)
    assert_means(np.exp(copies(x, buffet, 4, 5000)[0] - exact), [1])
    density, marginals, drawn, _ = copies(x, buffet, 512, 3000)
    # A fit averages 200 such estimates, one for each draw that it uses.
    assert np.abs(np.exp(density - exact).reshape(-1, 200).mean(axis=1) - 1).max() < 0.03
    assert np.abs(marginals.reshape(-1, 200, 10).mean(axis=1) - chances @ patterns).max() < 0.03
    common = np.abs(chances @ patterns - 0.5) < 0.45  # the others' counts are not normal
    found, expected = (np.c_[z[:, common], z.sum(axis=1) ** 2] for z in (drawn, patterns))
    assert_means(found, chances @ expected)


def test_density_integrates_to_one_and_is_that_of_the_simulations():
    rng = np.random.default_rng(0)
    found = fit(rng.normal(size=25) + 9 * (rng.random(25) < 0.3))
    grid = np.sinh(np.linspace(-14, 14, 3001))
    cumulative = integrate.cumulative_trapezoid(np.exp(found.log_density(grid)), grid, initial=0)
    assert cumulative[-1] == pytest.approx(1, abs=0.005)
    points = np.array([-20, -3, 0, 4, 9, 13, 40])
    below = np.mean(found.simulate(100_000, 0)[:, None] < points, axis=0)
    np.testing.assert_allclose(below, np.interp(points, grid, cumulative), atol=0.012)
    assert found.log_density([np.nan])[0] == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize("fitted", [True, False])
def test_imputation_is_accurate_and_its_intervals_cover(fitted):
    truth = workloads.features(0, 900, 30, 5)
    hidden = np.random.default_rng(0).random(truth.x.shape) < 0.2
    x = np.where(hidden, np.nan, truth.x)
    found = fit(x[:600])
    rows = slice(600) if fitted else slice(600, None)
    x, hidden, whole = x[rows], hidden[rows], truth.x[rows]
    assert np.std((found.impute(x) - whole)[hidden]) < 1.08
    low, high = found.impute_interval(x)
    assert 0.87 < np.mean(((low < whole) & (whole < high))[hidden]) < 0.93
    one, two = found.impute_draws(x, n=2, random_seed=0)
    np.testing.assert_array_equal(one != two, hidden)
    np.testing.assert_allclose(found.log_density(x[:9])[4:], found.log_density(x[4:9]), rtol=1e-12)


def test_loo_agrees_with_true_refits():
    x = workloads.features(3, 16, 3, 2).x
    fixed = {"offset": False, "noise": "shared", "alpha": 1.0, "noise_sd": 1.0, "loading_sd": 1.5}
    loo = fit(x, chains=4, draws=500, **fixed).loo()
    refits = [fit(np.delete(x, n, 0), draws=400, **fixed).log_density(x[[n]])[0] for n in range(16)]
    np.testing.assert_allclose(loo.elpd_i, refits, atol=0.2)
    assert loo.elpd == pytest.approx(sum(refits), abs=0.6)
    assert loo.pareto_k.max() < 0.7


@pytest.mark.filterwarnings("ignore:LOO is too hopeful")
def test_loo_ranks_fits():
    x = workloads.features(0, 300, 30, 3).x
    with pytest.warns(UserWarning, match="slots were in use"):
        fits = {"one": fit(x, max_features=1), "free": fit(x)}
    assert az.compare({name: each.loo() for name, each in fits.items()}).index[0] == "free"
