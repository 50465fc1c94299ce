"""The families of a `GaussianMixture` in a user's own model, from the roles that it is given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..core import as_floats
from ..data.columns import Column
from ..data.design import Design
from ..data.roles import factor_covariances
from .base import Family
from .gaussian.errors import Deconvolved
from .gaussian.family import Gaussian
from .gaussian.regression import Regression
from .tilt import Tilt


@dataclass
class Pieces:
    """The roles' data become columns after the observed ones. Each method ignores None."""

    gaussian: Gaussian
    parameters: dict[str, Any]
    others: list[Family] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)

    @property
    def families(self) -> list[Family]:
        return [self.gaussian, *self.others]

    def given(self) -> Any:
        """For `Mixture`."""
        if not self.blocks:
            return None
        observed = pt.zeros((self.blocks[0].shape[0], len(self.gaussian.columns)))
        return pt.concatenate([observed, *self.blocks], axis=1)

    def regress(self, predictors: Any, coefficients: Any) -> None:
        if design := self._design("predictors", predictors, "coefficients", coefficients):
            self.gaussian = self._plain("predictors").recast(Regression, design=design)

    def deconvolve(self, errors: Any) -> None:
        if errors is None:
            return
        sds, size = np.asarray(errors, float), len(self.gaussian.columns)
        if sds.shape[1:] not in [(size,), (size, size)] or (sds.ndim == 2 and (sds < 0).any()):
            raise ValueError(
                f"errors must be rows x {size} standard deviations, none negative, or rows x "
                f"{size} x {size} covariances."
            )
        pairs: list[tuple[tuple[int, int], ...]] = [()] * size
        if sds.ndim == 3:
            sds, correlations = factor_covariances(sds, None)
            for j in range(1, size):
                pairs[j] = tuple(enumerate(self._append(correlations[:, j, :j])))
        places = zip(self._append(sds), pairs, strict=True)
        kinds = tuple(Column(error=at, correlations=each) for at, each in places)
        self.gaussian = self._plain("errors").recast(Deconvolved, kinds=kinds)

    def tilt(self, covariates: Any, effects: Any, groups: Any, group_effects: Any) -> None:
        design, grouped = self._design("covariates", covariates, "effects", effects), {}
        if self._take("groups", groups, "group_effects", group_effects):
            size = _length(self.parameters["group_effects"], 1)
            if not isinstance(groups, pt.TensorVariable) and not np.isin(groups, range(size)).all():
                raise ValueError(f"groups must be whole numbers from 0 to {size - 1}.")
            [at] = self._append(as_floats(groups)[:, None])
            grouped = {"group": at, "levels": tuple(map(str, range(size)))}
        if design or grouped:
            self.others.append(Tilt(design=design, **grouped))  # type: ignore[arg-type]

    def _take(self, role: str, data: Any, name: str, parameter: Any) -> bool:
        if (data is None) != (parameter is None):
            raise ValueError(f"{role} and {name} must be given together.")
        if data is not None:
            self.parameters[name] = as_floats(parameter)
        return data is not None

    def _design(self, role: str, data: Any, name: str, parameter: Any) -> Design:
        if not self._take(role, data, name, parameter):
            return Design()
        if (
            not isinstance(data, pt.TensorVariable)
            and not np.isfinite(np.asarray(data, float)).all()
        ):
            raise ValueError(
                f"The {role} must be complete: fill in their gaps, or drop those rows."
            )
        data = as_floats(data)
        places = self._append(data[:, None] if data.ndim == 1 else data)
        return Design.as_given(places.start, len(places), role.removesuffix("s"))

    def _append(self, block: Any) -> range:
        start = len(self.gaussian.columns) + sum(_length(each, 1) for each in self.blocks)
        self.blocks.append(as_floats(block))
        return range(start, start + _length(self.blocks[-1], 1))

    def _plain(self, role: str) -> Gaussian:
        if type(self.gaussian) is not Gaussian:
            other = "predictors" if isinstance(self.gaussian, Regression) else "tails"
            raise ValueError(f"{role} cannot go with {other}. Leave out one of them.")
        return self.gaussian


def _length(tensor: Any, axis: int) -> int:
    return tensor.type.shape[axis] or int(tensor.shape[axis].eval(mode="FAST_COMPILE"))
