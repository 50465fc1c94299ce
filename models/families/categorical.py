"""Categories and ratings: independent columns, each with its own chances in each component.

A level is reached by a path of choices, and each choice is Dirichlet (Dennis's Dirichlet tree). A
category takes one choice. An ordinal scale is halved again and again, so components differ first
in low or high, and neighbouring levels share what is learned. Every choice has shares and a
concentration that all components learn together, so a column that tells nothing costs little.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from scipy import sparse

from ..core import CoreRV, draw_log_gammas, make_rv
from ..data.wording import number
from ..hyperpriors import LearnedGammaRV, LearnedLogNormalRV
from ..spec import Gamma, LogNormal, Matcher
from .base import Arrays, Described, Family

_SPREAD = 1.0  # of a log concentration; a wider prior pulls clusters that differ towards each other
_DEEPER = 1.5  # a choice's concentration over that of the one before it


class Tree(NamedTuple):
    """The choices of all the columns. Levels and branches are numbered across them."""

    starts: np.ndarray  # (columns + 1,): each one's levels
    choices: np.ndarray  # (choices + 1,): each one's branches
    ranges: np.ndarray  # (branches, 2): the levels under each

    @property
    def owners(self) -> np.ndarray:
        """Each branch's choice."""
        return np.repeat(np.arange(len(self.choices) - 1), np.diff(self.choices))

    @property
    def paths(self) -> np.ndarray:
        """(level, depth): the branches that lead to each, and then -1."""
        return _padded([range(*each) for each in self.ranges.tolist()], self.starts[-1])


def _padded(members: list[range], size: int) -> np.ndarray:
    """For each of `size` things, the positions of the ranges that hold it."""
    found: list[list[int]] = [[] for _ in range(size)]
    for position, each in enumerate(members):
        for member in each:
            found[member].append(position)
    longest = max(map(len, found))
    return np.array([each + [-1] * (longest - len(each)) for each in found])


class LevelLogitsRV(CoreRV):
    """Logarithms of Gamma variables, whose shares within a choice are then Dirichlet."""

    name = "thali_level_logits"
    signature = "(n),(b),(b)->(b)"
    _print_name = ("LevelLogits", r"\operatorname{LevelLogits}")

    def draw(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        concentration, shares, owners = parameters
        return draw_log_gammas(rng, concentration[owners.astype(int)] * shares)


class LevelLogits(pm.Distribution):
    @classmethod
    def dist(cls, *parameters: Any, **options: Any) -> Any:  # type: ignore[override]
        return make_rv(LevelLogitsRV(), list(parameters), **options)


@_logprob.register(LevelLogitsRV)
def _logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [value], (concentration, shares, owners) = values, parameters
    shapes = concentration[..., owners.ravel().astype(int)] * shares
    return (shapes * value - pt.exp(value) - pt.gammaln(shapes)).sum(-1)


_support_point.register(LevelLogitsRV, lambda op, rv, *_: pt.zeros_like(rv))


@dataclass(frozen=True, kw_only=True)
class Categorical(Family):
    """Its parameter is `level_logits`: a branch's chance is in proportion to their exponential.

    A branch's Dirichlet parameter is its `shares` times its choice's `concentration`.
    """

    dim: str = "level"
    concentration: Any = None
    shares: Any = None

    def with_prior(self, certain: Any = np.nan) -> Self:
        """The default prior. `certain` pins each column's concentration, where it is not NaN."""
        starts, choices, ranges = self.tree
        first = ranges[choices[:-1], 0]
        column = starts.searchsorted(first, "right") - 1
        depth = np.log2(np.diff(starts)[column] / (ranges[choices[1:] - 1, 1] - first))
        usual = np.sqrt(2 / np.diff(choices)) * _DEEPER**depth
        pinned = np.broadcast_to(certain, len(self.columns))[column]
        mu, sigma = np.where(
            np.isnan(pinned), [usual, 0 * usual + _SPREAD], [pinned, 0 * usual + 0.1]
        )
        return replace(
            self, concentration=LogNormal(np.log(mu), sigma, 0.0), shares=Gamma(1.0, 1.0)
        )

    @cached_property
    def supports(self) -> list[np.ndarray]:
        """The value of each level of each column."""
        return [np.array(kind.support) for kind in self.kinds]

    @cached_property
    def tree(self) -> Tree:
        starts, cuts = np.r_[0, np.cumsum([len(each) for each in self.supports])], []
        for kind, low, high in zip(self.kinds, starts.tolist(), starts[1:].tolist(), strict=False):
            spans = [(low, high)]
            for low, high in spans:
                halved = kind.kind == "ordinal" and high - low > 2
                cuts.append([low, (low + high) // 2, high] if halved else range(low, high + 1))
                spans += [(a, b) for a, b in pairwise(cuts[-1]) if b - a > 1]
        choices = np.r_[0, np.cumsum([len(each) - 1 for each in cuts])]
        return Tree(starts, choices, np.array([pair for each in cuts for pair in pairwise(each)]))

    @property
    def parameters(self) -> dict[str, int]:
        return {"level_logits": 2}

    @property
    def entries(self) -> int:
        return len(self.tree.ranges)

    def without_prior(self) -> Self:
        return replace(self, concentration=None, shares=None)

    def coords(self, names: list[Any]) -> dict[str, Any]:
        labels = [
            f"{names[j]}={level}"
            for j, kind in zip(self.columns, self.kinds, strict=True)
            for level in kind.levels or map(number, kind.support)
        ]
        return {self.dim: labels}

    def declare(self, slots: Any) -> dict[str, Any]:
        name, tree = self.prefix.__add__, self.tree
        pm.modelcontext(None).add_coord(name("branch"), range(self.entries))
        concentration = self.concentration.declare(name("level_concentration"))
        shares = self.shares.declare(name("level_shares"), dims=name("branch"))
        given, dims = (concentration, shares, tree.owners), ("component", name("branch"))
        return {"level_logits": LevelLogits(name("level_logits"), *given, dims=dims)}

    def recover(self, matcher: Matcher, parameters: Mapping[str, Any]) -> Self:
        name = self.prefix.__add__
        logits = parameters["level_logits"]
        concentration, shares, _ = matcher.require(name("level_logits"), logits, LevelLogitsRV)
        return replace(
            self,
            concentration=LogNormal(
                *matcher.require(name("level_concentration"), concentration, LearnedLogNormalRV)
            ),
            shares=Gamma(*matcher.require(name("level_shares"), shares, LearnedGammaRV)),
        )

    def level(self, j: int, cells: Any) -> Any:
        """Which level of column j each cell is at, as an array or a tensor. A gap is at none."""
        support = self.supports[j]
        middles = (support[1:] + support[:-1]) / 2
        return (pt if isinstance(cells, pt.TensorVariable) else np).searchsorted(middles, cells)

    def logp(self, cells: Any, parameters: Mapping[str, Any]) -> Any:
        tree, logits = self.tree, parameters["level_logits"]
        siblings = _padded([range(n, n + 1) for n in tree.owners], len(tree.choices) - 1)
        totals = pt.logsumexp(pt.where(siblings < 0, -np.inf, logits[:, siblings]), axis=-1)
        logs = pt.where(tree.paths < 0, 0.0, (logits - totals[:, tree.owners])[:, tree.paths])
        levels = pt.stack([self.level(j, cells[:, j]) for j in range(len(self.columns))], axis=1)
        terms = logs.sum(-1)[:, tree.starts[:-1] + levels]
        return pt.where(pt.isnan(cells), 0.0, terms).sum(-1).T

    def normalized(self, logits: np.ndarray) -> np.ndarray:
        """The branches' log chances."""
        totals = np.logaddexp.reduceat(logits, self.tree.choices[:-1], axis=1)
        return logits - totals[:, self.tree.owners]

    def probabilities(self, parts: Arrays) -> np.ndarray:
        """(component, level)."""
        logs = np.pad(self.normalized(parts["level_logits"]), [(0, 0), (0, 1)])
        return np.exp(sum(logs[:, branches] for branches in self.tree.paths.T))

    def draw_rows(self, rng: np.random.Generator, which: np.ndarray, parts: Arrays) -> np.ndarray:
        chances = np.hsplit(self.probabilities(parts), self.tree.starts[1:-1])
        rows = np.empty((len(which), len(self.columns)))
        for j, each in enumerate(chances):
            # Component k's cumulative chances run from k to k + 1.
            found = each.cumsum().searchsorted(which + rng.random(len(which)), "right")
            rows[:, j] = self.supports[j].take(found - which * each.shape[1], mode="clip")
        return rows

    def marginal(self, kept: np.ndarray, parts: Arrays) -> tuple[Self, Arrays]:
        column = self.tree.starts.searchsorted(self.tree.ranges[:, 0], "right") - 1
        branches = np.concatenate([np.flatnonzero(column == j) for j in kept])
        return super().marginal(kept, {})[0], {"level_logits": parts["level_logits"][:, branches]}

    def estimate(self, chances: np.ndarray) -> np.ndarray:
        """(row, column): the likeliest category, the median label, or the mean rating."""
        found = []
        for kind, each in zip(self.kinds, np.hsplit(chances, self.tree.starts[1:-1]), strict=True):
            if kind.kind == "category":
                found.append(np.take(kind.support, each.argmax(axis=1)))
            elif kind.levels:
                found.append(np.sum(each.cumsum(axis=1) < 0.5, axis=1))
            else:
                found.append(np.clip(each @ kind.support, kind.support[0], kind.support[-1]))
        return np.transpose(found)

    def describe(self, parts: Arrays, pooling: sparse.csr_array, count: int) -> Described:
        pooled = (pooling @ self.probabilities(parts)).reshape(-1, count, self.tree.starts[-1])
        return {"probabilities": (("cluster", self.dim), pooled)}

    def chances(self, posterior: Any) -> list[np.ndarray]:
        """For each column, (cluster, level)."""
        mean = posterior[self.prefix + "probabilities"].values.mean(axis=(0, 1))
        return np.hsplit(mean, self.tree.starts[1:-1])

    def _moment(self, posterior: Any, power: int) -> np.ndarray:
        """Labels that have no order have none, unless they are only two."""
        pairs = zip(self.chances(posterior), self.supports, strict=True)
        named = [x.kind == "category" and len(x.levels) > 2 for x in self.kinds]
        return np.where(named, np.nan, np.transpose([p @ values**power for p, values in pairs]))

    def centers(self, posterior: Any) -> np.ndarray:
        return self._moment(posterior, 1)

    def variances(self, posterior: Any) -> np.ndarray:
        return self._moment(posterior, 2) - self.centers(posterior) ** 2

    def labels(self, posterior: Any) -> dict[int, list[str]]:
        each = zip(self.columns, self.kinds, self.chances(posterior), strict=True)
        return {
            j: [f"{kind.levels[p.argmax()]} ({p.max():.0%})" for p in chances]
            for j, kind, chances in each
            if kind.levels
        }
