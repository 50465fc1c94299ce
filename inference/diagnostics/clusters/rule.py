"""Which components of one draw make one cluster.

The components are joined in a tree, which is then split from its root for as long as each split is
a real border. Going down matters: any two neighbouring components look like two Gaussians, since
that is what they were fitted as, and only the whole of a population shows its one shape.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from . import borders, shapes
from .linkage import agglomerate, edges_between, reassigned, sides_of
from .points import Points

FEW = 5  # points: a component with fewer has no shape, and joins its neighbours unless it is far
_CONTACT = 0.4  # more than this, and two groups are parts of something larger
_MOST_CONTACT = 0.65  # with less, or between firm components, a valley still parts them
_GULF = 3.0  # a separation that no two parts of one shape have
_RARE_GULF = 2.25  # the same for a rare group, which may be the end of a flat one
_WIDE = 1.8  # a separation just beyond that of the halves of a flat population
_GAIN = 0.04  # nats a point, for each nat that it takes to say which side a point is on
_LEAST_GAIN = 10.0  # nats in all
_VALLEY = 0.8  # of the lower peak
_RING_VALLEY = 0.35  # in the distance from a centre, where a sharp edge alone halves the density
_CLEAR = 2.0  # a gain this many times more or less than enough is not judged again in other draws
_ALIKE = 0.9  # the share of points in which two splits agree, for one to answer for the other


class Split(NamedTuple):
    """Two groups of components that may be different clusters."""

    one: np.ndarray  # (point,): whether it is in the first
    other: np.ndarray
    blocks: np.ndarray  # (point,): its group, if contact alone decided
    contact: float
    firm: np.ndarray  # for each of their components, whether every chain finds it


class Rule:
    """The rule on one sample of points. It remembers the shapes that it has judged."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._judged: list[tuple[np.ndarray, str]] = []

    def clusters(self, labels: np.ndarray, firm: np.ndarray) -> np.ndarray:
        """A cluster for each component, given each point's component. One with no point has -1.

        `firm` tells which components every chain finds.
        """
        sizes = np.bincount(labels, minlength=len(firm))
        large, result = np.flatnonzero(sizes >= FEW), np.full(len(sizes), -1)
        if not len(large):
            return np.where(sizes > 0, np.cumsum(sizes > 0) - 1, -1)
        edges = edges_between(self.points, labels, len(sizes))
        merges = agglomerate(edges[np.ix_(large, large)])
        sides = sides_of(np.array([merge[:2] for merge in merges]))
        blocks = np.arange(len(sizes))  # the groups that contact alone would make
        for merge, each in zip(merges, sides, strict=True):
            if merge.contact > _CONTACT:
                blocks[large[each.any(axis=0)]] = large[merge.kept]
        result[large], settled = 0, np.zeros(len(large), bool)
        for merge, (one, other) in zip(merges[::-1], sides[::-1], strict=True):
            if settled[merge.kept]:
                continue
            pair = np.isin(labels, large[one]), np.isin(labels, large[other])
            if self._apart(Split(*pair, blocks[labels], merge.contact, firm[large[one | other]])):
                result[large[other]] = result.max() + 1
            else:
                settled |= one | other
        result[large] = reassigned(edges[np.ix_(large, large)], result[large], _CONTACT)
        for small in np.flatnonzero((sizes > 0) & (sizes < FEW)):
            result[small] = np.bincount(result[large], edges[small, large]).argmax()
        return self._without_strays(labels, sizes, firm, result)

    def _apart(self, split: Split) -> bool:
        """Whether there is a border between its two sides."""
        one, other, contact, firm = split.one, split.other, split.contact, split.firm.all()
        points, both = self.points, one | other
        measured, even = points.numbers.shape[1] > 0, points.evenly(both)
        if contact > _CONTACT and not (measured and (firm or contact < _MOST_CONTACT)):
            return False
        if min(np.sum(one & even), np.sum(other & even)) < FEW:
            return self._rare_apart(one, other) if measured else contact <= _CONTACT
        side = one[even]
        if not measured:
            return self._shape(split, even) == "two"
        places = borders.discriminant(points.numbers[even], side)
        if (apart := borders.separation(places, side)) > _GULF:
            return True
        shape = "straight" if contact > _CONTACT else self._shape(split, even)
        if shape != "straight":
            return shape == "two"
        if borders.has_valley(places, side, _VALLEY):
            return True
        believed = (firm or contact <= _CONTACT or apart > _WIDE) and not points.rated
        if believed and borders.are_two_bells(places, side):
            return True
        rings = (borders.log_radii(points.whitened[even], each) for each in (side, ~side))
        return any(borders.has_valley(radii, side, _RING_VALLEY) for radii in rings)

    def _rare_apart(self, one: np.ndarray, other: np.ndarray) -> bool:
        """Likewise where one side is too rare for an even sample to show a shape or a valley."""
        points, both = self.points, one | other
        rare = min(one, other, key=lambda each: points.weights[each].sum())[both]
        places = borders.discriminant(points.numbers[both], rare)
        return borders.separation(places, rare) > _RARE_GULF or borders.is_tight(
            points.whitened[both], points.weights[both], rare
        )

    def _shape(self, split: Split, even: np.ndarray) -> str:
        """Whether the sides make one "straight" shape, one "curved" shape, or "two"."""
        signs = split.one.astype(np.int8) - split.other
        for known, shape in self._judged:
            for each in (known, -known):
                if all(_jaccard(each == sign, signs == sign) > _ALIKE for sign in (1, -1)):
                    return shape
        shape, ratio = self._judge_shape(split, even)
        if not 1 / _CLEAR < ratio < _CLEAR:
            self._judged.append((signs, shape))
        return shape

    def _judge_shape(self, split: Split, even: np.ndarray) -> tuple[str, float]:
        """The shape, and the gain of the groups over it, as a multiple of enough to part them."""
        numbers, levels = self.points.numbers[even], self.points.levels[even]
        side, blocks = split.one[even], split.blocks[even]
        # A side that holds several clusters is itself no Gaussian, so their blocks are tried too.
        partitions = [side, blocks][: 1 + (len(np.unique(blocks)) > 2)]

        def ratio(warped: np.ndarray) -> float:
            found = -np.inf
            for each in partitions:
                if found < _CLEAR:
                    found = max(found, shapes.gain(warped, levels, each) / _enough(each))
            return found

        least = np.inf
        for warped in shapes.straight_shapes(numbers):
            if (least := min(least, ratio(warped))) < 1 / _CLEAR:
                break
        if least < 1:
            return "straight", least
        if numbers.shape[1] > 1 and len(split.firm) > 2:  # two components make only a corner
            unrolled = shapes.straightened(self.points.whitened[even], side)
            if not borders.has_valley(unrolled[:, 0], side, _VALLEY):
                least = min(least, ratio(shapes.normal_scores(unrolled)))
        return "curved" if least < 1 else "two", least

    def _without_strays(
        self, labels: np.ndarray, sizes: np.ndarray, firm: np.ndarray, clusters: np.ndarray
    ) -> np.ndarray:
        """Make a cluster of each small component that lies far from the rest of its own.

        Contact cannot tell, as it has too few points to be each other's neighbours.
        """
        points, result = self.points, clusters.copy()
        small = firm & (sizes > 2) & (sizes <= borders.MOST_STRAYS)
        for cluster in np.flatnonzero(np.bincount(clusters[sizes > 0]) > 1):
            inside = clusters[labels] == cluster
            own, body = labels[inside], sizes[labels[inside]] >= FEW
            far = borders.beyond_the_tail(points.whitened[inside], points.weights[inside], body)
            strays, rest = 2 * np.bincount(own, far, len(sizes)) > sizes, body & ~small[own]
            for each in np.unique(own[small[own]]) if rest.any() and points.numbers.size else ():
                near = rest | (own == each)
                places = borders.discriminant(points.numbers[inside][near], rest[near])
                strays[each] |= borders.has_gulf(places, rest[near])
            for stray in np.flatnonzero(strays):
                result[stray] = result.max() + 1
        return result


def _enough(groups: np.ndarray) -> float:
    """The gain, in nats a point, at which groups are more than one shape."""
    entropy = entr(np.bincount(groups) / len(groups)).sum()
    return max(_GAIN * entropy, _LEAST_GAIN / len(groups))


def _jaccard(one: np.ndarray, other: np.ndarray) -> float:
    return np.count_nonzero(one & other) / np.count_nonzero(one | other)
