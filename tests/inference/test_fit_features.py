"""`fit_features` and the fit that it returns."""

import inspect
import pickle
import signal
import threading
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import workloads
from workloads import recovered

import thali
from thali.inference.engines.mapped import Mapped
from thali.inference.features.chain import FeatureChain
from thali.inference.features.draw import FeatureMoves
from thali.models.features.builder import feature_spec
from thali.models.features.spec import FeatureSpec

pytestmark = pytest.mark.filterwarnings(
    "ignore:(The chains|The two halves of the chain) disagree about",
    r"ignore:There are only \d+ effective draws",
    r"ignore:\d+ draws a chain are too few to judge",
)


def fit(x, **options):
    short = {"draws": 100, "tune": 30, "chains": 1, "cores": 1, "random_seed": 0}
    return thali.fit_features(x, progressbar=False, **short | options)


def three_features(seed=0, rows=300, columns=12):
    rng = np.random.default_rng(seed)
    z, loadings = rng.random((rows, 3)) < [0.4, 0.3, 0.2], rng.normal(0, 3, (3, columns))
    return workloads.Features(z @ loadings + rng.normal(size=(rows, columns)), z, loadings, 1.0)


@pytest.fixture(scope="module")
def truth():
    return three_features()


@pytest.fixture(scope="module")
def frame(truth):
    names = [f"c{d}" for d in range(12)]
    return pd.DataFrame(truth.x, columns=names, index=pd.RangeIndex(1000, 1300, name="id"))


@pytest.fixture(scope="module")
def fitted(frame):
    return fit(frame, chains=4, draws=300)


def test_results_are_the_truth_under_the_users_names(fitted, truth, frame):
    assert fitted.converged
    assert fitted.n_features == 3
    assert fitted.assignments.index.equals(frame.index)
    assert list(fitted.loadings.columns) == list(frame.columns)
    parts = truth.z.var(axis=0)[:, None] * truth.loadings**2
    importance = np.mean(parts / (1 + parts.sum(axis=0)), axis=1)
    order = np.argsort(-importance)
    np.testing.assert_allclose(fitted.importance, importance[order], atol=0.02)
    assert fitted.agreement.tolist() == [1, 1, 1]
    assert (fitted.n_factors, fitted.intensity.max()) == (0, 0)
    assert np.mean(fitted.assignments.to_numpy() == truth.z[:, order]) > 0.99
    np.testing.assert_allclose(fitted.loadings, truth.loadings[order], atol=0.5)
    np.testing.assert_allclose(fitted.offset, 0, atol=0.4)
    np.testing.assert_allclose(fitted.noise_sd, 1, atol=0.15)
    assert np.std(fitted.reconstruct().to_numpy() - truth.z @ truth.loadings) < 0.2
    assert str(fitted).startswith("3 features in 300 rows of 12 columns.")
    table = az.summary(fitted.idata)
    assert len(table) == 3 * 12 + 3 + 2 * 12 + 2
    assert table.filter(like="loadings", axis=0)["r_hat"].astype(float).max() < 1.02


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("blocks-small", {}),
        ("blocks-small", {"sampler": "collapsed"}),
        ("blocks-medium", {"offset": False, "noise": "shared", "sampler": "uncollapsed"}),
        ("blocks-medium", {"prior": thali.IBP(2.0, 0.2), "loading_sd": 0.5}),
        ("features-medium", {}),
        ("features-medium", {"prior": "beta-bernoulli"}),
        ("features-medium", {"prior": "stick-breaking"}),
    ],
)
def test_a_single_chain_recovers_the_features(name, options):
    truth = workloads.workload(name, 1)
    found = fit(truth.x, **options)
    assert recovered(found, truth)
    assert ("total variation" in str(found)) == isinstance(options.get("prior"), str)


def test_fifty_strong_features_in_four_hundred_rows_are_found():
    rng = np.random.default_rng(0)
    z, loadings = rng.random((400, 50)) < 0.15, rng.normal(0, 3, (50, 100))
    truth = workloads.Features(rng.normal(z @ loadings), z, loadings, 1.0)
    assert recovered(fit(truth.x), truth)


@pytest.mark.parametrize("rows", [3000, 6000])
def test_features_that_leave_their_rows_in_doubt_are_found(rows):
    """Each is 2.8 noise units long. The best single Z has fewer of them; the most mass has all."""
    rng = np.random.default_rng(0)
    z, loadings = rng.random((rows, 5)) < [0.5, 0.4, 0.3, 0.2, 0.15], rng.normal(size=(5, 8))
    loadings *= 2.8 / np.linalg.norm(loadings, axis=1, keepdims=True)
    truth = workloads.Features(rng.normal(z @ loadings), z, loadings, 1.0)
    assert recovered(fit(truth.x), truth)


def test_a_feature_that_the_subsample_misses_is_found():
    truth = three_features(rows=40_000, columns=20)
    truth.x[[5, 20_000, 39_000]] += 4
    assert fit(truth.x, draws=20, tune=5).assignments.sum(axis=0)[3:].tolist() == [3]


@pytest.mark.filterwarnings("ignore:The noise of column 0 is held")  # of a single cell
@pytest.mark.parametrize("shape", [(500, 2), (100, 36), (30, 100), (1, 1)])
def test_pure_noise_has_no_features(shape, tmp_path):
    found = fit(np.random.default_rng(0).normal(size=shape))
    assert found.n_features == 0
    found.save(tmp_path / "fit.nc")
    again = thali.load(tmp_path / "fit.nc")
    assert again.transform(again.simulate(3, 0)).shape == (3, 0)
    assert np.isfinite(again.log_density()).all()


def test_units_and_origins_change_no_assignment():
    x = workloads.blocks(0, 100).x
    x[::9, ::4] = np.nan
    scale, shift = np.geomspace(1e-6, 1e6, 36), np.linspace(-500, 500, 36)
    one, other = fit(x), fit((x + shift) * scale)
    np.testing.assert_array_equal(one.probabilities, other.probabilities)
    np.testing.assert_allclose(one.loadings * scale, other.loadings, rtol=1e-4)


def with_cells(x, where, value):
    x = x.copy()
    x[where] = value
    return x


AWKWARD = {
    "loud column": lambda x, rng: np.c_[x, rng.normal(0, 1000, len(x))],
    "float32 far from zero": lambda x, rng: (x + 1e4).astype(np.float32),
    "constant column": lambda x, rng: np.c_[x, np.full(len(x), 7.0)],
    "totals": lambda x, rng: np.c_[x.sum(axis=1), x],
    "rounded totals": lambda x, rng: np.c_[x, x.sum(axis=1)].round(2),
    "copied column": lambda x, rng: np.c_[x, 1 - 2 * x[:, 0]],
    "repeated row": lambda x, rng: np.r_[x, np.tile(x[0], (20, 1))],
    "wild row": lambda x, rng: np.r_[x, [1e4 * rng.choice([-1, 1], 12)]],
    "sentinel": lambda x, rng: with_cells(x, (0, 0), -999_999_999),
    "integers": lambda x, rng: x.round().astype(int),
    "gaps and an empty row": lambda x, rng: with_cells(
        x, (rng.random(x.shape) < 0.2) | (np.arange(len(x)) == 0)[:, None], np.nan
    ),
    "column of gaps": lambda x, rng: with_cells(x, (slice(15, None), 0), np.nan),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_tables(kind, truth):
    x = AWKWARD[kind](truth.x, np.random.default_rng(0))
    original = x.copy()
    found = fit(x).assignments[:300]
    found = found[:, found.sum(axis=0) > 1]
    assert found.shape[1] == 3
    assert np.mean(found[:, :, None] == truth.z[:, None], axis=0).max(axis=0).min() > 0.97
    np.testing.assert_array_equal(x, original)


def test_more_columns_than_rows_and_no_noise():
    wide, clean = three_features(rows=30, columns=200), three_features()
    assert recovered(fit(wide.x), wide)
    with pytest.warns(UserWarning, match="held at a bound"):
        assert recovered(fit(clean.z @ clean.loadings, resolution=0), clean)


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_feature_of_one_row_in_a_wide_table_is_shown(seed):
    """Two draws of its loadings are half noise, and not alike."""
    x = np.random.default_rng(seed).normal(size=(22, 200))
    x[0] *= 2**0.5
    found = fit(x, chains=2)
    assert found.assignments.T.tolist() == [[1] + [0] * 21]


@pytest.mark.parametrize(("rows", "holders"), [(200, 80), (22, 7)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_clear_minority_holds_a_feature_whatever_its_sign(rows, holders, sign):
    held = np.arange(rows)[:, None] < holders
    x = np.random.default_rng(0).normal(4 * sign * held, 1, (rows, 8))
    np.testing.assert_array_equal(fit(x).assignments, held)


def test_rounding_makes_no_features():
    rng = np.random.default_rng(0)
    assert fit(np.round(rng.normal(size=(400, 2)) + [[0], [8]] * 200)).n_features == 1


def test_totals_add_up_after_imputation(truth):
    whole = np.c_[truth.x, truth.x.sum(axis=1)]
    x = with_cells(whole, ([0, 1, 1, 2], [3, 4, 5, 12]), np.nan)
    found = fit(x)
    assert "Left out: 12 (determined by" in str(found)
    np.testing.assert_allclose(found.impute()[[0, 2]], whole[[0, 2]], atol=1e-8)
    for rows in (*found.impute_draws(n=2), found.simulate(5), found.loadings):
        np.testing.assert_allclose(rows[:, :12].sum(axis=1), rows[:, 12], atol=1e-8)


def test_cap_grows_unless_it_is_set():
    rng = np.random.default_rng(0)
    x = (rng.random((500, 36)) < 0.1) @ rng.normal(0, 3, (36, 60)) + rng.normal(size=(500, 60))
    assert fit(x, draws=20, tune=5).n_features == 36
    with pytest.warns(UserWarning, match="All 5 slots were in use"):
        assert fit(x, draws=20, tune=5, max_features=5).n_features == 5


def test_from_draws_agrees_with_fit_features(truth):
    table = pl.DataFrame(truth.x)
    model = thali.latent_features(table)
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    idata = pm.sample(100, tune=30, model=model, **options)
    found = thali.FeatureFit.from_draws(model, idata, keep_assignments=True)
    assert isinstance(found.assignments, pl.DataFrame)
    np.testing.assert_allclose(found.loadings, fit(table).loadings, atol=0.15)
    posterior = found.idata.posterior
    np.testing.assert_allclose(posterior["assignments"].mean("row"), posterior["frequency"])
    del idata.posterior["z"]
    with pytest.raises(ValueError, match="lack 'z'"):
        thali.FeatureFit.from_draws(model, idata)


def test_chains_planted_in_different_modes_are_caught(truth):
    model = thali.latent_features(truth.x)
    right = np.zeros((300, 32), np.int8)
    right[:, :3] = truth.z
    wrong = right.copy()
    wrong[:, 3], wrong[:, 0] = right[:, 0] & right[:, 1], right[:, 0] & ~truth.z[:, 1]
    starts = []
    for z in (right, wrong):
        solution = np.linalg.lstsq(np.c_[z, np.ones(300)], truth.x)[0]
        starts.append({"z": z, "loadings": solution[:-1], "offset": solution[-1]})
        starts[-1]["noise_sd"] = np.ones(12)
    rows_only = FeatureMoves(uncollapsed=True)
    options = {"quiet": True, "compute_convergence_checks": False, "random_seed": 0, "cores": 1}
    step = thali.FeatureGibbs(model=model, sampler=rows_only)
    idata = pm.sample(200, tune=0, chains=2, model=model, step=step, initvals=starts, **options)
    found = thali.FeatureFit.from_draws(model, idata)
    assert not found.converged
    assert "Not converged" in str(found)


def test_ctrl_c_returns_the_draws_so_far(truth, monkeypatch):
    advance = FeatureChain.advance

    def interrupted(self):
        if self.iteration == 110:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)
        return advance(self)

    monkeypatch.setattr(FeatureChain, "advance", interrupted)
    with pytest.warns(UserWarning, match="cut short"):
        found = fit(truth.x, chains=2, draws=1000)
    assert dict(found.idata.sample_stats.sizes) == {"chain": 1, "draw": 80}
    assert found.n_features == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": "dp"}, ValueError, "prior must be one of 'ibp'"),
        ({"noise": "full"}, ValueError, "noise must be"),
        ({"offset": "yes"}, ValueError, "offset must be True or False"),
        ({"max_features": 0}, ValueError, "max_features must be a whole number"),
        ({"alpha": -1}, ValueError, "alpha must be a positive number"),
        ({"alpha": 2 * pm.HalfNormal.dist()}, ValueError, "must be a scalar .dist"),
        ({"noise_sd": [1, 2]}, ValueError, "one for each column"),
        ({"loading_sd": "big"}, ValueError, "loading_sd must be"),
        ({"sampler": "nuts"}, ValueError, "sampler must be"),
        ({"sampler": "collapsed", "loading_sd": 1.0}, ValueError, "same multiple of the noise"),
        ({"max_feature": 3}, TypeError, "unexpected keyword argument 'max_feature'"),
        ({"max_features": 10**8}, MemoryError, "Lower max_features"),
        ({"draws": 10**9}, MemoryError, "fewer draws"),
    ],
)
def test_bad_options_are_refused(options, error, message, truth):
    with pytest.raises(error, match=message):
        fit(truth.x, **options)


def test_every_option_of_the_builder_is_in_the_signature():
    ours, builders = (
        inspect.signature(f).parameters for f in (thali.fit_features, thali.latent_features)
    )
    assert set(builders) < set(ours)
    assert all(each.kind != each.VAR_KEYWORD for each in ours.values())


@pytest.mark.slow
def test_no_pymc_model_is_built_unless_a_hyperprior_needs_nuts(truth, monkeypatch):
    built, build = [], FeatureSpec.build
    monkeypatch.setattr(FeatureSpec, "build", lambda *given: built.append(1) or build(*given))
    fit(truth.x, alpha=2, noise_sd=1.0, prior="stick-breaking")
    assert not built
    prior = thali.IBP(pm.Gamma.dist(4, 4))
    found = fit(truth.x, prior=prior, noise_sd=pm.HalfNormal.dist(2), tune=150, target_accept=0.9)
    assert built
    assert recovered(found, truth)
    np.testing.assert_allclose(found.noise_sd, 1, atol=0.15)
    assert found.idata.posterior["noise_sd"].dims == ("chain", "draw", "measure")
    assert found.idata.posterior["concentration"].std() > 0.1


class Doubled(thali.IBP):
    def declare(self, alpha):
        return super().declare(2 * alpha)


class Finite:
    def declare(self, alpha):
        return thali.BetaBernoulli("z", 2 * alpha, dims=("row", "slot"))


@pytest.mark.parametrize(("own", "usual"), [(Doubled(), "ibp"), (Finite(), "beta-bernoulli")])
def test_a_users_prior_is_sampled_as_it_declares_itself(own, usual, truth):
    one, other = fit(truth.x, prior=own, alpha=3), fit(truth.x, prior=usual, alpha=6)
    assert recovered(one, truth)
    assert one.notes == other.notes
    for name in ("a", "b"):
        np.testing.assert_allclose(one.idata.states[name], other.idata.states[name])
    rates = (each.idata.states["new_rate"].mean() for each in (one, other))
    assert next(rates) == pytest.approx(float(next(rates)), rel=0.05)


def test_a_spawned_chain_samples_from_a_map_of_the_table(tmp_path):
    x = workloads.features(0, 9000, 20, 3).x
    sent = pickle.dumps(Mapped(FeatureChain(feature_spec(x)), tmp_path))
    assert len(sent) < x.nbytes / 2
    chain = pickle.loads(sent)
    chain.start(np.random.default_rng(0), 0, 1)
    chain.advance()
    held = chain.sampler.state.x
    while not isinstance(held, np.memmap):
        held = held.base if isinstance(held, np.ndarray) else held.obj
    assert held.nbytes == x.nbytes


def test_saved_fit_predicts_identically(fitted, frame, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    again = thali.load(tmp_path / "fit.nc")
    rows = frame.iloc[:20, ::-1].mask(np.eye(20, 12, dtype=bool))
    for method in ("transform", "reconstruct", "impute", "log_density"):
        assert getattr(again, method)(rows).equals(getattr(fitted, method)(rows))
    assert again.assignments.equals(fitted.assignments)
    assert again.simulate(5, 1).equals(fitted.simulate(5, 1))
    assert str(again) == str(fitted)


def test_a_fit_saved_in_format_1_still_opens():
    found = thali.load(Path(__file__).parents[1] / "formats" / "features-1.nc")
    assert found.n_features == 2
    assert list(found.loadings.columns) == ["a", "b", "c"]
    rows = pd.DataFrame({"a": [6.0, 0.0], "b": [0.0, 6.0], "c": [6.0, np.nan]})
    np.testing.assert_allclose(found.transform(rows), np.eye(2), atol=0.01)
    assert found.impute(rows)["c"][1] == pytest.approx(-6, abs=1)
