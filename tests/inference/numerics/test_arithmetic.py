"""The kernels' fast paths against naive ones, at sizes that fill several lanes and blocks."""

import numpy as np
import pytest
from harness import assert_means
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import thali
from thali.inference.diagnostics.exactness import FALSE_ALARM
from thali.inference.draws import Draws
from thali.inference.features.moves.plan import CLIMB, HOLD
from thali.inference.mixture.predict import Densities
from thali.inference.numerics.streams import open_stream
from thali.models import gaussian
from thali.models.families.gaussian.covariance import Covariance
from thali.models.families.gaussian.family import Gaussian
from thali.models.families.gaussian.student_t import StudentT

PROPERTY = settings(max_examples=20, deadline=None, derandomize=True)


def hide(rng, x):
    """Whole blocks of complete rows and of one pattern, then a pattern a row, then an empty row."""
    gaps = rng.random(x.shape) < rng.random((len(x), 1))
    gaps[:40], gaps[40:140], gaps[-1] = False, gaps[40], True
    return np.where(gaps, np.nan, x)


def one_mixture(rng, columns, covariance, tails=np.inf):
    structure = Covariance(covariance)
    roots = np.tril(rng.normal(0, 0.2, (3, columns, columns)), -1) + np.eye(columns)
    factors = structure.pack(roots * rng.uniform(0.5, 2, (3, columns, 1)), columns)
    weights, means = np.array([0.5, 0.3, 0.2]), rng.normal(5, 0.5, (3, columns))
    family = (StudentT if tails < np.inf else Gaussian)(
        columns=tuple(range(columns)), covariance=structure
    )
    parts = {"weights": weights, "means": means, "factors": factors, "tails": np.full(3, tails)}
    found = Densities.of([family], Draws(np.full((1, 1), 3), parts, {}), np.full((1, columns), 4.0))
    roots = structure.unpack(factors, columns)
    return found, weights, means, roots @ roots.mT


@PROPERTY
@given(st.integers(0, 999), st.sampled_from([1, 2, 7, 16, 32, 45]), st.booleans())
def test_gaps_of_any_pattern_follow_the_partitioned_gaussian(seed, columns, dense):
    rng = np.random.default_rng(seed)
    found, weights, means, covariances = one_mixture(rng, columns, "full" if dense else "diagonal")
    x = hide(rng, rng.normal(5, 1, (200, columns)))
    densities, filled = found.log_density(x), found.fill(x)
    for row, density, whole in zip(x, densities, filled, strict=True):
        seen = ~np.isnan(row)
        each = weights * np.exp(
            gaussian.log_density(row[seen], *gaussian.marginal(means, covariances, seen))
        )
        assert_allclose(density, np.log(each.sum()), atol=1e-9)
        rest = gaussian.conditional(means, covariances, seen, row[seen]).mean
        assert_allclose(whole[~seen], each @ rest / each.sum(), atol=1e-9)


@pytest.mark.parametrize("tails", [np.inf, 12.0])
def test_drawn_gaps_make_draws_of_whole_rows(tails):
    """Hide cells of exact draws, and draw them again: the moments must be the mixture's."""
    rng = np.random.default_rng(0)
    found, weights, means, covariances = one_mixture(rng, 5, "full", tails)
    x = found.kernels[0].family.draw_rows(rng, rng.choice(3, 40_000, p=weights), found.components)
    x[rng.random(x.shape) < 0.5] = np.nan
    gapped = np.isnan(x).any(axis=1)
    rows = x[gapped]
    rows[np.isnan(rows)] = found.draw_gaps(x[gapped], 1, rng)[0]
    inflation = 1 if tails == np.inf else tails / (tails - 2)
    offsets, centered = means - 5, rows - 5
    second = np.tensordot(
        weights, inflation * covariances + offsets[:, None] * offsets[..., None], 1
    )
    products = (centered[:, None] * centered[..., None]).reshape(len(rows), -1)
    assert_means(np.c_[centered, products], np.r_[weights @ offsets, second.ravel()])


@pytest.mark.parametrize("gap", [0.5, 6.0], ids=["many rows move", "few do"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_clusters_statistics_are_those_of_their_rows(gap, covariance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 3)) + gap * rng.integers(3, size=(700, 1))
    model = thali.gaussian_mixture(x, 3, covariance=covariance)
    step, point = thali.MixtureGibbs(model=model, rng=0), model.initial_point()
    for _ in range(30):
        point, _ = step.step(point)
        [block] = step.chain.sampler.blocks
        state = block.tally
        labels, rows = state.membership.labels[:700], x - block.origin
        assert_allclose(state.clusters.counts[:3], np.bincount(labels, minlength=3))
        for k in np.unique(labels):
            own = rows[labels == k]
            scatter = len(own) * np.cov(own.T, bias=True)
            expected = np.tril(scatter) if covariance == "full" else np.diag(scatter)[:, None]
            assert_allclose(state.clusters.centers[k], own.mean(axis=0), atol=1e-9)
            assert_allclose(state.clusters.scatters[k], expected, atol=1e-7)


def sampler_of_forty_features(rng, rows):
    z, loadings = rng.random((rows, 40)) < 0.3, rng.normal(size=(40, 12))
    x = hide(rng, rng.normal(z @ loadings))
    options = {"offset": False, "noise": "shared", "noise_sd": 1.5, "loading_sd": 1.0}
    model = thali.latent_features(x, max_features=40, **options)
    step = thali.FeatureGibbs(model=model, sampler="uncollapsed", rng=0)
    step.step(model.initial_point())
    sampler = step.chain.sampler
    sampler.state.z[:], sampler.state.loadings[:-1] = z, loadings
    sampler.recount()
    return sampler


def test_a_climb_with_gaps_ends_where_no_flip_gains_and_keeps_the_sums():
    rng = np.random.default_rng(0)
    sampler, stream = sampler_of_forty_features(rng, 300), open_stream(rng)
    state, before = sampler.state, None
    while not np.array_equal(state.z, before):
        before = state.z.copy()
        sampler.sweep(CLIMB, stream)
    loadings, signs = state.loadings[:-1], 1 - 2 * state.z
    left = state.seen * (state.x - state.z @ loadings) / 1.5**2
    shares = state.z.sum(axis=0) / (301 - state.z.sum(axis=0))
    gains = signs * (left @ loadings.T + np.log(shares)) - state.seen @ loadings.T**2 / 4.5
    assert gains.max() < 1e-9
    assert_allclose(state.x[~state.seen], (state.z @ loadings)[~state.seen], atol=1e-9)
    assert_allclose(state.cross[:-1], state.z.T @ state.x, atol=1e-8)
    assert_allclose(state.squares, np.sum(state.x**2, axis=0))


def test_the_gaps_of_a_feature_model_are_drawn_normal():
    rng = np.random.default_rng(0)
    sampler = sampler_of_forty_features(rng, 40_000)
    sampler.sweep(HOLD, open_stream(rng))
    state = sampler.state
    noise = (state.x - state.z @ state.loadings[:-1])[~state.seen] / 1.5
    assert stats.kstest(noise, "norm").pvalue > FALSE_ALARM
    moments = np.c_[noise**2, noise**4, np.abs(noise) > 3, noise * np.roll(noise, 1)]
    assert_means(moments, [1, 3, 2 * stats.norm.sf(3), 0])
