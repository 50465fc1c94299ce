"""How every kernel is compiled.

Python calls *kernels*, and kernels call *helpers*. Either is *lean* if it allocates nothing and
returns no array. It is then compiled without reference counting, which on a tuple of arrays costs
more than the arithmetic of a small matrix, and takes long to compile.
"""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core import caching, config, dispatcher, event, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from .linking import Helper
from .turns import NotCachedError, may_compile, turn, without_collection

# Not full `fastmath`: that assumes no NaN or infinity, which gaps and empty components produce.
_OPTIONS: dict[str, Any] = {
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
}
# What Numba compiles for: this processor, or the one in NUMBA_CPU_NAME and NUMBA_CPU_FEATURES.
TARGET = " ".join(registry.cpu_target.target_context.codegen().magic_tuple())


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return _cached(function, lean=False)


def lean_kernel[F: Callable[..., Any]](function: F) -> F:
    return _cached(function, lean=True)


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls."""
    return _helper(function, lean=False, inline=False)


def lean[F: Callable[..., Any]](function: F) -> F:
    return _helper(function, lean=True, inline=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `lean`, for a small function in a hot loop, where a call would cost more than it."""
    return _helper(function, lean=True, inline=True)


def _cached(function: Any, lean: bool) -> Any:
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return _refuse
    options: dict[str, Any] = _OPTIONS | {"nogil": True, "_nrt": not lean}
    compiled: Any = numba.njit(**options)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # no folder can be written to
        return compiled
    # Numba would watch the kernel's own file only, and after an upgrade run its old helpers.
    source = Path(function.__code__.co_filename)
    store, digest = compiled._cache, _digest(source.parent)
    name = f"{source.stem}.{function.__name__}-{digest}-{sys.implementation.cache_tag}"
    store._cache_file = _Files(store.cache_path, name)
    store.load_overload = partial(_load, store)
    compiled.compile = partial(_compile_in_turn, compiled.compile, Path(store.cache_path, name))
    return compiled


def _compile_in_turn(compile_or_load: Any, stem: Path, signature: Any) -> Any:
    with global_compiler_lock, turn(Path(f"{stem}.lock")), without_collection():
        return compile_or_load(signature)


def _load(store: Any, signature: Any, context: Any) -> Any:
    """As Numba does, but without importing all that it needs to compile, which takes longer."""
    rtsys.initialize(context)
    with store._guard_against_spurious_io_errors():
        if loaded := store._load_overload(signature, context):
            return loaded
    if not may_compile.get():
        raise NotCachedError
    return None


class _Files(NamedTuple):
    """A kernel's cache, with an index for each signature, where Numba has one for them all.

    Processes that compile different signatures at once would take the same file's number, and
    one signature whose class has since moved would make the rest unreadable.
    """

    folder: str
    name: str

    def load(self, key: Any) -> Any:
        try:
            return self._index(key).load(key)
        except (ImportError, AttributeError):  # it names a class that has moved
            return self._index(key).flush()

    def save(self, key: Any, data: Any) -> None:
        self._index(key).save(key, data)

    def _index(self, key: Any) -> Any:
        signature = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
        return caching.IndexDataCacheFile(self.folder, f"{self.name}-{signature}", self.name)


def _refuse(*arguments: Any, **named: Any) -> Any:
    raise RuntimeError(
        "thali's kernels use vector instructions, and cannot run as Python. Unset "
        "NUMBA_DISABLE_JIT; to debug a kernel, set NUMBA_BOUNDSCHECK=1."
    )


@cache
def _digest(folder: Path) -> str:
    """A hash of all that decides a folder's machine code.

    That is its package's files and these, the processor (and so `simd.WIDTH`), and bounds checks.
    """
    numerics = Path(__file__).parent
    package = next((each for each in folder.parents if each.parent == numerics.parent), folder)
    files = sorted({*package.rglob("*.py"), *numerics.rglob("*.py")})
    how = f"{TARGET} {bool(config.BOUNDSCHECK)}".encode()  # type: ignore[attr-defined]
    return hashlib.sha256(how + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _helper(function: Any, lean: bool, inline: bool) -> Any:
    own = {"nopython": True, "no_cpython_wrapper": True, "_nrt": not lean, "forceinline": inline}
    return Helper(function, _OPTIONS | own)


class _Announcer(event.Listener):
    """Explain the wait, the first time that a kernel is not found in the cache."""

    said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__  # None for PyTensor's own
        lifted = isinstance(started.data["dispatcher"], dispatcher.LiftedCode)  # never cached
        if not lifted and str(module).startswith(__name__.partition(".")[0] + "."):
            self.announce()

    def announce(self) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("thali").warning(
                "Compiling thali's kernels. This takes up to a minute. They are cached for next "
                "time if the package, your home or NUMBA_CACHE_DIR can be written to."
            )

    def on_end(self, ended: Any) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)
announce = _announcer.announce
