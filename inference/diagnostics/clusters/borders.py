"""Signs of a real border between two groups of points, each read along one line."""

import numpy as np
from scipy import special

from .shapes import whiten

_WINDOWS = (0.125, 0.25, 0.5)  # widths, as shares of the distance between the groups' medians
_VALLEY_ERRORS = 3.0  # standard errors: the best of many windows reaches 2 by chance
_BELLS_APART = 1.4  # separation: the halves of one Gaussian have 1.3, and skewed pieces about 1
_BELLS_NATS = 2.0  # by which two bells must beat one flat or leaning hump
_GULF_SPREADS = 1.5  # times their sum; a tail's last few points are seldom both far and close
_TIGHT_REACH = 10.0  # radii of a tight group, within which other rows must be scarce
_TAIL = 30  # points, whose distances give the weight of a cluster's tail
MOST_STRAYS = 20  # points: more would have been each other's neighbours, and so apart already
_FAR_NATS = 7.0  # a gap that one tail in a thousand would have


def discriminant(points: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Each point's place on Fisher's line, as found without it: many columns part any two sets."""
    white, target = whiten(points), side - side.mean()
    leverage = np.minimum(np.vecdot(white, white) / len(white), 0.9)
    places = white @ (target @ white) / len(white)
    return places if white.shape[1] == 1 else (places - leverage * target) / (1 - leverage)


def log_radii(points: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The logarithm of each point's distance from the middle of one side."""
    offsets = points - np.median(points[side], axis=0)
    return np.log(np.vecdot(offsets, offsets) + 1e-300) / 2


def separation(places: np.ndarray, side: np.ndarray) -> float:
    """The distance between the sides' means over the sum of their spreads."""
    one, other = places[side], places[~side]
    return float(abs(one.mean() - other.mean()) / (one.std() + other.std() + 1e-300))


def has_gulf(places: np.ndarray, side: np.ndarray) -> bool:
    """Whether an empty stretch parts the sides, which is wide for their spreads."""
    one, other = places[side], places[~side]
    empty = max(one.min() - other.max(), other.min() - one.max())
    return bool(empty > _GULF_SPREADS * (one.std() + other.std()))


def has_valley(places: np.ndarray, side: np.ndarray, depth: float) -> bool:
    """Whether the density between the sides surely falls below `depth` times the lower peak."""
    low, high = np.sort([np.median(places[side]), np.median(places[~side])])
    centers = low + (high - low) * np.linspace(-0.5, 1.5, 65)
    halves, ordered = (high - low) * np.array(_WINDOWS)[:, None] / 2, np.sort(places)
    counts = ordered.searchsorted(centers + halves) - ordered.searchsorted(centers - halves)
    before, after = np.maximum.accumulate(counts, 1), np.maximum.accumulate(counts[:, ::-1], 1)
    peaks, counts = np.minimum(before, after[:, ::-1])[:, 16:49], counts[:, 16:49]
    errors = np.sqrt(depth**2 * peaks + counts + 0.5)
    return bool(np.any(depth * peaks - counts > _VALLEY_ERRORS * errors))


def are_two_bells(places: np.ndarray, side: np.ndarray) -> bool:
    """Whether two Gaussians, well apart, fit better than any Beta density with one mode.

    Such a pair need have no valley to speak of. A flat population is also cut into two Gaussians
    that are well apart, and is known by its sharp ends.
    """
    if separation(places, side) < _BELLS_APART:
        return False
    x = (places - places.min()) / np.ptp(places)
    shares = np.array([side, ~side], float)
    for _ in range(5):  # EM
        sizes = shares.sum(axis=1, keepdims=True) + 1e-9
        squares = (x - shares @ x[:, None] / sizes) ** 2
        variances = np.sum(shares * squares, axis=1, keepdims=True) / sizes + 1e-6
        terms = np.log(sizes / len(x)) - (np.log(2 * np.pi * variances) + squares / variances) / 2
        two = np.logaddexp(*terms)
        shares = np.exp(terms - two)
    margins = np.array([1 / len(x), 0.03, 0.15, 1.0])
    below, above = (each.reshape(-1, 1) for each in np.meshgrid(margins, margins))
    widths = 1 + below + above
    u = (x + below) / widths
    mean, variance = u.mean(axis=1, keepdims=True), u.var(axis=1, keepdims=True)
    a, b = np.maximum(np.array([mean, 1 - mean]) * (mean * (1 - mean) / variance - 1), 1)
    one = (a - 1) * np.log(u) + (b - 1) * np.log1p(-u) - special.betaln(a, b) - np.log(widths)
    return bool(two.sum() > one.sum(axis=1).max() + _BELLS_NATS)


def is_tight(points: np.ndarray, weights: np.ndarray, side: np.ndarray) -> bool:
    """Whether a side stands like a needle among the other's rows."""
    radii = log_radii(points, side)
    near = radii < np.median(radii[side]) + np.log(_TIGHT_REACH)
    return bool(weights[near & ~side].sum() < weights[side].sum() / 4)


def beyond_the_tail(points: np.ndarray, weights: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The points that lie past a gap which the tail of the `body` would hardly leave.

    In a tail of index α, the m farthest points are a factor r beyond the next with chance r^(-αm)
    (Rényi). α is Hill's estimate from the points before the gap, so a heavy tail needs a wide one.
    """
    radii = log_radii(points, body)
    order = np.argsort(-radii)
    ranks = weights[order].cumsum()[:-1] / weights[order][1:]
    spacings = -ranks * np.diff(radii[order])  # each is exponential, with mean 1/α
    result, span = np.zeros(len(radii), bool), min(_TAIL, len(radii) // 3)
    for outside in range(1, min(MOST_STRAYS, span) + 1):
        strays = order[:outside]
        surprise = spacings[outside - 1] / (spacings[outside : outside + span].mean() + 1e-300)
        if outside > 2:  # a tail would also scatter them
            reach = np.linalg.norm(points[strays] - points[strays].mean(axis=0), axis=1).max()
            huddle = (outside - 1) * (radii[strays[-1]] - np.log(reach + 1e-300))
            surprise += np.clip(huddle, 0, surprise)
        result[strays] |= surprise > _FAR_NATS + np.log(outside)
    return result
