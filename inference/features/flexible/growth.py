"""For the search: what the residuals of a flexible draw still hold, that the chain would be slow
to find. All is in units of the noise, and `profile` is the loadings' prior scale in each column."""

import math

import numpy as np

from ...chain import checkpoint

_STEPS = 25
_RATIOS = 12  # that are tried for a feature of one row, each twice the last


def next_factor(
    left: np.ndarray, profile: np.ndarray, least: float, rng: np.random.Generator
) -> tuple[float, np.ndarray, np.ndarray, float]:
    """One more factor of the weighted residuals, by variational Bayes.

    Returns a lower bound on its log evidence, and its scores, loadings and ratio.
    """
    rows, columns = left.shape
    shrunk = left * np.sqrt(1 / (1 + 1 / (rows * (least * profile) ** 2)))
    scores = rng.standard_normal(rows)
    for _ in range(_STEPS):
        scores = shrunk @ (scores @ shrunk)
        scores *= math.sqrt(rows / (scores @ scores + 1e-300))
    checkpoint()
    variance, ratio = 0.0, max(np.std(scores @ left / profile) / rows, least)
    before = noise = np.maximum(np.mean(left**2, axis=0), 1e-12)
    for _ in range(_STEPS):
        prior, length, pulls = (ratio * profile) ** 2, scores @ scores + rows * variance, scores @ left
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


def single_gains(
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
