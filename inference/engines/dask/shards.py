"""A table whose rows stay on the workers of a Dask cluster."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ....models.data.table import Table, read_rows, read_table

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


def _count(part: Any) -> int:
    return len(read_rows(part).values) if len(part) else 0


def _take(part: Any, rows: np.ndarray) -> Table:
    table = read_rows(part)
    return replace(table, values=table.values[rows], index=None)


def _prepare(function: Callable[..., Any], part: Any, *arguments: Any) -> Any:
    return function(read_rows(part).values, *arguments)


class Shards:
    """The partitions of a Dask array or frame, each checked as any table is.

    A task whose worker dies is run again elsewhere, and its shard is first rebuilt from the
    collection. So a task may keep things in its shard only as a cache.

    Attributes
    ----------
    sizes : ndarray
        The rows of each shard. Empty partitions are left out.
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
        parts = _partitions(table)
        sizes = np.array(client.compute([delayed(_count)(part) for part in parts], sync=True))
        if not sizes.any():
            raise ValueError("The table has no rows.")
        self._parts = [part for part, size in zip(parts, sizes, strict=True) if size]
        self.sizes = sizes[sizes > 0]
        self.sample = self._draw_sample()

    def _draw_sample(self) -> Table:
        total, starts = self.sizes.sum(), np.r_[0, self.sizes.cumsum()]
        wanted = min(SAMPLE_ROWS, (total + 1) // 2)
        chosen = np.sort(np.random.default_rng(0).choice(total, wanted, replace=False))
        shares = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        self.sampled = [rows - start for rows, start in zip(shares, starts, strict=False)]
        tasks = [
            self._delayed(_take)(*pair) for pair in zip(self._parts, self.sampled, strict=True)
        ]
        taken = self.client.compute(tasks, sync=True)
        return read_table(replace(taken[0], values=np.concatenate([each.values for each in taken])))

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


def map_rows(function: Callable[[Any], Any], table: Any, example: Table) -> Any:
    """A lazy collection of `function` applied to each partition. `example` has rows of its kind."""
    from dask import delayed

    one = function(example.new_rows(example.values[:1]))
    # One task holds the function, so that its fit is sent once and not with every partition.
    shared = delayed(_Apply(function, one), traverse=False, pure=False)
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
    def __init__(self, function: Callable[[Any], Any], one: Any) -> None:
        self.function, self.empty = function, one[:0]


def _apply(part: Any, how: _Apply) -> Any:
    return how.function(part) if len(part) else how.empty
