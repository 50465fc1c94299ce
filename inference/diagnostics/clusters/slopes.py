"""The rule for a mixture of regressions, whose clusters may cross.

Components whose slopes differ are different clusters. Among those that share their slopes, the
usual rule judges the residuals.
"""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from .points import Points
from .rule import Rule

_GAIN = 0.02  # nats a point, beyond the cost of the further slopes, by which they must fit better
_RIDGE = 1e-6  # on terms of unit spread


class Lines(NamedTuple):
    """Each component's sums of products about its own means."""

    sizes: np.ndarray  # (component,)
    xx: np.ndarray  # (component, term, term)
    xy: np.ndarray  # (component, term, column)
    yy: np.ndarray  # (component, column)

    @classmethod
    def of(cls, terms: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> Self:
        sums = []
        for k in range(labels.max() + 1):
            x, y = (each[labels == k] - each[labels == k].mean(axis=0) for each in (terms, numbers))
            sums.append(
                (len(x), x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ y, np.vecdot(y.T, y.T))
            )
        return cls(*map(np.array, zip(*sums, strict=True)))

    def common(self, members: list[int]) -> tuple[np.ndarray, float]:
        """The slopes (term, column) that some components share best, and the log-likelihood."""
        sizes, xx, xy, yy = (each[members] for each in self)
        usual = self.yy.sum(axis=0) / self.sizes.sum()
        squares = yy
        for _ in range(3):
            # One more point, near the line, keeps a tiny component from fitting perfectly.
            precisions = (sizes[:, None] + 1) / (squares + 1e-3 * usual + 1e-300)
            matrices = np.einsum("kd,kpq->dpq", precisions, xx)
            slopes = np.linalg.solve(matrices, np.einsum("kd,kpd->dp", precisions, xy)[..., None])
            slopes = slopes[..., 0].T
            squares = np.maximum(yy + np.sum(slopes * (xx @ slopes - 2 * xy), axis=1), 0)
        spare = np.maximum(sizes - len(slopes) - 1, 0)
        return slopes, float(-spare @ np.log(squares + 1e-3 * usual + 1e-300).sum(axis=1) / 2)

    def parallel(self) -> list[list[int]]:
        """Join components, most alike first, while their own slopes would gain them too little."""
        groups: dict[tuple[int, ...], float]
        groups = {(k,): self.common([k])[1] for k in range(len(self.sizes))}
        unions: dict[tuple[int, ...], float] = {}
        while len(groups) > 1:
            losses = {}
            for a, b in combinations(groups, 2):
                if a + b not in unions:
                    unions[a + b] = self.common([*a, *b])[1]
                points = self.sizes[[*a, *b]].sum()
                enough = _GAIN * points + self.xy[0].size * np.log(points + 1)
                losses[a, b] = (groups[a] + groups[b] - unions[a + b]) / enough
            a, b = min(losses, key=losses.__getitem__)
            if losses[a, b] > 1:
                break
            del groups[a], groups[b]
            groups[a + b] = unions[a + b]
        return [list(each) for each in groups]


class SlopeRule(NamedTuple):
    points: Points
    terms: np.ndarray  # (point, term): the predictors, standardised

    def clusters(self, labels: np.ndarray, firm: np.ndarray) -> np.ndarray:
        """As `Rule.clusters`."""
        held, own = np.unique(labels, return_inverse=True)
        lines, result = Lines.of(self.terms, self.points.numbers, own), np.full(len(firm), -1)
        for members in lines.parallel():
            found, chosen = np.zeros(len(firm), int), np.isin(own, members)
            if len(members) > 1:
                residuals = self.points.numbers - self.terms @ lines.common(members)[0]
                some = self.points.among(chosen, residuals[chosen], labels[chosen])
                found = Rule(some).clusters(labels[chosen], firm)
            result[held[members]] = result.max() + 1 + found[held[members]]
        return result
