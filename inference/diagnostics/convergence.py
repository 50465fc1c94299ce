"""Whether chains have converged, judged from plain arrays of draws."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..draws import FEWEST_DRAWS
from . import mixing

FEWEST_EFFECTIVE_DRAWS = 40
R_HAT_OF_ONE = 1.05
R_HAT_OF_MANY = 1.1  # the worst of many is larger by chance alone
COUNT_DISTANCE = 0.25
DISAGREEMENT = 0.1
_CHECKED = 4  # of a quantity's entries, once for location and once for spread
_BLOCK = 1000  # entries at a time, of the many that a wide table has

_RUN_LONGER = "sample again with more `tune` and `draws`"


class Convergence(NamedTuple):
    """The verdict on a set of chains.

    Attributes
    ----------
    converged : bool
        Whether no fault was found.
    message : str
        One sentence: what is wrong and what to do, or that nothing is.
    r_hat, ess : dict
        Each quantity's worst rank-normalised R-hat and bulk effective sample size. Quantities
        that are constant have none.
    """

    converged: bool
    message: str
    r_hat: dict[str, float]
    ess: dict[str, float]


def check_convergence(draws: Mapping[str, ArrayLike], disagreement: float = 0.0) -> Convergence:
    """Judge chains from any sampler, and say in one sentence what is wrong, if anything is.

    Pass quantities that labels cannot affect, and parameters that have been aligned. A quantity
    that has one value in every draw is a constant, and no fault; a real-valued one that is still
    in only some chains, or still at different values, is stuck. Integer arrays are counts, such
    as the number of clusters: R-hat overreacts to their rare excursions, so a count is faulted
    only if the chains also give its values clearly different probabilities.

    Parameters
    ----------
    draws : mapping of name to array (chain, draw, ...)
        The names appear in the message.
    disagreement : float
        How much the chains' partitions differ, from `chain_disagreement`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(4, 500))
    >>> check_convergence({"mean": x, "number": np.full((4, 500), 3)}).converged
    True
    >>> check_convergence({"mean": x + [[0], [0], [0], [3]]}).message[:33]
    'The chains disagree about mean (R'
    """
    arrays = {name: np.asarray(values) for name, values in draws.items()}
    if not arrays or any(values.ndim < 2 for values in arrays.values()):
        raise ValueError("Pass at least one quantity, each with shape (chain, draw, ...).")
    r_hat: dict[str, float] = {}
    ess: dict[str, float] = {}
    length = min(values.shape[1] for values in arrays.values())
    if length < FEWEST_DRAWS:
        message = f"{length} draws a chain are too few to judge: ask for {FEWEST_DRAWS} or more."
        return Convergence(False, message, r_hat, ess)

    faults = []  # the lowest rank is the one to report
    for name, values in arrays.items():
        series = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
        if not np.isfinite(series).all():
            faults.append((0, f"Some draws of {name} are not finite: check the model's priors."))
            continue
        varies = np.ptp(series, axis=(0, 1)) > 0
        if not varies.any():
            continue
        series = series if varies.all() else series[:, :, varies]
        worst = _most_suspect(series)
        r_hat[name] = float(mixing.r_hat(worst).max())
        ess[name] = float(mixing.effective_draws(worst).min())
        faults += _faults(name, series, r_hat[name], ess[name])
    if disagreement > DISAGREEMENT:
        faults.append((2, f"The chains group the rows differently: {_RUN_LONGER}."))
    if not faults and not r_hat:
        faults.append((1, "No quantity ever changed, so the sampler is stuck: check its start."))
    if faults:
        return Convergence(False, min(faults, key=lambda fault: fault[0])[1], r_hat, ess)
    return Convergence(True, "No sign of trouble in the chains.", r_hat, ess)


def _most_suspect(series: np.ndarray) -> np.ndarray:
    """The few entries (entry, chain, draw) that are worth the cost of ranking their draws."""
    entries = np.moveaxis(series, -1, 0)
    if len(series) == 1:
        entries = mixing.halves(entries)
    if len(entries) > 2 * _CHECKED:
        scores = np.hstack(
            [_scores(entries[at : at + _BLOCK]) for at in range(0, len(entries), _BLOCK)]
        )
        entries = entries[np.unique(np.argsort(-scores)[:, :_CHECKED])]
    return entries.astype(float)


def _scores(entries: np.ndarray) -> np.ndarray:
    """Two rows: how much the chains differ in each entry's location, and in its spread."""
    centered = entries - entries.mean(axis=(1, 2), keepdims=True)
    return np.array([_share_between(mixing.halves(x)) for x in (centered, np.abs(centered))])


def _share_between(entries: np.ndarray) -> np.ndarray:
    """The share of each entry's variance that lies between chains. It orders them as R-hat does."""
    return entries.mean(axis=2).var(axis=1) / np.maximum(entries.var(axis=(1, 2)), 1e-300)


def _faults(name: str, series: np.ndarray, r_hat: float, ess: float) -> Iterator[tuple[int, str]]:
    if series.dtype.kind in "biu":
        if _count_distance(series) <= COUNT_DISTANCE:
            return
    elif (still := np.ptp(series, axis=1) == 0).any():
        chain = still.any(axis=1).argmax()
        yield (
            1,
            f"Chain {chain} is stuck, with {name} never changing: sample again with more `tune`.",
        )
    if r_hat > (R_HAT_OF_ONE if series.shape[2] == 1 else R_HAT_OF_MANY):
        who = "The chains" if len(series) > 1 else "The two halves of the chain"
        size = f"R-hat {r_hat:.2f}" if r_hat < 10 else "R-hat over 10"
        yield 3, f"{who} disagree about {name} ({size}): {_RUN_LONGER}."
    if ess < FEWEST_EFFECTIVE_DRAWS:
        yield 4, f"There are only {ess:.0f} effective draws of {name}: ask for more `draws`."


def _count_distance(series: np.ndarray) -> float:
    """The largest total variation distance of half a chain from all the draws together."""
    distance = 0.0
    for entry in mixing.halves(np.moveaxis(series, -1, 0)):
        values, codes = np.unique(entry, return_inverse=True)
        shares = np.array([np.bincount(half, minlength=len(values)) for half in codes])
        shares = shares / entry.shape[1]
        distance = max(distance, np.abs(shares - shares.mean(axis=0)).sum(axis=1).max() / 2)
    return distance
