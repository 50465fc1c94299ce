"""Matching features across draws and chains, from any sampler's loadings and frequencies.

A feature's slot means nothing. With an offset, nor does its orientation: complementing its rows,
negating its loadings and adding them to the offset leaves the fit as it was.
"""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

_LIKE = 0.6  # the least similarity of a match: a cosine, for features of equal size
_SAMPLED = 24  # draws of each chain from which the reference is made
_CHUNK = 2_000_000


class FeatureAlignment(NamedTuple):
    """Where each of K features is in each draw.

    Attributes
    ----------
    slots : ndarray (chain, draw, K)
        The feature's slot, or −1 in a draw that lacks it.
    flipped : ndarray (chain, draw, K)
        Whether the draw holds its complement.
    """

    slots: np.ndarray
    flipped: np.ndarray

    @property
    def presence(self) -> np.ndarray:
        """(chain, K): the share of each chain's draws that hold each feature."""
        return np.mean(self.slots >= 0, axis=1)

    def loadings(self, loadings: ArrayLike) -> np.ndarray:
        """Align loadings (chain, draw, slot, column). A feature that a draw lacks gets zeros."""
        chain, draw, _ = np.ogrid[tuple(map(slice, self.slots.shape))]
        aligned = np.asarray(loadings, float)[chain, draw, self.slots]
        aligned *= np.where(self.slots < 0, 0, np.where(self.flipped, -1, 1))[..., None]
        return aligned

    def frequencies(self, frequencies: ArrayLike) -> np.ndarray:
        """Align the shares of rows (chain, draw, slot) that hold each feature."""
        aligned = np.take_along_axis(np.asarray(frequencies, float), self.slots, axis=2)
        return np.where(self.slots < 0, 0, np.where(self.flipped, 1 - aligned, aligned))

    def offset(self, offset: ArrayLike, loadings: ArrayLike, frequencies: ArrayLike) -> np.ndarray:
        """The offset (chain, draw, column) that goes with the aligned loadings.

        It takes up the loadings of flipped features, and of unmatched ones that most rows hold.
        """
        absorbed = np.asarray(frequencies) > 0.5
        chain, draw, feature = np.nonzero(self.slots >= 0)
        absorbed[chain, draw, self.slots[chain, draw, feature]] = self.flipped[chain, draw, feature]
        return np.asarray(offset) + (absorbed[..., None, :] @ np.asarray(loadings))[..., 0, :]

    def select(self, features: ArrayLike) -> "FeatureAlignment":
        """The alignment of some of the features."""
        chosen = np.asarray(features)
        return FeatureAlignment(self.slots[..., chosen], self.flipped[..., chosen])


def align_features(
    loadings: ArrayLike,
    frequencies: ArrayLike,
    *,
    scale: ArrayLike = 1.0,
    offset: bool = True,
    about_half: float = 0.05,
) -> FeatureAlignment:
    """Find the features that most draws share, from the most common down.

    Each draw is matched to a reference by solving an assignment problem. A feature is kept if
    half of all draws hold it or, where chains disagree, nearly all of the most typical chain's.

    Parameters
    ----------
    loadings : array (chain, draw, slot, column)
    frequencies : array (chain, draw, slot)
        The share of rows that hold each slot: `z.mean("row")`.
    scale : array (column,), optional
        The unit in which to compare each column, such as its noise.
    offset : bool
        Whether the model has an offset. If so, features are oriented so that the minority holds
        them or, if their frequency is within `about_half` of ½, so that their loadings sum to a
        positive number.

    Examples
    --------
    >>> loadings = [[[[1, 0], [0, 2]], [[0, -2], [1, 0]]]]
    >>> frequencies = [[[0.4, 0.1], [0.9, 0.4]]]
    >>> align_features(loadings, frequencies).loadings(loadings)[0, 1] + 0
    array([[1., 0.],
           [0., 2.]])
    """
    loadings, frequencies = np.asarray(loadings, float), np.asarray(frequencies, float)
    if loadings.ndim != 4 or frequencies.shape != loadings.shape[:3] or not frequencies.size:
        raise ValueError(
            "loadings must be (chain, draw, slot, column) and frequencies (chain, draw, slot), "
            f"but they are {loadings.shape} and {frequencies.shape}."
        )
    if not ((frequencies >= 0) & (frequencies <= 1)).all():
        raise ValueError("frequencies must be shares of the rows, from 0 to 1.")
    scale = np.asarray(scale, float)
    length = loadings.shape[1]
    sampled = np.linspace(length - 1, 0, min(length, _SAMPLED)).astype(int)
    few = _Draws(loadings[:, sampled] / scale, frequencies[:, sampled], offset)
    home, reference = few.reference()
    if offset:
        balanced = np.abs(reference.frequencies - 0.5) < about_half
        turn = np.where(balanced, reference.loadings.sum(axis=1) < 0, reference.frequencies > 0.5)
        reference = _Reference(
            np.where(turn[:, None], -reference.loadings, reference.loadings),
            np.where(turn, 1 - reference.frequencies, reference.frequencies),
        )

    step = max(1, _CHUNK // loadings[:, 0].size)
    parts = [
        _Draws(loadings[:, i : i + step] / scale, frequencies[:, i : i + step], offset).match(
            reference
        )[0]
        for i in range(0, length, step)
    ]
    found = FeatureAlignment(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
    presence = found.presence
    found = found.select((presence.mean(axis=0) >= 0.5) | (presence[home] >= 0.95))
    common = found.frequencies(frequencies).sum(axis=(0, 1)) / np.sum(found.slots >= 0, (0, 1))
    return found.select(np.argsort(-common, kind="stable"))


class _Reference(NamedTuple):
    loadings: np.ndarray
    frequencies: np.ndarray


class _Draws(NamedTuple):
    loadings: np.ndarray
    frequencies: np.ndarray
    offset: bool

    def reference(self) -> tuple[int, _Reference]:
        """The chain whose features match all the draws best, and the means of those features."""
        candidates = []
        for chain in range(len(self.loadings)):
            own = _Draws(self.loadings[[chain]], self.frequencies[[chain]], self.offset)
            # The draw with the most features is the least likely to lack a lasting one.
            draw = np.argmax(np.count_nonzero(own.frequencies[0], axis=1))
            start = _Reference(own.loadings[0, draw], own.frequencies[0, draw])
            candidates.append(own.average(own.average(start, 0.1), 0.3))
        home = int(np.argmax([self.match(candidate)[1] for candidate in candidates]))
        return home, self.average(candidates[home], 0.0)

    def average(self, reference: _Reference, presence: float) -> _Reference:
        """The mean of each feature's matches, if it has them in over `presence` of the draws."""
        found = self.match(reference)[0]
        found = found.select(found.presence.mean(axis=0) > presence)
        matches = np.sum(found.slots >= 0, axis=(0, 1))
        return _Reference(
            found.loadings(self.loadings).sum(axis=(0, 1)) / matches[:, None],
            found.frequencies(self.frequencies).sum(axis=(0, 1)) / matches,
        )

    def match(self, reference: _Reference) -> tuple[FeatureAlignment, float]:
        """Pair features so that their contributions to the table are as alike as can be.

        A contribution's squared size is |a|² w, where w is the mean square of its column of Z,
        centred if there is an offset. Two columns' mean product is at most the smaller w.
        """
        shape = (*self.frequencies.shape[:2], len(reference.frequencies))
        loadings = self.loadings.reshape(-1, *self.loadings.shape[2:])
        own, other = (
            p * (1 - p * self.offset)
            for p in (
                self.frequencies.reshape(len(loadings), 1, -1),
                reference.frequencies[:, None],
            )
        )
        products = reference.loadings @ loadings.mT
        sizes = np.vecdot(loadings, loadings)[:, None] * own
        sizes = sizes + np.vecdot(reference.loadings, reference.loadings)[:, None] * other
        alike = np.abs(products) if self.offset else products
        gains = np.maximum(2 * alike * np.minimum(own, other) - _LIKE * sizes, 0)

        slots = np.where(gains.any(axis=2), gains.argmax(axis=2), -1)
        ordered = np.sort(slots, axis=1)
        clashes = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1)
        for draw in np.flatnonzero(clashes):
            features, chosen = scipy.optimize.linear_sum_assignment(gains[draw], maximize=True)
            slots[draw] = -1
            slots[draw, features] = np.where(gains[draw, features, chosen] > 0, chosen, -1)
        products, gains = (
            np.take_along_axis(each, slots[..., None], axis=2)[..., 0] * (slots >= 0)
            for each in (products, gains)
        )
        return FeatureAlignment(slots.reshape(shape), (products < 0).reshape(shape)), gains.sum()
