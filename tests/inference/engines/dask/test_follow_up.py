"""`update`, `relate`, `tail_probability` and the feature model's predictors, with a cluster."""

import dask.array as da
import numpy as np
import pytest
from harness import SHORT_CHAINS
from scipy import stats
from workloads import blobs, features

import thali

pytestmark = [SHORT_CHAINS, pytest.mark.slow]
RUN = {"random_seed": 0, "progressbar": False}
OPTIONS = {"chains": 2, "tune": 30, "draws": 60, **RUN}


def test_updated_chains_on_workers_make_the_draws_of_one_machine(client):
    x = np.c_[features(0, 220, 8, 2).x, np.random.default_rng(0).normal(size=220)]
    for fit_model in (thali.fit_mixture, thali.fit_features):
        more = {"predictors": 8} if fit_model is thali.fit_features else {}
        first = fit_model(x[:200], cores=1, **more, **OPTIONS)
        there, here = (
            first.update(x[200:], **RUN, **o) for o in ({"client": client}, {"cores": 1})
        )
        assert there.idata.posterior.to_dataset().equals(here.idata.posterior.to_dataset())


def test_a_collection_has_lazy_tail_probabilities_and_refuses_the_rest(client):
    x = blobs(1, 600, 2, 3, 5.0).x
    x[:3] = 40.5
    fit = thali.fit_mixture(table := da.from_array(x, (300, 2)), client=client, **OPTIONS)
    p = fit.tail_probability().compute()
    assert p[:3].max() < 0.02
    assert stats.kstest(p[3:], "uniform").pvalue > 0.001
    for method in (fit.relate, fit.update):
        with pytest.raises(NotImplementedError, match="Dask collection"):
            method(x)
    with pytest.raises(ValueError, match="predictors cannot go with a Dask collection"):
        thali.fit_features(table, predictors=[0], client=client)
