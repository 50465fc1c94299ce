import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from thali.inference.diagnostics.mixing import effective_draws, r_hat


@pytest.mark.parametrize("length", [20, 51, 400])
@pytest.mark.parametrize("correlation", [-0.7, 0.0, 0.6, 0.99])
def test_they_equal_arvizs(length, correlation):
    noise = np.random.default_rng(length).normal(size=(6, 4, length))
    series = lfilter([1], [1, -correlation], noise)
    series[1] = series[1].round()
    series[2, 0] += 3
    series[3, 0] *= 5
    np.testing.assert_allclose(r_hat(series), array_stats.rhat(series), rtol=1e-9)
    np.testing.assert_allclose(effective_draws(series), array_stats.ess(series), rtol=1e-9)


def test_a_constant_is_exact_and_chains_that_stand_apart_are_not():
    series = np.stack([np.ones((4, 50)), np.arange(4.0)[:, None] + np.zeros(50)])
    assert r_hat(series)[0] == 1
    assert r_hat(series)[1] > 1e6
    assert effective_draws(series)[0] == 200
    assert effective_draws(series)[1] < 10
