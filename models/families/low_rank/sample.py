"""The rows that a sketch is made from."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from ...data.columns import Column, limits

_CELLS, _ROWS, _MOST_ROWS = 4_000_000, 2000, 20_000  # it has the more of the first two
_REACH = 6.0  # units from the centre, to which wild cells are pulled in


class Sample(NamedTuple):
    """Rows in their columns' units, with a value for every cell."""

    cells: np.ndarray
    hidden: np.ndarray  # the flat positions of the gaps, and of the censored cells
    sides: np.ndarray  # for each: 1 if it lies above its end, and -1 if below
    ends: np.ndarray  # -inf for a gap

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        kinds: Sequence[Column],
        center: np.ndarray,
        unit: np.ndarray,
        counts: Any = None,
    ) -> Self:
        """Of the rows that have most cells. A repeated row counts once, lest it be a factor."""
        seen = np.count_nonzero(~np.isnan(values), axis=1)
        seen = seen if counts is None else np.where(counts > 0, seen, -1)
        rows = np.flatnonzero(seen >= np.median(seen[seen >= 0]) / 2)
        most = min(len(rows), int(np.clip(_CELLS / len(unit), _ROWS, _MOST_ROWS)))
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        firsts = np.unique([hash(values[row].tobytes()) for row in rows], return_index=True)[1]
        cells, (_, floors, ceilings, spikes) = values[rows[np.sort(firsts)]], limits(kinds)
        cells[cells == spikes] = np.nan
        gaps, low = np.isnan(cells), cells <= floors
        hidden = np.flatnonzero(gaps | low | (cells >= ceilings))
        cells -= center
        cells /= unit
        np.nan_to_num(cells.clip(-_REACH, _REACH, out=cells), copy=False)
        ends = np.where(gaps.take(hidden), -np.inf, cells.take(hidden))
        return cls(cells, hidden, np.where(low.take(hidden), -1, 1), ends)

    def redraw(self, means: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the hidden cells in place, given every cell's mean and every column's noise."""
        means, spreads = means.take(self.hidden), sd[self.hidden % len(sd)] * self.sides
        tails = special.ndtr(np.maximum((means - self.ends) / spreads, -_REACH))
        drawn = means - spreads * special.ndtri(tails * rng.uniform(1e-9, 1 - 1e-9, len(tails)))
        self.cells.put(self.hidden, drawn.clip(-_REACH, _REACH))
