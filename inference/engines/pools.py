"""Where chains live between their legs: here, in processes, or on the workers of a Dask client."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ..chain import Chain
from .mapped import Mapped
from .options import Sampling
from .stopping import Leg
from .worker import Run, Stretch


class Pool(NamedTuple):
    submit: Callable[[int, Sequence[Leg]], futures.Future[Stretch]]  # a chain's number, and legs
    stop: Callable[[], object]
    iterations: Any  # each chain's so far


def open_pool(chain: Chain, sampling: Sampling) -> contextlib.AbstractContextManager[Pool]:
    if sampling.client is not None:
        return _on_dask(chain, sampling)
    return (_here if (sampling.cores or 1) == 1 else _in_processes)(chain, sampling)


def _runs(chain: Chain, sampling: Sampling) -> list[Run]:
    return [Run(chain, rng, sampling.automatic) for rng in sampling.generators()]


def _follow(runs: list[Run], board: Any, number: int, legs: Sequence[Leg]) -> Stretch:
    """`board` has each chain's iterations, and last whether to stop."""

    def report(iterations: int) -> bool:
        board[number] = iterations
        return not board[-1]

    return runs[number].follow(legs, report)


@contextlib.contextmanager
def _here(chain: Chain, sampling: Sampling) -> Iterator[Pool]:
    board = [0] * (sampling.chains + 1)
    with futures.ThreadPoolExecutor(1) as pool:
        submit = partial(pool.submit, partial(_follow, _runs(chain, sampling), board))
        yield Pool(submit, partial(board.__setitem__, -1, 1), board)


def _serve(runs: list[Run], board: Any, pipe: Any) -> None:
    """The life of a process: each request gets a `Stretch`, or the error that prevented one."""

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        while request := pipe.recv():
            try:
                answer: Any = _follow(runs, board, *request)
            except Exception as error:
                error.add_note(f"In the chain's process:\n{traceback.format_exc()}")
                answer = error
            pipe.send(answer)


def _ask(pipe: Any, *request: Any) -> Stretch:
    try:
        pipe.send(request)
        answer = pipe.recv()
    except (EOFError, OSError) as error:
        raise futures.BrokenExecutor from error
    if isinstance(answer, Exception):
        raise answer
    return answer


@contextlib.contextmanager
def _in_processes(chain: Chain, sampling: Sampling) -> Iterator[Pool]:
    """Processes share the chain's table: by a fork, or else by mapping temporary files.

    A chain must return to the same process, which the standard pools cannot promise.
    """
    context, lanes = sampling.context, []
    board = context.RawArray("q", sampling.chains + 1)
    with contextlib.ExitStack() as stack:
        runs: Any = _runs(chain, sampling)
        if context.get_start_method() != "fork":
            folder = tempfile.TemporaryDirectory(prefix="thali-", ignore_cleanup_errors=True)
            runs = Mapped(runs, Path(stack.enter_context(folder)))
        for _ in range(sampling.cores or 1):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(runs, board, theirs), daemon=True)
            with theirs:
                process.start()
            # Its thread starts with the first request, and so after every fork.
            waiter = stack.enter_context(futures.ThreadPoolExecutor(1))
            stack.callback(process.join)
            stack.callback(process.kill)
            lanes.append(partial(waiter.submit, _ask, ours))
        yield Pool(
            lambda number, legs: lanes[number % len(lanes)](number, legs),
            partial(board.__setitem__, -1, 1),
            board,
        )


def _follow_on_worker(
    last: tuple[Run, Stretch] | bytes, number: int, legs: Sequence[Leg], stop: Any
) -> tuple[Run, Stretch]:
    # Each chain unpickles a prototype of its own, as a worker's threads must not share one.
    run = cloudpickle.loads(last)[number] if isinstance(last, bytes) else last[0]
    return run, run.follow(legs, lambda _: not stop.is_set())


@contextlib.contextmanager
def _on_dask(chain: Chain, sampling: Sampling) -> Iterator[Pool]:
    """Each leg is a task that depends on the last, so Dask runs it where the chain is."""
    from distributed import Event

    client = sampling.client
    stop, fetcher = Event(f"thali-{uuid.uuid4().hex}", client), client.get_executor(pure=False)
    pickled = client.submit(bytes, cloudpickle.dumps(_runs(chain, sampling)), pure=False)
    last, iterations = [pickled] * sampling.chains, [0] * sampling.chains

    def submit(number: int, legs: Sequence[Leg]) -> futures.Future[Stretch]:
        task = partial(_follow_on_worker, number=number, legs=legs, stop=stop)
        last[number] = client.submit(task, last[number], pure=False)
        iterations[number] = legs[-2].end if len(legs) > 1 else 0
        return fetcher.submit(itemgetter(1), last[number])

    yield Pool(submit, stop.set, iterations)
