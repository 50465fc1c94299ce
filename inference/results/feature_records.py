"""A compact record of each draw of a feature model: no empty slots, and Z thinned, as bits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...models.memory import require_memory
from ..engines.sampling import CapReachedError, Sampling, run_chains
from ..features.state import count_holders
from ..steps.features import FeatureGibbs
from ..steps.graph import Point, value_name
from ..steps.values import untransform
from .feature_source import Source


class Record(NamedTuple):
    """One draw. `z` is (K, bytes), packed along the rows, or None."""

    counts: np.ndarray
    loadings: np.ndarray
    z: np.ndarray | None


class Recorded(NamedTuple):
    """All the draws, padded to one width. Arrays start with (chain, draw)."""

    counts: np.ndarray
    loadings: np.ndarray
    z: np.ndarray  # for the draws `kept` only
    kept: np.ndarray
    variables: dict[str, np.ndarray]  # those of the source
    loglik: np.ndarray


def kept_every(draws: int, rows: int) -> int:
    """The spacing of the draws whose Z a fit keeps: 250 a chain, and down to 50 on long tables."""
    return max(1, draws // int(np.clip(1e6 / rows, 50, 250)))


def record(
    z: np.ndarray, loadings: np.ndarray, keep_z: bool, counts: np.ndarray | None = None
) -> Record:
    """`counts` are the slots' holders, if `z` is only a sample of the rows."""
    if counts is None:
        counts = np.empty(z.shape[1], np.int64)
        count_holders(z, counts)
    occupied = counts.nonzero()[0]
    packed = np.packbits(z.T[occupied], axis=1) if keep_z else None
    return Record(counts[occupied], loadings[occupied], packed)


def require_room(source: Source, sampling: Sampling, every: int, keep_assignments: bool) -> None:
    """Refuse a run whose records would not fit. Half of the slots are taken to be in use."""
    rows, columns = source.table.values.shape
    each = source.slots * (12 * columns + rows * (keep_assignments / 2 + 1 / 8 / every)) + 4000
    remedy = f"Ask for fewer draws{', or leave out keep_assignments' * keep_assignments}."
    require_memory(sampling.chains * sampling.draws * each, "Storing the draws", remedy)


def record_features(
    source: Source, step: FeatureGibbs, sampling: Sampling, every: int, may_grow: bool
) -> Recorded:
    """Sample, keeping one Z in `every`. If the model `may_grow`, stop as soon as its cap binds."""
    model, slots = source.model, source.slots
    z, loadings = step.keys["z"], step.keys["loadings"]
    names = [value_name(model, rv) for rv in source.variables]

    def watch(statistics: dict[str, Any]) -> None:
        if may_grow and statistics["n_features"] == slots:
            raise CapReachedError

    def keep(draw: int, point: Point, statistics: dict[str, Any]) -> tuple[Any, ...]:
        made = record(point[z], point[loadings], draw % every == 0, statistics.get("counts"))
        return made, statistics["loglik"], *(point[name] for name in names)

    step.advise = False
    chains = run_chains(model, sampling, keep, step=step, watch=watch)
    records, loglik, *values = zip(*(zip(*chain, strict=True) for chain in chains), strict=True)
    variables = untransform(model, source.variables, dict(zip(names, values, strict=True)))
    return stack(records, variables, np.array(loglik))


def stack(
    records: Sequence[Sequence[Record]], variables: dict[str, np.ndarray], loglik: np.ndarray
) -> Recorded:
    """Join the chains' records. The first of each has Z."""
    first = records[0][0]
    assert first.z is not None
    width = max(1, *(len(each.counts) for chain in records for each in chain))
    shape = len(records), len(records[0]), width
    kept = np.flatnonzero([each.z is not None for each in records[0]])
    counts = np.zeros(shape, np.int64)
    loadings = np.zeros((*shape, first.loadings.shape[1]))
    z = np.zeros((shape[0], len(kept), width, first.z.shape[1]), np.uint8)
    for c, chain in enumerate(records):
        held = np.arange(width) < np.array([len(each.counts) for each in chain])[:, None]
        counts[c, held] = np.concatenate([each.counts for each in chain])
        loadings[c, held] = np.concatenate([each.loadings for each in chain])
        z[c, held[kept]] = np.concatenate([each.z for each in chain if each.z is not None])
    return Recorded(counts, loadings, z, kept, variables, loglik)
