"""A table whose rows stay on the workers of a Dask cluster."""

import gc
import sys
import uuid
import zlib
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ....models.data.table import Table, extremes, read_rows, read_table, require_in_range

# The driver sees a random sample of the rows: this many, and at most half of them.
SAMPLE_ROWS = 100_000


def is_distributed(table: Any) -> bool:
    """Whether it is a Dask collection."""
    return hasattr(table, "__dask_graph__") and hasattr(table, "to_delayed")


def _partitions(table: Any) -> list[Any]:
    """The collection as delayed blocks of whole rows."""
    if hasattr(table, "rechunk") and table.ndim == 2:
        table = table.rechunk({1: -1})
    return list(np.ravel(np.array(table.to_delayed(), object)))


def _in_order(part: Any, columns: pd.Index | None) -> Any:
    """A partition with its columns in the order of its collection's. Dask does not see to it."""
    if not isinstance(part, pd.DataFrame) or part.columns.equals(columns):
        return part
    if odd := part.columns.symmetric_difference(columns, sort=False).tolist():
        raise ValueError(
            f"Column {', '.join(map(repr, odd))} is in some partitions and not in others. Give "
            "every file the same header, or select the columns that they share."
        )
    return part.reindex(columns=columns)


class _Survey(NamedTuple):
    """What the first reading of a partition found."""

    size: int
    fingerprint: int
    extremes: np.ndarray


def _survey(part: Any, columns: pd.Index | None) -> _Survey | None:
    if not len(part):
        return None
    values = read_rows(_in_order(part, columns)).values
    return _Survey(len(values), zlib.crc32(values), extremes(values))


def _read_again(part: Any, columns: pd.Index | None, start: int, fingerprint: int) -> Table:
    """The partition's rows, indexed by their positions in the whole table."""
    table = read_rows(_in_order(part, columns)) if len(part) else None
    if table is None or zlib.crc32(table.values) != fingerprint:
        raise ValueError(
            f"The partition that starts at row {start:,} changed between two readings, as after a "
            "shuffle, an unseeded random step or an edit of its file. Fit table.persist(), or "
            "write the table to Parquet and fit what is read from there."
        )
    return replace(table, index=pd.RangeIndex(start, start + len(table.values)))


def _take(table: Table, rows: np.ndarray) -> Table:
    return replace(table, values=table.values[rows], index=None)


def _prepare(function: Callable[..., Any], table: Table, *arguments: Any) -> Any:
    from dask.sizeof import sizeof

    shard = function(table.values, *arguments)
    if type(shard).__module__ not in ("builtins", "numpy"):  # which Dask can measure
        sizeof.register(type(shard), _bytes_held)
    return shard


def _bytes_held(shard: Any) -> int:
    """The size of all the data that a shard refers to. Views count once, as their array."""
    sizes, waiting = {}, [shard]
    while waiting:
        each = waiting.pop()
        if id(each) in sizes or callable(each) or isinstance(each, ModuleType):
            continue
        if isinstance(each, np.ndarray) and isinstance(each.base, np.ndarray):
            waiting.append(each.base)
        else:
            sizes[id(each)] = each.nbytes if isinstance(each, np.ndarray) else sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return sum(sizes.values())


class Shards:
    """The partitions of a Dask array or frame, each checked as any table is.

    A task whose worker dies is run again elsewhere, and its shard is first rebuilt from the
    collection. So a task may keep things in its shard only as a cache. Every reading of a
    partition must give the rows that the first gave.

    Attributes
    ----------
    sizes : ndarray
        The rows of each shard. Empty partitions are left out.
    extremes : ndarray
        Rows that hold the least and the greatest value of each column, in each shard.
    sample : Table
        The random rows that the driver holds, the same for every fit of the collection.
    sampled : list of ndarray
        Their positions within each shard.
    """

    def __init__(self, table: Any, client: Any) -> None:
        if client is None:
            raise ValueError(
                "A Dask collection needs client=, a dask.distributed.Client. To fit it on this "
                "machine instead, pass table.compute()."
            )
        from dask import delayed

        self.collection, self.client, self._delayed = table, client, delayed
        parts, columns = _partitions(table), getattr(table, "columns", None)
        found = client.compute([delayed(_survey)(part, columns) for part in parts], sync=True)
        surveyed = [(part, survey) for part, survey in zip(parts, found, strict=True) if survey]
        if not surveyed:
            raise ValueError("The table has no rows.")
        self.sizes = np.array([survey.size for _, survey in surveyed])
        self.extremes = np.concatenate([survey.extremes for _, survey in surveyed])
        starts = np.r_[0, self.sizes.cumsum()]
        self._parts = [
            delayed(_read_again)(part, columns, int(start), survey.fingerprint)
            for (part, survey), start in zip(surveyed, starts, strict=False)
        ]
        self.sample = self._draw_sample(starts)
        for part, (_, survey) in zip(self._parts, surveyed, strict=True):
            try:
                require_in_range(survey.extremes, self.sample)
            except ValueError:  # read the partition again, to name the row
                require_in_range(client.compute(part, sync=True), self.sample)

    def _draw_sample(self, starts: np.ndarray) -> Table:
        wanted = min(SAMPLE_ROWS, (starts[-1] + 1) // 2)
        chosen = np.sort(np.random.default_rng(0).choice(starts[-1], wanted, replace=False))
        shares = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        self.sampled = [rows - start for rows, start in zip(shares, starts, strict=False)]
        tasks = [
            self._delayed(_take)(*pair) for pair in zip(self._parts, self.sampled, strict=True)
        ]
        taken = self.client.compute(tasks, sync=True)
        sample = replace(taken[0], values=np.concatenate([each.values for each in taken]))
        read_table(replace(sample, index=pd.Index(chosen)))  # an error names the table's own row
        return sample

    def hold(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Keep `function(values, number of the shard, *arguments)` on the workers, as futures."""
        return self.client.compute(
            [
                self._delayed(_prepare, pure=False)(function, part, number, *arguments)
                for number, part in enumerate(self._parts)
            ]
        )

    def map(self, function: Callable[..., Any], held: list[Any], message: Any) -> list[Any]:
        """`function(shard, message)` for each held shard, where it lies, in order."""
        prefix = f"{function.__name__}-{uuid.uuid4().hex}"
        keys = [(prefix, number) for number in range(len(held))]
        return self.client.gather(self.client.map(function, held, key=keys, message=message))

    def note(self) -> str:
        """What a fit says of itself."""
        return (
            f"The posterior is that of all {self.sizes.sum():,} rows, which stayed on the cluster. "
            f"The fit holds, counts and plots a random {len(self.sample.values):,} of them."
        )


def map_rows(function: Callable[[Any], Any], table: Any) -> Any:
    """A lazy collection, of the table's own kind, of `function` applied to each partition."""
    from dask import delayed

    columns = getattr(table, "columns", None)
    blank: Any = np.full((1, *table.shape[1:]), np.nan)  # a row that any fit can answer
    if hasattr(table, "index"):
        blank = (
            pd.DataFrame(blank, None, columns)
            if table.ndim == 2
            else pd.Series(blank, name=table.name)
        )
    one = function(blank)
    # One task holds the function, so that its fit is sent once and not with every partition.
    shared = delayed(_Apply(function, one, columns), traverse=False, pure=False)
    if isinstance(one, pd.Series | pd.DataFrame):
        return table.map_partitions(_apply, shared, meta=one.iloc[:0])
    from dask.array import blockwise

    axes, new = "ij"[: table.ndim], {"k": one.shape[1]} if one.ndim == 2 else {}
    return blockwise(
        _apply,
        "ik"[: one.ndim],
        table,
        axes,
        shared,
        None,
        new_axes=new,
        concatenate=True,
        meta=one[:0],
    )


class _Apply:
    def __init__(self, function: Callable[[Any], Any], one: Any, columns: Any) -> None:
        self.function, self.empty, self.columns = function, one[:0], columns


def _apply(part: Any, how: _Apply) -> Any:
    return how.function(_in_order(part, how.columns)) if len(part) else how.empty
