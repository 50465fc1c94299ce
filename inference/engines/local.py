"""Run chains for as long as was asked, or as their draws need, and collect those."""

from collections.abc import Sequence
from concurrent import futures

import numpy as np
from rich import progress

from ..chain import Chain
from ..draws import Draw, spacing_of
from ..numerics.threads import one_blas_thread
from ..results.notes import Note
from .options import Sampling
from .phases import phase
from .pools import Pool, open_pool
from .rehearsal import rehearse
from .stopping import Leg, first_leg, next_leg
from .worker import POLL, Stretch

_PATIENCE = 1.2  # seconds that chains get to hand in their draws after Ctrl-C

type _Records = list[list[Draw | None]]  # of each chain; None where a draw was thinned out


def run_chains(chain: Chain, sampling: Sampling) -> tuple[list[list[Draw]], list[Note]]:
    """The draws that every chain kept, and a note if Ctrl-C cut them short.

    A seed gives the same draws wherever the chains run.
    """
    if sampling.client is None:
        with phase("Preparing the sampler", sampling.progressbar):
            rehearse(chain, sampling)
    with one_blas_thread(), open_pool(chain, sampling) as pool:
        try:
            return _run_legs(first_leg(chain, sampling), pool, sampling)
        except futures.BrokenExecutor as error:
            raise RuntimeError(
                "A chain's process died. Either the system killed it, usually for lack of memory, "
                "or a script calls thali outside `if __name__ == '__main__':`. Try cores=1."
            ) from error
        finally:
            pool.stop()


def _run_legs(first: Leg, pool: Pool, sampling: Sampling) -> tuple[list[list[Draw]], list[Note]]:
    legs, numbers = [first], range(sampling.chains)
    records: _Records = [[] for _ in numbers]
    watched: list[np.ndarray] = []  # of each leg: (quantity, chain, iteration)
    tasks: list[futures.Future[Stretch]] = []
    try:
        with _bars(sampling) as bars:
            while True:
                tasks = [pool.submit(number, tuple(legs)) for number in numbers]
                _wait(tasks, pool, legs[-1], bars)
                made, tasks = [task.result() for task in tasks], []
                records = _thinned([a + b.records for a, b in zip(records, made, strict=True)])
                if not sampling.automatic:
                    break
                watched.append(np.moveaxis(np.array([each.watched for each in made]), 2, 0))
                if not (leg := next_leg(legs[-1], np.concatenate(watched, axis=2), sampling)):
                    break
                legs.append(leg)
    except KeyboardInterrupt:
        pool.stop()
        done = futures.wait(tasks, _PATIENCE).done
        for own, task in zip(records, tasks, strict=False):
            if task in done and not task.exception():
                own += task.result().records
        return _cut_short(records)
    return _kept(records), []


def _bars(sampling: Sampling) -> progress.Progress:
    bars = progress.Progress(
        "{task.description}{task.fields[doing]}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        auto_refresh=False,
        disable=not sampling.progressbar,
    )
    for number in range(sampling.chains):
        bars.add_task(f"Chain {number}", total=None, doing="")
    return bars


def _wait(
    tasks: Sequence[futures.Future[Stretch]], pool: Pool, leg: Leg, bars: progress.Progress
) -> None:
    """Show progress until all chains end the leg, or one fails."""
    waiting, total = set(tasks), min(leg.end, leg.tune) + leg.draws
    while waiting:
        done, waiting = futures.wait(waiting, POLL, futures.FIRST_EXCEPTION)
        for task in done:
            task.result()
        for line, task, made in zip(bars.task_ids, tasks, pool.iterations, strict=False):
            searching = ", searching" * (task.running() and not made)
            bars.update(
                line, total=total, completed=leg.end if task.done() else made, doing=searching
            )
        bars.refresh()


def _thinned(chains: _Records) -> _Records:
    """Only the evenly spaced draws that all chains have: a longer one keeps fewer."""
    every = spacing_of(chains, bool)
    return [[None if i % every else each for i, each in enumerate(chain)] for chain in chains]


def _kept(chains: _Records) -> list[list[Draw]]:
    return [list(filter(None, chain)) for chain in _thinned(chains)]


def _cut_short(chains: _Records) -> tuple[list[list[Draw]], list[Note]]:
    """Cut chains to one length, dropping short ones where that keeps more draws."""
    lengths = np.array([len(chain) for chain in chains])
    if not lengths.any():
        raise KeyboardInterrupt("Interrupted during warm-up, before any draw was made.")
    length = max(lengths, key=lambda each: each * np.sum(lengths >= each))
    long = [chain[:length] for chain in chains if len(chain) >= length]
    text = f"Sampling was cut short by Ctrl-C. The fit has {len(long)} chain(s) of {length} draws."
    return _kept(long), [Note(text, "interrupted")]
