"""Sharing blocks of rows among threads. Kernels release the GIL, so Python's own threads do."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(workers, thread_name_prefix="thali")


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
