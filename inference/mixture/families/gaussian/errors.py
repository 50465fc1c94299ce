"""The kernel of readings with errors: the Gaussian's own, on true values that are drawn."""

from typing import Any, NamedTuple

import numpy as np

from .....models.data.columns import limits
from .....models.families.gaussian.errors import Deconvolved, error_roots
from .....models.families.gaussian.family import Gaussian
from .....models.memory import require_memory
from ....draws import Arrays
from ....numerics.pinning import pin
from ....numerics.simd import WIDTH, aligned_zeros
from ....numerics.streams import Stream, open_stream
from ...rows import tile, untile
from ...state import Membership, Product
from ..base import Block, Kernel, Wanted, kernel_for
from .components import new_components
from .kernel import GaussianBlock, GaussianKernel, Recorded
from .readings import (
    ErrorDensity,
    Readings,
    draw_true_values,
    new_error_density,
    predict_true_values,
)
from .rows import Rows, arrange_rows, own_copy
from .stretch import new_stretches, stretch

_STRETCHED = 4  # columns in a round, each of which costs a pass over the rows


class Measured(NamedTuple):
    readings: Readings
    precisions: np.ndarray


class ErrorKernel(Kernel[Deconvolved]):
    """Its cells are the readings, and then their errors' variances or covariances."""

    def __init__(self, family: Deconvolved, cells: np.ndarray) -> None:
        super().__init__(family, cells)
        self.columns, self.spikes = len(family.columns), limits(family.kinds)[3]
        some = cells[:: len(cells) // 1000 + 1]
        exact = family.recast(Gaussian, kinds=())
        self.exact = GaussianKernel(exact, np.where(some == self.spikes, np.nan, some))

    def cells(self, values: np.ndarray) -> np.ndarray:
        family = self.family
        require_memory(40 * len(values) * self.columns ** (1 + family.correlated), "The errors")
        readings = family.cells(values)
        readings = np.where(readings == self.spikes, np.nan, readings)
        return np.hstack([readings, family.noise(values).reshape(len(values), -1)])

    def rough(self) -> Kernel[Any]:
        return _Blind(self)

    def has_latent(self, cells: np.ndarray) -> bool:
        return True

    def order(self, cells: np.ndarray) -> np.ndarray:
        return np.arange(len(cells))

    def vague(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros((len(cells), self.columns), bool)

    def seconds(self, cells: np.ndarray, size: float) -> float:
        dense = self.family.covariance.dense or self.family.correlated
        return 1e-9 * size * self.columns * (2 + 0.03 * self.columns**2 * dense)

    def _noise(self, cells: np.ndarray) -> np.ndarray:
        noise = cells[:, self.columns :]
        return noise.reshape(len(cells), self.columns, -1) if self.family.correlated else noise

    def _readings(self, cells: np.ndarray, order: np.ndarray) -> Readings:
        values, roots = cells[:, : self.columns], error_roots(self._noise(cells))
        seen = ~np.isnan(values)
        tiles = tile(roots.reshape(len(roots), -1), order)
        return Readings(
            tile(np.where(seen, values - self.exact.origin, 0.0), order),
            tile(seen, order),
            tiles.reshape(len(tiles), self.columns, -1, WIDTH),
        )

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Measured:
        noise, seen = self._noise(cells[order]), ~np.isnan(cells[order, : self.columns])
        if noise.ndim == 2:
            with np.errstate(divide="ignore"):
                precisions = np.where(seen, 1 / noise, 0.0)[..., None]
        else:
            diagonal = np.eye(self.columns, dtype=bool)
            noisy = seen & (noise[:, diagonal] > 0)
            both = noisy[:, :, None] & noisy[:, None]
            precisions = np.linalg.inv(np.where(both, noise, diagonal)) * both
            precisions[(seen & ~noisy)[:, :, None] & diagonal] = np.inf
        return Measured(self._readings(cells, order), np.ascontiguousarray(precisions))

    def start(self, rows: Measured, membership: Membership) -> Block[Any]:
        return ErrorBlock(self.exact, rows, membership)

    def store(self, parts: Arrays) -> Any:
        return self.exact.store(parts)

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        components = new_components(_complete(self.columns), capacity, self.family.covariance.dense)
        return new_error_density(self._readings(cells, order), components, stored), len(order)

    def compiled(self, density: Any) -> ErrorDensity:
        return density[0]

    def fill(self, density: Any, mixtures: int) -> np.ndarray:
        return untile(density[0].filled, np.arange(density[1])) / mixtures + self.exact.origin

    def draw_gaps(self, density: Any, wanted: Wanted, rng: np.random.Generator) -> np.ndarray:
        shape, (row, column) = density[0].filled.shape, np.nonzero(wanted.missing)
        drawn = aligned_zeros(*wanted.labels.shape[:2], *shape)
        predict_true_values(pin(density[0]), wanted.listing, wanted.labels, open_stream(rng), drawn)
        cells = drawn.reshape(-1, *shape)[:, row // WIDTH, column, row % WIDTH]
        return cells + self.exact.origin[column]


kernel_for.register(Deconvolved, ErrorKernel)


def _complete(columns: int, rows: int = 1) -> Rows:
    return arrange_rows(np.zeros((1, columns)), np.zeros(rows, int), np.zeros(columns))


class _Blind(GaussianKernel[Any]):
    """The readings as if they were exact."""

    def __init__(self, kernel: ErrorKernel) -> None:
        self.__dict__.update(vars(kernel.exact))


class ErrorBlock(GaussianBlock[Any]):
    def __init__(
        self, kernel: GaussianKernel[Any], cells: Measured, membership: Membership
    ) -> None:
        self.readings, (_, columns, _) = cells.readings, cells.readings.values.shape
        true = own_copy(_complete(columns, membership.size)._replace(tiles=self.readings.values))
        self.work: Any = None
        super().__init__(kernel, Recorded(true), membership)
        self.work, self.always = (
            new_stretches(self.readings.values, cells.precisions, self.tally),
            True,
        )
        self.__setstate__({})
        entries = self.density.covariances[0].size
        self.costs = self.costs._replace(
            sweep=0.002 * columns + 0.0001 * entries * columns,
            latent=0.02 * columns + 0.002 * entries * min(columns, _STRETCHED),
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"handles": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        if self.work is not None:
            product = Product(self.tally.membership, (self.pinned,))
            self.handles = pin(self.density), pin(product), pin(self.work)

    def density_for_thread(self) -> Any:
        """Threads share the components' factors, which the first of them works out."""
        own = new_error_density(self.readings, self.tally.components)
        return self.density._replace(room=own.room) if hasattr(self, "density") else own

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        labels, tiles = self.tally.membership.labels, self.tally.rows.tiles
        draw_true_values(self.handles[0], stream, size, labels, tiles)

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        for j in rng.permutation(len(self.origin))[:_STRETCHED].tolist():
            stretch(*self.handles[1:], stream, size, j)
        super().draw(rng, stream, size, adaptation)
