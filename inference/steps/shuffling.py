"""A random order for the slots of a ready-made model, in each draw that `pm.sample` stores.

A slot's number means nothing, and each chain settles on a numbering of its own. PyMC compares the
chains slot by slot, and so reports every run as not converged. Where the posterior is the same in
any order, rotating the slots by a random number of places is an exact move, after which all slots
have one distribution in all chains. Only what is stored is rotated: the chain keeps its own
order.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
from scipy.linalg import hankel

from ..draws import Arrays

_SLOT_DIMS = "component", "slot"
_LARGE = 10_000  # entries


class Shuffle(NamedTuple):
    """Each rotation of the slots, and their axis in the value of each role that has one."""

    orders: np.ndarray
    axes: dict[str, int]

    @classmethod
    def of(cls, model: pm.Model, variables: Mapping[str, Any]) -> Self | None:
        """None unless a builder made the model, and one step has all of it.

        A user's own model may tell its slots apart. So does an infinite prior on the weights,
        whose last slot in use stands for all the rest.
        """
        built = all(hasattr(rv.tag, "table") for rv in model.observed_RVs)
        priors = [getattr(rv.owner.op, "prior", None) for rv in model.free_RVs]
        ordered = any(prior and prior.infinite for prior in priors)
        whole = set(model.free_RVs) <= set(variables.values())
        for dim in _SLOT_DIMS if built and whole and not ordered else ():
            dims = {role: model.named_vars_to_dims.get(x.name, ()) for role, x in variables.items()}
            if axes := {role: each.index(dim) for role, each in dims.items() if dim in each}:
                return cls(
                    hankel(slots := np.arange(len(model.coords[dim])), np.roll(slots, 1)), axes
                )
        return None

    def apply(self, rng: np.random.Generator, values: Arrays, statistics: Arrays) -> None:
        """Reorder a draw's values, and its statistics that have an entry for each slot."""
        order = self.orders[int(rng.random() * len(self.orders))]
        for role, axis in self.axes.items():
            each = values[role]
            if axis and each.size > _LARGE:  # where two copies are quicker than a gather
                values[role] = np.roll(each, -order[0], axis)
            else:
                values[role] = each.take(order, axis)
        for name, each in statistics.items():
            if isinstance(each, np.ndarray):
                statistics[name] = each.take(order)
