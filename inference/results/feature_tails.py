"""What `tail_probability` asks of a feature model."""

from collections.abc import Callable

import numpy as np

from ...models.data.redundancy import Relation
from ...models.data.table import Table
from ..features.predict.predictor import ModelledRows, Predictor
from .tails import SCORING_DRAWS, Yardstick

_DEARER = 3  # than a mixture's draw, so that fewer are used


class FeatureYardstick(Yardstick):
    """The common part of a draw is its features of more than a `few` rows, and its factors.

    `read` turns whole rows into the predictor's, and `relation` turns those back.
    """

    def __init__(
        self,
        table: Table,
        predictor: Predictor,
        read: Callable[[np.ndarray], ModelledRows],
        relation: Relation,
        few: int,
    ) -> None:
        self.table, self.read, self.relation = table, read, relation
        self.whole, self.common = predictor, predictor.common(few)
        self.scorer = self.common.thinned(SCORING_DRAWS // _DEARER)
        arrays = self.scorer.arrays
        size = 2 + np.count_nonzero(arrays["counts"], axis=2).mean()
        # Of a row under a draw, in microseconds. Intervals and flexible draws take particles.
        each = 1 + 0.02 * size * (size + arrays["offset"].shape[2])
        slow = "scores" in arrays or (predictor.links and not predictor.links.exact)
        self.affordable = int(1e6 / (each * (5 if slow else 1) * len(self.scorer.states)))

    def score(self, rows: Table) -> np.ndarray:
        return self.scorer.log_density(self.read(rows.values))

    def simulate(self, rows: Table, common: bool, rng: np.random.Generator) -> np.ndarray:
        source, design = self.common if common else self.whole, self.read(rows.values).design
        return self.relation.of_rows(source.simulate(len(rows.values), rng, design))

    def log_likelihoods(self, which: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.read(self.table.values[which])
        whole, common = (
            each.thinned(draws // _DEARER).left_out(rows, which).reshape(-1, len(which))
            for each in (self.whole, self.common)
        )
        return whole, common
