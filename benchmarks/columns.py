"""Mixtures of columns that are not measurements: python -m benchmarks.columns [PART...].

The peer needs `uv run --with stepmix`.
"""

import time

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import thali

from .command import run_parts

QUIET = {"random_seed": 0, "progressbar": False}
SCALE = np.arange(1, 6)
RATINGS = np.array([[0.4, 0.3, 0.15, 0.1, 0.05], [0.1, 0.15, 0.25, 0.3, 0.2]])


def classes(rows, mixed, seed=1):
    """Five classes in 20 columns of four levels; if `mixed`, half are measurements and counts."""
    rng = np.random.default_rng(seed)
    labels, table = rng.choice(5, rows, p=[0.3, 0.25, 0.2, 0.15, 0.1]), {}
    for j in range(20):
        if mixed and j < 5:
            table[f"x{j}"] = rng.normal(rng.normal(0, 1, 5)[labels])
        elif mixed and j < 10:
            table[f"n{j}"] = rng.poisson(rng.gamma(3, 0.7, 5)[labels])
        else:
            chances = rng.dirichlet(np.ones(4), 5).cumsum(axis=1)[labels]
            table[f"q{j}"] = np.array(list("abcd"))[(chances[:, :3] < rng.random((rows, 1))).sum(1)]
    return pd.DataFrame(table), labels


def ours(table, labels):
    start = time.perf_counter()
    fit = thali.fit_mixture(table, **QUIET)
    seconds, score = time.perf_counter() - start, adjusted_rand_score(labels, fit.labels)
    print(f"thali: {seconds:.1f} s, {fit.n_clusters} clusters, ARI {score:.3f}, {fit.converged=}")
    return seconds


def stepmix(table, labels):
    """1 to 10 classes with its defaults, and the least BIC. It has no model of counts."""
    from stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    text = list(table.select_dtypes(exclude="number"))
    coded = table.assign(**{name: pd.factorize(table[name])[0] for name in text})
    measurement, numbers = "categorical", [name for name in table if name not in text]
    if numbers:
        coded, measurement = get_mixed_descriptor(coded, categorical=text, continuous=numbers)
    options = {"measurement": measurement, "random_state": 0, "progress_bar": 0}
    start = time.perf_counter()
    fits = [StepMix(n_components=k, **options).fit(coded) for k in range(1, 11)]
    best = min(fits, key=lambda fit: fit.bic(coded))
    seconds, score = time.perf_counter() - start, adjusted_rand_score(labels, best.predict(coded))
    print(f"StepMix: {seconds:.1f} s, {best.n_components} classes, ARI {score:.3f}")
    return seconds


def speed():
    """A whole default fit of 10,000 x 20, against StepMix's search. The goal is 5x."""
    for mixed in (False, True):
        thali.fit_mixture(classes(300, mixed)[0], draws=50, cores=1, **QUIET)
        ratio = stepmix(*classes(10_000, mixed)) / ours(*classes(10_000, mixed))
        print(f"{mixed=}: {ratio:.1f}x", flush=True)


def scaling():
    """Ten times the rows. The goal is at most twelve times the time."""
    for mixed in (False, True):
        thali.fit_mixture(classes(300, mixed)[0], draws=50, cores=1, **QUIET)
        ratio = ours(*classes(100_000, mixed)) / ours(*classes(10_000, mixed))
        print(f"{mixed=}: {ratio:.1f} times the time", flush=True)


def coverage(tables=200, rows=300):
    """How often 90% intervals hold a column's mean, and the difference between two clusters."""
    truths = {"flag": [0.1, 0.35], "count": [1.0, 6.0], "rating": RATINGS @ SCALE}
    covered = []
    for seed in range(tables):
        rng = np.random.default_rng([3, seed])
        group = (rng.random(rows) < 0.4).astype(int)
        columns = {
            "x": rng.normal(6.0 * group),
            "flag": rng.random(rows) < np.take(truths["flag"], group),
            "count": rng.negative_binomial(4, 4 / (4 + np.take(truths["count"], group))),
            "rating": 1 + (RATINGS.cumsum(axis=1)[group, :4] < rng.random((rows, 1))).sum(axis=1),
        }
        fit = thali.fit_mixture(columns, draws=300, tune=50, chains=1, cores=1, **QUIET)
        if fit.n_clusters != 2:
            print(f"Table {seed} has {fit.n_clusters} clusters, and counts as a miss.")
            covered.append([False] * 6)
            continue
        drawn = fit.idata.posterior.isel(chain=0, cluster=np.argsort(fit.means[:, 0]))
        chances, found = drawn["probabilities"].values, []
        means = chances[..., 1], drawn["rates"].values[..., 0], chances[..., 2:] @ SCALE
        for each, truth in zip(means, truths.values(), strict=True):
            mean = np.vecdot(drawn["weights"].values, each) - np.dot([0.6, 0.4], truth)
            for error in (mean, np.diff(each) - np.diff(truth)):
                found.append(np.prod(np.quantile(error, [0.05, 0.95])) < 0)
        covered.append(found)
    print(pd.DataFrame(np.mean(covered, axis=0).reshape(3, 2), list(truths), ["mean", "effect"]))


if __name__ == "__main__":
    run_parts(__doc__, speed, scaling, coverage)
