"""Posteriors of tiny mixtures by brute force, written from the definitions."""

import itertools
from functools import cache

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp


def partitions(size):
    """Every partition, as labels in order of first appearance."""
    found = [(0,)]
    for _ in range(size - 1):
        found = [(*labels, k) for labels in found for k in range(max(labels) + 2)]
    return found


def canonical(labels):
    names = {}
    return tuple(names.setdefault(label, len(names)) for label in labels)


def finite_prior(concentration, probabilities):
    """The law of a partition when labels are drawn from Dirichlet weights on k ~ probabilities."""

    def log_probability(sizes):
        total = 0.0
        for k, p in enumerate(probabilities, 1):
            labellings = np.prod(k - np.arange(len(sizes)))
            of_one = gammaln(k * concentration) - gammaln(k * concentration + sizes.sum())
            of_one += np.sum(gammaln(sizes + concentration) - gammaln(concentration))
            total += p * labellings * np.exp(of_one)
        return np.log(total) if total else -np.inf

    return log_probability


def restaurant_prior(concentration, discount):
    """The law of a partition by the Chinese restaurant process, seating one table at a time."""

    def log_probability(sizes):
        chances, seated = [], 0
        for table, size in enumerate(sizes):
            for here in range(size):
                weight = here - discount if here else concentration + table * discount
                chances.append(weight / (concentration + seated))
                seated += 1
        return np.log(chances).sum()

    return log_probability


def conjugate_evidence(x, precision, dof, scale):
    """log p(rows) under the normal-inverse-Wishart prior, as a product of Student-t predictives."""

    @cache
    def evidence(rows):
        total, columns = 0.0, x.shape[1]
        mean, matrix, kappa, nu = np.zeros(columns), dof * scale, precision, dof
        for row in x[list(rows)]:
            df = nu - columns + 1
            total += stats.multivariate_t(mean, matrix * (1 + 1 / kappa) / df, df).logpdf(row)
            matrix = matrix + np.outer(row - mean, row - mean) * kappa / (kappa + 1)
            mean, kappa, nu = (kappa * mean + row) / (kappa + 1), kappa + 1, nu + 1
        return total

    return evidence


def log_joint(size, prior, evidence):
    """log p(partition, rows) for every partition."""
    result = {}
    for labels in partitions(size):
        clusters = [tuple(np.flatnonzero(np.equal(labels, k))) for k in range(max(labels) + 1)]
        result[labels] = prior(np.bincount(labels)) + sum(map(evidence, clusters))
    return result


def normalized(log_values):
    total = logsumexp(list(log_values.values()))
    return {key: np.exp(value - total) for key, value in log_values.items()}


def grouped(probabilities, key):
    """The law of a function of the state."""
    ordered = sorted(probabilities, key=key)
    return {k: sum(probabilities[s] for s in group) for k, group in itertools.groupby(ordered, key)}
