"""Call Python from a kernel, which knows the object by a number."""

import itertools
import weakref
from typing import Any

import numba

_OBJECTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()


def handle_of(target: Any) -> int:
    """A new number for a callable object, which holds in this process while the object lives."""
    _OBJECTS[handle := next(_HANDLES)] = target
    return handle


@numba.njit  # and not a `helper`: to reach Python, it needs machine code of its own
def call_back(handle: int, argument: int) -> float:
    with numba.objmode(result="float64"):
        result = _call(handle, argument)
    return result


def _call(handle: int, argument: int) -> float:
    return float(_OBJECTS[handle](argument))
