"""Columns that play a role in a model, such as covariates or errors, and are not described by it.

They stay in the table, so that new rows carry them. One that is given as an array is appended.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column
from .frames import Cells, read_cells
from .labels import levels_of
from .schema import positions_of, readable
from .tallies import Tally
from .wording import listed, row_label

REGRESSORS = ("covariates", "predictors")
_MOST_LEVELS = {"covariates": 50, "predictors": 50, "known": 200}  # each costs every component more


@dataclass(frozen=True, eq=False)
class Roles:
    """The options of `fit_mixture` with these names. It is false if none is given."""

    covariates: Any = None
    groups: Any = None
    known: Any = None
    predictors: Any = None
    errors: Any = None
    sample_weight: Any = None

    @property
    def given(self) -> list[str]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        empty = [name for name, x in values.items() if isinstance(x, list | dict) and not x]
        return [name for name, x in values.items() if x is not None and name not in empty]

    def __bool__(self) -> bool:
        return bool(self.given)

    def widened(self, schema: tuple[Column, ...]) -> list[int]:
        """The columns that are to be read as continuous after all, unless the user chose."""
        return []

    def cast(self, cells: Cells) -> "Cast":
        """Find each role's columns."""
        cast = Cast(cells, len(cells.columns))
        for role in self.given:
            value = getattr(self, role)
            if role in REGRESSORS:
                for name in [value] if _is_name(value, cells) else value:
                    cast.assign(role, cast.find(role, name))
            elif role != "errors":
                cast.assign(role, cast.find_or_append(role, value, role))
        if "errors" in self.given:
            cast.assign_errors(self.errors)
        if len(cast.roles.keys() & range(cast.width)) == cast.width:
            raise ValueError("Every column has a role, so none is left for the model to describe.")
        return cast


class MixtureRoles(Roles):
    """A mixture regresses only continuous columns, so with predictors it reads numbers as such."""

    def widened(self, schema: tuple[Column, ...]) -> list[int]:
        discrete = (
            j for j, x in enumerate(schema) if x.kind in ("count", "ordinal") and not x.levels
        )
        return list(discrete) if "predictors" in self.given else []


@dataclass
class Cast:
    """A table's cells, of which `width` columns are the user's own, and who plays what."""

    cells: Cells
    width: int
    roles: dict[int, tuple[str, ...]] = field(default_factory=dict)
    errors: dict[int, int] = field(default_factory=dict)  # from a column to that of its errors
    correlations: dict[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)

    def find(self, role: str, name: Any) -> int:
        try:
            return positions_of([name], self.cells.columns[: self.width])[0]
        except (ValueError, TypeError) as error:
            cause = error if isinstance(error, ValueError) else "Give columns' names."
            raise ValueError(f"{role} must name columns of the table. {cause}") from None

    def find_or_append(self, role: str, value: Any, name: str) -> int:
        if _is_name(value, self.cells):
            return self.find(role, value)
        if isinstance(value, list) and len(value) == 1 < len(self.cells.values):
            return self.find(role, value[0])
        new = self._read(role, value)
        if len(new.columns) > 1:
            raise ValueError(f"{role} must be one column, but has {len(new.columns)}.")
        return self._append(name, new)

    def assign(self, role: str, j: int) -> None:
        roles = tuple(dict.fromkeys([*self.roles.get(j, ()), role]))
        if len(roles) > 1 and {"known", "errors", "sample_weight"} & set(roles):
            name = self.cells.columns[j]
            raise ValueError(f"Column {name!r} cannot be both {roles[0]} and {roles[-1]}.")
        self.roles[j] = roles

    def assign_errors(self, errors: Any) -> None:
        if not isinstance(errors, Mapping):
            errors = self._errors_of_array(errors)
        for name, value in errors.items():
            if isinstance(value, float):
                value = np.full(len(self.cells.values), value)
            self.errors[self.find("errors", name)] = self.find_or_append(
                "errors", value, f"error of {name}"
            )
        for position in self.errors.values():
            self.assign("errors", position)
        for j in self.errors.keys() & self.roles.keys():
            raise ValueError(
                f"Column {self.cells.columns[j]!r} is among the {self.roles[j][0]}, which are "
                "taken as exact. Leave it out of errors."
            )

    def _errors_of_array(self, errors: Any) -> dict[Hashable, Any]:
        """Standard deviations by name. The correlations of covariance matrices are appended."""
        free = [j for j in range(self.width) if j not in self.roles]
        names, rows = [self.cells.columns[j] for j in free], len(self.cells.values)
        if isinstance(errors, pd.DataFrame) and set(errors.columns) <= set(names):
            return dict(errors.items())
        shape = np.shape(errors)
        if shape not in [(rows, len(free)), (rows, len(free), len(free)), (rows,)]:
            raise ValueError(
                "errors must map columns to the columns of their errors, as {'mag': 'mag_err'} "
                f"does; or be {rows} x {len(free)} standard deviations, or {rows} x {len(free)} x "
                f"{len(free)} covariances. Its shape is {shape}."
            )
        sds = np.asarray(errors, float)
        if sds.ndim == 3:
            sds, correlations = factor_covariances(sds, self.cells.index)
            for a, b in zip(*np.nonzero(np.tril(correlations.any(axis=0), -1)), strict=True):
                cells = read_cells(correlations[:, a, b])
                at = self._append(f"correlation of errors of {names[b]} and {names[a]}", cells)
                self.assign("correlations", at)
                self.correlations[free[a]] = (*self.correlations.get(free[a], ()), (free[b], at))
        sds = np.broadcast_to(sds.reshape(rows, -1), (rows, len(free)))
        return {name: x for name, x in zip(names, sds.T, strict=True) if np.nan_to_num(x).any()}

    def _read(self, role: str, value: Any) -> Cells:
        new, index, rows = read_cells(value), self.cells.index, len(self.cells.values)
        if len(new.values) != rows:
            raise ValueError(
                f"{role} must name one column, or have a value for each of the {rows} rows. It has "
                f"{len(new.values)}."
            )
        if index is not None and new.index is not None and not new.index.equals(index):
            raise ValueError(f"{role} and the table have different indexes. Make it a column.")
        return new

    def _append(self, name: str, new: Cells) -> int:
        old, j = self.cells, len(self.cells.columns)
        self.cells = old._replace(
            values=np.hstack([old.values, new.values]),
            columns=(*old.columns, f"({name})"),
            labels=old.labels | {j + k: x for k, x in new.labels.items()},
            dtypes=old.dtypes | {j + k: x for k, x in new.dtypes.items()},
        )
        return j

    def kinds(self, asked: dict[int, Any]) -> dict[int, Any]:
        """The kinds `asked`, as the columns without a role are to be read."""
        for j in self.errors:
            if asked.get(j, "continuous") != "continuous" or j in self.cells.labels:
                name = self.cells.columns[j]
                raise ValueError(f"Column {name!r} has errors, so it must be continuous numbers.")
        return (
            asked | dict.fromkeys(self.errors, "continuous") | dict.fromkeys(self.roles, "ignore")
        )

    def schema(self, schema: tuple[Column, ...], asked: dict[int, Any]) -> tuple[Column, ...]:
        """`schema`, with the roles filled in."""
        result = list(schema)
        for j, roles in self.roles.items():
            column = _read_role(self.cells, j, roles, asked.get(j))
            result[j] = replace(column, roles=roles, appended=j >= self.width)
        for j, position in self.errors.items():
            own = f"errors in {self.cells.columns[position]!r}"
            note = own if position < self.width else "errors given"
            pairs = self.correlations.get(j, ())
            result[j] = Column(note=note, error=position, correlations=pairs)
        return tuple(result)


def _is_name(value: Any, cells: Cells) -> bool:
    if isinstance(value, tuple):
        return value in cells.columns
    array = hasattr(value, "__array__") and not isinstance(value, np.generic)
    return not (array or pd.api.types.is_list_like(value))


def _read_role(cells: Cells, j: int, roles: tuple[str, ...], asked: Any) -> Column:
    """A column of labels has `levels`. Only the known clusters are part of the model."""
    name, tally = cells.columns[j], Tally.of_column(cells, j)
    if asked == "ignore":
        raise ValueError(f"Column {name!r} is among the {roles[0]}, so it cannot be ignored.")
    if not len(tally.values):
        raise ValueError(f"Column {name!r} has no values, so it cannot be the {roles[0]}.")
    named = bool({"groups", "known"} & set(roles)) or asked == "category"
    numeric = "continuous" if not set(roles) <= set(REGRESSORS) else None
    tally = readable(cells, j, tally, "category" if named else numeric)
    if len(tally.values) == 1 and set(roles) & {*REGRESSORS, "groups"}:
        raise ValueError(f"Column {name!r} never varies, so it cannot be among the {roles[0]}.")
    if not (named or tally.labelled):
        constant = roles[0] in ("errors", "correlations") and tally.frequencies[0] == len(
            cells.values
        )
        return Column("ignore", support=tuple(tally.values[:1].tolist()) * bool(constant))
    if tally.labelled:
        levels = levels_of(tally, cells.dtypes.get(j))
        used = set(levels_of(tally, None))
        levels = tuple(level for level in levels if level in used)
    else:
        levels = tuple((tally.values.astype(int) if tally.whole else tally.values).tolist())
    for role in roles:
        if len(levels) > _MOST_LEVELS.get(role, len(levels)):
            raise ValueError(
                f"Column {name!r} has {len(levels):,} levels, and {role} can have at most "
                f"{_MOST_LEVELS[role]}. Join the rare ones" + ", or use groups." * (role != "known")
            )
    kind = "category" if "known" in roles else "ignore"
    return Column(kind, f"{len(levels)} levels", tuple(map(float, range(len(levels)))), levels)


def factor_covariances(matrices: np.ndarray, index: Any) -> tuple[np.ndarray, np.ndarray]:
    """Standard deviations and correlations."""
    with np.errstate(invalid="ignore", divide="ignore"):
        variances = np.diagonal(matrices, axis1=1, axis2=2)
        sds = np.sqrt(variances)
        correlations = np.nan_to_num(matrices / sds[:, :, None] / sds[:, None], posinf=9, neginf=9)
    correlations[:, *np.diag_indices(sds.shape[1])] = 1.0
    sound = np.isclose(correlations, correlations.mT, atol=1e-6).all(axis=(1, 2))
    sound &= (np.linalg.eigvalsh(correlations)[:, 0] > 1e-9) & ~(variances < 0).any(axis=1)
    for row in np.flatnonzero(~sound).tolist():
        raise ValueError(
            f"The errors of row {row_label(index, row)!r} are not a covariance matrix: it must be "
            "symmetric and positive definite, apart from cells that have no error."
        )
    return sds, correlations


def effective_weights(weights: Any) -> np.ndarray:
    """Survey weights, scaled to sum to Kish's effective sample size, (Σw)²/Σw².

    They are rounded to single precision, so that their unit leaves no trace in the last digits.
    """
    weights = np.asarray(weights, float)
    if weights.ndim != 1 or not (np.all((weights >= 0) & (weights < np.inf)) and weights.any()):
        raise ValueError("sample_weight must have a number for each row, 0 or more, and not all 0.")
    weights = weights / weights.max()
    return (weights * weights.sum() / (weights @ weights)).astype(np.float32).astype(float)


def require_played(table: Any, fitting: bool) -> None:
    """Refuse a cell that its role cannot have. New rows may be of a new group, or lack weights."""

    def refuse(j: int, wrong: np.ndarray, fault: str, remedy: str) -> None:
        if len(rows := np.flatnonzero(wrong)):
            others = f" (and {len(rows) - 1:,} more)" * (len(rows) > 1)
            raise ValueError(
                f"Row {row_label(table.index, rows[0])!r}{others} of column {table.columns[j]!r} "
                f"{fault}. {remedy}."
            )

    for j, column in enumerate(table.schema):
        x = table.values[:, j]
        if column.error is not None and (fitting or not table.schema[column.error].appended):
            lacking = np.isnan(table.values[:, column.error]) & ~np.isnan(x)
            refuse(column.error, lacking, "has no error", "Give one; 0 means an exact value")
        if column.roles == ("errors",):
            refuse(j, x < 0, "is negative", "Errors are standard deviations")
        for role in set(column.roles) & set(REGRESSORS):
            known = f" or not one of {listed(column.levels)}" * (
                bool(column.levels) and not fitting
            )
            remedy = f"The {role} must be complete: fill in the cell, or drop the row"
            if column.appended:
                remedy = "The model was given these beside its rows: see fit.with_roles"
            refuse(j, np.isnan(x), f"is missing{known}", remedy)
        if fitting and "groups" in column.roles:
            refuse(j, np.isnan(x), "has no group", "Give it one, such as 'other', or drop the row")
        if fitting and "sample_weight" in column.roles:
            refuse(j, ~(x >= 0), "is negative or missing", "Weights must be 0 or more")
            if not x.any():
                raise ValueError("sample_weight is zero for every row. Some must be positive.")
