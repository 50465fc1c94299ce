"""What a fit keeps of the flexible model's draws, and their factors in one readable rotation."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ...models.data.redundancy import Relation
from ..diagnostics.feature_alignment import FeatureAlignment
from ..draws import Draw, spacing_of

_STATE = "chain", "state"
_SURE = 0.9  # the share of draws that must have a factor, or a feature's orientation
_CLEAR_INTENSITY = 0.05
_ALIGNMENTS = 5
_VARIMAX_STEPS = 200


def prevails(tails: np.ndarray) -> bool:
    """Whether most draws are of the flexible model."""
    return bool(np.mean(tails > 0) > 0.5)


class FlexibleDraws(NamedTuple):
    """`records` (chain, draw) has a `FlexibleRecord` or None. One in `every` is scored."""

    records: np.ndarray
    every: int
    rows: int

    @classmethod
    def of(cls, chains: Sequence[Sequence[Draw]], every: int, rows: int) -> Self | None:
        """None if every draw is of the plain model."""
        records = np.array(
            [[whole.get("flexible") for _, whole in each] for each in chains], object
        )
        # A chain that was cut short has the spacing of the length that was planned.
        every = max(every, spacing_of(records.tolist(), lambda x: not x or x.strengths is not None))
        return cls(records, every, rows) if any(records.flat) else None

    @property
    def tails(self) -> np.ndarray:
        return _stack(self.records, "tails", ())

    @property
    def n_factors(self) -> np.ndarray:
        return _stack(self.records, "n_factors", (), np.int64)

    def intensity(self, alignment: FeatureAlignment) -> np.ndarray:
        """(chain, draw, feature), and zero where a draw lacks the feature."""
        slots = max(len(each.intensity) for each in self.records.flat if each)
        by_slot = _stack(
            self.records, "intensity", (max(slots, alignment.slots.max(initial=0)) + 2,)
        )
        return np.take_along_axis(by_slot, alignment.slots, axis=2)

    def wrongly_turned(self, alignment: FeatureAlignment) -> np.ndarray:
        """The features whose strength clearly varies in the rows that are said to lack them."""
        draws = np.sum(alignment.slots >= 0, axis=(0, 1))
        varies = self.intensity(alignment) > _CLEAR_INTENSITY
        return np.sum(varies & alignment.flipped, axis=(0, 1)) > _SURE * draws

    def states(self, plain: xr.Dataset) -> dict[str, Any]:
        """The fields of `KeptDraw` that add to or replace the `plain` ones of the scored draws."""
        scored, rows = self.records[:, :: self.every], self.rows
        slots, (loadings, scores) = (
            plain.sizes["slot"],
            self._factors(scored, plain.sizes["source"]),
        )
        strengths = _stack(scored, "strengths", (slots, rows), np.float32)
        shifts = np.zeros((*scored.shape, slots + 1, plain.sizes["source"]))
        for at, each in np.ndenumerate(scored):
            if each:
                shifts[at][np.r_[: len(each.intensity), -1]] = each.shift
        return {
            "loadings": plain["loadings"] - shifts[:, :, :-1],
            "offset": plain["offset"] - shifts[:, :, -1],
            "tails": (_STATE, _stack(scored, "tails", ())),
            "intensity": ((*_STATE, "slot"), _stack(scored, "intensity", (slots,))),
            "factor_loadings": ((*_STATE, "factor_slot", "source"), loadings),
            "scores": ((*_STATE, "score", "fitted"), np.concatenate([strengths, scores], axis=2)),
            "row_weights": (
                (*_STATE, "fitted"),
                _stack(scored, "row_weights", (rows,), np.float32),
            ),
        }

    def _factors(self, scored: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The scored draws' loadings and scores, padded with zeros."""
        size = self.n_factors[:, :: self.every].max()
        loadings = _stack(scored, "factor_loadings", (size, columns))
        return loadings, _stack(scored, "factor_scores", (size, self.rows), np.float32)

    def rotated_factors(self, noise: np.ndarray, offset: bool, relation: Relation) -> xr.Dataset:
        """The factors that nearly all draws have: their loadings in each, and their mean scores.

        A factor counts if it is stronger than the noise, so that a row says more of its score than
        the prior does.

        Any rotation of a draw's factors fits as well. So each draw is turned to be nearest to their
        mean, which is turned by Kaiser's varimax so that each factor has few large loadings.
        """
        standardise = np.frompyfunc(lambda each: each and each.standard_factors(offset), 1, 1)
        loadings, scores = self._factors(standardise(self.records[:, :: self.every]), len(noise))
        strong = np.sum(np.linalg.svd(loadings / noise, compute_uv=False) > 1, axis=2)
        size = int(np.quantile(strong, 1 - _SURE, method="lower"))
        # In units of each column's spread apart from the features, so that none dominates.
        standard = loadings / np.sqrt(noise**2 + np.sum(loadings**2, axis=2).mean(axis=(0, 1)))
        fullest = np.unravel_index(
            np.sum(standard.any(axis=3), axis=2).argmax(), standard.shape[:2]
        )
        _, lengths, directions = np.linalg.svd(standard[fullest], full_matrices=False)
        reference = (lengths[:, None] * directions)[:size]
        for _ in range(_ALIGNMENTS):
            reference = np.mean(_nearest(reference @ standard.mT) @ standard, axis=(0, 1))
        reference = _varimax(reference)
        order = np.argsort(-np.vecdot(reference, reference))
        reference = (reference * np.where(reference.sum(axis=1) < 0, -1, 1)[:, None])[order]
        turns = _nearest(reference @ standard.mT)
        mean_scores = np.mean(
            [np.mean(t @ s, axis=0) for t, s in zip(turns, scores, strict=True)], 0
        )
        return xr.Dataset(
            {
                "loadings": ((*_STATE, "factor", "measure"), relation.of_effects(turns @ loadings)),
                "scores": (("row", "factor"), mean_scores.T),
            }
        )


def _stack(
    records: np.ndarray, name: str, shape: tuple[int, ...], dtype: Any = float
) -> np.ndarray:
    """A field of each record, padded with zeros."""
    result = np.zeros((*records.shape, *shape), dtype)
    for at, record in np.ndenumerate(records):
        if record:
            value = getattr(record, name)
            result[(*at, *map(slice, np.shape(value)))] = value
    return result


def _nearest(matrices: np.ndarray) -> np.ndarray:
    """The nearest matrices with orthonormal rows."""
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


def _varimax(loadings: np.ndarray) -> np.ndarray:
    turned = loadings
    for _ in range(_VARIMAX_STEPS):
        slope = turned**3 - turned * np.mean(turned**2, axis=1, keepdims=True)
        turned = _nearest(slope @ loadings.T) @ loadings
    return turned
