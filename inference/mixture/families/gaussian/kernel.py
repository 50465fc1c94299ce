"""The Gaussian family, as the sampler and predictions see it."""

from typing import Any

import numpy as np

from .....models.families.gaussian.factors import Wishart
from .....models.families.gaussian.family import Gaussian
from .....models.spec import Gamma, LogNormal
from ....draws import Arrays
from ....numerics.pinning import pin
from ....numerics.streams import Stream, open_stream
from ...rows import untile
from ...state import Listing, Membership
from ..base import Block, Costs, Kernel, kernel_for
from . import density, parameters, predictives  # noqa: F401, which registers its operations
from .components import new_components
from .density import GaussianDensity, Stored, new_density
from .latent import draw_latent
from .packing import read_factors, write_components
from .rows import Rows, arrange_rows, locate_gaps, own_gaps
from .scoring import log_occam_factor
from .state import new_tally


class GaussianKernel[F: Gaussian](Kernel[F]):
    """Rows are kept about an `origin` amid them, so that no digits are lost to their offset."""

    def __init__(self, family: F, cells: np.ndarray) -> None:
        super().__init__(family, cells)
        some = np.ma.masked_invalid(cells[:: len(cells) // 1000 + 1])
        self.origin = np.ma.median(some, axis=0).filled(0)

    def has_latent(self, cells: np.ndarray) -> bool:
        return bool(np.isnan(cells).any())

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Rows:
        return arrange_rows(cells, order, self.origin)

    def start(self, rows: Rows, membership: Membership) -> Block[F]:
        return GaussianBlock(self, rows, membership)

    def store(self, parts: Arrays) -> Stored:
        tails = parts.get("tails", np.full(len(parts["means"]), np.inf))
        arrays = parts["means"], parts["factors"], tails, self.origin
        return Stored(*(np.require(each, float, ["C", "W"]) for each in arrays))

    def density(self, rows: Rows, stored: Stored, capacity: int) -> GaussianDensity:
        components = new_components(rows, capacity, self.family.covariance.dense)
        return new_density(rows, components, stored)

    def fill(self, density: GaussianDensity, mixtures: int) -> np.ndarray:
        at, row, column = locate_gaps(density.rows)
        result = np.zeros((density.rows.size, len(self.origin)))
        result[row, column] = density.filled.ravel()[at] / mixtures
        return result + self.origin

    def draw_gaps(
        self, state: Any, listing: Listing, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        at, _, column = locate_gaps(state.rows)
        drawn = np.empty((*labels.shape[:2], *state.rows.gap_columns.shape))
        density.draw_gaps(pin(state), listing, labels, open_stream(rng), drawn)
        return drawn.reshape(-1, state.rows.gap_columns.size)[:, at] + self.origin[column]


kernel_for.register(Gaussian, GaussianKernel)


class GaussianBlock[F: Gaussian](Block[F]):
    splits = True

    def __init__(
        self, kernel: GaussianKernel[F], rows: Rows, membership: Membership, student: bool = False
    ) -> None:
        family, self.origin = kernel.family, kernel.origin
        structure, columns = family.covariance, len(self.origin)
        self.tally = new_tally(own_gaps(rows), membership, structure.dense, student)
        self.density = self.density_for_thread()
        self.correlated, self.latent = structure.dense, student or rows.complete < rows.size
        self.reseats = family.mean_sd is None and not structure.shared
        self.identity = np.equal(*structure.entries(columns)).astype(float)
        self._unused = self.identity[None]
        band = columns if structure.dense else 1
        entries = columns * (band + 1) / 2
        self.costs = Costs(
            sweep=entries * 0.00002 + 0.005 * self.latent,
            deal=entries * 0.003,
            reseat=entries * 0.0008,
            parameters=0.4 + entries * (0.015 + band * 0.0004),
            entries=entries,
            latent=0.03 * self.latent,
        )
        self.__setstate__({})
        settings = self.settings
        settings["conjugate"], settings["dof_step"] = family.mean_sd is None, 0.5
        settings["shared"], settings["spherical"] = structure.shared, structure.spherical
        self.condition(family)
        self.read(self._first_values(), np.zeros(len(membership.counts), int))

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

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        parameters.draw_dof(self.pinned, stream, size, adaptation)
        parameters.draw_components(self.pinned, stream, size)

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        parameters.draw_empty_components(self.pinned, stream, size)

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        if self.latent:
            draw_latent(self.pinned, stream, size)

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        components = self.tally.components
        return [components.means, components.whiteners], [components.tails, *self.tally.prior]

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
