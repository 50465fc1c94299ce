"""The statistical checks that every sampler move is held to.

Each check compares means, and allows for Monte Carlo error alone. `test_harness.py` shows that
they fail on a wrong target.
"""

import dataclasses

import numpy as np
import pytest
from arviz_stats.base import array_stats

from thali.inference.diagnostics.exactness import require_unchanged, require_within_error

# Chains that are kept short, to be quick, may be told to run longer.
SHORT_CHAINS = pytest.mark.filterwarnings("ignore:.*(more `tune`|more `draws`|too few to judge)")


def mean_and_error(chain):
    """Means of the columns of a chain, and their standard errors, autocorrelation included."""
    chain = np.asarray(chain, float).reshape(len(chain), -1)
    moving = chain.std(axis=0) > 0
    error = np.zeros(chain.shape[1])
    if moving.any():
        error[moving] = array_stats.mcse(chain.T[moving][:, None, :], method="mean")
    return chain.mean(axis=0), error


def assert_means(chain, expected, names=None):
    """The chain's statistics (draws x statistics) have the known means."""
    found, error = mean_and_error(chain)
    require_within_error(found, np.ravel(expected), error, names)


def assert_same_means(chain, other, names=None):
    """Two chains, or independent samples, agree on the mean of every statistic."""
    (found, error), (expected, other_error) = mean_and_error(chain), mean_and_error(other)
    require_within_error(found, expected, np.hypot(error, other_error), names)


def assert_frequencies(states, probabilities):
    """A chain of hashable states visits them as often as an enumeration says.

    States expected fewer than 200 times are pooled, as their counts are not normal.
    """
    assert set(states) <= set(probabilities), "The chain visited a state that was not enumerated"
    common = [state for state, p in probabilities.items() if p * len(states) >= 200]
    position = {state: index for index, state in enumerate(common)}
    visited = np.array([position.get(state, -1) for state in states])
    indicators = visited[:, None] == np.arange(len(common))
    assert_means(indicators, [probabilities[state] for state in common], common)


def assert_invariant(draw_joint, move, statistics, n, names=None):
    """A move leaves the joint distribution of parameters and data as it was (Geweke 2004).

    `draw_joint()` returns an exact draw of both, and `move(state)` applies the sampler to the
    parameters. Each of the `n` trials starts afresh, so the test needs no mixing, and suits a
    single move that cannot reach every state. Paired differences of `statistics(state)` must
    have mean zero.
    """
    differences = []
    for _ in range(n):
        state = draw_joint()
        before = np.array(statistics(state), float)
        differences.append(np.array(statistics(move(state)), float) - before)
    differences = np.array(differences)
    assert differences.any(), "The move never changed any statistic"
    require_unchanged(differences, names)


def assert_same_spec(one, other):
    """Two Specs agree in every field that counts in comparisons, to rounding error."""
    if dataclasses.is_dataclass(one):
        assert type(one) is type(other)
        names = [field.name for field in dataclasses.fields(one) if field.compare]
        one, other = (tuple(getattr(each, name) for name in names) for each in (one, other))
    if isinstance(one, tuple):
        for pair in zip(one, other, strict=True):
            assert_same_spec(*pair)
    elif one is None or isinstance(one, str | type):
        assert one == other
    else:
        np.testing.assert_allclose(one, other, rtol=1e-14)
        assert np.shape(one) == np.shape(other)
