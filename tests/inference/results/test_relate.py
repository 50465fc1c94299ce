"""`relate` recovers how outside columns differ between clusters, where their labels do not."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from harness import SHORT_CHAINS, assert_means
from scipy import stats

import thali

pytestmark = SHORT_CHAINS
QUICK = {"draws": 150, "tune": 50, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
MEANS, SHARES = np.array([0.0, 2.0]), np.array([0.2, 0.7])


def blurred(rng, rows):
    """Two groups, of which a tenth of the rows are nearer the other."""
    groups = (rng.random(rows) < 0.35).astype(int)
    return pd.DataFrame(
        rng.normal(1.8 * groups[:, None], size=(rows, 2)), columns=["a", "b"]
    ), groups


def outside(rng, groups):
    """A skewed number whose gaps are commoner in one group, and a label."""
    y = MEANS[groups] + rng.exponential(size=len(groups)) - 1
    y[rng.random(len(y)) < 0.1 + 0.3 * groups] = np.nan
    return pd.DataFrame({"y": y, "c": np.where(rng.random(len(y)) < SHARES[groups], "u", "v")})


@cache
def apart():
    """Three groups that leave no doubt, of which the last is small."""
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [120, 70, 6])
    frame = pd.DataFrame({"x": rng.normal(np.array([0, 15, 60])[groups])}, index=np.arange(196) * 3)
    frame["y"], frame["flag"] = rng.normal(5 * groups, 2), groups == 1
    return frame, groups, thali.fit_mixture(frame[["x"]], **QUICK)


def test_it_finds_what_means_by_label_miss():
    rng = np.random.default_rng(0)
    x, groups = blurred(rng, 4000)
    fit, more = thali.fit_mixture(x, 2, **QUICK), outside(rng, groups)
    _, lower, upper = fit.relate(more, against=0, prob=0.99).loc[1, "y", "mean"]
    assert more["y"].groupby(fit.labels).mean().diff()[1] < lower < 2 < upper


@pytest.mark.slow
def test_it_is_unbiased_where_means_by_label_are_not():
    rng, found, naive, covered = np.random.default_rng(0), [], [], []
    truth = [*MEANS, *SHARES]
    for _ in range(30):
        x, groups = blurred(rng, 1500)
        fit, more = thali.fit_mixture(x, 2, **QUICK | {"chains": 1}), outside(rng, groups)
        related = fit.relate(more).swaplevel(0, 2).sort_index()
        lines = pd.concat([related.loc["mean", "y"], related.loc["share u", "c"]])
        found.append(lines["estimate"])
        covered.append((lines["lower"] < truth) & (lines["upper"] > truth))
        naive.append(
            more.assign(c=more["c"] == "u").groupby(fit.labels).mean().T.to_numpy().ravel()
        )
    assert_means(found, truth)
    assert stats.binomtest(np.sum(covered), np.size(covered), 0.9).pvalue > 0.001
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        assert_means(naive, truth)


def test_clusters_that_are_certain_get_the_textbook_intervals():
    frame, groups, fit = apart()
    related = fit.relate(frame)
    assert set(related.index.get_level_values("column")) == {"y", "flag"}
    for k in range(3):
        y, line = frame["y"][groups == k], related.loc[k, "y", "mean"]
        assert line["estimate"] == pytest.approx(y.mean(), abs=1e-3)
        ends = stats.t.interval(0.9, len(y) - 1, y.mean(), y.sem())
        np.testing.assert_allclose(line[1:], ends, atol=0.4 * y.sem())
    # None of the six has the flag, which leaves room for a share of up to Jeffreys's 26%.
    line = related.loc[2, "flag", "share True"]
    np.testing.assert_allclose(line, [0, 0, stats.beta.ppf(0.95, 0.5, 6.5)], atol=0.05)


def test_differences_are_from_one_cluster():
    frame, _, fit = apart()
    plain, against = fit.relate(frame[["y"]]), fit.relate(frame[["y"]], against=1)
    assert against.index.get_level_values("cluster").unique().tolist() == [0, 2]
    np.testing.assert_allclose(against["estimate"][0], plain["estimate"][0] - plain["estimate"][1])
    assert against.loc[(0, "y", "mean"), "upper"] < -4


def test_it_follows_a_cut_and_a_saved_fit(tmp_path):
    frame, _, fit = apart()
    found = fit.cut(2).relate(frame["y"])["estimate"].xs("mean", level="statistic")
    np.testing.assert_allclose(found, frame["y"].groupby(fit.cut(2).labels).mean(), atol=1e-3)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(thali.load(tmp_path / "fit.nc").relate(frame), fit.relate(frame))


def test_rows_are_matched_by_index_or_else_by_position():
    frame, _, fit = apart()
    more = pd.concat([frame, frame.set_axis(frame.index + 1) * 2]).sample(frac=1, random_state=0)
    expected = fit.relate(frame[["y"]]).to_numpy()
    np.testing.assert_allclose(fit.relate(more[["y"]]), expected)
    np.testing.assert_allclose(fit.relate(frame["y"].to_numpy()), expected)


def test_a_cluster_with_too_few_values_has_no_figure():
    frame, groups, fit = apart()
    one = frame["y"].where((groups < 2) | (frame.index == frame.index[-1]))
    related = fit.relate({"none": frame["y"].where(groups < 2), "one": one})
    assert related.loc[2].loc["none"].isna().all(axis=None)
    assert related.loc[2, "one", "mean"].isna().tolist() == [False, True, True]
    assert related.loc[[0, 1]].notna().all(axis=None)


@pytest.mark.slow
def test_counts_are_repeated_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(np.repeat([0, 12], 30)), rng.normal(size=60)
    counts = rng.integers(0, 9, 60) * np.repeat([2, 1], 30)
    line = thali.fit_mixture(x, 2, counts=counts, **QUICK).relate(y).loc[0, 0, "mean"]
    whole = np.repeat(y[:30], counts[:30])
    ends = stats.t.interval(0.9, len(whole) - 1, whole.mean(), stats.sem(whole))
    np.testing.assert_allclose(line, [whole.mean(), *ends], atol=0.3 * stats.sem(whole))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x[["x"]], {}, "not outside"),
        (lambda x: x.iloc[5:], {}, "lacks the fitted row"),
        (lambda x: x["y"].to_numpy()[5:], {}, "191 rows and the fit has 196"),
        (lambda x: x.set_axis([0] * 196), {}, "repeats"),
        (lambda x: x.assign(y=np.nan), {}, "no values"),
        (lambda x: x, {"against": 3}, "against must be"),
        (lambda x: x, {"columns": {"z": "count"}}, "no column 'z'"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    frame, _, fit = apart()
    with pytest.raises(ValueError, match=message):
        fit.relate(change(frame), **options)
