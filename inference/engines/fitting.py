"""What `fit_mixture` and `fit_features` both do before and after they sample."""

import contextlib
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...models.data.reading import read_table
from ...models.data.table import Table
from ..chain import CapReachedError
from ..results.base import Fit
from ..results.notes import WARNED
from .dask.fits import on_cluster
from .dask.shards import Shards, is_distributed
from .options import Sampling
from .phases import phase


def open_table(
    table: Any, sampling: Sampling, counts: Any = None, columns: Any = None, resolution: Any = None
) -> tuple[Table, Shards | None, Sampling]:
    """The rows to build the Spec on; the shards, if they are a sample of those; and how to run."""
    if not is_distributed(table):
        with phase("Reading the table", sampling.progressbar):
            return read_table(table, counts, columns, resolution), None, sampling
    if counts is not None:
        raise ValueError("counts cannot go with a Dask collection. Fit the short table here.")
    with phase("Surveying the table", sampling.progressbar):
        shards = Shards(table, sampling.client, columns, resolution)
    return shards.sample, shards, replace(sampling, client=None, cores=1, dear=True)


def with_room[Result](run: Callable[[int, bool], Result], cap: int | None, slots: int) -> Result:
    """`run(slots, may_grow)` under the user's `cap`; or else with more slots until they suffice."""
    if cap is not None:
        return run(cap, False)
    while True:
        with contextlib.suppress(CapReachedError):
            return run(slots, True)
        slots *= 3


def deliver[Kind: Fit](
    assemble: Callable[[], Kind], shards: Shards | None, sampling: Sampling
) -> Kind:
    """Assemble a fit, warn of what is wrong with it, and tie it to its shards, if it has any."""
    with _surviving_one_interrupt(), phase("Aligning and checking the draws", sampling.progressbar):
        fit = assemble()
        faults = [note for note in fit.notes if note.kind in WARNED]
        messages = faults if fit.converged else [*faults, fit.convergence.message]
    for message in messages:
        warnings.warn(str(message), skip_file_prefixes=(str(Path(__file__).parents[1]),))
    if shards is None:
        return fit
    fit.add_note(shards.note(), "shards")
    return on_cluster(fit, shards.collection)


@contextlib.contextmanager
def _surviving_one_interrupt() -> Iterator[None]:
    """Once the draws are made, a Ctrl-C that was meant for the chains must not lose them."""
    usual = signal.default_int_handler
    ours = threading.current_thread() is threading.main_thread()
    if ours := ours and signal.getsignal(signal.SIGINT) is usual:
        signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, usual))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, usual)
