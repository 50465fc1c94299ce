"""The one call of `pm.sample` behind the `fit_*` functions."""

import contextlib
import difflib
import inspect
import multiprocessing
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pymc as pm
from pymc.util import get_random_generator

from ...models.options import whole_number
from ..steps.base import Step
from ..steps.graph import Point

_CELLS_A_THREAD = 250_000


@dataclass(frozen=True)
class Sampling:
    """The options that `fit_*` pass on to `pm.sample`. None leaves the choice to the model."""

    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    random_seed: Any = None
    progressbar: bool | str = True
    mp_ctx: Any = None
    client: Any = None  # a dask.distributed.Client, whose workers then run the chains

    def __post_init__(self) -> None:
        for name, least in {"draws": 1, "tune": 0, "chains": 1, "cores": 1}.items():
            if getattr(self, name) is not None or name in ("draws", "chains"):
                whole_number(name, getattr(self, name), least)

    def share_cores(self, cells: int) -> tuple["Sampling", int]:
        """For a table of this size: the sampling with `cores` set, and the threads of each chain.

        Chains get processes first, and the cores left over become threads.
        """
        if self.client is not None:
            return self, 1
        cores = self.cores or joblib.cpu_count()
        processes = min(cores, self.chains)
        if self.cores is None and not self._processes_pay(cells):
            processes = 1
        threads = max(1, min(cores // processes, cells // _CELLS_A_THREAD))
        return replace(self, cores=processes), threads

    def _processes_pay(self, cells: int) -> bool:
        """One that is not forked takes seconds to import PyMC, and a daemon can have none."""
        context = self.mp_ctx
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        worth_it = context.get_start_method() == "fork" or cells >= _CELLS_A_THREAD
        return worth_it and not multiprocessing.current_process().daemon


def split_options(
    options: Mapping[str, Any], builder: Callable[..., Any], own: Iterable[str] = ()
) -> tuple[dict[str, Any], Sampling]:
    """Divide keyword options between a model's builder and the sampler, refusing misspelt ones.

    `own` names the caller's other options, so that they can be suggested too.
    """
    of_builder = list(inspect.signature(builder).parameters)[1:]
    of_sampler = [field.name for field in fields(Sampling)]
    known = [*of_builder, *own, *of_sampler]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(known)}."
            raise TypeError(f"There is no option {name!r}. {remedy}")
    return (
        {name: value for name, value in options.items() if name in of_builder},
        Sampling(**{name: value for name, value in options.items() if name in of_sampler}),
    )


class CapReachedError(Exception):
    """Raised by `watch` to abandon a run whose cap on storage binds."""


def with_room[Result](run: Callable[[int, bool], Result], cap: int | None, slots: int) -> Result:
    """`run(slots, may_grow)` under the user's `cap`; or else with more slots until they suffice."""
    if cap is not None:
        return run(cap, False)
    while True:
        with contextlib.suppress(CapReachedError):
            return run(slots, True)
        slots *= 3


def run_chains[Record](
    model: pm.Model,
    sampling: Sampling,
    keep: Callable[[int, Point, dict[str, Any]], Record],
    *,
    step: Step,
    watch: Callable[[dict[str, Any]], None] = lambda statistics: None,
) -> list[list[Record]]:
    """Sample, and return what `keep(draw, point, statistics)` made of each draw, chain by chain.

    PyMC's trace would hold every variable at full size, warm-up included, so it is given none.
    `keep` sees the draws after warm-up, with transformed values, and copies what it wants;
    `watch` sees the statistics of every draw.
    After Ctrl-C the chains are cut to a common length.
    """
    if sampling.client is not None:
        return _on_workers(sampling, partial(run_chains, model, keep=keep, step=step, watch=watch))
    records: dict[int, list[Record]] = defaultdict(list)

    def collect(trace: Any, draw: Any) -> None:
        statistics = {name: value for each in draw.stats for name, value in each.items()}
        watch(statistics)
        if not draw.tuning:
            chain = records[draw.chain]
            chain.append(keep(len(chain), draw.point, statistics))

    alone = sampling.cores == 1 or sampling.chains == 1
    # PyMC ends by asking the trace for the draws, which is where `_NoTrace` stops it.
    with contextlib.nullcontext() if alone else _shared(step), contextlib.suppress(_Finished):
        pm.sample(
            **{name: value for name, value in vars(sampling).items() if name != "client"},
            model=model,
            step=step,
            callback=collect,
            trace=_NoTrace(model),
            quiet=not sampling.progressbar,
        )
    return _common_length([records[chain] for chain in sorted(records)])


@contextlib.contextmanager
def _shared(step: Step) -> Iterator[None]:
    """Let processes share the step's data: by a fork, or else by mapping temporary files."""
    step.prepare()
    with tempfile.TemporaryDirectory(prefix="thali-") as folder:
        step.folder = Path(folder)
        yield


def _on_workers(sampling: Sampling, run: Callable[[Sampling], list[Any]]) -> list[Any]:
    """Run each chain as one task, with the seed that it would have had here."""
    client, seed = sampling.client, sampling.random_seed
    root: Any = get_random_generator(seed).bit_generator.seed_seq
    # Each task unpickles a step of its own, as a worker's threads must not share one.
    job = client.submit(bytes, cloudpickle.dumps(run), pure=False)
    futures = []
    for chain in range(sampling.chains):
        spawned = root.n_children_spawned + chain
        parent = np.random.SeedSequence(
            root.entropy, spawn_key=root.spawn_key, n_children_spawned=spawned
        )
        options: dict[str, Any] = {"chains": 1, "cores": 1, "progressbar": False, "client": None}
        alone = replace(sampling, random_seed=np.random.default_rng(parent), **options)
        futures.append(client.submit(_run_pickled, job, alone, pure=False))
    try:
        return [chain for [chain] in client.gather(futures)]
    except KeyboardInterrupt:
        return _common_length([f.result()[0] for f in futures if f.status == "finished"])


def _run_pickled(job: bytes, sampling: Sampling) -> Any:
    return cloudpickle.loads(job)(sampling)


class _Finished(Exception):  # noqa: N818
    """The chains have ended."""


class _NoTrace(pm.backends.NDArray):
    """A trace that compiles nothing and stores nothing."""

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model=model, vars=[], fn=list, var_shapes={}, var_dtypes={})
        self._interrupted = [False]  # shared by the chains' shallow copies of this trace

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        self.draws, self.chain = draws, chain

    def record(self, point: Point, sampler_stats: Any = None, *, in_warmup: bool) -> None:
        # On one core, PyMC answers Ctrl-C by going on to the next chain.
        if self._interrupted[0]:
            raise KeyboardInterrupt
        self.draw_idx += 1

    def close(self) -> None:
        self._interrupted[0] |= self.draw_idx < self.draws

    def __len__(self) -> int:
        if self.draws is not None:
            raise _Finished
        return 0


def _common_length[Record](chains: list[list[Record]]) -> list[list[Record]]:
    """Cut chains to one length, dropping short ones where that keeps more draws."""
    if not chains:
        raise KeyboardInterrupt("Interrupted during warm-up, before any draw was made.")
    lengths = np.array([len(chain) for chain in chains])
    length = max(lengths, key=lambda each: each * np.sum(lengths >= each))
    return [chain[:length] for chain in chains if len(chain) >= length]
