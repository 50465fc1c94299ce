"""Cells that are intervals: their likelihood, the moves under it, and the sums over patterns."""

import itertools
from collections import Counter

import numpy as np
import pymc as pm
import pytensor
import pytest
from harness import assert_frequencies, assert_invariant, assert_means
from scipy import special, stats

from thali.inference.features.chain import FeatureChain
from thali.inference.features.draw import FeatureMoves
from thali.inference.features.links import rows
from thali.inference.features.links.cells import column_log_likelihoods
from thali.inference.features.links.edges import Intervals
from thali.inference.features.moves.plan import SAMPLE
from thali.inference.features.predict.patterns import Buffet
from thali.inference.features.predict.sums import integrate_rows
from thali.inference.features.sampler import default_moves
from thali.inference.numerics.streams import open_stream
from thali.models.features import buffet
from thali.models.features.laws import IBP, FeatureMatrix, FiniteBuffet, StickBuffet
from thali.models.features.likelihood import linked_gaussian, scale_quantile
from thali.models.features.links import Chosen, Counted, Links, Measured, Ordered
from thali.models.features.spec import FeatureSpec, ScalePrior, Spread

LINKS = Links(
    (
        Ordered(0, (0.0, 1.0)),
        Ordered(1, (1.0, 2.0, 3.0, 4.0), 1),
        Counted(2, 1.0, 9.0),
        Chosen(3, (2.0, 0.0, 1.0)),
        Measured(4, 1.5, 0.5, -1.0),
        Measured(5, ceiling=1.0, spike=-9.0, share=0.2),
        Measured(6),
    )
)
ROWS, WIDTH = 5, 8
MOVES = {
    "births": lambda s, rng, stream: (
        rows.offer_births(s._state, s.cells, s.prior.numbers, 10, stream),
        s.state.loadings.__setitem__(
            empty := s.state.counts == 0, rng.normal(0, s.state.spread[empty])
        ),
    ),
    "flips": lambda s, rng, stream: s.flip(SAMPLE, stream),
    "shapes": lambda s, rng, stream: s.move_shapes(rng),
    "slide": lambda s, rng, stream: (
        rows.draw_latent(s._state, s.cells, stream),
        rows.slide_loadings(s._state, s.cells, stream),
    ),
    "all": lambda s, rng, stream: s.draw(rng, stream),
}


def cell_terms(x, mean, sd, shape, links=LINKS):
    """The naive log-likelihood, without the constant factors."""
    lower, upper = ((end - mean) / sd for end in links.bounds(x, shape))
    a, b = np.where(lower > 0, [-upper, -lower], [lower, upper])
    with np.errstate(divide="ignore", invalid="ignore"):
        mass = special.log_ndtr(b) + np.log1p(-np.exp(special.log_ndtr(a) - special.log_ndtr(b)))
        return np.where(a < b, mass, -0.5 * a**2 - np.log(sd * np.sqrt(2 * np.pi)))


def table_of(mean, sd, shape, rng, gaps=0.1):
    x = LINKS.observe(rng.normal(mean, sd), shape, rng)
    values = LINKS.decode(x)
    return LINKS.encode(np.where(rng.random(values.shape) < gaps, np.nan, values))


class Joint:
    """Exact draws of a small model with every link, an offset, gaps and all its scales learned."""

    def __init__(self, law, tied=True, shape_sd=1.0):
        self.rng, self.law, self.shape_sd = np.random.default_rng(1), law, shape_sd
        self.stream, self.slots = open_stream(self.rng), 3 if law.truncated else 12
        probit = np.array([isinstance(link, Ordered) for link in LINKS.by_column])
        noise = ScalePrior(np.where(probit, 1, 0.5), np.where(probit, 1 + 1e-9, 2), 0.0, (WIDTH,))
        shares = ("noise_sd",) * tied
        self.spec = FeatureSpec(
            np.zeros((ROWS, WIDTH)),
            LINKS,
            FeatureMatrix(law, 1.0, ROWS, self.slots),
            Spread(scale=noise),
            Spread(1.0, ScalePrior(0.4, 2.0, 1.0, (self.slots,)), shares),
            Spread(1.0, ScalePrior(0.4, 2.0, 1.0), shares),
            center=np.r_[np.zeros(5), 0.5, -0.5, 3.0],
        )
        chain = FeatureChain(self.spec, FeatureMoves(True, True, 2, 4, 0.5, 3.0, 3.0))
        chain.start(self.rng, 0, 1)
        self.sampler = chain.sampler

    def draw(self):
        rng, sampler, slots = self.rng, self.sampler, self.slots
        state, scales = sampler.state, sampler.scales
        if self.law.truncated:
            sampler.prior.sticks[:] = rng.permutation(-np.cumsum(rng.exponential(1, slots)))
            state.z[:] = rng.random((ROWS, slots)) < np.exp(sampler.prior.sticks)
        else:
            z, state.z[:] = buffet.draw(ROWS, 1.0, random_seed=rng), 0
            state.z[:, rng.permutation(slots)[: z.shape[1]]] = z
        scales.values[:-1] = scale_quantile(rng.random(len(scales.lower)), *scales[1:4])
        sampler.shape[:] = rng.normal(0, self.shape_sd, LINKS.size)
        sampler.recount()
        state.loadings[:] = rng.normal(0, state.spread)
        self.x = table_of(self.mean(), state.noise, sampler.shape, rng)
        sampler.link.intervals = Intervals(LINKS, self.x, self.spec.center)
        state.x[:] = 99.0  # no move may rely on a latent cell's old value
        sampler.recount()

    def mean(self):
        state = self.sampler.state
        return self.spec.center + state.z @ state.loadings[:-1] + state.loadings[-1]

    def statistics(self, _):
        state, shape = self.sampler.state, self.sampler.shape
        counts, white = state.z.sum(axis=0), state.loadings / state.spread
        used = np.r_[counts > 0, True]
        return [
            *(used.sum(), counts.sum(), np.sum(counts == 1), counts @ counts, state.z[0].sum()),
            *cell_terms(self.x, self.mean(), state.noise, shape).sum(axis=0),
            *(*shape, *shape**2, *np.log(state.noise[[2, 5, 6, 7]])),
            *(*np.sum(white[used] ** 2 - 1, axis=0), *white[-1]),
            np.log(self.sampler.scales.values[WIDTH:-1]) @ used,
        ]

    def check(self, move, trials=1000):
        def moved(_):
            for _ in range(3):
                MOVES[move](self.sampler, self.rng, self.stream)

        assert_invariant(self.draw, moved, self.statistics, trials)


@pytest.mark.parametrize("move", MOVES)
def test_move_keeps_the_joint_distribution(move):
    Joint(IBP()).check(move)


def test_all_moves_under_sticks_and_loadings_that_ignore_the_noise():
    Joint(StickBuffet(), tied=False).check("all")


def test_the_joint_check_fails_on_a_wrong_target():
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        Joint(IBP(), shape_sd=1.5).check("all", 400)


def test_three_rows_of_flags_match_the_enumeration():
    """Given Z, a column of flags has the chance of an orthant of a normal in three dimensions."""
    x, scores = np.array([[1.0, 0, 1], [1, 0, np.nan], [0, 1, 1]]), Counter()
    for cells in itertools.product((0, 1), repeat=6):
        z = np.reshape(cells, (3, 2))
        covariance, chance = np.eye(3) + 4 * z @ z.T, 1.0
        for signs in np.nan_to_num(2 * x - 1).T:
            scaled = signs / np.sqrt(covariance.diagonal())
            angles = np.arcsin(np.triu(covariance * np.outer(scaled, scaled), 1))
            chance *= 1 / 8 + angles.sum() / (4 * np.pi)
        prior = special.beta(z.sum(axis=0) + 0.75, 4 - z.sum(axis=0)).prod()
        scores[tuple(sorted([4, 2, 1] @ z))] += chance * prior
    links = Links(tuple(Ordered(j, (0.0, 1.0)) for j in range(3)))
    z = FeatureMatrix(FiniteBuffet(), 1.5, 3, 2)
    chain = FeatureChain(
        FeatureSpec(x, links, z, Spread(), Spread(2.0), None), default_moves(3, "auto")
    )
    chain.start(np.random.default_rng(2), 0, 1)
    states = []
    for _ in range(10_000):
        chain.advance()
        states.append(tuple(sorted([4, 2, 1] @ chain.sampler.state.z)))
    assert_frequencies(states, {state: p / scores.total() for state, p in scores.items()})


def test_the_kernel_and_the_pymc_model_have_one_likelihood():
    joint = Joint(IBP())
    joint.draw()
    state, shape, x = joint.sampler.state, joint.sampler.shape, joint.x
    expected = cell_terms(x, joint.mean(), state.noise, shape)
    found = column_log_likelihoods(state, joint.sampler.cells)
    np.testing.assert_allclose(found, expected.sum(axis=0), atol=1e-8)
    given = [pytensor.shared(each) for each in (joint.mean(), state.noise, shape)]
    logp = pm.logp(linked_gaussian(LINKS, *given), x)
    np.testing.assert_allclose(
        logp.eval(mode="FAST_COMPILE"), expected + LINKS.log_factor(x), atol=1e-9
    )
    for slope in pytensor.function([], pytensor.grad(logp.sum(), given), mode="FAST_COMPILE")():
        assert np.isfinite(slope).all()


def test_simulated_values_have_the_probabilities_of_the_likelihood():
    rng = np.random.default_rng(3)
    mean, shape = rng.normal(0, 0.5, WIDTH), rng.normal(size=LINKS.size)
    values = LINKS.decode(table_of(np.tile(mean, (20_000, 1)), 1.0, shape, rng, gaps=0))
    for j, (link, own, _) in enumerate(list(LINKS)[:6]):
        common = [value for value, n in Counter(values[:, j]).items() if n > 200]
        alone = np.full((len(common), 7), np.nan)
        alone[:, j] = common
        x = LINKS.encode(alone)
        chances = np.exp(np.sum((cell_terms(x, mean, 1.0, shape) + LINKS.log_factor(x))[:, own], 1))
        if j == 4:  # a rounded cell has a density, and a censored one a probability
            chances *= np.where(alone[:, j] > link.floor, link.step, 1)
        assert_means(values[:, j, None] == common, chances)


@pytest.mark.parametrize("particles", [4, 64])
def test_sums_over_patterns_are_unbiased(particles):
    rng, repeats = np.random.default_rng(4), 1500
    loadings, offset, shape = rng.normal(0, 1.5, (6, WIDTH)), rng.normal(size=WIDTH), np.zeros(3)
    chance, variances = np.linspace(0.05, 0.5, 6), np.outer([1, 3, 30], np.ones(WIDTH))
    weights, patterns = [0.9, 0.09, 0.01], np.array([*itertools.product((0, 1), repeat=6)])
    odds = np.tile(special.logit(chance), (2, 1))
    levels = Buffet(loadings, variances, np.log(weights), odds)
    for x in table_of(offset + patterns[[0, 3, 21]] @ loadings, 1.3, shape, rng):
        terms = cell_terms(x, offset + patterns @ loadings, variances[:, None] ** 0.5, shape)
        joint = weights @ np.exp(terms.sum(axis=2)) * stats.bernoulli.pmf(patterns, chance).prod(1)
        cells = Intervals(LINKS, np.tile(x, (repeats, 1))).cells(shape)
        held, keys = np.zeros((repeats, 6), np.int8), rng.integers(2**62, size=repeats)
        sums = integrate_rows(cells, offset, held, levels, particles, keys)
        ratio = np.exp(sums.log_density) / joint.sum()
        expected = joint @ patterns / joint.sum()
        clear = (expected > 0.05) & (expected < 0.95)  # the rest rest on rare survivors
        assert_means(np.c_[ratio, ratio[:, None] * sums.marginals[:, clear]], [1, *expected[clear]])
