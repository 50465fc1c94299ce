"""A mixture's rows, checked and laid out once for all of its chains."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...models.memory import require_memory
from ...models.mixture.spec import MixtureSpec
from .families.base import Block, Kernel, kernel_for
from .state import Membership, new_membership

# A counted row costs as much as this many plain ones, which matters from this many rows.
_COST_OF_COUNTING, _MANY_ROWS = 6, 1000


class LaidOut:
    """Chains only read this.

    Attributes
    ----------
    values, copies : array
        The rows in their own order, and how often each occurs; None if once.
    masses : array
        Their survey weights, or None.
    total, mass : number
        The rows with their copies; and the sum of their masses, if they have any.
    order : array
        The row of `values` that each place of the tiles holds. The first family's gaps decide.
    rows : list
        Each family's tiles.
    sources : array
        The Spec's row in each place.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel[Any]],
        values: np.ndarray,
        copies: np.ndarray | None = None,
        masses: np.ndarray | None = None,
    ) -> None:
        self.kernels, self.values, self.copies, self.masses = kernels, values, copies, masses
        self.total = len(values) if copies is None else int(copies.sum())
        self.mass = self.total if masses is None else float(masses.sum())
        self.sources = self.order = kernels[0].order(kernels[0].cells(values)).astype(np.uint32)
        self.rows = [each.lay_out(each.cells(values), self.order) for each in kernels]

    @classmethod
    def of(cls, spec: MixtureSpec) -> Self:
        values = np.asarray(spec.values, float)
        counts = np.broadcast_to(spec.counts, len(values))
        if not len(values) or np.isinf(values).any():
            raise ValueError("A mixture needs at least one row, and finite or missing cells.")
        whole = spec.weighted or np.all(counts == np.round(counts))
        if np.any(counts < 0) or not whole or not counts.any():
            raise ValueError("counts must be whole numbers, none negative and not all zero.")
        kernels = [kernel_for(family, family.cells(values)) for family in spec.families]
        if np.all(counts == 1):
            return cls(kernels, values)
        if spec.weighted:
            kept = cls(kernels, values[counts > 0], masses=counts[counts > 0])
            kept.sources = np.flatnonzero(counts).astype(np.uint32)[kept.order]
            return kept
        copies = counts.astype(np.int64)
        few = len(values) >= _MANY_ROWS and copies.mean() < _COST_OF_COUNTING
        if not (few or any(each.has_latent(each.cells(values)) for each in kernels)):
            return cls(kernels, values, copies)
        require_memory(24 * int(copies.sum()) * values.shape[1], "Expanding the counted rows")
        sources = np.repeat(np.arange(len(values), dtype=np.uint32), copies)
        expanded = cls(kernels, values[sources])
        expanded.sources = sources[expanded.order]
        return expanded

    def sample(self, rng: np.random.Generator, size: int) -> "LaidOut":
        """Rows drawn without replacement from the expanded table."""
        if size == len(self.values) and self.copies is None:
            return self
        chosen = np.sort(rng.choice(self.total, size, replace=False))
        if self.copies is not None:
            chosen = self.copies.cumsum().searchsorted(chosen, "right")
        masses = None if self.masses is None else self.masses[chosen]
        return LaidOut(self.kernels, self.values[chosen], masses=masses)

    def roughly(self) -> "LaidOut":
        """The same rows under each kernel's `rough` one."""
        kernels = [each.rough() for each in self.kernels]
        if all(new is old for new, old in zip(kernels, self.kernels, strict=True)):
            return self
        return LaidOut(kernels, self.values, self.copies, self.masses)

    def start(self, slots: int) -> tuple[Membership, list[Block[Any]]]:
        """What a sampler of these rows needs, with room for `slots` components."""
        each_row = (None if x is None else x[self.order] for x in (self.copies, self.masses))
        membership = new_membership(len(self.order), slots, *each_row)
        pairs = zip(self.kernels, self.rows, strict=True)
        return membership, [kernel.start(rows, membership) for kernel, rows in pairs]
