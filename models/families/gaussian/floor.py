"""The least spread that a table could show, below which a typical covariance may not collapse."""

import numpy as np

from ...data.table import Table
from .covariance import MOST_DENSE

_OF_A_STEP = 0.2  # a cluster that lies within one interval tells nothing of a smaller spread


def least_spread(table: Table) -> np.ndarray:
    """For each column: the usual gap between its values, or less if other columns predict it."""
    kept = table.values if table.counts is None else table.values[table.counts > 0]
    some = kept[:: max(1, len(kept) // 50_000)].T
    values = np.transpose(
        [kind.without_spike(x) for kind, x in zip(table.schema, some, strict=True)]
    )
    levels = [np.unique(x[~np.isnan(x)]) for x in values.T]
    gaps = [np.median(np.diff(each)) if len(each) > 1 else np.inf for each in levels]
    floor = np.minimum(gaps / table.unit, 0.02 * _conditional_spread(values, table))
    steps = [kind.step * kind.binned for kind in table.schema]
    return np.maximum(np.maximum(floor, 1e-13) * table.unit, np.multiply(steps, _OF_A_STEP))


def _conditional_spread(values: np.ndarray, table: Table) -> np.ndarray:
    """Each column's residual spread given those before it, in its unit; 1 if it cannot be told."""
    if values.shape[1] > MOST_DENSE:
        return np.ones(values.shape[1])
    complete = (values[~np.isnan(values).any(axis=1)] - table.center) / table.unit
    rows, columns = complete.shape
    if rows <= columns + 1 or len(np.unique(complete[: 100 * columns], axis=0)) <= columns + 1:
        return np.ones(columns)
    triangle = np.linalg.qr(complete - complete.mean(axis=0), mode="r")
    return np.minimum(np.abs(np.diag(triangle)) / np.sqrt(rows), 1.0)
