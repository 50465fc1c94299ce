import numpy as np
import pandas as pd
import polars as pl
import pytest
from handmade import MEANS, assemble, naive_terms, pack, roots_of, sample_rows, wobble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid

NAMES = ["a", "<b>$", "体重"]
NAN = np.nan
ROWS = np.array([[1, 1, 0], [NAN, 5, 1], [4, NAN, NAN], [NAN] * 3, [3, 4, NAN], [4.5, 1, -1.5]])


def make(covariance="full", tails=np.inf):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(sample_rows(rng, 200)[0], columns=NAMES, index=np.arange(200) * 2)
    mixtures = [wobble(rng, 0.1) for _ in range(8)]
    return assemble(frame, pack(mixtures, rng, 2, covariance, tails))


@pytest.fixture(scope="module", params=[np.inf, 4.0])
def fit(request):
    return make(tails=request.param)


@pytest.mark.parametrize("tails", [np.inf, 4.0])
@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal", "spherical"])
def test_predictions_match_the_naive_formulas(covariance, tails):
    fit = make(covariance, tails)
    cluster = np.linalg.norm(fit.draws.parts["means"][:, None] - MEANS, axis=2).argmin(axis=1)
    densities, chances, fills = fit.log_density(ROWS), fit.predict_proba(ROWS), fit.impute(ROWS)
    for i, row in enumerate(ROWS):
        terms, filled = naive_terms(fit, row)
        shares = terms / np.repeat(terms.reshape(8, 3).sum(axis=1), 3) / 8
        assert_allclose(densities[i], np.log(terms.sum() / 8), atol=1e-9)
        assert_allclose(chances[i], np.bincount(cluster, shares), atol=1e-9)
        assert_allclose(fills[i], shares @ filled, atol=1e-9)
    hidden = ROWS * [1, NAN, 1]
    assert_allclose(
        fit.marginal(["体重", "a"]).log_density(ROWS[:, [2, 0]]), fit.log_density(hidden), atol=1e-9
    )
    roots = roots_of(fit)
    assert_allclose(fit.covariances[1], (roots @ roots.mT)[cluster == 1].mean(axis=0))
    rows = fit.simulate(4000, random_seed=0)
    assert_follows(rows["体重"], fit.marginal("体重").log_density)


def assert_follows(sample, log_density):
    """The density integrates to 1, and the sample is from it."""
    grid = np.sinh(np.linspace(-6, 6, 4001))
    cdf = cumulative_trapezoid(np.exp(log_density(grid)), grid, initial=0)
    assert_allclose(cdf[-1], 1, atol=1e-4)
    assert stats.kstest(sample, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


@pytest.mark.parametrize("given", [{"a": 3.0}, {"a": -4.0, "<b>$": 1.0}, {"a": NAN}])
def test_conditional_draws_mean_and_interval_follow_its_density(fit, given):
    conditional = fit.conditional(given, "体重")
    sample = conditional.simulate(8000, random_seed=1)["体重"]
    assert_follows(sample, conditional.log_density)
    assert abs(conditional.mean().iloc[0, 0] - sample.mean()) < 4 * sample.sem()
    lower, upper = (end.iloc[0, 0] for end in conditional.interval(0.8))
    assert abs(sample.between(lower, upper).mean() - 0.8) < 4 * np.sqrt(0.16 / 1600)


def test_regression_on_many_cases_is_imputation(fit):
    cases = pd.DataFrame({"a": [0.0, 9, -2]}, index=list("xyz"))
    conditional = fit.conditional(cases)
    pd.testing.assert_frame_equal(
        conditional.mean(), fit.impute(cases.reindex(columns=NAMES))[NAMES[1:]]
    )
    assert list(conditional.simulate(2).index) == list("xxyyzz")
    assert np.isfinite(conditional.log_density(conditional.mean())).all()
    for given, message in [({"z": 1}, "no column 'z'"), (dict.fromkeys(NAMES, 0), "none is left")]:
        with pytest.raises(ValueError, match=message):
            fit.conditional(given)


def test_multiple_imputation_keeps_observed_cells_and_correlation(fit):
    tables = np.array(fit.impute_draws(ROWS, 4000, random_seed=0))
    seen = ~np.isnan(ROWS)
    assert (tables[:, seen] == ROWS[seen]).all()
    assert_array_equal(fit.impute_draws(ROWS, 4000, random_seed=0), tables)
    assert (np.abs(tables.mean(0) - fit.impute(ROWS)) <= 4 * stats.sem(tables) + 1e-9).all()
    assert_follows(tables[:, 3] @ [0, 1, 0], fit.marginal("<b>$").log_density)
    combined = fit.simulate(4000, random_seed=0).to_numpy() @ [1, 1, 1]
    assert stats.ks_2samp(tables[:, 3].sum(axis=1), combined).pvalue > 1e-3
    lower, upper = fit.impute_interval(ROWS)
    assert_array_equal(lower[seen], ROWS[seen])
    assert abs(((lower < tables) & (tables < upper))[:, ~seen].mean() - 0.9) < 0.015


def test_many_rows_get_the_answers_that_few_do(fit):
    many = np.tile(ROWS, (1500, 1))
    for method in (fit.log_density, fit.predict_proba, fit.impute):
        assert_allclose(method(many)[-6:], method(ROWS), atol=1e-12)


def test_frames_are_answered_in_kind(fit):
    frame = pd.DataFrame(ROWS, columns=NAMES, index=list("uvwxyz")).iloc[:, ::-1].assign(note="x")
    before = frame.copy()
    for method in (fit.predict, fit.predict_proba, fit.log_density, fit.impute):
        assert list(method(frame).index) == list("uvwxyz")
        assert_array_equal(method(frame), method(ROWS))
        assert_array_equal(method(pl.DataFrame(ROWS, NAMES, orient="row")).to_numpy(), method(ROWS))
    pd.testing.assert_frame_equal(frame, before)
    assert fit.labels.index.equals(fit.uncertainty.index)
    assert fit.labels.index[-1] == 398


def test_the_band_holds_the_density(fit):
    grid, marginal = np.linspace(-2, 2, 9), fit.marginal("a")
    lower, upper = marginal.density_interval(grid)
    assert (
        (lower < np.exp(marginal.log_density(grid))) & (np.exp(marginal.log_density(grid)) < upper)
    ).all()


def test_users_text_is_escaped_and_results_are_copies(fit):
    assert "mean <b>$" in repr(fit)
    assert "mean &lt;b&gt;$" in fit._repr_html_()
    labels = fit.labels
    labels[:] = 7
    assert fit.labels.max() == 2


def test_partition_summaries(fit):
    labels = fit.labels.to_numpy()
    assert np.abs(fit.co_clustering() - (labels == labels[:, None])).mean() < 0.01
    assert (fit.partition("binder") == fit.labels).mean() > 0.98
    assert fit.credible_ball().finest.index.equals(fit.labels.index)
    assert fit.n_clusters_posterior.to_dict() == {3: 1.0}
