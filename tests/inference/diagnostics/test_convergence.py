import numpy as np
import pytest
from scipy.signal import lfilter

from thali.inference.diagnostics.convergence import check_convergence


def chains(rng, *shape, correlation=0.8):
    """Four autocorrelated chains, each entry with about 440 effective draws."""
    noise = rng.normal(size=(4, 1100, *shape)) * np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)[:, 100:]


def test_good_chains_are_rarely_flagged_however_many_parameters():
    rng = np.random.default_rng(0)
    flagged = [
        not check_convergence(
            {
                "loglik": chains(rng),
                "means": chains(rng, 10, 20),
                "number": 3 + (chains(rng, correlation=0.97) > 2),
                "fixed": np.full((4, 1000), 0.5),
            }
        ).converged
        for _ in range(20)
    ]
    assert sum(flagged) <= 1


def test_one_bad_entry_among_many_is_found():
    rng = np.random.default_rng(1)
    shifted, narrow = chains(rng, 300), chains(rng, 300)
    shifted[2, :, 117] += 2
    narrow[2, :, 117] *= 0.1
    for means in (shifted, narrow):
        assert "The chains disagree about means" in check_convergence({"means": means}).message


def test_a_constant_is_told_from_a_stuck_chain():
    rng = np.random.default_rng(2)
    moving, number = chains(rng), np.full((4, 1000), 3)
    assert check_convergence({"x": moving, "number": number}).converged
    assert "stuck" in check_convergence({"x": np.ones((4, 1000)), "number": number}).message
    number[1] = 4
    assert "disagree about number" in check_convergence({"x": moving, "number": number}).message
    moving[2] = 0.1
    assert "Chain 2 is stuck" in check_convergence({"x": moving}).message


def test_other_faults_each_get_their_sentence():
    x = chains(np.random.default_rng(3))
    assert check_convergence({"x": x[:1]}).converged
    assert "two halves" in check_convergence({"x": x[:1] + np.linspace(0, 5, 1000)}).message
    assert "too few" in check_convergence({"x": x[:, :10]}).message
    assert "not finite" in check_convergence({"x": np.where(x > 3, np.nan, x)}).message
    assert "group the rows differently" in check_convergence({"x": x}, disagreement=0.5).message
    with pytest.raises(ValueError, match="chain, draw"):
        check_convergence({"x": x[0]})
