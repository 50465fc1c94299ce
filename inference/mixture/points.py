"""A sampler's rows as points, for the search to cut."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models.families.gaussian.covariance import MOST_DENSE
from .families.base import Block

_SAMPLE = 2000
_PRINCIPAL = 24  # the directions that stand for a block of many independent columns
_ITERATIONS = 6


class Points:
    """The blocks' coordinates side by side. Nothing is as large as their number squared."""

    def __init__(self, blocks: Sequence[Block[Any]], rows: int, rng: np.random.Generator) -> None:
        self.blocks, self.some = blocks, np.arange(0, rows, rows // _SAMPLE + 1)
        self.narrowed: dict[int, np.ndarray] = {}
        for i, block in enumerate(blocks):
            if not block.correlated and block.coordinates(self.some[:1]).size > MOST_DENSE:
                self.narrowed[i] = _principal(block, self.some, rows, rng)
        self.ends = np.cumsum([self._own(i, self.some[:1]).size for i in range(len(blocks))])

    def _own(self, i: int, rows: np.ndarray) -> np.ndarray:
        return self.narrowed[i][rows] if i in self.narrowed else self.blocks[i].coordinates(rows)

    def of(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([self._own(i, rows) for i in range(len(self.blocks))])

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        """In the metric of the typical cluster."""
        parts = enumerate(np.hsplit(points, self.ends[:-1]))
        return np.hstack(
            [x if i in self.narrowed else self.blocks[i].by_scale(x) for i, x in parts]
        )


def _principal(
    block: Block[Any], some: np.ndarray, rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Every row's scores on the main directions of `some`, by subspace iteration."""
    sample = block.by_scale(block.coordinates(some))
    sample = sample - sample.mean(axis=0)
    directions = rng.normal(size=(sample.shape[1], _PRINCIPAL))
    for _ in range(_ITERATIONS):
        directions = np.linalg.qr(sample.T @ (sample @ directions)).Q
    parts = np.array_split(np.arange(rows), -(-rows // _SAMPLE))
    return np.vstack([block.by_scale(block.coordinates(part)) @ directions for part in parts])
