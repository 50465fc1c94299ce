"""What happens when a fit is interrupted, or its processes cannot run."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest

import thali
from thali.inference.chain import Chain
from thali.inference.engines.local import run_chains
from thali.inference.engines.options import Sampling
from thali.inference.engines.rehearsal import rehearse
from thali.inference.numerics.turns import NotCachedError, may_compile

X = np.random.default_rng(0).normal(size=(200, 8)) + 8.0 * (np.arange(200) % 2)[:, None]


class Scripted(Chain):
    """Makes 30 draws, and then does something to a process and hangs, as in a very long kernel."""

    default_tune = 5

    def __init__(self, act):
        self.act, self.parent = act, os.getpid()

    def advance(self):
        if self.iteration == 30:
            self.act(self.parent)
            threading.Event().wait(60)
        return {}

    def record(self, statistics):
        return {"part": np.zeros(1)}, {"iteration": self.iteration}


def press_ctrl_c(parent):
    time.sleep(0.3)
    os.kill(parent, signal.SIGINT)


@pytest.mark.parametrize(("cores", "chains"), [(1, 4), (2, 1)])
def test_ctrl_c_leaves_a_chain_in_mid_draw_and_keeps_what_it_drew(cores, chains):
    kept, [note] = run_chains(Scripted(press_ctrl_c), Sampling(chains=chains, cores=cores))
    assert [[whole["iteration"] for _, whole in chain] for chain in kept] == [list(range(6, 31))]
    assert note.kind == "interrupted"


def test_ctrl_c_in_warm_up_is_raised():
    with pytest.raises(KeyboardInterrupt, match="warm-up"):
        run_chains(Scripted(press_ctrl_c), Sampling(tune=100, cores=1))


@pytest.mark.parametrize("fit", [thali.fit_mixture, thali.fit_features])
@pytest.mark.filterwarnings("ignore:.*(too few|`draws`)")
def test_an_interrupted_fit_is_whole_and_says_so(fit, monkeypatch):
    def wait_for_draws(tasks, pool, *_):
        while pool.iterations[0] < 100:
            time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr(thali.inference.engines.local, "_wait", wait_for_draws)
    with pytest.warns(UserWarning, match="cut short"):
        found = fit(X, draws=20_000, tune=20, cores=1, random_seed=0)
    assert "cut short by Ctrl-C" in str(found)
    assert found.idata.posterior.sizes["chain"] == 1
    assert 70 < found.idata.posterior.sizes["draw"] < 20_000


def test_a_killed_worker_is_named():
    chain = Scripted(lambda parent: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RuntimeError, match=r"process died.*memory"):
        run_chains(chain, Sampling(chains=2, cores=2, mp_ctx="fork"))


def test_cores_inside_a_pool_are_refused_with_a_remedy():
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(ValueError, match="pool"),
    ):
        pool.apply(thali.fit_mixture, (X,), {"cores": 2})


class Rehearsed(Scripted):
    """Its kernels count as cached once each rehearsal has left a file."""

    def __init__(self, folder):
        self.folder = folder

    def prepare(self):
        if len(list(self.folder.iterdir())) < 2 and not may_compile.get():
            raise NotCachedError

    def rehearsals(self):
        return [lambda: (self.folder / str(os.getpid())).touch()] * 2


@pytest.mark.parametrize(("cores", "processes"), [(1, 0), (2, 2)])
def test_kernels_are_compiled_side_by_side_only_once_and_with_cores(cores, processes, tmp_path):
    for _ in range(2):
        rehearse(Rehearsed(tmp_path), Sampling(cores=cores, mp_ctx="fork"))
    assert len(list(tmp_path.iterdir())) == processes


@pytest.mark.parametrize("kind", ["mixture", "features"])
def test_every_rehearsal_runs(kind):
    """Their processes pass over an error, so one that had broken would only cost time."""
    if kind == "mixture":
        step = thali.MixtureGibbs(model=thali.gaussian_mixture(X))
    else:
        step = thali.FeatureGibbs(model=thali.latent_features(X))
    assert len([rehearsal() for rehearsal in step.chain.rehearsals()]) == 3
