import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score, rand_score

from thali.inference.diagnostics import partitions as p

quick = settings(max_examples=25, deadline=None, derandomize=True)


def every_partition(n):
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def noisy(rng, truth, draws, noise):
    """Draws that relabel a share of the rows at random, and switch their labels."""
    k = truth.max() + 1
    shape = (draws, len(truth))
    labels = np.where(rng.random(shape) < noise, rng.integers(k, size=shape), truth)
    return np.array([rng.permutation(k)[draw] for draw in labels])


@quick
@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(1, 50))
def test_losses_match_their_definitions(seed, rows, clusters):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(clusters, size=(2, rows))
    counts = rng.integers(1, 4, rows)
    x, y = np.repeat(a, counts), np.repeat(b, counts)
    vi = entropy(np.bincount(x)) + entropy(np.bincount(y)) - 2 * mutual_info_score(x, y)
    assert_allclose(p.partition_distances([a - 3], b, "vi", counts), vi / np.log(2), atol=1e-10)
    assert_allclose(
        p.partition_distances([a], b, "binder", counts), 1 - rand_score(x, y), atol=1e-10
    )


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_the_search_finds_the_optimum_of_small_problems(loss):
    candidates, hits = every_partition(7), 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        draws = noisy(rng, rng.integers(3, size=7), 12, rng.uniform(0.1, 0.7))
        best = np.mean([p.partition_distances(candidates, draw, loss) for draw in draws], 0).min()
        labels = p.estimate_partition(draws, loss, supported=False)
        found = p.partition_distances(draws, labels, loss).mean()
        assert found < 1.05 * best + 1e-9
        hits += found < best + 1e-9
    assert hits >= 28


def test_the_estimate_is_better_than_every_draw():
    truth = np.repeat([0, 1, 2, 3], [400, 300, 200, 100])
    draws = noisy(np.random.default_rng(0), truth, 60, 0.1)
    assert_array_equal(p.estimate_partition(draws), truth)
    assert p.estimate_partition(draws, max_clusters=2).max() == 1


def test_splits_that_no_start_has_together_are_found():
    """Each of eight groups is split in two by 70% of draws, independently."""
    rng, truth = np.random.default_rng(1), np.repeat(np.arange(16), 10)
    split = rng.random((200, 8))[:, truth // 2] < 0.7
    assert_array_equal(p.estimate_partition(np.where(split, truth, truth // 2 * 2)), truth)


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_a_row_that_could_be_anywhere_is_no_cluster_but_an_outlier_is(loss):
    draws = np.tile(np.r_[np.arange(90) % 3, 3, 0], (100, 1))
    draws[:, -1] = np.repeat([0, 1, 2], [30, 40, 30])
    assert p.estimate_partition(draws, loss, supported=False).max() == 4
    labels = p.estimate_partition(draws, loss)
    assert labels[-2:].tolist() == [3, labels[1]]


def test_counts_are_repeated_rows():
    rng = np.random.default_rng(2)
    draws, counts = noisy(rng, rng.integers(3, size=30), 40, 0.3), rng.integers(1, 9, 30)
    expanded = p.estimate_partition(np.repeat(draws, counts, axis=1))
    assert_array_equal(np.repeat(p.estimate_partition(draws, counts=counts), counts), expanded)


def test_credible_ball_and_co_clustering():
    center, coarse, fine = [0, 0, 0, 0, 1, 1], [0] * 6, [0, 0, 0, 2, 1, 1]
    draws = np.array([center] * 80 + [fine] * 10 + [coarse] * 8 + [list(range(6))] * 2)
    assert p.credible_ball(draws, center, 0.5).radius == pytest.approx(0)
    ball = p.credible_ball(draws, center, 0.95)
    assert ball.radius == pytest.approx(entropy([2, 1], base=2))
    assert [list(bound) for bound in ball[1:]] == [coarse, fine, coarse]
    assert_allclose(p.co_clustering(draws), (draws[:, None] == draws[:, :, None]).mean(axis=0))
    with pytest.raises(MemoryError, match="co-clustering matrix of 1,000,000 rows"):
        p.co_clustering(np.zeros((1, 1_000_000), int))


def test_chains_that_agree_are_told_from_chains_that_do_not():
    rng, truth = np.random.default_rng(3), np.arange(900) % 3
    chains = noisy(rng, truth, 200, 0.2).reshape(4, 50, -1)
    assert p.chain_disagreement(chains) < 0.02
    assert p.chain_disagreement(chains[:1]) < 0.02
    chains[3] = noisy(rng, np.minimum(truth, 1), 50, 0.2)
    assert p.chain_disagreement(chains) > 0.15


def test_bad_draws_are_refused():
    with pytest.raises(ValueError, match="must be integers"):
        p.estimate_partition([[0.5, 1]])
    with pytest.raises(ValueError, match="'vi' or 'binder'"):
        p.estimate_partition([[0, 1]], "rand")
