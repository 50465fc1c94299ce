"""Posterior draws of a mixture, evaluated at rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...models.families.base import Family
from ..draws import Arrays, Draws, log_mean_exp, runs
from ..numerics.pinning import pin
from ..numerics.simd import WIDTH, aligned_zeros
from . import loops
from .families.base import Kernel, Wanted, kernel_for
from .rows import untile
from .state import Listing, Scorer, new_scorer

_ROWS = 4096  # at a time: they stay in cache for every draw, and pay for inverting its factors
_MOST_DRAWS_OF_GAPS = 400
_IN_CACHE = 2**18  # numbers


class _Batch(NamedTuple):
    """Some rows, laid out."""

    places: np.ndarray  # the row that each place holds
    densities: list[Any]  # one for each family
    scorer: Scorer
    tilt: Scorer | None  # of the weights alone, if they differ from row to row

    @property
    def tiles(self) -> int:
        return -(-len(self.places) // WIDTH)


class Densities(NamedTuple):
    """A list of mixtures. Rows are arrays (N, D) in the data's units, where NaN is missing."""

    listing: Listing
    kernels: list[Kernel[Any]]
    stored: list[Any]
    components: Arrays  # as they were given

    @classmethod
    def of(cls, families: Sequence[Family], draws: Draws, values: np.ndarray) -> Self:
        """Every draw, chain after chain. `values` are typical rows."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(draws.parts["weights"])
        listing = Listing(draws.starts.astype(np.int64), np.arange(len(log_weights)), log_weights)
        some = values[:: len(values) // 1000 + 1]
        kernels = [kernel_for(family, family.cells(some)) for family in families]
        stored = [each.store(each.family.own(draws.parts)) for each in kernels]
        return cls(listing, kernels, stored, draws.parts)

    @property
    def length(self) -> int:
        """The number of mixtures."""
        return len(self.listing.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.listing.starts)

    def take(self, chosen: np.ndarray) -> Self:
        """Only the mixtures at the positions `chosen`."""
        (starts, members, log_weights), sizes = self.listing, self.sizes[chosen]
        kept = runs(starts[chosen], sizes)
        listing = Listing(np.r_[0, sizes.cumsum()], members[kept], log_weights[kept])
        return self._replace(listing=listing)

    def parts(self, kept: np.ndarray, shares: np.ndarray | float = 1.0) -> Self:
        """Mixtures of the members at the sorted positions `kept`, with shares of their weights."""
        starts, members, log_weights = self.listing
        starts, log_weights = np.searchsorted(kept, starts), log_weights[kept] + np.log(shares)
        return self._replace(listing=Listing(starts, members[kept], log_weights))

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """(mixture, row): the log density of each row's observed cells."""
        result = np.empty((self.length, len(values)))
        for batch in self._batches(values):
            result[:, batch.places] = self._log_likelihoods(batch)
        return result

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The logarithm of the mixtures' mean density."""
        result = np.empty(len(values))
        for batch in self._batches(values):
            pieces = -(-self.length * len(batch.places) // _IN_CACHE)
            sums = [
                log_mean_exp(self.take(part)._log_likelihoods(batch)) + np.log(len(part))
                for part in np.array_split(np.arange(self.length), pieces)
            ]
            result[batch.places] = np.logaddexp.reduce(sums) - np.log(self.length)
        return result

    def probabilities(self, values: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
        """(row, cluster): mean responsibilities, given the cluster that each member belongs to."""
        result = np.empty((len(values), count))
        for batch in self._batches(values):
            sums = aligned_zeros(batch.tiles, count, WIDTH)
            loops.add_probabilities(batch.scorer, self.listing, clusters, sums)
            result[batch.places] = untile(sums, np.arange(len(batch.places))) / self.length
        return result

    def overlaps(self, probes: np.ndarray) -> np.ndarray:
        """(mixture, group, component): mean responsibilities in probes (group, whole tiles, D)."""
        count, size, columns = probes.shape
        batch = self._arrange(probes.reshape(-1, columns), np.arange(count * size))
        result = np.zeros((self.length, count, self.sizes.max()))
        loops.add_overlaps(
            batch.scorer, self.listing, np.arange(count).repeat(size // WIDTH), result
        )
        return result / size

    def draw_labels(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(mixture, row): a draw of the component that each row came from."""
        result = np.empty((self.length, len(values)), np.min_scalar_type(self.sizes.max()))
        for batch in self._batches(values):
            result[:, batch.places] = self._draw_labels(batch, 1, rng)[:, 0, : len(batch.places)]
        return result

    def fill(self, values: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """The rows with a typical value in each gap; or in the cells `wanted`, a true one."""
        result = self.means(values, wanted)
        for kernel in self.kernels:
            kernel.family.amend(values, result, self)
        return result

    def means(self, values: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """As `fill`, before any spike is allowed for. By default the cells that are not finite."""
        wanted = ~np.isfinite(values) if wanted is None else wanted
        result, rows = np.where(wanted, np.nan, values), np.flatnonzero(wanted.any(axis=1))
        for batch in self._batches(values[rows]):
            loops.add_gaps(batch.scorer, self.listing, batch.tiles)
            for kernel, density in zip(self.kernels, batch.densities, strict=True):
                at = np.ix_(rows[batch.places], kernel.family.columns)
                filled = kernel.fill(density, self.length)
                result[at] = np.where(np.isnan(result[at]), filled, result[at])
        return result

    def vague(self, values: np.ndarray) -> np.ndarray:
        """The cells that are integrated over an interval."""
        result = np.zeros(values.shape, bool)
        for kernel in self.kernels:
            result[:, list(kernel.family.columns)] |= kernel.vague(kernel.cells(values))
        return result

    def sharpened(self, filling: bool = False) -> Self:
        """Mixtures of the true values behind those cells. See `Kernel.sharpened`."""
        return self._replace(kernels=[kernel.sharpened(filling) for kernel in self.kernels])

    def affordable(self, values: np.ndarray, least: int, seconds: float = 5.0) -> int:
        """How many mixtures can be held against the rows in about that time."""
        some = values[:: len(values) // 1000 + 1]
        each = sum(x.seconds(x.cells(some), self.sizes.mean()) for x in self.kernels)
        return max(least, int(seconds / (each * len(values) + 1e-9)))

    def draw_gaps(
        self, values: np.ndarray, n: int, rng: np.random.Generator, cells: np.ndarray | None = None
    ) -> np.ndarray:
        """(n, gap): draws in row-major order. A mask of `cells` may add those that have errors."""
        used = min(n, self.length, _MOST_DRAWS_OF_GAPS)
        missing = np.isnan(values) if cells is None else cells
        chosen, repeats = rng.choice(self.length, used, replace=False), -(-n // used)
        numbers = missing.cumsum().reshape(values.shape) - 1
        result = np.full((numbers[-1, -1] + 1, used * repeats), np.nan)
        for batch in self._batches(values):
            places = [np.ix_(batch.places, kernel.family.columns) for kernel in self.kernels]
            gaps = [numbers[at][missing[at]] for at in places]
            step = max(1, _IN_CACHE // (repeats * (WIDTH + sum(map(len, gaps)))))
            for first in range(0, used, step):
                some = self.take(chosen[first : first + step])
                labels, span = some._draw_labels(batch, repeats, rng), first * repeats
                for i, (kernel, own) in enumerate(zip(self.kernels, gaps, strict=True)):
                    if len(own):
                        wanted = Wanted(missing[places[i]], some.listing, labels, self.components)
                        drawn = kernel.draw_gaps(batch.densities[i], wanted, rng).T
                        at = own, slice(span, span + drawn.shape[1])
                        result[at] = np.where(np.isnan(drawn), result[at], drawn) if i else drawn
        return result[:, :n].T

    def _log_likelihoods(self, batch: _Batch) -> np.ndarray:
        result = np.empty((self.length, batch.tiles * WIDTH))
        loops.log_likelihoods(batch.scorer, self.listing, result)
        if batch.tilt is not None:
            loops.log_likelihoods(batch.tilt, self.listing, totals := np.empty_like(result))
            result -= totals
        if excess := sum(kernel.excess for kernel in self.kernels):
            result -= excess
        return result[:, : len(batch.places)]

    def _draw_labels(self, batch: _Batch, repeats: int, rng: np.random.Generator) -> np.ndarray:
        labels = np.empty((self.length, repeats, batch.tiles * WIDTH), np.int32)
        keys = rng.integers(2**53, size=labels.shape[:2])
        loops.draw_labels(batch.scorer, self.listing, keys, labels)
        return labels

    def _arrange(self, values: np.ndarray, order: np.ndarray, start: int = 0) -> _Batch:
        capacity = int(self.sizes.max())
        densities = [
            kernel.density(kernel.cells(values), order, stored, capacity)
            for kernel, stored in zip(self.kernels, self.stored, strict=True)
        ]
        states = [pin(x.compiled(each)) for x, each in zip(self.kernels, densities, strict=True)]
        tilts = [x for kernel, x in zip(self.kernels, states, strict=True) if kernel.family.tilts]
        tilt = pin(new_scorer(tilts, capacity)) if tilts else None
        return _Batch(start + order, densities, pin(new_scorer(states, capacity)), tilt)

    def _batches(self, values: np.ndarray) -> Iterator[_Batch]:
        for start in range(0, len(values), _ROWS):
            part = values[start : start + _ROWS]
            order = self.kernels[0].order(self.kernels[0].cells(part))
            yield self._arrange(part, order, start)
