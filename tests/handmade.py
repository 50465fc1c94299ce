"""Mixture fits whose draws are written down, so that every answer is known."""

import numpy as np
from scipy import stats

from thali.inference.draws import Draws
from thali.inference.results.mixture import MixtureFit
from thali.inference.results.mixture_groups import make_groups
from thali.models.data.reading import read_table
from thali.models.families.gaussian.covariance import Covariance
from thali.models.families.gaussian.family import Gaussian
from thali.models.families.gaussian.student_t import StudentT

WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[0.0, 0, 0], [9, 2, -3], [-2, 10, 4]])
ROOTS = np.array([[[1, 0, 0], [0.6, 0.8, 0], [-0.5, 0.3, 0.7]]]) * [[[1.0]], [[0.7]], [[1.3]]]


def sample_rows(rng, n):
    labels = rng.choice(3, n, p=WEIGHTS)
    return MEANS[labels] + np.matvec(ROOTS[labels], rng.normal(size=(n, 3))), labels


def wobble(rng, size=0.05):
    """One draw near the truth: weights, means and covariance factors."""
    means = MEANS + rng.normal(0, size, MEANS.shape)
    return rng.dirichlet(WEIGHTS / size**2), means, ROOTS * rng.lognormal(0, size, (3, 1, 1))


def pack(mixtures, rng, chains=4, covariance="full", tails=np.inf, fixed=True):
    """Draws from a list of (weights, means, factors), each with its components shuffled."""
    structure = Covariance(covariance)
    orders = [rng.permutation(len(weights)) for weights, _, _ in mixtures]
    weights, means, roots = (
        np.concatenate([part[order] for part, order in zip(parts, orders, strict=True)])
        for parts in zip(*mixtures, strict=True)
    )
    sizes = np.array([len(order) for order in orders]).reshape(chains, -1)
    if structure.shared:
        roots = np.repeat(roots[np.cumsum(sizes) - 1], sizes.ravel(), axis=0)
    factors = structure.pack(roots, means.shape[1])
    parts, kind = {"weights": weights, "means": means, "factors": factors}, Gaussian
    if np.isfinite(tails):
        parts["tails"], kind = np.full(len(weights), float(tails)), StudentT
    whole = {"loglik": np.random.default_rng(0).normal(size=sizes.shape)}
    family = kind(columns=tuple(range(means.shape[1])), covariance=covariance)
    return [family], Draws(sizes, parts, whole), fixed


def assemble(data, packed, counts=None):
    table = read_table(data, counts)
    return MixtureFit.from_groups(table, make_groups(table, *packed, "vi", 0))


def roots_of(fit):
    return fit.families[0].covariance.unpack(fit.draws.parts["factors"], len(fit.table.columns))


def naive_terms(fit, row):
    """For each component: weight x density of the observed cells, and the row filled in."""
    seen, roots, parts = ~np.isnan(row), roots_of(fit), fit.draws.parts
    tails = parts.get("tails", np.full(len(roots), np.inf))
    densities, fills = [], []
    for mean, covariance, df in zip(parts["means"], roots @ roots.mT, tails, strict=True):
        block = covariance[seen][:, seen]
        density = stats.multivariate_t(mean[seen], block, df).pdf(row[seen]) if seen.any() else 1
        densities.append(density)
        fills.append(mean + covariance[:, seen] @ np.linalg.solve(block, (row - mean)[seen]))
    return parts["weights"] * densities, np.array(fills)
