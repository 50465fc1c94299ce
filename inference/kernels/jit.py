"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

# Not full `fastmath`: that assumes no NaN or infinity, which gaps and empty components produce.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that kernels call. Called from Python, it runs as plain Python."""
    return register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `helper`, for a small function in a hot loop, where a call would cost more than it."""
    return register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


def lean[F: Callable[..., Any]](function: F) -> F:
    """As `helper`, for a function that allocates nothing and returns no array.

    It is compiled without reference counting, which on a tuple of arrays costs more than the
    arithmetic of a small matrix, and takes long to compile.
    """
    return register_jitable(no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(function)


def lean_inlined[F: Callable[..., Any]](function: F) -> F:
    """Both `lean` and `inlined`."""
    return register_jitable(no_cfunc_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(
        function
    )
