"""What the two steps for feature matrices share: the prior on Z, and its own variables."""

import logging
import math
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ..features.prior import PROCESS, Prior
from .base import Step
from .feature_graph import CLAIMS, Reading, feature_matrices
from .graph import Point, parameters, value_name
from .values import Inputs, evaluate

_log = logging.getLogger("pymc")
_LARGE_TRACE = 0.25e9  # bytes a chain, so 1 GB for four


class FeatureStep(Step):
    """Samples Z, the sticks of a `StickBreaking`, and an α that is a `LearnedGamma`.

    Attributes
    ----------
    keys : dict
        The key in a point of each variable that the step samples, by its role.
    advise : bool
        Whether to log advice on storage, which `fit_features` has no need of.
    """

    claims = CLAIMS
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"n_features": (np.int64, [])}  # type: ignore[misc]

    def __init__(self, model: pm.Model, reading: Reading, rng: Any) -> None:
        self.kind, self.advise = reading.kind, True
        self.keys = {role: value_name(model, rv) for role, rv in reading.roles.items()}
        self.inputs = Inputs(model, reading.inputs)
        self.cells = math.prod(int(evaluate(n)) for n in parameters(reading.roles["z"])[-2:])
        super().__init__(model, list(dict.fromkeys(reading.roles.values())), rng)

    @classmethod
    def targets(cls, model: pm.Model) -> list[Variable]:
        return feature_matrices(model)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._was_full = False
        if self.advise and (size := self.cells * (tune + draws)) > _LARGE_TRACE:
            _log.warning(
                "Unless `var_names` leaves it out, pm.sample will store %.2f GB of %r a chain. "
                "thali.fit_features keeps only what it needs.",
                size / 1e9,
                self.keys["z"],
            )

    def read_prior(self, point: Point) -> tuple[Prior, tuple[float, float] | None]:
        """The prior on Z, and the shape and rate of α's own prior if this step samples α."""
        values, keys = self.inputs.values, self.keys
        rows, slots = point[keys["z"]].shape
        if "sticks" in keys:
            sticks = -np.exp(point[keys["sticks"]])
        else:
            sticks = np.zeros(slots) + values["sticks"] if "sticks" in values else np.zeros(slots)
        if "alpha" in keys:
            alpha = math.exp(point[keys["alpha"]])
            alpha_prior = float(values["alpha_0"]), 1 / float(values["alpha_1"])
        else:
            alpha, alpha_prior = float(values.get("alpha", 1)), None
        shape = float(values.get("concentration", 1)), float(values.get("discount", 0))
        return Prior(self.kind, rows, alpha, *shape, sticks), alpha_prior

    def write_prior(self, prior: Prior, z: np.ndarray, counts: np.ndarray) -> tuple[Point, dict]:
        """The new values of Z and its prior's variables, and the statistics."""
        keys, occupied = self.keys, np.count_nonzero(counts[: z.shape[1]])
        values = {keys["z"]: z}
        if "sticks" in keys:
            values[keys["sticks"]] = np.log(-prior.log_frequency)
        if "alpha" in keys:
            values[keys["alpha"]] = np.array(math.log(prior.alpha))
        if occupied == z.shape[1] and self.kind == PROCESS and not (self.tune or self._was_full):
            self._was_full = True
            if self.advise:
                _log.warning(
                    "All %d slots of %r are in use, which limits the posterior. Raise "
                    "max_features, the length of its last axis.",
                    occupied,
                    keys["z"],
                )
        return values, {"n_features": occupied}
