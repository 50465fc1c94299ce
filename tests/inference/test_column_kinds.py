"""Mixtures of tables whose columns are not plain measurements, from the user's side."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import SHORT_CHAINS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import thali

pytestmark = SHORT_CHAINS
QUICK = {"draws": 200, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
GRADES = ["low", "middle", "high"]


def survey(n=400, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=n)
    height, width = rng.normal(6.0 * group, 1, (2, n))
    colors = np.where(rng.random(n) < 0.9, group, 2)
    grades = np.clip(rng.normal(2 * group, 0.6).round(), 0, 2).astype(int)
    return pd.DataFrame(
        {
            "height": height,
            "width": width,
            "reading": np.minimum(rng.normal(5 + 3 * group), 8.5),
            "color": np.array(["red", "blue", "$green$"])[colors],
            "smokes": rng.random(n) < 0.1 + 0.4 * group,
            "grade": pd.Categorical.from_codes(grades, GRADES, ordered=True),
            "visits": rng.poisson(0.7 + 4 * group),
            "spent": np.where(rng.random(n) < 0.7 - 0.5 * group, 0, rng.normal(50, 5, n)),
            "year": 2024,
            "total": height + width,
            "name": [f"P{i:04}" for i in rng.permutation(n)],
        }
    ), group


TABLE, GROUP = survey()
GAPS = TABLE.astype({"smokes": "boolean"}).mask(np.random.default_rng(1).random(TABLE.shape) < 0.1)


@pytest.fixture(scope="module")
def fit():
    return thali.fit_mixture(GAPS, **QUICK)


def assert_possible(rows):
    assert set(rows["color"]) <= {"red", "blue", "$green$"}
    assert set(rows["smokes"]) <= {True, False}
    assert set(rows["grade"]) <= set(GRADES)
    assert rows["reading"].max() <= 8.5
    assert rows["visits"].min() >= 0
    assert set(rows["year"]) == {2024}
    np.testing.assert_allclose(rows["total"], rows["height"] + rows["width"], atol=1e-6)


def test_the_groups_are_found_and_the_reading_is_reported(fit):
    assert adjusted_rand_score(GROUP, fit.labels) > 0.97
    kinds = 3 * ["continuous"] + ["category", "category", "ordinal", "count", "continuous"]
    assert fit.columns["kind"].tolist() == [*kinds, "ignore", "ignore", "ignore"]
    for words in ["0 is a spike", "its ceiling, 8.5", "year (always 2024)", "Counts: visits"]:
        assert words in repr(fit)
    assert {cell[:3] for cell in fit.summary().table["usual color"]} == {"red", "blu"}


def test_means_are_in_each_columns_own_terms(fit):
    means = pd.DataFrame(fit.means, columns=TABLE.columns).sort_values("height")
    expected = {"reading": [5, 8], "smokes": [0.1, 0.5], "visits": [0.7, 4.7], "spent": [15, 40]}
    for name, values in expected.items():
        assert means[name].tolist() == pytest.approx(values, rel=0.05, abs=0.3 * values[0])
    assert means["year"].tolist() == [2024, 2024]
    assert means["color"].isna().all()


def test_imputations_and_simulations_could_occur(fit):
    filled, simulated = fit.impute(), fit.simulate(2000, 0)
    drawn = fit.impute_draws(n=2, random_seed=0)
    for rows in (filled, simulated, *drawn):
        assert_possible(rows)
    for rows in (simulated, *drawn):
        assert (rows["visits"] % 1 == 0).all()
        assert np.mean(rows["spent"] == 0) == pytest.approx(0.45, abs=0.08)
        assert np.mean(rows["reading"] == 8.5) == pytest.approx(0.15, abs=0.05)
    pd.testing.assert_series_equal(filled["name"], GAPS["name"])
    hidden = GAPS["color"].isna()
    assert np.mean(filled["color"][hidden] == TABLE["color"][hidden]) > 0.75


def test_a_fit_is_a_classifier(fit):
    cases = fit.conditional({"height": [0.0, 6.0], "color": ["purple", " BLUE"]}, "grade")
    assert cases.mean()["grade"].tolist() == ["low", "high"]
    chances = cases.probabilities()
    assert chances.columns.tolist() == GRADES
    np.testing.assert_allclose(chances, [[0.8, 0.2, 0], [0, 0.2, 0.8]], atol=0.08)
    assert set(cases.simulate(50, 0)["grade"]) == set(GRADES)
    with pytest.raises(ValueError, match="'total' was left out"):
        fit.conditional({"total": 3.0}, "grade")


def test_the_probabilities_of_a_discrete_column_sum_to_one(fit):
    for name, values in {
        "visits": np.arange(200),
        "grade": GRADES,
        "smokes": [False, True],
    }.items():
        logs = fit.marginal(name).log_density(pd.DataFrame({name: values}))
        assert np.exp(logs).sum() == pytest.approx(1, abs=1e-4)


def test_a_saved_fit_answers_as_before(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.impute(), fit.impute())
    assert [rv.name for rv in loaded.model.free_RVs] == [rv.name for rv in fit.model.free_RVs]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Estimated shape", "ignore:LOO is too")
def test_arviz_takes_it(fit):
    exported = fit.to_arviz(draws=100)
    assert az.loo(exported).elpd == pytest.approx(fit.loo().elpd, abs=3)
    assert 0 < len(az.summary(exported)) <= 24


@pytest.mark.parametrize("columns", [None, ["color", "grade"], ["visits"], ["reading", "spent"]])
def test_figures_take_it(fit, columns):
    axes = [*fit.plot(columns=columns), *thali.plots.pairs(fit, columns).ravel()]
    for figure in {ax.figure for ax in axes}:
        figure.canvas.draw()
    if columns == ["color", "grade"]:
        assert [each.get_text() for each in axes[0].get_yticklabels()] == GRADES
    plt.close("all")


def test_pm_sample_takes_it():
    model = thali.gaussian_mixture(GAPS, max_components=6)
    idata = pm.sample(100, tune=50, chains=1, model=model, random_seed=0, quiet=True)
    assert adjusted_rand_score(GROUP, thali.MixtureFit.from_draws(model, idata).labels) > 0.97


def test_a_rare_flag_has_its_mean():
    flags = np.arange(1000) < 106
    found = thali.fit_mixture(np.c_[flags, stats.norm.rvs(size=1000, random_state=0)], **QUICK)
    assert found.means[:, 0] == pytest.approx([0.106], abs=0.003)


def test_rounding_coarser_than_the_spread_keeps_the_mean_and_the_spread():
    x = np.random.default_rng(0).normal(3.3, 4.0, 3000)
    found = thali.fit_mixture(10 * np.round(x / 10), 1, resolution=10, **QUICK)
    assert [found.means.item(), found.covariances.item() ** 0.5] == pytest.approx([3.3, 4], abs=0.3)
    assert np.sum(10 * np.exp(found.log_density(np.arange(-30, 40, 10)))) == pytest.approx(1)


@pytest.mark.slow
def test_spare_zeros_among_counts_make_no_cluster():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(8 * GROUP), rng.poisson(6, 400) * (rng.random(400) < 0.4)]
    found = thali.fit_mixture(x, **QUICK)
    assert adjusted_rand_score(GROUP, found.labels) == 1
    assert found.weights @ found.means[:, 1] == pytest.approx(x[:, 1].mean(), abs=0.1)


def test_counted_rows_of_categories_are_the_expanded_table():
    answers = pd.DataFrame({"a": list("xxyy"), "b": list("pqpq"), "c": list("uuvv")})
    found = thali.fit_mixture(answers, 2, counts=[500, 100, 40, 360], **QUICK)
    chances = found.idata.posterior["probabilities"].sel(level="b=p").mean(["chain", "draw"])
    assert chances.values == pytest.approx([5 / 6, 0.1], abs=0.01)


def test_a_total_gives_away_its_one_missing_part(fit):
    known = GAPS["height"].isna() & GAPS[["width", "total"]].notna().all(axis=1)
    for filled in (fit.impute(), fit.impute(GAPS), *fit.impute_interval()):
        np.testing.assert_allclose(filled["height"][known], TABLE["height"][known], atol=1e-6)


def test_a_prior_may_have_an_entry_for_every_column():
    prior = thali.ComponentPrior(mean_center=[1.0, 2.0, 3.0], scale=np.diag([4.0, 9.0, 16.0]))
    model = thali.gaussian_mixture(TABLE[["height", "smokes", "width"]], prior=prior)
    measured = thali.MixtureGibbs(model=model).chain.spec.families[0]
    assert measured.center.tolist() == [1, 3]
    assert measured.scale.tolist() == [2, 0, 4]


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rows=st.integers(150, 400),
    missing=st.sampled_from([0.0, 0.4]),
    unit=st.sampled_from([1e-30, 1.0, 1e30]),
    options=st.fixed_dictionaries(
        {
            "covariance": st.sampled_from(["full", "shared", "diagonal", "spherical"]),
            "family": st.sampled_from(["normal", "student-t"]),
            "prior": st.sampled_from(["conjugate", "independent"]),
            "weights": st.sampled_from(["mfm", "dp"]),
        }
    ),
)
def test_any_options_give_possible_answers(rows, missing, unit, options):
    table = survey(rows, rows)[0][["height", "reading", "spent", "color", "grade", "visits"]]
    table = table.mask(np.random.default_rng(0).random(table.shape) < missing)
    table[["height", "reading", "spent"]] *= unit
    found = thali.fit_mixture(table, **options, **QUICK | {"draws": 10, "tune": 5, "chains": 1})
    far = table[:3].assign(height=1e9 * unit, visits=1e9)
    assert np.isfinite([*found.log_density(), *found.log_density(far)]).all()
    for each in (found.impute(), found.impute(far), *found.impute_draws(n=1), found.simulate(99)):
        assert not each.isna().any(axis=None)
        assert each["reading"].max() <= 8.5 * unit


def test_the_summary_shows_no_mean_beyond_a_columns_limit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": rng.normal(-3, 10, 300).clip(0), "age": rng.normal(size=300)})
    fit = thali.fit_mixture(frame, 1, draws=100, chains=1, random_seed=0, progressbar=False)
    assert fit.means[0, 0] < 0
    assert fit.summary().table["mean debt"][0] == pytest.approx(frame["debt"].mean())
