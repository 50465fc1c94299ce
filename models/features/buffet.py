"""The Indian buffet process on plain arrays: draws, probabilities, and the cost of truncating it.

A feature matrix Z is binary, with a row for each customer and a column for each dish. Besides the
mass α, the process has a `concentration` c and a `discount` σ (Teh & Görür 2009). The defaults,
c = 1 and σ = 0, give the process of Griffiths & Ghahramani (2005), and σ = 0 alone its
two-parameter form.
"""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import gammaln, poch

from .. import gaussian
from ..options import one_of, whole_number

__all__ = [
    "draw",
    "expected_features",
    "features_needed",
    "left_ordered",
    "log_class_probability",
    "log_marginal_likelihood",
    "log_process_probability",
    "truncation_error",
]


def draw(
    rows: int,
    alpha: float,
    concentration: float = 1.0,
    discount: float = 0.0,
    random_seed: Any = None,
) -> np.ndarray:
    """A feature matrix by the restaurant construction, its columns in order of first use.

    Customer n takes each old dish with probability (m − σ)/(n − 1 + c), where m customers have
    taken it, and then a Poisson number of new ones: α/n on average in the default process.

    Examples
    --------
    >>> draw(3, alpha=2, random_seed=1).shape[0]
    3
    """
    rng = np.random.default_rng(random_seed)
    new = rng.poisson(new_dish_rates(rows, alpha, concentration, discount))
    return serve(rng, new, concentration, discount)


def serve(
    rng: np.random.Generator, new: np.ndarray, concentration: float, discount: float
) -> np.ndarray:
    """Fill in a feature matrix, given how many new dishes each customer takes."""
    z = np.zeros((len(new), new.sum()), np.int8)
    popularity = np.zeros(z.shape[1])
    old = 0
    for before, count in enumerate(new):
        z[before, :old] = rng.random(old) * (before + concentration) < popularity[:old] - discount
        z[before, old : old + count] = 1
        popularity += z[before]
        old += count
    return z


def new_dish_rates(rows: int, alpha: float, concentration: float, discount: float) -> np.ndarray:
    """The mean number of new dishes of each customer."""
    if not (alpha > 0 and 0 <= discount < 1 and concentration > -discount):
        raise ValueError(
            "The process needs alpha > 0, 0 <= discount < 1 and concentration > -discount, and "
            f"has alpha={alpha}, discount={discount} and concentration={concentration}."
        )
    return alpha * new_dish_rate(np.arange(whole_number("rows", rows)), concentration, discount)


def new_dish_rate(before: Any, c: float, discount: float) -> Any:
    """That of a customer who comes after `before` others, when α is 1."""
    return poch(c + discount, 1 - discount) / poch(before + c + discount, 1 - discount)


def expected_features(
    rows: int, alpha: float, concentration: float = 1.0, discount: float = 0.0
) -> float:
    """The mean of the number of features, which is Poisson. By default it is α·H_N.

    Examples
    --------
    >>> expected_features(2, alpha=3)
    4.5
    """
    return float(new_dish_rates(rows, alpha, concentration, discount).sum())


def left_ordered(z: ArrayLike) -> np.ndarray:
    """Drop empty columns, and sort the rest as binary numbers whose top digit is the first row.

    Examples
    --------
    >>> left_ordered([[0, 0, 1], [1, 0, 1]])
    array([[1, 0],
           [1, 1]], dtype=int8)
    """
    z = _occupied(z)
    return z[:, np.lexsort(~np.packbits(z, axis=0)[::-1])]


def log_class_probability(
    z: ArrayLike, alpha: float, concentration: float = 1.0, discount: float = 0.0
) -> float:
    """The log probability of the class of matrices that have the left-ordered form of `z`.

    Examples
    --------
    >>> round(log_class_probability([[1, 1], [0, 1]], alpha=1), 4)
    -2.8863
    """
    z = _occupied(z)
    repeats = np.unique(z, axis=1, return_counts=True)[1]
    return _log_columns(z, alpha, concentration, discount) - float(gammaln(repeats + 1).sum())


def log_process_probability(
    z: ArrayLike, alpha: float, concentration: float = 1.0, discount: float = 0.0
) -> float:
    """The log probability that `draw` returns exactly `z`, empty columns apart.

    It is −∞ unless the columns are in order of first use.

    Examples
    --------
    >>> round(log_process_probability([[1, 1], [0, 1]], alpha=1), 4)
    -3.5794
    """
    z = _occupied(z)
    first = z.argmax(axis=0)
    if (np.diff(first) < 0).any():
        return -math.inf
    orders = gammaln(np.bincount(first) + 1).sum()
    return _log_columns(z, alpha, concentration, discount) - float(orders)


def log_marginal_likelihood(
    x: ArrayLike, z: ArrayLike, noise_sd: ArrayLike, loading_sd: ArrayLike
) -> float:
    """log p(X | Z) for X = ZA + noise, with the loadings A integrated out.

    Each column of X is N(0, σ_A² ZZᵀ + σ_X² I), and only K x K matrices are formed. Either
    standard deviation may differ by column, and cells that are NaN are left out.

    Examples
    --------
    >>> round(log_marginal_likelihood([[1.0], [2.0]], [[1], [1]], noise_sd=1, loading_sd=1), 4)
    -3.3872
    """
    z = _occupied(z).astype(float)
    x = np.asarray(x, float)
    if x.ndim != 2 or len(x) != len(z):
        raise ValueError(f"x must be a matrix with the {len(z)} rows of z, but is {x.shape}.")
    noise, spread = (np.broadcast_to(sd, x.shape[1]).astype(float) for sd in (noise_sd, loading_sd))
    if not ((noise > 0) & (spread > 0)).all():
        raise ValueError("noise_sd and loading_sd must be positive.")
    seen = ~np.isnan(x)
    white = np.where(seen, x / noise, 0.0)
    total = -0.5 * (seen.sum(axis=0) @ np.log(2 * np.pi * noise**2) + np.sum(white**2))
    if z.size:
        whole = z.T @ z
        grams = np.array([whole - z[gaps].T @ z[gaps] for gaps in ~seen.T])
        ratio = spread / noise
        inner = np.eye(z.shape[1]) + ratio[:, None, None] ** 2 * grams
        explained = gaussian.quadratic_form(ratio[:, None] * (white.T @ z), inner)
        total += 0.5 * np.sum(explained - gaussian.log_determinant(inner))
    return float(total)


def truncation_error(rows: int, alpha: float, features: int, prior: str) -> float:
    """How far a finite prior is from the process: a bound on their total variation distance.

    No event about the left-ordered form differs in prior probability by more than this.

    Parameters
    ----------
    prior : {"stick-breaking", "beta-bernoulli"}
        For the first, the bound is the chance that some row holds a feature that was cut off,
        and falls geometrically. For the second it comes from the Hellinger distance, and falls
        as 1/`features`.

    Examples
    --------
    >>> round(truncation_error(100, alpha=2, features=30, prior="stick-breaking"), 4)
    0.001
    """
    bounds = {"stick-breaking": _chance_of_lost_feature, "beta-bernoulli": _hellinger_bound}
    bound = bounds[one_of("prior", prior, bounds)]
    error = bound(new_dish_rates(rows, alpha, 1, 0), whole_number("features", features))
    return float(np.clip(error, 0, 1))


def features_needed(rows: int, alpha: float, error: float, prior: str) -> int:
    """The fewest features for which `truncation_error` is at most `error`.

    Examples
    --------
    >>> features_needed(100, alpha=2, error=0.01, prior="stick-breaking")
    25
    """
    if not 1e-5 <= error < 1:
        raise ValueError(f"error must be at least 1e-5 and less than 1, but is {error!r}.")
    few, enough = 0, 1
    while truncation_error(rows, alpha, enough, prior) > error:
        few, enough = enough, 2 * enough
    while enough - few > 1:
        middle = (few + enough) // 2
        too_few = truncation_error(rows, alpha, middle, prior) > error
        few, enough = (middle, enough) if too_few else (few, middle)
    return enough


def _chance_of_lost_feature(rates: np.ndarray, features: int) -> float:
    """Below the last stick e⁻ᵗ, features in use are Poisson with mean α∫ₜ 1 − (1 − e⁻ˢ)ᴺ ds."""
    rows, alpha = len(rates), rates[0]
    depth = np.linspace(0, math.log(rows) + 30, 20_001)[1:]
    used = -np.expm1(rows * np.log1p(-np.exp(-depth)))
    lost = -alpha * scipy.integrate.cumulative_trapezoid(used[::-1], depth[::-1], initial=0)[::-1]
    chance = np.diff(scipy.stats.gamma.cdf(depth, features, scale=1 / alpha), prepend=0)
    return chance @ -np.expm1(-lost)


def _hellinger_bound(rates: np.ndarray, features: int) -> float:
    """Under both priors, the columns' sums are independent given their number."""
    rows, mean = len(rates), rates.sum()
    shape = rates[0] / features
    m = np.arange(1, rows + 1)
    finite = np.cumprod(np.r_[1.0, (m[:-1] + shape) / m[1:]])
    overlap = np.sqrt(finite / m).sum() / np.sqrt(finite.sum() * np.sum(1 / m))
    occupied = -np.expm1(-np.log1p(shape / m).sum())
    k = np.arange(min(features, int(mean + 40 * math.sqrt(mean) + 40)) + 1)
    both = scipy.stats.binom.pmf(k, features, occupied) * scipy.stats.poisson.pmf(k, mean)
    return math.sqrt(max(1 - (np.sqrt(both) @ overlap**k) ** 2, 0))


def _log_columns(z: np.ndarray, alpha: float, c: float, discount: float) -> float:
    """The factor that all the probabilities share: exp(−E[K₊]) times a weight for each column."""
    rows, m = len(z), z.sum(axis=0)
    mean = expected_features(rows, alpha, c, discount)
    constant = gammaln(1 + c) - gammaln(1 - discount) - gammaln(c + discount) - gammaln(rows + c)
    weights = math.log(alpha) + constant + gammaln(m - discount) + gammaln(rows - m + c + discount)
    return float(weights.sum() - mean)


def _occupied(z: ArrayLike) -> np.ndarray:
    z = np.asarray(z)
    if z.ndim != 2 or not len(z) or not np.isin(z, (0, 1)).all():
        raise ValueError("z must be a matrix of zeros and ones, with at least one row.")
    return z[:, z.any(axis=0)].astype(np.int8)
