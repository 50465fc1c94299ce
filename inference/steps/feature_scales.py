"""The learned scales of a feature model, between a PyMC point and the kernels' one vector."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from ..features.moves.scales import Scales
from ..features.state import State
from .graph import Point

_ROLES = ("noise", "loadings_ratio", "offset_ratio")


class ScaleLayout:
    """Where each variable lies in `Scales.values`, given a step's `keys` and its inputs' values."""

    def __init__(
        self, keys: Mapping[str, str], values: Mapping[str, np.ndarray], point: Point
    ) -> None:
        self.keys, self.values = keys, values
        self.places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        priors = np.empty((3, 0))
        # One scale may serve both the loadings and the offset.
        for key, role in {keys[role]: role for role in _ROLES if role in keys}.items():
            shape, first = np.shape(point[key]), priors.shape[1]
            prior = [np.broadcast_to(values[f"{role}_{i}"], shape).ravel() for i in range(3)]
            priors = np.hstack([priors, prior])
            self.places[key] = slice(first, priors.shape[1]), shape
        self.lower, self.upper, self.tail = np.ascontiguousarray(priors)
        self.spans = self.upper - self.lower

    def new_scales(self, state: State, tied: Mapping[str, bool]) -> Scales:
        values, (rows, slots), columns = self.values, state.z.shape, len(state.noise)
        base = np.empty((slots + 1, columns))
        base[:-1] = values["loadings_base"]
        base[-1] = values.get("offset_base", values["noise_base"])
        return Scales(
            values=np.ones(len(self.lower) + 1),
            lower=self.lower,
            upper=self.upper,
            tail=self.tail,
            of_column=self._index("noise", columns),
            of_slot=np.r_[self._index("loadings_ratio", slots), self._index("offset_ratio", 1)],
            tied=np.r_[np.full(slots, tied["loadings"]), tied.get("offset", True)],
            noise_base=np.full(columns, np.ravel(values["noise_base"])),
            spread_base=base,
            observed=float(rows) - np.bincount(state.gap_columns, minlength=columns),
        )

    def _index(self, role: str, length: int) -> np.ndarray:
        if role not in self.keys:
            return np.full(length, -1)
        return np.full(length, np.arange(len(self.lower))[self.places[self.keys[role]][0]])

    def read(self, point: Point, scales: Scales) -> None:
        for key, (place, _) in self.places.items():
            scales.values[place] = point[key]
        scales.values[:-1] = self.lower + self.spans * expit(scales.values[:-1])

    def write(self, scales: Scales) -> Point:
        free = logit((scales.values[:-1] - self.lower) / self.spans)
        return {key: free[place].reshape(shape) for key, (place, shape) in self.places.items()}
