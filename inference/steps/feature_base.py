"""What the two steps for feature matrices share: their variables, and advice on storage."""

import logging
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from ...models.core import UnsupportedModelError
from ...models.features.flexible import FlexibleRV
from ...models.features.likelihood import LoadingsRV, ScaleRV
from ...models.features.priors import FeatureMatrixRV, FeatureSticksRV
from .chain_step import ChainStep
from .graph import Point

_log = logging.getLogger("pymc")
_LARGE_TRACE = 0.25e9  # bytes a chain, so 1 GB for four


class FeatureStep(ChainStep):
    """`advise` is whether to log that advice, which `fit_features` has no need of."""

    claims = FeatureMatrixRV, FeatureSticksRV, LoadingsRV, ScaleRV, FlexibleRV
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"n_features": (np.int64, [])}  # type: ignore[misc]
    advise = True

    @classmethod
    def targets(cls, model: pm.Model) -> list[Any]:
        return [rv for rv in model.free_RVs if isinstance(rv.owner.op, FeatureMatrixRV)]

    @staticmethod
    def matrix(model: pm.Model, z: Any) -> Any:
        """`z`, or by default the model's first feature matrix."""
        if not (found := FeatureStep.targets(model) if z is None else [z]):
            raise UnsupportedModelError(
                "the model has no IndianBuffet, BetaBernoulli or StickBreaking"
            )
        return found[0]

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        z, self._name = getattr(self.chain.spec, "z", self.chain.spec), self.transforms.keys["z"]
        self._full = int(z.slots) if self.advise and not z.prior.truncated else None
        flexible, each = getattr(self.chain.spec, "flexible", None), int(z.slots)
        each += 8 * (each + flexible.slots) if flexible else 0
        if self.advise and (size := int(z.rows) * each * (tune + draws)) > _LARGE_TRACE:
            _log.warning(
                f"Unless `var_names` leaves it out, pm.sample will store {size / 1e9:.2f} GB of "
                f"{self._name!r}{' and the scores' * bool(flexible)} a chain. "
                "thali.fit_features keeps only what it needs."
            )

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        point, statistics = super().step(point)
        if statistics[0]["n_features"] == self._full and not self.chain.tuning:
            _log.warning(
                f"All {self._full} slots of {self._name!r} are in use, which limits the "
                "posterior. Raise max_features, the length of its last axis."
            )
            self._full = None
        return point, statistics
