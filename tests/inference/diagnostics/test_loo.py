import arviz as az
import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats

from thali.inference.diagnostics import loo


def test_unsmoothed_rows_match_the_exact_answer_and_influential_ones_are_flagged():
    """A normal mean under a flat prior, where leaving a row out has a closed form."""
    rng, n = np.random.default_rng(0), 5000
    x = np.r_[rng.normal(size=n - 1), 400]
    each = stats.norm.logpdf(x, rng.normal(x.mean(), n**-0.5, (4, 250, 1)))
    with pytest.warns(UserWarning, match="1 of 5000 rows"):
        result = loo.leave_one_out(np.split(each, 10, axis=2), n)
    exact = stats.norm.logpdf(x, (x.sum() - x) / (n - 1), np.sqrt(n / (n - 1)))
    errors = each.std(axis=(0, 1)) / np.sqrt(1000)
    assert (np.abs(result.elpd_i - exact) < 4 * errors)[:-1].all()
    assert np.isnan(result.pareto_k).mean() > 0.9
    assert "Pareto k" in str(result)


def test_a_short_table_gets_what_arviz_gives():
    rng = np.random.default_rng(0)
    each = stats.norm.logpdf(rng.normal(size=30), rng.normal(0, 0.2, (4, 250, 1)))
    usual = loo.leave_one_out(np.split(each, 3, axis=2), 30)
    elpd, pareto_k, p = array_stats.loo(np.moveaxis(each, 2, 0))
    assert_allclose([usual.elpd_i, usual.pareto_k], [elpd, pareto_k], atol=1e-5)
    assert_allclose(usual.p, p.sum())
    assert_allclose(az.compare({"a": usual, "b": usual}, round_to="none")["elpd"], usual.elpd)
