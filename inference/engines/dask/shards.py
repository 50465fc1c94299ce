"""A table whose rows stay on the workers of a Dask cluster."""

import gc
import sys
import uuid
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ....models.data.frames import Cells, read_cells
from ....models.data.reading import table_of
from ....models.data.table import Table, require_in_range
from .survey import Survey, fingerprint, misfits, unproven, whole_tallies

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


def _survey(part: Any, header: pd.Index | None, named: Container) -> Survey | None:
    return Survey.of(read_cells(_in_order(part, header)), named) if len(part) else None


def _read_again(part: Any, header: pd.Index | None, start: int, expected: int) -> Cells:
    """The partition's cells, indexed by their rows' positions in the whole table."""
    cells = read_cells(_in_order(part, header)) if len(part) else None
    if cells is None or fingerprint(cells) != expected:
        raise ValueError(
            f"The partition that starts at row {start:,} changed between two readings, as after a "
            "shuffle, an unseeded random step or an edit of its file. Fit table.persist(), or "
            "write the table to Parquet and fit what is read from there."
        )
    return cells._replace(index=pd.RangeIndex(start, start + len(cells.values)))


def _take(part: Any, header: pd.Index | None, start: int, expected: int, rows: np.ndarray) -> Any:
    """Some rows as the user holds them, since each partition has its own codes for text."""
    _read_again(part, header, start, expected)
    return _in_order(part, header).take(rows, axis=0)


def _values_at(cells: Cells, blank: Table, rows: list[int]) -> np.ndarray:
    return blank.recoded(cells).values[rows]


def _prepare(function: Callable[..., Any], cells: Cells, blank: Table, *arguments: Any) -> Any:
    from dask.sizeof import sizeof

    shard = function(blank.recoded(cells).values, *arguments)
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

    `columns` and `resolution` are those of `read_table`.

    Attributes
    ----------
    sizes : ndarray
        The rows of each shard. Empty partitions are left out.
    extremes : ndarray
        Rows that hold the least and the greatest value of each column, in each shard; NaN for text.
    sample : Table
        The random rows that the driver holds, the same for every fit of the collection. Its
        schema holds for all the rows.
    sampled : list of ndarray
        Their positions within each shard.
    notable : set
        Pairs of a shard and a position in it: rows of a kind that the sample lacks.
    """

    def __init__(
        self, table: Any, client: Any, columns: Any = None, resolution: Any = None
    ) -> None:
        if client is None:
            raise ValueError(
                "A Dask collection needs client=, a dask.distributed.Client. To fit it on this "
                "machine instead, pass table.compute()."
            )
        from dask import delayed

        self.collection, self.client, self._delayed = table, client, delayed
        self.notable: set[tuple[int, int]] = set()
        parts, header = _partitions(table), getattr(table, "columns", None)
        named = set(columns) if isinstance(columns, Mapping) else set()
        found = client.compute([delayed(_survey)(part, header, named) for part in parts], sync=True)
        parts = [part for part, survey in zip(parts, found, strict=True) if survey]
        if not (surveys := list(filter(None, found))):
            raise ValueError("The table has no rows.")
        self.sizes = np.array([survey.size for survey in surveys])
        self.extremes = np.concatenate([survey.extremes() for survey in surveys])
        starts = np.r_[0, self.sizes.cumsum()]
        readings = [
            (part, header, int(start), survey.fingerprint)
            for part, survey, start in zip(parts, surveys, starts, strict=False)
        ]
        self._parts = [delayed(_read_again)(*reading) for reading in readings]
        cells = self._draw_sample(readings, starts)
        known = whole_tallies(surveys, cells)
        self.sample = table_of(cells, None, columns, resolution, known)
        if overruled := self._contradicted(unproven(surveys, self.sample)):
            self.sample = table_of(cells, None, {**overruled, **(columns or {})}, resolution, known)
        self.sample = replace(self.sample, index=None)  # until here, errors named the table's rows
        self._require_usable(surveys)

    def _draw_sample(self, readings: list[tuple], starts: np.ndarray) -> Cells:
        wanted = min(SAMPLE_ROWS, (starts[-1] + 1) // 2)
        chosen = np.sort(np.random.default_rng(0).choice(starts[-1], wanted, replace=False))
        shares = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        self.sampled = [rows - start for rows, start in zip(shares, starts, strict=False)]
        tasks = [
            self._delayed(_take)(*reading, rows)
            for reading, rows in zip(readings, self.sampled, strict=True)
            if len(rows)
        ]
        taken = self.client.compute(tasks, sync=True)
        join: Any = np.ma.concatenate if isinstance(taken[0], np.ndarray) else pd.concat
        return read_cells(join(taken))._replace(index=pd.Index(chosen))

    def _contradicted(self, doubted: list[int]) -> dict[Any, str]:
        """A kind that any cell fits, for each doubted column that some partition contradicts."""
        if not doubted:
            return {}
        sample, blank = self.sample, self._blank()
        tasks = [self._delayed(misfits)(part, blank, sample.unit, doubted) for part in self._parts]
        return {
            sample.columns[j]: "ignore" if sample.schema[j].levels else "continuous"
            for j in set().union(*self.client.compute(tasks, sync=True))
        }

    def _require_usable(self, surveys: list[Survey]) -> None:
        sample = self.sample
        for j in sample.modelled:
            if sample.schema[j].kind == "continuous" and np.isnan(sample.values[:, j]).all():
                raise ValueError(
                    f"Column {sample.columns[j]!r} has too few values for a sample of the rows to "
                    "show its spread. Drop it."
                )
        for part, survey in zip(self._parts, surveys, strict=True):
            try:
                require_in_range(survey.extremes(), sample)
            except ValueError:  # read the partition again, to name the row
                sample.recoded(self.client.compute(part, sync=True), check_range=True)

    def _blank(self) -> Any:
        """The sample's schema without its rows, as one task that all partitions share."""
        blank = replace(self.sample, values=self.sample.values[:0].copy(), index=None, verbatim={})
        return self._delayed(blank, traverse=False, pure=False)

    def with_notable(self) -> Table:
        """The sample, followed by the notable rows."""
        wanted: dict[int, list[int]] = {}
        for shard, row in sorted(self.notable):
            if row not in self.sampled[shard]:
                wanted.setdefault(shard, []).append(row)
        read, blank = self._delayed(_values_at), self._blank()
        tasks = [read(self._parts[shard], blank, rows) for shard, rows in wanted.items()]
        found = self.client.compute(tasks, sync=True)
        return replace(self.sample, values=np.concatenate([self.sample.values, *found]))

    def hold(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Keep `function(values, number of the shard, *arguments)` on the workers, as futures.

        The values are encoded by the sample's schema.
        """
        blank = self._blank()
        return self.client.compute(
            [
                self._delayed(_prepare, pure=False)(function, part, blank, number, *arguments)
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
            f"The fit holds, counts and plots a random {len(self.sample.values):,} of them"
            + (", and some that are unlike any of those." if self.notable else ".")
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
