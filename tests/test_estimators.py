from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from thali.estimators import BayesianMixture, LatentFeatures


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [BayesianMixture, LatentFeatures])
def test_scikit_learns_checks_pass(estimator):
    scaled = {"check_sample_weight_equivalence_on_dense_data": "Survey weights are not counts."}
    check_estimator(estimator(draws=20, tune=20, chains=1, cores=1), expected_failed_checks=scaled)


def test_a_mixture_takes_survey_weights_and_roles():
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    frame = pd.DataFrame({"x": rng.normal(9 * truth), "age": rng.normal(truth)})
    mixture = BayesianMixture(draws=200, cores=1, random_state=0, options={"covariates": "age"})
    mixture.fit(frame, sample_weight=1 + 2 * truth)
    np.testing.assert_allclose(np.sort(mixture.weights_), [0.25, 0.75], atol=0.04)
    assert mixture.means_.shape == (2, 2)
    assert adjusted_rand_score(truth, mixture.predict(frame)) == 1
    assert len(mixture.fit_.effects) == 1


def test_a_mixture_clusters_a_frame_with_gaps_in_a_pipeline():
    rng, truth = np.random.default_rng(0), np.arange(150) % 3
    frame = pd.DataFrame(rng.normal(size=(150, 3)) + 9 * truth[:, None], columns=list("abc"))
    frame.iloc[::7, 1] = np.nan
    mixture = BayesianMixture(draws=200, tune=200, cores=1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), mixture).set_output(transform="pandas")
    assert adjusted_rand_score(truth, pipeline.fit_predict(frame)) == 1
    assert (pipeline.predict(frame) == mixture.labels_).all()
    assert pipeline.score(frame) > pipeline.score(frame.assign(a=frame["a"].to_numpy()[::-1]))
    assert "mean a" in str(mixture.fit_.summary())


def test_latent_features_feed_a_regression():
    rng = np.random.default_rng(0)
    z = rng.random((300, 2)) < 0.3
    clean = z @ rng.normal(0, 3, (2, 8))
    x, y = clean + rng.normal(size=clean.shape), z @ [1.0, -2.0]
    features = LatentFeatures(draws=200, tune=200, chains=2, cores=1, random_state=0)
    pipeline = make_pipeline(features, LinearRegression()).fit(x[:200], y[:200])
    assert pipeline.score(x[200:], y[200:]) > 0.9
    assert list(features.get_feature_names_out()) == ["latentfeatures0", "latentfeatures1"]
    assert np.std(features.inverse_transform(features.transform(x)) - clean) < 0.5


def test_text_reaches_the_fit_as_levels_and_is_answered_in_arrays(monkeypatch):
    def fit_features(table, **options):
        shape = {"loadings": None, "offset": None, "n_features": 0}
        return SimpleNamespace(table=table, converged=True, transform=lambda rows: rows, **shape)

    monkeypatch.setattr("thali.estimators.fit_features", fit_features)
    frame = pd.DataFrame({"pet": ["dog", "cat"] * 15, "n": [0, 1, 2] * 10})
    features = LatentFeatures(columns={"n": "count"}).fit(frame)
    assert features.fit_.table.describe()["kind"].tolist() == ["category", "count"]
    assert features.feature_names_in_.tolist() == ["pet", "n"]
    new = features.transform(pd.DataFrame({"pet": ["Dog", "eel"], "n": [7, 0]}))
    np.testing.assert_array_equal(new.values, [[1, 7], [np.nan, 0]])
    assert new.kind == "numpy"
