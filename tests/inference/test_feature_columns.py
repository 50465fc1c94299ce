"""`fit_features` on columns of every kind."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import SHORT_CHAINS, assert_same_spec

import thali
from thali.inference.steps.values import evaluate
from thali.models.features.builder import feature_spec
from thali.models.spec import map_tensors

pytestmark = SHORT_CHAINS
STAGES = ["early", "middle", "late"]


def fit(table, **options):
    short = {"draws": 100, "tune": 50, "chains": 1, "cores": 1, "random_seed": 0}
    return thali.fit_features(table, progressbar=False, **short | options)


def latent(rng, columns, rows=300):
    z = rng.random((rows, 2)) < [0.4, 0.25]
    loadings = rng.choice([-1, 1], (2, columns)) * rng.uniform(1, 3, (2, columns))
    return z, rng.normal((z - z.mean(axis=0)) @ loadings)


def agreement(found, z):
    assert found.n_features == z.shape[1]
    held = np.asarray(found.assignments)
    return np.mean(held[:, np.argsort(-held.sum(axis=0))] == z)


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    z, y = latent(rng, 11)
    columns = {
        "size": y[:, 0],
        "weight": y[:, 1],
        "total": y[:, 0] + y[:, 1],
        "flag": y[:, 2] > 0,
        "rating": 1 + np.digitize(y[:, 3], [-2, -1, 0.5, 2]),
        "stage": pd.Categorical.from_codes(np.digitize(y[:, 4], [-1, 1]), STAGES, ordered=True),
        "pet": np.array(["cat", "dog", "fish"])[z.sum(axis=1)],
        "visits": rng.poisson(np.exp(0.5 + 0.4 * y[:, 5])),
        "coarse": np.round(y[:, 6] / 2) * 2,
        "clipped": np.minimum(y[:, 7], 1.0),
        "amount": np.where(rng.random(300) < 0.3, 0, 30 + y[:, 8]),
        "coded": np.where(rng.random(300) < 0.1, -9999, y[:, 9]),
        "year": 2024,
        "name": [f"row {n}" for n in range(300)],
    }
    return z, pd.DataFrame(columns)


@pytest.fixture(scope="module")
def frame(truth):
    return truth[1].mask(np.random.default_rng(1).random(truth[1].shape) < 0.08)


@pytest.fixture(scope="module")
def fitted(frame):
    return fit(frame, resolution={"coarse": 2})


def assert_possible(rows):
    assert rows.drop(columns="name").notna().all().all()
    assert set(rows["flag"]) <= {True, False}
    assert set(rows["pet"]) <= {"cat", "dog", "fish"}
    assert set(rows["stage"]) <= set(STAGES)
    assert rows["rating"].between(1, 5).all()
    assert rows["visits"].min() >= 0
    assert rows["clipped"].max() <= 1
    assert (rows["year"] == 2024).all()
    np.testing.assert_allclose(rows["size"] + rows["weight"], rows["total"], atol=1e-8)


@pytest.mark.parametrize("cuts", [[0], [-2.5, -0.5, 0.5, 3]])
def test_features_are_found_from_flags_or_ratings_alone(cuts):
    z, y = latent(np.random.default_rng(2), 16)
    assert agreement(fit(np.digitize(y, cuts)), z) > 0.97


def test_flags_of_pure_noise_have_no_features():
    assert (
        fit(np.random.default_rng(3).random((300, 12)) < np.linspace(0.1, 0.9, 12)).n_features == 0
    )


def test_features_are_found_from_all_kinds_at_once(fitted, truth):
    assert agreement(fitted, truth[0]) > 0.99
    names = list(fitted.loadings.columns)
    assert names[5:9] == ["stage", "pet: cat", "pet: dog", "visits"]
    assert fitted.sources[5:9].tolist() == [5, 6, 6, 7]
    noise = dict(zip(names, fitted.noise_sd, strict=True))
    np.testing.assert_allclose(
        [noise[name] for name in ("coarse", "clipped", "coded")], 1, atol=0.2
    )


def test_imputations_are_in_each_columns_own_terms(fitted, frame, truth):
    for rows in (frame, frame.iloc[::2]):
        filled, gaps = fitted.impute(rows), rows.isna()
        assert_possible(filled)
        assert np.mean((filled["pet"] == truth[1]["pet"][rows.index])[gaps["pet"]]) > 0.9
        assert filled["coded"][gaps["coded"]].abs().max() < 10
        assert filled["amount"][gaps["amount"]].mean() == pytest.approx(21, abs=3)
    assert_possible(fitted.reconstruct())


def test_draws_are_values_that_could_occur(fitted, frame, truth):
    new = fitted.simulate(3000, 0)
    for rows in (new, *fitted.impute_draws(n=2), *fitted.impute_draws(frame.iloc[:50], n=2)):
        assert_possible(rows)
        assert not (rows[["rating", "visits"]] % 1).any().any()
        assert not (rows["coarse"] % 2).any()
    for name, value in {
        "amount": 0,
        "coded": -9999,
        "clipped": 1,
        "visits": 0,
        "pet": "dog",
    }.items():
        share = np.mean(truth[1][name] == value)
        assert np.mean(new[name] == value) == pytest.approx(share, abs=0.06)


@pytest.mark.parametrize(
    ("name", "values", "step"),
    [
        ("pet", ["cat", "dog", "fish"], 1),
        ("rating", range(1, 6), 1),
        ("visits", range(150), 1),
        ("coarse", range(-30, 31, 2), 2),
    ],
)
def test_the_probabilities_of_a_columns_values_sum_to_one(fitted, frame, name, values, step):
    rows = pd.DataFrame({name: values}).reindex(columns=frame.columns)
    assert step * np.exp(fitted.log_density(rows)).sum() == pytest.approx(1, abs=0.02)


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_loo_is_a_little_below_the_fitted_rows_density(fitted):
    parameters = 4 * len(fitted.sources)
    assert 0 < fitted.log_density().sum() - fitted.loo().elpd < 2 * parameters


def test_a_saved_fit_answers_identically(fitted, frame, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    again, rows = thali.load(tmp_path / "fit.nc"), frame.iloc[:10]
    for method in ("transform", "reconstruct", "impute", "log_density"):
        assert getattr(again, method)(rows).equals(getattr(fitted, method)(rows))
    assert again.simulate(5, 1).equals(fitted.simulate(5, 1))
    assert str(again) == str(fitted)
    assert "link_shape" in again.model.named_vars


def test_the_overview_draws_such_a_fit(fitted):
    fitted.plot()
    plt.close("all")


def test_the_pymc_model_is_the_same_model(frame, truth):
    model = thali.latent_features(frame, columns={"rating": "category"})
    found = map_tensors(thali.FeatureGibbs.match(model, model["z"]).spec, evaluate)
    assert_same_spec(found, feature_spec(model["x"].tag.table))
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    idata = pm.sample(60, tune=20, model=model, **options)
    assert agreement(thali.FeatureFit.from_draws(model, idata), truth[0]) > 0.99


def test_the_sampled_likelihood_is_the_models(frame):
    model = thali.latent_features(frame[["flag", "rating", "visits", "coded"]], max_features=8)
    step = thali.FeatureGibbs(model=model, search=False, rng=0)
    point, [statistics] = step.step(model.initial_point())
    logp = model.compile_fn(
        model.observedlogp, mode="FAST_COMPILE", on_unused_input="ignore", inputs=model.value_vars
    )
    assert logp(point) == pytest.approx(statistics["loglik"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "shared"}, "cannot go with a mix"),
        ({"noise_sd": pm.HalfNormal.dist(1)}, "cannot go with categories"),
        ({"columns": {"size": object()}}, "cannot have a family"),
    ],
)
def test_options_that_such_columns_rule_out_are_refused(options, message, frame):
    with pytest.raises(ValueError, match=message):
        fit(frame, **options)


def test_the_export_to_arviz_holds_values_that_could_occur(fitted):
    tree = fitted.to_arviz(columns=["rating", "pet", "visits"], draws=10)
    for group in ("posterior_predictive", "prior_predictive"):
        assert set(np.unique(tree[group]["rating"])) <= {1, 2, 3, 4, 5}
