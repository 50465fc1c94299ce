"""Whether two groups of points are the parts of one shape.

A single population is a Gaussian that has been warped. Each function here undoes one kind of warp,
without looking at the groups. If two Gaussians then fit no better than one, the groups were only
the mixture's way of building that shape. Normal scores also erase valleys, which `borders` finds.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, special

_ROWS_A_DIMENSION = 5  # the fewest from which a covariance says anything
_ROTATIONS = 20  # iterations of FastICA
_CURVE_TERMS = 4  # a cubic
_CURVE_STEPS = 100


def straight_shapes(points: np.ndarray) -> Iterator[np.ndarray]:
    """The points made Gaussian, if they are one population of each kind in turn."""
    scores = normal_scores(points)
    yield scores  # columns of any skew, with a Gaussian copula
    if points.shape[1] > 1:
        yield _normal_radii(whiten(scores))  # or with a heavy-tailed copula
        white = whiten(points)
        yield normal_scores(_sources(white, _peaked))  # a linear mix of flat or heavy sources
        yield normal_scores(_sources(white, _skewed))  # or of skewed ones
        yield _normal_radii(white)  # elliptical, with any tails


def straightened(points: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The length along a principal curve (Hastie & Stuetzle), and then the offsets from it.

    The curve starts as the line from one side's mean to the other's.
    """
    points = points - points.mean(axis=0)
    along = points @ (points[side].mean(axis=0) - points[~side].mean(axis=0))
    grid = np.vander(np.linspace(-1.1, 1.1, _CURVE_STEPS), _CURVE_TERMS)
    for _ in range(4):
        terms = np.vander(_by_rank(along, np.linspace(-1, 1, len(along))), _CURVE_TERMS)
        curve = grid @ np.linalg.solve(terms.T @ terms, terms.T @ points)
        nearest = np.argmin(np.vecdot(curve, curve) - 2 * points @ curve.T, axis=1)
        tangents = np.gradient(curve, axis=0)
        steps = np.linalg.norm(tangents, axis=1) + 1e-300
        tangents /= steps[:, None]
        offsets = points - curve[nearest]
        beyond = np.vecdot(offsets, tangents[nearest])
        along = steps.cumsum()[nearest] + beyond
    offsets -= beyond[:, None] * tangents[nearest]
    # A reflection carries each offset to the plane that crosses the curve at its middle.
    middle = tangents[_CURVE_STEPS // 2]
    mirrors = (tangents + middle)[nearest]
    offsets -= (
        2 * mirrors * (np.vecdot(offsets, mirrors) / (np.vecdot(mirrors, mirrors) + 1e-12))[:, None]
    )
    return np.c_[along, offsets @ linalg.null_space(middle[None])]


def gain(points: np.ndarray, levels: np.ndarray, groups: np.ndarray) -> float:
    """The nats a point by which a Gaussian for each group predicts better than one for all.

    Each point is left out of its own prediction. `levels` are independent within a group.
    """
    white = whiten(points)
    each = [_left_out(white, levels, groups == group) for group in np.unique(groups)]
    whole = _left_out(white, levels, np.ones(len(groups), bool))
    return float(np.mean(np.logaddexp.reduce(each) - whole))


def normal_scores(points: np.ndarray) -> np.ndarray:
    """Each column, with its values replaced by the normal quantiles of their ranks."""
    return _by_rank(points, _normal_quantiles(len(points))[:, None])


def whiten(points: np.ndarray) -> np.ndarray:
    """Principal components of unit variance, as many as the points can support."""
    if not points.shape[1]:
        return points
    points = points - points.mean(axis=0)
    points = points / (points.std(axis=0) + 1e-300) if len(points) > 5 * points.shape[1] else points
    variances, directions = np.linalg.eigh(points.T @ points / len(points))
    kept = min(np.sum(variances > 1e-14 * variances[-1]), len(points) // _ROWS_A_DIMENSION)
    kept = max(kept, 1)
    return points @ (directions[:, -kept:] / np.sqrt(variances[-kept:] + 1e-300))


def _normal_quantiles(count: int) -> np.ndarray:
    return special.ndtri((np.arange(count) + 0.5) / count)


def _by_rank(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    result = np.empty(values.shape)
    np.put_along_axis(result, np.argsort(values, axis=0), ascending, axis=0)
    return result


def _normal_radii(white: np.ndarray) -> np.ndarray:
    """Move each point along its ray, from a robust centre, to the radius due to its rank."""
    count, columns = white.shape
    white = white - np.median(white, axis=0)
    for _ in range(4):  # EM for a Student-t with three degrees of freedom
        squares = np.vecdot(white, white) + 1e-12
        weights = 1 / (3 * np.median(squares) / columns + squares)
        white = white - weights @ white / weights.sum()
        variances, directions = np.linalg.eigh((white.T * weights) @ white / weights.sum())
        white = white @ (directions / np.sqrt(variances + 1e-12 * variances[-1] + 1e-300))
    radii, spread = np.linalg.norm(white, axis=1) + 1e-12, 2 / (9 * columns)
    cubes = np.maximum(
        1 - spread + np.sqrt(spread) * _normal_quantiles(count), 0
    )  # Wilson-Hilferty
    return white * (_by_rank(radii, cubes**1.5) / radii)[:, None]


type Contrast = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _sources(white: np.ndarray, contrast: Contrast) -> np.ndarray:
    """FastICA (Hyvärinen). `contrast` gives the first two derivatives of its function."""
    rotation = np.eye(white.shape[1])
    for _ in range(_ROTATIONS):
        slopes, bends = contrast(white @ rotation)
        left, _, right = np.linalg.svd(
            white.T @ slopes / len(white) - rotation * bends.mean(axis=0)
        )
        rotation = left @ right
    return white @ rotation


def _peaked(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slopes = np.tanh(sources)
    return slopes, 1 - slopes**2


def _skewed(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slopes = np.sqrt(1 + sources**2)
    return slopes, sources / slopes


def _left_out(white: np.ndarray, levels: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Each point's log density under one side, times that side's share, up to a constant.

    A member is removed from the side's statistics by Sherman and Morrison's formula.
    """
    (count, columns), size = white.shape, side.sum()
    others, prior = size - side, columns + 2
    result = np.log((others + 0.01) / count)
    if columns:
        offsets = white - white[side].mean(axis=0)
        own = offsets[side]
        scatter = own.T @ own + prior * min(1, np.mean(own**2) + 0.01) * np.eye(columns)
        root = np.linalg.cholesky(scatter)
        squares = np.sum((offsets @ np.linalg.inv(root).T) ** 2, axis=1)
        stretch = np.where(side, size / max(size - 1, 1), 1.0)
        left = np.where(side, np.maximum(1 - stretch * squares, 1e-9), 1.0)
        result += (columns * np.log(others + prior) - np.log(left)) / 2 - np.log(
            np.diag(root)
        ).sum()
        result -= (others + prior) * stretch**2 * squares / left / 2
    for codes in levels.T:
        shares = np.bincount(codes) / count
        seen = np.bincount(codes[side], minlength=len(shares))
        result += np.log((seen[codes] - side + shares[codes]) / (others + 1))
    return result
