"""Posterior draws of a mixture, evaluated at rows."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ...models.mixture.draws import MixtureDraws
from ..mixture import predict
from ..mixture.rows import arrange_rows, locate_gaps
from ..numerics.simd import WIDTH, aligned_zeros
from ..numerics.streams import open_stream

_ROWS = 4096  # at a time: they stay in cache for every draw, and pay for inverting its factors
_MOST_DRAWS_OF_GAPS = 400


class Densities(NamedTuple):
    """A list of mixtures. Rows are arrays (N, D) in the data's units, where NaN is missing."""

    mixtures: predict.Mixtures
    dense: bool

    @classmethod
    def of(cls, draws: MixtureDraws, origin: np.ndarray) -> Self:
        """Every draw, chain after chain. `origin` is any point amid the data."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(draws.weights)
        numbers = (log_weights, draws.tails.ravel(), draws.means, draws.factors, origin)
        mixtures = predict.Mixtures(
            draws.starts.astype(np.int64),
            np.arange(len(log_weights)),
            *(np.require(array, float, ["C", "W"]) for array in numbers),
        )
        return cls(mixtures, draws.covariance.dense)

    @property
    def length(self) -> int:
        """The number of mixtures."""
        return len(self.mixtures.tails)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.mixtures.starts)

    @property
    def owners(self) -> np.ndarray:
        """The mixture that each member is in."""
        return np.repeat(np.arange(self.length), self.sizes)

    def take(self, chosen: np.ndarray) -> Self:
        """Only the mixtures at the positions `chosen`."""
        old, sizes = self.mixtures, self.sizes[chosen]
        starts = np.r_[0, np.cumsum(sizes)]
        kept = np.arange(starts[-1]) + np.repeat(old.starts[chosen] - starts[:-1], sizes)
        new = old._replace(
            starts=starts,
            members=old.members[kept],
            log_weights=old.log_weights[kept],
            tails=old.tails[chosen],
        )
        return self._replace(mixtures=new)

    def parts(self, kept: np.ndarray, shares: np.ndarray | float = 1.0) -> Self:
        """Mixtures of the members at the sorted positions `kept`, with shares of their weights."""
        old = self.mixtures
        new = old._replace(
            starts=np.searchsorted(kept, old.starts),
            members=old.members[kept],
            log_weights=old.log_weights[kept] + np.log(shares),
        )
        return self._replace(mixtures=new)

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """(mixture, row): the log density of each row's observed cells."""
        result = np.empty((self.length, len(values)))
        for work, places in self._blocks(values):
            result[:, places] = self._log_likelihoods(work)
        return result

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The logarithm of the mixtures' mean density."""
        result = np.empty(len(values))
        for work, places in self._blocks(values):
            # So few mixtures at a time that their densities stay in cache.
            parts = np.array_split(np.arange(self.length), -(-self.length * len(places) // 2**18))
            sums = [
                log_mean_exp(self.take(part)._log_likelihoods(work)) + np.log(len(part))
                for part in parts
            ]
            result[places] = np.logaddexp.reduce(sums) - np.log(self.length)
        return result

    def probabilities(self, values: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
        """(row, cluster): mean responsibilities, given the cluster that each member belongs to."""
        result = np.empty((len(values), count))
        for work, places in self._blocks(values):
            sums = aligned_zeros(len(work.rows.tiles), count, WIDTH)
            predict.add_probabilities(work, self.mixtures, clusters, sums)
            result[places] = sums.mT.reshape(-1, count)[: len(places)] / self.length
        return result

    def overlaps(self, probes: np.ndarray) -> np.ndarray:
        """(mixture, group, component): mean responsibilities in complete probes (group, row, D)."""
        groups, size, columns = probes.shape
        work, _ = self._arrange(probes.reshape(-1, columns))
        result = np.zeros((self.length, groups, self.sizes.max()))
        predict.add_overlaps(work, self.mixtures, result)
        return result / size

    def draw_labels(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(mixture, row): a draw of the component that each row came from."""
        kind = np.min_scalar_type(self.sizes.max())
        result = np.empty((self.length, len(values)), kind)
        for work, places in self._blocks(values):
            labels = np.empty((self.length, len(work.rows.tiles) * WIDTH), kind)
            predict.draw_labels(work, self.mixtures, rng.integers(2**53, size=self.length), labels)
            result[:, places] = labels[:, : len(places)]
        return result

    def fill(self, values: np.ndarray) -> np.ndarray:
        """The rows with each gap's mean in it."""
        result = values.copy()
        gapped = np.flatnonzero(np.isnan(values).any(axis=1))
        for work, places in self._blocks(values[gapped]):
            sums = np.zeros(work.rows.gap_columns.shape)
            predict.add_conditional_means(work, self.mixtures, sums)
            at, place, column = locate_gaps(work.rows)
            means = sums.ravel()[at] / self.length + self.mixtures.origin[column]
            result[gapped[places[place]], column] = means
        return result

    def draw_gaps(self, values: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """(n, gap): draws of the gaps in row-major order, for rows that all have some."""
        used = min(n, self.length, _MOST_DRAWS_OF_GAPS)
        chosen, repeats = rng.choice(self.length, used, replace=False), -(-n // used)
        numbers = np.isnan(values).cumsum().reshape(values.shape) - 1
        result, stream = np.empty((numbers[-1, -1] + 1, used * repeats)), open_stream(rng)
        for work, places in self._blocks(values):
            lines, (at, place, column) = work.rows.gap_columns, locate_gaps(work.rows)
            gaps = numbers[places[place], column]
            # So few mixtures at a time that their draws stay in cache.
            step = max(1, 2**18 // (repeats * lines.size))
            for first in range(0, used, step):
                some = self.take(chosen[first : first + step])
                drawn = np.empty((some.length, repeats, *lines.shape))
                predict.draw_gaps(work, some.mixtures, stream, drawn)
                by_gap = drawn.reshape(-1, lines.size).T[at] + self.mixtures.origin[column, None]
                result[gaps, first * repeats : (first + step) * repeats] = by_gap
        return result[:, :n].T

    def simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Rows from the mixtures' mean density."""
        mixtures = self.mixtures
        weights = np.exp(mixtures.log_weights)
        chosen = rng.choice(len(weights), n, p=weights / weights.sum())
        members, tails = mixtures.members[chosen], mixtures.tails[self.owners[chosen]]
        noise = rng.normal(size=(n, len(mixtures.origin)))
        heavy = np.isfinite(tails)
        noise[heavy] *= np.sqrt(tails[heavy] / rng.chisquare(tails[heavy]))[:, None]
        if not self.dense:
            return mixtures.means[members] + mixtures.factors[members] * noise
        result = mixtures.means[members]
        for j in range(noise.shape[1]):
            row = mixtures.factors[members, j * (j + 1) // 2 : (j + 1) * (j + 2) // 2]
            result[:, j] += np.vecdot(row, noise[:, : j + 1])
        return result

    def _log_likelihoods(self, work: predict.Work) -> np.ndarray:
        result = np.empty((self.length, len(work.rows.tiles) * WIDTH))
        predict.log_likelihoods(work, self.mixtures, result)
        return result[:, : work.rows.size]

    def _arrange(self, values: np.ndarray) -> tuple[predict.Work, np.ndarray]:
        rows, order = arrange_rows(values, self.mixtures.origin)
        return predict.new_work(rows, self.sizes.max(), self.dense), order

    def _blocks(self, values: np.ndarray) -> Iterator[tuple[predict.Work, np.ndarray]]:
        """The rows a part at a time, with the row of `values` that each place holds."""
        for start in range(0, len(values), _ROWS):
            work, order = self._arrange(values[start : start + _ROWS])
            yield work, start + order


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """The logarithm of the mean of exp(values) down each column. It overwrites `values`."""
    peak = values.max(axis=0)
    values -= peak
    return peak + np.log(np.exp(values, out=values).mean(axis=0))


def spread_draws(shape: tuple[int, ...], wanted: int) -> np.ndarray:
    """(chain, kept): the positions of about `wanted` draws, evenly spaced in every chain."""
    chains, draws = shape
    each = min(draws, max(1, wanted // chains))
    return np.arange(chains)[:, None] * draws + (np.arange(1, each + 1) * draws // each - 1)
