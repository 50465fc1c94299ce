"""How every kernel is compiled."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

# Not full `fastmath`: that assumes no NaN or infinity, which gaps and empty components produce.
_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    compiled: Any = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    return compiled


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that kernels call. Called from Python, it runs as plain Python."""
    return register_jitable(**_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `helper`, for a small function in a hot loop, where a call would cost more than it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def lean[F: Callable[..., Any]](function: F) -> F:
    """As `helper`, for a function that allocates nothing and returns no array.

    It is compiled without reference counting, which on a tuple of arrays costs more than the
    arithmetic of a small matrix, and takes long to compile.
    """
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def lean_inlined[F: Callable[..., Any]](function: F) -> F:
    """Both `lean` and `inlined`."""
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


class _Announcer(event.Listener):
    """Explain the wait, the first time that a kernel is not found in the cache."""

    said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__  # None for PyTensor's own
        if not self.said and str(module).startswith(__package__):
            self.said = True
            logging.getLogger("thali").warning(
                "Compiling thali's kernels. This takes up to a minute, and is cached for next time."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
