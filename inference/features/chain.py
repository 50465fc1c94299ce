"""The chain of a `FeatureSpec`: from the Spec to a sampler's arrays, and from those to values."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ...models.data.reading import read_table
from ...models.features.builder import feature_spec
from ...models.features.spec import FeatureSpec
from ...models.options import one_of, whole_number
from ..chain import CapReachedError, SpecChain
from ..draws import Arrays, Draw
from ..numerics.threads import one_blas_thread
from .draw import FeatureMoves
from .flexible.contest import search_both
from .flexible.mass import log_mass
from .flexible.records import scored_every
from .flexible.sampler import FlexibleSampler
from .links.identity import IdentityLink
from .links.intervals import IntervalLink, IntervalSampler
from .moves.loadings import columns_share_a_factor
from .moves.plan import HOLD
from .moves.scales import Scales, new_scales
from .prior import PriorSampler
from .records import kept_every, record, watched
from .sampler import FeatureSampler, default_moves
from .search.explore import Found, Limits, search
from .search.intervals import search_intervals
from .state import FeatureState


class FeatureChain(SpecChain[FeatureSpec]):
    """Its options are those of `FeatureGibbs`.

    Attributes
    ----------
    keeps_all : bool
        Whether every draw's record is whole.
    may_grow : bool
        Whether to give up once the slots are full, if they are only storage.
    flexible : FlexibleSampler or None
        It draws while the chain is in the flexible model, and `sampler` while it is in the plain.
    shares_model : bool
        Whether other steps sample some of its given values.
    """

    default_tune = 300
    keeps_all, may_grow, shares_model = False, False, False

    def __init__(
        self,
        spec: FeatureSpec,
        sampler: str | FeatureMoves = "auto",
        search: bool = True,
        sweeps: int = 1,
        threads: int = 1,
    ) -> None:
        if not isinstance(sampler, FeatureMoves):
            one_of("sampler", sampler, ("auto", "collapsed", "uncollapsed"))
        self.spec, self.link, self.moves, self.search = spec, _link(spec), sampler, search
        self.sweeps, self.threads = whole_number("sweeps", sweeps), whole_number("threads", threads)

    def prepare(self) -> None:
        _load_kernels(isinstance(self.link, IntervalLink), self.spec.flexible is not None)

    def rehearsals(self) -> list[Callable[[], object]]:
        def run(part: Callable[[FeatureSampler, FeatureChain], object]) -> None:
            chain = _miniature(isinstance(self.link, IntervalLink))
            chain.sampler.recount()
            part(chain.sampler, chain)

        return [
            partial(run, lambda sampler, chain: sampler.sweep(HOLD, chain.stream)),
            partial(run, lambda sampler, chain: sampler.move_given_cells(chain.rng, chain.stream)),
            self.prepare,
        ]

    def start(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().start(rng, tune, draws)
        self._build(None)

    def condition(self, spec: FeatureSpec) -> None:
        old, values = self.spec, self.write()
        same = spec.x is old.x and spec.mean is old.mean and spec.center is old.center
        self.spec, self.link = spec, self.link if same else _link(spec)
        self._build(self.sampler.state if same else None)
        if self.iteration:
            self.read(values)

    def _build(self, state: FeatureState | None) -> None:
        spec, prior = self.spec, PriorSampler(self.spec.z)
        state = state or self.link.new_state(prior.slots, spec.offset is not None)
        scales, self._places = new_scales(spec, state)
        self.link.check(scales.noise_base * np.r_[scales.upper, 1][scales.of_column])
        parts = state, scales, self._moves(state, scales), prior, self.threads
        link = self.link
        self.sampler = (
            IntervalSampler(link, *parts)
            if isinstance(link, IntervalLink)
            else FeatureSampler(*parts)
        )
        self.flexible = spec.flexible and FlexibleSampler(self.sampler, spec.flexible)
        self._counted = False

    def _moves(self, state: FeatureState, scales: Scales) -> FeatureMoves:
        """The collapsed sweep needs one factor for all columns, whatever the scales' values."""
        moves, slots = self.moves, np.arange(len(state.counts) - (self.spec.offset is None))
        if not isinstance(moves, FeatureMoves):
            moves = default_moves(len(state.x), moves)
        same = scales.tied[slots].all() or (scales.of_column == scales.of_column[0]).all()
        if same and columns_share_a_factor(scales.spread_base, scales.noise_base, slots):
            return moves
        if moves.uncollapsed or not moves.collapsed:
            return moves._replace(collapsed=0)
        raise ValueError(
            "sampler='collapsed' needs the loadings' scale to be the same multiple of the noise "
            "in every column. Leave loading_sd alone, share the noise, or use sampler='auto'."
        )

    def read(self, values: Arrays) -> None:
        state, self._counted = self.sampler.state, False
        if state.x.shape != (len(values["z"]), values["loadings"].shape[1]):
            raise ValueError("The data need a row for each of Z, and the loadings' columns.")
        state.z[:], state.loadings[:-1] = values["z"] != 0, values["loadings"]
        state.loadings[-1] = values.get("offset", 0.0) - self.spec.center
        for role, place in self._places.items():
            self.sampler.scales.values[place] = values[role]
        self.sampler.prior.read(values)
        if isinstance(self.sampler, IntervalSampler):
            self.sampler.shape[:] = values.get("link_shape", 0.0)
        if self.flexible:
            self.flexible.read(values)

    def write(self) -> Arrays:
        if self.flexible and self.flexible.tails:
            self.flexible.draw_empty_loadings(self.rng)
        return self._plain_values() | (self.flexible.write() if self.flexible else {})

    def _plain_values(self) -> Arrays:
        sampler, state = self.sampler, self.sampler.state
        values = sampler.prior.write()
        values["z"], values["loadings"] = state.z.copy(), state.loadings[:-1].copy()
        if self.spec.offset:
            values["offset"] = state.loadings[-1] + self.spec.center
        for role, place in self._places.items():
            values[role] = np.asarray(sampler.scales.values[place])
        if isinstance(sampler, IntervalSampler) and len(sampler.shape):
            values["link_shape"] = sampler.shape.copy()
        return values

    def advance(self) -> dict[str, Any]:
        if not self._counted:
            self.sampler.recount()
            self._counted = True
        log_likelihood, prior = self._draw(self.sampler), self.sampler.prior
        occupied = np.count_nonzero(self.sampler.state.counts[:-1])
        # On a table that it fits badly, the flexible model would fill any number of slots.
        may_grow = self.may_grow and (
            self.iteration == 0 or not (self.flexible and self.flexible.tails)
        )
        if may_grow and occupied == prior.slots and not prior.law.truncated:
            raise CapReachedError
        return {"n_features": occupied, "loglik": log_likelihood}

    def _draw(self, sampler: FeatureSampler) -> float:
        """Make the moves of one draw, after a search if one is due.

        Features would absorb a regression term before NUTS could learn it. So where other steps
        sample its inputs, Z is kept empty for a while, and is searched again as they settle.
        """
        if self.iteration == 0:
            parts = (1, 2, 3) if self.shares_model else (0,)
            due = self.search and self.tune and not sampler.state.z.any()
            self._searches = [self.tune * part // 5 for part in parts if due]
        if self.iteration in self._searches:
            with one_blas_thread():
                if self.flexible:
                    search_both(self)
                else:
                    self.search_plain()
        elif self._searches and self.iteration < self._searches[0]:
            sampler.sweep(HOLD, self.stream)
            return sampler.draw_parameters(False, self.stream)[0]
        if self.flexible:
            self.flexible.jump(self.rng)
            if self.flexible.tails:
                return self.flexible.draw(self.rng, self.stream)
        for _ in range(self.sweeps - 1):
            sampler.draw(self.rng, self.stream)
        return sampler.draw(self.rng, self.stream)

    def search_plain(self, limits: Limits | None = None) -> Found | bool | None:
        """As `search`."""
        if isinstance(self.sampler, IntervalSampler):
            return search_intervals(self.sampler, self.rng, self.stream, limits)
        return search(self.sampler, self.rng, self.stream, limits)

    def of_rows(self, rows: np.ndarray) -> "FeatureChain":
        """A new chain of some of the rows, which draws this one's random numbers."""
        spec, whole = self.spec, len(rows) == len(self.sampler.state.x)
        mean = spec.mean[rows] if np.shape(spec.mean)[:-1] == (len(spec.x),) else spec.mean
        part = replace(spec, x=spec.x[rows], mean=mean, z=replace(spec.z, rows=len(rows)))
        chain = copy.copy(self) if whole else FeatureChain(part, self.moves)
        chain.start(self.rng, 0, 0)
        chain.sampler.recount()
        return chain

    def watch(self, statistics: dict[str, Any]) -> Sequence[float]:
        state = self.sampler.state
        return watched(self.spec, statistics["loglik"], state.counts[:-1], state.loadings[:-1])

    def record(self, statistics: dict[str, Any]) -> Draw:
        kept, given = self.iteration - self.tune - 1, (self.spec, self._plain_values())
        every = 1 if self.keeps_all else kept_every(self.draws, len(self.spec.x))
        flexible = self.flexible.record() if self.flexible and self.flexible.tails else None
        scored = bool(flexible) and kept % scored_every(self.spec, self.draws, every) == 0
        return record(*given, statistics["loglik"], kept % every == 0, None, flexible, scored)


def _link(spec: FeatureSpec) -> IdentityLink:
    return IntervalLink(spec) if spec.links and not spec.links.exact else IdentityLink(spec)


def _miniature(intervals: bool, **parts: Any) -> FeatureChain:
    """A chain of a tiny table, just started."""
    x = np.sqrt(np.arange(1.0, 37.0) + 0.1).reshape(18, 2) + 9 * (np.arange(18) % 2)[:, None]
    chain = FeatureChain(feature_spec(read_table(x, resolution=0.5 * intervals), **parts))
    chain.start(np.random.default_rng(0), 1, 1)
    return chain


@cache
def _load_kernels(intervals: bool, flexible: bool) -> None:
    """Compile or load the kernels, by a draw of each model on a tiny table."""
    for parts in [{}, {"intensity": 0.1, "factors": 1}][: 1 + flexible]:
        chain = _miniature(intervals, **parts)
        chain.record(chain.advance())
    if chain.flexible:
        log_mass(chain.flexible, chain.rng)
