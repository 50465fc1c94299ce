"""`to_arviz`: ArviZ's functions need no arguments, and agree with the fit's own answers."""

from functools import cache
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from handmade import sample_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from von_mises import VonMises

import thali
from thali.inference.results import export

FORMATS = Path(__file__).parents[2] / "formats"
SHORT = {"draws": 200, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
GROUPS = {"posterior", "sample_stats", "observed_data", "log_likelihood", "posterior_predictive"}
PRIOR = {"prior", "prior_predictive"}

# A high Pareto k is a finding about the data, and these chains are short.
pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore:Estimated shape parameter of Pareto",
    "ignore:(Dataset.to_array|DataTree.ds) is deprecated:FutureWarning",  # within ArviZ
    "ignore:LOO is too hopeful",
    "ignore:(The chains|There are only)",
)


def clusters(gaps=0.0):
    rng = np.random.default_rng(0)
    x = sample_rows(rng, 120)[0]
    x[rng.random(x.shape) < gaps] = np.nan
    x[3] = np.nan if gaps else x[3]
    return pd.DataFrame(x, columns=["km/h", "row", "c"])


def features(width, gaps=0.0):
    rng = np.random.default_rng(0)
    x = (rng.random((80, 2)) < 0.4) @ rng.normal(0, 3, (2, width)) + rng.normal(size=(80, width))
    x[rng.random(x.shape) < gaps] = np.nan
    return x


def with_angles():
    x = clusters()
    angles = np.random.default_rng(0).vonmises(np.where(x["km/h"] > 4, 3, 0), 8)
    return thali.fit_mixture(x.assign(c=angles), columns={"c": VonMises()}, **SHORT)


def with_a_total():
    x = features(6)
    return thali.fit_features(np.c_[x, x.sum(axis=1)], **SHORT)


FITS = {
    "gaps": lambda: thali.fit_mixture(clusters(0.15), **SHORT),
    "counts": lambda: thali.fit_mixture(clusters(), 3, counts=np.arange(120) % 3, **SHORT),
    "one cluster": lambda: thali.fit_mixture(clusters()["c"], 1, **SHORT),
    "angles": with_angles,
    "wide mixture": lambda: thali.fit_mixture(features(60), covariance="diagonal", **SHORT),
    "wide features": lambda: thali.fit_features(features(50, 0.1), **SHORT),
    "derived column": with_a_total,
    "old mixture": lambda: thali.load(FORMATS / "mixture-1.nc"),
    "old features": lambda: thali.load(FORMATS / "features-1.nc"),
}


@cache
def exported(name):
    fit = FITS[name]()
    return fit, fit.to_arviz()


@pytest.mark.parametrize("name", FITS)
def test_arviz_reads_it_and_its_loo_is_the_fits(name):
    fit, tree = exported(name)
    assert set(tree.children) - {"constant_data"} == GROUPS | (set() if "old" in name else PRIOR)
    summary = az.summary(tree, round_to="none")
    assert 2 <= len(summary) <= 24
    assert np.isfinite(summary["ess_bulk"]).all()
    theirs, ours = az.loo(tree), fit.loo()
    assert theirs.n_data_points == ours.n_data_points
    assert theirs.elpd == pytest.approx(ours.elpd, abs=0.5)


@pytest.mark.parametrize("name", ["gaps", "wide features"])
@pytest.mark.parametrize("plot", ["trace", "forest", "ppc_dist", "loo_pit"])
def test_plots_need_no_arguments(name, plot):
    getattr(az, f"plot_{plot}")(exported(name)[1])
    assert sum(axes.has_data() for axes in plt.gcf().axes) in range(1, 25)
    plt.close("all")


@pytest.mark.parametrize("name", ["gaps", "angles", "wide features", "derived column"])
def test_a_true_model_has_uniform_loo_pit(name):
    [values] = az.loo_pit(exported(name)[1]).values()
    assert stats.kstest(values, "uniform").pvalue > 0.05


def test_compare_prefers_the_true_number():
    trees = {k: thali.fit_mixture(clusters(), k, **SHORT).to_arviz() for k in (1, 3)}
    table = az.compare({f"{k} clusters": tree for k, tree in trees.items()})
    assert list(table.index) == ["3 clusters", "1 clusters"]


def test_every_group_holds_the_same_draws():
    fit = thali.fit_mixture(clusters(), 3, **SHORT | {"draws": 1300})
    tree = fit.to_arviz(draws=70)
    total = tree["log_likelihood"]["km|h"].sum("row")
    assert total.shape == (2, 70)
    assert_allclose(total, tree["sample_stats"]["loglik"], atol=1e-3)


def test_a_replicate_comes_from_its_own_draw():
    tree = exported("one cluster")[1]
    means = tree["posterior_predictive"]["c"].mean("row"), tree["posterior"]["means"]
    assert np.corrcoef(*map(np.ravel, means))[0, 1] == pytest.approx(0.5**0.5, abs=0.1)


def test_observed_cells_are_kept_and_gaps_are_marked():
    fit, _ = exported("gaps")
    tree, column = fit.to_arviz(["row", "c"], var_names=["covariances"]), clusters(0.15)["row"]
    assert_array_equal(tree["constant_data"]["column row is imputed"], column.isna())
    assert_array_equal(tree["observed_data"]["column row"][column.notna().values], column.dropna())
    assert tree["posterior"]["covariances"].shape == (2, 200, 3, 3, 3)
    assert float(tree["posterior_predictive"]["c"].std()) == pytest.approx(
        clusters()["c"].std(), rel=0.1
    )


def test_a_derived_column_is_replicated_as_the_sum_that_it_is():
    tree = exported("derived column")[0].to_arviz(list(range(7)), draws=5)
    for group in ("prior_predictive", "posterior_predictive"):
        *parts, total = tree[group].data_vars.values()
        assert_allclose(sum(parts), total, atol=1e-6 * float(abs(total).max()))


@pytest.mark.parametrize("name", ["angles", "wide features"])
def test_it_is_seeded_and_the_same_after_saving(name, tmp_path):
    fit, tree = exported(name)
    fit.save(tmp_path / "fit.nc")
    assert thali.load(tmp_path / "fit.nc").to_arviz().equals(tree)
    other = fit.to_arviz(random_seed=1)
    assert not any(other[group].equals(tree[group]) for group in (*PRIOR, "posterior_predictive"))


def test_draws_are_thinned_to_the_budget_and_a_huge_export_is_refused(monkeypatch):
    fit, _ = exported("gaps")
    monkeypatch.setattr(export, "_BUDGET", 16 * 120 * 150)
    assert fit.to_arviz()["posterior"].sizes["draw"] == 75
    monkeypatch.setenv("THALI_MEMORY_GB", "1e-4")
    with pytest.raises(MemoryError, match=r"fit\.loo"):
        fit.to_arviz()


def test_a_prior_that_cannot_be_drawn_from_is_left_out():
    with thali.gaussian_mixture(clusters(), 3) as model:
        fit = thali.MixtureFit.from_draws(
            model, pm.sample(60, tune=20, chains=1, random_seed=0, quiet=True)
        )
        assert set(fit.to_arviz().children) > PRIOR
        pm.Flat("improper")
    assert not set(fit.to_arviz().children) & PRIOR
