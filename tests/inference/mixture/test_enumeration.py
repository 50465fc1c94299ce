"""The step, and each move on the partition alone, against enumeration of five rows."""

import numpy as np
import pytest
from harness import assert_frequencies, assert_means
from mixture_oracle import (
    canonical,
    conjugate_evidence,
    finite_prior,
    grouped,
    log_joint,
    normalized,
    restaurant_prior,
)
from scipy import stats
from scipy.special import logsumexp

import thali
from thali.inference.mixture.moves.collapsed import reseat_rows
from thali.inference.mixture.moves.split_merge import split_or_merge
from thali.inference.numerics.streams import open_stream

X = np.array([[-1.2, 0.3], [-0.7, -0.4], [0.4, 0.9], [1.5, 1.1], [0.1, -1.6]])
SCALE = np.array([[0.5, 0.2], [0.2, 0.4]])
PRIOR = thali.ComponentPrior(mean_center=0.0, mean_precision=0.4, excess_dof=2.5, scale=SCALE)
NUMBER = [0.1, 0.3, 0.3, 0.2, 0.05, 0.05]
DRAWS = 25_000

WEIGHTS = {
    "fixed": ({"components": 3, "weights": thali.FixedNumber(0.7)}, finite_prior(0.7, [0, 0, 1])),
    "mfm": ({"weights": thali.FiniteMixtures(NUMBER, 1.5)}, finite_prior(1.5, NUMBER)),
    "dp": ({"weights": thali.DirichletProcess(1.3)}, restaurant_prior(1.3, 0.0)),
    "pitman-yor": ({"weights": thali.PitmanYor(0.4, 0.5)}, restaurant_prior(0.4, 0.5)),
}


def posterior(partition_prior, x=X, precision=0.4):
    return normalized(
        log_joint(len(x), partition_prior, conjugate_evidence(x, precision, 3.5, SCALE))
    )


def chain(options, x=X, prior=PRIOR, draws=DRAWS, split_merges=1, reseats=0):
    """Yield the step's chain and the point, after each draw."""
    model = thali.gaussian_mixture(x, prior=prior, resolution=0, **options)
    step = thali.MixtureGibbs(
        model=model, rounds=1, split_merges=split_merges, reseats=reseats, rng=0
    )
    point = model.initial_point()
    for _ in range(draws):
        point, _ = step.step(point)
        yield step.chain, point


def partition(chain):
    return canonical(chain.sampler.membership.labels[: len(X)].tolist())


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("name", WEIGHTS)
def test_the_step_samples_the_posterior_of_the_partition(name, others):
    options, prior = WEIGHTS[name]
    visited = [
        partition(each) for each, _ in chain(options, split_merges=3 * others, reseats=others)
    ]
    assert_frequencies(visited, posterior(prior))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        assert_frequencies(visited, posterior(prior, precision=1.5))


def split_merge(*arguments):
    split_or_merge(*arguments, 10)


def alone(move, options, x, summarize):
    [(started, _)] = chain(options, x, draws=1)
    rng = np.random.default_rng(1)
    stream, law = open_stream(rng), started.sampler.weights.law
    visited = []
    for _ in range(DRAWS):
        move(started.sampler.product, stream, law.log_v, law.discount)
        visited.append(summarize(started))
    return visited


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("move", [split_merge, reseat_rows])
def test_a_collapsed_move_alone_samples_the_posterior_of_the_partition(name, move):
    options, prior = WEIGHTS[name]
    assert_frequencies(alone(move, options, X, partition), posterior(prior))


@pytest.mark.parametrize("moves", ["sweep", "split-merge", "both"])
@pytest.mark.parametrize("name", ["mfm", "pitman-yor"])
def test_counts_give_the_posterior_of_the_expanded_table(name, moves):
    options, prior = WEIGHTS[name]
    counts = np.array([3, 0, 1, 2])
    rows, options = np.repeat(np.arange(4), counts), options | {"counts": counts}

    def of_labels(labels):
        tables = [np.bincount(rows[np.equal(labels, k)], minlength=4) for k in set(labels)]
        return tuple(sorted(tuple(table[counts > 0].tolist()) for table in tables))

    def of_chain(each):
        return tuple(sorted(tuple(s) for s in each.sampler.membership.shares.T.tolist() if any(s)))

    if moves == "split-merge":
        visited = alone(split_merge, options, X[:4], of_chain)
    else:
        visited = [of_chain(c) for c, _ in chain(options, X[:4], split_merges=moves == "both")]
    assert_frequencies(visited, grouped(posterior(prior, X[rows]), of_labels))


def test_a_cap_that_binds_restricts_the_posterior_and_does_not_distort_it():
    options, prior = WEIGHTS["dp"]
    visited = [partition(each) for each, _ in chain(options | {"max_components": 2})]
    assert_frequencies(visited, posterior(lambda n: prior(n) if len(n) <= 2 else -np.inf))


@pytest.mark.parametrize(
    ("weights", "prior", "hyperprior"),
    [
        (thali.DirichletProcess(), lambda a: restaurant_prior(a, 0.0), stats.gamma(2, scale=0.25)),
        (
            thali.PitmanYor(None, 0.3),
            lambda a: restaurant_prior(a, 0.3),
            stats.gamma(2, scale=0.25),
        ),
        (thali.FiniteMixtures(NUMBER, None), lambda a: finite_prior(a, NUMBER), stats.gamma(2)),
    ],
)
def test_a_learned_concentration_has_its_posterior(weights, prior, hyperprior):
    grid = hyperprior.ppf((np.arange(150) + 0.5) / 150)
    evidence = conjugate_evidence(X, 0.4, 3.5, SCALE)
    joint = [log_joint(len(X), prior(value), evidence) for value in grid]
    logs = np.array([list(each.values()) for each in joint])
    mass = np.exp(logs - logsumexp(logs))
    expected = mass.sum(1) @ np.log(grid), mass.sum(0) @ [max(labels) + 1 for labels in joint[0]]
    draws = chain({"weights": weights, "max_components": 30}, draws=10_000)
    assert_means([(p["concentration_log__"], max(partition(c)) + 1) for c, p in draws], expected)
