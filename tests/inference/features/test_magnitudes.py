"""Tables of any magnitude get the right answer, or an error that names the cause."""

import re
import warnings

import numpy as np
import pymc as pm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special

import thali
from thali.inference.features.predict.patterns import Buffet
from thali.inference.features.predict.sums import integrate_rows

pytestmark = pytest.mark.filterwarnings(
    "ignore:(The chains|The two halves of the chain) disagree about",
    r"ignore:There are only \d+ effective draws",
    r"ignore:\d+ draws a chain are too few to judge",
)


def fit(x, **options):
    short = {"draws": 100, "tune": 30, "chains": 1, "cores": 1, "random_seed": 0}
    return thali.fit_features(x, progressbar=False, **short | options)


def three_features(gaps=0.0):
    rng = np.random.default_rng(0)
    z = rng.random((200, 3)) < [0.4, 0.3, 0.2]
    x = rng.normal(z @ rng.normal(0, 3, (3, 8)))
    x[1:][rng.random((199, 8)) < gaps] = np.nan
    return x, z


def assert_right(found, z):
    assert found.n_features == z.shape[1]
    assert np.mean(found.assignments[:, :, None] == z[:, None], axis=0).max(axis=0).min() > 0.97
    np.testing.assert_allclose(found.noise_sd, 1, atol=0.15)
    assert not found.notes


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("size", [1e5, 1e9, 9e11])
def test_a_wild_cell_takes_a_feature_and_changes_nothing_else(size, gaps):
    x, z = three_features(gaps)
    plain = fit(x).log_density(x[1:] + 0.01)
    x[0, 0] = size
    found = fit(x)
    assert_right(found, np.c_[z, np.arange(200) == 0])
    assert found.reconstruct()[0, 0] == pytest.approx(size, abs=1)
    assert np.median(np.abs(found.log_density(x[1:] + 0.01) - plain)) < 0.15
    assert found.transform(x[1:] + 0.01)[:, 3].mean() < 0.01


@pytest.mark.parametrize(("columns", "gaps"), [(8, 0), (8, 0.1), (2, 0)])
@pytest.mark.parametrize("size", [1e5, 1e9, 1e12])
def test_rows_shifted_far_away_are_one_feature_more(size, columns, gaps):
    x, z = three_features(gaps)
    shifted = np.arange(200)[:, None] < 60
    near, far = (x + each * shifted * (np.arange(8) < columns) for each in (100, size))
    found = fit(far)
    assert_right(found, np.c_[z, shifted])
    difference = found.log_density(far + 0.01) - fit(near).log_density(near + 0.01)
    assert np.quantile(np.abs(difference), 0.9) < 0.3


def test_a_wild_cell_that_the_search_first_leaves_out_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(4 * (rng.random((30_000, 1)) < 0.3), 1, (30_000, 8))
    x[7, 0] = -1e9
    for seed in range(4):
        np.testing.assert_allclose(fit(x, draws=5, tune=2, random_seed=seed).noise_sd, 1, atol=0.05)


@pytest.mark.parametrize("gap", [False, True])
def test_the_sum_over_patterns_is_exact_for_long_parallel_features(gap):
    loadings = np.array([[1, -1, 0.5], [3e11, 2, 0], [9e11, 0, 1.5]])
    patterns = np.indices((2, 2, 2)).reshape(3, -1).T
    x = np.array([[np.nan if gap else 9e11 + 0.5, 0.3, 2]])
    cells = -0.5 * (x - patterns @ loadings) ** 2 - 0.5 * np.log(2 * np.pi)
    exact = special.logsumexp(np.nansum(cells, axis=1)) - np.log(8)
    buffet = Buffet(loadings, np.ones((1, 3)), np.zeros(1), np.zeros((2, 3)))
    found = integrate_rows(x, 0.0, np.zeros((1, 3), np.int8), buffet, 10_000, np.arange(1))
    assert found.log_density[0] == pytest.approx(exact, abs=0.005)


def test_a_bound_that_binds_is_named():
    x, _ = three_features()
    with pytest.warns(UserWarning, match="The noise of column 8 is held at a bound"):
        assert [note.kind for note in fit(np.c_[x, np.ones(200)], resolution=0).notes] == ["bound"]
    with pm.Model() as model:
        z, noise = thali.IndianBuffet("z", 1.0, shape=(200, 16)), thali.Scale("noise", 0.01, 100)
        spread = thali.Scale("ratio", 0.1, 1.5) * noise
        thali.LinearGaussian(
            "x", z, thali.Loadings("a", 0, spread, shape=(16, 8)), noise, observed=x
        )
        idata = pm.sample(50, tune=20, chains=1, random_seed=0, quiet=True)
    assert "held at the upper bound" in str(thali.FeatureFit.from_draws(model, idata))


@pytest.mark.parametrize("size", [1e20, 1e300, np.inf])
def test_a_users_model_refuses_a_cell_that_swallows_its_noise(size):
    x, _ = three_features()
    x[3, 2] = size
    with pm.Model():
        z = thali.IndianBuffet("z", 1.0, shape=(200, 16))
        thali.LinearGaussian("x", z, thali.Loadings("a", 0, 3, shape=(16, 8)), 1.0, observed=x)
        with pytest.raises(ValueError, match=r"Row 3, column 2 is .* times the largest noise"):
            pm.sample(5, tune=2, chains=1, quiet=True)


def test_the_sum_over_patterns_stays_in_bounds_on_values_that_are_not_numbers():
    buffet = Buffet(np.full((20, 3), np.nan), np.ones((1, 3)), np.zeros(1), np.zeros((2, 20)))
    found = integrate_rows(
        np.ones((2, 3)), 0.0, np.zeros((2, 20), np.int8), buffet, 4, np.arange(2)
    )
    assert np.isnan(found.log_density).all()


def powers(*exponents):
    return st.sampled_from([10.0**each for each in exponents])


OPTIONS = {
    "prior": st.sampled_from(["beta-bernoulli", "stick-breaking", thali.IBP(0.5, 0.4)]),
    "offset": st.booleans(),
    "noise": st.just("shared"),
    "sampler": st.sampled_from(["collapsed", "uncollapsed"]),
    "alpha": powers(-8, 0, 2),
    "noise_sd": powers(0, -3, -12, 9, -300, 300),
    "loading_sd": powers(0, -20, 8, 40, 120, 300),
}
REFUSALS = (
    "times the column's spread|spread outside|has no values|infinite|"
    "largest noise|must lie in order|same multiple"
)


@settings(max_examples=150, deadline=None, derandomize=True)
@example(shape=(30, 35), unit=1.0, wild=1e11, share=0.02, gaps=0.6, slots=8, options={})
@example(shape=(30, 35), unit=1, wild=1, share=0, gaps=0, slots=40, options={"noise_sd": 1e-12})
@given(
    shape=st.tuples(st.sampled_from([30, 1, 2, 5, 45]), st.sampled_from([3, 1, 2, 35])),
    unit=powers(0, 0, -100, 100, 140),
    wild=powers(0, 4, 8, 11, 20, 150),
    share=st.sampled_from([0.02, 0.3]),
    gaps=st.sampled_from([0, 0.1, 0.6]),
    slots=st.sampled_from([8, 1, 2, 40]),
    options=st.fixed_dictionaries({}, optional=OPTIONS),
)
def test_any_table_gets_finite_answers_or_a_clear_error(
    shape, unit, wild, share, gaps, slots, options
):
    rng = np.random.default_rng(0)
    x = unit * rng.normal(size=shape) * np.where(rng.random(shape) < share, wild, 1)
    x[rng.random(shape) < gaps] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # three draws of a model that cannot fit
        try:
            found = fit(x, draws=3, tune=2, max_features=slots, **options)
        except ValueError as error:
            if not re.search(REFUSALS, str(error)):
                raise
            return
    new = x[:3] * 1.01
    answers = found.loadings, found.noise_sd, found.impute(), found.simulate(5, 0)
    for each in (*answers, found.transform(new), found.log_density(new), found.impute(new)):
        assert np.isfinite(each).all()
