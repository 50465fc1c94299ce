"""What comes before and after the blocks of an uncollapsed sweep, so that they are independent.

The prior couples rows through the column counts. To cut that link exactly, put the rows in a
random order and freeze each column up to and including its first holder. Given a frequency drawn
from its Beta conditional, the later cells are independent, and no column can empty.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.jit import helper
from ...numerics.simd import WIDTH
from ...numerics.streams import draw_key, uniform_at
from ..prior import ColumnPrior, draw_log_odds, stick_log_odds
from ..state import STIFF, FeatureState, nonzero

SAMPLE, CLIMB, HOLD = range(3)
BLOCK = 2048  # rows that share one record of changes, whatever the number of threads
_LIKE = 0.5  # the cosine above which two features' cells are also flipped together


class Plan(NamedTuple):
    """What all blocks of a sweep share, for the K occupied slots.

    A feature's *score* in a row is its log odds, plus its loadings times the row's residual over
    the noise variance. A flip of sign s then changes the log posterior by s·score − cost.

    Attributes
    ----------
    features : (K, 4)
        Each one's slot; the first row and the length of its frozen stretch, which wraps around;
        and the feature to flip together with it, or −1.
    weights : (D + K + 3, K padded to whole lanes)
        The scores are a row's cells, its K bits and a 1, times the first D + K + 1 rows of this:
        features lie along the lanes, so Z and X are read as they are stored. The last two
        rows are the log odds and the costs.
    changes : (blocks, K + 2, K + 1 + D)
        What each block adds to [ZᵀZ, ZᵀX], with the offset after the features and ZᵀZ still to
        be added to its transpose. The last row ends with what it adds to the sums of squares.
    mode : int
        SAMPLE; CLIMB, which takes only the flips that gain, for the search; or HOLD, which takes
        none and only redraws the gaps.
    """

    features: np.ndarray
    weights: np.ndarray
    changes: np.ndarray
    key: int
    mode: int


SLOT, FIRST, LENGTH, PARTNER = range(4)


@helper
def plan_sweep(
    state: FeatureState, prior: ColumnPrior, pairs: bool, mode: int, rng: np.random.Generator
) -> Plan:
    z, loadings, noise = state.z, state.loadings, state.noise
    (rows, capacity), columns = z.shape, len(noise)
    slots = nonzero(state.counts, capacity)
    size = len(slots)
    features = np.zeros((size, 4), np.int64)
    weights = np.zeros((columns + size + 3, -(-size // WIDTH) * WIDTH))
    weighted = np.empty(columns)
    for i in range(size, weights.shape[1]):
        weights[-1, i] = 1e9
    # A climb takes no random numbers, so its length, which rounding can sway, leaves no trace.
    key = 0 if mode == CLIMB else draw_key(rng)
    start, backwards = int(uniform_at(key, -1) * rows), uniform_at(key, -2) < 0.5
    for i, k in enumerate(slots):
        features[i, SLOT], m = k, state.counts[k]
        if mode != SAMPLE:
            log_odds = math.log(m / (rows - m + prior.b))
        elif prior.keeps_frequencies:
            log_odds = stick_log_odds(prior.log_frequency[k])
        else:
            log_odds = draw_log_odds(prior, m, rng)
        if mode == SAMPLE:
            n, length = start, 1
            while length < rows and not z[n, k]:
                n += -1 if backwards else 1
                n += rows * ((n < 0) - (n == rows))
                length += 1
            features[i, FIRST], features[i, LENGTH] = n if backwards else start, length
        for d in range(columns):
            weights[d, i] = weighted[d] = loadings[k, d] / noise[d] ** 2
        for j in range(size + 1):
            other, overlap = slots[j] if j < size else capacity, 0.0
            for d in range(columns):
                overlap += weighted[d] * loadings[other, d]
            weights[columns + j, i] = -overlap
        weights[-3, i] += log_odds
        weights[-2, i], weights[-1, i] = log_odds, -0.5 * weights[columns + i, i]

    # The sweep leaves the loadings alone, so they may choose the pairs.
    for i in range(size):
        features[i, PARTNER], best = -1, 0.0
        for j in range(size * pairs):
            cosine = abs(weights[columns + j, i]) / math.sqrt(4 * weights[-1, i] * weights[-1, j])
            free = j > i or (j < i and features[j, PARTNER] != i)
            if free and cosine > _LIKE and max(weights[-1, i], weights[-1, j]) < STIFF:
                merit = cosine * (1 + uniform_at(key, -3 - i * size - j))
                if merit > best:
                    features[i, PARTNER], best = j, merit
    changes = np.zeros((-(-rows // BLOCK), size + 2, size + 1 + columns))
    return Plan(features, weights, changes, key, mode)


@helper
def apply_changes(state: FeatureState, plan: Plan) -> None:
    """Add the blocks' changes to the sums, in order."""
    features, changes, gram = plan.features, plan.changes, state.gram
    size, offset = len(features), state.z.shape[1]
    for block in range(len(changes)):
        for i in range(size + 1):
            k = features[i, SLOT] if i < size else offset
            for j in range(size + 1):
                other = features[j, SLOT] if j < size else offset
                gram[k, other] += changes[block, i, j] + changes[block, j, i]
            for d in range(len(state.squares)):
                state.cross[k, d] += changes[block, i, size + 1 + d]
        for d in range(len(state.squares)):
            state.squares[d] += changes[block, size + 1, size + 1 + d]
    for k in features[:, SLOT]:
        state.counts[k] = int(gram[k, k])
