"""The Gaussian family, as the sampler and predictions see it."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from .....models.data.columns import Column, limits
from .....models.families.gaussian.factors import Wishart
from .....models.families.gaussian.family import Gaussian
from .....models.spec import Gamma, LogNormal
from ....draws import Arrays
from ....numerics.pinning import pin
from ....numerics.streams import Stream, open_stream
from ...rows import untile
from ...state import Membership
from ..base import Block, Costs, Kernel, Wanted, kernel_for
from . import density, filtering, parameters, predictives  # noqa: F401, which registers its operations
from .components import new_components
from .density import GaussianDensity, Stored, new_density
from .intervals import Bounded, bounds, draw_intervals, find_intervals, is_interval
from .latent import draw_latent
from .packing import read_factors, write_components
from .rows import Rows, arrange_rows, locate_gaps
from .scoring import log_occam_factor
from .state import new_tally

_FINE = 0.7  # a step, in standard deviations given the columns before it
_MOST_DOF_STEPS = 8
_RAREST = 1 / 32  # the share of rounds that draw finely rounded cells


class Recorded(NamedTuple):
    rows: Rows
    rounded: Bounded | None = None
    censored: Bounded | None = None


class GaussianKernel[F: Gaussian](Kernel[F]):
    """Rows are kept about an `origin` amid them, so that no digits are lost to their offset.

    In predictions, rounding that is fine for the components counts as normal noise (Sheppard).
    """

    def __init__(self, family: F, cells: np.ndarray) -> None:
        super().__init__(family, cells)
        self.kinds = family.kinds  # without the fine rounding, once it has stored components
        some = np.ma.masked_invalid(self._without_spikes(cells[:: len(cells) // 1000 + 1]))
        self.origin = np.ma.median(some, axis=0).filled(0)

    def _without_spikes(self, cells: np.ndarray) -> np.ndarray:
        return np.where(cells == limits(self.kinds)[3], np.nan, cells) if self.kinds else cells

    def has_latent(self, cells: np.ndarray) -> bool:
        return bool(self.kinds or np.isnan(cells).any())

    def order(self, cells: np.ndarray) -> np.ndarray:
        return super().order(self._without_spikes(cells))

    def vague(self, cells: np.ndarray) -> np.ndarray:
        return is_interval(*bounds(self.kinds, cells)) if self.kinds else super().vague(cells)

    def sharpened(self, filling: bool) -> Self:
        other, spikes = copy.copy(self), tuple(Column(spike=x.spike) for x in self.kinds)
        other.family = replace(self.family, kinds=spikes)
        other.kinds = self.kinds if filling else spikes
        return other

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Recorded:
        if not self.kinds:
            return Recorded(arrange_rows(cells, order, self.origin))
        start, rounded, censored = find_intervals(self.kinds, cells, order, self.origin)
        return Recorded(arrange_rows(start, order, self.origin), rounded, censored)

    def start(self, rows: Recorded, membership: Membership) -> Block[F]:
        return GaussianBlock(self, rows, membership)

    def store(self, parts: Arrays) -> Stored:
        tails = parts.get("tails", np.full(len(parts["means"]), np.inf))
        blur, family = np.zeros(len(self.origin)), self.family
        if family.kinds:
            steps, factors = limits(family.kinds)[0], parts["factors"]
            spreads = np.quantile(factors[:, family.covariance.diagonal(len(blur))], 0.25, axis=0)
            blur = np.where(steps < _FINE * spreads, steps / np.sqrt(12), 0.0)
            pairs = zip(family.kinds, blur, strict=True)
            self.kinds = tuple(x.without_rounding() if fine else x for x, fine in pairs)
        arrays = parts["means"], parts["factors"], tails, self.origin, blur
        return Stored(*(np.require(each, float, ["C", "W"]) for each in arrays))

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Stored, capacity: int) -> Any:
        known, intervals = cells, None
        if self.kinds:
            lower, upper = bounds(self.kinds, cells)
            known = np.where(lower == upper, lower, np.nan)
            if not all(replace(kind, spike=None).exact for kind in self.kinds):
                intervals = is_interval(lower, upper)
        rows = arrange_rows(known, order, self.origin, intervals)
        components = new_components(rows, capacity, self.family.covariance.dense)
        exact = new_density(rows, components, stored)
        if intervals is None:
            return exact
        ends = lower[order], upper[order], *limits(self.family.kinds)[1:3]
        return filtering.new_interval_density(exact, *(each - self.origin for each in ends))

    def fill(self, state: Any, mixtures: int) -> np.ndarray:
        exact = getattr(state, "exact", state)
        at, row, column = locate_gaps(exact.rows)
        result = np.zeros((exact.rows.size, len(self.origin)))
        result[row, column] = exact.filled.ravel()[at] / mixtures
        result += self.origin
        return result.clip(*limits(self.family.kinds)[1:3]) if self.kinds else result

    def draw_gaps(self, state: Any, wanted: Wanted, rng: np.random.Generator) -> np.ndarray:
        rows = getattr(state, "exact", state).rows
        found = np.array(locate_gaps(rows))
        at, _, column = found[:, wanted.missing[*found[1:]]]
        drawn = np.empty((*wanted.labels.shape[:2], *rows.gap_columns.shape))
        draw = (density if isinstance(state, GaussianDensity) else filtering).draw_gaps
        draw(pin(state), wanted.listing, wanted.labels, open_stream(rng), drawn)
        cells = drawn.reshape(-1, rows.gap_columns.size)[:, at] + self.origin[column]
        for j, kind in enumerate(self.family.kinds):
            cells[:, column == j] = kind.observe(cells[:, column == j])
        return cells


kernel_for.register(Gaussian, GaussianKernel)


class GaussianBlock[F: Gaussian](Block[F]):
    splits = True

    def __init__(
        self,
        kernel: GaussianKernel[F],
        cells: Recorded,
        membership: Membership,
        student: bool = False,
    ) -> None:
        family, self.origin = kernel.family, kernel.origin
        structure, columns = family.covariance, len(self.origin)
        (rows, self.rounded, self.censored), gapped = cells, cells.rows.complete < cells.rows.size
        latent = gapped or bool(family.kinds)
        self.tally = new_tally(rows, membership, structure.dense, student, latent)
        self.density = self.density_for_thread()
        self.correlated, self.gapped = structure.dense, student or gapped
        self.always = self.gapped or bool(self.censored and len(self.censored.ends))
        self.steps = limits(family.kinds)[0] if family.kinds else np.zeros(0)
        # The share of rounds that draw the rounded cells, and whether the next one does.
        self.rounding = np.full(2, float(self.steps.any()))
        self.reseats = family.mean_sd is None and not structure.shared
        self.identity = np.equal(*structure.entries(columns)).astype(float)
        self._unused = self.identity[None]
        band = columns if structure.dense else 1
        entries = columns * (band + 1) / 2
        self.costs = Costs(
            sweep=entries * 0.00002 + 0.005 * self.gapped,
            deal=entries * 0.003,
            reseat=entries * 0.0008,
            parameters=0.4 + entries * (0.015 + band * 0.0004),
            entries=entries,
            latent=0.03 * self.latent,
        )
        # Where a sweep costs many of them, ν takes enough steps to forget where it was.
        sweep = rows.size * 2 * self.costs.sweep
        self._dof_steps = int(np.clip(sweep / self.costs.parameters, 1, _MOST_DOF_STEPS))
        self.__setstate__({})
        settings = self.settings
        settings["conjugate"], settings["dof_step"] = family.mean_sd is None, 0.5
        settings["shared"], settings["spherical"] = structure.shared, structure.spherical
        self.condition(family)
        self.read(self._first_values(), np.zeros(len(membership.counts), int))

    @property
    def latent(self) -> bool:  # type: ignore[override]
        return self.always or bool(self.rounding[1])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pinned": None, "settings": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self.pinned, self.settings = pin(self.tally), self.tally.prior.settings[0]

    def condition(self, family: F) -> None:
        self.family, prior, settings = family, self.tally.prior, self.settings
        dof, precision, scale = family.excess_dof, family.mean_precision, family.scale
        prior.center[:] = family.center - self.origin
        prior.mean_sd[:] = 0.0 if family.mean_sd is None else family.mean_sd
        settings["learns_dof"] = isinstance(dof, LogNormal)
        settings["learns_precision"] = isinstance(precision, Gamma)
        settings["learns_scale"] = isinstance(scale, Wishart)
        self._scalars = []
        if isinstance(dof, LogNormal):
            self._scalars.append("excess_dof")
            settings["dof_log_mean"], settings["dof_log_sd"] = dof.mu, dof.sigma
            settings["dof_lower"] = dof.lower
        else:
            settings["excess_dof"] = checked("excess_dof", dof)
        if isinstance(precision, Gamma):
            self._scalars.append("mean_precision")
            settings["precision_shape"] = precision.shape
            settings["precision_rate"] = 1 / precision.scale
        elif precision is not None:
            settings["mean_precision"] = checked("mean_precision", precision)
        if isinstance(scale, Wishart):
            settings["scale_dof"], prior.scale_sd[:] = scale.dof, scale.sd
            prior.scale_floor[:] = scale.floor
        else:
            read_factors(self.pinned, np.zeros((0, 1)), np.array(scale, float))

    def _first_values(self) -> dict[str, Any]:
        """Those of the model's initial point."""
        scale = self.family.scale
        if isinstance(scale, Wishart):
            scale = self.identity.copy()
            scale[scale > 0] = self.family.scale.sd + self.family.scale.floor
        start = {name: getattr(self.family, name).first for name in self._scalars}
        means = np.atleast_2d(self.family.center)
        return start | {"means": means, "factors": np.atleast_2d(scale), "scale": scale}

    def read(self, values: Arrays, used: np.ndarray) -> None:
        for name in self._scalars:
            self.settings[name] = checked(name, values[name])
        self.tally.components.means[: len(used)] = values["means"][used] - self.origin
        factors = np.array(values["factors"], float)[np.minimum(used, len(values["factors"]) - 1)]
        read_factors(self.pinned, factors, np.array(values.get("scale", self.family.scale), float))

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        factors = self._unused.repeat(1 if self.settings["shared"] else slots, 0)
        means, scale = np.empty((slots, len(self.origin))), np.empty(len(self.identity))
        write_components(self.pinned, size, self.origin, means, factors, scale)
        values = {"means": means, "factors": factors, "scale": scale}
        for name in self._scalars:
            values[name] = np.array(self.settings[name])
        return values

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        values = self.write(rng, size, size)
        factors = values["factors"].repeat(size // len(values["factors"]), 0)
        return {"means": values["means"], "factors": factors}, {n: values[n] for n in self._scalars}

    def watch(self) -> list[float]:
        return [float(self.settings[name]) for name in self._scalars]

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        parameters.draw_dof(self.pinned, stream, size, self._dof_steps, adaptation)
        parameters.draw_components(self.pinned, stream, size)
        if self.rounded is not None and self.rounding[0]:
            if adaptation and self.rounding[1]:
                self.rounding[0] = np.clip(10 * self._most_hidden(size), _RAREST, 1.0)
            self.rounding[1] = rng.random() < self.rounding[0]

    def _most_hidden(self, size: int) -> float:
        """The most that rounding adds to a cell's variance in any cluster, as a share of it."""
        whiteners = self.tally.components.whiteners[self.tally.clusters.counts[:size].nonzero()]
        precisions = np.sum(whiteners**2, axis=1 if self.correlated else 2)
        return np.max(precisions * self.steps**2) / 12

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        parameters.draw_empty_components(self.pinned, stream, size)

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        if self.gapped:
            draw_latent(self.pinned, stream, size)

    def finish_latent(self, rng: np.random.Generator) -> None:
        for cells in (self.censored, self.rounded if self.rounding[1] else None):
            if cells is not None and len(cells.ends):
                draw_intervals(self.pinned, *cells, int(rng.random() * 2**53))

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        components = self.tally.components
        return [components.means, components.whiteners], [
            components.tails,
            self.rounding,
            *self.tally.prior,
        ]

    def sums(self) -> list[np.ndarray]:
        return list(self.tally.clusters[1:])

    def density_for_thread(self) -> GaussianDensity:
        return new_density(self.tally.rows, self.tally.components, None)

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return untile(self.tally.rows.tiles, rows)

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        root = self.tally.prior.scale_root
        return points / root.T if root.shape[1] == 1 else points @ np.linalg.inv(root).T

    def log_occam_factor(self, size: int) -> float:
        return log_occam_factor(self.pinned, size)

    def loosen(self) -> None:
        if (settings := self.settings)["learns_dof"]:
            settings["excess_dof"] = min(settings["excess_dof"], settings["dof_lower"] + 0.5)


def checked(name: str, value: Any) -> float:
    """A value from a user's model, which a kernel's loops rely on."""
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be positive and finite, but is {value}.")
    return float(value)
