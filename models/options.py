"""Checks of users' options. Each returns the value, or raises a `ValueError` that names it."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, but is {value!r}.")
    return value


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.number) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, but is {value!r}.")
    return float(value)


def interval_levels(prob: float) -> list[float]:
    """The levels of the quantiles that end an equal-tailed interval of probability `prob`."""
    if not 0 < prob < 1:
        raise ValueError(f"prob is {prob}, and must be between 0 and 1, such as 0.9.")
    return [0.5 - prob / 2, 0.5 + prob / 2]


def yes_or_no(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)
