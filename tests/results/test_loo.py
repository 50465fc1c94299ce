import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from thali.inference.diagnostics import loo


def test_unsmoothed_rows_match_the_exact_answer_and_influential_ones_are_flagged(monkeypatch):
    """A normal mean under a flat prior, where leaving a row out has a closed form."""
    monkeypatch.setattr(loo, "_ALWAYS_SMOOTHED", 100)
    rng, n = np.random.default_rng(0), 1000
    x = np.r_[rng.normal(size=n - 1), 150]
    each = stats.norm.logpdf(x, rng.normal(x.mean(), n**-0.5, (4, 250, 1)))
    with pytest.warns(UserWarning, match="1 of 1000 rows"):
        result = loo.leave_one_out(np.split(each, 10, axis=2))
    exact = stats.norm.logpdf(x, (x.sum() - x) / (n - 1), np.sqrt(n / (n - 1)))
    errors = each.std(axis=(0, 1)) / np.sqrt(1000)
    assert (np.abs(result.elpd_i - exact) < 4 * errors)[:-1].all()
    assert np.isfinite(result.pareto_k[:100]).all()
    assert np.isnan(result.pareto_k[100:]).mean() > 0.9
    assert "Pareto k" in str(result)
    usual = loo.leave_one_out(np.split(each[..., :-1], 9, axis=2))
    assert_allclose(az.compare({"a": usual, "b": usual}, round_to="none")["elpd"], usual.elpd)
