"""A mixture's data, checked and laid out once for all of its chains."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...models.memory import require_memory
from ..mixture.rows import Data, Rows, arrange_rows

# A counted row costs as much as this many plain ones, which matters from this many rows.
_COST_OF_COUNTING, _MANY_ROWS = 6, 1000


class Arranged(NamedTuple):
    """Chains only read this. The last three arrays follow the order of `rows`."""

    data: Data
    rows: Rows
    sources: np.ndarray  # the model's row
    known: np.ndarray  # its label, or -1
    copies: np.ndarray | None


def arrange(inputs: Mapping[str, np.ndarray], student: bool) -> Arranged:
    """Read the inputs "data", "counts" and "labels"."""
    values = np.asarray(inputs["data"], float)
    counts = np.broadcast_to(inputs["counts"], len(values))
    if not len(values) or np.isinf(values).any():
        raise ValueError("A mixture needs at least one row, and finite or missing cells.")
    if np.any((counts < 0) | (counts != np.round(counts))) or not counts.any():
        raise ValueError("counts must be whole numbers, none negative and not all zero.")
    some = np.ma.masked_invalid(values[:: len(values) // 1000 + 1])
    origin = np.ma.median(some, axis=0).filled(0)
    known = np.broadcast_to(inputs["labels"], len(values))
    sources = np.arange(len(values), dtype=np.uint32)
    copies = None if np.all(counts == 1) else counts.astype(np.int64)
    if copies is not None and _must_expand(values, copies, student):
        require_memory(24 * int(copies.sum()) * values.shape[1], "Expanding the counted rows")
        sources = np.repeat(sources, copies)
        values, copies = values[sources], None
    rows, order = arrange_rows(values, origin)
    return Arranged(
        Data(values, copies, origin),
        rows,
        sources[order],
        known[sources[order]].astype(np.int32),
        None if copies is None else copies[order],
    )


def _must_expand(values: np.ndarray, copies: np.ndarray, student: bool) -> bool:
    """Each copy has gaps, or a Student-t scale, of its own. And few copies are quicker apart."""
    few = len(values) >= _MANY_ROWS and copies.mean() < _COST_OF_COUNTING
    return bool(student or few or np.isnan(values).any())
