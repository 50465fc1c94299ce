"""The moves of a regression term leave the PyMC model's joint distribution as it was."""

import os
from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
import pytest
from harness import assert_invariant

from thali.inference.features.regression.chain import RegressionChain
from thali.inference.steps.values import UNCOMPILED
from thali.models.data.reading import read_table
from thali.models.data.roles import Roles
from thali.models.features.flexible import Flexibility
from thali.models.features.laws import FeatureMatrix, FiniteBuffet
from thali.models.features.links import Counted, Links, Measured, Ordered
from thali.models.features.spec import FeatureSpec, RegressionTerm, ScalePrior, Spread

TRIALS = int(os.environ.get("THALI_TRIALS", 400))  # thousands make a slower and stricter check
ROWS, COLUMNS, SLOTS = 5, 3, 3
GAPS = np.zeros((ROWS, COLUMNS))
GAPS[0, 0] = GAPS[1, :2] = np.nan
DESIGN = np.array([[1.5, 1.0], [0.5, 1.0], [-1.0, 0.0], [0.2, 0.0], [2.0, -1.0]])
SPREADS = np.array([[1.0, 0.6, 1.5], [0.5, 1.2, 0.8]])
LINKS = Links((Ordered(0, (0.0, 1.0, 2.0, 3.0), 1), Counted(1, 2.0, 9.0), Measured(2, floor=0.0)))


def spec_of(flexible=None, links=None, offset=True):
    noise = Spread(scale=ScalePrior(np.full(COLUMNS, 0.5), np.full(COLUMNS, 2.0), 0.0, (COLUMNS,)))
    loadings = Spread(1.0, ScalePrior(0.7, 3.0, 1.0, (SLOTS,)), ("noise_sd",))
    spread = Spread(1.0, ScalePrior(0.5, 2.0, 1.0), ("noise_sd",)) if offset else None
    z, center = FeatureMatrix(FiniteBuffet(), 1.5, ROWS, SLOTS), np.array([0, 0, 0.5]) * offset
    parts = noise, loadings, spread, center, 0.0, False, flexible, RegressionTerm(DESIGN, SPREADS)
    return FeatureSpec(GAPS, links, z, *parts)


FLEXIBLE = Flexibility(0.3, 2, 2, 0.7, 0.5)
SPECS = {
    "plain": spec_of(),
    "flexible": spec_of(FLEXIBLE, offset=False),
    "links": spec_of(links=LINKS),
    "flexible links": spec_of(FLEXIBLE, LINKS),
}


@cache
def joint_draws(name):
    values = np.c_[np.sqrt(np.arange(15.0) + 0.1).reshape(5, 3), DESIGN]
    model = SPECS[name].build(read_table(values, resolution=0, roles=Roles(predictors=[3, 4])))
    draw = pm.compile([], model.basic_RVs, random_seed=1, mode=UNCOMPILED)
    names = [rv.name for rv in model.basic_RVs]
    return [dict(zip(names, draw(), strict=True)) for _ in range(TRIALS)]


def statistics(values):
    """The coefficients against their prior, the data, and all that moves with them."""
    slopes, noise, z = values["coefficients"], values["noise_sd"], values["z"]
    scores = values.get("factor_scores", np.zeros((ROWS, 1)))
    factors = values.get("factor_loadings", np.zeros((1, COLUMNS)))
    offset, loadings = values.get("offset", np.zeros(COLUMNS)), values["loadings"]
    rest = offset + (z + values.get("deviations", 0)) @ loadings + scores @ factors
    means, shape = rest + DESIGN @ slopes, values.get("link_shape", np.zeros(1))
    errors = np.nan_to_num(values["x"] + GAPS - means) / noise
    own = factors - values.get("blends", np.zeros((1, SLOTS))) @ loadings
    squares = [
        *(slopes / SPREADS),
        *(slopes / SPREADS).T,
        *(errors, DESIGN.T @ errors, loadings[z.any(axis=0)] / noise, offset / noise, own / noise),
        *(scores, DESIGN.T @ scores, slopes @ factors.T, shape, means, rest),
    ]
    return [
        *(np.sum(np.log1p(np.square(each))) for each in squares),
        *(z.sum(), *np.log(noise), *shape, *(slopes / SPREADS).sum(axis=1)),
        *np.sum(np.tanh(DESIGN @ slopes) * np.tanh(rest), axis=0),
        *np.sum(np.tanh(means) * np.tanh(np.nan_to_num(values["x"] + GAPS - 1)), axis=0),
    ]


def check(name, move, spreads=SPREADS):
    spec, rng, draws = SPECS[name], np.random.default_rng(2), iter(joint_draws(name))
    spec = replace(spec, regression=RegressionTerm(DESIGN, spreads))

    def moved(values):
        chain = RegressionChain(replace(spec, x=values["x"] + GAPS), search=False)
        chain.start(rng, 0, 0)
        chain.read(values)
        for _ in range(3):
            chain.sampler.recount()
            move(chain)
        return chain.write() | {"x": values["x"]}

    assert_invariant(lambda: next(draws), moved, statistics, TRIALS)


MOVES = {
    "cells": RegressionChain.move_given_cells,
    "factors": RegressionChain.move_with_factors,
    "intervals": lambda chain: chain.move_given_intervals(chain.sampler),
    "stretch": lambda chain: chain.stretch(chain.sampler),
}
ALONE = [
    ("plain", "cells"),
    ("flexible", "cells"),
    ("flexible", "factors"),
    ("links", "intervals"),
    ("links", "stretch"),
]


@pytest.mark.parametrize(
    ("name", "move"),
    [*ALONE, *(pytest.param("flexible links", x, marks=pytest.mark.slow) for x in [*MOVES][2:])],
)
def test_a_move_keeps_the_joint_distribution(name, move):
    check(name, MOVES[move])


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * ("links" in x)) for x in SPECS]
)
def test_whole_draws_keep_it(name):
    check(name, RegressionChain.advance)


@pytest.mark.parametrize(("name", "move"), [ALONE[0], *ALONE[2:]])
def test_the_check_fails_under_a_wrong_prior(name, move):
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        check(name, MOVES[move], SPREADS / 2)
