"""R-hat and the bulk effective sample size (Vehtari, Gelman, Simpson, Carpenter & Bürkner 2021).

They equal ArviZ's, which takes longer to import than a small table takes to fit, and which loops
over quantities. Each function takes (quantity, chain, draw), and returns a number a quantity.
"""

import numpy as np
from scipy.special import ndtri


def r_hat(series: np.ndarray) -> np.ndarray:
    """The larger of that of the ranks, and that of the ranks of distances from the median."""
    split = halves(series)
    folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
    return np.fmax(*(_scale_reduction(_normal_scores(each)) for each in (split, folded)))


def effective_draws(series: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs while those are positive and fall (Geyer 1992)."""
    scores = _normal_scores(halves(series))
    _, chains, length = scores.shape
    means = scores.mean(axis=2, keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(scores - means, 2 * length)) ** 2, axis=1)
    covariances = np.fft.irfft(power)[:, :length] / length
    variance = covariances[:, :1] + means.var(axis=1, ddof=1)
    still = variance[:, 0] == 0
    variance[still] = 1.0
    correlations = 1 - (covariances[:, :1] * length / (length - 1) - covariances) / variance
    correlations[:, 0] = 1.0
    even = correlations[:, : length - 2 : 2]
    pairs = even + correlations[:, 1 : length - 1 : 2]
    summed = np.logical_and.accumulate(pairs > 0, axis=1)[:, :-1]
    end = np.arange(len(pairs)), summed.sum(axis=1)
    last = np.where(pairs[end] < 0, np.maximum(even[end], 0), even[end])
    time = 2 * np.sum(np.minimum.accumulate(pairs, axis=1)[:, :-1] * summed, axis=1) - 1 + last
    size = chains * length
    return size / np.where(still, 1.0, np.maximum(time, 1 / np.log10(size)))


def halves(series: np.ndarray) -> np.ndarray:
    """Each half of each chain as a chain."""
    half = series.shape[-1] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=-2)


def _scale_reduction(series: np.ndarray) -> np.ndarray:
    """One if nothing varies, and infinite if chains are still at different values."""
    between = series.mean(axis=2).var(axis=1, ddof=1)
    within = series.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = between / within + 1 - 1 / series.shape[2]
    return np.sqrt(np.where(np.isnan(squared), 1.0, squared))


def _normal_scores(series: np.ndarray) -> np.ndarray:
    """The normal quantile of each draw's rank in its quantity. Ties share their mean rank."""
    scores = np.empty(series.shape)
    for own, values in zip(scores, series, strict=True):
        _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
        ranks = ties.cumsum() - (ties - 1) / 2
        own[:] = ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[places]
    return scores
