import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from harness import SHORT_CHAINS, assert_same_means
from sklearn.metrics import adjusted_rand_score
from workloads import blobs

import thali
from thali.inference.engines.dask.shards import Shards

pytestmark = SHORT_CHAINS
DATA = blobs(1, 600, 2, 3, 5.0)
OPTIONS = {"chains": 1, "tune": 30, "random_seed": 0, "progressbar": False}
# Set in full, since the defaults would come from the driver's sample.
PRIOR = thali.ComponentPrior(mean_center=0.0, scale_sd=3.0, scale_floor=0.01)


def statistics(fit, *names):
    posterior = fit.idata.posterior
    order = np.argsort(np.asarray(fit.means)[:, 0])
    parts = [posterior[name].values[0][:, order] for name in ("weights", "means", "covariances")]
    parts += [posterior[name].values[0] for name in names]
    values = np.column_stack([part.reshape(len(part), -1) for part in parts])
    loglik = fit.idata.sample_stats["loglik"].values[0]
    return np.c_[values, np.abs(values - values.mean(axis=0)), loglik]


@pytest.mark.parametrize("length", [{"draws": 60}, {"tune": None}])
def test_chains_on_workers_make_the_draws_of_one_machine(client, length):
    options = OPTIONS | {"chains": 3} | length
    there, here = (
        thali.fit_mixture(DATA.x, **options, **o) for o in ({"client": client}, {"cores": 1})
    )
    assert there.idata.posterior.to_dataset().equals(here.idata.posterior.to_dataset())


@pytest.mark.slow
def test_shards_give_the_posterior_of_the_number_of_clusters(client):
    # Few rows, so that the number is in doubt and a short chain moves among its values.
    x, options = np.random.default_rng(0).normal([-2, -2, 0, 2] * 3), OPTIONS | {"prior": PRIOR}

    def numbers(fit):
        drawn = [fit.idata.posterior[name].values[0] for name in ("n_clusters", "n_components")]
        return np.c_[*drawn, drawn[0] == 2, fit.idata.sample_stats["loglik"].values[0]]

    there = numbers(thali.fit_mixture(da.from_array(x, 7), client=client, draws=1200, **options))
    assert there[:, 0].std() > 0.3
    assert_same_means(there, numbers(thali.fit_mixture(x, draws=3000, **options)))


@pytest.mark.slow
def test_shards_give_the_posterior_of_one_machine_with_gaps_and_heavy_tails(client):
    x = DATA.x + 0.5 * np.random.default_rng(0).standard_t(2, (600, 1))
    x[::7, 0] = np.nan
    options = OPTIONS | {"prior": PRIOR, "components": 3, "family": "student-t"}
    there = thali.fit_mixture(da.from_array(x, (350, 1)), client=client, draws=800, **options)
    here = thali.fit_mixture(x, draws=3000, **options)
    assert_same_means(statistics(there, "tails"), statistics(here, "tails"))
    assert isinstance(there.labels, da.Array)
    assert adjusted_rand_score(there.labels.compute(), here.labels) > 0.97
    assert there.predict_proba().compute().shape == (600, 3)
    assert not np.isnan(there.impute().compute()).any()


def test_a_killed_worker_costs_time_and_no_process_holds_the_table(client, tmp_path, monkeypatch):
    frame = pd.DataFrame(DATA.x.round(1), columns=["a", "b"], index=np.arange(600) + 1000)
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path / "table")
    table, options = dd.read_parquet(tmp_path / "table"), OPTIONS | {"draws": 60, "client": client}
    calm, sweep, sweeps = thali.fit_mixture(table, **options), Shards.map, []

    def sweep_and_kill(shards, function, held, message):
        sweeps.append(client.has_what())
        if len(sweeps) == 45:
            for keys in sweeps[-1].values():
                assert 0 < len({future.key for future in held} & set(keys)) < 4
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return sweep(shards, function, held, message)

    monkeypatch.setattr(Shards, "map", sweep_and_kill)
    fit = thali.fit_mixture(table, **options)
    assert set(client.has_what()) != set(sweeps[0])
    np.testing.assert_allclose(
        fit.idata.posterior["means"], calm.idata.posterior["means"], rtol=1e-7
    )
    assert len(fit.table.values) == 300
    labels = fit.labels.compute()
    assert labels.index.equals(frame.index)
    assert adjusted_rand_score(labels, DATA.labels) > 0.9
    assert fit.uncertainty.max().compute() < 0.7
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    assert loaded.predict(frame).equals(labels)
    assert "all 600 rows" in str(loaded)
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "dp"}, "DirichletProcess cannot be exact over shards"),
        ({"counts": np.ones(600)}, "counts cannot"),
        ({"client": None}, "needs client="),
    ],
)
def test_what_shards_cannot_do_is_refused_by_name(client, options, message):
    with pytest.raises(ValueError, match=message):
        thali.fit_mixture(da.from_array(DATA.x, 200), **{"client": client} | options)


def test_a_bad_cell_in_any_shard_is_refused(client):
    x = np.where(np.arange(600)[:, None] == 599, np.inf, DATA.x)
    with pytest.raises(ValueError, match="infinit"):
        thali.fit_mixture(da.from_array(x, 200), client=client)


@pytest.mark.parametrize("components", [None, 5])
def test_rows_that_the_drivers_sample_lacks_get_their_own_clusters(client, components):
    x = blobs(1, 4000, 3, 3, 8.0).x
    sampled = np.concatenate(Shards(da.from_array(x, -1), client).sampled)
    [wild, *rare] = np.setdiff1d(np.arange(4000), sampled)[:31]
    x[wild, 0], x[rare] = 8765, np.random.default_rng(0).normal(-40, 1, (30, 3))
    fit = thali.fit_mixture(da.from_array(x, 1500), components, client=client, draws=60, **OPTIONS)
    labels = fit.labels.compute()
    assert fit.n_clusters == 5
    assert np.array_equal(np.flatnonzero(labels == labels[rare[0]]), rare)
    assert np.sum(labels == labels[wild]) == 1
    assert np.diagonal(fit.covariances[:3], axis1=1, axis2=2).max() < 3
    coarse = fit.cut(4).labels.compute()
    assert len(set(coarse)) == 4
    assert len(set(zip(labels, coarse, strict=True))) == 5


@pytest.mark.slow
def test_shards_give_the_posterior_of_one_machine_with_columns_of_every_kind(client):
    rng, group = np.random.default_rng(0), np.arange(400) % 3 == 0
    table = pd.DataFrame(
        {
            "reading": np.minimum(rng.normal(6 * group), 6.3),
            "color": np.where(rng.random(400) < 0.3 + 0.5 * group, "red", "blue"),
            "visits": rng.negative_binomial(3, 0.7 - 0.3 * group),
        }
    )
    options = OPTIONS | {"prior": PRIOR, "components": 2}
    there = thali.fit_mixture(dd.from_pandas(table, 2), client=client, draws=500, **options)
    here = thali.fit_mixture(table, draws=2000, **options)

    def of(fit):
        names = "means", "covariances", "probabilities", "rates", "dispersions"
        return np.hstack(
            [x.reshape(len(x), -1) for [x] in (fit.idata.posterior[n].values for n in names)]
        )

    pd.testing.assert_frame_equal(there.columns, here.columns, atol=0.02)  # of relevance
    assert_same_means(of(there), of(here))
    assert adjusted_rand_score(there.labels.compute(), group) > 0.97


@pytest.mark.slow
def test_chains_over_shards_take_turns_until_they_are_precise(client):
    x = blobs(1, 600, 2, 3, 12.0).x
    prior = thali.ComponentPrior(excess_dof=3.0, mean_precision=0.1)
    options = OPTIONS | {"chains": 2, "tune": None, "prior": prior}
    fit = thali.fit_mixture(da.from_array(x, 600), 3, client=client, **options)
    assert 300 <= fit.idata.posterior.sizes["draw"] < 1000
    assert fit.convergence.ess["the log-likelihood"] >= 400
