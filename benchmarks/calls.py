"""Seconds for each public call, on tables of several shapes, as a Markdown table.

Fits are one chain of 100 draws after the default warm-up, on one thread, with kernels loaded.
"""

import argparse
import io
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits
from workloads import blobs, features

import thali
from thali.estimators import BayesianMixture, LatentFeatures

# Rows, columns, and clusters or features.
SHAPES = [(300, 3, 3), (30_000, 6, 5), (2000, 80, 4), (6000, 8, 30)]
FIT = {"chains": 1, "cores": 1, "draws": 100, "random_seed": 0, "progressbar": False}


def draw(axes):
    axes.flat[0].figure.savefig(io.BytesIO())
    plt.close("all")


def bare_calls(model, kind):
    made, options = [], FIT | {"compute_convergence_checks": False, "quiet": True}
    yield "`pm.sample`", lambda: made.append(pm.sample(model=model, **options))
    yield "`from_draws`", lambda: kind.from_draws(model, made[0])


def common_calls(fit, gapped, path):
    yield "`summary`", lambda: type(fit)(fit.idata).summary()
    yield "`log_density`", fit.log_density
    yield "`impute`, 10% gaps", lambda: fit.impute(gapped)
    yield "`impute_interval`", lambda: fit.impute_interval(gapped)
    yield "`impute_draws`", lambda: fit.impute_draws(gapped)
    yield "`simulate`", lambda: fit.simulate(len(gapped))
    yield "`loo`", fit.loo
    yield "`plot`, drawn", lambda: draw(fit.plot())
    yield "`save`, `load`", lambda: (fit.save(path), thali.load(path))


def mixture_calls(x, gapped, path):
    yield "`gaussian_mixture`", lambda: thali.gaussian_mixture(x)
    yield "`fit_mixture`", lambda: thali.fit_mixture(x, **FIT)
    for name, values in {
        "weights": ["dp", "pitman-yor"],
        "covariance": ["shared", "diagonal", "spherical"],
        "family": ["student-t"],
        "prior": ["independent"],
    }.items():
        for value in values:
            yield f"… {value}", lambda o={name: value}: thali.fit_mixture(x, **FIT, **o)
    yield "… 10% gaps", lambda: thali.fit_mixture(gapped, **FIT)
    yield (
        "… counts of 1 or 2",
        lambda: thali.fit_mixture(x, counts=1 + np.arange(len(x)) % 2, **FIT),
    )
    yield "`BayesianMixture.fit`", lambda: BayesianMixture(chains=1, draws=100).fit(x)
    fit = thali.fit_mixture(x, **FIT)
    yield "`predict_proba`", fit.predict_proba
    yield "`credible_ball`", fit.credible_ball
    yield "`partition`, Binder's", lambda: fit.partition("binder")
    yield "`co_clustering`, 2,000 rows", lambda: fit.co_clustering(x[:2000])
    yield "`conditional`, its mean", lambda: fit.conditional({0: x[:, 0]}).mean()
    yield "`density_interval`", fit.density_interval
    aligned = [fit.idata.posterior[name].values for name in ("weights", "means", "covariances")]
    yield "`align_mixture`", lambda: thali.diagnostics.align_mixture(x, *aligned)
    yield "`plots.pairs`, drawn", lambda: draw(thali.plots.pairs(fit))
    yield from bare_calls(thali.gaussian_mixture(x), thali.MixtureFit)
    yield from common_calls(fit, gapped, path)


def feature_calls(x, gapped, path):
    yield "`latent_features`", lambda: thali.latent_features(x)
    yield "`fit_features`", lambda: thali.fit_features(x, **FIT)
    for prior in ("beta-bernoulli", "stick-breaking"):
        yield f"… {prior}", lambda prior=prior: thali.fit_features(x, prior=prior, **FIT)
    yield "… 10% gaps", lambda: thali.fit_features(gapped, **FIT)
    yield "`LatentFeatures.fit`", lambda: LatentFeatures(chains=1, draws=100).fit(x)
    fit = thali.fit_features(x, **FIT)
    yield "`transform`", lambda: fit.transform(x)
    yield "`reconstruct`", fit.reconstruct
    aligned = [fit.idata.posterior[name].values for name in ("loadings", "frequency")]
    yield "`align_features`", lambda: thali.align_features(*aligned)
    yield from bare_calls(thali.latent_features(x), thali.FeatureFit)
    yield from common_calls(fit, gapped, path)


def time_calls(calls, x):
    gapped = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x)
    seconds = {}
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name, call in calls(x, gapped, Path(folder, "fit.nc")):
            start = time.process_time()
            call()
            seconds[name] = time.process_time() - start
    return seconds


MODELS = {
    "mixture": (mixture_calls, SHAPES, lambda shape: blobs(7, *shape, 7.0).x),
    "features": (
        feature_calls,
        [(300, 12, 3), (20_000, 20, 5), (1000, 300, 4), (3000, 60, 25)],
        lambda shape: features(7, *shape).x,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    for model in parser.parse_args().models or MODELS:
        calls, shapes, make = MODELS[model]
        columns = [time_calls(calls, make(shape)) for shape in [shapes[0], *shapes]][1:]
        print("\n| |", " | ".join(f"{n:,} x {d}, K = {k}" for n, d, k in shapes), "|")
        print("|---" * (1 + len(shapes)) + "|")
        for name in columns[0]:
            print(f"| {name} |", " | ".join(f"{each[name]:.2f}" for each in columns), "|")
