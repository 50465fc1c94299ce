"""The mixture's speed and accuracy beside its peers: python -m benchmarks.mixtures [PART...]."""

import arviz as az
import numpy as np
from real_tables import GALAXY_POSTERIOR, fit_galaxies, labelled_tables
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from workloads import workload

import thali

from .command import run_parts
from .peers import installed, run_peer
from .timing import timed_chain

# Draws for thali and for bayesm.
LENGTHS = {
    "blobs-small": (20_000, 10_000),
    "blobs-medium": (4000, 2000),
    "blobs-wide": (2000, 1200),
}
QUIET = {"progressbar": False}


def ess(draws):
    return float(az.ess(np.reshape(draws, (1, -1))))


def compare(name, what, ours, theirs):
    """Print rates, each given as (draws, seconds a draw)."""
    rates = [(1 / seconds, ess(draws) / len(draws) / seconds) for draws, seconds in (ours, theirs)]
    for column, unit in enumerate(["draws/s", f"ESS/s of {what}"]):
        a, b = rates[0][column], rates[1][column]
        print(f"{name}: {unit}: thali {a:,.0f}, bayesm {b:,.1f}, ratio {a / b:.1f}", flush=True)


def sweeps():
    """The true number of components, against bayesm's rnmixGibbs."""
    for name, (draws, theirs) in LENGTHS.items() if installed("bayesm") else ():
        data = workload(name)
        model = thali.gaussian_mixture(data.x, len(data.weights))
        idata, seconds = timed_chain(model, draws, 200, random_seed=0)
        total, loglik = run_peer("rnmixGibbs", data.x, len(data.weights), theirs)
        ours = idata.sample_stats["loglik"].values.ravel(), seconds
        compare(name, "the log-likelihood", ours, (loglik[theirs // 4 :], total / theirs))


def process():
    """The Dirichlet process, against bayesm's rDPGibbs."""
    if installed("bayesm"):
        x = workload("blobs-small").x
        idata, seconds = timed_chain(
            thali.gaussian_mixture(x, weights="dp"), 20_000, 200, random_seed=0
        )
        total, clusters = run_peer("rDPGibbs", x, 20_000)
        ours = idata.sample_stats["n_clusters"].values.ravel(), seconds
        compare("blobs-small", "the number of clusters", ours, (clusters[2000:], total / 20_000))


def finds_the_clusters(name, seed, given):
    """Whether one chain has the true number, and an ARI within 0.03 of the true parameters'."""
    data = workload(name, seed)
    number = len(data.weights)
    fit = thali.fit_mixture(data.x, number if given else None, chains=1, random_seed=seed, **QUIET)
    parts = zip(data.weights, data.means, data.covariances, strict=True)
    best = np.argmax(
        [np.log(w) + stats.multivariate_normal(m, c).logpdf(data.x) for w, m, c in parts], 0
    )
    scores = [adjusted_rand_score(data.labels, labels) for labels in (fit.labels, best)]
    return fit.n_clusters == number and scores[0] > scores[1] - 0.03


def recovery(names=tuple(LENGTHS), seeds=range(1000, 1020)):
    """Single chains, on fresh tables."""
    for name in names:
        for given in (True, False):
            missed = [seed for seed in seeds if not finds_the_clusters(name, seed, given)]
            found = f"{len(seeds) - len(missed)} of {len(seeds)}"
            print(
                f"{name}, number {'given' if given else 'inferred'}: {found}", *missed, flush=True
            )


def recovery_large():
    """The same on a million rows."""
    recovery(["blobs-large"], range(1000, 1003))


def real():
    """ARI, and the log density of every fifth row held out, on real tables."""
    with_mclust = installed("mclust")
    for name, (x, groups) in labelled_tables().items():
        held = np.arange(len(x)) % 5 == 0
        fits = [thali.fit_mixture(rows, random_seed=0, **QUIET) for rows in (x, x[~held])]
        results = {"thali": (fits[0].labels, fits[1].log_density(x[held]))}
        results["scikit-learn"] = by_bic(x).predict(x), by_bic(x[~held]).score_samples(x[held])
        if with_mclust:
            results["mclust"] = run_peer("Mclust", x)[1], run_peer("MclustHeldOut", x)[1]
        for who, (labels, density) in results.items():
            score = adjusted_rand_score(groups, labels)
            print(f"{name}, {who}: ARI {score:.2f}, log density {density.mean():.2f}")


def by_bic(x):
    kinds = [(number, kind) for number in range(1, 10) for kind in ("full", "tied", "diag")]
    fits = [GaussianMixture(n, covariance_type=kind, n_init=3, random_state=0) for n, kind in kinds]
    return min((fit.fit(x) for fit in fits), key=lambda fit: fit.bic(x))


def galaxies():
    """The largest difference from Richardson & Green's table, by default and at length."""
    for seed, draws in [*((seed, 1000) for seed in range(10, 18)), (0, 5000)]:
        numbers = fit_galaxies(draws=draws, random_seed=seed, **QUIET).idata.posterior[
            "n_components"
        ]
        found = {k: float((numbers == k).mean()) for k in GALAXY_POSTERIOR}
        worst = max(abs(found[k] - p) for k, p in GALAXY_POSTERIOR.items())
        print(f"{draws} draws: {np.round(list(found.values()), 3)}, off by {worst:.4f}")


if __name__ == "__main__":
    run_parts(__doc__, sweeps, process, real, galaxies, recovery, recovery_large)
