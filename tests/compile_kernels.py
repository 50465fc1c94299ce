"""Fill Numba's cache for one model: python compile_kernels.py mixture|features.

A process that compiles a kernel may round its last digits differently from one that loads it. The
tests compare processes bit for bit, so all of theirs must load. It also saves compiling in each.
"""

import sys

import numpy as np

import thali

x = np.random.default_rng(0).normal(size=(40, 4)) + 6 * (np.arange(40) % 2)[:, None]
x[::7, 0] = np.nan
options = {"draws": 30, "tune": 5, "chains": 1, "cores": 1, "random_seed": 0, "progressbar": False}
if sys.argv[1] == "mixture":
    fits = [thali.fit_mixture(x, number, **options) for number in (None, 2)]
    fits[0].predict_proba(x)
    thali.fit_mixture(x[1:7], counts=np.arange(1, 7), **options)
else:
    priors = ["ibp", "stick-breaking", "beta-bernoulli"]
    fits = [thali.fit_features(x, prior=prior, **options) for prior in priors]
    fits[0].transform(x)
    thali.fit_features(x, intensity=0.1, factors=1, **options).transform(x)
    thali.fit_features(x, resolution=1, **options).transform(x[1:])
for method in (fits[0].log_density, fits[0].impute, fits[0].impute_draws):
    method(x)
