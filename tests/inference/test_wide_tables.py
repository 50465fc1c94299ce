"""Default fits of tables with many columns, and the choice of a structure."""

import tracemalloc

import cloudpickle
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import SHORT_CHAINS
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from workloads import blobs, embedded

import thali
from thali.inference.engines import phases
from thali.models.data.reading import read_table
from thali.models.families.gaussian.priors import ComponentPrior
from thali.models.families.measurements import Measurements

pytestmark = SHORT_CHAINS
QUICK = {"draws": 60, "tune": 40, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def chosen(x, covariance="auto", family="normal", **prior):
    return Measurements(family, covariance, ComponentPrior(**prior)).family_of(read_table(x))


@pytest.fixture(scope="module")
def truth():
    return embedded(3, 150, 300, 3, 4)


@pytest.fixture(scope="module")
def fit(truth):
    return thali.fit_mixture(truth.x, **QUICK)


@pytest.mark.parametrize("structure", ["full", "shared", "diagonal", "shared-diagonal"])
def test_the_structure_that_made_the_table_is_chosen(structure):
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    roots = np.eye(14) * rng.uniform(0.5, 2, (3, 1, 14))
    roots += rng.normal(0, 0.3, (3, 14, 14)) * ("diagonal" not in structure)
    roots = roots[labels * ("shared" not in structure)]
    x = np.matvec(roots, rng.normal(size=(600, 14))) + rng.normal(0, 3, (3, 14))[labels]
    assert chosen(x).covariance == structure
    assert chosen(x * np.geomspace(1e-6, 1e6, 14)).covariance == structure


def test_a_narrow_table_and_a_prior_on_the_scale_keep_full_covariances(truth):
    assert chosen(blobs(0, 100, 5, 2, 6.0).x).covariance == "full"
    assert chosen(truth.x[:, :20], scale=1.0).covariance == "full"
    assert chosen(truth.x, family="student-t").covariance in ("diagonal", "shared-diagonal")


def test_the_rank_is_learned_or_given(truth):
    assert [chosen(embedded(1, 200, 400, 3, rank).x).rank for rank in (2, 7)] == [2, 7]
    assert chosen(truth.x, rank=2).rank == 2
    assert chosen(truth.x[:, :1], "factor").rank == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariance": "factor", "family": "student-t"}, "cannot go with family='student-t'"),
        ({"covariance": "factor", "scale": 1.0}, "a prior that sets scale"),
        ({"covariance": "full", "rank": 2}, 'only covariance="factor"'),
        ({"rank": 150}, "less than the rows"),
        ({"covariance": "low"}, "'auto'.*'factor'"),
    ],
)
def test_what_factors_cannot_do_is_refused_by_name(truth, options, cause):
    with pytest.raises(ValueError, match=cause):
        chosen(truth.x, **options)


@pytest.mark.parametrize(("rows", "columns", "useful", "gap"), [(60, 20, 1, 12), (200, 900, 5, 4)])
def test_a_split_in_a_few_columns_is_found_and_they_are_named(rows, columns, useful, gap):
    x, labels = np.random.default_rng(5).normal(size=(rows, columns)), np.arange(rows) % 2
    x[:, 7 : 7 + useful] += gap * labels[:, None]
    found = thali.fit_mixture(x, **QUICK)
    assert adjusted_rand_score(labels, found.labels) == 1
    assert np.flatnonzero(found.columns["relevance"] > 0.5).tolist() == list(range(7, 7 + useful))


def test_noise_is_one_cluster_and_nothing_is_columns_by_columns():
    x = np.random.default_rng(1).normal(size=(40, 4000)).astype(np.float32)
    thali.fit_mixture(x[:, :300], **QUICK)  # which compiles
    tracemalloc.start()
    found = thali.fit_mixture(x, covariance="factor", merge=False, **QUICK)
    repr(found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.n_clusters_posterior[1] > 0.9
    assert peak < 8 * 4000**2 / 2


@pytest.mark.parametrize("law", ["lognormal", "uniform", "laplace"])
def test_noise_that_is_not_normal_makes_no_column_relevant(law):
    family = chosen(getattr(np.random.default_rng(2), law)(size=(150, 600)))
    assert (family.rank, family.selects) == (0, False)


def test_gaps_clipping_and_repeated_rows_leave_the_factors_to_be_found(truth):
    holed = np.where(np.random.default_rng(0).random(truth.x.shape) < 0.4, np.nan, truth.x)
    assert [chosen(x).rank for x in (holed, np.r_[truth.x, truth.x[:40]])] == [4, 4]
    assert chosen(truth.x.clip(min=np.median(truth.x, axis=0))).structure == "factor"


def test_clusters_in_a_latent_space_are_found_and_described(fit, truth):
    assert adjusted_rand_score(truth.labels, fit.labels) > 0.95
    assert "Covariance: factor (columns vary together along 4 factors" in repr(fit)
    largest = truth.x[fit.labels == 0]
    assert np.corrcoef(fit.means[0], largest.mean(axis=0))[0, 1] > 0.98
    variances = np.diagonal(fit.covariances[0])
    assert np.median(variances / largest.var(axis=0, ddof=1)) == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(
        fit.covariances_of(np.array([9, 2]))[0].diagonal(), variances[[9, 2]]
    )


def test_predictions_plots_and_files_work(fit, truth, tmp_path):
    holed = np.where(np.random.default_rng(0).random((20, 300)) < 0.5, np.nan, truth.x[:20])
    assert (fit.predict(holed) == fit.labels[:20]).all()
    lower, upper = fit.impute_interval(holed)
    assert np.mean(
        ((lower < truth.x[:20]) & (truth.x[:20] < upper))[np.isnan(holed)]
    ) == pytest.approx(0.9, abs=0.03)
    given = fit.conditional({j: truth.x[:3, j] for j in range(200)}, [250]).mean()
    np.testing.assert_allclose(
        given[:, 0], fit.impute(np.where(np.arange(300) < 200, truth.x[:3], np.nan))[:, 250]
    )
    assert fit.simulate(500, 0).std() == pytest.approx(truth.x.std(), rel=0.1)
    assert fit.to_arviz(draws=10)["prior_predictive"].sizes["draw"] > 0
    fit.plot()
    plt.close("all")
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        thali.load(tmp_path / "fit.nc").log_density(holed), fit.log_density(holed)
    )


def test_loo_is_near_the_density_of_new_rows():
    x = embedded(4, 300, 300, 3, 4).x
    found = thali.fit_mixture(x[:150], **QUICK)
    new = found.log_density(x[150:])
    assert found.loo().elpd / 150 == pytest.approx(new.mean(), abs=4 * new.std() * np.sqrt(2 / 150))


@pytest.mark.slow
def test_gaps_intervals_and_text_go_with_factors(truth):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.where(rng.random(truth.x.shape) < 0.2, np.nan, truth.x)).add_prefix("g")
    table.iloc[0] = np.nan
    table = table.assign(g0=table["g0"].round(), g1=table["g1"].clip(lower=table["g1"].median()))
    table["site"] = np.array(["a", "b", "c"])[truth.labels]
    found = thali.fit_mixture(table, **QUICK)
    assert adjusted_rand_score(truth.labels, found.labels) > 0.95
    assert found.columns.loc["site", "relevance"] > 0.9
    errors = (found.impute().iloc[1:, 2:-1] - truth.x[1:, 2:])[table.isna()].stack().dropna()
    assert np.sqrt(np.mean(errors**2)) < 1.45  # the noise alone gives 1.32


@pytest.mark.parametrize("useful", [0, 3])
def test_a_bare_pm_sample_takes_the_same_model(useful):
    x, labels = np.random.default_rng(0).normal(size=(60, 100)), np.arange(60) % 2 * bool(useful)
    x[:, :useful] += 9 * labels[:, None]
    model = thali.gaussian_mixture(x, max_components=6)
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    idata = pm.sample(20, tune=20, chains=1, model=model, random_seed=0, **quiet)
    found = thali.MixtureFit.from_draws(model, idata)
    assert adjusted_rand_score(labels, found.labels) == 1
    assert found.to_arviz(draws=5)["prior_predictive"].sizes["draw"] > 0


@pytest.mark.parametrize(
    "options", [{"components": 3}, {"weights": "dp"}, {"counts": [1, 0, 2] * 50}]
)
def test_other_options_go_with_factors(truth, options):
    found = thali.fit_mixture(truth.x, covariance="factor", **options, **QUICK)
    assert adjusted_rand_score(truth.labels, found.labels) > 0.95


def test_a_sparse_matrix_is_its_dense_table(monkeypatch):
    x = sparse.random_array((30, 8), density=0.5, dtype=np.float32, rng=0)
    np.testing.assert_array_equal(read_table(x.tocsc()).values, read_table(x.toarray()).values)
    monkeypatch.setenv("THALI_MEMORY_GB", "1")
    with pytest.raises(MemoryError, match=r"sparse table.*80\.00 GB"):
        thali.fit_mixture(sparse.csr_array((100_000, 100_000)))


def test_a_long_phase_says_what_it_is_doing(monkeypatch, capsys, truth):
    monkeypatch.setattr(phases, "_QUIET", 0.0)
    thali.fit_mixture(truth.x, **QUICK)
    assert not capsys.readouterr().out
    thali.fit_mixture(truth.x, **QUICK | {"progressbar": True})
    said = capsys.readouterr().out
    assert all(each in said for each in ("Reading the table", "Choosing the model", "Aligning"))


def test_a_copied_step_goes_on_as_the_original_does(truth):
    model = thali.gaussian_mixture(truth.x)
    step, point = thali.MixtureGibbs(model=model, rng=0), model.initial_point()
    step.setup_chain(np.random.default_rng(0), 1, 10)
    point = step.step(point)[0]
    ends = []
    for each in (cloudpickle.loads(cloudpickle.dumps(step)), step):
        own = point
        for _ in range(5):
            own = each.step(own)[0]
        ends.append(own["loadings"])
    np.testing.assert_allclose(*ends)
