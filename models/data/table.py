"""A user's table as numbers: its names, kinds and units, new rows like it, and answers like it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr

from .coding import as_array, as_series, decode, encode
from .columns import Column, limits
from .frames import Cells, as_frame, read_cells, unwrapped
from .roles import effective_weights, require_played
from .scales import LIMIT, center_and_unit, plain_scales, spread_of_the_rest
from .schema import positions_of, require_finite
from .wording import listed, row_label


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table as numbers, with what is needed to answer in the same form.

    Attributes
    ----------
    values : ndarray (rows, columns)
        Doubles in C order, a copy of the user's. NaN means missing. A column with
        `levels` holds their codes.
    columns : tuple
        The user's column names, or 0, 1, ... where there are none.
    index : pandas.Index or None
        The row labels of a pandas or xarray object.
    kind : str
        "numpy", "pandas", "xarray", or the name of another frame library, such as "polars".
    flat : bool
        Whether the user's object was one-dimensional.
    counts : ndarray (rows,) or None
        How many times each row occurs.
    level_names : tuple
        The name of each level of a pandas frame's columns.
    schema : tuple of Column
        What each column is. The default is plain measurements.
    dtypes : dict
        By name, the pandas dtype in which to answer for each column that did not hold numbers.
    verbatim : dict
        By name, the cells that `values` cannot tell, as a Series indexed by their rows' positions:
        other spellings of a level, unseen levels, impossible values, and text that is left out.
    """

    values: np.ndarray
    columns: tuple[Hashable, ...]
    index: pd.Index | None = None
    kind: str = "numpy"
    flat: bool = False
    counts: np.ndarray | None = None
    level_names: tuple[Hashable, ...] = (None,)
    schema: tuple[Column, ...] = ()
    dtypes: dict[Hashable, Any] = field(default_factory=dict)
    verbatim: dict[Hashable, pd.Series] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.schema:
            object.__setattr__(self, "schema", (Column(),) * len(self.columns))

    @cached_property
    def names(self) -> list[Any]:
        """The column names as coordinates: all integers, or else all strings."""
        if all(type(column) is int for column in self.columns):
            return list(self.columns)
        return [str(column) for column in self.columns]

    @property
    def center(self) -> np.ndarray:
        """Each column's median, apart from its spike."""
        return self._scales[0]

    @property
    def unit(self) -> np.ndarray:
        """Each column's spread: its standard deviation if it is normal, and blind to outliers."""
        return self._scales[1]

    @cached_property
    def _scales(self) -> np.ndarray:
        scales = (
            plain_scales(self.values)
            if self.counts is None
            else np.full((2, len(self.schema)), np.nan)
        )
        for j, column in enumerate(self.schema):
            if column.spike is not None or np.isnan(scales[1, j]):
                scales[:, j] = center_and_unit(column.without_spike(self.values[:, j]), self.counts)
        return scales

    @cached_property
    def modelled(self) -> np.ndarray:
        """The positions of the columns that are not left out."""
        return np.flatnonzero([column.kind != "ignore" for column in self.schema])

    @cached_property
    def described(self) -> np.ndarray:
        """Likewise, without the column that names known clusters."""
        return np.setdiff1d(self.modelled, self.playing()).astype(int)

    @cached_property
    def width(self) -> int:
        """The number of the user's own columns. Roles that were given as arrays follow them."""
        return sum(not column.appended for column in self.schema)

    def playing(self, *roles: str) -> list[int]:
        """The positions of the columns that have one of these roles; by default, any role."""
        return [
            j
            for j, column in enumerate(self.schema)
            if column.roles and (not roles or set(roles) & set(column.roles))
        ]

    @cached_property
    def masses(self) -> np.ndarray | None:
        """The fitted rows' survey weights, on the scale of their effective number; or None."""
        found = self.playing("sample_weight")
        return effective_weights(self.values[:, found[0]]) if found else None

    @property
    def weights(self) -> np.ndarray:
        """How much each fitted row counts: its survey weight, its count, or 1."""
        given = self.counts if self.masses is None else self.masses
        return np.ones(len(self.values)) if given is None else given

    @property
    def total(self) -> int:
        """The number of rows, with their counts."""
        return len(self.values) if self.counts is None else int(self.counts.sum())

    @property
    def uncertain(self) -> np.ndarray:
        """Which columns have errors."""
        return np.array([column.error is not None for column in self.schema])

    def describe(self) -> pd.DataFrame:
        """A row for each column: its kind, and a note on what was decided."""
        rows = [(", ".join(column.roles) or column.kind, column.note) for column in self.schema]
        return pd.DataFrame(rows, self._header, ["kind", "note"])

    def positions(self, columns: Any) -> np.ndarray:
        """Where one named column, or each of a list of them, stands."""
        single = not pd.api.types.is_list_like(columns) or (
            isinstance(columns, tuple) and columns in self.columns
        )
        found = positions_of([columns] if single else list(columns), self.columns)
        if not found or len(set(found)) < len(found):
            raise ValueError("Name at least one column, and each column only once.")
        return np.array(found)

    def modelled_positions(self, columns: Any) -> np.ndarray:
        """Likewise, where none may be a column that was left out."""
        positions = self.positions(columns)
        for j in np.setdiff1d(positions, self.modelled):
            name, column = self.columns[j], self.schema[j]
            if column.roles:
                raise ValueError(
                    f"Column {name!r} is among the {column.roles[0]}, and not modelled."
                )
            raise ValueError(f"Column {name!r} was left out ({column.note}).")
        return positions

    def select(self, positions: np.ndarray) -> "Table":
        """The table with only the columns at `positions`.

        A determined column loses its relation unless all the columns in that are kept.
        """
        moved = {int(old): new for new, old in enumerate(positions)}
        schema = [self.schema[position].moved(moved) for position in positions]
        columns = tuple(self.columns[position] for position in positions)
        values = self.values.take(positions, axis=1)
        return replace(self, values=values, columns=columns, schema=tuple(schema))

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, which any method of a fit takes and answers in NumPy."""
        return Table(self.values[rows], self.columns)

    def observe(self, rows: np.ndarray) -> np.ndarray:
        """Put simulated rows on their columns' grids, in place."""
        for j, column in enumerate(self.schema):
            if column.step:
                rows[..., j] = column.recorded(rows[..., j])
        return rows

    def restore(self, filled: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
        """Whole rows (..., rows, columns), with the left-out columns put in beside the modelled.

        A left-out cell is that of `given` (rows, columns), if it has one. Otherwise a constant
        has its value, a determined column follows from its relation, and any other is missing.
        Where a total is given and some of its parts are not, they are moved to agree with it.
        """
        if len(self.modelled) == len(self.schema):
            return filled
        result = np.array(filled, float)
        if given is not None and any(column.terms for column in self.schema):
            self._agree(result, given)
        for j, column in enumerate(self.schema):
            if column.kind == "ignore":
                cells: Any = column.support[0] if len(column.support) == 1 else np.nan
                if column.roles:
                    cells = result[..., j]
                if column.terms:
                    parts = (weight * result[..., k] for k, weight in column.terms)
                    cells = column.observe(np.add(column.intercept, sum(parts)))
                own = np.nan if given is None else given[..., j]
                result[..., j] = np.where(np.isnan(own), cells, own)
        return result

    def solved(self, rows: "Table") -> "Table":
        """`rows`, with the gaps filled in that their totals and other parts leave no doubt of."""
        if not any(column.terms for column in self.schema):
            return rows
        gaps, shifts = np.isnan(rows.values), np.random.default_rng(0).uniform(1, 2, len(self.unit))
        guesses = np.where(gaps, [[self.center], [self.center + shifts * self.unit]], rows.values)
        self._agree(guesses, rows.values)
        certain = gaps & (np.abs(guesses[0] - guesses[1]) < 1e-3 * self.unit)
        certain &= [column.exact for column in self.schema]
        return replace(rows, values=np.where(certain, guesses[0], rows.values))

    def _agree(self, filled: np.ndarray, given: np.ndarray) -> None:
        """Continuous gaps share each total's miss by the least change, in their columns' units."""
        totals = [j for j, column in enumerate(self.schema) if column.terms]
        parts = sorted({k for j in totals for k, _ in self.schema[j].terms})
        weights = np.array([[dict(self.schema[j].terms).get(k, 0) for k in parts] for j in totals])
        free = np.isnan(given[:, parts]) & [self.schema[k].kind == "continuous" for k in parts]
        known = given[:, totals] - [self.schema[j].intercept for j in totals]
        if not len(rows := np.flatnonzero(free.any(axis=1) & ~np.isnan(known).all(axis=1))):
            return
        scales, at = free[rows] * self.unit[parts], (..., rows[:, None], parts)
        seen = ~np.isnan(known[rows]) / self.unit[totals]
        misses = np.nan_to_num(known[rows] - filled[at] @ weights.T) * seen
        inverses = np.linalg.pinv(seen[..., None] * weights * scales[:, None], rtol=1e-3)
        moved = filled[at] + np.vecdot(inverses, misses[..., None, :]) * scales
        _, floors, ceilings, _ = limits([self.schema[k] for k in parts])
        filled[at] = np.where(free[rows], moved.clip(floors, ceilings), filled[at])

    def match(self, rows: Any) -> "Table":
        """Read new rows by this table's schema, with their columns put in the order of its own.

        A frame is matched by name: its other columns are ignored, and it may lack those that are
        left out. An array is matched by position, as is a frame when this table had no names. A
        column may be wholly missing. Cells must be in the range of this table's columns. An unseen
        level or an impossible value counts as missing. A `Table` is taken to be encoded already.
        """
        if isinstance(rows, Table):
            self._require_width(rows)
            return require_in_range(rows, self)
        new = self.solved(self.recoded(self.arranged(rows), check_range=True))
        if self.playing():
            require_played(new, fitting=False)
        return new

    def recoded(self, cells: Cells, check_range: bool = False) -> "Table":
        """Cells whose columns are in this table's order, encoded by its schema."""
        if absent := self.schema[len(cells.columns) :]:  # roles that were given as arrays
            constants = [x.support[0] if x.support and not x.levels else np.nan for x in absent]
            more = np.broadcast_to(constants, (len(cells.values), len(absent)))
            columns = (*cells.columns, *self.columns[len(cells.columns) :])
            cells = cells._replace(values=np.hstack([cells.values, more]), columns=columns)
        new = encoded(cells, self.schema)
        if check_range:
            require_in_range(new, self)
        for j, (name, column) in enumerate(zip(new.columns, self.schema, strict=True)):
            x = new.values[:, j]
            # The dtype of a column that is wholly missing says nothing.
            if self.columns[j] in self.dtypes and np.isnan(cells.values[:, j]).all():
                new.dtypes.setdefault(name, self.dtypes[self.columns[j]])
            if column.kind in ("count", "ordinal", "category") and not column.levels:
                fitted = column.observe(x) if column.support else x
                fitted = np.where(column.possible(x), fitted, np.nan)
                if len(rows := np.flatnonzero((fitted != x) & ~np.isnan(x))):
                    new.verbatim.setdefault(name, pd.Series(x[rows], rows, object))
                    x[:] = fitted
        return new

    def arranged(self, rows: Any) -> Cells:
        """The cells of new rows, with the user's own columns in this table's order."""
        plain = unwrapped(rows)
        if self.width < len(self.columns):
            return self.select(np.arange(self.width)).arranged(rows)
        used = {*self.modelled, *self.playing()} - {*self.playing("known", "sample_weight")}
        needed = [self.columns[j] for j in sorted(used)]
        if (
            isinstance(plain, pd.Series)
            and len(self.columns) > 1
            and set(needed) <= set(plain.index)
        ):
            return self.arranged([plain])._replace(kind="pandas" if plain is rows else "xarray")
        if (frame := as_frame(plain)) is not None:
            present = set(map(str, frame.columns))
            absent = [column for column in needed if str(column) not in present]
            source = rows if isinstance(rows, xr.DataArray) else frame
            if not absent:
                return read_cells(source, self.columns)
            if self.kind != "numpy":
                roles = set(self.schema[self.columns.index(absent[0])].roles) - {"groups"}
                how = ", with 0 for exact values" if "errors" in roles else ""
                how = how if roles else ", filled with NaN if its values are unknown"
                raise ValueError(
                    f"The rows lack column {listed(absent)}, which the fit used. Add it{how}."
                )
            rows = source
        cells = read_cells([rows] if isinstance(rows, float | int) else rows)
        self._require_width(cells)
        return cells

    def _require_width(self, new: "Table | Cells") -> None:
        if (width := new.values.shape[1]) != len(self.columns):
            remedy = "Write a single row as [row]." if new.flat else "Pass the same columns."
            raise ValueError(
                f"The rows have {width} column(s) and the fit has {len(self.columns)}. {remedy}"
            )

    @property
    def _header(self) -> pd.Index:
        header = pd.Index(list(self.columns))
        named = header.nlevels == len(self.level_names)
        return header.set_names(list(self.level_names)) if named else header

    def like(self, values: np.ndarray) -> Any:
        """Values of this table's shape, as the kind of object that came in, with its own labels."""
        if self.width < len(self.columns):
            return self.select(np.arange(self.width)).like(values[:, : self.width])
        coded = {
            j: self._decoded(values[:, j], j)
            for j, name in enumerate(self.columns)
            if name in self.dtypes or name in self.verbatim or self.schema[j].levels
        }
        if not coded:
            if self.flat:
                return self.per_row(values[:, 0], self.columns[0])
            return self.per_row(values, self._header)
        parts = [coded[j] if j in coded else pd.Series(x) for j, x in enumerate(values.T)]
        if self.kind == "numpy":
            return as_array(parts)[:, 0] if self.flat else as_array(parts)
        if self.kind in ("pandas", "xarray"):
            frame = pd.concat(parts, axis=1).set_axis(self._header, axis=1)
            frame = frame if self.index is None else frame.set_axis(self.index)
            answer = frame.iloc[:, 0] if self.flat else frame
            return answer if self.kind == "pandas" else xr.DataArray(answer)
        backend: Any = self.kind
        series = [as_series(*pair, backend) for pair in zip(parts, self.columns, strict=True)]
        if self.flat:
            return series[0].to_native()
        # nw.from_dict would turn an Enum into a Categorical.
        return series[0].to_frame().with_columns(*series[1:]).to_native()

    def _decoded(self, values: np.ndarray, j: int) -> pd.Series:
        verbatim = self.verbatim.get(self.columns[j])
        if verbatim is not None:
            own = self.values[verbatim.index, j]
            verbatim = verbatim[np.isnan(own) | (own == values[verbatim.index])]
        return decode(values, self.schema[j], self.dtypes.get(self.columns[j]), verbatim)

    def per_row(self, values: np.ndarray, names: Any) -> Any:
        """One value a row under one name, or several under a list of names, in the user's kind."""
        if self.kind == "numpy":
            return values
        if self.kind == "xarray":
            return xr.DataArray(replace(self, kind="pandas").per_row(values, names))
        if self.kind == "pandas":
            if values.ndim == 1:
                return pd.Series(values, index=self.index, name=names)
            return pd.DataFrame(values, index=self.index, columns=names)
        backend: Any = self.kind
        if values.ndim == 1:
            return nw.new_series(str(names), values, backend=backend).to_native()
        schema = [str(name) for name in names]
        return nw.from_dict(dict(zip(schema, values.T, strict=True)), backend=backend).to_native()

    def new_rows(self, values: np.ndarray) -> Any:
        """Any number of new rows with this table's columns, as the kind that came in."""
        return replace(self, index=None, verbatim={}).like(values)


def read_rows(data: Any) -> Table:
    """Check and copy some rows of plain numbers, of which a column may be wholly missing."""
    if isinstance(data, Table):
        return data
    cells = read_cells(data)
    return encoded(cells, (Column(),) * len(cells.columns))


def encoded(cells: Cells, schema: tuple[Column, ...], counts: Any = None) -> Table:
    """Cells as the numbers that their schema gives them."""
    coded = [j for j, column in enumerate(schema) if column.levels or j in cells.labels]
    values, verbatim = cells.values.copy() if coded else cells.values, {}
    for j in coded:
        values[:, j], lost = encode(cells, j, schema[j])
        if lost is not None:
            verbatim[cells.columns[j]] = lost
    require_finite(values, cells.columns)
    dtypes = {cells.columns[j]: dtype for j, dtype in cells.dtypes.items()}
    form = cells.columns, cells.index, cells.kind, cells.flat
    return Table(values, *form, counts, cells.level_names, schema, dtypes, verbatim)


def require_in_range(rows: Table | np.ndarray, fitted: Table | None = None) -> Table:
    """Refuse a cell that is more than `LIMIT` spreads from its column's median.

    A spike, and a column that is left out, may be anywhere.

    Parameters
    ----------
    rows : Table or array (rows, columns)
        NaN means missing. They are returned as a table.
    fitted : Table, optional
        The table whose medians and spreads judge them. The default is their own.
    """
    table = read_rows(rows)
    judge = fitted or table
    center, unit = judge.center, judge.unit
    ends = extremes(table.values)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.abs(ends - center).max(axis=0)
        for j in np.flatnonzero(reach > LIMIT * (unit if fitted else np.fmin(unit, 1))):
            if judge.schema[j].kind == "ignore":
                continue
            x = judge.schema[j].without_spike(table.values[:, j])
            spread = unit[j] if fitted else min(spread_of_the_rest(x, center[j]), unit[j])
            if len(far := np.flatnonzero(np.abs(x - center[j]) > LIMIT * spread)):
                row = row_label(table.index, far[0])
                raise ValueError(
                    f"Row {row!r} of column {table.columns[j]!r} holds {x[far[0]]:g}, which is "
                    f"more than {LIMIT:g} times the column's spread ({spread:.3g}) from its median "
                    f"({center[j]:.3g}). If it is a code for no data, replace it with NaN. If it "
                    "is real, drop the row or transform the column, say by its logarithm."
                )
    return table


def extremes(values: np.ndarray) -> np.ndarray:
    """Two rows: each column's least and greatest value, or NaN if it has none."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
