"""What every fit can do: report, score, impute, simulate and be saved."""

import html
import json
import numbers
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from ...models.table import Table, require_memory
from ..diagnostics.convergence import Convergence
from ..diagnostics.loo import leave_one_out
from . import storage

Seed = int | np.random.Generator | None

_INTERVAL_DRAWS = 2000
_BLOCK = 8_000_000  # numbers held at a time when each row needs one for every draw


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A fit in a few lines. It prints as text, and shows as a table in a notebook.

    Attributes
    ----------
    headline : str
        What was found.
    table : pandas.DataFrame
        One row a cluster or feature.
    remarks : tuple of str
        What is wrong with the chains, if anything is, and the fit's notes.
    """

    headline: str
    table: pd.DataFrame
    remarks: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.table.to_string(max_rows=30, max_cols=10, float_format=_short)
        return "\n".join([self.headline, *([table] if len(self.table) else []), *self.remarks])

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=30, max_cols=12, float_format=_short)
        headline, *remarks = map(html.escape, (self.headline, *self.remarks))
        body = f"<p><b>{headline}</b></p>{table}" + "".join(f"<p>{r}</p>" for r in remarks)
        # The classes stop notebooks from reading a $ in a column's name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Fit(ABC):
    """A read-only view of a posterior. Everything that it knows is in `idata`.

    Wherever a method takes `rows`, they may be an array or a frame, may have gaps, and default to
    the rows that were fitted. A frame is matched by column name and answered with its own index.
    """

    kind: ClassVar[str]

    def __init__(self, idata: xr.DataTree) -> None:
        if idata.attrs.get("thali_fit") != self.kind:
            name = type(self).__name__
            raise ValueError(f"This is not the idata of a {name}. Use {name}.from_draws.")
        self._idata = idata

    @classmethod
    def from_groups(
        cls, table: Table, groups: Mapping[str, xr.Dataset], notes: Sequence[str] = ()
    ) -> Self:
        """Make a fit of `table` from the groups of its idata, and sentences for its summary."""
        idata = xr.DataTree.from_dict({**groups, **storage.table_groups(table)})
        idata.attrs.update(
            thali_format=storage.FORMAT, thali_fit=cls.kind, thali_notes=json.dumps(list(notes))
        )
        fit = cls(idata)
        fit.__dict__["table"] = table
        return fit

    @property
    def idata(self) -> xr.DataTree:
        """The aligned draws, for ArviZ."""
        return self._idata

    @cached_property
    def table(self) -> Table:
        """The table that was fitted."""
        return storage.stored_table(self.idata)

    @property
    def notes(self) -> tuple[str, ...]:
        """What happened during the fit that its user should know."""
        return tuple(json.loads(self.idata.attrs["thali_notes"]))

    @cached_property
    def convergence(self) -> Convergence:
        """The verdict on the chains, with the R-hat and effective sample sizes behind it."""
        return self._diagnose()

    @property
    def converged(self) -> bool:
        """Whether the chains show no sign of trouble. If not, `summary` says what to do."""
        return self.convergence.converged

    def summary(self) -> Summary:
        """What was found, and one sentence more if the chains have not converged."""
        fault = () if self.converged else (f"Not converged. {self.convergence.message}",)
        return Summary(self._headline(), self._summary_table(), (*fault, *self.notes))

    def plot(self, **options: Any) -> Any:
        """Draw a one-page overview, and return its axes."""
        return import_module("..plots", __package__).overview(self, **options)

    def log_density(self, rows: Any = None) -> Any:
        """The log posterior predictive density of each row's observed cells."""
        new = self._rows(rows)
        return new.per_row(self._log_density(new.values), "log_density")

    def impute(self, rows: Any = None) -> Any:
        """The table with each gap filled by its posterior mean."""
        new = self._rows(rows)
        filled = new.values.copy()
        for which in _blocks_with_gaps(new, _BLOCK):
            block = filled[which]
            filled[which] = np.where(np.isnan(block), self._fill_mean(new, which), block)
        return new.like(filled)

    def impute_interval(
        self, rows: Any = None, prob: float = 0.9, random_seed: Seed = 0
    ) -> tuple[Any, Any]:
        """Two tables: the ends of each gap's equal-tailed interval of probability `prob`.

        Observed cells are the same in both. The ends are quantiles of 2,000 predictive draws.
        """
        if not 0 < prob < 1:
            raise ValueError(f"prob is {prob}, and must be between 0 and 1, such as 0.9.")
        new, rng = self._rows(rows), np.random.default_rng(random_seed)
        ends = np.repeat(new.values[None], 2, axis=0)
        for which in _blocks_with_gaps(new, _BLOCK // _INTERVAL_DRAWS):
            draws = self._fill_draws(new, which, _INTERVAL_DRAWS, rng)
            row, column = np.nonzero(np.isnan(new.values[which]))
            ends[:, which[row], column] = np.quantile(draws, [0.5 - prob / 2, 0.5 + prob / 2], 0)
        return new.like(ends[0]), new.like(ends[1])

    def impute_draws(self, rows: Any = None, n: int = 5, random_seed: Seed = None) -> list[Any]:
        """Multiple imputation: a list of `n` tables, each with its gaps drawn afresh."""
        new, rng = self._rows(rows), np.random.default_rng(random_seed)
        require_memory(16 * whole_number(n) * new.values.size, f"Making {n} tables", "Lower n.")
        tables = np.repeat(new.values[None], n, axis=0)
        if len(which := np.flatnonzero(np.isnan(new.values).any(axis=1))):
            # All rows at once, so that each table rests on one draw of the parameters.
            tables[:, np.isnan(new.values)] = self._fill_draws(new, which, n, rng)
        return [new.like(values) for values in tables]

    def simulate(self, n: int, random_seed: Seed = None) -> Any:
        """`n` new rows from the posterior predictive distribution."""
        size = 24 * whole_number(n) * len(self.table.columns)
        require_memory(size, f"Simulating {n:,} rows", "Lower n.")
        return self.table.new_rows(self._simulate(n, np.random.default_rng(random_seed)))

    def loo(self) -> ELPDDataLOO:
        """Leave-one-out cross-validation by PSIS, as ArviZ's own result, for `arviz.compare`.

        A whole row is left out at a time, with its label or features integrated out.
        """
        rows = np.arange(len(self.table.values))
        blocks = np.array_split(rows, -(-len(rows) // 4096))
        return leave_one_out(map(self._log_likelihood, blocks), self.table.counts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, its table included, as one netCDF file. `thali.load` reads it.

        A file already at `path` is replaced only once the new one is whole.
        """
        storage.write(self.idata, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _rows(self, rows: Any) -> Table:
        return self.table if rows is None else self.table.match(rows)

    # What a model supplies. Arrays are in the data's units, and `which` holds positions of rows.

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _summary_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def _diagnose(self) -> Convergence: ...

    @abstractmethod
    def _log_density(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _simulate(self, n: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def _fill_mean(self, rows: Table, which: np.ndarray) -> np.ndarray:
        """`rows.values[which]` with its gaps filled."""

    @abstractmethod
    def _fill_draws(
        self, rows: Table, which: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(n, gaps): draws of the gaps of `rows.values[which]`, in row-major order."""

    @abstractmethod
    def _log_likelihood(self, which: np.ndarray) -> np.ndarray:
        """(chain, draw, row) for fitted rows, with their own latent variables integrated out."""


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fit that `save` wrote. The file holds only data, so reading it runs no code.

    Returns
    -------
    MixtureFit or FeatureFit

    Examples
    --------
    >>> import tempfile, thali
    >>> fit = thali.fit_mixture([1.1, 0.9, 1.3, 5.2, 4.9], draws=100, progressbar=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.nc")
    ...     thali.load(f"{folder}/fit.nc").n_clusters == fit.n_clusters
    True
    """
    idata = storage.read(path)
    kind = idata.attrs.get("thali_fit")
    classes: list[Any] = [cls for cls in Fit.__subclasses__() if cls.kind == kind]
    if not classes:
        raise ValueError(f"{path} holds an unknown kind of fit, {kind!r}. Upgrade thali.")
    try:
        fit = classes[0](idata)
        fit.summary()
    except KeyError as error:
        raise ValueError(f"{path} is incomplete: it lacks {error}. Save the fit again.") from error
    return fit


def whole_number(n: Any, name: str = "n") -> int:
    """`n`, if it is a positive whole number."""
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"{name} is {n!r}, and must be a whole number of at least 1.")
    return int(n)


def _blocks_with_gaps(rows: Table, cells: int) -> Iterator[np.ndarray]:
    which = np.flatnonzero(np.isnan(rows.values).any(axis=1))
    size = max(1, cells // len(rows.columns))
    for start in range(0, len(which), size):
        yield which[start : start + size]


def _short(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
