"""A tilt, as the sampler and predictions see it."""

from typing import Any, NamedTuple

import numpy as np

from .....models.families.tilt import Tilt
from ....draws import Arrays
from ....numerics.pinning import pin
from ....numerics.simd import aligned_zeros
from ....numerics.streams import Stream
from ...state import Membership, new_scorer, row_weights
from ..base import Block, Costs, Kernel, kernel_for
from . import moves
from .density import Terms, TiltDensity, new_terms
from .evidence import SETTINGS, Patterns, TiltTally

_MOST_WATCHED = 8  # covariates
_NOTHING = np.zeros((0, 0))


class Laid(NamedTuple):
    rows: Terms
    distinct: Terms
    patterns: Patterns


class TiltKernel(Kernel[Tilt]):
    def cells(self, values: np.ndarray) -> np.ndarray:
        """The design, and last the group."""
        family = self.family
        groups = family.codes(values) if family.levels else np.zeros(len(values))
        return np.column_stack([family.design.matrix(values), groups])

    def vague(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros((len(cells), 0), bool)

    def seconds(self, cells: np.ndarray, size: float) -> float:
        return 0.0

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Laid:
        flipped, of_rows = np.unique(cells[order, ::-1], axis=0, return_inverse=True)
        distinct = new_terms(flipped[:, ::-1], np.arange(len(flipped)))
        x = aligned_zeros(cells.shape[1] - 1, len(distinct.groups))
        x[:, : len(flipped)] = flipped[:, :0:-1].T
        starts = flipped[:, 0].searchsorted(np.arange(max(len(self.family.levels), 1) + 1))
        patterns = Patterns(x, starts, of_rows.ravel(), distinct.groups)
        return Laid(new_terms(cells, order), distinct, patterns)

    def start(self, rows: Laid, membership: Membership) -> Block[Tilt]:
        return TiltBlock(self.family, rows, membership)

    def store(self, parts: Arrays) -> Any:
        none = np.zeros((len(next(iter(parts.values()))), 0))
        logs = np.pad(parts.get("group_effects", none), [(0, 0), (0, 1)])
        return np.array(parts.get("effects", none), order="C"), np.ascontiguousarray(logs)

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        current = (np.zeros((capacity, each.shape[1])) for each in stored)
        return TiltDensity(new_terms(cells, order), *current, *stored)

    def fill(self, density: Any, mixtures: int) -> np.ndarray:
        return np.zeros((1, 0))


kernel_for.register(Tilt, TiltKernel)


class TiltBlock(Block[Tilt]):
    """It draws the weights too, so `TiltedSampler` calls its moves, and `draw` does nothing."""

    splits = True

    def __init__(self, family: Tilt, laid: Laid, membership: Membership) -> None:
        slots, (terms, length) = len(membership.counts), laid.patterns.x.shape
        groups, self.laid = len(laid.patterns.starts) - 1, laid
        self.tally = TiltTally(
            laid.patterns,
            membership,
            sums=np.zeros((slots, terms + groups)),
            parameters=np.zeros((slots, terms + 1)),
            totals=np.zeros((slots, groups)),
            settings=np.zeros(1, SETTINGS),
            prior=np.zeros((2, terms)),
            latent=aligned_zeros(2, length),
            room=aligned_zeros(2, length),
            vectors=np.zeros((4, terms)),
            root=np.zeros((terms, terms)),
        )
        self.logs, self.shares = (
            np.zeros((slots, len(family.levels) + 1)),
            np.zeros((slots, groups)),
        )
        self.density = TiltDensity(laid.rows, self.tally.parameters, self.logs, _NOTHING, _NOTHING)
        self.copies = np.bincount(laid.patterns.of_rows, row_weights(membership), length)
        self.log_sums = aligned_zeros(length)
        a_pass = 0.5 + 0.05 * groups * (1 + terms**2) + length * (0.001 + 0.0003 * terms**2)
        self.costs = Costs(
            sweep=0.001 + 0.0002 * terms,
            deal=0.01 + 0.001 * terms,
            reseat=0.0,
            parameters=a_pass * (4 if terms else 2),
            entries=0.0,
            latent=0.01 * length / membership.size,
            overhead=15.0,
        )
        self.__setstate__({})
        self.condition(family)
        self.settings["scale"] = family.scale.first if family.levels else 1.0
        self.settings["concentration"], self.settings["grouped"] = 10.0, bool(family.levels)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pinned": None, "settings": None, "scorer": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self.pinned, self.settings = pin(self.tally), self.tally.settings[0]
        distinct = pin(self.density._replace(terms=self.laid.distinct))
        self.scorer = pin(new_scorer([distinct], len(self.logs)))

    def condition(self, family: Tilt) -> None:
        self.family = family
        if family.design:
            self.tally.prior[:] = family.center, family.sd
        if family.levels:
            self.settings["scale_mu"] = family.scale.mu
            self.settings["scale_sigma"] = family.scale.sigma

    def read(self, values: Arrays, used: np.ndarray) -> None:
        if self.family.design:
            self.tally.parameters[: len(used), :-1] = values["effects"][used]
        if self.family.levels:
            self.logs[: len(used), :-1] = values["group_effects"][used]
            for name in ("scale", "concentration"):
                self.settings[name] = values[f"group_{name}"]

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        values = {}
        if self.family.design:
            values["effects"] = self.tally.parameters[:slots, :-1].copy()
            values["effects"][size:] = self.family.center
        if self.family.levels:
            values["group_effects"] = self.logs[:slots, :-1].copy()
            values["group_effects"][size:] = 0.0
            values |= {f"group_{x}": np.array(self.settings[x]) for x in ("scale", "concentration")}
        return values

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        values, rows = self.write(rng, size, size), self.shares[:size]
        parts = {name: values[name] for name in self.family.parameters}
        parts["shares"] = rows.sum(axis=1) / rows.sum()
        if not self.family.levels:
            return parts, {}
        parts["group_shares"] = rows / np.maximum(rows.sum(axis=0), 1e-300)
        return parts, {"group_concentration": values["group_concentration"]}

    def watch(self) -> list[float]:
        """The effects' spread between components, as weighted by their rows."""
        counts = self.tally.membership.counts[: self.size]
        effects = self.tally.parameters[: self.size, :-1][:, :_MOST_WATCHED]
        effects = effects - effects[counts.argmax()]
        spread = counts @ (effects - counts @ effects / counts.sum()) ** 2
        return [*spread, *[float(self.settings["concentration"])] * bool(self.family.levels)]

    def normalize(self, size: int) -> float:
        """What a sweep's log-likelihood has too much. The next `augment` relies on it."""
        self.size = size
        return moves.normalize(
            self.pinned, self.scorer, size, self.copies, self.log_sums, self.shares
        )

    def augment(self, stream: Stream, size: int, shape: float) -> None:
        self.settings["shape"] = shape
        moves.augment(self.pinned, stream, size, self.logs, self.copies, self.log_sums)

    def vary_empty(self, stream: Stream, clusters: int, size: int, log_prior: np.ndarray) -> int:
        return moves.vary_empty(self.pinned, stream, clusters, size, log_prior)

    def draw_weights(self, stream: Stream, size: int) -> None:
        moves.draw_parameters(self.pinned, stream, size)
        if self.family.levels:
            moves.draw_scale(self.pinned, stream, size)
        moves.draw_tilted_weights(self.pinned, stream, size, self.logs)

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        pass

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        pass

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self.tally.parameters, self.logs], []

    def sums(self) -> list[np.ndarray]:
        return [self.tally.sums]

    def density_for_thread(self) -> TiltDensity:
        return self.density

    def begin_search(self, rng: np.random.Generator) -> None:
        """Averaged over the rows, the mixture has the same components. The search finds those."""
        self.settings["searching"], self.tally.parameters[:], self.logs[:] = True, 0.0, 0.0

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros((len(rows), 0))

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        return points

    def log_occam_factor(self, size: int) -> float:
        return 0.0
