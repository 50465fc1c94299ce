"""What engines and steps ask of a model's chain. It knows a Spec, and no PyMC graph."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .draws import Arrays, Draw
from .numerics.streams import Stream, open_stream

_WATCHED_PARTS = 8

_this_thread = threading.local()


class CapReachedError(Exception):
    """A chain has filled slots that may grow. The fit starts again with more."""


class StoppedError(Exception):
    """Nobody waits for this chain any more."""


def obey(stop: threading.Event) -> None:
    """Make `checkpoint` in this thread watch an event."""
    _this_thread.stop = stop


def checkpoint() -> None:
    """Leave a chain that has been abandoned, as after Ctrl-C. Call it in every long loop."""
    if (stop := getattr(_this_thread, "stop", None)) is not None and stop.is_set():
        raise StoppedError


def largest(sizes: np.ndarray) -> list[float]:
    """The first few in falling order, and then zeros: of a draw's parts, in a form to `watch`."""
    return (sorted(sizes.tolist(), reverse=True) + [0.0] * _WATCHED_PARTS)[:_WATCHED_PARTS]


class Chain(ABC):
    """A source of posterior draws.

    An engine calls `prepare` once, and for each chain `start` on a shallow copy, then `advance`
    and, after warm-up, `record`. The copies may take turns, so none may change what they share.

    Attributes
    ----------
    default_tune : int
    may_end_tuning : bool
        Whether its warm-up may be cut short, once the chains have settled.
    iteration, tune, draws : int
        The draws made since `start`, which whoever calls `advance` counts; the length of warm-up;
        and that of the rest.
    """

    default_tune: int
    may_end_tuning = True

    def prepare(self) -> None:
        """Do once, before chains go to other processes, what each would otherwise do for itself."""

    def rehearsals(self) -> list[Callable[[], object]]:
        """Short runs that together call the kernels of `prepare`, for processes to share out."""
        return []

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Begin afresh. An override also sets every value to a start of its own."""
        self.rng, self.tune, self.draws, self.iteration = rng, tune, draws, 0
        self.__dict__.pop("stream", None)

    def replan(self, tune: int, draws: int) -> None:
        """Go on, with warm-up ended early or with more draws than were planned."""
        self.tune, self.draws = tune, draws

    @property
    def tuning(self) -> bool:
        return self.iteration < self.tune

    @cached_property
    def stream(self) -> Stream:
        """`rng`, for kernels."""
        return open_stream(self.rng)

    @abstractmethod
    def advance(self) -> dict[str, Any]:
        """Make one draw, and return its statistics."""

    @abstractmethod
    def record(self, statistics: dict[str, Any]) -> Draw | None:
        """Copies of what a fit needs of the last draw; None, to thin it out."""

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        """What draws="auto" makes precise: the last draw's number of parts, and then others.

        They are as many in every draw, and the same in any order of its parts.
        """
        return 0, statistics["loglik"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "stream"}


class SpecChain[S](Chain):
    """A chain of a Spec whose values are all given or `Learned`, which a step can drive too.

    Values are named by their role, and are never transformed. They are arrays, scalars included.

    Attributes
    ----------
    logarithms : set of str
        The roles that `read` and `write` hold as logarithms, since they could underflow.
    """

    logarithms: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, spec: S) -> None:
        self.spec = spec

    @abstractmethod
    def condition(self, spec: S) -> None:
        """Go on under new given values. One that has not changed is the same object as before.

        `read` follows if the chain has just started, or if the point is not the one last written.
        """

    @abstractmethod
    def read(self, values: Arrays) -> None:
        """Take the value of every role, as the PyMC model has it. Do not write to them."""

    @abstractmethod
    def write(self) -> Arrays:
        """New arrays for `read`."""
