import arviz as az
import numpy as np
import pytest
from handmade import MEANS, ROOTS, WEIGHTS, assemble, pack, sample_rows, wobble
from numpy.testing import assert_allclose, assert_array_equal

from thali.inference.diagnostics.alignment import align_mixture


def switched(rng, *arrays):
    order = np.argsort(rng.random(arrays[0].shape), axis=-1)
    index = np.ix_(*map(range, order.shape[:2]))
    return [x[index[0][..., None], index[1][..., None], order] for x in arrays]


def test_switched_labels_are_put_back_exactly():
    rng = np.random.default_rng(0)
    x, truth = sample_rows(rng, 300)
    x[rng.random(x.shape) < 0.05] = np.nan
    parts = zip(*(wobble(rng) for _ in range(200)), strict=True)
    weights, means, roots = (np.reshape(part, (4, 50, *part[0].shape)) for part in parts)
    mixed = switched(rng, weights, means, roots @ roots.mT)
    aligned = align_mixture(x, *mixed)
    assert_array_equal(aligned.weights, weights)
    assert_array_equal(aligned.means, means)
    assert_array_equal(aligned.apply(mixed[2]), roots @ roots.mT)
    assert (aligned.labels == truth).mean() > 0.98
    assert aligned.disagreement < 0.02


def test_components_that_the_estimate_joins_are_still_told_apart():
    """A narrow and a wide component share a mean, so that no row's label is sure."""
    rng = np.random.default_rng(1)
    x = rng.normal(0, rng.choice([1, 2], 500))
    weights, means = rng.dirichlet([200, 200], (2, 100)), rng.normal(0, 0.1, (2, 100, 2))
    variances = rng.lognormal(np.log([1, 4]), 0.1, (2, 100, 2))
    aligned = align_mixture(x, *switched(rng, weights, means, variances))
    assert aligned.labels.max() == 0
    assert len(set(np.sign(np.diff(aligned.covariances)).ravel())) == 1


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match=r"means \(chain, draw, K, 2\)"):
        align_mixture(np.eye(2), np.ones((1, 5, 1)), np.ones((1, 5, 1, 3)), np.ones((1, 5, 1)))


def split_first(weights, means, roots):
    """The same first two moments, with the first component in two halves."""
    shift = 0.6 * roots[0, :, 0]
    narrow = np.linalg.cholesky(roots[0] @ roots[0].T - np.outer(shift, shift))
    return (
        np.r_[weights[0] / 2, weights[0] / 2, weights[1:]],
        np.r_[[means[0] + shift, means[0] - shift], means[1:]],
        np.r_[[narrow, narrow], roots[1:]],
    )


def with_stray(weights, means, roots):
    """One more component, far from every row."""
    return np.r_[weights * 0.999, 0.001], np.r_[means, [[500, 500, 500]]], roots[[0, 1, 2, 0]]


def merge_last(weights, means, roots):
    share = weights[1:] / weights[1:].sum()
    mean, gap = share @ means[1:], means[1] - means[2]
    spread = np.tensordot(share, roots[1:] @ roots[1:].mT, 1) + share.prod() * np.outer(gap, gap)
    pair = np.array([roots[0], np.linalg.cholesky(spread)])
    return np.r_[weights[0], weights[1:].sum()], np.array([means[0], mean]), pair


@pytest.mark.filterwarnings("error")
def test_a_varying_number_of_components_is_pooled_and_shared():
    rng = np.random.default_rng(2)
    x, truth = sample_rows(rng, 2000)
    changes = [split_first, with_stray, merge_last, *[lambda *draw: draw] * 5]
    kinds = rng.integers(len(changes), size=400)
    fit = assemble(x, pack([changes[kind](*wobble(rng, 0.01)) for kind in kinds], rng, fixed=False))
    posterior = (
        fit.idata.posterior.to_dataset().stack(sample=["chain", "draw"]).transpose("sample", ...)
    )
    assert_array_equal(fit.labels, truth)
    assert_array_equal(posterior["n_clusters"], np.array([4, 3, 2, 3, 3, 3, 3, 3])[kinds])
    assert_allclose(posterior["weights"].sum("cluster"), 1)
    assert np.abs(posterior["weights"] - WEIGHTS).max() < 0.04
    whole = kinds != 2
    assert np.abs(posterior["means"][whole] - MEANS).max() < 0.07
    assert np.abs(posterior["covariances"][whole] - ROOTS @ ROOTS.mT).max() < 0.2
    assert_allclose(posterior["means"][~whole, 1], posterior["means"][~whole, 2])
    assert np.isfinite(az.summary(fit.idata, kind="stats").astype(float)).all(axis=None)
    assert fit.converged
    assert_allclose(fit.predict_proba().sum(axis=1), 1)
    assert fit.uncertainty[truth == 0].mean() < 0.01 < fit.uncertainty[truth == 2].mean()


def test_a_chain_in_another_mode_is_caught():
    rng = np.random.default_rng(3)
    mixtures = [wobble(rng) for _ in range(300)] + [merge_last(*wobble(rng)) for _ in range(100)]
    fit = assemble(sample_rows(rng, 300)[0], pack(mixtures, rng, fixed=False))
    assert not fit.converged
    assert "Not converged. The chains group the rows differently" in str(fit.summary())


def test_counts_weigh_the_clusters_and_uncounted_rows_are_still_labelled():
    rng = np.random.default_rng(4)
    x, truth = sample_rows(rng, 90)
    counts = np.array([1, 10**7, 300])[truth] * (np.arange(90) > 9)
    fit = assemble(x, pack([wobble(rng) for _ in range(40)], rng), counts)
    assert_array_equal(fit.labels, np.array([2, 0, 1])[truth])
    assert fit.summary().table["rows"].sum() == counts.sum()
    assert fit.credible_ball().radius < 0.01
