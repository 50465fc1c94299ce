"""Run chains: one after another, in processes, or on the workers of a Dask client."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from rich import progress
from threadpoolctl import threadpool_limits

from ..chain import Chain
from ..draws import Draw
from ..results.notes import Note
from .mapped import Mapped
from .options import Sampling
from .phases import phase
from .worker import POLL, run_chain

_PATIENCE = 1.2  # seconds that chains get to hand in their draws after Ctrl-C


class _Pool(NamedTuple):
    submit: Callable[..., futures.Future[Any]]  # of a chain's number and generator, tune and draws
    stop: Callable[[], object]
    iterations: Any  # each chain's so far


def run_chains(chain: Chain, sampling: Sampling) -> tuple[list[list[Draw]], list[Note]]:
    """The draws that every chain kept, and a note if Ctrl-C cut them short.

    A seed gives the same draws wherever the chains run.
    """
    tune = chain.default_tune if sampling.tune is None else sampling.tune
    if sampling.client is not None:
        opened = _on_dask(chain, sampling)
    else:
        with phase("Preparing the sampler", sampling.progressbar):
            chain.prepare()
        opened = (_here if (sampling.cores or 1) == 1 else _in_processes)(chain, sampling)
    # Chains' products are small, and BLAS's threads would only fight the other chains'.
    with threadpool_limits(1, "blas"), opened as pool:
        tasks = [
            pool.submit(number, rng, tune, sampling.draws)
            for number, rng in enumerate(sampling.generators())
        ]
        try:
            _wait(tasks, pool, tune + sampling.draws, bool(sampling.progressbar))
        except KeyboardInterrupt:
            pool.stop()
            done = futures.wait(tasks, _PATIENCE).done
            return _cut_short([t.result() for t in tasks if t in done and not t.exception()])
        except futures.BrokenExecutor as error:
            raise RuntimeError(
                "A chain's process died. Either the system killed it, usually for lack of memory, "
                "or a script calls thali outside `if __name__ == '__main__':`. Try cores=1."
            ) from error
        finally:
            pool.stop()
    return _kept([task.result() for task in tasks]), []


def _wait(tasks: list[futures.Future[Any]], pool: _Pool, length: int, show: bool) -> None:
    """Show progress until all chains end, or one fails."""
    columns = (
        "{task.description}{task.fields[doing]}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
    )
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), auto_refresh=False, disable=not show
    ) as bars:
        lines = [
            bars.add_task(f"Chain {number}", total=length, doing="") for number in range(len(tasks))
        ]
        waiting = set(tasks)
        while waiting:
            done, waiting = futures.wait(waiting, POLL, futures.FIRST_EXCEPTION)
            for task in done:
                task.result()
            for line, task, made in zip(lines, tasks, pool.iterations, strict=False):
                searching = ", searching" * (task.running() and not made)
                bars.update(line, completed=length if task.done() else made, doing=searching)
            bars.refresh()


def _kept(chains: list[list[Draw | None]]) -> list[list[Draw]]:
    return [list(each) for each in zip(*filter(all, zip(*chains, strict=False)), strict=True)]  # type: ignore[arg-type]


def _cut_short(chains: list[list[Draw | None]]) -> tuple[list[list[Draw]], list[Note]]:
    """Cut chains to one length, dropping short ones where that keeps more draws."""
    lengths = np.array([len(chain) for chain in chains])
    if not lengths.any():
        raise KeyboardInterrupt("Interrupted during warm-up, before any draw was made.")
    length = max(lengths, key=lambda each: each * np.sum(lengths >= each))
    long = [chain[:length] for chain in chains if len(chain) >= length]
    text = f"Sampling was cut short by Ctrl-C. The fit has {len(long)} chain(s) of {length} draws."
    return _kept(long), [Note(text, "interrupted")]


def _run(chain: Chain, board: Any, number: int, *arguments: Any) -> list[Draw | None]:
    """`board` has each chain's iterations, and last whether to stop."""

    def report(iterations: int) -> bool:
        board[number] = iterations
        return not board[-1]

    return run_chain(chain, *arguments, report)  # type: ignore[call-arg]


@contextlib.contextmanager
def _here(chain: Chain, sampling: Sampling) -> Iterator[_Pool]:
    board = [0] * (sampling.chains + 1)
    with futures.ThreadPoolExecutor(1) as pool:
        submit = partial(pool.submit, partial(_run, chain, board))
        yield _Pool(submit, partial(board.__setitem__, -1, 1), board)


_of_process: list[Any] = []  # in a worker: the chain, and the board


def _enter_process(*given: Any) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    _of_process[:] = given


def _run_in_process(*arguments: Any) -> list[Draw | None]:
    return _run(*_of_process, *arguments)


@contextlib.contextmanager
def _in_processes(chain: Chain, sampling: Sampling) -> Iterator[_Pool]:
    """Processes share the chain's table: by a fork, or else by mapping temporary files."""
    context = sampling.context
    board = context.RawArray("q", sampling.chains + 1)
    with tempfile.TemporaryDirectory(prefix="thali-", ignore_cleanup_errors=True) as folder:
        sent = chain if context.get_start_method() == "fork" else Mapped(chain, Path(folder))
        pool = futures.ProcessPoolExecutor(sampling.cores, context, _enter_process, (sent, board))
        try:
            submit = partial(pool.submit, _run_in_process)
            yield _Pool(submit, partial(board.__setitem__, -1, 1), board)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _run_on_worker(pickled: bytes, stop: Any, _: int, *arguments: Any) -> list[Draw | None]:
    # Each task unpickles a chain of its own, as a worker's threads must not share one.
    return run_chain(cloudpickle.loads(pickled), *arguments, lambda _: not stop.is_set())  # type: ignore[call-arg]


@contextlib.contextmanager
def _on_dask(chain: Chain, sampling: Sampling) -> Iterator[_Pool]:
    from distributed import Event

    client = sampling.client
    stop = Event(f"thali-{uuid.uuid4().hex}", client)
    pickled = client.submit(bytes, cloudpickle.dumps(chain), pure=False)
    submit = partial(client.get_executor(pure=False).submit, _run_on_worker, pickled, stop)
    yield _Pool(submit, stop.set, [0] * sampling.chains)
