"""Sharing blocks of rows among threads. Kernels release the GIL, so Python's own threads do."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

from threadpoolctl import ThreadpoolController


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(workers, thread_name_prefix="thali")


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than a small search. NumPy's and SciPy's are loaded."""
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Chains' products are small, and BLAS's threads would only fight the other chains'.

    An engine sets this for its chains. A search does too, as `pm.sample` or a worker may run it.
    """
    with _blas().limit(limits=1):
        yield


def run_blocks(function: Callable[[int, int], object], blocks: int, threads: int) -> None:
    """Call `function(first, last)` on even shares of `range(blocks)`, the caller taking one."""
    shares = min(threads, blocks)
    if shares <= 1:
        function(0, blocks)
        return
    mine, *others = pairwise(blocks * share // shares for share in range(shares + 1))
    futures = [_pool(os.getpid(), threads - 1).submit(function, *share) for share in others]
    function(*mine)
    for future in futures:
        future.result()
