"""What each move of the feature sampler earns, and collapsed against uncollapsed sweeps."""

import numpy as np
import workloads
from arviz_stats.base import array_stats

import thali
from thali.inference.features.sampler import default_moves

from .timing import timed_chain


def alike(seed: int, rows: int = 200) -> np.ndarray:
    """Four features in two pairs of nearly the same loadings, so that rows are ambiguous."""
    rng = np.random.default_rng(seed)
    loadings = np.repeat(rng.normal(0, 2, (2, 12)), 2, axis=0) + rng.normal(0, 0.5, (4, 12))
    return (rng.random((rows, 4)) < 0.3) @ loadings + rng.normal(size=(rows, 12))


def nested(seed: int, rows: int = 60) -> np.ndarray:
    """One feature inside another, which two disjoint features explain about as well."""
    rng = np.random.default_rng(seed)
    z = rng.random((rows, 1)) < [0.35, 0.15]
    return z @ rng.normal(0, 2, (2, 12)) + rng.normal(size=(rows, 12))


def twins(seed: int, rows: int = 60) -> np.ndarray:
    """Two disjoint features that differ so little that they may be one."""
    rng = np.random.default_rng(seed)
    z = rng.choice(3, (rows, 1), p=[0.2, 0.2, 0.6]) == [0, 1]
    return z @ rng.normal(rng.normal(0, 2, 12), 0.9, (2, 12)) + rng.normal(size=(rows, 12))


# Each makes a table from a seed, and has a number of draws.
TABLES = {
    "20 x 6": (lambda seed: workloads.features(seed, 20, 6, 3).x, 20_000),
    "30 x 50": (lambda seed: workloads.features(seed, 30, 50, 4).x, 10_000),
    "nested": (nested, 10_000),
    "twins": (twins, 10_000),
    "alike": (alike, 10_000),
    "blocks-small": (lambda seed: workloads.workload("blocks-small", seed).x, 10_000),
    "blocks-medium": (lambda seed: workloads.workload("blocks-medium", seed).x, 6_000),
    "features-medium": (lambda seed: workloads.workload("features-medium", seed).x, 4_000),
}


def efficiency(name: str, choose, seeds: int = 4) -> tuple[float, float]:
    """Effective draws a draw and a second, under the moves `choose(rows)`.

    The effective size is the least of those of the log-likelihood, the number of features and the
    number of cells in which Z is in its columns' minority. The result is a geometric mean
    over tables from several seeds.
    """
    make, draws = TABLES[name]
    results = []
    for seed in range(seeds):
        x = make(seed)
        model = thali.latent_features(x)
        step = thali.FeatureGibbs(model=model, sampler=choose(len(x)))
        step.advise = False
        options = {"step": step, "var_names": ["z"], "random_seed": seed}
        idata, seconds = timed_chain(model, draws, 300, **options)
        counts = idata.posterior["z"].values.sum(axis=2)
        watched = [idata.sample_stats[name].values for name in ("loglik", "n_features")]
        watched.append(np.minimum(counts, len(x) - counts).sum(axis=2))
        size = min(float(array_stats.ess(each)) for each in watched)
        results.append((size / draws, size / draws / seconds))
    return tuple(np.exp(np.log(results).mean(axis=0)))


def moves() -> None:
    """Effective draws a draw and a second without each move, over those with all the moves."""
    changes = {
        "pair flips": {"pair_flips": False},
        "complement": {"complement": 0.0},
        "reallocate": {"reallocate": 0.0},
        "split-merge": {"split_merge": 0.0},
        "collapsed rows": {"collapsed": 0},
    }
    print(f"{'without':16}" + "".join(f"{name:>16}" for name in changes))
    for name in TABLES:
        whole, line = efficiency(name, lambda rows: "auto"), f"{name:16}"
        for change in changes.values():
            without = efficiency(
                name, lambda rows, c=change: default_moves(rows, "auto")._replace(**c)
            )
            line += "{:10.2f}{:6.2f}".format(*np.divide(without, whole))
        print(line, flush=True)


def collapsed() -> None:
    """Effective draws a sweep and a second of the three samplers."""
    samplers = ("collapsed", "uncollapsed", "auto")
    print(f"{'a sweep, a second':18}" + "".join(f"{sampler:>18}" for sampler in samplers))
    for name in TABLES:
        found = (efficiency(name, lambda rows, sampler=sampler: sampler) for sampler in samplers)
        print(f"{name:18}" + "".join(f"{a:11.3f}{b:7.0f}" for a, b in found), flush=True)


PARTS = (moves, collapsed)
