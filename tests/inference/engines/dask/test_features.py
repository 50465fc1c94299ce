import copy
import os
import signal
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from harness import assert_same_means
from workloads import features

import thali
from thali.inference.engines.dask import features as sharded
from thali.inference.engines.dask.feature_shards import replay, sweep_shard
from thali.inference.engines.dask.shards import Shards
from thali.inference.features.chain import FeatureChain
from thali.inference.features.prior import PriorSampler

pytestmark = pytest.mark.filterwarnings(
    "ignore:(The chains|The two halves of the chain) disagree about",
    r"ignore:There are only \d+ effective draws",
    r"ignore:\d+ draws a chain are too few to judge",
    "ignore:All 4 slots were in use",
)
DATA = features(1, 400, 20, 3)
# So few rows that the number of features is in doubt.
FEW = np.array([[0, 0], [0, 0], [2.5, 1], [-1, np.nan], [0, 0], [0, 0], [0, 0], [2, -2]])
OPTIONS = {"chains": 1, "tune": 30, "random_seed": 0, "progressbar": False}


def statistics(fit, *names):
    parts = [fit.idata.posterior[name].values[0] for name in names]
    return np.column_stack([*parts, fit.idata.sample_stats["loglik"].values[0]])


@pytest.mark.parametrize("length", [{"draws": 50}, {"tune": None}])
def test_chains_on_workers_make_the_draws_of_one_machine(client, length):
    options = OPTIONS | {"chains": 3} | length
    there, here = (
        thali.fit_features(DATA.x, **options, **o) for o in ({"client": client}, {"cores": 1})
    )
    assert there.idata.posterior.to_dataset().equals(here.idata.posterior.to_dataset())


def without_scheduling(monkeypatch):
    """Run the workers' tasks in this process, which makes long chains affordable."""
    hold = Shards.hold

    def send(chain):
        pairs = zip(chain.held, chain.origins, strict=True)
        return [sweep_shard(s, chain.log[-1]) or replay(s, z, chain.log) for s, z in pairs]

    monkeypatch.setattr(Shards, "hold", lambda s, *a: copy.deepcopy(s.client.gather(hold(s, *a))))
    monkeypatch.setattr(sharded.ShardedFeatureChain, "_send", send)


def numbers(table, **options):
    fit = thali.fit_features(
        table, **OPTIONS, max_features=4, noise_sd=1.0, loading_sd=1.5, **options
    )
    found = statistics(fit, "n_features", "alpha")
    return np.c_[found, found[:, :1] == np.arange(4)]


@pytest.mark.parametrize(
    "options", [{"prior": "beta-bernoulli"}, {"prior": "stick-breaking", "offset": False}]
)
@pytest.mark.slow
def test_shards_give_the_posterior_of_the_number_of_features(client, options, monkeypatch):
    table = da.from_array(FEW, (5, 2))
    # The offset's prior is centred on the sample's medians, which here are the table's.
    assert not Shards(table, client).sample.center.any()
    on_workers = numbers(table, client=client, draws=50, **options)
    without_scheduling(monkeypatch)
    long = numbers(table, client=client, draws=6000, **options)
    np.testing.assert_allclose(on_workers, long[:50])
    assert long[:, 0].std() > 0.5
    assert_same_means(long, numbers(FEW, draws=4000, **options))


def test_that_check_fails_if_empty_slots_cannot_fill(client, monkeypatch):
    def never(prior, counts, rng, draw=PriorSampler.log_frequencies):
        return np.where(counts[:-1] > 0, draw(prior, counts, rng), -100.0)

    without_scheduling(monkeypatch)
    monkeypatch.setattr(PriorSampler, "log_frequencies", never)
    options = {"prior": "beta-bernoulli", "draws": 500}
    wrong, right = numbers(da.from_array(FEW), client=client, **options), numbers(FEW, **options)
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        assert_same_means(wrong, right)


@pytest.mark.slow
def test_shards_give_the_posterior_of_one_machine_with_gaps(client):
    x = DATA.x.copy()
    x[::5, 0] = np.nan
    options = OPTIONS | {"prior": "beta-bernoulli", "max_features": 6, "offset": False}
    there = thali.fit_features(da.from_array(x, (250, 7)), client=client, draws=300, **options)
    here = thali.fit_features(x, draws=2000, **options)
    assert there.n_features == here.n_features == 3

    def draws(fit):
        loadings = fit.idata.posterior["loadings"].values[0, :, :, 0]
        return np.c_[
            statistics(fit, "frequency", "noise_sd"), loadings, abs(loadings - loadings.mean(0))
        ]

    assert_same_means(draws(there), draws(here))
    assert isinstance(there.assignments, da.Array)
    assert np.mean(there.assignments.compute() == here.assignments) > 0.99
    # The sample's own Z, which came from the workers, is in the order of its rows.
    sample = there.local
    assert np.mean(sample.assignments == (here.transform(sample.table.values) > 0.5)) > 0.99
    # New rows: a fitted one's density leaps in the rare draw in which it has a feature to itself.
    new = np.random.default_rng(0).normal(DATA.z @ DATA.loadings) + 0 * x
    lazy = there.log_density(da.from_array(new, (250, 7)))
    np.testing.assert_allclose(lazy.compute(), here.log_density(new), atol=0.5)
    assert there.log_density().shape == (len(x),)
    np.testing.assert_allclose(there.impute().compute(), here.impute(), atol=0.3)
    assert np.abs(there.reconstruct().compute() - here.reconstruct()).mean() < 0.03


@pytest.mark.slow
def test_a_killed_worker_or_a_repeated_task_changes_no_draw(client, tmp_path, monkeypatch):
    frame = pd.DataFrame(DATA.x, index=np.arange(400) + 1000).add_prefix("x")
    frame.iloc[::9, 1] = np.nan
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path / "table")
    table = dd.read_parquet(tmp_path / "table")
    options = OPTIONS | {"chains": 2, "tune": 10, "draws": 50, "client": client}
    calm, sweep, sweeps = thali.fit_features(table, **options), Shards.map, []

    def sweep_and_kill(shards, function, held, message):
        sweeps.append(client.has_what())
        if len(sweeps) == 20:
            sweep(shards, sweep_shard, held[:1], message)
        if len(sweeps) == 58:  # after the first checkpoint
            for keys in sweeps[-1].values():
                assert 0 < len({future.key for future in held} & set(keys)) < 4
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return sweep(shards, function, held, message)

    monkeypatch.setattr(Shards, "map", sweep_and_kill)
    fit = thali.fit_features(table, **options)
    assert set(client.has_what()) != set(sweeps[0])
    for name, drawn in calm.idata.posterior.items():
        np.testing.assert_allclose(fit.idata.posterior[name], drawn, atol=1e-7)
    assert (fit.n_features, len(fit.table.values)) == (3, 200)
    probabilities = fit.probabilities.compute()
    assert probabilities.index.equals(frame.index)
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    assert type(loaded) is thali.FeatureFit
    pd.testing.assert_frame_equal(loaded.transform(frame), probabilities)
    assert "all 400 rows" in str(loaded)
    client.wait_for_workers(2)


def outside_the_sample(x, client):
    """The positions of the rows that the driver does not hold."""
    [sampled] = Shards(da.from_array(x), client).sampled
    return np.setdiff1d(np.arange(len(x)), sampled)


@pytest.mark.parametrize("code", [8765, 1e10])  # 9999 would be read as a spike
def test_a_wild_cell_outside_the_sample_takes_a_feature_and_spoils_nothing(client, code):
    x = DATA.x.copy()
    row = outside_the_sample(x, client)[0]
    x[row, 0] = code
    fit = thali.fit_features(da.from_array(x, (150, 20)), client=client, draws=40, **OPTIONS)
    assert np.abs(fit.table.values).max() < 100
    np.testing.assert_allclose(fit.noise_sd, 1, atol=0.15)
    assert fit.n_features == 4
    held = fit.assignments.compute()
    rarest = held.sum(axis=0).argmin()
    assert fit.loadings[rarest, 0] == pytest.approx(code, abs=8)
    assert np.flatnonzero(held[:, rarest]).tolist() == [row]


def test_a_feature_with_no_row_in_the_sample_is_found(client):
    x = DATA.x.copy()
    rows = outside_the_sample(x, client)[::50]
    x[rows] += 4
    fit = thali.fit_features(da.from_array(x, (150, 20)), client=client, draws=40, **OPTIONS)
    assert fit.n_features == 4
    held = fit.assignments.compute()
    np.testing.assert_array_equal(np.flatnonzero(held[:, held.sum(axis=0).argmin()]), rows)
    assert "fitted by the plain model" in str(fit)


def test_nothing_sent_to_the_workers_is_padded_for_the_drivers_processor(client, monkeypatch):
    send, shapes = Shards.map, set()

    def watched(shards, function, held, message):
        shapes.update(each.shape for each in message if getattr(each, "dtype", 0) == np.float64)
        return send(shards, function, held, message)

    monkeypatch.setattr(Shards, "map", watched)
    thali.fit_features(da.from_array(DATA.x), client=client, max_features=5, draws=2, **OPTIONS)
    assert shapes == {(5 + 1, 20), (20 + 5 + 1 + 1,), (5,)}  # loadings, scales and frequencies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "ibp"}, 'prior="ibp" cannot be exact over shards'),
        ({"prior": thali.IBP(2.0)}, 'prior="ibp" cannot'),
        ({"sampler": "collapsed"}, "sampler='collapsed' cannot"),
        ({"keep_assignments": True}, "keep_assignments cannot"),
        ({"noise_sd": pm.HalfNormal.dist()}, "for noise_sd cannot"),
        ({"intensity": True}, "intensity cannot"),
        ({"factors": 2}, "factors cannot"),
        ({"client": None}, "needs client="),
    ],
)
def test_what_shards_cannot_do_is_refused_by_name(client, options, message):
    with pytest.raises(ValueError, match=message):
        thali.fit_features(da.from_array(DATA.x, (200, 20)), **{"client": client} | options)


def test_shards_give_the_posterior_of_one_machine_for_intervals(client, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.normal(3 * (rng.random((40, 1)) < 0.3), 1, (40, 4)) - 0.8
    frame = pd.DataFrame(
        {
            "flag": np.where(y[:, 0] > 0, "yes", "no"),
            "rating": np.digitize(y[:, 1], [-1.5, 0, 2.5]),
            "count": rng.poisson(np.exp(y[:, 2] / 2)),
            "coarse": np.where(np.arange(40) % 9, np.round(y[:, 3]), np.nan),
        }
    )
    kinds = {"columns": {"rating": "ordinal", "count": "count"}, "resolution": {"coarse": 1}}
    options = OPTIONS | kinds | {"prior": "beta-bernoulli", "max_features": 4, "loading_sd": 1.5}
    table = dd.from_pandas(frame, npartitions=2)
    on_workers = thali.fit_features(table, client=client, draws=55, **options)
    without_scheduling(monkeypatch)
    there = thali.fit_features(table, client=client, draws=3000, **options)
    # The priors rest on the sample's medians and ranges, so one machine is given the same.
    spec = there.source
    chain = FeatureChain(
        replace(
            spec, x=spec.links.encode(there.table.match(frame).values), z=replace(spec.z, rows=40)
        )
    )
    chain.start(rng, 0, 1)
    here = []
    for _ in range(2100):
        found, values = chain.advance(), chain.write()
        here.append(
            [found["n_features"], *values["link_shape"], *values["noise_sd"][2:], found["loglik"]]
        )
    draws = np.delete(statistics(there, "n_features", "link_shape", "noise_sd"), [4, 5], axis=1)
    np.testing.assert_allclose(statistics(on_workers)[:, 0], draws[:55, -1])
    assert_same_means(draws, here[100:])


@pytest.mark.slow
def test_chains_over_shards_take_turns_until_they_are_precise(client, monkeypatch):
    without_scheduling(monkeypatch)
    x, options = da.from_array(DATA.x, (200, 20)), OPTIONS | {"chains": 2, "client": client}
    fit = thali.fit_features(x, **options | {"tune": None})
    assert fit.n_features == 3
    assert fit.convergence.ess["the log-likelihood"] >= 400
    stopped = thali.fit_features(x, **options).idata.sample_stats
    given = thali.fit_features(x, draws=stopped.sizes["draw"], **options).idata.sample_stats
    np.testing.assert_allclose(stopped["loglik"], given["loglik"])
