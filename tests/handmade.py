"""Mixture fits whose draws are written down, so that every answer is known."""

import numpy as np
import xarray as xr
from scipy import stats

from thali.inference.results.mixture import MixtureFit
from thali.inference.results.mixture_reading import Reading
from thali.models.data.table import read_table
from thali.models.families.gaussian.covariance import Covariance
from thali.models.mixture.draws import MixtureDraws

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
    tails = np.full(sizes.shape, float(tails))
    return MixtureDraws(sizes, weights, means, factors, None, tails, structure, fixed)


def assemble(data, draws, counts=None, **options):
    loglik = np.random.default_rng(0).normal(size=draws.sizes.shape)
    sample_stats = xr.Dataset({"loglik": (("chain", "draw"), loglik)})
    table = read_table(data, counts)
    return MixtureFit.assemble(
        Reading(table, draws, {}, sample_stats, []), random_seed=0, **options
    )


def naive_terms(draws, row):
    """For each component: weight x density of the observed cells, and the row filled in."""
    seen, roots = ~np.isnan(row), draws.covariance.unpack(draws.factors, len(row))
    tails = np.repeat(draws.tails, draws.sizes.ravel())
    densities, fills = [], []
    for mean, covariance, df in zip(draws.means, roots @ roots.mT, tails, strict=True):
        block = covariance[seen][:, seen]
        density = stats.multivariate_t(mean[seen], block, df).pdf(row[seen]) if seen.any() else 1
        densities.append(density)
        fills.append(mean + covariance[:, seen] @ np.linalg.solve(block, (row - mean)[seen]))
    return draws.weights * densities, np.array(fills)
