"""Which directions of a subspace are features: those along which rows fall into two states."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ...chain import checkpoint
from ..search.proposals import independent, minority
from .subspace import Subspace

CLEAR_VALLEY = 3.0  # standard errors: as deep as the gap beside nine rows with none between
_ROW_STARTS = 12
_RANDOM_STARTS = 20_000  # over the number of rows: with few rows, EM has many more local modes
_STEPS = 16  # of EM, in the first half of which the two states share a variance
_PATIENCE = 2  # rounds in a row that may find nothing
_SAME_ROUND = 0.8  # the share of its gain that a direction must keep, after others are claimed
_AMPLE = 50  # rows a dimension, with which chance parts no rows and fewer need not be tried


def valley(estimates: np.ndarray) -> float:
    """By how many standard errors rows are fewer somewhere between 0 and 1 than near both.

    It compares counts in windows of one width, so no skewed or heavy-tailed shape has a valley.
    """
    below = np.searchsorted(np.sort(estimates), np.arange(-2, 11) / 8)  # each eighth, from −1/4
    depth = -math.inf
    for half in (1, 2):
        counts = below[2 + half :][:9] - below[2 - half :][:9]
        peak, gap = min(counts[0], counts[8]), counts[2 * half : 9 - 2 * half].min()
        depth = max(depth, (peak - gap) / math.sqrt(max(peak + gap, 1)))
    return depth


class TwoState(NamedTuple):
    """A feature's estimated strengths and its holders, both (N,), and its two states' spreads.

    `gain` is its log evidence against a normal score.
    """

    estimates: np.ndarray
    held: np.ndarray
    intensity: np.ndarray
    gain: float

    def turned(self, whether: Any) -> "TwoState":
        """Its complement, if `whether`."""
        other = TwoState(1 - self.estimates, ~self.held, self.intensity[::-1], self.gain)
        return other if whether else self


def claim_features(space: Subspace, most: int, rng: np.random.Generator) -> list[TwoState]:
    """Up to `most` features, taken greedily, and none a blend of the others."""
    rows, size = space.scores.shape
    found: list[TwoState] = []
    # Orthonormal directions in the space of the scores: those claimed, and then the rest.
    frame, idle, most = np.eye(size), 0, min(most, size)
    while len(found) < most and idle < _PATIENCE:
        claimed = len(found)
        directions, fits = _candidates(space, frame, claimed, rng)
        merits = np.array([each.gain for each in fits])
        while len(found) < most and fits:
            # Only the part of a direction that is new counts: this is the Jacobian.
            rest = frame[:, len(found) :]
            new = directions @ rest
            gains = merits + rows * np.log(np.maximum(np.linalg.norm(new, axis=1), 1e-9))
            best = gains.argmax()
            if gains[best] <= _SAME_ROUND * merits[best] * (len(found) > claimed):
                break
            rest = rest @ np.linalg.qr(new[best, :, None], mode="complete").Q
            order = np.linalg.eigh(rest[:, 1:].T * space.errors @ rest[:, 1:])[1]
            frame[:, len(found) :] = np.c_[rest[:, 0], rest[:, 1:] @ order]
            found.append(fits[best]._replace(gain=gains[best]))
        idle = (idle + 1) * (len(found) == claimed)
    return found


def _candidates(
    space: Subspace, frame: np.ndarray, claimed: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[TwoState]]:
    """Two-state directions that beat a normal.

    In many dimensions some direction parts any rows. So directions are sought among the leading 1,
    2, 4, … unclaimed ones, and pay for that many. What is found in few is tried again in more.
    """
    (rows, size), carried = space.scores.shape, np.empty((len(space.scores), 0), bool)
    widths = np.minimum(2 ** np.arange(math.ceil(math.log2(size - claimed)) + 1), size - claimed)
    directions, found = [], []
    for width in widths[(widths * _AMPLE > rows) | (widths == widths[-1])]:
        basis = frame[:, : claimed + width]
        starts = np.c_[_starts(space.scores @ basis[:, claimed:], rng), carried]
        along, fits = _fit(space.scores @ basis, basis.T * space.errors @ basis, starts)
        good = [i for i, x in enumerate(fits) if x.gain > 0 and valley(x.estimates) > CLEAR_VALLEY]
        directions.append(along[good] @ basis.T)
        found += [fits[i] for i in good]
        best = sorted(fits, key=lambda each: -each.gain)[: 2 * _ROW_STARTS]
        carried = np.transpose([each.held for each in best])
    return np.vstack(directions), found


def _starts(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, starts): guesses at holders, from independent components, single rows and chance."""
    rows, size = scores.shape
    if size == 1:
        return minority(scores[:, 0])[:, None]
    lengths = np.vecdot(scores, scores)
    chosen = rng.choice(rows, _ROW_STARTS, p=lengths / lengths.sum())
    along = np.c_[independent(scores, rng, 25), scores[:, :4], scores @ scores[chosen].T]
    blends = rng.standard_normal((min(_RANDOM_STARTS // rows, 20 * size), size))
    blends /= np.sqrt(1 + np.arange(size))  # towards the leading directions
    return np.column_stack([*map(minority, along.T), scores @ blends.T > 0])


def _fit(
    scores: np.ndarray, errors: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, list[TwoState]]:
    """EM from each start, for a unit direction along which rows are a mixture of two normals.

    No state is narrower than the `errors` (Q, Q) of the scores allow. A gain is that of the
    likelihood, less what Schwarz's criterion asks for the direction and the mixture.
    """
    (rows, size), chance = scores.shape, np.ascontiguousarray(starts.T, float)
    for step in range(_STEPS):
        checkpoint()
        both = np.stack([1 - chance, chance])
        sizes = both.sum(axis=2) + 1e-9
        directions = chance @ scores
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        along = directions @ scores.T
        means = np.vecdot(both, along) / sizes
        squares = (along - means[..., None]) ** 2
        spreads, floor = np.vecdot(both, squares), np.vecdot(directions @ errors, directions)
        if step < _STEPS // 2:
            spreads = spreads.sum(axis=0) / rows * sizes
        variances = np.maximum(spreads / sizes, floor + 1e-12)
        logs = np.log(sizes / rows / np.sqrt(variances))[..., None]
        logs = logs - squares * (0.5 / variances)[..., None]
        chance = expit(logs[1] - logs[0])
    gains = np.logaddexp(*logs).sum(axis=1) + (rows - (size + 2) * math.log(rows)) / 2
    gains[~directions.any(axis=1)] = -np.inf
    gaps = np.maximum(means[1] - means[0], 1e-9)
    own = np.sqrt(variances - floor) / gaps
    estimates = (along - means[0][:, None]) / gaps[:, None]
    fits = map(TwoState, estimates, chance > 0.5, own.T, gains)
    return directions, [each.turned(each.held.mean() > 0.5) for each in fits]
