"""One chain, leg after leg, in whichever process has been given it."""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..chain import Chain, checkpoint, obey
from ..draws import Draw
from .stopping import Leg

POLL = 0.1  # seconds between looks at a running chain


class Stretch(NamedTuple):
    """What a chain made in one leg: after warm-up its records, and always what it watched."""

    records: list[Draw | None]
    watched: list[Sequence[float]]


class Run:
    """A chain that waits between its legs.

    It pickles as one that has not begun, and such a one makes the same draws again. So a worker
    that is lost, or that hands it to another, costs only time.
    """

    def __init__(self, prototype: Chain, rng: np.random.Generator, watches: bool) -> None:
        self.prototype, self.rng, self.watches = prototype, rng, watches
        self.chain: Chain | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.prototype, self.rng, self.watches)

    def follow(self, legs: Sequence[Leg], report: Callable[[int], bool]) -> Stretch:
        """What the last leg makes. `report` is told the progress, and answers whether to go on.

        The chain runs in a thread of its own, so that it can be left at once, with what it has
        drawn, even in the middle of a long kernel. Signals never reach it there.
        """
        chain, self.chain = self.chain, None
        if chain is not None and len(legs) > 1 and chain.iteration == legs[-2].end:
            legs = legs[-1:]
        else:
            chain = copy.copy(self.prototype)
            chain.iteration = 0
        made, stop = Stretch([], []), threading.Event()
        errors: list[BaseException] = []

        def sample() -> None:
            obey(stop)
            try:
                for leg in legs:
                    self._run(chain, leg, made if leg is legs[-1] else Stretch([], []))
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=sample, name="thali-chain", daemon=True)
        if report(chain.iteration):
            thread.start()
        while thread.is_alive() and report(chain.iteration):
            thread.join(POLL)
        if errors:
            raise errors[0]
        stop.set()
        report(chain.iteration)
        self.chain = chain if self.watches else None  # one of a given length has no other leg
        return Stretch(list(made.records), list(made.watched))

    def _run(self, chain: Chain, leg: Leg, made: Stretch) -> None:
        if chain.iteration == 0:
            chain.start(copy.deepcopy(self.rng), leg.tune, leg.draws)
        else:
            chain.replan(leg.tune, leg.draws)
        for iteration in range(chain.iteration, leg.end):
            checkpoint()
            statistics = chain.advance()
            chain.iteration += 1
            if self.watches:
                made.watched.append(chain.watch(statistics))
            if iteration >= leg.tune:
                made.records.append(chain.record(statistics))
