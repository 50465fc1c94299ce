"""Whether default fits find the true features, and say so. Seeds start at 2000."""

import resource
import time

import numpy as np
import pymc as pm
import workloads
from workloads import recovered

import thali

FIRST_SEED = 2000
SMALLER = ("blocks-small", "blocks-medium", "features-medium")


def fit(x: np.ndarray, seed: int, **options) -> thali.FeatureFit:
    return thali.fit_features(x, random_seed=seed, progressbar=False, **{"cores": 1} | options)


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def recovery() -> None:
    """Single chains that recover the features, under each prior and in the textbook model."""
    variants = {prior: {"prior": prior} for prior in ("ibp", "beta-bernoulli", "stick-breaking")}
    variants["textbook"] = {"offset": False, "noise": "shared"}
    for name in SMALLER:
        tables = {seed: workloads.workload(name, seed) for seed in seeds(20)}
        for variant, options in variants.items():
            good = sum(recovered(fit(t.x, s, chains=1, **options), t) for s, t in tables.items())
            print(f"{name:16} {variant:15} {good}/20", flush=True)


def many() -> None:
    """Single chains on tables with many strong features, which are the hardest for the search."""
    shapes = [(500, 60, 36), (1000, 30, 20), (200, 40, 20), (400, 100, 50), (3000, 150, 80)]
    for (rows, columns, size), share in zip(shapes, [0.1, 0.3, 0.2, 0.15, 0.2], strict=True):
        good = 0
        for seed in seeds(10):
            rng = np.random.default_rng(seed)
            z, loadings = rng.random((rows, size)) < share, rng.normal(0, 3, (size, columns))
            truth = workloads.Features(rng.normal(z @ loadings), z, loadings, 1.0)
            good += recovered(fit(truth.x, seed, chains=1, draws=200), truth)
        print(f"{rows} x {columns}, {size} features: {good}/10", flush=True)


def weak() -> None:
    """Default fits of nearly as many features as columns: how many have chains that agree."""
    for shape in ((5000, 8, 6), (3000, 12, 10), (1000, 20, 15)):
        fits = [fit(workloads.features(s, *shape).x, s, cores=None) for s in seeds(6)]
        numbers = [each.n_features for each in fits]
        print(f"{shape}: {sum(each.converged for each in fits)}/6, with {numbers}", flush=True)


def large() -> None:
    """Single chains on features-large."""
    for seed in seeds(3):
        truth, start = workloads.workload("features-large", seed), time.perf_counter()
        good = recovered(fit(truth.x, seed, chains=1), truth)
        print(f"seed {seed}: recovered {good}, {time.perf_counter() - start:.0f} s", flush=True)


def memory() -> None:
    """Peak memory of a default fit of features-large. Run it in a process of its own."""
    x, start = workloads.workload("features-large", FIRST_SEED).x, time.perf_counter()
    found = fit(x, FIRST_SEED, cores=None)
    main, worker = (
        resource.getrusage(who).ru_maxrss / 1e6
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(
        f"{found.n_features} features, converged {found.converged}, "
        f"{time.perf_counter() - start:.0f} s, peak {main:.2f} GB and {worker:.2f} GB a worker"
    )


def noise() -> None:
    """Single chains on pure noise that show a feature of over 2% of the rows."""
    for shape in ((100, 36), (1000, 36), (2000, 50), (1000, 2)):
        tables = {seed: np.random.default_rng(seed).normal(size=shape) for seed in seeds(20)}
        shares = [fit(x, seed, chains=1).assignments.mean(axis=0) for seed, x in tables.items()]
        print(f"{shape}: {sum((each > 0.02).any() for each in shares)}/20", flush=True)


def convergence() -> None:
    """Default four-chain fits: false alarms, and the worst R-hat of the noise and the loadings."""
    for name in SMALLER:
        alarms, worst = 0, []
        for seed in seeds(20):
            found = fit(workloads.workload(name, seed).x, seed)
            alarms += not found.converged
            r_hat = found.idata.posterior.dataset[["noise_sd", "loadings"]].azstats.rhat()
            worst.append(max(float(each.max()) for each in r_hat.values()))
        print(
            f"{name:16} {alarms}/20 flagged; R-hat < 1.01 in {np.sum(np.less(worst, 1.01))}/20, "
            f"median {np.median(worst):.4f}, worst {max(worst):.4f}",
            flush=True,
        )


def units() -> None:
    """Fits whose assignments survive a shift and a change of unit of every column."""
    for name in SMALLER:
        same = 0
        for seed in seeds(20):
            x, rng = workloads.workload(name, seed).x, np.random.default_rng(seed)
            changed = (x + rng.normal(0, 100, x.shape[1])) * 10 ** rng.uniform(-4, 4, x.shape[1])
            same += np.array_equal(*(fit(t, seed, chains=1).assignments for t in (x, changed)))
        print(f"{name:16} {same}/20", flush=True)


def digits() -> None:
    """Imputation of scikit-learn's digits with a fifth of the cells hidden."""
    from sklearn.datasets import load_digits
    from sklearn.impute import IterativeImputer, KNNImputer

    whole = load_digits().data
    hidden = np.random.default_rng(FIRST_SEED).random(whole.shape) < 0.2
    x = np.where(hidden, np.nan, whole)
    found = fit(x, FIRST_SEED)
    print(found.n_features, "features.", found.convergence.message)
    for name, filled in {
        "thali": found.impute(),
        "IterativeImputer": IterativeImputer(random_state=0).fit_transform(x),
        "KNNImputer": KNNImputer().fit_transform(x),
    }.items():
        print(f"{name:17} RMSE {np.sqrt(np.mean((filled - whole)[hidden] ** 2)):.3f}")
    low, high = found.impute_interval()
    print(f"90% intervals cover {np.mean(((low <= whole) & (whole <= high))[hidden]):.1%}")


def truncations() -> None:
    """The mean number of features on two rows, as each truncation grows. Exactly it is 4.175."""
    x = np.array([[2, -1, 1.5, 0.5], [1, -2, 0.2, 1.5]])
    fixed = {"offset": False, "noise": "shared", "alpha": 3, "noise_sd": 0.3, "loading_sd": 1}
    options = {"chains": 1, "var_names": ["z"], "compute_convergence_checks": False, "quiet": True}
    for prior in ("beta-bernoulli", "stick-breaking", "ibp"):
        for size in (32,) if prior == "ibp" else (4, 8, 16, 32, 128):
            model = thali.latent_features(x, prior=prior, max_features=size, **fixed)
            idata = pm.sample(100_000, model=model, random_seed=size, **options)
            number = idata.sample_stats["n_features"]
            print(
                f"{prior:15} {size:4} {number.mean():.3f} ± {number.azstats.mcse():.3f}", flush=True
            )


def calibration() -> None:
    """Simulation-based calibration of the plain model, on tables of 6 rows and 2 columns."""

    def quantities(draw):
        mean = draw["offset"] + draw["z"] @ draw["loadings"]
        return {
            "alpha": draw["alpha"],
            "noise": draw["noise_sd"],
            "features": draw["z"].any(axis=0).sum(),
            "mean": mean[0],
            "errors": np.sum(((draw["x"] - mean) / draw["noise_sd"]) ** 2),
        }

    model = thali.latent_features(np.random.default_rng(0).normal(size=(6, 2)))
    result = thali.diagnostics.calibrate(
        model, quantities, simulations=200, draws=2000, tune=1000, random_seed=FIRST_SEED
    )
    print(result, {name: round(p, 3) for name, p in result.p_values.items()})


PARTS = (
    recovery,
    many,
    weak,
    large,
    memory,
    noise,
    convergence,
    units,
    digits,
    truncations,
    calibration,
)
