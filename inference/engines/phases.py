"""Show that a phase with no steps to count is under way."""

import contextlib
import threading
from collections.abc import Iterator

from rich import progress

_QUIET = 1.5  # seconds: a phase that is over sooner shows nothing


@contextlib.contextmanager
def phase(text: str, show: object) -> Iterator[None]:
    """A spinner and the time so far; or in a log, which cannot be redrawn, one line."""
    columns = progress.SpinnerColumn(), "{task.description}", progress.TimeElapsedColumn()
    line = progress.Progress(*columns, transient=True, refresh_per_second=4)
    line.add_task(text, total=None)
    live = line.console.is_terminal or line.console.is_jupyter
    timer = threading.Timer(
        _QUIET, line.start if live else lambda: line.console.print(f"{text}...")
    )
    if show:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if show:
            timer.join()
        if line.live.is_started:
            line.stop()
