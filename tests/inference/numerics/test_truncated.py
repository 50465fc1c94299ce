import numba
import numpy as np
import pytest
from scipy import special, stats

from thali.inference.diagnostics.exactness import FALSE_ALARM
from thali.inference.numerics.simd import WIDTH, splat, store
from thali.inference.numerics.truncated import draw_between, moments, quantile

INF = np.inf
INTERVALS = [
    *[(-INF, INF), (-0.3, 0.2), (-2.0, 1.7), (-0.01, INF), (0.0, INF), (0.5, 2.0), (1.0, 1.001)],
    *[(-INF, -3.0), (-9.0, -8.9), (30.0, 31.0), (-INF, 4.0)],
]


@numba.njit
def draws(lower, upper, size):
    return [draw_between(1_000_003 * key, lower, upper) for key in range(size)]


@numba.njit
def moments_of(lower, upper):
    result = np.empty((3, WIDTH))
    log_mass, mean, variance = moments(splat(lower), splat(upper))
    store(result, 0, log_mass)
    store(result, WIDTH, mean)
    store(result, 2 * WIDTH, variance)
    return result[:, 0]


@pytest.mark.parametrize("ends", INTERVALS)
def test_draws_have_the_truncated_law(ends):
    assert stats.kstest(draws(*ends, 10_000), stats.truncnorm(*ends).cdf).pvalue > FALSE_ALARM


@pytest.mark.parametrize(("ends", "expected"), [((1e200, INF), 1e200), ((np.nan, 1.0), np.nan)])
def test_a_draw_always_returns(ends, expected):
    np.testing.assert_equal(draws(*ends, 1), [expected])


@pytest.mark.parametrize("ends", INTERVALS)
def test_moments_are_scipys(ends):
    law, inside = stats.truncnorm(*ends), np.clip(0.0, *ends)
    expected = stats.norm.logpdf(inside) - law.logpdf(inside), law.mean(), law.var()
    np.testing.assert_allclose(moments_of(*ends), expected, rtol=1e-8, atol=1e-7)


def test_moments_hold_in_a_far_tail():
    expected = special.log_ndtr(-1e6), -1e6, 0.0
    np.testing.assert_allclose(moments_of(-INF, -1e6), expected, rtol=1e-9, atol=0.5)


@numba.njit
def quantile_of(lower, upper, share):
    result = np.empty((2, WIDTH))
    point, mass = quantile(splat(lower), splat(upper), splat(share))
    store(result, 0, point)
    store(result, WIDTH, mass)
    return result[:, 0]


@pytest.mark.parametrize("ends", [each for each in INTERVALS if each[0] < 10])
def test_quantiles_are_those_of_the_truncated_law(ends):
    law, leans_right = stats.truncnorm(*ends), not sum(ends) < 0
    for share in (1e-4, 0.3, 0.5, 0.999):
        point, mass = quantile_of(*ends, share)
        assert point == pytest.approx(law.isf(share) if leans_right else law.ppf(share), abs=1e-8)
    assert mass == pytest.approx(stats.norm.pdf(point) / law.pdf(point), rel=1e-8)
