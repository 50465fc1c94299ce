"""The kernel of categories, ratings and spikes.

With n rows down a branch whose Dirichlet parameter is a, and N and A for its whole choice, a
cluster's evidence is the product of Γ(a + n)/Γ(a) over branches, and of Γ(A)/Γ(A + N) over choices.
The shares and concentrations are drawn under that, and the components after them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ....models.core import draw_log_gammas
from ....models.families.categorical import Categorical, Tree
from ...draws import Arrays
from ...numerics.jit import inlined, lean, lean_kernel
from ...numerics.simd import WIDTH
from ...numerics.streams import Stream, accept, draw_log_gamma, draw_step
from ...numerics.triangular import Array
from ..state import Membership
from . import ops
from .base import Block, Costs, Kernel, kernel_for
from .lookup import Codes, Lookup, LookupBlock, new_codes, new_lookup, register_lookup
from .sums import register_sums

_MOST_AXES = 12  # of one category, in the search's coordinates
_LEARNING = 0.25  # the share of choices whose prior is drawn in a round


class LevelDensity(NamedTuple):
    lookup: Lookup
    tree: Tree
    parameters: Array  # (K, branches): log chances


class LevelTally(NamedTuple):
    cells: Codes
    membership: Membership
    tree: Tree
    sums: Array  # (slots, levels + 1): rows at each, and gaps
    parameters: Array
    concentration: Array  # (choices,)
    shares: Array  # (branches,)
    prior: Array  # (4, choices): mu and sigma of the first; the shape and scale of the second
    held: Array  # (slots, branches): room for the rows down each
    logs: Array  # (slots, 2, levels + 1): log predictive chances, with and without one such row


@lean
def _prepare(density: LevelDensity, size: int) -> None:
    ranges = density.tree.ranges
    for k in range(size):
        table, lane = density.lookup.table[k // WIDTH], k % WIDTH
        for level in range(len(table)):
            table[level, lane] = 0.0
        for branch in range(len(ranges)):
            for level in range(ranges[branch, 0], ranges[branch, 1]):
                table[level, lane] += density.parameters[k, branch]


@inlined
def _add_row(tally: LevelTally, k: int, row: int, copies: float) -> None:
    sums = tally.sums[k]
    for code in tally.cells.codes[row]:
        sums[code] += copies


register_lookup(LevelDensity, _prepare)
register_sums(LevelTally, _add_row)


@lean
def _count_branches(tally: LevelTally, k: int) -> None:
    ranges = tally.tree.ranges
    for branch in range(len(ranges)):
        held = 0.0
        for level in range(ranges[branch, 0], ranges[branch, 1]):
            held += tally.sums[k, level]
        tally.held[k, branch] = held


@lean
def _totals(tally: LevelTally, k: int, choice: int) -> tuple[float, float]:
    """A and N."""
    shares = rows = 0.0
    for branch in range(tally.tree.choices[choice], tally.tree.choices[choice + 1]):
        shares, rows = shares + tally.shares[branch], rows + tally.held[k, branch]
    return shares * tally.concentration[choice], rows


@lean
def _log_rising(start: float, steps: float) -> float:
    if steps > 4 or steps != int(steps):
        return math.lgamma(start + steps) - math.lgamma(start)
    product = 1.0
    for step in range(int(steps)):
        product *= start + step
    return math.log(product) if steps else 0.0


@lean
def _choice_evidence(tally: LevelTally, k: int, choice: int) -> float:
    result = -_log_rising(*_totals(tally, k, choice))
    for branch in range(tally.tree.choices[choice], tally.tree.choices[choice + 1]):
        start = tally.concentration[choice] * tally.shares[branch]
        result += _log_rising(start, tally.held[k, branch])
    return result


@ops.log_evidence.of(LevelTally)
@lean
def _log_evidence(tally: LevelTally, k: int) -> float:
    _count_branches(tally, k)
    result = 0.0
    for choice in range(len(tally.concentration)):
        result += _choice_evidence(tally, k, choice)
    return result


@lean
def _tabulate(tally: LevelTally, k: int, without: int) -> None:
    logs, ranges = tally.logs[k, without], tally.tree.ranges
    for level in range(len(logs)):
        logs[level] = 0.0
    for choice, concentration in enumerate(tally.concentration):
        total, rows = _totals(tally, k, choice)
        total += max(rows - without, 0.0)
        for branch in range(tally.tree.choices[choice], tally.tree.choices[choice + 1]):
            held = max(tally.held[k, branch] - without, 0.0)
            chance = math.log((concentration * tally.shares[branch] + held) / total)
            for level in range(ranges[branch, 0], ranges[branch, 1]):
                logs[level] += chance


@ops.refresh.of(LevelTally)
@lean
def _refresh(tally: LevelTally, k: int) -> None:
    _count_branches(tally, k)
    _tabulate(tally, k, 0)


@ops.factor.of(LevelTally)
@lean
def _factor(tally: LevelTally, k: int) -> None:
    _refresh(tally, k)
    _tabulate(tally, k, 1)


@ops.log_ratio.of(LevelTally)
@inlined
def _log_ratio(tally: LevelTally, k: int, row: int, inside: bool) -> float:
    logs, result = tally.logs[k, int(inside)], 0.0
    for code in tally.cells.codes[row]:
        result += logs[code]
    return result


@ops.log_predictive.of(LevelTally)
@inlined
def _log_predictive(tally: LevelTally, part: int, row: int) -> float:
    return _log_ratio(tally, part, row, False)


@lean
def _log_prior(tally: LevelTally, choice: int) -> float:
    """Of the logarithms of a choice's concentration and shares."""
    mu, sigma, shape, scale = tally.prior[:, choice]
    result = -0.5 * ((math.log(tally.concentration[choice]) - mu) / sigma) ** 2
    for share in tally.shares[tally.tree.choices[choice] : tally.tree.choices[choice + 1]]:
        result += shape * math.log(share) - share / scale
    return result


@lean
def _learn(tally: LevelTally, rng: np.random.Generator, size: int, choice: int) -> None:
    """Metropolis steps on the logarithm of the concentration, and of each share."""
    concentration, shares, before = tally.concentration, tally.shares, tally.concentration[choice]
    gain = 0.0
    for sign in (-1.0, 1.0):
        gain += sign * _log_prior(tally, choice)
        for k in range(size):
            gain += sign * _choice_evidence(tally, k, choice)
        concentration[choice] *= math.exp(rng.standard_normal()) if sign < 0 else 1.0
    if not accept(rng, gain):
        concentration[choice] = before
    for k in range(size):
        tally.logs[k, 0, 0] = _totals(tally, k, choice)[1]
    total, c = _totals(tally, 0, choice)[0], concentration[choice]
    for branch in range(tally.tree.choices[choice], tally.tree.choices[choice + 1]):
        step, old = draw_step(rng), shares[branch]
        new = old * math.exp(step)
        gain, changed = tally.prior[2, choice] * step - (new - old) / tally.prior[3, choice], total
        changed += c * (new - old)
        for k in range(size):
            held, rows = tally.held[k, branch], tally.logs[k, 0, 0]
            gain += _log_rising(c * new, held) - _log_rising(c * old, held)
            gain += _log_rising(total, rows) - _log_rising(changed, rows)
        if accept(rng, gain):
            shares[branch], total = new, changed


@lean_kernel
def _draw(tally: LevelTally, stream: Stream, size: int, empty: bool, learning: float) -> None:
    """The components that are `empty`, or else the prior and the others."""
    rng, choices = stream.rng, tally.tree.choices
    for k in range(size):
        _count_branches(tally, k)
    for choice in range(len(choices) - 1):
        if not empty and rng.random() < learning:
            _learn(tally, rng, size, choice)
        for k in range(size):
            if (tally.membership.counts[k] == 0) != empty:
                continue
            logs, peak = tally.parameters[k, choices[choice] : choices[choice + 1]], -np.inf
            for i in range(len(logs)):
                start = tally.concentration[choice] * tally.shares[choices[choice] + i]
                logs[i] = draw_log_gamma(rng, start + tally.held[k, choices[choice] + i])
                peak = max(peak, logs[i])
            total = 0.0
            for each in logs:
                total += math.exp(each - peak)
            total = math.log(total)
            for i in range(len(logs)):
                logs[i] -= peak
                logs[i] -= total


@lean_kernel
def _log_occam_factor(tally: LevelTally, size: int) -> float:
    result = 0.0
    for k in range(size):
        result += _log_evidence(tally, k)
        for branch, held in enumerate(tally.held[k]):
            result -= held * tally.parameters[k, branch]
    for choice in range(len(tally.concentration)):
        result += _log_prior(tally, choice)
    return result


class LevelKernel(Kernel[Categorical]):
    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Codes:
        family = self.family
        levels = np.transpose([family.level(j, column) for j, column in enumerate(cells.T)])
        levels[np.isnan(cells)] = -1
        return new_codes(levels, order, np.diff(family.tree.starts), np.hstack(family.supports))

    def start(self, rows: Codes, membership: Membership) -> Block[Categorical]:
        return LevelBlock(self.family, rows, membership)

    def store(self, parts: Arrays) -> Any:
        logs = np.ascontiguousarray(self.family.normalized(parts["level_logits"]))
        return logs, np.ascontiguousarray(self.family.probabilities(parts)), self.family.tree.starts

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        lookup = new_lookup(self.lay_out(cells, order), capacity, stored)
        return LevelDensity(lookup, self.family.tree, np.zeros((capacity, self.family.entries)))

    def fill(self, density: LevelDensity, mixtures: int) -> np.ndarray:
        return self.family.estimate(density.lookup.filled[: density.lookup.cells.size] / mixtures)


kernel_for.register(Categorical, LevelKernel)


class LevelBlock(LookupBlock[Categorical]):
    def __init__(self, family: Categorical, cells: Codes, membership: Membership) -> None:
        tree, slots, columns = family.tree, len(membership.counts), len(family.columns)
        choices, branches, levels = len(tree.choices) - 1, family.entries, len(cells.values)
        parameters = family.normalized(np.zeros((slots, branches))).copy()
        self.tally = LevelTally(
            *(cells, membership, tree, np.zeros((slots, levels)), parameters),
            concentration=np.exp(np.broadcast_to(family.concentration.mu, choices)),
            shares=np.ones(branches),
            prior=np.zeros((4, choices)),
            held=np.zeros((slots, branches)),
            logs=np.zeros((slots, 2, levels)),
        )
        self.density = LevelDensity(new_lookup(cells, slots), tree, parameters)
        self.condition(family)
        self.axes = [
            _axes(len(x), kind.kind) for x, kind in zip(family.supports, family.kinds, strict=True)
        ]
        self.costs = Costs(
            sweep=0.001,
            deal=columns * 0.003,
            reseat=columns * 0.001 + branches * 0.002,
            parameters=0.3 + branches * 0.04,
            entries=sum(each.shape[1] for each in self.axes),
            latent=columns * 0.0015,
        )
        self.__setstate__({})

    def condition(self, family: Categorical) -> None:
        self.family, concentration, shares = family, family.concentration, family.shares
        given = concentration.mu, concentration.sigma, shares.shape, shares.scale
        for row, value in zip(self.tally.prior, given, strict=True):
            row[:] = value

    def read(self, values: Arrays, used: np.ndarray) -> None:
        self.tally.concentration[:] = values["level_concentration"]
        self.tally.shares[:] = values["level_shares"]
        self.tally.parameters[: len(used)] = self.family.normalized(values["level_logits"][used])

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        """Each choice's total, which no row depends on, is a fresh draw from the prior."""
        tally, tree = self.tally, self.family.tree
        shapes = np.tile(tally.concentration[tree.owners] * tally.shares, slots)
        logits = draw_log_gammas(rng, shapes).reshape(slots, -1)
        logits[:size] += tally.parameters[:size] - self.family.normalized(logits[:size])
        learned = {"level_concentration": tally.concentration, "level_shares": tally.shares}
        return {name: each.copy() for name, each in learned.items()} | {"level_logits": logits}

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        return {"level_logits": self.tally.parameters[:size].copy()}, {}

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        _draw(self.pinned, stream, size, False, 1.0 if adaptation > 0.1 else _LEARNING)

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        if not self.tally.membership.counts[:size].all():
            _draw(self.pinned, stream, size, True, 0.0)

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self.tally.parameters], [self.tally.concentration, self.tally.shares]

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        levels = self.tally.cells.codes[rows] - self.tally.cells.starts[:-1]
        return np.hstack([x.take(levels[:, j], 0, mode="clip") for j, x in enumerate(self.axes)])

    def log_occam_factor(self, size: int) -> float:
        return _log_occam_factor(self.pinned, size)


def _axes(levels: int, kind: str) -> np.ndarray:
    """Each level as a point, and last a gap. Two rows of a cluster are about 1 apart."""
    if kind == "category" and levels > 2:
        points = 2.0 * np.eye(min(levels, _MOST_AXES))[np.arange(levels) % _MOST_AXES]
    else:
        points = np.linspace(0.0, 3.0 + (levels > 2), levels)[:, None]
    return np.vstack([points, points.mean(axis=0)])
