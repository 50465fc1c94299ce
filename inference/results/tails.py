"""How unusual a row is: the share of the model's own rows that are less likely than it.

A row is compared with simulated ones that have its gaps and its roles, which together are its
*case*. So any score would give uniform probabilities, and ours need use only a few draws.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, smirnov

from ...models.data.table import Table

SCORING_DRAWS = 24  # that a row's score averages
LEAVING_DRAWS = 400  # that are reweighted to leave a row out

_FEWEST, _MOST = 100, 50_000  # simulated rows of a case
_ENOUGH = 10  # less likely ones, at which a small probability is known to about a third
_GROWTH = 3  # of a case's simulations, while they are not enough
_MANY_ALIKE = 15  # fitted rows
_COMPARED = 1000  # fitted rows, beside new ones
_BLOCK = 4_000_000  # numbers held at a time
_TIE = 1e-9  # in nats: far above rounding error, and far below any real difference
_TIES = 4 * _TIE  # spans all the scores of one row


class Yardstick(ABC):
    """A fit's predictive distribution, and its *common* part: what more than a few rows share.

    Attributes
    ----------
    table : Table
        The fitted rows.
    affordable : int
        About how many rows can be scored in a second.
    """

    table: Table
    affordable: int

    @abstractmethod
    def score(self, rows: Table) -> np.ndarray:
        """The log density of the common part. It depends on each row alone."""

    @abstractmethod
    def simulate(self, rows: Table, common: bool, rng: np.random.Generator) -> np.ndarray:
        """A new whole row in place of each: from the `common` part, or else from all."""

    @abstractmethod
    def log_likelihoods(self, which: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """(draw, row), of some fitted rows: under each whole draw, and under its common part."""


def tail_probabilities(
    yardstick: Yardstick, rows: Table, random_ties: bool, rng: np.random.Generator
) -> np.ndarray:
    """Fitted rows are judged by the common part alone, and each as if it had not been fitted."""
    scores, result = _score(yardstick, rows), np.ones(len(rows.values))
    places = _places_in(yardstick.table, rows)
    fitted, owed = np.flatnonzero(places >= 0), np.zeros(len(places))
    for block in _blocks(fitted, _BLOCK // LEAVING_DRAWS):
        owed[block] = np.maximum(_optimism(yardstick, places[block], LEAVING_DRAWS), 0)
    # One of many equal rows sways nothing, and would only change places with nearly equal ones.
    alike = np.unique(np.round(scores[fitted] / _TIES), return_inverse=True)[1]
    counts = None if yardstick.table.counts is None else yardstick.table.counts[places[fitted]]
    owed[fitted] *= np.bincount(alike, counts)[alike] <= _MANY_ALIKE
    scores += _TIE * (rng.random(len(scores)) if random_ties else 2)
    seen = ~np.isnan(rows.values[:, yardstick.table.modelled]).all(axis=1)
    for common in (False, True):
        if len(which := np.flatnonzero(seen & ((places >= 0) == common))):
            comparison = _Comparison(yardstick, rows.take(which), common, rng)
            result[which] = comparison.of(scores[which], owed[which])
    return result


def look_alike(yardstick: Yardstick, new: Table, alarm: float, rng: np.random.Generator) -> bool:
    """Whether new rows score as a sample of the fitted ones do, in the bulk and in the tail.

    It simulates nothing, so it is quick, and holds even where the model fits badly. Each of its two
    tests fails alike rows with about the chance `alarm`.
    """
    table = yardstick.table
    size = len(which := _sample(table, _COMPARED, rng))
    values = np.r_[table.values[which], new.values[_sample(new, len(new.values) + _MOST, rng)]]
    scores = _score(yardstick, Table(values, table.columns))
    scores[:size] -= _optimism(yardstick, which, SCORING_DRAWS)
    if (gaps := np.isnan(values[:, table.modelled])).any():
        # What each gap usually adds is learned from the fitted rows, or on a wide table any gap.
        terms = gaps.sum(axis=1) if gaps.shape[1] * _ENOUGH > size else gaps
        terms, usual = np.c_[np.ones(len(gaps)), terms], np.quantile(scores[:size], 0.01)
        scores -= terms @ np.linalg.lstsq(terms[:size], np.maximum(scores[:size], usual))[0]
    old, added = np.split(scores + _TIE * rng.random(len(scores)), [size])
    low, higher = np.quantile(old, [0.01, 0.05])
    if added.min() < low - max((higher - low) / np.log(5), 1) * np.log(0.01 * len(added) / alarm):
        return False
    ranks = np.sort(np.searchsorted(np.sort(old), added)) / size
    apart = np.abs(ranks - (np.arange(len(added)) + 0.5) / len(added)).max()
    return bool(2 * smirnov(max(size * len(added) // (size + len(added)), 1), apart) > alarm)


def _sample(table: Table, most: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of up to so many rows, without replacement. Counts make repeats."""
    ends = np.arange(len(table.values)) + 1 if table.counts is None else table.counts.cumsum()
    return ends.searchsorted(rng.choice(ends[-1], min(most, ends[-1]), replace=False), "right")


def _places_in(fitted: Table, rows: Table) -> np.ndarray:
    """Each row's position among the fitted ones, if it has the same label and cells; or else -1.

    Where rows have no labels of their own, those are their positions.
    """
    places = np.arange(len(rows.values))
    if rows.index is not None and fitted.index is not None and fitted.index.is_unique:
        places = fitted.index.get_indexer(rows.index)
    places = np.where(places < len(fitted.values), places, -1)
    columns = [*fitted.modelled, *_conditions(fitted)]
    old, new = (x[:, columns] for x in (fitted.values[places], rows.values))
    same = ((old == new) | (np.isnan(old) & np.isnan(new))).all(axis=1)
    if fitted.counts is not None:
        same &= fitted.counts[places] > 0
    # Among few possible rows, some new ones are the same by chance.
    return np.where(same & (2 * same.sum() > len(same) or _is_measured(fitted)), places, -1)


def _is_measured(table: Table) -> bool:
    return any(column.kind == "continuous" and not column.binned for column in table.schema)


def _optimism(yardstick: Yardstick, which: np.ndarray, draws: int) -> np.ndarray:
    """How much of each row's score it owes to its own pull on the parameters.

    Importance weights leave it out. They fail where a row bears on a great many parameters, but its
    log-likelihood is then normal across draws, and the answer is its variance.
    """
    (whole, common), masses = yardstick.log_likelihoods(which, draws), yardstick.table.masses
    weighted = logsumexp(common - whole, axis=0) - logsumexp(-whole, axis=0)
    owed = logsumexp(common, axis=0) - np.log(len(common)) - weighted
    variances, usual = whole.var(axis=0), np.all(whole - common < 1, axis=0)
    owed = np.where(usual & (variances > 1), np.maximum(owed, variances), owed)
    return owed if masses is None else owed * masses[which]


def _score(yardstick: Yardstick, rows: Table) -> np.ndarray:
    """A cell at a spike or a limit has a probability, and the rest of its column a density.

    That is taken per unit of the column's spread, so that the column's units change nothing.
    """
    table, scores = yardstick.table, yardstick.score(rows)
    for j, column in enumerate(table.schema):
        if column.kind == "continuous" and not replace(column, binned=False).exact:
            lower, upper = column.bounds(rows.values[:, j])
            scores += np.log(table.unit[j]) * np.isfinite(upper - lower)
    return scores


def _blocks(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[start : start + size] for start in range(0, len(positions), max(size, 1))]


class _Comparison:
    """Some rows, beside simulations of their cases."""

    def __init__(
        self, yardstick: Yardstick, rows: Table, common: bool, rng: np.random.Generator
    ) -> None:
        self.yardstick, self.rows, self.common, self.rng = yardstick, rows, common, rng
        cases = _cases(rows.values, yardstick.table)
        order = np.argsort(cases, kind="stable")
        self.members = np.split(order, np.flatnonzero(np.diff(cases[order])) + 1)
        self.most = int(np.clip(yardstick.affordable, 20 * _FEWEST, _MOST))
        shares = np.bincount(cases) / len(cases)
        self.first = np.clip(yardstick.affordable * shares, _FEWEST, self.most).astype(int)

    def of(self, scores: np.ndarray, owed: np.ndarray) -> np.ndarray:
        """What a row `owed` to being fitted is taken off, but it still ties with its like."""
        result, groups = np.empty(len(scores)), self.first.cumsum() // _BLOCK
        for group in np.unique(groups):
            cases = np.flatnonzero(groups == group).tolist()
            waiting = {case: self.members[case] for case in cases}
            made = dict.fromkeys(waiting, np.empty(0))
            while waiting:
                # Where many cases are far out, they share the effort of one.
                most = max(self.most * 10 // len(waiting), 10 * _FEWEST)
                for case, more in self._simulate({case: len(made[case]) for case in waiting}):
                    which, start = waiting.pop(case), len(made[case])
                    made[case] = simulated = np.r_[made[case], more]
                    result[which], sure = _estimate(scores[which] - owed[which], simulated, start)
                    if len(lowered := which[owed[which] > _TIES]):
                        ends = np.sort(simulated).searchsorted(scores[lowered] - [[0], [_TIES]])
                        result[lowered] += (ends[0] - ends[1]) / (len(simulated) + 1)
                    if not sure.all() and len(simulated) < min(most, self.most):
                        waiting[case] = which[~sure]
        return result

    def _simulate(self, done: dict[int, int]) -> list[tuple[int, np.ndarray]]:
        """The scores of more rows of some cases, each of which has had so many."""
        table, rng, roles = self.yardstick.table, self.rng, _conditions(self.yardstick.table)
        sizes = [min((_GROWTH - 1) * n or self.first[c], self.most - n) for c, n in done.items()]
        models, scores = np.repeat([self.members[case][0] for case in done], sizes), []
        for block in _blocks(models, _BLOCK // len(table.columns)):
            like = self.rows.take(block)
            values = table.observe(self.yardstick.simulate(like, self.common, rng))
            values[:, roles] = like.values[:, roles]
            values[np.isnan(like.values)] = np.nan
            scores.append(_score(self.yardstick, replace(like, values=values)))
        found = np.concatenate(scores) + _TIE * rng.random(len(models))
        return list(zip(done, np.split(found, np.cumsum(sizes)[:-1]), strict=True))


def _conditions(table: Table) -> list[int]:
    """The columns that a row's distribution depends on."""
    return sorted({*table.playing()} - {*table.modelled, *table.playing("sample_weight")})


def _cases(values: np.ndarray, table: Table) -> np.ndarray:
    """A number for each row, which rows share if they have the same gaps and roles."""
    gaps = np.packbits(np.isnan(values[:, table.modelled]), axis=1)
    roles = values.take(_conditions(table), axis=1).view(np.uint8)
    keys = np.ascontiguousarray(np.hstack([gaps, roles]))
    return np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], return_inverse=True)[1]


def _estimate(
    scores: np.ndarray, simulated: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tail probabilities, and whether enough simulations lie below each score.

    A score that had too few among the first `start` takes the length of the run that gave it
    enough, as in Besag & Clifford's sequential test. Its rank at the end would not be uniform.
    Past the lowest simulation, the tail is that which an exponential would predict.
    """
    ordered, size = np.sort(simulated), len(simulated)
    result = np.interp(scores, ordered, np.arange(1, size + 1)) / (size + 1)
    scale = max(np.mean(ordered[_ENOUGH] - ordered[:_ENOUGH]), 1.0)
    result *= (1 + np.maximum(ordered[0] - scores, 0) / (_ENOUGH * scale)) ** -float(_ENOUGH)
    result[scores > ordered[-1]] = (size + 0.5) / (size + 1)
    sure = scores > ordered[_ENOUGH - 1]
    for block in _blocks(np.flatnonzero(sure & (start > 0)), _BLOCK // size):
        below = np.cumsum(simulated < scores[block, None], axis=1, dtype=np.int32)
        result[block] = _ENOUGH / (np.argmax(below == _ENOUGH, axis=1) + 1.5)
    return result, sure
