"""The changes to Z that the warm-up search tries. Each returns a new Z, or None."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...chain import checkpoint


@dataclass(frozen=True)
class View:
    """A mode as the proposals see it: Z, and the loadings and residuals in units of the noise."""

    z: np.ndarray
    loadings: np.ndarray
    left: np.ndarray
    offset: bool
    room: int  # for more features

    @cached_property
    def likeness(self) -> np.ndarray:
        """How alike two features are, in their rows or loadings. Recodings are alike in both."""
        total = np.zeros((len(self.loadings),) * 2)
        for vectors in ((self.z - self.z.mean(axis=0)).T, self.loadings):
            lengths = np.linalg.norm(vectors, axis=1) + 1e-9
            total += (vectors @ vectors.T / np.outer(lengths, lengths)) ** 2
        np.fill_diagonal(total, 0)
        return total

    def group(self, size: int | np.integer, rng: np.random.Generator) -> list[int]:
        """Features that are alike, chosen at random."""
        chosen: list[int] = []
        while len(chosen) < min(int(size), len(self.loadings)):
            links = self.likeness[chosen].sum(axis=0) ** 2 if chosen else self.likeness.max(axis=0)
            chosen.append(_choose(links, rng, chosen))
        return chosen


def _choose(weights: np.ndarray, rng: np.random.Generator, but: list[int] | None = None) -> int:
    weights = weights + 1e-9
    weights[but or []] = 0
    return int(np.searchsorted(np.cumsum(weights), rng.random() * weights.sum(), side="right"))


def followers(left: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The rows that are nearer to a new feature than to zero, refined from a first guess at it."""
    held = left @ direction > 0.25 * direction @ direction
    for _ in range(3):
        if not held.any():
            break
        direction = held @ left / held.sum()
        held = left @ direction > 0.5 * direction @ direction
    return held


def _divide(left: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cut rows in two, along a direction near their leading one."""
    left = left - left.mean(axis=0)
    along = rng.standard_normal(len(left))
    for _ in range(rng.integers(2, 10)):
        along = left @ (along @ left)
        along /= np.linalg.norm(along) + 1e-300
    return minority(along)


def minority(along: np.ndarray) -> np.ndarray:
    """The smaller part, when centred values are cut where that leaves the least variance."""
    order = np.argsort(along)
    sizes = np.arange(1, len(along))
    cut = np.argmax(np.cumsum(along[order])[:-1] ** 2 / (sizes * sizes[::-1])) + 1
    held = np.zeros(len(along), bool)
    held[order[:cut] if 2 * cut < len(along) else order[cut:]] = True
    return held


def birth(view: View, rng: np.random.Generator) -> np.ndarray:
    """A new feature: along the residuals' leading direction, or like one badly fitted row."""
    left = view.left
    if len(left) > 1 and rng.random() < 0.6:
        new = _divide(left, rng)
        if not view.offset and rng.random() < 0.5:
            new = ~new
    else:
        errors = np.vecdot(left, left)
        new = followers(left, left[_choose((errors / (errors.max() + 1e-300)) ** 4, rng)])
    return np.c_[view.z, new]


def death(view: View, rng: np.random.Generator) -> np.ndarray:
    """Delete a feature: one that explains little, or one that is like another."""
    effect = view.z.sum(axis=0) * np.vecdot(view.loadings, view.loadings)
    j = _choose(1 / (1 + effect), rng) if rng.random() < 0.5 else view.group(1, rng)[0]
    return np.delete(view.z, j, axis=1)


def split(view: View, rng: np.random.Generator) -> np.ndarray | None:
    """Divide a feature's rows between two features."""
    z, j = view.z.copy(), rng.integers(view.z.shape[1])
    if view.offset and rng.random() < 0.25:
        z[:, j] = ~z[:, j]
    rows = np.flatnonzero(z[:, j])
    if len(rows) < 2:
        return None
    new = np.zeros(len(z), bool)
    new[rows] = _divide(view.left[rows], rng)
    z[:, j] &= ~new
    return np.c_[z, new]


def combine(view: View, rng: np.random.Generator) -> np.ndarray | None:
    """Replace a column by its exclusive-or with a like one, or merge the two."""
    if view.z.shape[1] < 2:
        return None
    z, (j, k) = view.z.copy(), view.group(2, rng)
    if rng.random() < 0.6:
        z[:, j] ^= z[:, k]
        return z
    z[:, j] |= z[:, k]
    return np.delete(z, k, axis=1)


def turn(view: View, rng: np.random.Generator) -> np.ndarray:
    """Complement a column. With no offset, a feature that all rows hold may stand in for one."""
    z, j = view.z.copy(), _choose(view.z.mean(axis=0) ** 2, rng)
    z[:, j] = ~z[:, j]
    return z if view.offset or rng.random() < 0.5 else np.c_[z, np.ones(len(z), bool)]


def recode(view: View, rng: np.random.Generator) -> np.ndarray:
    """Rebuild a group of like features from the means of their commonest row patterns.

    The patterns are taken in turn, from the commonest or from the nearest to the origin. One
    whose mean is not near a sum of the new features so far becomes a new feature itself.
    """
    group = view.group(rng.integers(2, 9), rng)
    codes = view.z[:, group] @ (1 << np.arange(len(group)))
    patterns, which, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    means = (patterns[:, None] >> np.arange(len(group)) & 1) @ view.loadings[group]
    common = np.argsort(-sizes * rng.uniform(0.8, 1.2, len(sizes)), kind="stable")[:40]
    common = common[: np.searchsorted(np.cumsum(sizes[common]), 0.98 * len(codes)) + 1]
    if view.offset:
        means = means - means[common[0]]
    lengths = np.vecdot(means, means)
    if rng.random() < 0.5:
        common = common[np.argsort(lengths[common], kind="stable")]
    sums, size = np.zeros((1, means.shape[1])), 0
    for pattern in common:
        distance = np.sum((sums - means[pattern]) ** 2, axis=1).min()
        if size <= len(group) and distance > 0.2 * lengths[pattern]:
            sums, size = np.r_[sums, sums + means[pattern]], size + 1
    nearest = np.argmin(np.vecdot(sums, sums) - 2 * means @ sums.T, axis=1)
    new = (nearest[which, None] >> np.arange(size) & 1) == 1
    return np.c_[np.delete(view.z, group, axis=1), new]


def unmix(view: View, rng: np.random.Generator) -> np.ndarray | None:
    """`unmix_group`, of all the features or of some that are alike."""
    if rng.random() < 0.5:
        return unmix_all(view, rng)
    return unmix_group(view, view.group(rng.integers(2, 20), rng), rng)


def unmix_all(view: View, rng: np.random.Generator) -> np.ndarray | None:
    return unmix_group(view, list(range(view.z.shape[1])), rng)


def unmix_group(view: View, group: list[int], rng: np.random.Generator) -> np.ndarray | None:
    """Replace many features at once by the independent components of what they explain.

    Births take one direction at a time, and where features are many and strong, each is a blend
    that later ones only patch. Binary sources are far from normal, which tells them apart.
    """
    rows, columns = view.left.shape
    part = view.left + view.z[:, group] @ view.loadings[group]
    part -= part.mean(axis=0)
    left, lengths, _ = np.linalg.svd(part, full_matrices=False)
    rank = min(np.sum(lengths > 1.1 * (rows**0.5 + columns**0.5)), 2 * len(group) + 5)
    rank = min(rank, view.room + len(group))
    if rank < 2:
        return None
    sources = independent(left[:, :rank] * rows**0.5, rng)
    return np.column_stack([np.delete(view.z, group, axis=1), *map(minority, sources.T)])


def independent(white: np.ndarray, rng: np.random.Generator, steps: int = 0) -> np.ndarray:
    """Rotate uncorrelated columns to be as far from normal as can be, by Hyvärinen's FastICA.

    The distance is his approximation of negentropy by the means of s·exp(−s²/2) and exp(−s²/2).
    Cumulants would single out rows, unless there were dozens for each column.
    """
    rotation = np.zeros((white.shape[1],) * 2)
    step = white.T @ rng.standard_normal(white.shape)
    for _ in range(steps or rng.choice([25, 25, 25, 150])):
        checkpoint()
        u, _, vt = np.linalg.svd(step)
        rotation, before = u @ vt, rotation
        s = white @ rotation
        if np.abs(np.vecdot(rotation.T, before.T)).min() > 0.999:
            break
        bell = np.exp(-0.5 * s * s)
        slope, curve = s * bell, (1 - s * s) * bell
        odd = 36 / (8 * 3**0.5 - 9) * slope.mean(axis=0)
        even = 24 / (16 * 3**0.5 - 27) * (bell.mean(axis=0) - 0.5**0.5)
        bend = odd * np.mean(s * curve + 2 * slope, axis=0) + even * curve.mean(axis=0)
        step = white.T @ (odd * curve - even * slope + bend * s)
    return s


ALL = (birth, birth, death, death, split, combine, combine, turn, recode, recode, recode)
