"""The kernel of counts.

For n counts that sum to s, under dispersion r and a Beta(a, b) prior, a cluster's evidence is
B(a + s, b + nr)/B(a, b). Each count x adds a factor Γ(x + r)/(Γ(r) x!), whatever its cluster. The
dispersions are drawn under both, and the components after them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ....models.families.counts import SHAPE, CountLogitsRV, Counts
from ...draws import Arrays
from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.simd import WIDTH
from ...numerics.streams import Stream, accept, draw_log_gamma
from ...numerics.triangular import Array
from ..state import Membership, row_weights
from . import ops
from .base import Block, Costs, Kernel, kernel_for
from .lookup import Codes, Lookup, LookupBlock, new_codes, new_lookup, register_lookup
from .sums import register_sums


class CountDensity(NamedTuple):
    lookup: Lookup
    parameters: Array  # (K, 2D): logits; and in a stored component, the dispersions
    dispersions: Array  # (D,)
    log_factorials: Array  # (codes,)


class CountTally(NamedTuple):
    cells: Codes
    membership: Membership
    sums: Array  # (slots, 2D): n and s of each column in turn
    parameters: Array
    dispersions: Array
    center: Array  # (D,)
    terms: Array  # (slots, D, 2): for dealing, a log density's constant and slope


@lean
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@lean
def _prepare(density: CountDensity, size: int) -> None:
    cells, table, room = density.lookup.cells, density.lookup.table, density.lookup.room[0]
    for j, r in enumerate(density.dispersions):
        for first in range(0, size, WIDTH):
            group, lanes = table[first // WIDTH], min(WIDTH, size - first)
            slopes, constant = density.lookup.room[1], math.lgamma(r)
            for lane in range(lanes):
                logit = density.parameters[first + lane, j]
                room[lane], slopes[lane] = -r * _softplus(logit) - constant, -_softplus(-logit)
            for code in range(cells.starts[j], cells.starts[j + 1]):
                x = cells.values[code]
                base = math.lgamma(x + r) - density.log_factorials[code]
                for lane in range(lanes):
                    group[code, lane] = base + room[lane] + x * slopes[lane]


@inlined
def _add_row(tally: CountTally, k: int, row: int, copies: float) -> None:
    for j, code in enumerate(tally.cells.codes[row]):
        tally.sums[k, 2 * j] += copies * (code < tally.cells.starts[-1])
        tally.sums[k, 2 * j + 1] += copies * tally.cells.values[code]


register_lookup(CountDensity, _prepare)
register_sums(CountTally, _add_row)


@inlined
def _posterior(tally: CountTally, k: int, j: int, r: float) -> tuple[float, float]:
    """a + s, and b + nr."""
    rows = SHAPE / tally.center[j] + tally.sums[k, 2 * j]
    return SHAPE + tally.sums[k, 2 * j + 1], 1.0 + rows * r


@lean
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@lean
def _column_evidence(tally: CountTally, k: int, j: int, r: float) -> float:
    prior = _log_beta(SHAPE, 1.0 + SHAPE / tally.center[j] * r)
    return _log_beta(*_posterior(tally, k, j, r)) - prior


@ops.log_evidence.of(CountTally)
@lean
def _log_evidence(tally: CountTally, k: int) -> float:
    result = 0.0
    for j, r in enumerate(tally.dispersions):
        result += _column_evidence(tally, k, j, r)
    return result


@ops.log_ratio.of(CountTally)
@lean
def _log_ratio(tally: CountTally, k: int, row: int, inside: bool) -> float:
    sign, result = -1.0 if inside else 1.0, 0.0
    for j, code in enumerate(tally.cells.codes[row]):
        if code < tally.cells.starts[-1]:
            x, r = tally.cells.values[code], tally.dispersions[j]
            a, b = _posterior(tally, k, j, r)
            result += sign * (_log_beta(a + sign * x, b + sign * r) - _log_beta(a, b))
    return result


@ops.refresh.of(CountTally)
@lean
def _refresh(tally: CountTally, part: int) -> None:
    for j, r in enumerate(tally.dispersions):
        a, b = _posterior(tally, part, j, r)
        tally.terms[part, j, 0] = -r * math.log1p(a / b)
        tally.terms[part, j, 1] = -math.log1p(b / a)


@ops.log_predictive.of(CountTally)
@inlined
def _log_predictive(tally: CountTally, part: int, row: int) -> float:
    result = 0.0
    for j, code in enumerate(tally.cells.codes[row]):
        result += tally.terms[part, j, 0] * (code < tally.cells.starts[-1])
        result += tally.terms[part, j, 1] * tally.cells.values[code]
    return result


@lean_kernel
def _learn(tally: CountTally, stream: Stream, size: int, proposed: Array, gains: Array) -> None:
    """`gains` has all of each proposal's log ratio but the clusters' evidence."""
    for j, r in enumerate(tally.dispersions):
        gain = gains[j]
        for k in range(size):
            gain += _column_evidence(tally, k, j, proposed[j]) - _column_evidence(tally, k, j, r)
        if accept(stream.rng, gain):
            tally.dispersions[j] = proposed[j]


@lean_kernel
def _draw(tally: CountTally, stream: Stream, size: int, empty: bool) -> None:
    for k in range(size):
        for j, r in enumerate(tally.dispersions):
            if (tally.membership.counts[k] == 0) == empty:
                a, b = _posterior(tally, k, j, r)
                logit = draw_log_gamma(stream.rng, a) - draw_log_gamma(stream.rng, b)
                tally.parameters[k, j] = logit


@lean_kernel
def _log_occam_factor(tally: CountTally, size: int) -> float:
    result = 0.0
    for k in range(size):
        result += _log_evidence(tally, k)
        for j, r in enumerate(tally.dispersions):
            logit, n, s = tally.parameters[k, j], tally.sums[k, 2 * j], tally.sums[k, 2 * j + 1]
            result += n * r * _softplus(logit) + s * _softplus(-logit)
    return result


class CountKernel(Kernel[Counts]):
    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Codes:
        counts = self.family.counts(cells)
        values = [np.unique(x[~np.isnan(x)]) for x in counts.T]
        levels = np.transpose(
            [each.searchsorted(x) for each, x in zip(values, counts.T, strict=True)]
        )
        levels[np.isnan(counts)] = -1
        return new_codes(levels, order, list(map(len, values)), np.hstack(values))

    def start(self, rows: Codes, membership: Membership) -> Block[Counts]:
        return CountBlock(self.family, rows, membership)

    def store(self, parts: Arrays) -> Any:
        stacked = np.hstack([parts["count_logits"], parts["dispersions"]]).copy()
        return stacked, self.family.means(parts).copy(), np.arange(len(self.family.columns) + 1)

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        """The first component that is selected brings the dispersions with it."""
        codes, parameters = self.lay_out(cells, order), np.zeros((capacity, stored[0].shape[1]))
        dispersions = parameters[0, cells.shape[1] :]
        lookup = new_lookup(codes, capacity, stored)
        return CountDensity(lookup, parameters, dispersions, gammaln(codes.values + 1))

    def fill(self, density: CountDensity, mixtures: int) -> np.ndarray:
        return density.lookup.filled[: density.lookup.cells.size] / mixtures


kernel_for.register(Counts, CountKernel)


class CountBlock(LookupBlock[Counts]):
    asks = True

    def __init__(self, family: Counts, cells: Codes, membership: Membership) -> None:
        slots, columns = len(membership.counts), len(family.columns)
        r, center = np.full(columns, family.dispersions.first), np.array(family.center, float)
        parameters, terms = np.tile(np.log(center / r), (slots, 1)), np.zeros((slots, columns, 2))
        sums = np.zeros((slots, 2 * columns))
        self.tally = CountTally(cells, membership, sums, parameters, r, center, terms)
        lookup = new_lookup(cells, slots)
        self.density = CountDensity(lookup, parameters, r, gammaln(cells.values + 1))
        copies = row_weights(membership).repeat(columns)
        self.frequencies = np.bincount(cells.codes[: cells.size].ravel(), copies, len(cells.values))
        self.owners = np.repeat(np.arange(columns), np.diff(cells.starts))
        self.family = family
        self.pending: Any = None  # proposed dispersions, and what the rows say of them
        self.costs = Costs(
            sweep=0.001,
            deal=columns * 0.006,
            reseat=columns * 0.12,
            parameters=0.3 + columns * 0.2,
            entries=columns,
            latent=columns * 0.0015,
            overhead=40.0 + 0.06 * len(cells.values),
        )
        self.__setstate__({})

    def condition(self, family: Counts) -> None:
        self.family, self.tally.center[:] = family, family.center

    def read(self, values: Arrays, used: np.ndarray) -> None:
        self.tally.dispersions[:], self.pending = values["dispersions"], None
        self.tally.parameters[: len(used)] = values["count_logits"][used]

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        r, center = self.tally.dispersions, self.tally.center
        unused = CountLogitsRV.draw(None, rng, *np.tile([r, center], slots - size))  # type: ignore[arg-type]
        logits = np.concatenate([self.tally.parameters[:size], unused.reshape(-1, len(r))])
        return {"count_logits": logits, "dispersions": r.copy()}

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        shared = self.tally.dispersions[None].repeat(size, axis=0)
        return {"count_logits": self.tally.parameters[:size].copy(), "dispersions": shared}, {}

    def ask(self, rng: np.random.Generator) -> Any:
        """The dispersions, and proposals at distances from about 1/√N to 3 in their logarithms."""
        r = self.tally.dispersions
        steps = 3.0 * self.tally.membership.counts.sum() ** (-0.4 * rng.random(len(r)))
        return np.array([r, r * np.exp(steps * rng.standard_normal(len(r)))])

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        r = question[:, self.owners]
        terms = gammaln(self.tally.cells.values[:-1] + r) - gammaln(question)[:, self.owners]
        gains = self.frequencies[:-1] * (terms[1] - terms[0])
        return np.bincount(self.owners, gains, question.shape[1])

    def decide(self, rng: np.random.Generator, question: Any, answer: Any) -> None:
        prior = self.family.dispersions.log_density(question)
        self.pending = question, answer + prior[1] - prior[0]

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        if self.pending is not None:
            ((asked, proposed), gains), self.pending = self.pending, None
            if (asked == self.tally.dispersions).all():  # the search may have gone back since
                _learn(self.pinned, stream, size, proposed, gains)
        _draw(self.pinned, stream, size, False)

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        _draw(self.pinned, stream, size, True)

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self.tally.parameters], [self.tally.dispersions]

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """On the scale on which every cluster has a variance of about 1."""
        cells, r = self.tally.cells, self.tally.dispersions
        codes = cells.codes[rows]
        counts = np.where(codes < cells.starts[-1], cells.values[codes], self.tally.center)
        return 2 * np.sqrt(r) * np.arcsinh(np.sqrt(counts / r))

    def log_occam_factor(self, size: int) -> float:
        prior = self.family.dispersions.log_density(self.tally.dispersions).sum()
        return _log_occam_factor(self.pinned, size) + prior
