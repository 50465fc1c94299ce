"""The order of the moves where the weights depend on covariates or on groups."""

from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.streams import Stream
from .families.tilt.kernel import TiltBlock
from .moves.split_merge import split_or_merge
from .sampler import MixtureSampler


class TiltedSampler(MixtureSampler):
    """The tilt's parameters of empty components cannot be integrated out, so they are kept.

    Split-merge therefore changes the number of components with that of the clusters, and empty
    components are born and die by a move of their own.
    """

    @cached_property
    def tilt(self) -> TiltBlock:
        return next(block for block in self.blocks if isinstance(block, TiltBlock))

    def move_partition(
        self, rng: np.random.Generator, stream: Stream, split_merges: int, reseat: bool
    ) -> None:
        assert self.weights is not None
        law: Any = self.weights.law
        tilt = self.tilt
        tilt.augment(stream, self.size, -law.discount)
        if self.weights.prior.varies:
            parameters = tilt.tally.parameters
            empty = parameters[: self.size][self.membership.counts[: self.size] == 0]
            if split_merges:
                log_v = law.log_labelled[len(empty) :]
                split_or_merge(self.product, stream, log_v, law.discount, split_merges)
            clusters = self.count(compact=True)
            parameters[clusters : clusters + len(empty)] = empty
            self.size = tilt.vary_empty(stream, clusters, clusters + len(empty), law.log_labelled)
        tilt.draw_weights(stream, self.size)

    def relabel(self, stream: Stream) -> None:
        super().relabel(stream)
        self.log_likelihood -= self.tilt.normalize(self.size)
