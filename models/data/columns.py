"""What one column of a table is: its kind, and the values that it can hold."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..part import Part

KINDS = ("continuous", "count", "ordinal", "category", "ignore")


class Transform(NamedTuple):
    """A function of counts that users often store in their place, and its inverse."""

    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    # The function is the integral over t of this, times 1 - exp(-nt).
    density: Callable[[np.ndarray], np.ndarray] | None = None


def _logarithm(base: float) -> Transform:
    unit = np.log(base)
    return Transform(
        lambda n: np.log1p(n) / unit, lambda x: np.expm1(x * unit), lambda t: np.exp(-t) / t / unit
    )


# log(n) needs no entry: it takes the same values as log(n + 1), of counts that are one less.
TRANSFORMS = {
    "n": Transform(lambda n: n, lambda x: x),
    "log(n + 1)": _logarithm(np.e),
    "log2(n + 1)": _logarithm(2),
    "log10(n + 1)": _logarithm(10),
    "sqrt(n)": Transform(np.sqrt, lambda x: x * abs(x), lambda t: (4 * np.pi * t**3) ** -0.5),
}
_SINGLE_PRECISION = 2 * float(np.finfo(np.float32).eps)
_MOST_DECIMALS = 6  # single precision hides any more


@dataclass(frozen=True)
class Column(Part):
    """How a column is modelled. Every number here is on the scale of `Table.values`.

    Attributes
    ----------
    kind : str
        "continuous", "count", "ordinal", "category", or "ignore" for one that is left out.
    note : str
        What was decided and why. A plain measurement has none.
    support : tuple of float
        The possible values of an ordinal or category column, in order; or a constant's one value.
    levels : tuple
        The user's label for each of the codes 0, 1, ... Empty if the column holds numbers.
    transform : str
        The function of the counts that a count column holds: a key of `TRANSFORMS`.
    step, anchor : float
        The spacing of the grid that the values were rounded to, or 0, and a point of that grid.
    binned : bool
        Whether the rounding is coarse enough that cells must be modelled as intervals.
    floor, ceiling : float or None
        A cell at such a limit stands for any value beyond it.
    spike : float or None
        One value that is too common, or too far out, to be a measurement like the rest.
    coded : bool
        Whether the spike is a code for no data, and so no part of a mean.
    terms, intercept
        A column that others determine is `intercept` plus the sum of weight times value over
        `terms`, which are pairs of a column's position and its weight.
    roles : tuple of str
        The options that name it, such as "covariates". Its kind is then "ignore", as no family
        describes it, unless it is "known". If it holds labels, it has `levels`.
    appended : bool
        Whether it was given as an array beside the table. Such columns come last, and no answer
        shows them.
    error : int or None
        The position of the column that holds the standard deviations of its errors.
    correlations : tuple
        Pairs of positions: another column, and the one that holds their errors' correlations.

    Examples
    --------
    >>> Column(step=0.5, binned=True, ceiling=9).bounds(np.array([2.0, 9.0]))
    (array([1.75, 8.75]), array([2.25,  inf]))
    """

    kind: str = "continuous"
    note: str = ""
    support: tuple[float, ...] = ()
    levels: tuple[Hashable, ...] = ()
    transform: str = "n"
    step: float = 0.0
    anchor: float = 0.0
    binned: bool = False
    floor: float | None = None
    ceiling: float | None = None
    spike: float | None = None
    coded: bool = False
    terms: tuple[tuple[int, float], ...] = ()
    intercept: float = 0.0
    roles: tuple[str, ...] = ()
    appended: bool = False
    error: int | None = None
    correlations: tuple[tuple[int, int], ...] = ()

    def moved(self, places: Mapping[int, int]) -> "Column":
        """In a table of the columns that have new `places`. It loses its ties to any others."""
        if not self.terms and self.error is None:
            return self
        terms = tuple((places[k], weight) for k, weight in self.terms if k in places)
        pairs = (pair for pair in self.correlations if places.keys() >= set(pair))
        return replace(
            self,
            terms=terms if len(terms) == len(self.terms) else (),
            error=None if self.error is None else places.get(self.error),
            correlations=tuple((places[other], places[at]) for other, at in pairs),
        )

    @property
    def exact(self) -> bool:
        """Whether every cell of a continuous column is its true value."""
        return not self.binned and self.floor is self.ceiling is self.spike is None

    def without_rounding(self) -> "Column":
        """As if its cells were exact. A censored one still starts where its interval does."""
        half = self.step / 2 if self.binned else 0.0
        floor = None if self.floor is None else self.floor + half
        ceiling = None if self.ceiling is None else self.ceiling - half
        return replace(self, binned=False, floor=floor, ceiling=ceiling)

    def to_counts(self, values: np.ndarray) -> np.ndarray:
        """The whole numbers that a count column's values stand for, as floats. NaN stays NaN."""
        return np.rint(TRANSFORMS[self.transform].inverse(np.asarray(values, float)))

    def from_counts(self, n: np.ndarray) -> np.ndarray:
        """The values that stand for these counts."""
        return TRANSFORMS[self.transform].forward(np.asarray(n, float))

    def bounds(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval in which each continuous cell's true value lies.

        Its ends are equal if the cell is exact. One is infinite if the cell is censored, and both
        are if it is a gap or the spike.
        """
        values = np.asarray(values, float)
        half = self.step / 2 if self.binned else 0.0
        clipped = self._clip(values)
        lower, upper = clipped - half, clipped + half
        if self.floor is not None:
            lower = np.where(values <= self.floor, -np.inf, lower)
        if self.ceiling is not None:
            upper = np.where(values >= self.ceiling, np.inf, upper)
        unknown = np.isnan(self.without_spike(values))
        return np.where(unknown, -np.inf, lower), np.where(unknown, np.inf, upper)

    def observe(self, latent: np.ndarray) -> np.ndarray:
        """What would be recorded of true values: the nearest that the column can hold."""
        latent = np.asarray(latent, float)
        if self.support:
            support = np.array(self.support)
            nearest = support[np.searchsorted((support[1:] + support[:-1]) / 2, latent)]
            return np.where(np.isnan(latent), np.nan, nearest)
        if self.step:
            steps = np.rint((latent - self.anchor) / self.step)
            # 3 / 10 is the 0.3 that a file holds, and 3 * 0.1 is not.
            latent = self.anchor + (steps / (1 / self.step) if self.step < 1 else steps * self.step)
        return self._clip(latent)

    def recorded(self, values: np.ndarray) -> np.ndarray:
        """`observe`, for values among which the spike may be."""
        return np.where(values == self.spike, values, self.observe(values))

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def possible(self, values: np.ndarray) -> np.ndarray:
        """Whether the column's kind allows each value. A gap is not a value."""
        if self.kind in ("ordinal", "category"):
            return np.isclose(values, self.observe(values), rtol=_SINGLE_PRECISION, atol=0)
        if self.kind != "count":
            return ~np.isnan(values)
        allowed = 0 if self.transform == "n" else rounding_error(values)
        return (values >= 0) & (abs(self.from_counts(self.to_counts(values)) - values) <= allowed)

    def without_spike(self, values: np.ndarray) -> np.ndarray:
        """The values, with NaN in place of the spike."""
        return values if self.spike is None else np.where(values == self.spike, np.nan, values)

    def _clip(self, values: np.ndarray) -> np.ndarray:
        if self.floor is None and self.ceiling is None:
            return values
        return np.clip(values, self.floor, self.ceiling)


def limits(columns: Sequence[Column]) -> np.ndarray:
    """Four rows: the steps of the binned columns, the floors, the ceilings and the spikes."""
    found = np.array([[x.step * x.binned, x.floor, x.ceiling, x.spike] for x in columns], float)
    return np.where(np.isnan(found), [0, -np.inf, np.inf, np.inf], found).T


def rounding_error(values: np.ndarray) -> np.ndarray:
    """The most that each value lost, if it was written with the decimals that it shows."""
    slack = _SINGLE_PRECISION * np.abs(values)
    error = np.full(np.shape(values), 0.5 * 10.0**-_MOST_DECIMALS)
    for decimals in range(_MOST_DECIMALS - 1, 0, -1):
        error[np.abs(values - np.round(values, decimals)) <= slack] = 0.5 * 10.0**-decimals
    return error + slack
