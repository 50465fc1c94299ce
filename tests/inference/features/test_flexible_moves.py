"""The flexible model's moves leave the PyMC model's joint distribution as it was."""

import os
from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
import pytest
from harness import assert_invariant

from thali.inference.features.chain import FeatureChain
from thali.inference.features.flexible.sampler import FlexibleMoves
from thali.inference.steps.values import UNCOMPILED
from thali.models.data.reading import read_table
from thali.models.features.flexible import Flexibility
from thali.models.features.laws import IBP, FeatureMatrix, FiniteBuffet, StickBuffet
from thali.models.features.links import Counted, Links, Measured, Ordered
from thali.models.features.spec import FeatureSpec, ScalePrior, Spread
from thali.models.spec import Gamma

TRIALS = int(os.environ.get("THALI_TRIALS", 400))  # thousands make a slower and stricter check
ROWS, COLUMNS = 5, 3
GAPS = np.zeros((ROWS, COLUMNS))
GAPS[0, 0] = GAPS[1, :2] = np.nan
NONE = FlexibleMoves(strengths=False, cuts=False, shapes=0.0, factors=0.0, births=0, shears=0)


class Likely(Flexibility):
    """Mostly flexible, with wide intensities and heavy tails, so that few trials test them."""

    @property
    def tails(self):
        return super().tails._replace(chance=max(super().tails.chance, 0.7), lower=0.05)

    @property
    def strength_sd(self):
        return super().strength_sd._replace(lower=0.2, upper=0.9)


def spec_of(prior, flexible, links=None, offset=True, tied=True):
    slots, shares = 3 if prior.truncated else 9, ("noise_sd",)
    noise = Spread(scale=ScalePrior(np.full(COLUMNS, 0.5), np.full(COLUMNS, 2.0), 0.0, (COLUMNS,)))
    loadings = Spread(1.0, ScalePrior(0.7, 3.0, 1.0, (slots,)), shares) if tied else Spread(1.5)
    spread = Spread(1.0, ScalePrior(0.5, 2.0, 1.0), shares) if offset else None
    z = FeatureMatrix(prior, Gamma(8.0, 0.1), ROWS, slots)
    return FeatureSpec(GAPS, links, z, noise, loadings, spread, 0.0, 0.0, False, flexible)


LEARNED = Likely(None, None, 2, 0.7, 0.6)
LINKS = Links((Ordered(0, (0.0, 1.0, 2.0, 3.0), 1), Counted(1, 2.0, 9.0), Measured(2, floor=0.0)))
SPECS = {
    "process": spec_of(IBP(), LEARNED),
    "fixed": spec_of(FiniteBuffet(), Likely(0.4, 1, 1, 0.7, 0.0), offset=False, tied=False),
    "links": spec_of(StickBuffet(), LEARNED, LINKS),
}


@cache
def joint_draws(name):
    """Draws of every variable of the PyMC model, the table included."""
    model = SPECS[name].build(
        read_table(np.sqrt(np.arange(15.0) + 0.1).reshape(5, 3), resolution=0)
    )
    draw = pm.compile([], model.basic_RVs, random_seed=1, mode=UNCOMPILED)
    names = [rv.name for rv in model.basic_RVs]
    return [dict(zip(names, draw(), strict=True)) for _ in range(TRIALS)]


def statistics(values):
    """Each part against its prior, and against the data. They are bounded, or nearly."""
    z, x, noise, used = values["z"], values["x"], values["noise_sd"], values["z"].any(axis=0)
    weights, scales, intensity = (
        values[n] for n in ("row_weights", "log_column_scale", "intensity")
    )
    ratios, scores, factors = (values[f"factor_{n}"] for n in ("ratio", "scores", "loadings"))
    strengths, offset = z + values["deviations"], values.get("offset", np.zeros(COLUMNS))
    means = offset + strengths @ values["loadings"] + scores @ factors
    errors = np.nan_to_num(x - means) / noise
    unit = noise * np.exp(scales)
    white = values["loadings"] / np.reshape(values.get("loading_ratio", 1.0), (-1, 1)) / unit
    own = factors - values["blends"] @ values["loadings"]
    white_factors = own / np.maximum(ratios, 1e-9)[:, None] / unit
    sd = intensity + 0.1
    squares = [
        *(white[used], white[~used], white_factors, offset / noise, values["deviations"] / sd),
        *(scores * weights[:, None] ** 0.5, errors * weights[:, None] ** 0.5, errors[1], scales),
        *(white[used] @ white_factors.T, strengths.T @ scores, scores.sum(axis=0), means / noise),
        *(values["blends"], factors @ values["loadings"].T),
        *(white_factors @ offset, values["deviations"].sum(axis=0), values.get("link_shape", 0)),
    ]
    return [
        *(np.sum(np.log1p(np.square(each))) for each in squares),
        *(used.sum(), z.sum(), np.sum(z.sum(axis=0) == 1), z[1].sum(), np.log(values["alpha"])),
        *(values["tails"] > 0, values["tails"], np.log(weights).sum(), np.log(weights[1])),
        *(intensity[used].sum(), np.count_nonzero(intensity[used]), intensity.sum()),
        *(np.count_nonzero(ratios), np.log1p(ratios).sum(), scales.sum(), np.log(noise).sum()),
        np.sum(np.log(values.get("loading_ratio", 1.0)) * used),
        np.log(values.get("offset_ratio", 1.0)),
        np.sum(np.tanh(errors) * np.tanh(means / noise)),
        np.sum(values["deviations"] * z),
        *np.ravel(values.get("link_shape", 0)),
        np.sum(np.tanh(means[:, 0]) * np.ravel(values.get("link_shape", 0))[0]),
    ]


def check(name, moves, believed=None):
    """`moves` is None for the jump between the two models, alone."""
    spec, rng, draws = SPECS[name], np.random.default_rng(2), iter(joint_draws(name))
    spec = replace(spec, flexible=believed or spec.flexible)

    def move(values):
        x = values["x"] + GAPS
        chain = FeatureChain(replace(spec, x=x), search=False)
        chain.start(rng, 0, 0)
        chain.read(values)
        chain.sampler.recount()
        for _ in range(3):
            if moves == FlexibleMoves():
                chain.advance()
            elif moves is None:
                chain.flexible.jump(rng)
            elif chain.flexible.tails:
                chain.flexible.moves = moves
                chain.flexible.draw(rng, chain.stream)
        return chain.write() | {"x": values["x"]}

    assert_invariant(
        lambda: next(draws), move, lambda v: statistics(v | {"x": v["x"] + GAPS}), TRIALS
    )


@pytest.mark.parametrize(
    "moves",
    [
        NONE,
        NONE._replace(strengths=True),
        NONE._replace(factors=1.0),
        NONE._replace(births=4),
        NONE._replace(shears=9),
        None,
    ],
    ids=["parameters", "strengths", "factors", "births", "shears", "jump"],
)
def test_a_move_keeps_the_joint_distribution(moves):
    check("process", moves)


@pytest.mark.parametrize("move", [{"shapes": 1.0}, {"cuts": True}], ids=["columns", "cuts"])
def test_the_steps_of_the_links_shapes_keep_it(move):
    check("links", NONE._replace(**move))


@pytest.mark.parametrize("name", SPECS)
def test_whole_draws_keep_it(name):
    check(name, FlexibleMoves())


def test_the_check_fails_on_a_wrong_target():
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        check("process", FlexibleMoves(), replace(LEARNED, column_sd=1.0))
