"""Kinds of table that break mixture software. With no options, each has one right answer."""

import numpy as np
import pytest
from harness import SHORT_CHAINS
from sklearn.metrics import adjusted_rand_score

import thali

pytestmark = SHORT_CHAINS
GROUPS = np.repeat([0, 1, 2], [70, 50, 40])
CORNERS = np.array([[0, 0, 0], [9, 0, 9], [0, 9, -9.0]])


def with_gaps(rng, x):
    x[:, 1:][rng.random((160, 2)) < 0.25] = np.nan
    x[np.isnan(x[:, 1:]).all(axis=1), 2] = CORNERS[GROUPS[np.isnan(x[:, 1:]).all(axis=1)], 2]
    return np.r_[x, np.full((2, 3), np.nan)]


# Each maps a table of three groups to one whose first rows are still those groups.
CHANGES = {
    "tiny and huge units": lambda rng, x: x * [1e-12, 1, 1e12],
    "a loud column of noise": lambda rng, x: np.c_[x, rng.normal(0, 1e6, 160)],
    "single precision far from zero": lambda rng, x: (x + 1e5).astype(np.float32),
    "timestamps": lambda rng, x: x + 1.8e9,
    "constant columns": lambda rng, x: np.c_[np.zeros(160), x, np.full(160, 1e9)],
    "a nearly constant column": lambda rng, x: np.c_[x, np.arange(160) == 5],
    "totals and copies": lambda rng, x: np.c_[x.sum(axis=1), x, x[:, 0]],
    "a repeated row": lambda rng, x: np.r_[x, np.tile(x[3], (25, 1))],
    "wild outliers": lambda rng, x: np.r_[x, [[999_999_999, 0, 0], [-1e5, 1e5, 3]]],
    "whole numbers": lambda rng, x: np.round(x),
    "a yes-or-no column": lambda rng, x: np.c_[x, rng.random(160) < 0.5],
    "a flag of one group": lambda rng, x: np.c_[x, GROUPS == 1],
    "a clipped column": lambda rng, x: np.minimum(x, [9.5, np.inf, np.inf]),
    "an amount that is often zero": lambda rng, x: np.c_[
        x, rng.gamma(9, 5, 160) * (x[:, 0] % 1 < 0.6)
    ],
    "codes for no data": lambda rng, x: np.where(rng.random(x.shape) < 0.03, -9999, x),
    "a row number": lambda rng, x: np.c_[np.arange(160), x],
    "logarithms of counts": lambda rng, x: np.log1p(rng.poisson(2 + 8 * abs(CORNERS[GROUPS]))),
    "a few distinct values": lambda rng, x: 10.0 + 40 * GROUPS,
    "gaps and empty rows": with_gaps,
    "groups far apart": lambda rng, x: x + 1e4 * CORNERS[GROUPS],
}


def labels_of(x, **options):
    options |= {"draws": 200, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    return thali.fit_mixture(x, **options).labels


@pytest.mark.parametrize("change", CHANGES)
def test_three_groups_survive(change):
    rng = np.random.default_rng(0)
    x = CHANGES[change](rng, rng.normal(CORNERS[GROUPS]))
    assert adjusted_rand_score(labels_of(x)[:160], GROUPS) > 0.95


@pytest.mark.parametrize(("rows", "sd"), [(1000, 1.5), (20_000, 0.5), (300, 5.0)])
def test_ties_of_a_rounded_gaussian_are_not_clusters(rows, sd):
    x = np.round(np.random.default_rng(0).normal(0.3, sd, (rows, 2)))
    assert labels_of(x).max() == 0
    levels, counts = np.unique(x[:, 0], return_counts=True)
    assert labels_of(levels, counts=counts).max() == 0


@pytest.mark.parametrize(("rows", "columns"), [(30, 50), (20, 100)])
def test_more_columns_than_rows(rows, columns):
    groups = np.arange(rows) % 2
    x = np.random.default_rng(0).normal(size=(rows, columns)) + 8.0 * groups[:, None]
    assert adjusted_rand_score(labels_of(x), groups) == 1


def test_a_tight_cluster_inside_a_wide_one():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 10, (3000, 3)), rng.normal(2, 0.05, (60, 3))]
    assert adjusted_rand_score(labels_of(x), np.arange(3060) >= 3000) > 0.95


@pytest.mark.parametrize(
    "x", [[[1.0, 2.0]], np.random.default_rng(0).normal(size=(10, 3)), [[3.0, 3.0]] * 10]
)
def test_next_to_no_information_gives_one_cluster(x):
    assert labels_of(np.array(x)).max() == 0


def test_a_constant_column_is_imputed_as_itself():
    x = np.c_[np.random.default_rng(0).normal(size=50), [np.nan] + [2024] * 49]
    fit = thali.fit_mixture(x, draws=50, chains=1, random_seed=0, progressbar=False)
    assert [table[0, 1] for table in (fit.impute(), *fit.impute_interval())] == [2024] * 3


def test_counts_that_are_mostly_zero_are_one_cluster():
    assert labels_of(np.random.default_rng(0).poisson(0.4, 2000)).max() == 0
