"""A sample of a table's rows as points: what the rule for clusters sees of any kind of column."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ....models.data.columns import Column
from ....models.data.table import Table
from ....models.families.exponential import ExponentialFamily
from ...mixture.predict import Densities

_ROWS = 2500  # fixed, so that the rule does not grow keener as rows are added
_OF_A_PIECE = 40  # the fewest rows that are taken of it, if it has them
_NEIGHBORS = 10
_MOST_NUMBERS = 64  # columns: a wider table is seen through its principal components
_PRINCIPAL = 20
_MOST_TELLING = 200  # columns that are looked at, of numbers and of labels
_AT_A_TIME = 1000  # columns, which bounds the memory that a wide table takes
_LEVEL_STEP = 1.5  # so that a change of label is as long as about two spreads of a measurement
_WILD = 6.0  # spreads, beyond which a cell does not widen the metric
_TREE_DIMENSIONS = 12  # beyond which a k-d tree is slower than all the distances


class Points(NamedTuple):
    """Some rows, with no gaps and no ties. Small pieces have more than their share of them."""

    rows: np.ndarray  # (point,): the table's
    weights: np.ndarray  # (point,): how many rows each stands for
    lots: np.ndarray  # (point,): uniform, to thin the points by
    numbers: np.ndarray  # (point, column): the columns that have an order
    levels: np.ndarray  # (point, column): the codes of those that have none
    whitened: np.ndarray  # `numbers`, in the metric of the typical piece
    neighbors: np.ndarray  # (point, neighbour)
    rated: bool  # whether `numbers` are all ratings, whose ends pile up

    def evenly(self, chosen: np.ndarray) -> np.ndarray:
        """Those of the points `chosen` (a mask) that are a simple random sample of their rows."""
        return chosen & (self.lots * self.weights[chosen].max() <= self.weights)

    def among(self, chosen: np.ndarray, numbers: np.ndarray, pieces: np.ndarray) -> "Points":
        """Only the points `chosen`, with other `numbers`."""
        levels = self.levels[chosen]
        whitened = numbers @ _metric(numbers, np.unique(pieces, return_inverse=True)[1])
        neighbors = _nearest(np.hstack([whitened, *_flags(levels)]))
        kept = (each[chosen] for each in (self.rows, self.weights, self.lots))
        return Points(*kept, numbers, levels, whitened, neighbors, self.rated)  # type: ignore[call-arg]


def sample_points(
    table: Table, pieces: np.ndarray, densities: Densities, rng: np.random.Generator
) -> Points:
    """`pieces` labels the table's rows by their components, and `densities` fill the gaps."""
    rows, weights = _sample(table, pieces, rng)
    values, pieces = table.values[rows], np.unique(pieces[rows], return_inverse=True)[1]
    if (unknown := np.isnan(values) | table.uncertain)[:, table.described].any():
        values[unknown] = densities.draw_gaps(values, 1, rng, unknown)[0]
    ordered, named = [], []
    families = [x.family for x in densities.kernels if isinstance(x.family, ExponentialFamily)]
    theirs = {j: family for family in families for j in family.columns}
    for j in _looked_at(table, values, pieces):
        column, x = table.schema[j], values[:, j]
        if column.kind == "category" or len(column.support) == 2:
            named.append(np.unique(x, return_inverse=True)[1])
        elif j in theirs and column.kind == "continuous":
            ordered += _as_statistics(theirs[j], x)
        else:
            ordered.append(_as_numbers(column, x, table.center[j], table.unit[j], pieces, rng))
        if column.spike is not None and not column.coded:
            named.append(x == column.spike)
    spread, middles = np.reshape(ordered, (-1, 2, len(rows))).transpose(1, 2, 0)
    numbers, middles = _narrowed(spread, middles, pieces)
    levels = np.reshape(named, (-1, len(rows))).T.astype(int)
    levels = levels[:, _most_telling(levels, pieces)]
    metric = _metric(numbers, pieces)
    # The last column breaks ties between equal rows at random.
    space = np.hstack([middles @ metric, *_flags(levels), 1e-3 * rng.random((len(rows), 1))])
    lots = rng.random(len(rows))
    rated = all(table.schema[j].kind in ("category", "ordinal") for j in table.modelled)
    return Points(rows, weights, lots, numbers, levels, numbers @ metric, _nearest(space), rated)


def _flags(levels: np.ndarray) -> list[np.ndarray]:
    return [_LEVEL_STEP * (x[:, None] == np.arange(x.max() + 1)) for x in levels.T]


def _looked_at(table: Table, values: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """The modelled columns; or of very many, the most telling of each thousand."""
    if len(table.described) <= _AT_A_TIME:
        return table.described
    parts = np.array_split(table.described, -(-len(table.described) // _AT_A_TIME))
    return np.concatenate([part[_most_telling(values[:, part], pieces)] for part in parts])


def _sample(
    table: Table, pieces: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows, with repeats if they have counts, and how many each stands for."""
    counts = _believed_counts(table)
    if table.masses is not None:  # a sample of the population, by rejection
        kept = rng.random(len(counts)) < table.masses
        kept[np.unique(pieces, return_index=True)[1]] = True
        counts = counts * kept
    sizes = np.bincount(pieces, counts).astype(int)
    taken = np.minimum(sizes, np.maximum(_OF_A_PIECE, sizes * _ROWS // sizes.sum()))
    starts, order = sizes.cumsum() - sizes, np.argsort(pieces, kind="stable")
    ranks = [
        a + rng.choice(n, m, replace=False) for a, n, m in zip(starts, sizes, taken, strict=True)
    ]
    rows = order[counts[order].cumsum().searchsorted(np.concatenate(ranks), "right")]
    return rows, (sizes / np.maximum(taken, 1)).repeat(taken)


def _believed_counts(table: Table) -> np.ndarray:
    """How often each row counts: never if it is empty, and once if it repeats a measurement.

    Rounded measurements do tie, so there only a repeat far beyond the usual is cut down. Zeros,
    spikes and limits are no measurements.
    """
    values = table.values[:, table.modelled[:_MOST_TELLING]]
    counts = np.ones(len(values), int) if table.counts is None else table.counts
    counts = counts * ~np.isnan(table.values)[:, table.modelled].all(axis=1)
    measured = [j for j in table.modelled[:_MOST_TELLING] if table.schema[j].kind == "continuous"]
    if not measured:
        return counts
    steps, unmeasured = [table.schema[j].step for j in measured], np.ones(len(counts), bool)
    for j in measured:
        x, column = table.values[:, j], table.schema[j]
        piles = [
            each for each in (0, column.spike, column.floor, column.ceiling) if each is not None
        ]
        unmeasured &= np.isnan(x) | np.isin(x, piles)
    bits = np.ascontiguousarray(np.nan_to_num(values + 0.0, nan=np.pi)).view(np.uint64)
    odd = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    hashes = (bits ^ (bits >> 29)) @ odd
    if table.counts is None and np.diff(np.sort(hashes)).all():
        return counts
    _, first, same = np.unique(hashes, return_index=True, return_inverse=True)
    repeats, believed = np.bincount(same, counts).astype(int), np.zeros_like(counts)
    most = 3 * np.quantile(repeats[repeats > 0], 0.9, method="higher") if all(steps) else 1
    believed[first] = np.where(unmeasured[first], repeats, np.minimum(repeats, most))
    return believed


def _as_numbers(
    column: Column,
    x: np.ndarray,
    center: float,
    unit: float,
    pieces: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A column on a scale near 1: with each value spread over its interval, and at its middle."""
    spread = np.array([rng.random(len(x)), np.full(len(x), 0.5)])
    if column.kind == "ordinal":
        return np.searchsorted(column.support, column.observe(x)) + spread
    if column.kind == "count":
        return np.sqrt(column.to_counts(x) + spread)
    if (spiked := x == column.spike).any():  # it tells nothing of the measurement: others lend one
        x = np.where(spiked, rng.choice(x[~spiked], len(x)) if not spiked.all() else center, x)
        for piece in np.unique(pieces[spiked]):
            own = pieces == piece
            if len(lenders := x[own & ~spiked]):
                x[own & spiked] = rng.choice(lenders, np.sum(own & spiked))
    result = x + (column.step or 1e-12 * unit) * (spread - 0.5)
    for limit in (column.floor, column.ceiling):
        # A pile would leave a valley beside it, so it becomes the mirror image of its neighbours.
        if (piled := x == limit).any() and not piled.all():
            offsets = result[0, ~piled] - limit
            nearest = offsets[np.argsort(np.abs(offsets))[: piled.sum()]]
            result[0, piled] = limit - rng.choice(nearest, piled.sum()) * (
                0.9 + spread[0, piled] / 5
            )
    return (result - center) / unit


def _as_statistics(family: ExponentialFamily, x: np.ndarray) -> list[np.ndarray]:
    """A column of a user's family, whose values need not lie on a line: angles do not."""
    found = [np.ravel(each) for each in family.statistics(x[:, None])]
    return [np.array([(each - each.mean()) / each.std()] * 2) for each in found if np.ptp(each)]


def _residuals(x: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    members = pieces == np.arange(pieces.max() + 1)[:, None]
    return x - (members @ x / members.sum(axis=1, keepdims=True))[pieces]


def _most_telling(x: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """The columns in which the pieces differ most, in their order."""
    left = _residuals(x, pieces).var(axis=0) / (x.var(axis=0) + 1e-300)
    return np.sort(np.argsort(left, kind="stable")[:_MOST_TELLING])


def _narrowed(
    numbers: np.ndarray, middles: np.ndarray, pieces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of a wide table, the principal components of its most telling columns."""
    if numbers.shape[1] <= _MOST_NUMBERS:
        return numbers, middles
    numbers = numbers[:, _most_telling(numbers, pieces)]
    scaled = (numbers - numbers.mean(axis=0)) / (_residuals(numbers, pieces).std(axis=0) + 1e-12)
    directions, lengths, _ = np.linalg.svd(scaled, full_matrices=False)
    principal = (directions * lengths)[:, :_PRINCIPAL]
    return principal, principal


def _metric(numbers: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """What whitens the pooled covariance within pieces. Few rows shrink it to its diagonal."""
    residuals, (rows, columns) = _residuals(numbers, pieces), numbers.shape
    spreads = np.quantile(np.abs(residuals), 0.9, axis=0) + 1e-12
    residuals = np.clip(residuals / spreads, -_WILD, _WILD)
    within = residuals.T @ residuals / rows + (1e-9 + (columns / rows) ** 2) * np.eye(columns)
    return np.linalg.inv(np.linalg.cholesky(within)).T / spreads[:, None]


def _nearest(space: np.ndarray) -> np.ndarray:
    count = min(_NEIGHBORS, len(space) // 8 + 1, len(space) - 1)
    if space.shape[1] <= _TREE_DIMENSIONS and count:
        return KDTree(space).query(space, count + 1)[1][:, 1:]
    distances = cdist(space, space, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, count, axis=1)[:, :count]
