"""draws="auto": when chains stop, that stopping biases nothing, and that a seed fixes it all."""

import pickle

import numpy as np
import pymc as pm
import pytest
import workloads
from scipy.special import ndtr

import thali
from thali.inference.chain import Chain
from thali.inference.diagnostics.mixing import effective_draws, r_hat
from thali.inference.engines.local import run_chains
from thali.inference.engines.options import Sampling
from thali.inference.engines.stopping import Leg
from thali.inference.engines.worker import Run
from thali.inference.mixture import chain as mixture_chain

QUIET = {"progressbar": False, "random_seed": 0}
TABLES = {
    "mixture": workloads.blobs(0, 300, 2, 3, 4.0).x,
    "features": workloads.features(0, 300, 20, 3).x,
}
FITS = {"mixture": thali.fit_mixture, "features": thali.fit_features}


class Autoregression(Chain):
    """A standard normal about a centre of the chain's own, from a start that is `far` off."""

    default_tune = 200

    def __init__(self, correlation, far=0.0, apart=0.0):
        self.correlation, self.far, self.apart = correlation, far, apart

    def start(self, rng, tune, draws):
        super().start(rng, tune, draws)
        self.value, self.center = self.far + rng.normal(), self.apart * rng.normal()

    def advance(self):
        step = (1 - self.correlation**2) ** 0.5 * self.rng.normal()
        self.value = self.correlation * self.value + step
        return {"loglik": self.center + self.value}

    def record(self, statistics):
        return {}, statistics | {"tune": self.tune}


def sample(chain, seed=0, draws="auto", **options):
    """The draws (chain, draw), and the length of warm-up."""
    kept, _ = run_chains(chain, Sampling(draws, progressbar=False, random_seed=seed, **options))
    return np.array([[x["loglik"] for _, x in each] for each in kept]), kept[0][0][1]["tune"]


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_chains_stop_soon_after_they_are_precise(correlation, chains):
    needed = 400 * (1 + correlation) / (1 - correlation)
    runs = [sample(Autoregression(correlation), seed, chains=chains)[0] for seed in range(10)]
    assert all(effective_draws(x[None]) >= 400 and r_hat(x[None]) < 1.01 for x in runs)
    assert np.median([x.size for x in runs]) < 2 * needed


def test_slow_chains_go_on_to_the_limit_and_those_in_other_modes_do_not():
    assert sample(Autoregression(0.97))[0].shape == (4, 4000)
    assert sample(Autoregression(0.97), dear=True)[0].shape[1] == 1000
    assert sample(Autoregression(0.0, apart=10))[0].shape[1] < 1500


def test_warm_up_ends_early_only_if_the_chains_have_settled():
    assert sample(Autoregression(0.0), dear=True)[1] == 25
    assert sample(Autoregression(0.9, far=300), dear=True)[1] == 200
    assert sample(Autoregression(0.0), dear=True, tune=70)[1] == 70
    fixed, tune = sample(Autoregression(0.0), dear=True, draws=60)
    assert (fixed.shape, tune) == ((4, 60), 200)


def test_stopping_leaves_the_mass_of_an_interval_and_the_error_of_a_mean():
    """The control has the same lengths, fixed beforehand: a short chain's quantiles fall short."""
    runs = [sample(Autoregression(0.5, far=20), seed, dear=True)[0] for seed in range(100)]
    given = [
        sample(Autoregression(0.5), 1000 + i, x.shape[1], tune=0)[0] for i, x in enumerate(runs)
    ]
    stopped, fixed = (
        np.diff(ndtr([np.quantile(x, [0.05, 0.95]) for x in each])) for each in (runs, given)
    )
    assert abs(np.mean(stopped - fixed)) < 4 * np.std(stopped - fixed) / 100**0.5
    means = np.array([x.mean() for x in runs])
    assert abs(means.mean()) < 4 * means.std() / 100**0.5
    assert means.std() < 400**-0.5


@pytest.mark.parametrize("kind", FITS)
def test_a_seed_gives_the_same_fit_on_any_cores_and_the_draws_of_a_number(kind):
    fit, x = FITS[kind], TABLES[kind]
    alone, shared = (fit(x, cores=cores, tune=60, **QUIET) for cores in (1, 3))
    assert alone.idata.equals(shared.idata)
    loglik = alone.idata.sample_stats["loglik"]
    assert effective_draws(loglik.values[None]) >= 400
    given = fit(x, cores=1, tune=60, draws=loglik.sizes["draw"], **QUIET)
    assert given.idata.equals(alone.idata)


@pytest.mark.slow
def test_chains_that_take_turns_with_nuts_keep_their_own_state():
    prior = thali.ComponentPrior(mean_precision=pm.Gamma.dist(2, 40))
    options = {"prior": prior, "tune": 100, "chains": 3, **QUIET}
    x = TABLES["mixture"][:100]
    alone, apart = (thali.fit_mixture(x, cores=cores, **options) for cores in (1, 3))
    assert alone.idata.posterior.sizes["draw"] > 200, "there must be several legs"
    assert alone.idata.posterior.equals(apart.idata.posterior)


def test_a_chain_that_is_lost_between_legs_makes_the_same_draws_again():
    run = Run(Autoregression(0.5), np.random.default_rng(0), watches=True)
    legs = [Leg(25, 200, 150), Leg(175, 25, 150), Leg(325, 25, 300)]
    for count in (1, 2):
        run.follow(legs[:count], lambda _: True)
    moved = pickle.loads(pickle.dumps(run))
    assert moved.chain is None
    made = run.follow(legs, lambda _: True)
    assert len(made.records) == 150
    assert moved.follow(legs, lambda _: True) == made


def test_draws_that_are_thinned_as_chains_grow_stay_evenly_spaced(monkeypatch):
    options = {"tune": 60, "cores": 1, "merge": False, **QUIET}
    x = workloads.workload("blobs-small").x
    whole = thali.fit_mixture(x, **options).idata.sample_stats["loglik"].values
    monkeypatch.setattr(mixture_chain, "_MOST_BYTES", 1)
    thin = thali.fit_mixture(x, **options).idata.sample_stats["loglik"].values
    every = 2 ** int(np.log2(whole.shape[1] / 50))
    assert every > 2, "the spacing must have grown since the first leg"
    np.testing.assert_array_equal(thin, whole[:, ::every])


@pytest.mark.parametrize("draws", ["automatic", None, 0, 1.5])
def test_other_draws_are_refused(draws):
    with pytest.raises((ValueError, TypeError), match="draws"):
        Sampling(draws)
