"""`update` gives the posterior of all the rows, numbered as before."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import workloads
from harness import SHORT_CHAINS, assert_same_means, assert_same_spec

import thali
from thali.inference.update.start import keep_numbers

pytestmark = SHORT_CHAINS
RUN = {"cores": 1, "random_seed": 0, "progressbar": False}
QUICK = {"draws": 100, "tune": 40, "chains": 2, **RUN}


def went_on(fit):
    return "went on" in fit.notes[-1]


def groups_at(centers, sizes, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(np.repeat(centers, sizes)[:, None], size=(sum(sizes), 2))
    return pd.DataFrame(rng.permutation(x), columns=["a", "b"])


@cache
def two_groups():
    return thali.fit_mixture(groups_at([0, 10], [70, 50]), **QUICK)


def chain_of(fit, *names):
    draws = [fit.idata["sample_stats"]["loglik"], *(fit.idata["posterior"][x] for x in names)]
    return np.column_stack([x.values.reshape(x.shape[0] * x.shape[1], -1) for x in draws])


@pytest.mark.parametrize("case", ["plain", "gaps", "counts", "given"])
def test_a_mixture_has_the_posterior_of_a_fresh_fit(case):
    rng, x = np.random.default_rng(0), workloads.blobs(1, 550, 3, 3, 5.0).x
    options = QUICK | {"draws": 500} | ({"components": 3} if case == "given" else {})
    if case == "gaps":
        x[rng.random(x.shape) < 0.1] = np.nan
    counts = rng.integers(0, 2, 550) + (rng.random(550) < 0.05) if case == "counts" else None
    old, new = (None, None) if counts is None else np.split(counts, [500])
    first = thali.fit_mixture(x[:500], counts=old, **options)
    updated = first.update(x[500:], counts=new, **RUN)
    fresh = thali.fit_mixture(x, counts=counts, **options | {"random_seed": 1})
    assert went_on(updated)
    assert_same_spec(updated.source, fresh.source)
    assert_same_means(chain_of(updated, "weights", "means"), chain_of(fresh, "weights", "means"))
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        assert_same_means(chain_of(first, "means")[:, 1:], chain_of(fresh, "means")[:, 1:])


@pytest.mark.parametrize(
    "case",
    [
        "plain",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("predictors", "factors", "ratings")),
    ],
)
def test_features_have_the_posterior_of_a_fresh_fit(case):
    rng, x = np.random.default_rng(0), pd.DataFrame(2 * workloads.features(3, 440, 24, 2).x)
    options, names = QUICK | {"draws": 300, "tune": 100}, ["noise_sd", "frequency"]
    if case == "factors":
        x += rng.normal(size=(440, 1)) * rng.normal(0, 2, 24)
    if case == "ratings":
        x[0], x[1] = np.digitize(x[0], [-2, 0, 2]) + 1, x[1] > 0
    if case == "predictors":
        x["dose"], options["predictors"] = rng.normal(size=440), "dose"
        x[0] += 3 * x["dose"]
        names.append("coefficients")
    first = thali.fit_features(x[:400], **options)
    updated, fresh = first.update(x[400:], **RUN), thali.fit_features(x, **options)
    assert went_on(updated)
    assert updated.n_features == 2
    assert np.mean(updated.assignments[:400] == first.assignments) > 0.97
    if case != "plain" or (updated.assignments == fresh.assignments).mean(axis=None) < 0.9:
        names.remove("frequency")  # a fresh fit may number them otherwise
    assert_same_means(chain_of(updated, *names), chain_of(fresh, *names))


@pytest.mark.parametrize("merge", [True, False])
def test_clusters_keep_their_numbers_and_a_new_one_comes_last(merge, tmp_path):
    first = thali.fit_mixture(groups_at([0, 10], [70, 50]), merge=merge, **QUICK)
    fit = first.update(groups_at([10, -25], [60, 200], 1), **RUN)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, thali.load(tmp_path / "fit.nc"), fit.cut(2).cut(3) if merge else fit):
        np.testing.assert_allclose(each.means[:, 0], [0, 10, -25], atol=0.5)
        assert np.bincount(each.labels).tolist() == [70, 110, 200]
        assert each.predict([[0, 0], [10, 10], [-25, -25]]).tolist() == [0, 1, 2]
        assert each.splits.loc[3, "into"] == (1, 0)
        assert each.profiles("a")["estimate"].round()[::2].tolist() == [0, 10, -25]
    assert fit.notes[-1].endswith("searched afresh. Cluster 2 is new.")
    assert first.n_clusters == 2


def test_a_small_new_cluster_among_usual_rows_is_found():
    first = thali.fit_mixture(groups_at([0, 10], [700, 500]), **QUICK)
    fit = first.update(groups_at([0, 10, 25], [60, 45, 12], 1), **RUN)
    assert np.bincount(fit.labels).tolist() == [760, 545, 12]


def test_a_cut_stays_a_cut():
    first = thali.fit_mixture(groups_at([0, 10, 60], [70, 50, 40]), **QUICK).cut(2)
    fit = first.update(groups_at([60], [150], 1), **RUN)
    assert np.bincount(fit.labels).tolist() == [120, 190]


def test_features_keep_their_numbers_and_their_sense(tmp_path):
    """The first feature is held by 30% of the old rows and by 90% of the new."""
    rng = np.random.default_rng(0)
    z = rng.random((600, 3)) < np.repeat([[0.3, 0.2, 0], [0.9, 0.2, 0.4]], [200, 400], axis=0)
    loadings = rng.normal(size=(3, 16)) * [[3], [2], [5]]
    x = rng.normal(z @ loadings)
    first = thali.fit_features(x[:200], keep_assignments=True, **QUICK)
    first.save(tmp_path / "fit.nc")
    fit = thali.load(tmp_path / "fit.nc").update(x[200:], **RUN)
    assert fit.notes[-1].endswith("Feature 2 is new.")
    assert np.mean(fit.assignments == z) > 0.99
    assert np.mean((fit.transform(x[::-1]) > 0.5) == z[::-1]) > 0.99
    assert np.mean(fit.idata["posterior"]["assignments"].values == z) > 0.99
    np.testing.assert_allclose(fit.loadings, loadings, atol=0.5)
    np.testing.assert_allclose(fit.offset, 0, atol=0.4)
    np.testing.assert_allclose(fit.summary().table["share"], z.mean(axis=0), atol=0.02)


def test_a_freed_number_goes_to_a_new_cluster_or_else_to_the_last():
    order, earlier = keep_numbers(np.array([[0, 1.0, 0], [0, 0.2, 0], [1, 0, 0]]))
    assert (order.tolist(), earlier.tolist()) == ([1, 2, 0], [0, -1, 2])
    order, earlier = keep_numbers(np.array([[0, 0], [1.0, 0], [0, 1]]))
    assert (order.tolist(), earlier.tolist()) == ([1, 0], [2, 1])


def test_the_chains_search_again_once_the_table_has_grown_by_a_quarter():
    fit, ways = two_groups(), []
    for seed in range(1, 5):
        fit = fit.update(groups_at([0, 10], [7, 5], seed), **RUN)
        ways.append(went_on(fit))
    assert ways == [True, True, False, True]
    assert fit.labels.index.equals(pd.RangeIndex(168))


@pytest.mark.slow
def test_chains_that_disagreed_still_do():
    """Two components for four mirrored groups, which either axis divides as well."""
    corner = np.random.default_rng(0).normal(7, 1, (55, 2))
    x = np.hstack([corner, corner[:, ::-1]]).reshape(-1, 1, 2) * [
        [1, 1],
        [1, -1],
        [-1, 1],
        [-1, -1],
    ]
    x = x.reshape(-1, 2)
    with pytest.warns(UserWarning, match="chains"):
        first = thali.fit_mixture(x[:400], 2, resolution=0, **QUICK | {"chains": 6})
    with pytest.warns(UserWarning, match="chains"):
        fit = first.update(x[400:], **RUN)
    before, after = (each.idata["posterior"]["means"].mean("draw").values for each in (first, fit))
    assert went_on(fit)
    np.testing.assert_allclose(
        np.sort(after.reshape(6, -1)), np.sort(before.reshape(6, -1)), atol=1.5
    )


def test_new_rows_may_bring_levels_and_come_in_any_order(tmp_path):
    rng, whole = np.random.default_rng(0), groups_at([0, 10], [80, 60])
    whole["pet"] = [*rng.choice(["cat", "dog"], 120), *["emu", "cat"] * 10]
    whole["size"] = pd.Categorical(rng.choice(["S", "M"], 140), ["S", "M", "L"], ordered=True)
    whole["ok"], whole["batch"] = rng.random(140) < 0.5, np.repeat([1, 2], [120, 20])
    whole.index = [f"r{i}" for i in range(140)]
    prior = thali.ComponentPrior(excess_dof=5.0, mean_center=np.full(2, 3.0))
    options = {"columns": {"b": "continuous"}, "prior": prior, "weights": thali.DirichletProcess()}
    thali.fit_mixture(whole[:120], **options, **QUICK).save(tmp_path / "fit.nc")
    new = whole[120:].iloc[:, ::-1].astype({"size": str}).assign(other=1)
    fit = thali.load(tmp_path / "fit.nc").update(new, **RUN)
    fresh = thali.fit_mixture(whole, **options, **QUICK)
    assert fit.table.schema == fresh.table.schema
    assert repr(fit.source.families) == repr(fresh.source.families)
    assert fit.source.infinite
    pd.testing.assert_frame_equal(fit.impute(), fresh.impute())
    with pytest.raises(ValueError, match="no place in its order"):
        fit.update(new.assign(size="XL"), **RUN)


@pytest.mark.parametrize(
    "form",
    [lambda x: x.to_numpy(), lambda x: x["a"], lambda x: x["a"].to_numpy(), pl.from_dict],
    ids=["array", "series", "vector", "polars"],
)
@pytest.mark.slow
def test_it_answers_in_the_kind_of_the_first_table(form):
    if form is pl.from_dict:
        form = lambda x: pl.DataFrame(x.to_dict("list"))  # noqa: E731
    x = groups_at([0, 10], [70, 50])
    fit = thali.fit_mixture(form(x[:110]), **QUICK).update(form(x[110:]), **RUN)
    assert type(fit.impute()) is type(form(x))
    np.testing.assert_array_equal(fit.impute(), form(x))


@pytest.mark.slow
def test_a_change_of_model_or_more_chains_are_options():
    new = groups_at([0, 10], [7, 5], 1)
    fit = two_groups().update(new, covariance="diagonal", **RUN)
    assert (fit.structure, went_on(fit)) == ("diagonal", False)
    fit = two_groups().update(new, chains=3, draws=60, **RUN)
    assert (fit.idata["posterior"]["weights"].shape, went_on(fit)) == ((3, 60, 2), True)


@pytest.mark.slow
def test_a_prior_that_no_file_can_hold_is_asked_for(tmp_path):
    x, alpha = workloads.features(0, 110, 8, 2).x, pm.HalfNormal.dist(2)
    first = thali.fit_features(x[:100], alpha=alpha, **QUICK)
    assert len(first.update(x[100:], tune=40, **RUN).assignments) == 110
    first.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="`alpha` could not be saved"):
        thali.load(tmp_path / "fit.nc").update(x[100:])
    assert thali.load(tmp_path / "fit.nc").update(x[100:], alpha=alpha, tune=40, **RUN).n_features


@pytest.mark.slow
def test_a_seed_gives_the_same_in_processes():
    new = groups_at([0, 10], [7, 5], 1)
    here, there = (two_groups().update(new, **RUN | {"cores": n}).means for n in (1, 2))
    np.testing.assert_array_equal(here, there)


def test_bad_input_is_refused():
    fit, new = two_groups(), groups_at([0], [5], 1)
    for rows, options, message in [
        (new[["a"]], {}, "lack column 'b'"),
        (pd.concat([fit.impute(), new]), {}, "only the new ones"),
        (new, {"counts": [1, 2]}, "counts must be 5"),
        (new, {"sample_weight": np.ones(5)}, "only if the fit had it"),
        (new[:0], {}, "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.update(rows, **options)
    with pytest.raises(ValueError, match="earlier release"):
        thali.load(__file__.replace("inference/test_update.py", "formats/mixture-1.nc")).update(new)
