"""The kernel of a mixture of regressions, made of two Gaussian ones.

The *joint* one has the predictors x and then the responses y as its columns. It keeps the rows,
their gaps and their moments. Its components are so wide in x that their density is that of y given
x, times a constant.

The *inner* one has the prior. With the slopes integrated out, a cluster of n rows is to it as one
of plain rows whose moments are *reduced*. With Λ the slopes' prior precisions and M = Λ + Sxx:

    scatter = Syy - Syx M⁻¹ Sxy,    centre = ȳ - Syx M⁻¹ x̄,    1/mass = 1/n + x̄ᵀM⁻¹x̄,

and its evidence has the further factor (|Λ| mass / (|M| n))^(D/2).
"""

import copy
import math
from typing import Any, Self

import numpy as np

from .....models.data.columns import Column
from .....models.families.gaussian.covariance import Covariance
from .....models.families.gaussian.family import Gaussian
from .....models.families.gaussian.regression import Regression
from .....models.spec import Gamma
from ....draws import Arrays
from ....numerics.pinning import pin
from ....numerics.streams import Stream
from ...state import Membership
from ..base import Block, Kernel, Wanted, kernel_for
from . import slopes
from .kernel import GaussianBlock, GaussianKernel, Recorded, checked
from .rows import arrange_rows

_WIDE = 1e6  # a joint component's spread in a predictor, in that predictor's units


class RegressionKernel(Kernel[Regression]):
    def __init__(self, family: Regression, cells: np.ndarray) -> None:
        super().__init__(family, cells)
        self.terms, size = len(family.design), family.dimensions
        self.spreads = _WIDE * np.array(family.design.units)
        self.excess = -float(np.log(self.spreads * math.sqrt(2 * math.pi)).sum())
        joint = Gaussian(
            columns=tuple(range(size)),
            kinds=(Column(),) * self.terms + family.kinds if family.kinds else (),
            center=np.zeros(size),
            mean_precision=1.0,
            excess_dof=1.0,
            scale=Covariance.FULL.pack(np.eye(size), size),
        )
        some = cells[:: len(cells) // 1000 + 1]
        self.joint = GaussianKernel(joint, np.pad(some, [(0, 0), (self.terms, 0)]))

    def cells(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([self.family.design.matrix(values), self.family.cells(values)])

    def has_latent(self, cells: np.ndarray) -> bool:
        return self.joint.has_latent(cells)

    def order(self, cells: np.ndarray) -> np.ndarray:
        return self.joint.order(cells)

    def vague(self, cells: np.ndarray) -> np.ndarray:
        return self.joint.vague(cells)[:, self.terms :]

    def seconds(self, cells: np.ndarray, size: float) -> float:
        return self.joint.seconds(cells, size)

    def sharpened(self, filling: bool) -> Self:
        other = copy.copy(self)
        other.joint = self.joint.sharpened(filling)
        return other

    def lay_out(self, cells: np.ndarray, order: np.ndarray) -> Recorded:
        return self.joint.lay_out(cells, order)

    def start(self, rows: Recorded, membership: Membership) -> Block[Regression]:
        return RegressionBlock(self, rows, membership)

    def store(self, parts: Arrays) -> Any:
        terms, columns, size = self.terms, len(self.family.columns), self.family.dimensions
        roots = np.zeros((len(parts["means"]), size, size))
        roots[:, :terms, :terms] = np.diag(self.spreads)
        roots[:, terms:, :terms] = parts["coefficients"].mT * self.spreads
        roots[:, terms:, terms:] = self.family.covariance.unpack(parts["factors"], columns)
        means = np.pad(parts["means"], [(0, 0), (terms, 0)])
        return self.joint.store({"means": means, "factors": Covariance.FULL.pack(roots, size)})

    def density(self, cells: np.ndarray, order: np.ndarray, stored: Any, capacity: int) -> Any:
        return self.joint.density(cells, order, stored, capacity)

    def fill(self, density: Any, mixtures: int) -> np.ndarray:
        return self.joint.fill(density, mixtures)[:, self.terms :]

    def draw_gaps(self, density: Any, wanted: Wanted, rng: np.random.Generator) -> np.ndarray:
        missing = np.pad(wanted.missing, [(0, 0), (self.terms, 0)])
        return self.joint.draw_gaps(density, wanted._replace(missing=missing), rng)


kernel_for.register(Regression, RegressionKernel)


class RegressionBlock(Block[Regression]):
    splits = correlated = True

    def __init__(self, kernel: RegressionKernel, rows: Recorded, membership: Membership) -> None:
        family, terms, slots = kernel.family, kernel.terms, len(membership.counts)
        self.joint = GaussianBlock(kernel.joint, rows, membership)
        origin = kernel.joint.origin[None, terms:]
        inner = GaussianKernel(family.recast(Gaussian, kinds=()), origin)
        one_row = Recorded(arrange_rows(origin, np.zeros(1, int), origin[0]))
        self.inner = GaussianBlock(inner, one_row, membership)
        self.state = slopes.new_slopes(slots, kernel.spreads, len(family.columns))
        self.density = self.joint.density
        self.costs = self.joint.costs._replace(
            parameters=2 * self.joint.costs.parameters,
            entries=self.inner.costs.entries + terms * len(family.columns),
            overhead=10.0,
        )
        self.__setstate__({})
        self.condition(family)
        self.state.precision[0] = getattr(
            family.coefficient_precision, "first", self.state.precision[0]
        )
        slopes.assemble(self.pinned, slots)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pinned": None, "tally": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self.tally = slopes.RegressionTally(self.joint.pinned, self.inner.pinned, self.state)
        self.pinned = pin(self.tally)

    @property
    def latent(self) -> bool:  # type: ignore[override]
        return self.joint.latent

    def condition(self, family: Regression) -> None:
        self.family, precision = family, family.coefficient_precision
        self.inner.condition(family)
        self.state.units[:], self.learns = family.units, isinstance(precision, Gamma)
        if not self.learns:
            self.state.precision[0] = checked("coefficient_precision", precision)

    def read(self, values: Arrays, used: np.ndarray) -> None:
        self.inner.read(values, used)
        self.state.values[: len(used)] = values["coefficients"][used]
        if self.learns:
            self.state.precision[0] = checked(
                "coefficient_precision", values["coefficient_precision"]
            )
        slopes.assemble(self.pinned, len(used))

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        values = self.state.values[:slots].copy()
        values[size:] = 0.0
        precision = np.array(self.state.precision[0])
        own = {"coefficients": values, "coefficient_precision": precision}
        return self.inner.write(rng, size, slots) | own

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        parts, scalars = self.inner.record(rng, size)
        return parts | {"coefficients": self.state.values[:size].copy()}, scalars

    def watch(self) -> list[float]:
        return self.inner.watch()

    def draw(self, rng: np.random.Generator, stream: Stream, size: int, adaptation: float) -> None:
        slopes.reduce_all(self.pinned, size)
        self.inner.draw(rng, stream, size, adaptation)
        prior = self.family.coefficient_precision
        learning = (float(prior.shape), 1 / float(prior.scale)) if self.learns else (0.0, 0.0)
        slopes.draw_slopes(self.pinned, stream, size, *learning)

    def draw_empty(self, rng: np.random.Generator, stream: Stream, size: int) -> None:
        self.inner.draw_empty(rng, stream, size)
        slopes.draw_empty_slopes(self.pinned, stream, size)
        slopes.assemble(self.pinned, size)

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        self.joint.draw_latent(stream, size, question)

    def finish_latent(self, rng: np.random.Generator) -> None:
        self.joint.finish_latent(rng)

    def arrays(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        (joint, _), (inner, prior) = self.joint.arrays(), self.inner.arrays()
        return [*joint, *inner, self.state.values], [
            *prior,
            self.state.precision,
            self.joint.rounding,
        ]

    def sums(self) -> list[np.ndarray]:
        return self.joint.sums()

    def density_for_thread(self) -> Any:
        return self.joint.density_for_thread()

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return self.joint.coordinates(rows)

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        terms = len(self.state.units)
        return np.hstack(
            [points[:, :terms] / self.state.units, self.inner.by_scale(points[:, terms:])]
        )

    def log_occam_factor(self, size: int) -> float:
        return self.inner.log_occam_factor(size) + slopes.log_occam_factor(self.pinned, size)

    def loosen(self) -> None:
        self.inner.loosen()
