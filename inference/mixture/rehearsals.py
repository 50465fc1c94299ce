"""Short runs on a few rows that call a mixture's kernels. Those of each share many helpers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..draws import Draws
from ..numerics.simd import WIDTH
from .moves.split_merge import merge_gains, split_or_merge
from .predict import Densities
from .search import relax


def rehearsals(new_chain: Callable[[], Any]) -> list[Callable[[], object]]:
    """`new_chain` makes a small chain of two components, which has not begun."""

    def run(part: Callable[[Any], object]) -> None:
        chain = new_chain()
        chain.start(np.random.default_rng(0), 0, 1)
        part(chain)

    parts = _sweep_and_predict, _draw_parameters, _move_partition
    return [partial(run, part) for part in parts]


def _sweep_and_predict(chain: Any) -> None:
    chain.sampler.relabel(chain.stream)
    chain.iteration = 1
    held = chain.sampler.membership.counts
    draws = Draws.gather([[chain.record({"held": held, "loglik": 0.0, "capped": False})]])
    rows = chain.spec.values
    densities = Densities.of(chain.spec.families, draws, rows)
    densities.draw_labels(rows, chain.rng)
    densities.sharpened().overlaps(rows[np.zeros((1, WIDTH), int)])


def _draw_parameters(chain: Any) -> None:
    sampler = chain.sampler
    sampler.draw_weights(chain.stream)
    sampler.draw_components(chain.rng, chain.stream, adaptation=0.0)
    relax(sampler, 1, chain.rng, chain.stream)


def _move_partition(chain: Any) -> None:
    sampler = chain.sampler
    law, given = sampler.weights.law, (sampler.product, chain.stream)
    if all(block.splits for block in sampler.blocks):
        split_or_merge(*given, law.log_v, law.discount, 0)
    merge_gains(*given, law.discount, np.zeros((0, 0)))
    sampler.count(compact=False)
