"""Cells that are not numbers: which are the same level, and which spell numbers."""

import re
import unicodedata
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .frames import LARGEST_WHOLE
from .tallies import Tally

_TRUTH = {"false": "0", "true": "1"}
_ZERO_PADDED = re.compile(r"\s*0\d+\s*")


def level_key(label: Any) -> str:
    """What labels of one level share. Case, spacing and Unicode's variant forms do not count.

    Nor does type: a reader of files gives 1 or "1", True or "TRUE", by what else a column holds.
    """
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    key = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return _TRUTH.get(key, key)


def levels_of(tally: Tally, dtype: Any) -> tuple[Hashable, ...]:
    """Each level in its commonest spelling, in the order of a categorical dtype or the alphabet.

    An ordered dtype declares a scale, so its unused categories are levels too.
    """
    declared = dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else []
    spellings = tally.values[np.argsort(-tally.frequencies, kind="stable")].tolist()
    chosen: dict[str, Hashable] = {}
    for label in spellings + (declared if is_ordered(dtype) else []):
        chosen.setdefault(level_key(label), label)
    order = dict.fromkeys([*map(level_key, declared), *sorted(chosen)])
    return tuple(chosen[key] for key in order if key in chosen)


def is_ordered(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def as_numbers(labels: np.ndarray) -> np.ndarray:
    """The number that each label is or spells, or NaN."""
    plain = [
        x.strip() if isinstance(x, str) else x if isinstance(x, Real) else None for x in labels
    ]
    return pd.to_numeric(pd.Series(plain, dtype=object), errors="coerce").to_numpy(float)


def are_codes(labels: np.ndarray) -> bool:
    """Whether labels that can be read as numbers are not quantities: True, "007", or 20 digits."""
    return all(isinstance(label, bool) for label in labels) or any(
        _ZERO_PADDED.fullmatch(text) or (text.isdecimal() and float(text) >= LARGEST_WHOLE)
        for text in map(str, labels)
    )
