"""Mixtures whose columns play roles: python -m benchmarks.roles [PART...].

`deconvolution` needs pygmmis and astroML.
"""

import time
from itertools import product

import numpy as np
import pymc as pm
import role_tables
from arviz_stats.base import array_stats
from role_tables import true_clusters
from scipy.special import logsumexp, softmax

import thali

from .command import run_parts
from .timing import timed_chain

QUIET = {"cores": 1, "progressbar": False}
ROLES = ["covariates", "groups", "predictors", "errors", "sample_weight", "known"]
# The rule that keeps crossing lines apart was designed after the tables of 17 had been fitted.
FIRST_SEEDS = dict.fromkeys(ROLES, 17) | {"predictors": 9041}
TABLES, NUTS_ROWS = 60, (500, 5000)


def intervals(role, fit, truth):
    """The ends of 90% intervals, and the true values that they should cover."""
    if role == "covariates":
        return fit.effects, (truth - truth[0])[1:]
    if role == "groups":
        return fit.group_weights, truth.T
    if role == "predictors":
        return fit.coefficients, truth
    if role == "errors":
        return fit.profiles().xs("sd", level="statistic"), truth
    lower, upper = np.quantile(fit.idata["posterior"]["weights"], [0.05, 0.95], axis=(0, 1))
    return {"lower": lower, "upper": upper}, truth


def recovery():
    """Single chains that find the true number, and how often 90% intervals cover the truth."""
    for role in ROLES:
        right, covered = 0, []
        for seed in range(TABLES):
            table = getattr(role_tables, role)(np.random.default_rng([FIRST_SEEDS[role], seed]))
            options = {"draws": 500, "chains": 1, "random_seed": seed, **QUIET}
            fit = thali.fit_mixture(table.frame, **table.roles, **options)
            if fit.n_clusters == len(table.truth):
                ends, truth = intervals(role, fit, table.truth[true_clusters(fit, table.labels)])
                covered += list((ends["lower"] < truth.ravel()) & (truth.ravel() < ends["upper"]))
                right += 1
        print(f"{role}: {right} of {TABLES}; {np.mean(covered):.1%} of {len(covered)}", flush=True)


def timed(model, draws, tune, **options):
    """One chain's draws, and its CPU seconds after warm-up."""
    idata, each = timed_chain(model, draws, tune, time.process_time, random_seed=0, **options)
    return idata, each * (draws - 1)


def reported(model, idata):
    """(quantity, draw): what a fit shows of its clusters."""
    posterior = thali.MixtureFit.from_draws(model, idata).idata["posterior"]
    names = [name for name, each in posterior.data_vars.items() if "cluster" in each.dims]
    values = np.vstack(
        [posterior[x].values[0].reshape(posterior.sizes["draw"], -1).T for x in names]
    )
    return values[values.std(axis=1) > 0]


def nuts():
    """Beside NUTS with the number given: differences in Monte Carlo errors, and least ESS/s."""
    for rows, role in product(NUTS_ROWS, ROLES[:-1]):
        table = getattr(role_tables, role)(np.random.default_rng(5), rows)
        # With full covariances NUTS would need a factorisation for each row, and be far slower.
        options = table.roles | ({"covariance": "diagonal"} if role == "errors" else {})
        model = thali.gaussian_mixture(table.frame, len(table.truth), **options)
        ours, seconds = timed(model, 4000, 200, step=thali.MixtureGibbs(model=model))
        start = {rv.name: ours["posterior"][rv.name].values[0, -1] for rv in model.free_RVs}
        theirs, their_seconds = timed(model, 300, 300, step=pm.NUTS(model=model), initvals=start)
        both = reported(model, ours), reported(model, theirs)
        errors = np.hypot(*(array_stats.mcse(x[:, None], method="mean") for x in both))
        worst = np.max(np.abs(both[0].mean(axis=1) - both[1].mean(axis=1)) / errors)
        spreads = both[0].std(axis=1) / both[1].std(axis=1)
        rates = [array_stats.ess(x[:, None]).min() for x in both] / np.array(
            [seconds, their_seconds]
        )
        print(
            f"{role}, {rows:,} rows: at most {worst:.1f} errors in {len(errors)} means; sd ratios",
            f"{spreads.min():.2f} to {spreads.max():.2f}; {rates[0]:.0f} against {rates[1]:.1f} a",
            f"second, {rates[0] / rates[1]:.0f}x",
            flush=True,
        )


def weighted_number():
    """Survey weights: the chain's probabilities of 1 to 4 components, and importance sampling's."""
    prior, size = np.array([0.4, 0.3, 0.2, 0.1]), 400_000
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, weights = rng.normal(2.2 * (rng.random(60) < 0.35)), rng.lognormal(0, 0.7, 60)
        scaled, evidence = weights * weights.sum() / (weights @ weights), []
        for k in range(1, 5):
            shares, means = rng.dirichlet(np.full(k, 4.0), size), rng.normal(0, 2, (size, k))
            logs = sum(
                w * np.log(np.vecdot(shares, np.exp(-((y - means) ** 2) / 2)))
                for y, w in zip(x, scaled, strict=True)
            )
            evidence.append(logsumexp(logs))
        with pm.Model() as model:
            shares = thali.Weights("weights", thali.FiniteMixtures(prior), 4)
            factors = thali.InverseWishartFactors("factors", 1e7, [1.0], shares, 1)
            means = thali.IndependentMeans("means", [0.0], 2.0, shares)
            thali.GaussianMixture(
                "x", shares, means, factors, sample_weight=weights, observed=x[:, None]
            )
        numbers = timed(model, 8000, 200)[0]["sample_stats"]["n_components"].values.ravel()
        found = np.bincount(numbers, minlength=5)[1:] / len(numbers)
        print(found.round(2), softmax(evidence + np.log(prior)).round(2), flush=True)


def scaling():
    """CPU seconds of one chain of 200 draws, on 10,000 rows and on 100,000."""
    for role in ROLES:
        times = []
        for rows in (200, 10_000, 100_000):
            table, start = (
                getattr(role_tables, role)(np.random.default_rng(0), rows),
                time.process_time(),
            )
            fit = thali.fit_mixture(
                table.frame, **table.roles, draws=200, chains=1, random_seed=0, **QUIET
            )
            times.append(time.process_time() - start)
        found = fit.n_clusters, len(table.truth)
        print(f"{role}: {times[1]:.1f} and {times[2]:.1f}; clusters {found}", flush=True)


def deconvolution():
    """10,000 rows with errors: a default fit, and one EM fit that is told the number."""
    import pygmmis
    from astroML.density_estimation import XDGMM

    thali.fit_mixture(**_with_errors(role_tables.errors(np.random.default_rng(0), 200)), **QUIET)
    for seed in range(3):
        table = role_tables.errors(np.random.default_rng([23, seed]), 10_000)
        x, sds = table.frame[["a", "b"]].to_numpy(), table.frame[["da", "db"]].to_numpy()
        noise, times = sds[:, :, None] ** 2 * np.eye(2), [time.perf_counter()]
        fit = thali.fit_mixture(**_with_errors(table), random_seed=seed, progressbar=False)
        times.append(time.perf_counter())
        theirs = XDGMM(3, random_state=seed).fit(x, noise)
        times.append(time.perf_counter())
        pygmmis.fit(gmm := pygmmis.GMM(K=3, D=2), x, noise, rng=np.random.RandomState(seed))
        times.append(time.perf_counter())
        found = {"thali": fit.covariances[:, :2, :2], "astroML": theirs.V, "pyGMMis": gmm.covar}
        for (name, covariances), seconds in zip(found.items(), np.diff(times), strict=True):
            spreads = np.sort(np.diagonal(covariances, 0, 1, 2), axis=None) ** 0.5
            missed = np.abs(spreads - np.sort(table.truth, axis=None)).max()
            print(f"{name}: {seconds:.1f} s, spreads within {missed:.2f}", end="; ")
        print(f"converged {fit.converged}", flush=True)


def _with_errors(table):
    return {"table": table.frame, **table.roles}


if __name__ == "__main__":
    run_parts(__doc__, recovery, nuts, weighted_number, scaling, deconvolution)
