"""Features that go with the predictors, which a search of the regression's residuals would miss.

A regression takes in the part of such a feature that it can predict. What is left has no two clear
states, and passes for a factor. So states are sought among the residuals and predictors together.
"""

import numpy as np

from ..flexible.subspace import Subspace, find_subspace, tame
from ..flexible.two_state import claim_features

_MOST_DIRECTIONS = 64
_LEAST_NOISE = 0.02  # as a share of a column's variance
_ERROR = 1e-3  # the variance that a predictor of variance 1 is taken to be measured with
_NEW = 0.3  # the share of a feature's variance that what is known must leave


def hidden_features(
    x: np.ndarray, design: np.ndarray, known: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(N, found): the holders of features that are neither predictors nor among those `known`."""
    x, explained = tame(x), np.c_[np.ones(len(x)), design]
    x -= explained @ np.linalg.lstsq(explained, x)[0]
    most = max(min(_MOST_DIRECTIONS, len(x) // 2, x.shape[1] - 1), 0)
    space, found = find_subspace(x, (0, most), False, _LEAST_NOISE, rng), np.empty((len(x), 0))
    if not space.scores.size:
        return found
    axes, lengths, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    axes = axes[:, lengths > 1e-9 * lengths[0]] * len(x) ** 0.5
    errors = np.r_[space.errors, np.full(axes.shape[1], _ERROR)]
    both = Subspace(np.c_[space.scores, axes], errors, space.noise)
    for feature in claim_features(both, len(errors), rng):
        others, held = np.c_[explained, known, found], feature.held.astype(float)
        if np.var(held - others @ np.linalg.lstsq(others, held)[0]) > _NEW * held.var():
            found = np.c_[found, held]
    return found


def slopes_beside(x: np.ndarray, design: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(P, D): the least-squares coefficients of the design, beside the features."""
    units = np.maximum(design.std(axis=0), 1e-300)
    terms = np.c_[design / units, features]
    return np.linalg.lstsq(terms - terms.mean(axis=0), tame(x))[0][: len(units)] / units[:, None]
