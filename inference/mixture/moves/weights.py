"""Draw the weights, and the parameters of their prior, given the clusters."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....models.mixture.partitions import PartitionLaw
from ....models.mixture.weights import WeightPrior
from ....models.spec import Gamma
from ...numerics.jit import lean_kernel
from ...numerics.streams import Stream, draw_log_gamma
from ...numerics.triangular import Array
from ..state import Product


@dataclass
class WeightModel:
    """A prior on the weights, at the current values of its parameters.

    `learned` maps the position of each parameter that is ours to draw to its prior.
    """

    prior: type[WeightPrior]
    rows: float
    slots: int
    parameters: list[Any]
    learned: dict[int, Gamma] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.law: PartitionLaw = self.prior.law(self.rows, self.slots, *self.parameters)

    def learn(self, rng: np.random.Generator, sizes: np.ndarray) -> None:
        """A random walk on each learned parameter's logarithm, with the weights integrated out."""
        for position, prior in self.learned.items():
            step = rng.standard_normal() * 2.4 / math.sqrt(prior.shape + len(sizes))
            proposal = list(self.parameters)
            proposal[position] = proposal[position] * math.exp(step)
            law = self.prior.law(self.rows, self.slots, *proposal)
            log_ratio = law.log_ratio(self.law, sizes)
            log_ratio += prior.log_density(proposal[position])
            log_ratio -= prior.log_density(self.parameters[position])
            if -rng.standard_exponential() < log_ratio:
                self.parameters, self.law = proposal, law


@lean_kernel
def draw_weights(
    product: Product, stream: Stream, slots: int, discount: float, empty: Array, least: float
) -> None:
    """Draw the weights of the first slots, append those of `empty`, and normalise.

    A cluster whose unnormalised weight is below `least` is frozen. Its rivals of that size are not
    represented, so the sweep is a Gibbs update of the rows in all larger components, among those.
    """
    log_weights, counts = product.membership.log_weights, product.membership.counts
    size, peak, total = slots + len(empty), -np.inf, 0.0
    for k in range(size):
        if k < slots:
            log_weights[k] = draw_log_gamma(stream.rng, counts[k] - discount)
        else:
            log_weights[k] = empty[k - slots]
        product.membership.frozen[k] = math.exp(log_weights[k]) < least
        peak = max(peak, log_weights[k])
    for k in range(size):
        total += math.exp(log_weights[k] - peak)
    for k in range(size):
        log_weights[k] -= peak + math.log(total)
