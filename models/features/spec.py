"""What is believed in a linear-Gaussian feature model, and the PyMC model that says so."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..core import UnknownSizeModel, as_floats
from ..data.design import Design
from ..data.table import Table
from ..part import Part
from ..spec import Spec, declare
from .flexible import Flexibility
from .laws import FeatureMatrix
from .likelihood import LinearGaussian, Loadings, Scale, linked_gaussian
from .links import Links, measures


@dataclass(frozen=True)
class ScalePrior(Part):
    """A `Scale` that the chain draws: one, or one for each column or slot."""

    lower: Any
    upper: Any
    tail: Any
    shape: tuple[int, ...] = ()

    def declare(self, name: str, axis: str) -> Any:
        return Scale(name, self.lower, self.upper, self.tail, dims=axis if self.shape else None)


@dataclass(frozen=True)
class Spread(Part):
    """A standard deviation: `base`, times its own `scale`, times the scales that it `shares`."""

    base: Any = 1.0
    scale: ScalePrior | None = None
    shares: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class RegressionTerm(Part):
    """A term design @ coefficients. Those are normal about zero, with a `spread` (P, D)."""

    design: Any
    spread: Any


@dataclass(frozen=True, eq=False)
class FeatureSpec(Spec):
    """x ~ Normal(mean + offset + z @ loadings, noise), over the table's modelled columns.

    The loadings are normal about zero, and the offset, if there is one, about `center`. With
    `links` that is the law of the latent cells, and `x` is as they encode it. `flexible` is the
    prior of what the model may have beyond that, and a `regression` adds to the mean.
    """

    x: Any
    links: Links | None
    z: FeatureMatrix
    noise: Spread
    loadings: Spread
    offset: Spread | None
    center: Any = 0.0
    mean: Any = 0.0
    shared_noise: bool = False
    flexible: Flexibility | None = None
    regression: RegressionTerm | None = None

    @property
    def scales(self) -> dict[str, ScalePrior]:
        """The learned scales, by role."""
        roles = {
            "noise_sd": self.noise,
            "loading_ratio": self.loadings,
            "offset_ratio": self.offset,
        }
        return {role: each.scale for role, each in roles.items() if each and each.scale}

    def build(self, table: Table) -> pm.Model:
        names, sources = measures(table, self.links)
        names = [names[d] for d in np.flatnonzero(np.isin(sources, table.modelled))]
        with UnknownSizeModel(
            coords={"slot": range(self.z.slots), "measure": names}, model=None
        ) as model:
            model.add_coord("row", length=len(self.x))
            z = self.z.prior.declare(declare("alpha", self.z.alpha))
            if self.noise.scale:
                sigma = self.noise.scale.declare("noise_sd", "measure")
            else:
                sigma = as_floats(
                    declare(
                        "noise_sd", self.noise.base, dims=None if self.shared_noise else "measure"
                    )
                )

            if self.loadings.scale:
                ratio, unit = self.loadings.scale.declare("loading_ratio", "slot"), sigma
                ratio = ratio[:, None] if ratio.ndim else ratio
            else:
                ratio, unit = None, as_floats(declare("loading_sd", self.loadings.base))
            if self.flexible:
                sizes = len(self.x), self.z.slots, len(names)
                loadings, added, row_scale = self.flexible.declare(z, ratio, unit, sizes)
            else:
                spread = unit if ratio is None else ratio * unit
                loadings = Loadings("loadings", sigma=spread, dims=("slot", "measure"))

            mean = self.mean
            if self.offset and self.offset.scale:
                spread = self.offset.scale.declare("offset_ratio", "") * sigma
                mean = Loadings("offset", self.center, spread, dims="measure")
            if self.regression:
                model.add_coord("predictor", Design.of(table, "predictors").names)
                dims = "predictor", "measure"
                coefficients = Loadings("coefficients", sigma=self.regression.spread, dims=dims)
                mean = mean + pt.dot(self.regression.design, coefficients)
            if self.flexible:
                mean, sigma = mean + added, sigma * row_scale
            seen: dict[str, Any] = {"observed": pt.constant(self.x), "dims": ("row", "measure")}
            if self.links:
                size = self.links.size
                shape = Loadings("link_shape", shape=size) if size else np.zeros(0)
                rv = linked_gaussian(self.links, mean + pt.dot(z, loadings), sigma, shape)
                x = model.register_rv(rv, "x", **seen)
            else:
                x = LinearGaussian("x", z, loadings, sigma, mean, **seen)
        x.tag.table, x.tag.values = table, self.x
        return model
