"""The questions that follow a fit: python -m benchmarks.follow_up [PART...].

Every table has a seed from 3000, of which the tests use none.
"""

import itertools
import time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import workloads
from arviz_stats.base import array_stats
from scipy import special, stats

import thali

from .command import run_parts
from .timing import timed_chain

SEED = 3000
QUIET = {"cores": 1, "progressbar": False}
SHORT = {"draws": 200, "tune": 80, "chains": 1, **QUIET}


def relate():
    """A cluster's mean of a skewed number with gaps, and its share of a label: 100 tables each."""
    means, shares = np.array([0.0, 2.0, 4.0]), np.array([0.2, 0.5, 0.8])
    for name, gap, components in [("given", 2.5, 3), ("inferred", 3.5, None)]:
        errors, naive, covered, wrong = [], [], [], []
        for seed in range(SEED, SEED + 100):
            rng = np.random.default_rng(seed)
            groups = rng.choice(3, 1500, p=[0.5, 0.3, 0.2])
            centers = gap * np.array([[0, 0], [1, 0], [0.5, 0.87]])
            fit = thali.fit_mixture(
                rng.normal(centers[groups]), components, random_seed=seed, **SHORT
            )
            if fit.n_clusters != 3:
                continue
            y = means[groups] + rng.exponential(size=1500) - 1
            y[rng.random(1500) < 0.1 + 0.1 * groups] = np.nan
            outside = pd.DataFrame({"y": y, "flag": rng.random(1500) < shares[groups]})
            own = np.linalg.norm(fit.means[:, None] - centers, axis=2).argmin(axis=0)
            related = fit.relate(outside)
            lines = [(k, *line) for line in [("y", "mean"), ("flag", "share True")] for k in own]
            (estimate, lower, upper), truth = related.loc[lines].to_numpy().T, np.r_[means, shares]
            errors.append(estimate - truth)
            covered.append((lower < truth) & (truth < upper))
            naive.append(outside.groupby(fit.labels).mean().to_numpy()[own].T.ravel() - truth)
            wrong.append(np.mean(own[groups] != fit.labels))
        print(f"Number {name}: {len(errors)} fits of three, {np.mean(wrong):.0%} of labels wrong")
        for what, found in [("relate", errors), ("by label", naive)]:
            print(f"  bias, {what}: {np.mean(found, 0).round(3)} ± {stats.sem(found).round(3)}")
        by_kind = np.reshape(covered, (-1, 2, 3)).mean(axis=(0, 2))
        print(f"  90% intervals cover {by_kind[0]:.1%} of means, {by_kind[1]:.1%} of shares")


def of_every_kind(rng, rows):
    latent = rng.normal(2.5 * (rng.random((rows, 1)) < 0.4), size=(rows, 7))
    return pd.DataFrame(
        {
            "plain": latent[:, 0],
            "rounded": latent[:, 1].round() / 2,
            "censored": np.maximum(latent[:, 2], 0),
            "spike": np.where(rng.random(rows) < 0.3, 0.0, latent[:, 3] + 20),
            "count": rng.poisson(np.exp(latent[:, 4] / 2)),
            "rating": np.digitize(latent[:, 5], [-0.5, 0.7, 1.8, 3]) + 1,
            "label": np.array(["a", "b", "c"])[np.digitize(latent[:, 6], [0, 2])],
        }
    )


def tails():
    """The shares under 0.01 and 0.1, and Kolmogorov's p, of 4,000 new rows and of the fitted."""
    rng = np.random.default_rng(SEED)
    flags = rng.random((1000, 4)) < np.where(rng.random((1000, 1)) < 0.4, 0.85, 0.2)
    tables = {
        "mixture, 10 columns": workloads.blobs(SEED, 1000, 10, 4, 5.0).x,
        "mixture, four flags": flags,
        "mixture, every kind": of_every_kind(rng, 1000),
        "mixture, 200 columns": workloads.embedded(SEED, 400, 200, 3, 4).x,
        "features, 20 columns": workloads.features(SEED, 1000, 20, 4).x,
        "features, every kind": of_every_kind(rng, 1000),
    }
    for name, table in tables.items():
        fit_model = thali.fit_mixture if name.startswith("mixture") else thali.fit_features
        fit = fit_model(pd.DataFrame(table), random_seed=SEED, **SHORT | {"chains": 2})
        new = fit.simulate(4000, random_seed=SEED)
        gaps = new.mask(rng.random(new.shape) < 0.25).dropna(how="all")
        for which, rows in {"new": new, "with gaps": gaps, "fitted": None}.items():
            start = time.process_time()
            p = fit.tail_probability(rows)
            print(
                f"{name}, {which}: {np.mean(p < 0.01):.4f}, {np.mean(p < 0.1):.3f}, "
                f"p = {stats.kstest(p, 'uniform').pvalue:.2f}; {time.process_time() - start:.1f} s",
                flush=True,
            )


def _summaries(fit):
    """(chain, draw, quantity), in an order that does not depend on the numbering."""
    posterior = fit.idata["posterior"]
    if isinstance(fit, thali.MixtureFit):
        order = np.argsort(fit.means[:, 0])
        parts = [posterior[name].values[:, :, order] for name in ("weights", "means")]
    else:
        parts = [posterior["noise_sd"].values, np.sort(np.abs(posterior["frequency"] - 0.5))]
    parts.append(fit.idata["sample_stats"]["loglik"].values)
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=2)


def _apart(one, other):
    """The differences of two posteriors' means, in their Monte Carlo errors; and ratios of sds."""
    errors = [array_stats.mcse(np.moveaxis(x, 2, 0), method="mean") for x in (one, other)]
    z = (one.mean(axis=(0, 1)) - other.mean(axis=(0, 1))) / np.hypot(*errors)
    ratios = one.std(axis=(0, 1)) / other.std(axis=(0, 1))
    return (
        f"{len(z)} means differ by {np.sqrt(np.mean(z**2)):.2f} errors in rms, at most "
        f"{np.abs(z).max():.1f}; median ratio of sds {np.median(ratios):.2f}"
    )


def _timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def update():
    """With a tenth more rows, against a fresh default fit: CPU seconds, over three seeds.

    For a mixture, also what reweighting the old draws by the new rows would leave of them.
    """
    mixture, features = thali.fit_mixture, thali.fit_features
    tables = {
        "mixture, 1,000 x 2": (mixture, lambda seed: workloads.blobs(seed, 1100, 2, 4, 4.0)),
        "mixture, 10,000 x 10": (mixture, lambda seed: workloads.blobs(seed, 11_000, 10, 8, 5.0)),
        "mixture, 5,000 x 50": (mixture, lambda seed: workloads.blobs(seed, 5500, 50, 5, 8.0)),
        "mixture, 100,000 x 10": (
            mixture,
            lambda seed: workloads.blobs(seed, 110_000, 10, 10, 5.0),
        ),
        "features, 1,000 x 36": (features, lambda seed: workloads.blocks(seed, 1100)),
        "features, 2,000 x 50": (features, lambda seed: workloads.features(seed, 2200, 50, 12)),
        "features, 10,000 x 40": (features, lambda seed: workloads.features(seed, 11_000, 40, 10)),
    }
    for name, (fit_model, make) in tables.items():
        few = make(SEED).x[:330]
        fit_model(few[:300], **SHORT).update(few[300:], **QUIET)  # which loads the kernels
        times = []
        for seed in range(SEED, SEED + 3):
            old, new = np.split(x := make(seed).x, [len(x) // 11 * 10])
            first = fit_model(old, random_seed=seed, **QUIET)
            fresh, slow = _timed(fit_model, x, random_seed=seed + 1, **QUIET)
            updated, quick = _timed(first.update, new, random_seed=seed + 2, **QUIET)
            times.append((quick, slow))
            one, other = _summaries(updated), _summaries(fresh)
            found = _apart(one, other) if one.shape[2] == other.shape[2] else "different numbers"
            if fit_model is mixture:
                weights = special.softmax(first._densities.log_likelihoods(new).sum(axis=1))
                found += f"; reweighting leaves {1 / np.sum(weights**2):.0f} of {len(weights)}"
            print(f"  {'went on' if 'went on' in updated.notes[-1] else 'searched'}; {found}")
        quick, slow = np.sum(times, axis=0) / 3
        print(f"{name}: {quick:.2f} s against {slow:.2f} s, {quick / slow:.2f}", flush=True)


def _trial(rng, rows, columns, count=3):
    """Features, of which the first goes with the dose."""
    dose, treated = rng.normal(5, 2, rows), rng.random(rows) < 0.5
    z = rng.random((rows, count)) < np.c_[special.expit(dose - 6), np.full((rows, count - 1), 0.3)]
    slopes, loadings = rng.normal(0, 0.5, (2, columns)), rng.normal(0, 2.5, (count, columns))
    x = rng.normal(np.c_[dose - 5, treated] @ slopes + z @ loadings)
    return pd.DataFrame(x).assign(dose=dose, treated=treated), slopes, loadings


def coefficients():
    """Single chains of the feature model with two predictors, on 400 x 12."""
    for name, tables in {"plain": 60, "gaps": 20, "factors": 15, "ratings": 8}.items():
        covered, right = [], 0
        for seed in range(SEED, SEED + tables):
            rng = np.random.default_rng(seed)
            table, slopes, _ = _trial(rng, 400, 12)
            x = table.iloc[:, :12].to_numpy(copy=True)
            if name == "gaps":
                x[rng.random(x.shape) < 0.2] = np.nan
            if name == "factors":
                x += rng.normal(size=(400, 2)) @ rng.normal(size=(2, 12))
            if name == "ratings":
                x[:, :4] = np.digitize(x[:, :4] - np.median(x[:, :4], axis=0), [-2, -0.7, 0.7, 2])
            table.iloc[:, :12] = x
            options = SHORT | {"draws": 300, "random_seed": seed}
            fit = thali.fit_features(table, predictors=["dose", "treated"], **options)
            right += np.sum(fit.assignments.mean() > 0.02) == 3
            _, lower, upper = fit.coefficients.to_numpy().T
            covered.append(np.mean((lower < slopes.T.ravel()) & (slopes.T.ravel() < upper)))
        print(
            f"{name}: three features in {right} of {tables}; 90% intervals cover "
            f"{np.mean(covered):.1%} ± {stats.sem(covered):.1%}",
            flush=True,
        )


def nuts():
    """The number of features given, against NUTS with each row's features summed out."""
    for rows, columns, count in [(400, 12, 3), (2000, 30, 3)]:
        table, slopes, loadings = _trial(np.random.default_rng(SEED), rows, columns, count)
        options = {
            "prior": "beta-bernoulli",
            "max_features": count,
            "alpha": 1.5,
            "loading_sd": 2.5,
        }
        model = thali.latent_features(
            table.assign(dose=table["dose"] - 5),
            predictors=["dose", "treated"],
            offset=False,
            **options,
        )
        spec = thali.FeatureGibbs(model=model).chain.spec
        patterns, noise = np.array([*itertools.product([0, 1], repeat=count)]), spec.noise.scale
        with pm.Model() as summed:
            shares = pm.Beta("shares", 1.5 / count, 1.0, shape=count)
            sd = thali.Scale("noise_sd", noise.lower, noise.upper, initval=np.ones(columns))
            a = pm.Normal("loadings", 0, 2.5, shape=loadings.shape, initval=loadings)
            b = pm.Normal("coefficients", 0, spec.regression.spread, initval=slopes)
            left, means = (
                (spec.x - pt.dot(spec.regression.design, b)) / sd,
                pt.dot(patterns, a) / sd,
            )
            priors = pt.dot(patterns, pt.log(shares)) + pt.dot(1 - patterns, pt.log1p(-shares))
            scores = pt.dot(left, means.T) - pt.sum(means**2, axis=1) / 2 + priors
            rest = pt.sum(left**2) / 2 + rows * pt.log(sd).sum()
            pm.Potential("x", pt.logsumexp(scores, axis=1).sum() - rest)
        draws, rates = [], []
        for each, more in [(model, {}), (summed, {"init": "adapt_diag", "nuts_sampler": "pymc"})]:
            idata, seconds = timed_chain(each, 1500, 500, random_seed=SEED, **more)
            found = [idata["posterior"][name].values for name in ("coefficients", "noise_sd")]
            draws.append(np.concatenate([x.reshape(1, 1500, -1) for x in found], axis=2))
            sizes = array_stats.ess(np.moveaxis(draws[-1], 2, 0))
            rates.append(sizes.min() / (1500 * seconds))
        print(f"{rows:,} x {columns}, {count} features: {_apart(*draws)}")
        print(f"  effective draws a second: {rates[0]:.0f} against {rates[1]:.1f}", end=", ")
        print(f"{rates[0] / rates[1]:.0f} times", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, relate, tails, update, coefficients, nuts)
