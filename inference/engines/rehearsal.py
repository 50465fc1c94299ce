"""Have a chain's kernels ready before it goes to other processes."""

import contextlib
import signal
from collections.abc import Callable

from ..chain import Chain
from ..numerics.jit import announce
from ..numerics.turns import NotCachedError, may_compile
from .options import Sampling


def rehearse(chain: Chain, sampling: Sampling) -> None:
    """Load them. If some are not cached, forked processes first compile them side by side."""
    if (sampling.cores or 1) > 1 and sampling.context.get_start_method() == "fork":
        token = may_compile.set(False)
        try:
            return chain.prepare()
        except NotCachedError:
            pass
        finally:
            may_compile.reset(token)
        announce()
        _side_by_side(chain, sampling)
    chain.prepare()


def _side_by_side(chain: Chain, sampling: Sampling) -> None:
    with contextlib.ExitStack() as stack:
        processes = []
        for rehearsal in chain.rehearsals():
            processes.append(sampling.context.Process(target=_run, args=(rehearsal,), daemon=True))
            processes[-1].start()
            stack.callback(processes[-1].kill)
        for process in processes:
            process.join()


def _run(rehearsal: Callable[[], object]) -> None:
    """Any error is left for the parent to meet, and to raise."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(Exception):
        rehearsal()
