"""Large tables, threads, Dask and start-up: python -m benchmarks.scale [PART...]."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits
from workloads import BLOBS, blobs, features, workload

import thali
from thali.inference.mixture.moves.sweep import propose_labels

from .command import run_parts
from .timing import PENGUINS, in_new_process, timed_chain

ONE = {"chains": 1, "progressbar": False}


def seconds_a_draw(x, threads=1, draws=150):
    model = thali.gaussian_mixture(x)
    step = thali.MixtureGibbs(model=model, threads=threads)
    return timed_chain(model, draws, 25, step=step, random_seed=0)[1]


def em():
    """A draw on blobs-large against one EM iteration of scikit-learn, and on a tenth the rows."""
    x, times = workload("blobs-large").x, []
    with threadpool_limits(1):
        for iterations in (1, 4):
            peer = GaussianMixture(10, max_iter=iterations, tol=0, init_params="random_from_data")
            times.append(timeit.timeit(lambda peer=peer: peer.fit(x), number=1))
    theirs, ours, tenth = (
        np.diff(times)[0] / 3,
        seconds_a_draw(x),
        seconds_a_draw(x[:100_000], draws=1000),
    )
    print(
        f"thali {ours * 1e3:.1f} ms, scikit-learn {theirs * 1e3:.0f} ms, ratio {theirs / ours:.0f}"
    )
    print(f"Ten times the rows take {ours / tenth:.1f} times as long a draw.")


def flops():
    """The label sweep against dgemm, counting N K D (D + 3) operations."""
    matrix = np.ones((1500, 1500))
    with threadpool_limits(1):
        peak = 2 * 1500**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    for name in ("blobs-medium", "blobs-wide", "blobs-large"):
        rows, columns, clusters, _ = BLOBS[name]
        model = thali.gaussian_mixture(workload(name).x, clusters)
        step = thali.MixtureGibbs(model=model, rng=0)
        step.step(model.initial_point())
        sampler = step.chain.sampler
        arguments = sampler.product, sampler.scorer, clusters, 1, 0, len(sampler.membership.changed)
        seconds = np.median(
            timeit.repeat(lambda a=arguments: propose_labels(*a), number=1, repeat=50)
        )
        rate = rows * clusters * columns * (columns + 3) / seconds
        print(f"{name}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of dgemm's {peak / 1e9:.0f}")


def threads():
    """One chain of blobs-large on one thread and on two."""
    x = workload("blobs-large").x
    one, two = (seconds_a_draw(x, threads, draws=400) for threads in (1, 2))
    print(f"{one * 1e3:.1f} ms and {two * 1e3:.1f} ms a draw, ratio {one / two:.2f}")


def cluster():
    """Ten million rows in Parquet files, on one Dask worker and on two."""
    import dask.dataframe as dd
    import pandas as pd
    from dask.distributed import Client, LocalCluster

    from thali.inference.engines.dask.shards import Shards

    sweep, times = Shards.map, []
    Shards.map = lambda *arguments: times.append(time.perf_counter()) or sweep(*arguments)
    for fit, make in {
        thali.fit_mixture: lambda: blobs(0, 10**7, 10, 10, 5.0),
        thali.fit_features: lambda: features(0, 10**7, 20, 6),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            for number, part in enumerate(np.split(make().x, 8)):
                pd.DataFrame(part).rename(columns=str).to_parquet(Path(folder, f"{number}.parquet"))
            for workers in (1, 2):
                options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
                with LocalCluster(n_workers=workers, **options) as local, Client(local) as client:
                    found = fit(dd.read_parquet(folder), client=client, draws=60, tune=10, **ONE)
                each = (times[-1] - times[-60]) / 59
                print(
                    f"{workers} worker(s): {each * 1e3:.0f} ms a draw. {found.summary().headline}"
                )


def rare():
    """A cluster, and a feature, of 200 rows in a million: one short chain on five tables."""
    for seed in range(3005, 3010):
        rng, short = np.random.default_rng(seed), {"draws": 50, "tune": 30, "random_seed": seed}
        chosen = rng.choice(10**6, 200, replace=False)
        table = blobs(seed, 10**6, 10, 10, 5.0)
        table.x[chosen] = rng.normal(rng.normal(0, table.means.std(), 10), 1, (200, 10))
        labels = thali.fit_mixture(table.x, **short, **ONE).labels
        _report_rare("cluster", labels[:, None] == np.arange(labels.max() + 1), chosen)
        x = features(seed, 10**6, 50, 12).x
        x[chosen] += rng.normal(size=50)
        _report_rare("feature", thali.fit_features(x, **short, **ONE).assignments, chosen)


def _report_rare(kind, held, chosen):
    best = np.argmax(held[chosen].sum(axis=0) / (200 + held.sum(axis=0)))
    sizes = held.sum(axis=0)
    print(
        f"A {kind} of {sizes[best]} rows has {held[chosen, best].sum()} of the 200. There are "
        f"{len(sizes)} in all, and those of under 1,000 rows have {sizes[sizes < 1000]}.",
        flush=True,
    )


def memory():
    """Whole default fits: seconds, and the peak memory of the largest process."""
    for name in ("blobs-wide", "blobs-large"):
        seconds, peak = in_new_process(
            "import resource as r, benchmarks, thali, workloads\n"
            f"thali.fit_mixture(workloads.workload({name!r}).x, progressbar=False)\n"
            "print(max(r.getrusage(who).ru_maxrss for who in (r.RUSAGE_SELF, r.RUSAGE_CHILDREN)))"
        )
        print(f"{name}: {seconds:.0f} s, {int(peak) * 1024 / 1e9:.2f} GB")


def first_run():
    """With empty caches: a default fit of the penguins, against one draw of stock PyMC's."""
    ours = PENGUINS + "import thali; thali.fit_mixture(x)"
    stock = PENGUINS + (
        "import pymc as pm\n"
        "with pm.Model():\n"
        "    sd, parts = pm.Exponential.dist(1), []\n"
        "    for k in range(3):\n"
        "        chol = pm.LKJCholeskyCov(f'chol{k}', 2, 4, sd)[0]\n"
        "        parts.append(pm.MvNormal.dist(pm.Normal(f'mu{k}', size=4), chol=chol))\n"
        "    x = (x - x.mean()) / x.std()\n"
        "    pm.Mixture('x', pm.Dirichlet('w', [1] * 3), parts, observed=x)\n"
        "    pm.sample(1, tune=1, chains=1, compute_convergence_checks=False)"
    )
    for who, code in {"thali, whole fit": ours, "stock PyMC, one draw": stock}.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds, _ = in_new_process(
                code, NUMBA_CACHE_DIR=cache, PYTENSOR_FLAGS=f"base_compiledir={cache}"
            )
        print(f"First run, {who}: {seconds:.0f} s")


if __name__ == "__main__":
    # Memory comes first, because a new process inherits its parent's record.
    run_parts(__doc__, memory, em, flops, threads, cluster, first_run, rare)
