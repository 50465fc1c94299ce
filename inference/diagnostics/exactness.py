"""Whether a sampler leaves its model's joint distribution as it was (Geweke 2004)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import scipy

from ...models.families.exponential import ExponentialFamily
from ...models.mixture.finite import FiniteMixtures
from ...models.mixture.spec import MixtureSpec, Weighting
from ...models.mixture.weights import Weights
from ..draws import Arrays
from ..mixture.chain import MixtureChain, MixtureOptions

FALSE_ALARM = 1e-4  # the chance that a check fails a right sampler, over all of its statistics
_ROWS, _COLUMNS, _SLOTS = 6, 2, 4


def require_within_error(
    found: np.ndarray, expected: np.ndarray, error: np.ndarray, names: Sequence[Any] | None = None
) -> None:
    """Raise `AssertionError` unless means are as expected, allowing for their standard errors."""
    limit = scipy.stats.norm.isf(FALSE_ALARM / 2 / len(found))
    report = [
        f"{i if names is None else names[int(i)]}: {found[i]:.4g}, expected {expected[i]:.4g} ± "
        f"{error[i]:.2g}"
        for i in np.flatnonzero(~(np.abs(found - expected) <= limit * error + 1e-12))
    ]
    if report:
        raise AssertionError("Beyond Monte Carlo error: " + "; ".join(report))


def require_unchanged(differences: np.ndarray, names: Sequence[Any] | None = None) -> None:
    """The same, for paired differences (trial, statistic) that should have mean zero."""
    error = differences.std(axis=0) / np.sqrt(len(differences))
    require_within_error(differences.mean(axis=0), np.zeros(len(error)), error, names)


def check_family(family: ExponentialFamily, *, trials: int = 2000, random_seed: Any = 0) -> None:
    """Hold a family's NumPy methods to its PyMC `prior` and `distribution`.

    Its densities must be PyMC's, and its simulations follow them. Then each trial draws a small
    mixture and a table with gaps from PyMC, and takes a step of the whole sampler, split-merge
    included if the family is conjugate. The result must again be such a draw.

    Raises
    ------
    AssertionError
        Naming what is wrong. A right family fails about 1 time in 5,000.
    """
    rng, family = np.random.default_rng(random_seed), replace(family, columns=(0, 1))
    prior, uncompiled = FiniteMixtures([0.3, 0.3, 0.2, 0.2], 0.8), {"mode": "FAST_COMPILE"}
    weights = pm.draw(Weights.dist(prior, _SLOTS, size=trials), 1, rng, **uncompiled)
    parameters = family.draw_prior(rng, (trials, _SLOTS, _COLUMNS))
    labels = (weights.cumsum(1)[:, None, :-1] < rng.random((trials, _ROWS, 1))).sum(-1)
    own = {name: np.take_along_axis(x, labels[..., None], 1) for name, x in parameters.items()}
    tables = pm.draw(family.distribution(**own), 1, rng, **uncompiled).astype(float)
    expected = pm.logp(family.distribution(**own), tables).eval(**uncompiled)
    if not np.allclose(_log_density(family, tables, own), expected, rtol=1e-6, atol=1e-6):
        raise AssertionError(
            "`statistics` and `natural` do not give the density of `distribution`."
        )
    both = np.array([tables, family.simulate(rng, **own)], float)
    features = [_log_density(family, both, own), *family.statistics(both)]
    changes = [np.diff(_ranks(each), axis=0)[0].mean(axis=(1, 2)) for each in features]
    require_unchanged(np.transpose(changes), ["the cells that `simulate` gives"] * len(changes))

    tables[rng.random(tables.shape) < 0.2] = np.nan
    spec = MixtureSpec((family,), Weighting.of(prior, _SLOTS), _SLOTS, None)
    after = []
    for trial, table in enumerate(tables):
        chain = MixtureChain(replace(spec, values=table), MixtureOptions(rounds=3, split_merges=4))
        chain.start(rng, 0, 1)
        with np.errstate(divide="ignore"):
            start = {"weights": np.log(weights[trial])}
        chain.read(start | {name: x[trial] for name, x in parameters.items()})
        chain.advance()
        after.append(chain.write())
    weights = np.array([weights, np.exp([each["weights"] for each in after])])
    parameters = {
        name: np.array([x, [each[name] for each in after]]) for name, x in parameters.items()
    }
    statistics = _statistics(family, tables, weights, parameters)
    changes = [np.diff(each, axis=0)[0] for each in statistics.values()]
    require_unchanged(np.transpose(changes), list(statistics))


def _log_density(family: ExponentialFamily, x: np.ndarray, parameters: Arrays) -> np.ndarray:
    constant, *slopes = family.natural(**parameters)
    return constant + sum(a * b for a, b in zip(slopes, family.statistics(x), strict=True))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Bounded, so that no tail can hide a difference."""
    return scipy.stats.rankdata(values, axis=None).reshape(values.shape) / values.size


def _statistics(
    family: ExponentialFamily, tables: np.ndarray, weights: np.ndarray, parameters: Arrays
) -> Arrays:
    """(before and after, trial): what labels cannot affect."""
    spread = {name: x[:, :, None] for name, x in parameters.items()}
    terms = np.nansum(_log_density(family, tables[:, :, None], spread), axis=-1)
    fit = scipy.special.logsumexp(terms, axis=-1, b=weights[:, :, None])
    result = {
        "the number of components": np.count_nonzero(weights, axis=-1),
        "the weights": np.vecdot(weights, weights),
        "the log-likelihood": _ranks(fit).mean(axis=-1),
    }
    for name, values in parameters.items():
        ranks = _ranks(values) - 0.5
        result[name] = np.vecdot(weights, ranks.mean(axis=-1))
        result[f"the spread of {name}"] = np.vecdot(weights, np.mean(ranks**2, axis=-1))
    return result
