"""The last step of the search: what the residuals still hold, that the chain would be slow to find.

Residuals are in units of the noise, and `profile` is the loadings' prior scale in each column.
"""

import math

import numpy as np

from ...chain import checkpoint
from ...numerics.streams import Stream
from .mass import SCALE_COST
from .sampler import FlexibleSampler
from .search import settle

_ROUNDS, _AT_ONCE = 10, 6  # the most rounds, and additions in each
_SETTLING = 10  # draws after a round
_STEPS = 25
_RATIOS = 12  # that are tried for a feature of one row, each twice the last
_SINGLE_COST = 3  # times log N. The chain adds the doubtful ones itself


def grow(sampler: FlexibleSampler, rng: np.random.Generator, stream: Stream) -> None:
    """Add factors or else features of one row, in rounds, until none is called for."""
    state = sampler.state
    for _ in range(_ROUNDS):
        left = (state.x - sampler.scores.T @ sampler.loadings) / state.noise
        if not (_add_factors(sampler, left, rng) or _add_singles(sampler, left)):
            return
        settle(sampler, _SETTLING, rng, stream)


def _add_factors(sampler: FlexibleSampler, left: np.ndarray, rng: np.random.Generator) -> bool:
    noise, prior, root = sampler.state.noise, sampler.prior, np.sqrt(sampler.weights)
    left, profile, size = left * root[:, None], sampler.profile / noise, len(sampler.factor_ratios)
    for number in range(size, min(prior.slots, size + _AT_ONCE)):
        gain, scores, loadings, ratio = _next_factor(left, profile, prior.least_ratio, rng)
        if not gain > SCALE_COST + math.log(number + 1):
            break
        left -= np.outer(scores, loadings)
        sampler.factor_scores = np.vstack([sampler.factor_scores, scores / root])
        sampler.factor_loadings = np.vstack([sampler.factor_loadings, loadings * noise])
        ratio = min(1.01 * ratio, 0.99 * prior.factor_ratio.upper)
        sampler.factor_ratios = np.append(sampler.factor_ratios, ratio)
    return len(sampler.factor_ratios) > size


def _add_singles(sampler: FlexibleSampler, left: np.ndarray) -> bool:
    """They may take a quarter of the empty slots."""
    state, scales, places = sampler.state, sampler.scales, sampler.scales.of_slot
    empty, least = np.flatnonzero(state.counts[:-1] == 0), np.append(scales.lower, 1)[places[0]]
    gains, ratios = _single_gains(left, sampler.profile / state.noise, least, sampler.tails)
    best = np.argsort(-gains)[: min(len(empty) // 4, _AT_ONCE)]
    best = best[gains[best] > _SINGLE_COST * math.log(len(left) + 1)]
    for k, n in zip(empty, best, strict=False):
        state.z[n, k] = state.counts[k] = 1
        sampler.strengths[k], state.loadings[k] = state.z[:, k] * 1.0, left[n] * state.noise
        if places[k] >= 0 and np.sum(places == places[k]) == 1:
            scales.values[places[k]] = min(1.01 * ratios[n], 0.99 * scales.upper[places[k]])
    return len(best) > 0


def _next_factor(
    left: np.ndarray, profile: np.ndarray, least: float, rng: np.random.Generator
) -> tuple[float, np.ndarray, np.ndarray, float]:
    """One more factor of the weighted residuals, by variational Bayes.

    Returns a lower bound on its log evidence, and its scores, loadings and ratio.
    """
    rows = len(left)
    shrunk = left * np.sqrt(1 / (1 + 1 / (rows * (least * profile) ** 2)))
    scores = rng.standard_normal(rows)
    for _ in range(_STEPS):
        scores = shrunk @ (scores @ shrunk)
        scores *= math.sqrt(rows / (scores @ scores + 1e-300))
    checkpoint()
    variance, ratio = 0.0, max(np.std(scores @ left / profile) / rows, least)
    before = noise = np.maximum(np.mean(left**2, axis=0), 1e-12)
    for _ in range(_STEPS):
        prior, length, pulls = (
            (ratio * profile) ** 2,
            scores @ scores + rows * variance,
            scores @ left,
        )
        doubts = 1 / (length / noise + 1 / prior)
        loadings = doubts * pulls / noise
        squares = loadings**2 + doubts
        noise = np.maximum(before + (length * squares - 2 * loadings * pulls) / rows, before / 100)
        variance = 1 / (1 + np.sum(squares / noise))
        scores = variance * (left @ (loadings / noise))
        ratio = max(math.sqrt(np.mean(squares / profile**2)), least)
    cost = np.sum(squares / prior - np.log(doubts / prior) - 1)
    cost += rows * np.sum(before / noise - np.log(before / noise) - 1)
    gain = (scores @ scores / variance + rows * math.log(variance) - cost) / 2
    return gain - math.log(ratio / least), scores, loadings, ratio


def _single_gains(
    left: np.ndarray, profile: np.ndarray, least: float, tails: float
) -> tuple[np.ndarray, np.ndarray]:
    """What each row gains by a feature of its own, at its best weight; and that feature's ratio."""
    squares, half, gains = left**2, 0.5 / tails, []
    ratios = np.append(0, least * 2.0 ** np.arange(_RATIOS))
    for ratio in ratios:
        checkpoint()
        added, noise = (ratio * profile) ** 2, np.ones((len(left), 1))
        for _ in range(6):
            share = noise / (noise + added)
            total = np.sum(share**2 * squares, axis=1, keepdims=True) + 2 * half
            noise = total / (share.sum(axis=1, keepdims=True) + 2 * half)
        fit = np.sum(squares / (noise + added) + np.log(noise + added), axis=1) / 2
        gains.append(-fit - half * (np.log(noise) + 1 / noise)[:, 0])
    net = np.array(gains[1:]) - gains[0] - np.log(ratios[1:, None] / least)
    return net.max(axis=0), ratios[1 + net.argmax(axis=0)]
