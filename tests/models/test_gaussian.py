import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from thali.models import gaussian

quick = settings(max_examples=40, deadline=None, derandomize=True)


@st.composite
def cases(draw):
    """A batch of Gaussians, points, and a choice of coordinates in any order."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    d, batch = draw(st.integers(1, 6)), draw(st.sampled_from([(), (3,), (2, 1)]))
    root = rng.normal(size=(*batch, d, d + 2))
    chosen = rng.permutation(d)[: draw(st.integers(0, d))]
    return rng.normal(size=(4, 2, 3, d)), rng.normal(size=(*batch, d)), root @ root.mT, chosen


def test_reference_values():
    assert_allclose(gaussian.quadratic_form([1, 2], [[10, 2], [2, 5]]), 0.80434783, atol=1e-8)
    assert_allclose(gaussian.logsumexp([-1000, -1001]), -999.686738312, atol=1e-9, rtol=0)
    assert_allclose(gaussian.solve_lower([[2, 0], [3, 4]], [6, 8]), [3, -0.25])


@quick
@given(cases())
def test_log_density_matches_scipy(case):
    x, mean, covariance, _ = case
    one = np.vectorize(stats.multivariate_normal.logpdf, signature="(d),(d),(d,d)->()")
    assert_allclose(gaussian.log_density(x, mean, covariance), one(x, mean, covariance))


@quick
@given(cases())
def test_joint_is_marginal_times_conditional(case):
    x, mean, covariance, chosen = case
    rest = np.setdiff1d(np.arange(x.shape[-1]), chosen)
    first = gaussian.log_density(x[..., chosen], *gaussian.marginal(mean, covariance, chosen))
    second = gaussian.log_density(
        x[..., rest], *gaussian.conditional(mean, covariance, chosen, x[..., chosen])
    )
    assert_allclose(first + second, gaussian.log_density(x, mean, covariance))


@quick
@given(cases())
def test_block_inverse_and_determinant(case):
    _, _, covariance, chosen = case
    inverse = np.linalg.inv(covariance)
    rest = np.setdiff1d(np.arange(covariance.shape[-1]), chosen)
    assert_allclose(gaussian.block_inverse(covariance, chosen), inverse, atol=1e-8)
    assert_allclose(
        gaussian.schur_complement(covariance, chosen),
        np.linalg.inv(inverse[..., rest[:, None], rest]),
    )
    total = sum(gaussian.block_log_determinant(covariance, chosen))
    assert_allclose(total, np.linalg.slogdet(covariance).logabsdet)
    assert_allclose(total, gaussian.log_determinant(covariance))


def test_mixture_density_integrates_to_one_and_survives_the_tails():
    mixture = [0.3, 0.7, 0.0], [[0.0], [3.0], [9.0]], [[[1.0]], [[0.25]], [[1.0]]]
    grid = np.linspace(-10, 10, 2001)
    density = np.exp(gaussian.mixture_log_density(grid[:, None], *mixture))
    assert_allclose(np.trapezoid(density, grid), 1)
    far = gaussian.mixture_log_density([-100.0], *mixture)
    assert_allclose(far, np.log(0.3) + stats.norm.logpdf(100))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2], [2, 1]], "not positive definite: its smallest eigenvalue is -1"),
        ([np.eye(2), np.ones((2, 2))], r"at \[1\] is not positive definite"),
        ([[1, 0], [0.5, 1]], "not symmetric"),
        ([[1, np.nan], [np.nan, 1]], "NaN"),
        ([1, 2], "shape"),
        (np.eye(3), "match the matrix"),
    ],
)
def test_bad_matrices_are_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        gaussian.quadratic_form([1, 2], matrix)
