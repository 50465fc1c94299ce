"""Features of varying intensity beside continuous factors, from the options to the predictions."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import SHORT_CHAINS, assert_means, assert_same_spec
from scipy import special, stats

import thali
from thali.inference.features.flexible.rows import RowModel
from thali.inference.features.flexible.two_state import CLEAR_VALLEY, valley
from thali.inference.features.links.cells import CellIntervals
from thali.inference.steps.values import UNCOMPILED, evaluate
from thali.models.features.builder import feature_spec
from thali.models.spec import map_tensors

pytestmark = [SHORT_CHAINS, pytest.mark.filterwarnings("ignore:The chains found different")]


def fit(x, **options):
    short = {"draws": 60, "tune": 20, "chains": 1, "cores": 1, "random_seed": 0}
    return thali.fit_features(x, progressbar=False, **short | options)


def varied(rows=300, columns=24):
    """Three features whose strength varies by 20%, and two factors: x, Z, A, scores and W."""
    rng = np.random.default_rng(0)
    z, loadings = rng.random((rows, 3)) < [0.7, 0.3, 0.15], rng.normal(0, 2, (3, columns))
    scores, factors = rng.normal(size=(rows, 2)), np.kron(np.eye(2), np.ones(columns // 2))
    x = (z * rng.normal(1, 0.2, z.shape)) @ loadings + scores @ factors
    return x + rng.normal(0, 0.5, x.shape), z, loadings, scores, factors


def matches(found, truth):
    """Each true column's best correlation with a found one."""
    size = truth.shape[1]
    return np.corrcoef(truth.T, np.asarray(found).T)[:size, size:].max(axis=1)


@pytest.fixture(scope="module")
def fitted():
    return fit(pd.DataFrame(varied()[0]).add_prefix("c"), chains=2, draws=150)


def test_features_intensities_and_factors_are_the_truth(fitted):
    _, z, loadings, scores, factors = varied()
    assert (fitted.n_features, fitted.n_factors, fitted.converged) == (3, 2, True)
    assert matches(fitted.assignments, z).min() > 0.98  # the majority holds the first
    assert matches(fitted.loadings.T, loadings.T).min() > 0.99
    assert matches(fitted.factor_scores, scores).min() > 0.95
    assert matches(fitted.factor_loadings.T, factors.T).min() > 0.97
    np.testing.assert_allclose(fitted.intensity, 0.2, atol=0.05)
    np.testing.assert_allclose(fitted.noise_sd, 0.5, atol=0.1)
    assert (np.diff(fitted.importance) < 0).all()
    assert "2 continuous factors" in str(fitted)
    best = fitted.loadings.iloc[0].abs().nlargest(8).index
    assert fitted.summary().table["largest loadings"][0].split(":")[0] in best


def test_a_saved_fit_predicts_new_rows_as_well_as_the_truth(fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    again, rows = thali.load(tmp_path / "fit.nc"), fitted.simulate(200, 1)
    assert str(again) == str(fitted)
    np.testing.assert_allclose(rows.std(), varied()[0].std(axis=0), rtol=0.25)
    hidden = rows.mask(np.eye(24, dtype=bool)[np.arange(200) % 24])
    errors = (again.impute(hidden) - rows).to_numpy()[hidden.isna()]
    assert 0.45 < errors.std() < 0.7
    np.testing.assert_allclose(again.transform(hidden[:5]), fitted.transform(hidden)[:5], atol=1e-9)
    assert "factor_loadings" in again.model.named_vars


def test_the_textbook_model_has_neither_and_needs_more_features():
    with pytest.warns(UserWarning, match="All 8 slots"):
        found = fit(varied(rows=150)[0], offset=False, noise="shared", draws=10, max_features=8)
    assert found.source.flexible is None
    assert (found.n_features, found.n_factors) == (8, 0)


@pytest.mark.parametrize("law", [stats.norm, stats.expon, stats.t(3), stats.uniform(0, 4)])
def test_factors_alone_show_no_feature(law):
    rng = np.random.default_rng(1)
    found = fit(
        rng.normal(law.rvs(size=(300, 2), random_state=rng) @ rng.normal(size=(2, 12)), 0.5)
    )
    assert (found.n_features, found.n_factors) == (0, 2)
    assert "explained instead by 2 continuous factors" in str(found)
    assert valley((law.rvs(size=2000, random_state=rng) - law.median()) / 3) < CLEAR_VALLEY


def test_principal_components_keep_their_features():
    x, z, *_ = varied(rows=100, columns=60)
    left, lengths, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    found = fit(left * lengths)
    assert found.n_features == 3
    assert matches(found.assignments, z).min() > 0.95
    assert found.importance.sum() > 0.6
    assert "principal components" in str(found)


def test_ratings_with_gaps_have_factors_too():
    x, z, _, scores, _ = varied()
    ratings = np.digitize((x - x.mean(axis=0)) / x.std(axis=0), [-1, -0.3, 0.3, 1]) + 1.0
    hidden = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, ratings)
    found = fit(hidden)
    assert found.n_features == 3
    assert matches(found.factor_scores, scores).min() > 0.8
    assert np.abs(np.corrcoef(z.T, found.assignments.T)[:3, 3:]).max(axis=1).min() > 0.9
    assert np.std((found.impute() - ratings)[np.isnan(hidden)]) < 0.5 * ratings.std()


@pytest.mark.parametrize(
    "options",
    [
        {"prior": "stick-breaking", "intensity": 0.2, "factors": 2},
        {"prior": "beta-bernoulli", "loading_sd": 2.0, "noise_sd": 0.5},
        {"offset": False, "noise": "shared", "intensity": True, "factors": True},
    ],
)
def test_other_options_go_with_them(options):
    x, z, *_ = varied()
    found = fit(x, **options)
    assert (found.n_features, found.n_factors) == (3, 2)
    assert matches(found.assignments, z).min() > 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"intensity": 2}, "intensity must be True, False, or"),
        ({"factors": "many"}, "factors must be a whole number"),
        ({"factors": 24}, "factors=24 needs more rows and columns"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(varied()[0], **options)


@pytest.mark.parametrize("options", [{}, {"noise": "shared", "loading_sd": 2.0}])
def test_the_matcher_recovers_the_spec_and_the_start_has_a_density(options):
    x, parts = varied(rows=12)[0], {"intensity": True, "factors": 2, **options}
    model = thali.latent_features(x, **parts)
    spec, roles = thali.FeatureGibbs.match(model, model["z"])
    assert set(roles.values()) == set(model.free_RVs)
    assert_same_spec(map_tensors(spec, evaluate).flexible, feature_spec(x, **parts).flexible)
    assert spec.shared_noise == bool(options)


def test_the_densities_of_the_parts_are_their_laws():
    model = thali.latent_features(varied(rows=12)[0], intensity=True, factors=True)
    logp = lambda name, value, **given: (  # noqa: E731
        pm.logp(model[name], value).eval({model[k]: v for k, v in given.items()}, mode=UNCOMPILED)
    )
    assert logp("tails", 0.0) == pytest.approx(np.log(0.8))
    assert logp("tails", 0.1) == pytest.approx(np.log(0.2 * stats.loguniform(0.002, 0.5).pdf(0.1)))
    weights = np.linspace(1, 2, 12)
    expected = stats.gamma(5, scale=0.2).logpdf(weights)
    np.testing.assert_allclose(logp("row_weights", weights, tails=0.1), expected)
    assert logp("row_weights", weights, tails=0.0)[:2].tolist() == [0, -np.inf]
    scales = np.linspace(0, 2, 24)
    expected = stats.norm(0, 1.5).logpdf(scales)
    np.testing.assert_allclose(logp("log_column_scale", scales, tails=0.1), expected)
    assert logp("log_column_scale", scales, tails=0.0)[:2].tolist() == [0, -np.inf]


def test_a_users_model_runs_the_same_chain():
    x, z, *_ = varied()
    with pm.Model() as model:
        held, noise = thali.IndianBuffet("z", 1.0, shape=(300, 8)), thali.Scale("noise", 0.1, 10)
        thali.flexible_gaussian("x", held, 3 * noise, noise, observed=x)
        options = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False}
        idata = pm.sample(60, tune=20, chains=1, **options)
    found = thali.FeatureFit.from_draws(model, idata)
    assert (found.n_features, found.n_factors) == (3, 2)
    assert matches(found.assignments, z).min() > 0.98


def test_the_verdict_names_the_features_that_every_chain_has(fitted):
    idata = fitted.idata.copy(deep=True)
    idata["estimate/presence"].values[1, 1] = idata["posterior/frequency"].values[1, :, 1] = 0
    found = thali.FeatureFit(idata)
    assert not found.converged
    assert found.agreement.tolist() == [1, 0.5, 1]
    assert found.convergence.message.endswith("agrees on them: features 0, 2.")


@pytest.mark.parametrize("censored", [False, True])
def test_a_rows_density_is_unbiased(censored):
    """Against a sum over the patterns and a quadrature over the weight."""
    loadings = np.array([[2.0, 0.5, 1.0], [1.0, -1.5, 0.5], [0.5, 0.5, -1.0]])
    shares, intensity, noise = np.array([0.4, 0.2]), np.array([0.3, 0.0]), np.array([0.5, 1, 0.7])
    model = RowModel(loadings, np.zeros(3), noise, intensity, shares, 0.2, np.full(3, 0.1))
    x, terms = np.array([2.5, -0.5, 0.3]), np.zeros((4, 2))
    weights = stats.gamma(2.5, scale=0.4).ppf((np.arange(400) + 0.5) / 400)
    for i, z in enumerate(itertools.product((0, 1), repeat=2)):
        for w in weights:
            spread = np.r_[z * intensity**2, 1 / w]
            cov, left = (
                loadings.T * spread @ loadings + np.diag(noise**2 / w + 0.1),
                x - z @ loadings[:2],
            )
            slope = np.linalg.solve(cov[:2, :2], cov[:2, 2])
            last = (left[2] - slope @ left[:2]) / (sd := np.sqrt(cov[2, 2] - slope @ cov[:2, 2]))
            term = special.ndtr(last) if censored else np.exp(-(last**2) / 2) / (sd * 2.5066283)
            term *= np.exp(-left[:2] @ np.linalg.solve(cov[:2, :2], left[:2]) / 2)
            term /= 2 * np.pi * np.sqrt(np.linalg.det(cov[:2, :2]))
            terms[i] += term * np.prod(np.where(z, shares, 1 - shares)) * np.array([1, z[0]]) / 400
    ends = np.tile(np.c_[x, x], (4000, 1, 1))
    ends[:, 2, 0] = -np.inf if censored else x[2]
    cells = CellIntervals(
        ends, np.empty(0), np.zeros(3, bool), np.array([True, True, not censored])
    )
    keys = np.random.default_rng(0).integers(2**62, size=4000)
    sums = model.integrate(cells, np.tile(special.logit(shares), (4000, 1)), keys)
    found = np.exp(sums.log_density)[:, None] * np.c_[np.ones(4000), sums.probability[:, 0]]
    assert_means(found, terms.sum(axis=0))


def test_a_job_past_the_memory_limit_is_refused_before_the_table_is_read(monkeypatch):
    monkeypatch.setenv("THALI_MEMORY_GB", "1")
    unreadable = np.full((300, 20_000), np.inf)
    with pytest.raises(MemoryError, match="Storing the draws"):
        thali.fit_features(unreadable)
