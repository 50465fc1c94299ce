"""One chain of a mixture: its search, the rounds of each draw, and what is kept of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ...models.families.product import tilt_of
from ...models.families.shared import Shared
from ...models.memory import require_memory
from ...models.mixture.finite import FixedNumber
from ...models.mixture.spec import MixtureSpec, Weighting
from ...models.spec import Gamma
from ..chain import CapReachedError, SpecChain, largest
from ..draws import FEWEST_DRAWS, Arrays, Draw
from ..numerics.threads import one_blas_thread
from .families.offsets import Offsets
from .moves.weights import WeightModel
from .rehearsals import rehearsals
from .rows import tile
from .sampler import MixtureSampler
from .schedule import Schedule, plan
from .search import search
from .state import SPARE
from .table import LaidOut
from .tilted import TiltedSampler

_NEGLIGIBLE = -50.0  # a log weight
_FEWEST_WATCHED = 10  # rows: a component with fewer comes and goes
_MOST_BYTES = 2**28  # of the components of all chains' kept draws


@dataclass(frozen=True)
class MixtureOptions:
    """Those of `MixtureGibbs`; and for a fit, its `chains`, and whether its slots `may_grow`."""

    search: bool = True
    repeat: bool = False
    rounds: int | None = None
    split_merges: float | None = None
    reseats: float | None = None
    threads: int = 1
    chains: int = 1
    may_grow: bool = False


class MixtureChain(SpecChain[MixtureSpec]):
    """A sampler, kept in step with a Spec.

    The labels are not among its values. They are drawn at the end of a draw, where the sweep also
    gives the log-likelihood, and are drawn again if anything else then changes the values.
    """

    default_tune = 200
    logarithms = frozenset({"weights"})

    def __init__(self, spec: MixtureSpec, options: MixtureOptions) -> None:
        super().__init__(spec)
        self.options, self.table = options, LaidOut.of(spec)

    @property
    def total(self) -> float:
        """The rows whose likelihood it has."""
        return self.table.mass

    def prepare(self) -> None:
        """Compile or load the kernels, by a draw on a few of the rows."""
        # Beyond that, even this takes longer than loading.
        if sum(family.dimensions for family in self.spec.families) <= 100:
            chain = self._miniature()
            chain.start(np.random.default_rng(0), 1, 0)
            chain.advance()

    def rehearsals(self) -> list[Callable[[], object]]:
        return rehearsals(self._miniature)

    def _miniature(self) -> "MixtureChain":
        few = self.table.sample(np.random.default_rng(0), min(self.table.total, 12))
        spec = MixtureSpec(
            self.spec.families, Weighting(FixedNumber, (1.0,), (None,)), 2, few.values
        )
        return MixtureChain(spec, MixtureOptions(rounds=1, split_merges=1, reseats=0))

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        self.history: list[tuple[int, float]] = []  # of warm-up: clusters, and squared counts
        self.slow = False  # whether it has shown that more rounds a draw are needed
        self.every = 1  # the spacing of the draws that are kept
        self._build()

    def replan(self, tune: int, draws: int) -> None:
        super().replan(tune, draws)
        self._thin()

    def _thin(self) -> None:
        wanted = thinning(self.spec, self.sampler.size, self.options.chains, self.draws)
        self.every = max(self.every, wanted)

    def _build(self) -> None:
        spec, table = self.spec, self.table
        self.known = np.broadcast_to(spec.labels, len(spec.values))[table.sources].astype(np.int32)
        if self.known.max() >= spec.slots:
            raise ValueError(f"A known label is {self.known.max()}, of {spec.slots} components.")
        # Rows that differ in their weights make the components' order matter.
        self.symmetric = isinstance(spec.weights, Weighting) and bool(self.known.max() < 0)
        others = [] if self.symmetric else [Offsets(self._offsets())]
        # During a sweep, an infinite prior has empty components that are never stored.
        self.sampler = self.new_sampler(
            2 * spec.slots + 16 if spec.infinite else spec.slots, others
        )
        self.sampler.size = 1 if spec.varies else spec.slots
        self.schedule: Schedule | None = None
        self._labelled, self._excess = False, self.total * sum(x.excess for x in table.kernels)
        self._set_prior({})

    def new_sampler(self, slots: int, others: list[Any]) -> MixtureSampler:
        kind = TiltedSampler if tilt_of(self.spec.families) else MixtureSampler
        return kind(*self.table.start(slots), others, self.options.threads)

    def condition(self, spec: MixtureSpec) -> None:
        before, self.spec, sampler = self.spec, spec, self.sampler
        rows = [(each.values, each.counts, each.labels) for each in (before, spec)]
        if any(old is not new for old, new in zip(*rows, strict=True)):
            self.table, snapshot = LaidOut.of(spec), sampler.snapshot()
            self._build()
            self.sampler.restore(snapshot)
        learned = sampler.weights.parameters if sampler.weights else []
        self._set_prior({f"weights.{i}": value for i, value in enumerate(learned)})
        if not isinstance(spec.weights, Weighting):
            self.sampler.others[0].tiles[:] = self._offsets()
        self._labelled &= isinstance(spec.weights, Weighting) and not self.sampler.latent

    def _set_prior(self, values: Arrays) -> None:
        """Take the Spec's priors, and from `values` what is learned of that on the weights."""
        for block, family in zip(self.sampler.blocks, self.spec.families, strict=True):
            block.condition(family)
        if isinstance(weighting := self.spec.weights, Weighting):
            parameters = list(weighting.parameters)
            learned = {i: each for i, each in enumerate(parameters) if isinstance(each, Gamma)}
            for i, prior in learned.items():
                parameters[i] = float(values.get(f"weights.{i}", prior.first))
            self.sampler.weights = WeightModel(
                weighting.prior, self.total, self.spec.slots, parameters, learned
            )

    def read(self, values: Arrays) -> None:
        sampler, used = self.sampler, np.arange(self.spec.slots)
        self._set_prior(values)
        if sampler.weights is not None:
            logs = values["weights"]
            if self.spec.varies:
                used = np.flatnonzero(logs > -np.inf)[: len(sampler.weights.law.log_v) - 1]
            logs = logs[used] - np.logaddexp.reduce(logs[used])
            sampler.membership.log_weights[: len(used)] = logs
        sampler.size, sampler.membership.frozen[:], self._labelled = len(used), False, False
        for block, family in zip(sampler.blocks, self.spec.families, strict=True):
            start = len(family.prefix)
            block.read(
                {k[start:]: v for k, v in values.items() if k[:start] == family.prefix}, used
            )

    def advance(self) -> dict[str, Any]:
        sampler, rng, stream, tuning = self.sampler, self.rng, self.stream, self.tuning
        if not self._labelled:
            if self.options.search and tuning and self.iteration == 0:
                with one_blas_thread():
                    self.search()
            sampler.relabel(stream)
            self._labelled = True
        if tuning:
            counts = sampler.membership.counts[:-SPARE]
            self.history.append((sampler.occupied, counts @ counts))
        if self.schedule is None or (tuning and self.iteration % 20 == 0):
            repeat = self.options.repeat
            self.slow = self.slow or (repeat and _mixes_slowly(np.array(self.history[1:])))
            effort = 4 if self.slow else int(repeat or self.spec.varies)
            self.schedule = plan(sampler, self.symmetric, effort, vars(self.options))
        rounds, capped = self.schedule.rounds, False
        for turn in range(self.iteration * rounds, (self.iteration + 1) * rounds):
            sampler.update(rng, stream, *self.schedule.moves(turn), 0.1 if tuning else 0.0)
            sampler.sweep(stream)
            capped |= sampler.overflowed
        if (weights := sampler.weights) is not None and weights.prior.varies:
            if weights.prior.infinite:
                sampler.gather_rest(rng, stream)
            capped |= sampler.size == weights.slots
        if capped and self.options.may_grow:
            raise CapReachedError
        return {
            "loglik": sampler.log_likelihood - self._excess,
            "n_clusters": sampler.count(compact=False),
            "n_components": sampler.size,
            "capped": capped,
            "held": sampler.membership.counts[: self.spec.slots].copy(),
        }

    def write(self) -> Arrays:
        sampler, values, slots = self.sampler, {}, self.spec.slots
        for block, family in zip(sampler.blocks, self.spec.families, strict=True):
            written = block.write(self.rng, sampler.size, slots)
            values.update(family.named(written) if family.prefix else written)
        if sampler.weights is not None:
            values["weights"] = logs = sampler.membership.log_weights[:slots].copy()
            logs[sampler.size :] = -np.inf
            for i in sampler.weights.learned:
                values[f"weights.{i}"] = np.array(sampler.weights.parameters[i])
        return values

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        """The weights show how far rows move between components, beside the weights' own doubt."""
        sampler, held = self.sampler, statistics["held"]
        if sampler.weights is not None:
            held = held[: sampler.size]
            held = np.exp(sampler.membership.log_weights[: len(held)]) * (held >= _FEWEST_WATCHED)
        learned = [each for block in sampler.blocks for each in block.watch()]
        return statistics["n_clusters"], statistics["loglik"], *largest(held), *learned

    def record(self, statistics: dict[str, Any]) -> Draw | None:
        sampler, size, draw = self.sampler, self.sampler.size, self.iteration - self.tune - 1
        if draw == 0:
            self._thin()
        if draw % self.every:
            return None
        weights = np.exp(sampler.membership.log_weights[:size])
        parts = {"weights": weights, "held": statistics["held"][:size]}
        whole = {name: statistics[name] for name in ("loglik", "capped")}
        for block, family in zip(sampler.blocks, self.spec.families, strict=True):
            own: Any = block.record(self.rng, size)
            own[0].update(
                {
                    name: Shared(own[0][name], np.zeros(size, int))
                    for name in family.shared & set(own[0])
                }
            )
            parts, whole = parts | family.named(own[0]), whole | family.named(own[1])
        for i in sampler.weights.learned if sampler.weights else ():
            whole[self.spec.weights.names[i]] = sampler.weights.parameters[i]  # type: ignore[union-attr]
        return parts, whole

    def _row_log_weights(self) -> np.ndarray:
        """Each row's log weights that the sampler does not draw; zero or excluded if it does."""
        spec, known = self.spec, self.known[:, None]
        weights = 1.0 if isinstance(spec.weights, Weighting) else spec.weights
        weights = np.broadcast_to(weights, (len(spec.values), spec.slots))[self.table.sources]
        with np.errstate(divide="ignore"):
            return np.where(
                (known < 0) | (known == np.arange(spec.slots)), np.log(weights), -np.inf
            )

    def _offsets(self) -> np.ndarray:
        return tile(self._row_log_weights(), np.arange(len(self.known)))

    def find_mode(self, weights: WeightModel) -> None:
        sampler = self.sampler
        sampler.restore(search(sampler.snapshot(), weights, self.table, self.rng, self.stream))

    def search(self) -> None:
        """Move the components to a good mode. A sweep must follow."""
        sampler, slots = self.sampler, self.spec.slots
        weights = sampler.weights or WeightModel(FixedNumber, self.total, slots, [1.0])
        self.find_mode(weights)
        if weights.prior.varies:
            return
        # Components that the search left empty become copies, of negligible weight.
        found, sampler.size, log_weights = sampler.size, slots, sampler.membership.log_weights
        log_weights[found:slots] = _NEGLIGIBLE
        self._reorder(np.minimum(np.arange(slots), found - 1))
        if self.symmetric:
            return
        # Give each cluster the slot that its rows' own weights favour.
        offsets, (_, labels, _, _, shares, *_) = sampler.others[0].tiles, sampler.membership
        kept, offsets[:] = offsets.copy(), 0.0
        sampler.relabel(self.stream)
        offsets[:] = kept
        held = shares[:, :slots] if len(shares) else np.eye(slots)[labels[: len(self.known)]]
        gains = np.maximum(self._row_log_weights(), _NEGLIGIBLE).T @ held
        order = scipy.optimize.linear_sum_assignment(gains, maximize=True)[1]
        self._reorder(order)
        log_weights[:slots] = 0.0 if sampler.weights is None else log_weights[order]

    def _reorder(self, order: np.ndarray) -> None:
        for array in self.sampler.by_component():
            array[: len(order)] = array[order]


def _mixes_slowly(history: np.ndarray) -> bool:
    """Whether the number of clusters is in real doubt, or their sizes wander."""
    if len(history) < 40:
        return False
    numbers, sizes = history[len(history) // 4 :].T
    return bool(numbers.std() > 1 or np.mean((sizes[3:] - sizes[:-3]) ** 2) < 0.7 * sizes.var())


def thinning(spec: MixtureSpec, components: int, chains: int, draws: int) -> int:
    """Keep every draw, or fewer where their components would take over 256 MB.

    The spacing is a power of two, so every chain has the draws that the thinnest keeps.
    """
    size, every = chains * draws * sum(x.bytes_of_a_draw(components) for x in spec.families), 1
    while size / every > _MOST_BYTES and draws >= 2 * every * FEWEST_DRAWS:
        every *= 2
    remedy = 'Use covariance="factor", fewer columns or fewer chains.'
    require_memory(2 * size / every, "Storing the draws' components", remedy)
    return every
