from functools import partial

import numpy as np
import pytest
from harness import assert_frequencies, assert_invariant, assert_means, assert_same_means


def autoregression(rng, mean):
    chain = np.zeros(20_000)
    for i, noise in enumerate(rng.normal(size=len(chain))):
        chain[i] = 0.9 * chain[i - 1] + noise
    return chain + mean


def means(rng, fault):
    assert_means(autoregression(rng, 5 * fault), [0.0])


def same_means(rng, fault):
    assert_same_means(autoregression(rng, 8 * fault), autoregression(rng, 0.0))


def frequencies(rng, fault):
    states = rng.choice(3, 20_000, p=[0.5 + fault / 4, 0.3 - fault / 4, 0.2]).tolist()
    assert_frequencies(states, {0: 0.5, 1: 0.3, 2: 0.2})


def invariance(rng, fault):
    def joint():
        mean = rng.normal()
        return mean, rng.normal(mean)

    def gibbs(state):
        return rng.normal(state[1] / 2, np.sqrt(0.5 + fault)), state[1]

    assert_invariant(joint, gibbs, lambda state: [state[0], state[0] ** 2], 20_000)


@pytest.mark.parametrize("check", [means, same_means, frequencies, invariance])
def test_a_check_passes_the_right_target_and_fails_a_wrong_one(check):
    run = partial(check, np.random.default_rng(0))
    run(fault=0.0)
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        run(fault=0.1)
