import io
import subprocess
import sys

import handmade
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from matplotlib.text import Text
from scipy import stats

import thali
from thali import plots
from thali.inference.plots import style
from thali.inference.plots.data import Histogram
from thali.models.data.reading import read_table

NAMES = [r"cost $\frac{ in $", "_<b>Ωμέγα</b>", "скорость"]
QUICK = {"draws": 150, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}

pytestmark = pytest.mark.filterwarnings("error:Glyph", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def mixture(data, counts=None, **options):
    rng = np.random.default_rng(1)
    draws = handmade.pack([handmade.wobble(rng, 0.02) for _ in range(80)], rng, **options)
    return handmade.assemble(data, draws, counts)


def rows(n):
    return handmade.sample_rows(np.random.default_rng(0), n)[0]


@pytest.fixture(scope="module")
def fit():
    x = rows(600)
    x[:20, 0] = x[20:25, 1:] = x[25] = np.nan
    return mixture(pd.DataFrame(x, columns=NAMES))


@pytest.fixture(scope="module")
def features():
    rng = np.random.default_rng(0)
    x = rng.normal((rng.random((150, 3)) < [0.4, 0.3, 0.2]) @ rng.normal(0, 4, (3, 12)))
    x[rng.random(x.shape) < 0.05] = np.nan
    return thali.fit_features(pd.DataFrame(x, columns=[*NAMES, *"abcdefghi"]), **QUICK)


def render(axes):
    """Draw the figure, and return its text."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), dpi=30)
    return {text.get_text() for text in figure.findobj(Text)}


def test_importing_thali_leaves_matplotlib_alone():
    code = "import sys, thali; assert 'matplotlib' not in sys.modules; thali.plots.overview"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_stay_text_and_settings_stay_put(fit, features):
    before = dict(plt.rcParams)
    assert NAMES[0] in render(fit.plot(columns=NAMES[:2]))
    assert set(NAMES) <= render(plots.pairs(fit))
    assert set(NAMES) <= render(features.plot())
    assert dict(plt.rcParams) == before


def test_a_letter_that_the_font_lacks_is_taken_from_another():
    name = "\N{HIRAGANA LETTER NO}"  # in matplotlib's STIX font, and not in its default one
    assert len(style.literal(name)["fontfamily"]) == len(style.literal("no")["fontfamily"]) + 1
    ax = style.prepare(None)
    style.label(ax.xaxis, name)
    assert name in render(ax)


def test_given_axes_are_used_and_returned(fit, features):
    both = [plots.number, plots.trace, plots.predictive_check]
    calls = [(f, fit) for f in [*both, plots.clusters, plots.density, plots.co_clustering]]
    calls += [(f, features) for f in [*both, plots.assignments, plots.loadings]]
    axes = plt.subplots(len(calls))[1]
    for (function, each), ax in zip(calls, axes, strict=True):
        assert function(each, ax=ax) is ax
        assert ax.has_data()
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize("tails", [np.inf, 4.0])
def test_an_ellipse_holds_its_share(tails):
    ax = plots.clusters(mixture(rows(200), tails=tails), [2, 0], prob=0.8)
    covariance = (handmade.ROOTS @ handmade.ROOTS.mT)[1]
    drawn = stats.multivariate_t(handmade.MEANS[1], covariance, tails).rvs(20_000, random_state=0)
    inside = Path(ax.patches[1].get_xy()).contains_points(drawn[:, [2, 0]])
    assert inside.mean() == pytest.approx(0.8, abs=0.012)


def test_the_projection_keeps_rows_in_their_ellipses_and_ellipses_apart():
    ax = plots.clusters(mixture(rows(3000)))
    points, colors = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    for cluster, ellipse in enumerate(ax.patches):
        own = (colors[:, :3] == style.color(cluster)[:3]).all(axis=1)
        inside = Path(ellipse.get_xy()).contains_points(points)
        assert inside[own].mean() == pytest.approx(0.9, abs=0.04)
        assert not inside[~own].any()


def test_gaps_and_doubts_are_marked(fit):
    whole, filled, ringed = (c.get_offsets() for c in plots.clusters(fit, NAMES[:2]).collections)
    assert (len(whole), len(filled)) == (574, 25)
    assert np.isfinite(filled).all()
    assert len(ringed) == (fit.uncertainty.drop(25) > 0.2).sum() > 0


def test_a_long_table_is_sampled_without_losing_a_rare_cluster():
    x, labels = handmade.sample_rows(np.random.default_rng(0), 60_000)
    ax = plots.clusters(mixture(np.r_[x[labels < 2], x[labels == 2][:5]]))
    colors = ax.collections[0].get_facecolors()[:, :3]
    assert len(colors) < 4100
    assert (colors == style.color(2)[:3]).all(axis=1).sum() == 5


def test_a_wild_row_is_left_off_and_owned_up_to():
    ax = plots.clusters(mixture(np.r_[rows(300), [[1e3, 0, 0]]]), [0, 1])
    assert ax.get_xlim()[1] < 20
    assert ax.get_title("right") == "1 beyond the axes"


def test_density_is_the_marginal_inside_its_band(fit):
    ax = plots.density(fit, NAMES[1])
    grid, curve = ax.lines[0].get_data()
    sd = np.linalg.norm(handmade.ROOTS[:, 1], axis=1)
    true = stats.norm.pdf(grid[:, None], handmade.MEANS[:, 1], sd) @ handmade.WEIGHTS
    np.testing.assert_allclose(curve, true, atol=0.004)
    assert ax.collections[0].get_paths()[0].contains_point((grid[curve.argmax()], curve.max()))


def test_the_predictive_check_passes_the_truth_and_fails_a_shift():
    def share_inside(x):
        ax = plots.predictive_check(mixture(x), 0)
        upper, _, lower = ax.patches[0].get_data()
        observed = ax.lines[0].get_ydata()
        return np.mean((lower <= observed) & (observed <= upper))

    assert share_inside(rows(3000)) > 0.8
    assert share_inside(rows(3000) + np.array([1, 0, 0])) < 0.5


def test_counts_draw_as_the_expanded_table():
    x, counts = rows(200), np.arange(200) % 4
    short, long = mixture(x, counts), mixture(x.repeat(counts, axis=0))
    for a, b in zip(
        *(plots.density(f, 0).patches[0].get_data()[:2] for f in (short, long)), strict=True
    ):
        np.testing.assert_allclose(a, b)
    assert plots.co_clustering(short).images[0].get_array().shape == (300, 300)
    assert len(plots.clusters(short).collections[0].get_offsets()) == 150


def test_co_clustering_is_in_blocks(fit):
    matrix = plots.co_clustering(fit, max_rows=600).images[0].get_array()
    labels = np.sort(fit.labels.to_numpy())
    assert np.abs(matrix - (labels[:, None] == labels)).mean() < 0.02


def test_number_shows_the_posterior(features):
    draws = features.idata.posterior["n_features"].values
    ax = plots.number(features)
    for bar in ax.patches:
        assert bar.get_height() == pytest.approx(np.mean(draws == round(bar.get_center()[0])))
    assert ax.lines[0].get_xdata() == [3]


def test_assignments_are_left_ordered_and_keep_their_numbers(features):
    ax, z = plots.assignments(features), features.assignments.to_numpy()
    drawn = ax.images[0].get_array() > 0.5
    np.testing.assert_array_equal(drawn, thali.buffet.left_ordered(z))
    np.testing.assert_array_equal(drawn, z[:, [int(t.get_text()) for t in ax.get_xticklabels()]])
    assert plots.assignments([[0, 0, 1], [1, 0, 1]]).images[0].get_array().tolist() == [
        [1, 0],
        [1, 1],
    ]


def test_images_are_the_loadings_and_the_rows(features):
    axes = features.plot(shape=(3, 4))
    render(axes)
    loadings, rows = (
        np.array([i.get_array().filled(np.nan).ravel() for i in axes[k].images]) for k in (0, 5)
    )
    np.testing.assert_allclose(loadings, features.loadings)
    np.testing.assert_allclose(rows[:8], features.table.values[:8])
    np.testing.assert_allclose(rows[8:], features.reconstruct()[:8], atol=0.2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("columns", [1, 30])
def test_nothing_to_find(columns):
    x = np.random.default_rng(0).normal(size=(100, columns))
    assert "1 cluster" in render(thali.fit_mixture(x, covariance="diagonal", **QUICK).plot())
    assert "No features" in render(thali.fit_features(x, **QUICK).plot(shape=(1, columns)))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50) | st.sampled_from([10**9, 0.25]), min_size=1, max_size=200))
def test_a_histogram_accounts_for_every_cell(values):
    histogram = Histogram.of(read_table(values), 0)
    beyond = len(values) - int(histogram.tally(histogram.values).sum())
    assert histogram.remark == (f" ({beyond} beyond the axis)" if beyond else "")
    assert beyond <= 0.05 * len(values)
    assert len(histogram.edges) < 130


def test_bins_do_not_beat_against_a_rounded_column():
    heights = Histogram.of(read_table(np.arange(1000) % 100 / 10), 0).heights()
    assert np.ptp(heights[1:-2]) < 1e-9


def test_refusals_name_the_remedy_and_leave_no_figure(fit, features):
    for call, error, words in [
        (lambda: plots.clusters(features), TypeError, "fit_mixture"),
        (lambda: plots.loadings(fit), TypeError, "fit_features"),
        (lambda: plots.number(fit.idata), TypeError, "fit_mixture or fit_features"),
        (lambda: plots.density(fit, "mass"), ValueError, "no column"),
        (lambda: plots.clusters(fit, prob=90), ValueError, "between 0 and 1"),
        (lambda: features.plot(shape=(5, 5)), ValueError, "number of columns, 12"),
        (lambda: fit.plot(shape=(1, 3)), ValueError, "Leave it out"),
        (lambda: fit.plot(ax=[None]), ValueError, "6 panels"),
        (lambda: plots.number(features, empty=True), ValueError, "Leave out"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not plt.get_fignums()
