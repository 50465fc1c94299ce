"""How messages and notes write names, rows and numbers."""

from collections.abc import Hashable, Sequence

import pandas as pd

_MOST_NAMES = 8


def listed(names: Sequence[Hashable]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more


def row_label(index: pd.Index | None, position: int) -> Hashable:
    """What the user calls a row."""
    return int(position) if index is None else index[[position]].tolist()[0]


def number(value: float) -> str:
    """A number with the digits that single precision can vouch for."""
    return f"{value + 0.0:.7g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
