"""The Student-t family: the Gaussian's kernels, on rows that each have a latent precision."""

import math
from typing import Any

import numpy as np

from .....models.families.gaussian.student_t import StudentT
from .....models.spec import Learned
from ....draws import Arrays
from ....numerics.streams import Stream
from ...state import Membership, row_weights
from ..base import Block, kernel_for
from .kernel import GaussianBlock, GaussianKernel, Recorded, checked

# The values that two steps of a random walk can reach: neither, the first, the second, both.
_REACHED = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


class StudentKernel(GaussianKernel[StudentT]):
    def has_latent(self, cells: np.ndarray) -> bool:
        return True

    def start(self, rows: Recorded, membership: Membership) -> Block[StudentT]:
        return StudentBlock(self, rows, membership, student=True)


kernel_for.register(StudentT, StudentKernel)


class StudentBlock(GaussianBlock[StudentT]):
    """After the gaps, it draws the tails with the precisions integrated out, and then those."""

    def condition(self, family: StudentT) -> None:
        super().condition(family)
        self.learns = isinstance(family.tails, Learned)
        if not self.learns:
            self.tally.components.tails[0] = checked("tails", family.tails)

    def _first_values(self) -> dict[str, Any]:
        return super()._first_values() | {"tails": self.learns and self.family.tails.first}

    def read(self, values: Arrays, used: np.ndarray) -> None:
        super().read(values, used)
        if self.learns:
            self.tally.components.tails[0] = checked("tails", values["tails"])

    def write(self, rng: np.random.Generator, size: int, slots: int) -> Arrays:
        return super().write(rng, size, slots) | {"tails": np.array(self.tally.components.tails[0])}

    def record(self, rng: np.random.Generator, size: int) -> tuple[Arrays, Arrays]:
        parts, scalars = super().record(rng, size)
        return parts | {"tails": self.tally.components.tails.repeat(size)}, scalars

    def ask(self, rng: np.random.Generator) -> Any:
        """Steps on the logarithm have lengths from about 1/√N to 1, so that none is tuned."""
        if not self.learns:
            return None
        steps = (
            2.0 * self.tally.clusters.counts.sum() ** (-0.4 * rng.random(2)) * rng.normal(size=2)
        )
        lower = self.family.tails.lower
        return lower + (self.tally.components.tails[0] - lower) * np.exp(_REACHED @ steps)

    def draw_latent(self, stream: Stream, size: int, question: Any) -> Any:
        """The rows' log-likelihood under each value of the tails."""
        super().draw_latent(stream, size, question)
        distances, d = self.tally.precisions, len(self.origin)
        weights = row_weights(self.tally.membership)
        return np.array(
            [
                weights.sum()
                * (math.lgamma((nu + d) / 2) - math.lgamma(nu / 2) - d / 2 * math.log(nu))
                - (nu + d) / 2 * np.log1p(distances / nu) @ weights
                for nu in (question if self.learns else ())
            ]
        )

    def decide(self, rng: np.random.Generator, question: Any, answer: Any) -> None:
        if self.learns:
            prior, here = self.family.tails, 0
            logs = answer + prior.log_density(question - prior.lower)
            for step in (1, 2):
                here += step * (-rng.standard_exponential() < logs[here + step] - logs[here])
            self.tally.components.tails[0] = question[here]

    def finish_latent(self, rng: np.random.Generator) -> None:
        nu, distances = self.tally.components.tails[0], self.tally.precisions
        drawn = rng.standard_gamma((nu + len(self.origin)) / 2, len(distances))
        np.divide(2 * drawn, nu + distances, out=distances)
        super().finish_latent(rng)
