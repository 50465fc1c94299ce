"""A user's family, alone and beside the Gaussian."""

import subprocess
import sys
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import von_mises
from harness import SHORT_CHAINS, assert_frequencies, assert_same_means
from mixture_oracle import canonical, conjugate_evidence, finite_prior, log_joint, normalized
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from von_mises import VonMises

import thali
from thali.inference.mixture.moves.split_merge import split_or_merge

pytestmark = SHORT_CHAINS
SHORT = {"draws": 150, "tune": 40, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


@dataclass(frozen=True, kw_only=True)
class Waits(thali.ExponentialFamily):
    """Exponential waiting times, under a Gamma prior on their rate."""

    shape: float = 2.0
    conjugate = True

    def prior(self):
        return {"rate": pm.Gamma.dist(self.shape, 1.0)}

    def distribution(self, rate):
        return pm.Exponential.dist(rate)

    def statistics(self, x):
        return [np.where(x < 0, np.inf, x)]

    def natural(self, rate):
        return np.log(rate), -rate

    def draw(self, rng, n, total, rate):
        return {"rate": rng.gamma(self.shape + n, 1 / (1 + total))}

    def evidence(self, n, total):
        shape = self.shape + n
        return special.gammaln(shape) - special.gammaln(self.shape) - shape * np.log1p(total)

    def simulate(self, rng, rate):
        return rng.exponential(1 / rate)

    def moments(self, rate):
        return [1 / rate]


def test_the_example_is_short():
    assert len(von_mises.SOURCE.splitlines()) < 80


@pytest.mark.parametrize("family", [VonMises(), Waits()])
def test_a_right_family_is_exact(family):
    thali.diagnostics.check_family(family, trials=1500)


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("natural", lambda self, rate: (np.log(rate), -2 * rate), "do not give the density"),
        ("simulate", lambda self, rng, rate: rng.exponential(1.2 / rate), "`simulate`"),
        ("draw", lambda self, rng, n, x, rate: {"rate": rng.gamma(3 + n, 1 / (1 + x))}, "rate"),
        ("evidence", lambda self, n, x: Waits.evidence(self, n, x) + 2, "the weights|the number"),
    ],
)
def test_the_check_fails_on_each_wrong_method(method, wrong, message):
    with pytest.raises(AssertionError, match=message):
        thali.diagnostics.check_family(type("Wrong", (Waits,), {method: wrong})(), trials=600)


@pytest.mark.parametrize("moves", ["split-merge", "all"])
def test_a_product_of_families_has_the_posterior_of_the_partition(moves):
    x = np.array([[-1.2, 0.1], [-0.7, 3.0], [0.4, np.nan], [1.5, 0.2], [0.1, 5.0]])
    prior = thali.ComponentPrior(mean_center=0.0, mean_precision=0.4, excess_dof=3.5, scale=0.5)
    number = [0.1, 0.3, 0.3, 0.2, 0.1]
    weights = thali.FiniteMixtures(number, 1.5)
    model = thali.gaussian_mixture(x, weights=weights, prior=prior, columns={1: Waits()})
    step = thali.MixtureGibbs(model=model, rounds=1, split_merges=1, rng=0)
    step.step(model.initial_point())
    chain, visited = step.chain, []
    sampler, law = chain.sampler, chain.sampler.weights.law
    for _ in range(12_000):
        if moves == "all":
            chain.advance()
        else:
            split_or_merge(sampler.product, chain.stream, law.log_v, law.discount, 5)
        visited.append(canonical(sampler.membership.labels[:5].tolist()))

    def posterior(shape):
        normal = conjugate_evidence(x[:, :1], 0.4, 3.5, np.eye(1) * 0.5)

        def evidence(rows):
            waits = x[rows, 1][~np.isnan(x[rows, 1])]
            return normal(rows) + Waits(shape=shape).evidence(len(waits), waits.sum())

        return normalized(log_joint(5, finite_prior(1.5, number), evidence))

    assert_frequencies(visited, posterior(2.0))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        assert_frequencies(visited, posterior(6.0))


GROUPS = np.arange(300) % 3


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    angle = rng.vonmises(np.array([np.pi, 0.5, 0.5])[GROUPS], 12)
    frame = pd.DataFrame({"angle": angle, "speed": rng.normal(np.array([5, 5, 13])[GROUPS])})
    frame.iloc[0, 0] = frame.iloc[1, 1] = np.nan
    return frame


@pytest.fixture(scope="module")
def fit(frame):
    return thali.fit_mixture(frame, columns={"angle": VonMises()}, **SHORT)


def test_angles_make_no_cluster_of_the_cut(fit, frame):
    assert fit.n_clusters == 3
    assert adjusted_rand_score(fit.labels[2:], GROUPS[2:]) > 0.98
    alone = thali.fit_mixture(frame[["angle"]], columns={"angle": VonMises()}, **SHORT)
    assert alone.n_clusters == 2
    assert_allclose(np.cos(alone.means[:, 0] - [0.5, np.pi]), 1, atol=0.01)


def test_predictions_are_those_of_the_naive_formulas(fit):
    parts, rows = fit.draws.parts, np.array([[3.0, 5.5], [np.nan, 12.0], [-3.0, np.nan]])
    angles = stats.vonmises(parts["concentration"], parts["direction"]).pdf(rows[:, 0])
    speeds = stats.norm(parts["means"], parts["factors"]).pdf(rows[:, 1])
    terms = parts["weights"] @ (np.nan_to_num(angles, nan=1) * np.nan_to_num(speeds, nan=1))
    assert_allclose(fit.log_density(rows), np.log(terms / fit.draws.sizes.size))
    assert_allclose(fit.impute(rows)[[1, 2], [0, 1]], [0.5, 5], atol=0.25)
    drawn = np.array(fit.impute_draws(rows, 400, random_seed=0))
    assert stats.circmean(drawn[:, 1, 0]) == pytest.approx(0.5, abs=0.1)
    assert drawn[:, 2, 1].std() == pytest.approx(1, abs=0.25)
    grid = np.linspace(-np.pi, np.pi, 200, endpoint=False)
    assert np.exp(fit.marginal("angle").log_density(grid)).mean() * 2 * np.pi == pytest.approx(1)
    assert np.mean(np.abs(fit.simulate(3000, 0)["angle"]) > 2) == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.filterwarnings("ignore:LOO is too hopeful")
def test_loo_prefers_it_and_it_plots(fit, frame):
    assert fit.loo().elpd > thali.fit_mixture(frame, **SHORT).loo().elpd
    assert len(fit.plot()) > 2
    assert thali.plots.pairs(fit).shape == (2, 2)
    plt.close("all")


def test_a_saved_fit_needs_only_the_class(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = thali.load(tmp_path / "fit.nc")
    assert loaded.log_density().equals(fit.log_density())
    assert "direction" in loaded.model
    command = [sys.executable, "-c", "import thali; thali.load('fit.nc')"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "needs VonMises, which is not defined" in said


def test_a_bare_pm_sample_takes_it_and_agrees_with_nuts():
    x = np.random.default_rng(0).exponential(np.repeat([0.1, 5.0], 20))
    model = thali.gaussian_mixture(np.r_[x, np.nan], 2, columns={0: Waits()})
    options = {"model": model, "chains": 1, "random_seed": 0, "quiet": True}
    ours, nuts = pm.sample(2000, **options), pm.sample(step=pm.NUTS(model=model), **options)
    assert "loglik" in ours.sample_stats
    rates = (np.log(np.sort(each.posterior["rate"].values[0, :, :, 0])) for each in (ours, nuts))
    assert_same_means(*rates)
    assert thali.MixtureFit.from_draws(model, nuts).means[:, 0].max() > 2


def test_settings_tell_families_apart_and_impossible_values_are_refused():
    x = np.random.default_rng(0).exponential(size=(30, 3))
    columns = {0: Waits(), 1: Waits(shape=5.0), 2: Waits()}
    posterior = thali.fit_mixture(x, columns=columns, **SHORT).idata.posterior
    assert (posterior["rate"].shape[-1], posterior["1_rate"].shape[-1]) == (2, 1)
    with pytest.raises(ValueError, match="Waits cannot give the value -"):
        thali.fit_mixture(-x, columns=columns, **SHORT)
