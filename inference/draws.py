"""Posterior draws as named arrays, from the chain to the saved file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..models.families.shared import Shared

FEWEST_DRAWS = 50  # of a chain, for anything to be judged of it

type Arrays = dict[str, np.ndarray]
# What a chain keeps of one draw: its `parts` and its `whole`, as `Draws` names them.
type Draw = tuple[Mapping[str, np.ndarray], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Draws:
    """Unaligned draws, each with its own number of parts: components, or features.

    Attributes
    ----------
    sizes : array (chain, draw)
        The number of parts of each draw.
    parts : dict of arrays (part, ...)
        What each part has, draw after draw: draw d of chain c, with s = c x draws + d, owns
        `starts[s]:starts[s + 1]`. A family's `shared` parameters are `Shared`, and not arrays.
    whole : dict of arrays (chain, draw, ...)
        What each draw has once.
    """

    sizes: np.ndarray
    parts: Arrays
    whole: Arrays

    @classmethod
    def gather(cls, chains: Sequence[Sequence[Draw]]) -> Self:
        """Join chains of one length. A name that some draw lacks is left out."""
        parts, wholes = zip(*(draw for chain in chains for draw in chain), strict=True)
        shape, first = (len(chains), len(chains[0])), next(iter(parts[0]))
        return cls(
            np.reshape([len(each[first]) for each in parts], shape),
            {name: _join([each[name] for each in parts]) for name in _common(parts)},
            {
                name: np.reshape([each[name] for each in wholes], shape + np.shape(wholes[0][name]))
                for name in _common(wholes)
            },
        )

    @property
    def starts(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.sizes)]

    @property
    def owners(self) -> np.ndarray:
        """The draw, as s, that each part is in."""
        return np.repeat(np.arange(self.sizes.size), self.sizes.ravel())

    def spread(self, wanted: int) -> np.ndarray:
        """(chain, kept): about `wanted` draws, as s, evenly spaced in every chain."""
        chains, draws = self.sizes.shape
        each = min(draws, max(1, wanted // chains))
        return np.arange(chains)[:, None] * draws + spaced(draws, each)

    def members(self, chosen: np.ndarray) -> np.ndarray:
        """The parts of the draws `chosen`, one draw after another."""
        return runs(self.starts[chosen].ravel(), self.sizes.ravel()[chosen].ravel())

    def take(self, chosen: np.ndarray) -> Self:
        """Only the draws `chosen`, (chain, kept)."""
        if np.array_equal(chosen, np.arange(self.sizes.size).reshape(self.sizes.shape)):
            return self
        kept, place = self.members(chosen), np.unravel_index(chosen, self.sizes.shape)
        parts = {name: each[kept] for name, each in self.parts.items()}
        whole = {name: each[place] for name, each in self.whole.items()}
        return type(self)(self.sizes[place], parts, whole)

    def padded(self, name: str) -> np.ndarray:
        """(chain, draw, slot, ...): a part's values, and zeros after each draw's last."""
        values, used = self.parts[name], np.arange(max(1, self.sizes.max())) < self.sizes[..., None]
        result = np.zeros(used.shape + values.shape[1:], values.dtype)
        result[used] = values
        return result


def spaced(length: int, wanted: int) -> np.ndarray:
    """`wanted` evenly spaced places in a chain, the last of which is its end."""
    return np.arange(1, wanted + 1) * length // wanted - 1


def spacing(draws: int, wanted: float) -> int:
    """The widest that keeps `wanted` draws. As a power of two, it nests in a shorter chain's."""
    return 1 << max(0, int(draws / wanted).bit_length() - 1)


def spacing_of(chains: Sequence[Sequence[Any]], kept: Callable[[Any], bool]) -> int:
    """The least power of two at whose multiples every chain's draws were `kept`."""
    every, length = 1, max(map(len, chains))
    while every < length and not all(kept(each) for chain in chains for each in chain[::every]):
        every *= 2
    return every


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """The logarithm of the mean of exp(values) down each column. It overwrites `values`."""
    peak = values.max(axis=0)
    values -= peak
    return peak + np.log(np.exp(values, out=values).mean(axis=0))


def _common(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name in mappings[0] if all(name in each for each in mappings)]


def _join(pieces: list[Any]) -> Any:
    """A part's values, from those of each draw."""
    if not isinstance(pieces[0], Shared):
        return np.concatenate(pieces)
    owners = np.repeat(np.arange(len(pieces)), [len(each) for each in pieces])
    return Shared(np.concatenate([each.values for each in pieces]), owners)
