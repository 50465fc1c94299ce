"""Every move leaves the posterior as it was, alone and in combination."""

import itertools
from collections import Counter

import numpy as np
import pytest
from harness import assert_frequencies, assert_invariant, assert_means
from scipy import special

from thali.inference.features.draw import FeatureMoves
from thali.inference.features.moves.plan import BLOCK
from thali.inference.features.moves.scales import Scales
from thali.inference.features.prior import PriorSampler
from thali.inference.features.sampler import FeatureSampler, default_moves
from thali.inference.features.state import new_state
from thali.inference.numerics.streams import open_stream
from thali.models.features import buffet
from thali.models.features.laws import IBP, FeatureMatrix, FiniteBuffet, StickBuffet
from thali.models.features.likelihood import scale_quantile
from thali.models.spec import Gamma

MOVES = {
    "parameters": FeatureMoves(),
    "uncollapsed": FeatureMoves(uncollapsed=True),
    "pair flips": FeatureMoves(uncollapsed=True, pair_flips=True),
    "births": FeatureMoves(uncollapsed=True, births=6),
    "collapsed": FeatureMoves(collapsed=4),
    "complement": FeatureMoves(complement=1.0),
    "reallocate": FeatureMoves(reallocate=3.0),
    "split-merge": FeatureMoves(split_merge=3.0),
    "all": FeatureMoves(True, True, 2, 4, 0.5, 3.0, 3.0),
}
PROCESS, FINITE, STICKS = IBP(), FiniteBuffet(), StickBuffet()
PRIORS = {"process": PROCESS, "three-parameter": IBP(0.7, 0.3), "finite": FINITE, "sticks": STICKS}


class Joint:
    """Exact draws of a small model with an offset, gaps, and α and all its scales learned."""

    def __init__(self, prior, moves, seed, tied=True, alpha_prior=(4.0, 4.0)):
        self.rng = np.random.default_rng(seed)
        self.stream = open_stream(self.rng)
        self.kind = PRIORS[prior]
        self.slots = slots = 4 if self.kind.truncated else 20
        gaps = np.zeros((5, 2))
        gaps[0, 0] = gaps[1, 0] = gaps[1, 1] = gaps[2, 0] = np.nan
        self.state = new_state(gaps, slots, offset=True)
        learned = 2 + slots + 1
        self.scales = Scales(
            values=np.ones(learned + 1),
            lower=np.full(learned, 0.5),
            upper=np.full(learned, 3.0),
            tail=np.r_[0.0, 0.0, np.ones(slots + 1)],
            of_column=np.arange(2),
            of_slot=np.arange(2, learned),
            tied=np.full(slots + 1, tied),
            noise_base=np.array([1.0, 0.6]),
            spread_base=np.tile([1.5, 0.9], (slots + 1, 1)),
            observed=np.array([2.0, 4.0]),
        )
        alpha = Gamma(alpha_prior[0], 1 / alpha_prior[1])
        prior = PriorSampler(FeatureMatrix(self.kind, alpha, 5, slots))
        self.sampler = FeatureSampler(self.state, self.scales, moves, prior)

    def draw(self):
        rng, state, scales, slots = self.rng, self.state, self.scales, self.slots
        alpha, sticks = rng.gamma(4.0, 0.25), np.zeros(slots)
        if not self.kind.truncated:
            z = buffet.draw(5, alpha, self.kind.concentration, self.kind.discount, random_seed=rng)
            if z.shape[1] > slots:
                return self.draw()
            state.z[:] = 0
            state.z[:, rng.permutation(slots)[: z.shape[1]]] = z
        else:
            sticks = rng.permutation(-np.cumsum(rng.exponential(1 / alpha, slots)))
            chance = np.exp(sticks) if self.kind == STICKS else rng.beta(alpha / slots, 1, slots)
            state.z[:] = rng.random((5, slots)) < chance
            sticks *= self.kind == STICKS
        self.sampler.prior.read({"alpha": alpha, "log_frequency": sticks})
        scales.values[:-1] = scale_quantile(rng.random(slots + 3), *scales[1:4])
        self.sampler.recount()
        state.loadings[:] = state.spread * rng.standard_normal(state.spread.shape)
        x = self.mean() + state.noise * rng.standard_normal((5, 2))
        state.x[:] = np.where(state.seen, x, 99.0)  # no move may rely on a gap's old value
        self.sampler.recount()

    def mean(self):
        return self.state.z @ self.state.loadings[:-1] + self.state.loadings[-1]

    def move(self, _):
        for _ in range(4):
            self.sampler.draw(self.rng, self.stream)

    def statistics(self, _):
        state, prior = self.state, self.sampler.prior.numbers
        z, used = state.z, state.z.any(axis=0)
        counts, both = z.sum(axis=0), z.T @ z
        errors = state.seen * ((state.x - self.mean()) / state.noise) ** 2
        white = state.loadings / state.spread
        return [
            *(used.sum(), z.sum(), np.sum(counts == 1), np.sum(counts > 2), np.sum(counts**2)),
            *(z[0].sum(), z[1].sum(), z[3] @ z[4], np.sum(both > 0), z[:, 0].sum()),
            *(np.log(prior.alpha), used.sum() * np.log(prior.alpha), *np.log(state.noise)),
            *(*errors.sum(axis=0), np.sum(white[:-1][used] ** 2), np.sum(white**2)),
            *(white[-1] @ white[-1], white[-1] @ white[:-1].T @ counts, np.sum(self.mean() ** 2)),
            np.log(self.scales.values[2:-2]) @ used,
            prior.alpha * prior.log_frequency.min(),
            np.exp(prior.log_frequency) @ counts,
        ]

    def check(self, trials):
        assert_invariant(self.draw, self.move, self.statistics, trials)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("move", MOVES)
def test_move_keeps_the_joint_distribution(move, prior):
    Joint(prior, MOVES[move], seed=1).check(3000)


@pytest.mark.parametrize("prior", ["process", "sticks"])
def test_moves_when_columns_have_factors_of_their_own(prior):
    Joint(prior, MOVES["all"]._replace(collapsed=0), seed=2, tied=False).check(3000)


def test_the_joint_check_fails_on_a_wrong_target():
    with pytest.raises(AssertionError, match="Beyond Monte Carlo error"):
        Joint("process", MOVES["all"], seed=1, alpha_prior=(4.0, 3.0)).check(3000)


@pytest.mark.parametrize("move", MOVES)
def test_moves_keep_the_sums_up_to_date(move):
    joint = Joint("process", MOVES[move], seed=3)
    state = joint.state
    for _ in range(50):
        joint.draw()
        log_likelihood = joint.sampler.draw(joint.rng, joint.stream)
        design = np.c_[state.z, np.ones(5)]
        np.testing.assert_array_equal(state.counts, design.sum(axis=0))
        np.testing.assert_array_equal(state.gram, design.T @ design)
        np.testing.assert_allclose(state.cross, design.T @ state.x, atol=1e-9)
        np.testing.assert_allclose(state.squares, np.sum(state.x**2, axis=0), atol=1e-9)
        cells = ((state.x - joint.mean()) / state.noise) ** 2 + np.log(2 * np.pi * state.noise**2)
        assert log_likelihood == pytest.approx(-0.5 * np.sum(cells * state.seen))


def textbook(x, kind, slots, alpha, noise, spread, moves, threads=1):
    """A sampler for the model with no offset and nothing learned."""
    rows, columns = x.shape
    none = np.empty(0)
    scales = Scales(
        *(np.ones(1), none, none, none, np.full(columns, -1), np.full(slots + 1, -1)),
        *(
            np.zeros(slots + 1, bool),
            np.full(columns, noise),
            np.full((slots + 1, columns), spread),
        ),
        np.sum(~np.isnan(x), axis=0).astype(float),
    )
    prior = PriorSampler(FeatureMatrix(kind, alpha, rows, slots))
    sampler = FeatureSampler(new_state(x.copy(), slots, False), scales, moves, prior, threads)
    sampler.recount()
    return sampler


def run(sampler, draws, statistic, seed):
    rng = np.random.default_rng(seed)
    stream, found = open_stream(rng), []
    for _ in range(draws + 100):
        sampler.draw(rng, stream)
        found.append(statistic(sampler.state))
    return found[100:]


TWO_ROWS = np.array([[2, -1, 1.5, 0.5], [1, -2, 0.2, 1.5]])


def two_row_posterior():
    """The classes are the numbers of features of the first row, of the second, and of both."""
    classes = list(itertools.product(range(11), repeat=3))
    scores = []
    for numbers in classes:
        z = np.repeat([[1, 0, 1], [0, 1, 1]], numbers, axis=1)
        score = buffet.log_marginal_likelihood(TWO_ROWS, z, 0.3, 1.0)
        scores.append(score + buffet.log_class_probability(z, 3.0))
    return dict(zip(classes, special.softmax(scores), strict=True))


@pytest.fixture(scope="module")
def two_rows():
    return two_row_posterior()


def two_row_class(state):
    both = int(state.z[0] @ state.z[1])
    return int(state.z[0].sum()) - both, int(state.z[1].sum()) - both, both


def test_two_row_enumeration_has_the_known_means(two_rows):
    assert sum(p * sum(numbers) for numbers, p in two_rows.items()) == pytest.approx(
        4.1750, abs=1e-4
    )
    assert sum(p * numbers[2] for numbers, p in two_rows.items()) == pytest.approx(1.6277, abs=1e-4)


@pytest.mark.parametrize("sampler", ["auto", "collapsed", "uncollapsed"])
def test_two_rows_match_the_enumeration(sampler, two_rows):
    chain = textbook(TWO_ROWS, PROCESS, 24, 3.0, 0.3, 1.0, default_moves(2, sampler))
    classes = run(chain, 80_000, two_row_class, seed=4)
    assert_frequencies([tuple(min(n, 10) for n in each) for each in classes], two_rows)
    assert_means([(sum(each), each[2]) for each in classes], [4.1750, 1.6277])


@pytest.mark.parametrize("kind", [FINITE, STICKS])
def test_truncations_approach_the_process(kind):
    errors = []
    for slots in (3, 8, 100):
        chain = textbook(TWO_ROWS, kind, slots, 3.0, 0.3, 1.0, default_moves(2, "auto"))
        found = run(chain, 15_000, two_row_class, seed=5)
        errors.append(abs(np.mean(np.sum(found, axis=1)) - 4.1750))
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.1


def test_three_rows_with_a_gap_match_the_enumeration():
    x = np.array([[1.5, -1.0], [1.0, np.nan], [0.2, 1.2]])
    scores = Counter()
    for cells in itertools.product((0, 1), repeat=9):
        z = np.reshape(cells, (3, 3))
        m = z.sum(axis=0)
        score = special.betaln(m + 0.5, 4 - m).sum() + buffet.log_marginal_likelihood(x, z, 0.5, 1)
        scores[tuple(sorted([4, 2, 1] @ z))] += np.exp(score)
    chain = textbook(x, FINITE, 3, 1.5, 0.5, 1.0, MOVES["all"])
    states = run(chain, 40_000, lambda state: tuple(sorted([4, 2, 1] @ state.z)), seed=6)
    assert_frequencies(states, {state: p / scores.total() for state, p in scores.items()})


def test_rows_in_separate_blocks_keep_the_prior():
    """The loadings are too small to matter, so the posterior is the prior."""
    rng = np.random.default_rng(7)
    stream, rows = open_stream(rng), BLOCK + 50
    chain = textbook(np.zeros((rows, 1)), PROCESS, 40, 1.0, 1.0, 1e-9, MOVES["births"], threads=2)
    rates = buffet.new_dish_rates(rows, 1.0, 1.0, 0.0)

    def draw():
        chain.state.z[:] = 0
        for slot in rng.permutation(40)[: rng.poisson(rates.sum())]:
            holders = 1 + rng.choice(rows, p=rates / rates.sum())
            chain.state.z[rng.choice(rows, holders, replace=False), slot] = 1
        chain.state.loadings[:-1] = 1e-9 * rng.standard_normal((40, 1))
        chain.recount()

    def statistics(_):
        counts, z = chain.state.counts, chain.state.z
        return [*(np.sum(counts == m) for m in (0, 1, 2, 3)), z[0].sum(), z[BLOCK:].sum()]

    assert_invariant(draw, lambda _: chain.draw(rng, stream), statistics, 1500)


def test_draws_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(8)
    z = rng.random((3 * BLOCK, 3)) < 0.3
    x = z @ rng.normal(size=(3, 4)) + rng.normal(size=(len(z), 4))
    x[rng.random(x.shape) < 0.05] = np.nan
    results = []
    for threads in (1, 2, 3):
        chain = textbook(x, PROCESS, 10, 1.0, 1.0, 1.0, default_moves(len(x), "auto"), threads)
        chain.state.z[:, :3] = z
        chain.recount()
        results.append(run(chain, 1, lambda state: (state.z.copy(), state.loadings.copy()), 9)[0])
    for other in results[1:]:
        np.testing.assert_array_equal(other[0], results[0][0])
        np.testing.assert_array_equal(other[1], results[0][1])
