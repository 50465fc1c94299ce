"""Whether chains agree on clusters and on the density, however they build them from components."""

from collections.abc import Sequence

import numpy as np

from .tree import best_matches

DOUBT = 0.3  # of a cluster's rows: what one chain may place otherwise than the rest
DENSITY_NATS = 0.02  # a cell: how far one chain's mean log-likelihood may be from the rest's
_NAMED = 20  # clusters in a sentence


def discord(labels: np.ndarray, draws: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """For each cluster, the share of its rows that the oddest chain places unlike all together.

    In each draw (chain, draw, point), a cluster of `labels` is the one that is most like it. Its
    rows' chances of being in that one are compared, less what so few draws leave to luck.
    """
    chains = _at_least_two(draws)
    chances = np.zeros((len(chains), count, len(labels)))
    for own, chain in zip(chances, chains, strict=True):
        for drawn in chain:
            own += drawn == best_matches(labels, drawn, count, weights)[0][:, None]
    chances /= chains.shape[1]
    mean = chances.mean(axis=0)
    luck = np.sqrt(mean * (1 - mean) / chains.shape[1])
    return np.max(np.maximum(np.abs(chances - mean) - luck, 0) @ weights / (mean @ weights), axis=0)


def density_gap(log_likelihoods: np.ndarray, cells: float) -> float:
    """The nats a cell by which the oddest chain's log-likelihood (chain, draw) is off the rest."""
    chains = _at_least_two(log_likelihoods)
    means = chains.mean(axis=1)
    return float(max(np.abs(means - means.mean()).max() - chains.std(axis=1).mean(), 0) / cells)


def doubt_message(doubtful: Sequence[int], safe: Sequence[int], level: int | None) -> str:
    """`level` is the nearest number of clusters on which the chains do agree, if there is one."""
    rest = f"{_listed(safe)} {'is' if len(safe) == 1 else 'are'} safe" if safe else "none is safe"
    if level is not None:
        advice = f"They agree on the {level} clusters of fit.cut({level})."
    else:
        advice = "They differ at nearby levels of the tree too, so use only the safe ones."
    return f"The chains disagree about {_listed(doubtful)}; {rest}. {advice}"


def _listed(clusters: Sequence[int]) -> str:
    names = [str(each) for each in clusters[:_NAMED]]
    names += [f"{len(clusters) - _NAMED} more"] * (len(clusters) > _NAMED)
    if len(names) == 1:
        return f"cluster {names[0]}"
    return f"clusters {', '.join(names[:-1])} and {names[-1]}"


def _at_least_two(chains: np.ndarray) -> np.ndarray:
    """A single chain is compared by halves."""
    half = chains.shape[1] // 2
    return (
        chains if len(chains) > 1 or not half else np.array([chains[0, :half], chains[0, -half:]])
    )
