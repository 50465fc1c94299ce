import numba
import numpy as np
import pytest
from scipy import stats

from thali.inference.diagnostics.exactness import FALSE_ALARM
from thali.inference.numerics.streams import draw_gamma_above, normal_at


@numba.njit
def gammas(rng, shape, lower, size):
    return [draw_gamma_above(rng, shape, lower) for _ in range(size)]


@pytest.mark.parametrize(
    ("shape", "lower"),
    [(0.01, 0.005), (0.01, 0.02), (0.5, 4.0), (3.0, 0.0), (3.0, 3.1), (3.0, 80.0), (1e4, 1e4 + 1)],
)
def test_a_gamma_above_a_bound_has_the_truncated_law(shape, lower):
    drawn, law = gammas(np.random.default_rng(0), shape, lower, 4000), stats.gamma(shape)
    assert stats.kstest(law.sf(drawn) / law.sf(lower), "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("shape", "lower", "expected"),
    [
        (2.0, np.nan, np.nan),
        (np.nan, 2.0, np.nan),
        (2.0, np.inf, np.inf),
        (np.inf, 2.0, np.inf),
        (2.0, 1e300, 1e300),
        (1e300, 1e300, 1e300),
        (0.0, 0.0, 0.0),
    ],
)
def test_a_gamma_above_a_bound_always_returns(shape, lower, expected):
    np.testing.assert_equal(gammas(np.random.default_rng(0), shape, lower, 1), [expected])


def test_normals_at_consecutive_keys_are_normal():
    drawn = numba.njit(lambda: [normal_at(key) for key in range(20_000)])()
    assert stats.kstest(drawn, "norm").pvalue > FALSE_ALARM
