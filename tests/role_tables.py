"""Simulated tables whose columns play roles, each with the truth behind it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

CENTERS = np.array([[0.0, 0.0], [4.5, 0.0], [1.0, 4.5]])


class Simulated(NamedTuple):
    frame: pd.DataFrame
    roles: dict[str, Any]
    labels: np.ndarray
    truth: np.ndarray  # (cluster, ...): what the role is there to estimate


def choose(rng, chances):
    return np.sum(chances.cumsum(axis=1) < rng.random((len(chances), 1)), axis=1)


def blobs(rng, labels, sd=1.0):
    return pd.DataFrame(rng.normal(CENTERS[labels], sd), columns=["a", "b"])


def covariates(rng, rows=800):
    """The truth is each cluster's log odds for a year of age, and for smokers."""
    age, smokes = rng.normal(45, 12, rows), rng.random(rows) < 0.3
    effects = rng.normal(0, [0.06, 0.7], (3, 2))
    labels = choose(rng, softmax(np.c_[age - 45, smokes - 0.3] @ effects.T, axis=1))
    frame = blobs(rng, labels).assign(age=age, smokes=np.where(smokes, "yes", "no"))
    return Simulated(frame, {"covariates": ["age", "smokes"]}, labels, effects)


def groups(rng, rows=800):
    """The truth is each cluster's weight in each of ten sites."""
    sites, weights = np.arange(rows) % 10, rng.dirichlet(np.full(3, 1.5), 10)
    labels = choose(rng, weights[sites])
    return Simulated(blobs(rng, labels).assign(site=sites), {"groups": "site"}, labels, weights.T)


def predictors(rng, rows=400):
    """Two or three lines, which may cross. The truth is their intercepts and slopes."""
    lines = np.array([[1.0, 1.0], [9.0, -0.6], [10.0, 0.5]])[: rng.integers(2, 4)]
    lines = lines + rng.normal(0, [0.5, 0.1], lines.shape)
    dose, labels = rng.uniform(0, 10, rows), rng.integers(len(lines), size=rows)
    response = rng.normal(lines[labels, 0] + lines[labels, 1] * dose, 0.6)
    frame = pd.DataFrame({"response": response, "dose": dose})
    return Simulated(frame, {"predictors": ["dose"]}, labels, lines)


def errors(rng, rows=1000):
    """Errors of about 0.7 about spreads of about 0.3, which are the truth."""
    labels, spreads = rng.integers(3, size=rows), rng.uniform(0.25, 0.45, (3, 2))
    sds = 0.6 * rng.lognormal(0, 0.4, (rows, 2))
    frame = blobs(rng, labels, np.hypot(spreads[labels], sds)).assign(da=sds[:, 0], db=sds[:, 1])
    return Simulated(frame, {"errors": {"a": "da", "b": "db"}}, labels, spreads)


def sample_weight(rng, rows=1000):
    """A survey that favours one cluster, and high values of b. The truth is the weights."""
    weights = np.array([0.5, 0.3, 0.2])
    labels = rng.choice(3, 30 * rows, p=weights)
    frame = blobs(rng, labels)
    chances = np.array([1.0, 1.0, 2.0])[labels] * np.where(frame["b"] > 0.5, 2.0, 1.0)
    taken = rng.choice(len(labels), rows, p=chances / chances.sum(), replace=False)
    frame = frame.assign(w=1000 / chances).iloc[taken].reset_index(drop=True)
    return Simulated(frame, {"sample_weight": "w"}, labels[taken], weights)


def known(rng, rows=600):
    """A tenth of the rows of two clusters are named. The truth is the weights."""
    weights = np.array([0.45, 0.35, 0.2])
    labels = rng.choice(3, rows, p=weights)
    names = np.where(rng.random(rows) < 0.1, np.array(["oak", "elm", None])[labels], None)
    return Simulated(blobs(rng, labels).assign(tree=names), {"known": "tree"}, labels, weights)


def true_clusters(fit, labels):
    """The true cluster of each of a fit's."""
    return pd.crosstab(np.asarray(fit.labels), labels).to_numpy().argmax(axis=1)
