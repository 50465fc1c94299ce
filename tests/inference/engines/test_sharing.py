"""How chains share a machine: its cores, and one copy of the table."""

import multiprocessing
import pickle
import tempfile

import joblib
import numpy as np
import pymc as pm
import pytest
import workloads

import thali
from thali.inference.engines.mapped import Mapped
from thali.inference.engines.options import Sampling

pytestmark = pytest.mark.filterwarnings("ignore:.*too few to judge")

LONG = {
    "mixture": workloads.blobs(0, 40_000, 4, 3, 8.0).x,
    "features": workloads.features(0, 9000, 20, 3).x,
}
FITS = {"mixture": thali.fit_mixture, "features": thali.fit_features}


@pytest.mark.parametrize(
    ("options", "cells", "expected"),
    [
        ({}, 100, (4, 1)),
        ({}, 10**7, (4, 2)),
        ({"chains": 1}, 10**7, (1, 8)),
        ({"chains": 1}, 600_000, (1, 2)),
        ({"chains": 16}, 10**7, (8, 1)),
        ({"cores": 3}, 10**7, (3, 1)),
        ({"mp_ctx": "spawn"}, 100, (1, 1)),
        ({"mp_ctx": "spawn"}, 10**7, (4, 2)),
        ({"mp_ctx": "spawn", "cores": 2}, 100, (2, 1)),
    ],
)
def test_cores_go_to_chains_and_then_to_threads(options, cells, expected, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    sampling, threads = Sampling(**{"mp_ctx": "fork"} | options).share_cores(cells)
    assert (sampling.cores, threads) == expected


def test_a_default_fit_runs_in_a_daemon_which_can_have_no_children():
    def count(x, answers):
        answers.put(thali.fit_mixture(x, draws=10, random_seed=0, progressbar=False).n_clusters)

    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    worker = context.Process(target=count, args=(LONG["mixture"][:300], answers), daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    assert answers.get() == 3


def is_mapped(array):
    while isinstance(array, np.ndarray | memoryview) and not isinstance(array, np.memmap):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, np.memmap)


@pytest.mark.parametrize("kind", ["mixture"])
def test_a_spawned_chain_samples_from_a_map_of_the_table(kind, tmp_path):
    build, step = {
        "mixture": (thali.gaussian_mixture, thali.MixtureGibbs),
        "features": (thali.latent_features, thali.FeatureGibbs),
    }[kind]
    model = build(LONG[kind])
    chain = step(model=model).chain
    chain.prepare()
    sent = pickle.dumps(Mapped(chain, tmp_path))
    assert len(sent) < LONG[kind].nbytes / 2
    arrived = pickle.loads(sent)
    arrived.start(np.random.default_rng(0), 0, 1)
    arrived.advance()
    sampler = arrived.sampler
    assert is_mapped(sampler.blocks[0].tally.rows.tiles if kind == "mixture" else sampler.state.x)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.slow
def test_sharing_changes_no_draw_and_leaves_no_file(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x = LONG[kind].copy()
    x[::50, 0] = np.nan  # each chain must fill the gaps in a copy of its own
    options = {"draws": 10, "tune": 2, "chains": 2, "random_seed": 0, "progressbar": False}
    runs = [{"cores": 1}, {"cores": 2, "mp_ctx": "fork"}, {"cores": 2, "mp_ctx": "spawn"}]
    alone, *shared = (FITS[kind](x, **options, **run).idata.sample_stats["loglik"] for run in runs)
    assert all(alone.equals(each) for each in shared)
    assert not list(tmp_path.glob("thali-*"))


@pytest.mark.parametrize("kind", FITS)
def test_a_fit_inside_a_users_model_adds_nothing_to_it(kind):
    with pm.Model() as model:
        for _ in range(2):
            FITS[kind](LONG[kind][:50], draws=5, tune=1, chains=2, cores=2, progressbar=False)
    assert not model.named_vars
