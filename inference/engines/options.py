"""How long to sample, and where."""

import multiprocessing
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import joblib
import numpy as np
from pymc.util import get_random_generator

from ...models.options import whole_number

_CELLS_A_THREAD = 250_000
# The limits of draws="auto", for each chain: on a table of up to so many cells, and on a larger.
_CHEAP_CELLS, _MOST_CHEAP_DRAWS, _MOST_DEAR_DRAWS = 50_000, 4000, 1000


@dataclass(frozen=True)
class Sampling:
    """The options that both `fit_*` have, named as in `pm.sample`. None leaves the choice to us."""

    draws: int | Literal["auto"] = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    random_seed: Any = None
    progressbar: bool | str = True
    mp_ctx: Any = None
    client: Any = None  # a dask.distributed.Client, whose workers then run the chains
    target_accept: float | None = None
    dear: bool = False  # whether the table is large, or a Dask collection

    def __post_init__(self) -> None:
        if not isinstance(self.draws, str):
            whole_number("draws", self.draws)
        elif self.draws != "auto":
            raise ValueError(f'draws must be "auto" or a whole number, but is {self.draws!r}.')
        for name, least in {"tune": 0, "chains": 1, "cores": 1}.items():
            if getattr(self, name) is not None or name == "chains":
                whole_number(name, getattr(self, name), least)
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, but is {self.target_accept}.")

    @property
    def automatic(self) -> bool:
        return isinstance(self.draws, str)

    @property
    def most_draws(self) -> int:
        """Of a chain."""
        if not isinstance(self.draws, str):
            return self.draws
        return _MOST_DEAR_DRAWS if self.dear else _MOST_CHEAP_DRAWS

    def of_size(self, cells: int) -> Self:
        """For a table of so many cells."""
        return replace(self, dear=self.dear or cells > _CHEAP_CELLS)

    @property
    def context(self) -> Any:
        named = self.mp_ctx is None or isinstance(self.mp_ctx, str)
        return multiprocessing.get_context(self.mp_ctx) if named else self.mp_ctx

    def generators(self) -> list[np.random.Generator]:
        """One for each chain, as `pm.sample` leaves them once it has seeded their starts."""
        rngs = get_random_generator(self.random_seed).spawn(self.chains)
        for rng in rngs:
            rng.integers(2**30)
        return rngs

    def share_cores(self, cells: int) -> tuple[Self, int]:
        """For a table of this size: the sampling with `cores` set, and the threads of each chain.

        Chains get processes first, and the cores left over become threads. A process that is not
        forked takes seconds to import PyMC, so by default a small table gets none.
        """
        if self.client is not None:
            return self.of_size(cells), 1
        cores = self.cores or joblib.cpu_count()
        processes, daemon = min(cores, self.chains), multiprocessing.current_process().daemon
        slow = self.context.get_start_method() != "fork" and cells < _CELLS_A_THREAD
        if self.cores is None and (slow or daemon):
            processes = 1
        if daemon and processes > 1:
            raise ValueError(
                f"cores={cores} needs new processes, which a worker of a pool cannot start. "
                "Leave out cores, or pass cores=1."
            )
        threads = max(1, min(cores // processes, cells // _CELLS_A_THREAD))
        return replace(self.of_size(cells), cores=processes), threads
