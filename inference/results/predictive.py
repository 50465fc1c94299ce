"""What every predictive distribution can do: score rows, fill their gaps, and make new ones."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ...models.data.table import Table
from ...models.memory import require_memory
from ...models.options import interval_levels, whole_number

Seed = int | np.random.Generator | None

_INTERVAL_DRAWS = 2000
_BLOCK = 4_000_000  # numbers held at a time


class Predictive(ABC):
    """A distribution of rows, averaged over a posterior.

    Wherever a method takes `rows`, they may be an array or a frame, may have gaps, and default to
    the rows that were fitted. A frame is matched by column name and answered with its own index.
    """

    table: Table

    def log_density(self, rows: Any = None) -> Any:
        """The log posterior predictive density of each row's observed cells."""
        new = self._rows(rows)
        return new.per_row(self._log_density(new.values), "log_density")

    def impute(self, rows: Any = None) -> Any:
        """The table with each gap filled by its posterior mean; a category's, by its mode."""
        new = self._rows(rows)
        filled = new.values.copy()
        for which in _blocks_with_gaps(new, 0):
            block = filled[which]
            filled[which] = np.where(np.isnan(block), self._fill_mean(new, which), block)
        return new.like(self.table.restore(filled, new.values))

    def impute_interval(
        self, rows: Any = None, prob: float = 0.9, random_seed: Seed = 0
    ) -> tuple[Any, Any]:
        """Two tables: the ends of each gap's equal-tailed interval of probability `prob`.

        Observed cells are the same in both. The ends are quantiles of 2,000 predictive draws.
        """
        levels = interval_levels(prob)
        new, rng = self._rows(rows), np.random.default_rng(random_seed)
        ends = np.repeat(new.values[None], 2, axis=0)
        for which in _blocks_with_gaps(new, _INTERVAL_DRAWS):
            draws = self._draws(new, which, _INTERVAL_DRAWS, rng)
            row, column = np.nonzero(np.isnan(new.values[which]))
            ends[:, which[row], column] = _quantiles(draws, levels)
        return new.like(ends[0]), new.like(ends[1])

    def impute_draws(self, rows: Any = None, n: int = 5, random_seed: Seed = None) -> list[Any]:
        """Multiple imputation: a list of `n` tables, each with its gaps drawn afresh."""
        new, rng = self._rows(rows), np.random.default_rng(random_seed)
        require_memory(
            16 * whole_number("n", n) * new.values.size, f"Making {n} tables", "Lower n."
        )
        tables = np.repeat(new.values[None], n, axis=0)
        if len(which := np.flatnonzero(np.isnan(new.values).any(axis=1))):
            # All rows at once, so that each table rests on one draw of the parameters.
            tables[:, np.isnan(new.values)] = self._draws(new, which, n, rng)
        return [new.like(values) for values in tables]

    def simulate(self, n: int, random_seed: Seed = None) -> Any:
        """`n` new rows from the posterior predictive distribution."""
        size = 24 * whole_number("n", n) * len(self.table.columns)
        require_memory(size, f"Simulating {n:,} rows", "Lower n.")
        rows = self._simulate(n, np.random.default_rng(random_seed))
        return self.table.new_rows(self.table.restore(self.table.observe(rows)))

    def _draws(self, new: Table, which: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """As `_fill_draws`, of values that the columns could hold."""
        draws, given = self._fill_draws(new, which, n, rng), new.values[which]
        row, column = np.nonzero(np.isnan(given))
        for j, kind in enumerate(self.table.schema):
            if kind.step:
                draws[:, column == j] = kind.recorded(draws[:, column == j])
        if len(self.table.modelled) < given.shape[1]:
            for part in np.array_split(draws, -(-n * given.size // _BLOCK)):
                whole = np.repeat(given[None], len(part), axis=0)
                whole[:, row, column] = part
                part[:] = self.table.restore(whole, given)[:, row, column]
        return draws

    def _rows(self, rows: Any) -> Table:
        return self.table if rows is None else self.table.match(rows)

    # What a model supplies. Arrays are in the data's units, and `which` holds positions of rows.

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


def _blocks_with_gaps(rows: Table, draws: int) -> list[np.ndarray]:
    """The rows that have gaps, in blocks whose cells and draws of each gap are few enough."""
    gaps = np.isnan(rows.values).sum(axis=1)
    which = np.flatnonzero(gaps)
    blocks = np.cumsum(len(rows.columns) + draws * gaps[which]) // _BLOCK
    return np.split(which, np.flatnonzero(np.diff(blocks)) + 1) if len(which) else []


def _quantiles(draws: np.ndarray, levels: list[float]) -> np.ndarray:
    """Of each column. Sorting is vectorised, and so quicker than `np.quantile`'s selection."""
    ordered = np.ascontiguousarray(draws.T)
    ordered.sort()
    return ordered[:, np.rint(np.multiply(levels, len(draws) - 1)).astype(int)].T
