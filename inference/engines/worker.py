"""One chain from its start to its end, in whichever process has been given it."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..chain import Chain, checkpoint, obey
from ..draws import Draw

POLL = 0.1  # seconds between looks at a running chain


def run_chain(
    prototype: Chain,
    rng: np.random.Generator,
    tune: int,
    draws: int,
    report: Callable[[int], bool],
) -> list[Draw | None]:
    """The records of a chain. `report` is told its progress, and answers whether to go on.

    The chain runs in a thread of its own, so that it can be left at once, with what it has drawn,
    even in the middle of a long kernel. Signals never reach it there.
    """
    chain, stop = copy.copy(prototype), threading.Event()
    records: list[Draw | None] = []
    errors: list[BaseException] = []

    def sample() -> None:
        obey(stop)
        try:
            chain.start(rng, tune, draws)
            for iteration in range(tune + draws):
                checkpoint()
                statistics: dict[str, Any] = chain.advance()
                chain.iteration += 1
                if iteration >= tune:
                    records.append(chain.record(statistics))
        except BaseException as error:
            errors.append(error)

    chain.iteration = 0
    thread = threading.Thread(target=sample, name="thali-chain", daemon=True)
    if report(0):
        thread.start()
    while thread.is_alive() and report(chain.iteration):
        thread.join(POLL)
    if errors:
        raise errors[0]
    stop.set()
    report(chain.iteration)
    return list(records)
