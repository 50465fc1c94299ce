"""Clusters are the groups that people would name, whatever components the density needs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from handmade import pack
from harness import SHORT_CHAINS
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from populations import POPULATIONS, crescents, skewed_groups
from scipy import stats
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from workloads import workload

import thali
from thali import plots
from thali.inference.plots.data import Histogram
from thali.inference.results.mixture_groups import make_groups
from thali.models.data.reading import read_table

pytestmark = SHORT_CHAINS
SHORT = {"draws": 60, "tune": 30, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
SKEWED, GROUPS = skewed_groups(np.random.default_rng(0), 900, 2)
FRAME = pd.DataFrame(SKEWED, columns=["a", "b"])


def fit(table, *arguments, **options):
    return thali.fit_mixture(table, *arguments, **SHORT | options)


@pytest.fixture(scope="module")
def three():
    return fit(FRAME, draws=100)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("log-normal", 5000, 3),
        ("exponential", 300, 1),
        ("rotated gamma", 1000, 5),
        ("Student-t", 1000, 10),
        ("flat", 1000, 1),
        ("rotated flat", 2000, 2),
    ],
)
def test_one_population_is_one_cluster_of_several_components(name, rows, columns):
    found = fit(POPULATIONS[name](np.random.default_rng(0), rows, columns))
    assert found.idata.posterior["n_occupied"].mean() > 2
    assert found.n_clusters == found.n_clusters_posterior.idxmax() == 1


def test_ratings_that_rise_and_fall_together_are_one_cluster():
    latent = POPULATIONS["correlated log-normal"](np.random.default_rng(0), 600, 6)
    found = fit(np.clip(3 + 1.5 * np.log(latent), 1, 5).round())
    assert found.idata.posterior["n_occupied"].min() > 1
    assert found.n_clusters == 1


@pytest.mark.parametrize("rows", [200, 10_000])
def test_three_skewed_groups_are_three_at_any_size(rows):
    x, groups = skewed_groups(np.random.default_rng(1), rows, 3)
    found = fit(x)
    assert found.n_clusters == 3
    assert adjusted_rand_score(found.labels, groups) > 0.8  # the groups' tails overlap


def test_crescents_are_followed_round():
    x, groups = crescents(np.random.default_rng(0), 800)
    assert adjusted_rand_score(fit(x).labels, groups) > 0.99


def test_gaussians_that_overlap_stay_apart():
    x = workload("blobs-small").x
    found = fit(x)
    assert found.n_clusters == 4
    assert_array_equal(found.labels, fit(x, merge=False).labels)


def test_repeats_of_a_row_make_a_component_and_no_cluster():
    x = np.random.default_rng(0).normal(size=(300, 3))
    found = fit(x, counts=np.r_[60, np.ones(299, int)], resolution=0)
    assert found.idata.posterior["n_occupied"].min() > 1
    assert found.n_clusters == 1


def test_tumours_are_two_kinds_with_no_valley_between():
    x, kinds = datasets.load_breast_cancer(return_X_y=True)
    assert adjusted_rand_score(fit(x[:, 20:], resolution=0).labels, kinds) > 0.6


def test_every_answer_describes_the_clusters(three):
    assert three.n_clusters == 3 < three.idata.posterior["n_occupied"].min()
    assert three.n_clusters_posterior[3] > 0.9
    assert three.converged
    own = three.labels.to_numpy()
    assert adjusted_rand_score(own, GROUPS) > 0.9
    assert three.predict_proba().shape == (900, 3)
    assert np.mean(three.predict() == own) > 0.99
    assert three.uncertainty.mean() < 0.02
    assert_allclose(three.weights, np.bincount(own) / 900, atol=0.02)
    assert_allclose(three.means, FRAME.groupby(own).mean(), atol=0.1)
    assert_allclose(three.covariances[:, 0, 0], FRAME.groupby(own)["a"].var(), rtol=0.3)
    chances, pairs = three.predict_proba().to_numpy()[:90], ~np.eye(90, dtype=bool)
    assert np.abs(three.co_clustering(FRAME[:90]) - chances @ chances.T)[pairs].mean() < 0.02
    assert adjusted_rand_score(three.partition("binder"), own) > 0.97
    assert adjusted_rand_score(three.credible_ball(0.5).farthest, own) > 0.9


def test_merging_changes_no_density(three):
    plain = fit(FRAME, draws=100, merge=False)
    assert plain.n_clusters > 3
    assert_array_equal(plain.log_density(), three.log_density())
    assert_array_equal(plain.labels, three.cut(plain.n_clusters).labels)
    assert adjusted_rand_score(plain.cut(3).labels, three.labels) == 1


def test_a_merged_cluster_has_its_own_spread_where_components_share_theirs():
    found = fit(FRAME, covariance="shared").cut(2)
    assert_allclose(
        found.covariances, FRAME.groupby(found.labels).cov().values.reshape(2, 2, 2), 0.1, 0.1
    )


def test_a_wide_tables_clusters_are_cut_and_profiled():
    groups = np.arange(90) % 3
    x = np.random.default_rng(0).normal(size=(90, 300))
    x[:, :20] += np.array([0, 4, 20])[groups, None]
    found = fit(x, covariance="shared-diagonal")
    assert adjusted_rand_score(found.labels, groups) == 1
    assert adjusted_rand_score(found.cut(2).labels, groups == 2) == 1
    assert found.cut(2).profiles(0).loc[(1, 0, "mean"), "estimate"] == pytest.approx(20, abs=0.6)


def test_cuts_are_nested_and_add_up(three):
    assert three.cut(3) is three
    finer = three
    for n in (2, 1):
        cut = finer.cut(n)
        within = pd.crosstab(finer.labels, cut.labels).to_numpy() > 0
        assert cut.n_clusters == n
        assert_array_equal(within.sum(axis=1), 1)
        assert_allclose(cut.predict_proba(), finer.predict_proba() @ within, atol=1e-9)
        assert_allclose(cut.weights, finer.weights @ within, atol=1e-9)
        assert_array_equal(cut.log_density(), three.log_density())
        finer = cut
    assert "own level has 3" in finer.summary().headline
    assert_array_equal(finer.cut(3).labels, three.labels)
    assert_allclose(finer.means[0], SKEWED.mean(axis=0), atol=0.05)


def test_splits_tell_what_each_cut_does(three):
    splits = three.splits
    assert splits["support"][:2].min() > 0.95 > 0.5 > splits["support"][2:].max()
    for n, split in splits[:3].iterrows():
        before, after = three.cut(n - 1).labels, three.cut(n).labels
        parts = after[before == split["cluster"]].value_counts()
        assert parts.to_dict() == dict(zip(split["into"], split["rows"], strict=True))


def test_a_fit_and_its_cut_are_saved_with_their_tree(three, tmp_path):
    for each in (three, three.cut(2)):
        each.save(tmp_path / "fit.nc")
        loaded = thali.load(tmp_path / "fit.nc")
        assert str(loaded) == str(each)
        assert loaded.cut(4).labels.equals(three.cut(4).labels)
    assert loaded.to_arviz(draws=10)["posterior"].sizes["cluster"] == 2


def test_a_fit_of_the_first_format_can_be_cut_and_profiled():
    old = thali.load(Path(__file__).parents[1] / "formats" / "mixture-1-student-t.nc")
    assert old.n_clusters > 1
    assert_allclose(old.cut(1).means[0], old.weights @ old.means, atol=0.1)
    assert np.isfinite(old.profiles().to_numpy()).all()


def test_a_given_number_is_not_merged_and_can_be_cut():
    found = fit(FRAME, 6)
    assert found.n_clusters == 6
    assert adjusted_rand_score(found.cut(3).labels, GROUPS) > 0.95


def test_draws_of_pm_sample_merge_too():
    model = thali.gaussian_mixture(SKEWED[:300])
    idata = pm.sample(model=model, compute_convergence_checks=False, **SHORT)
    found = thali.MixtureFit.from_draws(model, idata)
    assert found.n_clusters == 3
    assert (
        "n_occupied" not in thali.MixtureFit.from_draws(model, idata, merge=False).idata.posterior
    )
    assert found.cut(2).model is model


def test_bad_requests_are_refused(three):
    with pytest.raises(ValueError, match="merge must be True or False"):
        fit(FRAME, merge="no")
    with pytest.raises(ValueError, match="components=99"):
        three.cut(99)
    with pytest.raises(ValueError, match="n must be"):
        three.cut(0)
    with pytest.raises(ValueError, match="prob"):
        three.profiles(prob=90)


def handmade(kinds, gaps=(0, 0, 0, 0)):
    """Groups at 0, 10 and 60, whose chains hold them "apart", "halved", or with two "joined"."""
    rng = np.random.default_rng(0)
    x = rng.normal(np.repeat([[0, 0], [10, 0], [60, 0]], [100, 90, 80], axis=0))
    parts = {
        "apart": ([0.37, 0.33, 0.3], [0, 10, 60], [1, 1, 1]),
        "halved": ([0.37, 0.33, 0.15, 0.15], [0, 10, 59.4, 60.6], [1, 1, 0.8, 0.8]),
        "joined": ([0.7, 0.3], [5, 60], [5, 1]),
    }
    mixtures = [
        (
            np.array(w),
            rng.normal(np.outer(m, [1, 0]), 0.05),
            np.array([np.diag([s, 1]) for s in sd]),
        )
        for w, m, sd in (parts[kind] for kind in kinds for _ in range(60))
    ]
    table, (families, draws, _) = read_table(x), pack(mixtures, rng)
    draws.whole["loglik"] += np.array(gaps)[:, None]
    return thali.MixtureFit.from_groups(
        table, make_groups(table, families, draws, False, "vi", 0, True)
    )


def test_chains_need_not_agree_on_components():
    found = handmade(["apart", "halved", "apart", "halved"], gaps=(0, 3, 0, 3))
    assert found.n_clusters_posterior.to_dict() == {3: 1.0}
    assert found.converged
    assert found.convergence.r_hat["the log-likelihood"] > 1.1


def test_the_verdict_names_the_clusters_in_doubt_and_its_advice_works():
    found = handmade(["apart", "apart", "apart", "joined"])
    assert not found.converged
    assert found.convergence.message == (
        "The chains disagree about clusters 0 and 1; cluster 2 is safe. "
        "They agree on the 2 clusters of fit.cut(2)."
    )
    assert found.splits["support"].tolist() == [1, 0.75]
    assert found.cut(2).converged


def test_chains_whose_densities_differ_have_not_converged():
    found = handmade(["apart"] * 4, gaps=(0, 0, 0, -100))
    assert not found.converged
    assert "Every cluster is safe, but the chains' densities differ" in found.convergence.message


@pytest.fixture(scope="module")
def mixed():
    rng, groups = np.random.default_rng(0), np.arange(500) % 5 < 2
    frame = pd.DataFrame(
        {"size": rng.normal(9 * groups, 1 + groups), "noise": rng.normal(size=500)}
    )
    frame["color"] = np.where(rng.random(500) < 0.1 + 0.8 * groups, "red", "blue")
    frame.loc[:49, "noise"] = np.nan
    return frame, groups, fit(frame.assign(year=2020))


def test_profiles_are_the_groups_figures_with_the_usual_intervals(mixed):
    frame, groups, found = mixed
    profiles = found.profiles(prob=0.8)
    assert "year" not in profiles.index.get_level_values("column")
    for cluster, own in frame.groupby(groups.astype(int)):
        for name in ("size", "noise"):
            x = own[name].dropna()
            ends = stats.norm.interval(0.8, x.mean(), x.sem())
            assert_allclose(
                profiles.loc[cluster, name, "mean"], [x.mean(), *ends], atol=0.3 * x.sem()
            )
            assert profiles.loc[(cluster, name, "sd"), "estimate"] == pytest.approx(x.std(), 0.03)
        share, lower, upper = profiles.loc[cluster, "color", "share red"]
        assert share == pytest.approx(np.mean(own["color"] == "red"), abs=0.01)
        assert upper - lower == pytest.approx(2.56 * np.sqrt(share * (1 - share) / len(own)), 0.2)
    assert len(found.profiles("size")) == 4
    with pytest.raises(ValueError, match="left out"):
        found.profiles("year")


def test_the_summary_says_what_sets_each_cluster_apart(mixed):
    first, second = mixed[2].summary().lines
    assert first.startswith("Cluster 0: 300 rows, distinct (100% sure); low size (")
    assert "high size" in second
    assert "color red" in second
    assert "noise" not in first + second
    assert second in str(mixed[2])
    assert second in mixed[2]._repr_html_()


def test_the_profile_plot_shows_the_profiles_in_standard_deviations(mixed):
    frame, _, found = mixed
    ax = plots.profiles(found)
    assert [each.get_text() for each in ax.get_yticklabels()] == ["size", "color: red", "noise"]
    mean = found.profiles().loc[(1, "size", "mean"), "estimate"]
    expected = (mean - frame["size"].mean()) / frame["size"].std()
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(expected, abs=0.01)


def test_the_tree_plot_shows_each_splits_support_and_each_branchs_rows(three):
    ax = plots.tree(three, max_clusters=4)
    expected = [f"{each:.0%}" for each in three.splits["support"][:3]]
    texts = [each.get_text() for each in ax.texts]
    assert [each for each in texts if "%" in each][::-1] == expected
    assert [each for each in texts if "%" not in each] == ["0", "1", "2"]
    sizes = sorted(int(each.get_text()) for each in ax.get_xticklabels())
    assert sizes == sorted(three.cut(4).labels.value_counts())


def test_rings_lie_beneath_the_points(three):
    points, _, rings = plots.clusters(three.cut(5)).collections[:3]
    assert len(rings.get_offsets())
    assert rings.zorder < points.zorder


def test_histograms_hold_whole_steps_of_discrete_values():
    rng = np.random.default_rng(0)
    flat = np.r_[rng.integers(0, 110, 50_000), 3.5, 7.25]  # two are off the grid
    heights = Histogram.of(read_table(flat, resolution=0), 0).heights()[2:-3]
    assert heights.max() < 1.3 * heights.min()
    logged = Histogram.of(read_table(np.log1p(rng.poisson(4, 5000))), 0)
    assert logged.heights()[:10].all()


def test_a_pile_at_a_ceiling_is_no_cluster():
    x = np.minimum(np.random.default_rng(0).lognormal(0, 0.8, (1500, 2)), 3.0)
    found = fit(x)
    assert found.idata.posterior["n_occupied"].min() > 1
    assert found.n_clusters == 1


def test_rows_that_are_zero_throughout_are_a_cluster():
    groups = np.arange(600) % 3 == 0
    x = np.random.default_rng(0).lognormal(3, 0.6, (600, 3)) * ~groups[:, None]
    assert adjusted_rand_score(fit(x).labels, groups) == 1
