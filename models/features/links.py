"""How a column's cells are tied to the normal *latent* cells that features add to.

A cell says that its latent cell lies in an interval (Albert & Chib 1993). Where the intervals' ends
are learned, they are functions of a `shape`, whose entries have standard normal priors.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..data.columns import Column, limits
from ..data.table import Table
from ..part import Part

_SHIFT = 0.75  # the roots of n + 3/4 are where a normal best matches a Poisson's steps
_MOST_COUNTS = 2.0**53
_FARTHEST = 3.0  # times the largest count seen: what a draw counts for in a mean, at most
_POWER_SPREAD = 1.5  # the prior standard deviation of the power's log odds


@dataclass(frozen=True)
class Link(Part):
    """The link of the table's column `source` to `width` latent columns, with `size` shapes.

    `x` holds cells as `encode` writes them, one for each latent cell. `xp` is NumPy or
    `pytensor.tensor`, so that the sampler and the PyMC model share one definition.
    """

    source: int

    @property
    def width(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return 0

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, width), from the column's values."""

    @abstractmethod
    def decode(self, x: np.ndarray) -> np.ndarray:
        """The reverse, for cells that have no gaps."""

    @abstractmethod
    def bounds(self, x: Any, shape: Any, xp: Any = np) -> tuple[Any, Any]:
        """Each latent cell's interval: a point if it is exact, and the whole line if unknown."""

    @abstractmethod
    def observe(self, latent: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """The `x` that latent cells give."""

    def log_factor(self, x: Any, xp: Any = np) -> Any:
        """The part of each cell's log-likelihood that no parameter affects."""
        return xp.zeros_like(x)

    def expect(
        self, mean: np.ndarray, sd: np.ndarray, shape: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """What to average over draws for `estimate`. `nodes` are standard normal draws."""
        return self.decode(self.observe(mean + sd * nodes[:, None, None], shape)).mean(axis=0)

    def estimate(self, expected: np.ndarray) -> np.ndarray:
        """The best guess at each value."""
        return expected


@dataclass(frozen=True)
class Measured(Link):
    """A measurement, which may be rounded to `step`, censored, or with chance `share` a spike.

    A spike that is `coded` stands for no data, and so is never imputed.
    """

    step: float = 0.0
    anchor: float = 0.0
    floor: float | None = None
    ceiling: float | None = None
    spike: float | None = None
    share: float = 0.0
    coded: bool = False

    @property
    def exact(self) -> bool:
        return not self.step and self.floor is None and self.ceiling is None

    def encode(self, values: np.ndarray) -> np.ndarray:
        return values[:, None]

    def decode(self, x: np.ndarray) -> np.ndarray:
        return x[..., 0]

    def bounds(self, x: Any, shape: Any, xp: Any = np) -> tuple[Any, Any]:
        unknown, below, above = self._cases(x, xp)
        x = xp.clip(x, *self._limits)
        lower = xp.where(unknown | below, -np.inf, x - self.step / 2)
        return lower, xp.where(unknown | above, np.inf, x + self.step / 2)

    def observe(self, latent: np.ndarray, shape: np.ndarray) -> np.ndarray:
        grid = Column(step=self.step, anchor=self.anchor)
        return np.clip(grid.observe(latent), *self._limits)

    def log_factor(self, x: Any, xp: Any = np) -> Any:
        unknown, below, above = self._cases(x, xp)
        factor = ~(unknown | below | above) * np.float64(-math.log(self.step or 1))
        if self.spike is None:
            return factor
        chance = xp.where(unknown, np.log(self.share), np.log1p(-self.share))
        return factor + ~xp.isnan(x) * chance

    def expect(
        self, mean: np.ndarray, sd: np.ndarray, shape: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        return mean[:, 0] if self.exact else super().expect(mean, sd, shape, nodes)

    def estimate(self, expected: np.ndarray) -> np.ndarray:
        share = self.share * (not self.coded)
        return expected * (1 - share) + share * (self.spike or 0)

    @cached_property
    def _limits(self) -> np.ndarray:
        return limits([Column(floor=self.floor, ceiling=self.ceiling)])[1:3, 0]

    def _cases(self, x: Any, xp: Any) -> tuple[Any, Any, Any]:
        unknown, (low, high) = xp.isnan(x), self._limits
        if self.spike is not None:
            spike = np.float64(self.spike)
            unknown = unknown | ((x >= spike) & (x <= spike))
        return unknown, x <= low, x >= high


@dataclass(frozen=True)
class Counted(Link):
    """Counts. The cut between n and n + 1 is (t^λ − 1)/λ, with t = (n + ¾)/(`median` + ¾).

    The power λ is learned, between the logarithm at 0 and the counts themselves at 1.
    """

    median: float
    largest: float
    transform: str = "n"

    @property
    def size(self) -> int:
        return 1

    def encode(self, values: np.ndarray) -> np.ndarray:
        return Column(transform=self.transform).to_counts(values)[:, None]

    def decode(self, x: np.ndarray) -> np.ndarray:
        return Column(transform=self.transform).from_counts(x[..., 0])

    def bounds(self, x: Any, shape: Any, xp: Any = np) -> tuple[Any, Any]:
        power = 1 / (1 + xp.exp(-_POWER_SPREAD * shape[0]))
        lower, upper = (
            xp.expm1(power * xp.log(xp.where(n > 0, n, 1) / (self.median + _SHIFT))) / power
            for n in (x + _SHIFT - 1, x + _SHIFT)
        )
        return xp.where(x > 0, lower, -np.inf), xp.where(x >= 0, upper, np.inf)

    @np.errstate(over="ignore")
    def observe(self, latent: np.ndarray, shape: np.ndarray) -> np.ndarray:
        power = 1 / (1 + np.exp(-_POWER_SPREAD * shape[0]))
        t = np.maximum(1 + power * latent, 0) ** (1 / power)
        return np.clip(np.ceil(t * (self.median + _SHIFT) - _SHIFT), 0, _MOST_COUNTS) + 0.0

    def expect(
        self, mean: np.ndarray, sd: np.ndarray, shape: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Near the logarithm, the loadings' tails would give the counts no finite mean."""
        counts = self.observe(mean + sd * nodes[:, None, None], shape)
        return self.decode(np.minimum(counts, _FARTHEST * (self.largest + 1))).mean(axis=0)


@dataclass(frozen=True)
class Ordered(Link):
    """An ordered probit, with noise 1. Cut number `pivot` is 0, and the gaps between are learned.

    A flag is the case of two levels. `numeric` is whether the mean of the `support` makes sense.
    """

    support: tuple[float, ...]
    pivot: int = 0
    numeric: bool = False

    @property
    def size(self) -> int:
        return max(len(self.support) - 2, 0)

    @property
    def gap(self) -> float:
        """The prior median of the gaps, at which the levels span five noise units."""
        return 5 / len(self.support)

    def encode(self, values: np.ndarray) -> np.ndarray:
        places = np.abs(values[:, None] - self.support).argmin(axis=1)
        return np.where(np.isnan(values), np.nan, places)[:, None]

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.take(self.support, x[..., 0].astype(int), mode="clip")

    def cuts(self, shape: Any, xp: Any = np) -> Any:
        """The ends of all the levels' intervals, in order."""
        inner = xp.cumsum(xp.concatenate([np.zeros(1), np.float64(self.gap) * xp.exp(shape)]))
        return xp.concatenate([np.full(1, -np.inf), inner - inner[self.pivot], np.full(1, np.inf)])

    def bounds(self, x: Any, shape: Any, xp: Any = np) -> tuple[Any, Any]:
        cuts, gap = self.cuts(shape, xp), xp.isnan(x)
        lower, upper = xp.where(gap, 0, x), xp.where(gap, -1, x + 1)
        return cuts[lower.astype("int64")], cuts[upper.astype("int64")]

    def observe(self, latent: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts(shape)[1:-1], latent).astype(float)

    def expect(
        self, mean: np.ndarray, sd: np.ndarray, shape: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        return np.diff(ndtr((self.cuts(shape) - mean) / sd))[:, : len(self.support)]

    def estimate(self, expected: np.ndarray) -> np.ndarray:
        if self.numeric:
            return np.clip(expected @ self.support, self.support[0], self.support[-1])
        return np.take(self.support, expected.argmax(axis=1))


@dataclass(frozen=True)
class Chosen(Ordered):
    """Categories, as a run of flags: the first of `support` or not; if not, the second; and so on.

    A row is not asked about the levels after its own, so their latent cells are gaps.
    """

    @property
    def width(self) -> int:
        return len(self.support) - 1

    @property
    def size(self) -> int:
        return 0

    def encode(self, values: np.ndarray) -> np.ndarray:
        ahead = super().encode(values) - np.arange(self.width)
        return np.where(ahead >= 0, ahead == 0, np.nan)

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.take(self.support, np.cumprod(x == 0, axis=-1).sum(axis=-1))

    def expect(
        self, mean: np.ndarray, sd: np.ndarray, shape: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        return -np.diff(np.cumprod(ndtr(-mean / sd), axis=1), prepend=1, append=0)


@dataclass(frozen=True)
class Links(Part):
    """The links of a table's modelled columns. Their latent columns and shapes lie end to end."""

    each: tuple[Link, ...]

    @classmethod
    def of(cls, table: Table) -> "Links | None":
        """None, if all are plain measurements."""
        each = tuple(_link(table, int(j)) for j in table.modelled)
        return None if all(link == Measured(link.source) for link in each) else cls(each)

    def __iter__(self) -> Iterator[tuple[Link, slice, slice]]:
        """Each link, its latent columns, and its part of the shape."""
        column = place = 0
        for link in self.each:
            yield link, slice(column, column + link.width), slice(place, place + link.size)
            column, place = column + link.width, place + link.size

    @property
    def by_column(self) -> list[Link]:
        """The link of each latent column."""
        return [link for link in self.each for _ in range(link.width)]

    @property
    def size(self) -> int:
        return sum(link.size for link in self.each)

    @property
    def exact(self) -> bool:
        """Whether no cell is an interval, as when the only oddities are spikes."""
        return all(isinstance(link, Measured) and link.exact for link in self.each)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """`x`, from whole rows of the table."""
        return np.hstack([link.encode(values[:, link.source]) for link in self.each])

    def decode(self, x: np.ndarray) -> np.ndarray:
        """The table's modelled columns."""
        return np.stack([link.decode(x[..., own]) for link, own, _ in self], axis=-1)

    def bounds(self, x: Any, shape: Any, xp: Any = np) -> tuple[Any, Any]:
        ends = [link.bounds(x[..., own], shape[part], xp) for link, own, part in self]
        lower, upper = (xp.concatenate(each, axis=-1) for each in zip(*ends, strict=True))
        return lower, upper

    def log_factor(self, x: Any, xp: Any = np) -> Any:
        return xp.concatenate([link.log_factor(x[..., own], xp) for link, own, _ in self], axis=-1)

    def observe(
        self, latent: np.ndarray, shape: np.ndarray, rng: np.random.Generator, codes: bool = True
    ) -> np.ndarray:
        """The `x` that latent cells give. Without `codes`, no spike is one that is `coded`."""
        x = np.empty(latent.shape)
        for link, own, part in self:
            cells = x[..., own]
            cells[:] = link.observe(latent[..., own], shape[part])
            if isinstance(link, Measured) and link.share and (codes or not link.coded):
                cells[rng.random(cells.shape) < link.share] = link.spike
        return x

    def stand_ins(self, x: np.ndarray) -> np.ndarray:
        """A point of each cell's interval, or NaN if that is the whole line."""
        ends = np.array(self.bounds(x, np.zeros(self.size)))
        ends[np.isinf(ends)] = np.nan
        return np.fmin(*ends) / 2 + np.fmax(*ends) / 2

    def guess_shape(self, x: np.ndarray) -> np.ndarray:
        """That under which ratings have their frequencies, if there are no features."""
        shape = np.zeros(self.size)
        for link, own, part in self:
            if isinstance(link, Ordered) and link.size:
                sizes = 0.5 + np.sum(x[:, own] == np.arange(len(link.support)), axis=0)
                shape[part] = np.log(np.diff(ndtri(sizes.cumsum()[:-1] / sizes.sum())) / link.gap)
        return shape


def measures(table: Table, links: Links | None) -> tuple[list[Any], np.ndarray]:
    """The name and the position in the table of every latent column, and of every left-out one."""
    names = [[name] for name in table.names]
    for link in links.each if links else ():
        if isinstance(link, Chosen):
            levels = table.schema[link.source].levels
            labels = [levels[int(code)] if levels else f"{code:g}" for code in link.support[:-1]]
            names[link.source] = [f"{table.names[link.source]}: {label}" for label in labels]
    flat = [name for each in names for name in each]
    sources = np.repeat(np.arange(len(names)), [len(each) for each in names])
    return flat if len(flat) == len(names) else [str(name) for name in flat], sources


def _link(table: Table, j: int) -> Link:
    column = table.schema[j]
    if column.kind == "continuous" and column.spike is None:
        grid = (column.step, column.anchor) if column.binned else (0.0, 0.0)
        return Measured(j, *grid, column.floor, column.ceiling)
    values = table.values[~np.isnan(table.values[:, j]), j]
    if column.kind == "continuous":
        share = float(np.sum(values == column.spike) + 0.5) / (len(values) + 1)
        grid = column.step * column.binned, column.anchor
        return Measured(j, *grid, column.floor, column.ceiling, column.spike, share, column.coded)
    if column.kind == "count":
        counts = column.to_counts(values)
        return Counted(j, float(np.median(counts)), float(counts.max()), column.transform)
    sizes = np.bincount(np.searchsorted(column.support, column.observe(values)))
    sizes = np.r_[sizes, np.zeros(len(column.support) - len(sizes))]
    if column.kind == "category" and len(sizes) > 2:
        return Chosen(j, tuple(column.support[i] for i in np.argsort(-sizes, kind="stable")))
    pivot = int(np.abs(sizes.cumsum() / len(values) - 0.5)[: max(len(sizes) - 1, 1)].argmin())
    return Ordered(j, column.support, pivot, column.kind == "ordinal" and not column.levels)
