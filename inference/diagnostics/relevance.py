"""How much each column has to do with the clusters or features that were found."""

import numpy as np

from ...models.data.table import Table

_ROWS = 100_000
_REACH = 10.0  # units from the centre: one wild cell must not decide a column's relevance


def relevance(table: Table, found: np.ndarray) -> np.ndarray:
    """The share of each column's variance that a regression on `found` explains, beyond chance.

    `found` is each row's label, or else (row, feature). An unordered category counts as one 0/1
    column for each level. A column that was left out has NaN.
    """
    rows = np.arange(0, len(found), len(found) // _ROWS + 1)
    weights = np.ones(len(rows)) if table.counts is None else table.counts[rows].astype(float)
    design = found[rows, None] == np.unique(found) if found.ndim == 1 else found[rows]
    design = np.column_stack([np.ones(len(rows)), design])
    result = np.full(len(table.columns), np.nan)
    cells = np.clip((table.values[rows] - table.center) / table.unit, -_REACH, _REACH)
    odd = np.isnan(cells).any(axis=0)
    odd |= [x.kind == "category" or x.spike is not None for x in table.schema]
    plain = table.modelled[~odd[table.modelled]]
    result[plain] = _share(*_squares(design, cells[:, plain], weights))
    for j in table.modelled[odd[table.modelled]]:
        column, x = table.schema[j], table.values[rows, j]
        seen = ~np.isnan(column.without_spike(x) if column.coded else x)
        own = x[seen, None] == column.support if column.kind == "category" else cells[seen, j, None]
        left, total = _squares(design[seen], own, weights[seen])
        result[j] = _share(left.sum(), total.sum())
    return result


def _squares(design: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's unbiased variance about the regression, and about its mean."""
    rows, weighted = weights.sum(), design.T * weights
    cells = cells - weights @ cells / max(rows, 1)
    cross, total = weighted @ cells, weights @ cells**2
    slopes, _, rank, _ = np.linalg.lstsq(weighted @ design, cross, rcond=1e-12)
    left = total - np.vecdot(slopes.T, cross.T)
    return left / max(rows - rank, 1), total / max(rows - 1, 1)


def _share(left: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.clip((total - left) / np.where(total > 0, total, 1), 0, 1).round(12)
