"""Sampled mixtures, end to end."""

import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from handmade import sample_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.datasets import load_iris
from sklearn.impute import IterativeImputer

import thali

FIXTURE = Path(__file__).parents[2] / "formats" / "mixture-1.nc"


def fit_mixture(table, **options):
    short = {"draws": 500, "tune": 300, "cores": 1, "random_seed": 0, "progressbar": False}
    return thali.fit_mixture(table, **short | options)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = sample_rows(rng, 150)[0]
    x[rng.random(x.shape) < 0.05], x[3] = np.nan, np.nan
    return pd.DataFrame(x, columns=["a", "<b>$", "体重"], index=[f"row {i}" for i in range(150)])


@pytest.fixture(scope="module")
def fit(frame):
    return fit_mixture(frame)


@pytest.mark.filterwarnings("error")
def test_a_good_fit_is_silent_and_arviz_reads_it(fit):
    assert fit.converged
    assert fit.n_clusters == 3
    assert fit.summary().remarks == ()
    table = az.summary(fit.idata, var_names=["weights", "means", "covariances"], round_to="none")
    assert (table["r_hat"] < 1.05).all()


def test_a_change_of_unit_changes_only_the_units(fit, frame):
    scale, shift = np.array([1e-4, 1, 1e5]), np.array([0.5, -1e3, 0])
    moved = fit_mixture(frame * scale + shift)
    assert moved.labels.equals(fit.labels)
    assert_allclose((moved.means - shift) / scale, fit.means, atol=0.1)


@pytest.mark.filterwarnings("ignore")
def test_loo_matches_true_refits():
    rng = np.random.default_rng(1)
    x = rng.normal(np.repeat([0, 6], [18, 12]))
    whole = fit_mixture(x)
    loo, rows = whole.loo(), np.argsort(x)[[0, 9, 17, 18, 29]]
    refits, errors = [], []
    for row in rows:
        refit = fit_mixture(np.delete(x, row), random_seed=int(row))
        each = refit._densities.log_likelihoods(x[[row], None]).reshape(4, -1)
        refits.append(logsumexp(each) - np.log(each.size))
        errors.append(az.mcse(np.exp(each - refits[-1])))
    # PSIS has Monte Carlo error too, up to about twice a refit's.
    assert (np.abs(loo.elpd_i.values[rows] - refits) < 4 * np.sqrt(5) * np.array(errors)).all()
    # The control: scoring rows that were not left out is visibly too hopeful.
    assert np.sum(whole.log_density(x[rows]) - refits) > 4 * np.sqrt(5) * np.linalg.norm(errors)


@pytest.mark.filterwarnings("ignore")
def test_loo_is_arvizs_own_and_ranks_fits(fit, frame):
    ours = fit.loo()
    each = fit._log_likelihood(np.arange(4, 150))
    theirs = az.loo(az.from_dict({"log_likelihood": {"x": each}}), pointwise=True, reff=1)
    assert type(ours) is type(theirs)
    assert_allclose(ours.elpd_i[4:], theirs.elpd_i, atol=1e-6)
    assert ours.elpd_i[3] == pytest.approx(0, abs=1e-6)
    ranking = az.compare({"one": fit_mixture(frame, components=1).loo(), "inferred": ours})
    assert list(ranking.index) == ["inferred", "one"]


@pytest.mark.filterwarnings("ignore")
def test_loo_with_counts_is_that_of_the_expanded_table():
    rng = np.random.default_rng(2)
    x, counts = rng.normal(size=30), rng.integers(0, 6, 30)
    short = fit_mixture(x, counts=counts, components=1, resolution=0).loo()
    long = fit_mixture(np.repeat(x, counts), components=1, resolution=0).loo()
    assert short.n_data_points == counts.sum()
    assert short.elpd == pytest.approx(long.elpd, abs=4 * np.sqrt(2 * 2 / 1000))


@pytest.mark.filterwarnings("ignore")
def test_imputation_beats_a_linear_imputer_and_its_intervals_cover():
    x = load_iris().data
    x = x / x.std(axis=0)
    hidden = np.random.default_rng(0).random(x.shape) < 0.2
    given = np.where(hidden, np.nan, x)
    fit = fit_mixture(given, chains=2)
    assert np.std(fit.impute() - x) < np.std(IterativeImputer().fit_transform(given) - x)
    lower, upper = fit.impute_interval()
    covered = ((lower < x) & (x < upper))[hidden]
    assert abs(covered.mean() - 0.9) < 3 * np.sqrt(0.09 / len(covered))


def test_a_saved_fit_predicts_identically_in_a_new_process(fit, frame, tmp_path):
    fit.save(tmp_path / "fit.nc")
    script = (
        "import numpy as np, thali; fit = thali.load('fit.nc'); np.save('answers', np.c_["
        "fit.labels, fit.predict_proba(), fit.log_density(), fit.impute(), fit.simulate(150, 0)])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    parts = fit.labels, fit.predict_proba(), fit.log_density(), fit.impute(), fit.simulate(150, 0)
    assert_array_equal(np.load(tmp_path / "answers.npy"), np.c_[parts])
    loaded = thali.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.impute(frame), fit.impute())
    loaded.save(tmp_path / "fit.nc")
    assert (
        az.from_netcdf(tmp_path / "fit.nc").posterior["means"].equals(fit.idata.posterior["means"])
    )


def test_the_first_format_still_opens():
    """The file is never to be made again: it stands for those that users have."""
    fit = thali.load(FIXTURE)
    assert fit.labels.value_counts().to_dict() == {0: 25, 1: 15}
    assert fit.labels.index[-1] == "row 39"
    rows = pd.DataFrame({"b": [0.5, np.nan], "a": [0.0, 8.0]})
    assert fit.predict(rows).tolist() == [0, 1]
    assert_allclose(fit.log_density(rows), [-2.125842178, -2.030929072])
    assert_allclose(fit.impute(rows)["b"], [0.5, 4.848315678])
    assert str(fit).startswith("2 clusters in 40 rows of 2 columns.")


def test_arviz_can_plot_every_variable_of_a_fit():
    # ArviZ keeps the dimension name "column" for its own grids.
    plots = az.plot_forest(thali.load(FIXTURE).idata, backend="none")
    assert "measure" in plots.data.dims


@pytest.mark.parametrize("name", ["student-t", "shared"])
def test_other_mixtures_of_the_first_format_keep_their_answers(name, tmp_path):
    """The answers in the JSON file are those of the release that wrote the fits."""
    fit = thali.load(FIXTURE.with_stem(f"mixture-1-{name}"))
    fit.save(tmp_path / "again.nc")
    expected = json.loads(FIXTURE.with_name("answers-1.json").read_text())[name]
    for each in (fit, thali.load(tmp_path / "again.nc")):
        assert each.n_clusters == expected["n_clusters"]
        assert list(each.notes) == expected["notes"]
        for method in ("labels", "means", "covariances"):
            assert_allclose(getattr(each, method), expected[method])
        for method in ("log_density", "impute", "predict_proba"):
            assert_allclose(getattr(each, method)([[0.5, np.nan], [5.0, 4.0]]), expected[method])
    with pytest.raises(ValueError, match="saved without its model"):
        _ = fit.model
