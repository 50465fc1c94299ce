"""Moves of scores and loadings together, which leave their product alone.

Where the noise is small, each pins the other, and drawing them in turn crawls. These moves go along
the ridge, by Liu & Sabatti's Gibbs sampling over a group, and only the priors decide.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics import triangular as tri
from ...numerics.jit import helper, kernel, lean
from ...numerics.streams import Stream, accept


class Product(NamedTuple):
    """Q scores and their loadings, followed by a row of ones and the offset if there is one.

    Attributes
    ----------
    scores, loadings : (Q or Q + 1, N) and (Q or Q + 1, D)
    coupling, by_column : (Q, Q) and (D,)
        The prior precision of column d's loadings is `coupling` times `by_column[d]`.
    offset_precision : (D,)
    """

    scores: np.ndarray
    loadings: np.ndarray
    coupling: np.ndarray
    by_column: np.ndarray
    offset_precision: np.ndarray


@kernel
def shear_factor(product: Product, j: int, weights: np.ndarray, stream: Stream) -> None:
    """Factor j gains c times each other score in turn, whose loadings lose c times its own.

    That has no Jacobian, and c is normal. Then the factor is stretched.
    """
    scores, loadings, rng = product.scores, product.loadings, stream.rng
    (size, rows), columns, overlaps = scores.shape, loadings.shape[1], _overlaps(product, j)
    for i in range(size):
        if i == j:
            continue
        curve = slope = 0.0
        for n in range(rows):
            weighted = weights[n] * scores[i, n]
            curve += weighted * scores[i, n]
            slope -= weighted * scores[j, n]
        if i < len(overlaps):
            curve += product.coupling[i, i] * overlaps[j]
            slope += tri.dot(product.coupling[i], overlaps, len(overlaps))
        else:
            for d in range(columns):
                weighted = product.offset_precision[d] * loadings[j, d]
                curve += weighted * loadings[j, d]
                slope += weighted * loadings[i, d]
        c = slope / curve + rng.standard_normal() / math.sqrt(curve)
        tri.add_to(scores[j], scores[i], c, rows)
        tri.add_to(loadings[i], loadings[j], -c, columns)
        if i < len(overlaps):
            overlaps[i] -= c * overlaps[j]
    _stretch(product, j, overlaps, 0.0, weights, rng)


@kernel
def stretch_feature(product: Product, j: int, precisions: np.ndarray, stream: Stream) -> None:
    """`precisions` are those of the holders' strengths, and zero in the other rows."""
    _stretch(product, j, _overlaps(product, j), 1.0, precisions, stream.rng)


@helper
def _overlaps(product: Product, j: int) -> np.ndarray:
    """The products of score j's loadings with each score's, weighted `by_column`."""
    overlaps, loadings = np.empty(len(product.coupling)), product.loadings
    for i in range(len(overlaps)):
        total = 0.0
        for d in range(loadings.shape[1]):
            total += loadings[i, d] * product.by_column[d] * loadings[j, d]
        overlaps[i] = total
    return overlaps


@lean
def _stretch(
    product: Product,
    j: int,
    overlaps: np.ndarray,
    center: float,
    precisions: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Multiply score j by t, and divide its loadings, by Metropolis steps of log t.

    With F scores that are free, about `center`, the Jacobian is t^(F − D).
    """
    scores, loadings = product.scores[j], product.loadings[j]
    squares = cross = curve = free = 0.0
    for n in range(len(scores)):
        squares += precisions[n] * scores[n] ** 2
        cross += precisions[n] * scores[n] * center
        curve += precisions[n] * center
        free += precisions[n] > 0
    own = product.coupling[j, j] * overlaps[j]
    shared = tri.dot(product.coupling[j], overlaps, len(overlaps)) - own
    step, at, score = 2 / math.sqrt(curve + 2 * (free + len(loadings))), 0.0, 0.0
    for _ in range(4):
        new = at + step * rng.standard_normal()
        after = (free - len(loadings)) * new + cross * math.expm1(new) - shared * math.expm1(-new)
        after -= 0.5 * (squares * math.expm1(2 * new) + own * math.expm1(-2 * new))
        if accept(rng, after - score):
            at, score = new, after
    t = math.exp(at)
    for n in range(len(scores)):
        scores[n] *= t
    for d in range(len(loadings)):
        loadings[d] /= t
