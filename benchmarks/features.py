"""Speed and recovery of the latent feature model: `python -m benchmarks.features [PART ...]`.

With no part, the four that measure speed are run.
"""

import argparse
import sys
import time
import warnings
from unittest import mock

import numpy as np
import pymc as pm
import workloads

import thali

from . import features_columns, features_flexible, features_mixing, features_recovery
from .timing import timed_chain


def stock_model(x: np.ndarray, features: int = 10) -> pm.Model:
    """The finite model from PyMC's own parts, which it samples by binary Gibbs and NUTS."""
    with pm.Model() as model:
        z = pm.Bernoulli(
            "z", pm.Beta("pi", 2 / features, 1, shape=features), shape=(len(x), features)
        )
        loadings = pm.Normal(
            "loadings", 0, pm.HalfNormal("loading_sd"), shape=(features, x.shape[1])
        )
        pm.Normal("x", z @ loadings, pm.HalfNormal("noise_sd"), observed=x)
    return model


def seconds_a_draw(x: np.ndarray, draws: int, **options) -> float:
    """The median of three runs of the plain model through `pm.sample`."""
    model = thali.latent_features(x)
    runs = [timed_chain(model, draws, 10, random_seed=seed, **options)[1] for seed in range(3)]
    return float(np.median(runs))


def speed() -> None:
    """A draw against stock PyMC's, both storing every variable."""
    for name, draws, tune, goal in (
        ("blocks-small", 200, 100, 200),
        ("blocks-medium", 15, 15, 1000),
    ):
        x = workloads.workload(name).x
        stock = timed_chain(stock_model(x), draws, tune, random_seed=0)[1]
        ours = seconds_a_draw(x, 4000)
        print(
            f"{name:16} stock PyMC {stock * 1e3:.1f} ms, thali {ours * 1e3:.3f} ms: "
            f"{stock / ours:.0f}x (goal {goal}x)",
            flush=True,
        )


def scaling() -> None:
    """A draw at ten times the rows. The goal is at most twelve times the time."""
    for name, make, sizes in (
        ("blocks", lambda rows: workloads.blocks(0, rows), (1000, 10_000, 100_000)),
        ("features-medium", lambda rows: workloads.features(0, rows, 50, 12), (2000, 20_000)),
        ("features-large", lambda rows: workloads.features(0, rows, 100, 20), (10_000, 100_000)),
    ):
        times = [seconds_a_draw(make(n).x, 5_000_000 // n, var_names=["alpha"]) for n in sizes]
        each = ", ".join(f"{n:,} rows {t * 1e3:.2f} ms" for n, t in zip(sizes, times, strict=True))
        print(f"{name:16} {each}: {np.round(np.divide(times[1:], times[:-1]), 1)}x", flush=True)


def threads() -> None:
    """One chain of features-large on two threads. The goal is 1.7x."""
    x = workloads.workload("features-large").x
    one, two = (
        seconds_a_draw(x, 150, var_names=["alpha"], thali={"features": {"threads": n}})
        for n in (1, 2)
    )
    print(f"features-large   {one * 1e3:.2f} ms and {two * 1e3:.2f} ms: {one / two:.2f}x")


def alignment() -> None:
    """Alignment and point estimates, against the rest of a fit on one core. The goal is 25%."""
    module = sys.modules[thali.fit_features.__module__]
    assemble, spent = module.make_groups, []

    def timed(*arguments):
        start = time.perf_counter()
        fit = assemble(*arguments)
        spent.append(time.perf_counter() - start)
        return fit

    for name in (*workloads.BLOCKS, *workloads.FEATURES):
        x, start = workloads.workload(name).x, time.perf_counter()
        with mock.patch.object(module, "make_groups", timed):
            features_recovery.fit(x, 0, chains=1 if name == "features-large" else 4)
        rest = time.perf_counter() - start - spent[-1]
        print(f"{name:16} {spent[-1]:.2f} s after {rest:.1f} s: {spent[-1] / rest:.0%}", flush=True)


SPEED = (speed, scaling, threads, alignment)
OTHERS = features_recovery.PARTS + features_columns.PARTS + features_mixing.PARTS
OTHERS += features_flexible.PARTS
PARTS = {part.__name__: part for part in SPEED + OTHERS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or [part.__name__ for part in SPEED]
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    warnings.simplefilter("ignore")
    for name in names:
        print(f"\n{name}: {PARTS[name].__doc__.splitlines()[0]}", flush=True)
        PARTS[name]()
