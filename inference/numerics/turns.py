"""Processes that share a cache compile different kernels at once, and none compiles one twice."""

import contextlib
import gc
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_POLL, _POLLS = 0.05, 1200  # a minute, after which a process that may be suspended is not awaited

may_compile = ContextVar("may_compile", default=True)


class NotCachedError(Exception):
    """A kernel would have to be compiled, where `may_compile` is false."""


@contextlib.contextmanager
def turn(lock: Path) -> Iterator[None]:
    """Wait for any process that holds the lock. Where files cannot be locked, go straight on."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                file = stack.enter_context(lock.open("a"))
                for _ in range(_POLLS):
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
                        break
                    time.sleep(_POLL)
        yield


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Compiling makes many objects, and the collector would walk all of PyMC's again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
