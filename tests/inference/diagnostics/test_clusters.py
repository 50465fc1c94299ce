"""The parts of the rule that joins components, each against a plain computation or a known case."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from populations import POPULATIONS, crescents
from scipy import stats

from thali.inference.diagnostics.clusters import agreement, borders, linkage, shapes
from thali.inference.diagnostics.clusters.points import _believed_counts, _sample
from thali.inference.diagnostics.clusters.tree import _without_torn
from thali.models.data.reading import read_table

NO_LEVELS = np.zeros((1500, 0), int)


def test_a_left_out_density_is_that_of_a_gaussian_fitted_without_the_point():
    rng = np.random.default_rng(0)
    white, side = 2 * rng.normal(size=(40, 3)), np.arange(40) < 25
    codes, expected = rng.integers(3, size=40), []
    for i, point in enumerate(white):
        rest = side & (np.arange(40) != i)
        offsets = white[rest] - white[rest].mean(axis=0)
        covariance = (offsets.T @ offsets + 5 * np.eye(3)) / (rest.sum() + 5)
        chance = (np.sum(codes[rest] == codes[i]) + np.mean(codes == codes[i])) / (rest.sum() + 1)
        density = stats.multivariate_normal(white[rest].mean(axis=0), covariance).pdf(point)
        expected.append(np.log(density * chance * (rest.sum() + 0.01) / 40))
    found = shapes._left_out(white, codes[:, None], side)
    assert_allclose(found - 1.5 * np.log(2 * np.pi), expected)


@pytest.mark.parametrize("name", POPULATIONS)
def test_some_warp_leaves_nothing_to_gain_from_halving_one_population(name):
    x = POPULATIONS[name](np.random.default_rng(0), 1500, 4)
    side = np.abs(x).sum(axis=1) > np.median(np.abs(x).sum(axis=1))
    assert min(shapes.gain(each, NO_LEVELS, side) for each in shapes.straight_shapes(x)) < 0.02


def test_no_warp_explains_groups_whose_columns_go_together_in_opposite_ways():
    rng, side = np.random.default_rng(0), np.arange(1500) % 2 == 0
    x = 0.4 * rng.normal(size=(1500, 4)) + rng.normal(size=(1500, 1)) * [1, 1, 1, 1]
    x[side] = x[side] * [1, -1, 1, -1] + [2, 0, 0, 1]
    assert min(shapes.gain(each, NO_LEVELS, side) for each in shapes.straight_shapes(x)) > 0.2


def test_an_arc_is_unrolled_to_its_length_and_its_thickness():
    x, groups = crescents(np.random.default_rng(0), 2000)
    x = x[groups == 0]
    along, across = shapes.straightened(x, x[:, 0] > 0).T
    assert abs(np.corrcoef(along, np.arctan2(x[:, 0], x[:, 1]))[0, 1]) > 0.995
    assert across.std() == pytest.approx(0.06, abs=0.015)


def test_a_valley_is_found_between_two_gaussians_and_seldom_in_a_flat_sample():
    rng, side = np.random.default_rng(0), np.arange(600) % 2 == 0
    assert borders.has_valley(rng.normal(4 * side), side, 0.8)
    assert sum(borders.has_valley(x, x > 0.5, 0.8) for x in rng.random((200, 200))) < 10


def test_two_bells_are_told_from_the_halves_of_a_flat_sample():
    rng, side = np.random.default_rng(0), np.arange(600) % 4 == 0
    assert borders.are_two_bells(rng.normal(3.3 * side), side)
    assert not any(borders.are_two_bells(x, x > 0.5) for x in rng.random((50, 200)))


def test_many_columns_do_not_part_two_arbitrary_sets():
    x, side = np.random.default_rng(0).normal(size=(200, 40)), np.arange(200) < 100
    assert borders.separation(borders.discriminant(x, side), side) < 0.2


@pytest.mark.parametrize("tails", [1, 3, 100])
def test_a_tail_of_any_weight_seldom_has_strays_but_a_wild_row_is_one(tails):
    tables, ones = np.random.default_rng(0).standard_t(tails, (200, 300, 2)), np.ones(300)
    assert sum(borders.beyond_the_tail(x, ones, ones > 0).any() for x in tables) <= 6
    tables[0, 7] = 1e9
    assert_array_equal(np.flatnonzero(borders.beyond_the_tail(tables[0], ones, ones > 0)), [7])


def test_groups_merge_by_contact_and_within_their_clusters_first():
    edges = np.array([[80, 20, 0], [20, 70, 10], [0, 10, 90.0]])
    first, second = linkage.agglomerate(edges)
    assert first == (0, 1, pytest.approx(20 * 300 / 100**2))
    assert second == (0, 2, pytest.approx(10 * 300 / (200 * 100)))
    assert linkage.agglomerate(edges, np.array([0, 1, 1]))[0][:2] == (1, 2)


def test_a_fringe_goes_to_the_cluster_that_it_touches_most():
    edges = np.array([[900, 60, 0], [60, 20, 20], [0, 20, 500.0]])
    assert_array_equal(linkage.reassigned(edges, np.array([0, 1, 1]), 0.4), [0, 0, 1])


def test_the_sample_holds_a_rare_piece_and_its_weights_undo_that():
    pieces, rng = (np.arange(50_000) < 100).astype(int), np.random.default_rng(0)
    rows, weights = _sample(read_table(rng.normal(size=50_000)), pieces, rng)
    assert np.sum(pieces[rows]) == 40
    assert len(np.unique(rows)) == len(rows) < 2600
    assert_allclose(np.bincount(pieces[rows], weights), [49_900, 100])


def test_a_repeated_measurement_counts_once_and_a_repeated_label_every_time():
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert _believed_counts(read_table(np.r_[x, x[[0] * 5]], resolution=0)).sum() == 50
    assert _believed_counts(read_table({"a": list("xxxyy"), "b": list("uuuvv")})).sum() == 5


def test_only_the_clusters_that_a_chain_joins_are_in_doubt():
    labels = np.arange(90) // 30
    draws = np.tile(labels, (4, 20, 1))
    draws[1] = 2 - draws[1]  # other numbers for the same clusters
    assert_array_equal(agreement.discord(labels, draws, np.ones(90), 3), 0)
    draws[:, ::2] = np.minimum(labels, 1)  # doubt that every chain shares is no discord
    assert_array_equal(agreement.discord(labels, draws, np.ones(90), 3), 0)
    draws[:3], draws[3] = labels, np.minimum(labels, 1)
    found = agreement.discord(labels, draws, np.ones(90), 3)
    assert_array_equal(found > agreement.DOUBT, [False, True, True])


def test_a_few_close_points_across_an_empty_stretch_have_a_gulf_and_scattered_ones_have_none():
    body, side = np.random.default_rng(0).normal(size=70), np.arange(73) < 70
    assert borders.has_gulf(np.r_[body, 5.5, 5.7, 6.2], side)
    assert not borders.has_gulf(np.r_[body, 4.0, 6.0, 9.0], side)


@pytest.mark.parametrize(("torn", "expected"), [(1, [0, 0, 1]), (4, [0, 2, 1])])
def test_a_piece_that_draws_are_torn_over_is_a_cluster_of_its_own(torn, expected):
    draws = np.array([[0, 1, 1]] * torn + [[0, 0, 1]] * (10 - torn))
    assert_array_equal(_without_torn(np.array([0, 0, 1]), draws, np.array([90, 60, 80])), expected)
