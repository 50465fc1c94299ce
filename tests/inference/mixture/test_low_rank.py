"""The low-rank family: its moves against the joint law, and its densities by brute force."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from harness import assert_frequencies, assert_invariant, assert_means, assert_same_spec
from mixture_oracle import canonical, finite_prior, log_joint, normalized
from scipy import special, stats

import thali
from thali.inference.draws import Draws
from thali.inference.mixture.chain import MixtureChain, MixtureOptions
from thali.inference.mixture.families.low_rank import block, columns
from thali.inference.mixture.moves.bookkeeping import rebuild
from thali.inference.mixture.moves.collapsed import reseat_rows
from thali.inference.mixture.moves.split_merge import split_or_merge
from thali.inference.mixture.predict import Densities
from thali.models.data.columns import Column
from thali.models.data.table import Table
from thali.models.families.gaussian.family import Gaussian
from thali.models.families.low_rank.family import LowRank
from thali.models.families.low_rank.regression import SHIFT_SD
from thali.models.families.shared import Shared
from thali.models.mixture.spec import MixtureSpec, Weighting

ROWS, COLUMNS, SLOTS, TRIALS, NUMBER = 5, 4, 4, 800, [0.3, 0.3, 0.2, 0.2]
CENTER, UNIT = np.array([0.5, -1.0, 2.0, 0.0]), np.array([0.7, 0.4, 1.1, 0.6])
RECORDED = Column(step=1.5, binned=True), Column(floor=-1.0), Column(ceiling=2.0), Column()


def low_rank(rank=2, kinds=(), selects=True):
    prior = {"center": np.zeros(2), "mean_precision": 0.7, "excess_dof": 5.0}
    place = {"columns": (0, 1), "prefix": "latent_", "dim": "factor"}
    latent = Gaussian(**place, **prior, scale=np.array([1.0, 0.6, 0.8])) if rank else None
    return LowRank(
        columns=(0, 1, 2, 3), kinds=kinds, center=CENTER, unit=UNIT, latent=latent, selects=selects
    )


def model_of(family, x=None):
    x = np.ones((ROWS, COLUMNS)) if x is None else x
    spec = MixtureSpec((family,), Weighting.of(thali.FiniteMixtures(NUMBER, 0.8), SLOTS), SLOTS, x)
    return spec, spec.build(Table(spec.values, tuple(range(COLUMNS))))


def moments(values):
    """Each slot's mean and D x D covariance, straight from the model's definition."""
    sd, rank = np.sqrt(values["noise"][0]), 2 * ("loadings" in values)
    means = np.where(
        values.get("relevant", 0), values.get("shifts", np.zeros((SLOTS, 1))), values["offset"]
    )
    covariances = np.tile(np.eye(COLUMNS), (SLOTS, 1, 1))
    if rank:
        roots, w = np.zeros((SLOTS, 2, 2)), values["loadings"][0]
        roots[:, *np.tril_indices(2)] = values["latent_factors"]
        means = means + values["latent_means"] @ w.T
        covariances += w @ roots @ roots.mT @ w.T
    return CENTER + sd * means, covariances * np.outer(sd, sd)


def joint_draws(family, gaps):
    model, rng = model_of(replace(family, kinds=()))[1], np.random.default_rng(0)
    draw = pm.compile([], model.basic_RVs, random_seed=0, mode="FAST_COMPILE")

    def draw_joint():
        with np.errstate(divide="ignore"):
            values = dict(zip([rv.name for rv in model.basic_RVs], draw(), strict=True))
        true = values.pop("x")
        x = np.where(rng.random(true.shape) < gaps, np.nan, family.observe(true.copy()))
        return values, x, true

    return draw_joint


def densities_of(family, values, rows):
    used = np.flatnonzero(values["weights"] > 0)
    parts = {
        name: Shared(values[name], 0 * used) if name in family.shared else values[name][used]
        for name in ["weights", *family.parameters]
    }
    return Densities.of([family], Draws(np.array([[len(used)]]), parts, {}), rows)


def statistics(state):
    values, x, true = state
    weights, (means, covariances) = values["weights"], moments(values)
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    near = np.exp(-(np.nan_to_num(x[:, None] - means) ** 2) / variances / 2).mean(axis=2)
    white = np.vecdot(r := true[:, None] - means, np.matvec(np.linalg.inv(covariances), r))
    hidden = np.tanh(np.where(np.isnan(x), 0, true - x))
    return [
        np.count_nonzero(weights),
        weights @ weights,
        relevant := np.mean(values.get("relevant", 0)),
        share := values.get("relevant_share", 0),
        (share - relevant) ** 2,
        *np.log(values["noise"][0]),
        *weights @ np.tanh((means - CENTER) / 10) ** 2,
        weights @ np.log(variances / values["noise"]).mean(axis=1),
        (near @ weights).mean(),
        np.where(weights > 0, near, 0).max(axis=1).mean(),
        np.log(np.where(weights > 0, white, np.inf).min(axis=1))[~np.isnan(x).any(axis=1)].sum(),
        *hidden.mean(axis=0),
        *np.mean(hidden**2, axis=0),
    ]


def check(family, gaps=0.0, every=1, **schedule):
    spec, rng = model_of(family)[0], np.random.default_rng(1)
    options = MixtureOptions(**{"rounds": 3, "split_merges": 4, "reseats": 0.5} | schedule)

    def advance(state):
        values, x, true = state
        chain = MixtureChain(replace(spec, values=x), options)
        chain.start(rng, 0, 1)
        with np.errstate(divide="ignore"):
            chain.read(values | {"weights": np.log(values["weights"])})
        own, seen = chain.sampler.blocks[0], ~np.isnan(x)
        own.cells[seen], own.every = true[seen], every
        chain.advance()
        written = chain.write()
        return written | {"weights": np.exp(written["weights"])}, x, np.where(seen, own.cells, true)

    assert_invariant(joint_draws(family, gaps), advance, statistics, TRIALS)


@pytest.mark.parametrize(
    ("rank", "kinds", "gaps", "every"), [(2, (), 0, 2), (0, (), 0.3, 2), (2, RECORDED, 0.25, 1)]
)
def test_all_moves_together(rank, kinds, gaps, every):
    check(low_rank(rank, kinds), gaps, every)


@pytest.mark.parametrize("selects", [True, False])
def test_drawn_gaps_may_stand_as_data(monkeypatch, selects):
    monkeypatch.setattr(block, "_FEW", 0)
    check(low_rank(selects=selects), 0.3, 2, split_merges=0, reseats=0)


def test_the_check_fails_on_other_odds_of_relevance(monkeypatch):
    draw = columns.draw_columns

    def keener(values, common, own, *rest):
        return draw(values, common, own._replace(log_occam=own.log_occam + 1), *rest)

    monkeypatch.setattr(block, "draw_columns", keener)
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check(low_rank(0), rounds=1)


@pytest.mark.parametrize("move", [lambda *a: split_or_merge(*a, 10), reseat_rows])
def test_a_collapsed_move_alone_samples_the_posterior_of_the_partition(move):
    left = np.array([[0.0, 1], [0.5, 2], [2, 4], [2.5, 3], [1, -1]])
    chain = MixtureChain(model_of(low_rank(0))[0], MixtureOptions())
    chain.start(np.random.default_rng(0), 0, 1)
    sampler, tally = chain.sampler, chain.sampler.blocks[0].tally
    tally.width[0], tally.cells[:10] = 2, left.ravel()
    rebuild(sampler.product)
    states, law = [], sampler.weights.law
    for _ in range(20_000):
        move(sampler.product, chain.stream, law.log_v, law.discount)
        states.append(canonical(sampler.membership.labels[:ROWS].tolist()))

    def evidence(rows):
        law = stats.multivariate_normal(cov=np.eye(len(rows)) + SHIFT_SD**2)
        return law.logpdf(left[list(rows)].T).sum()

    assert_frequencies(states, normalized(log_joint(ROWS, finite_prior(0.8, NUMBER), evidence)))


def brute_force(values, row):
    """The log density of a row's cells under each slot, and its conditional means."""
    seen, terms, filled = ~np.isnan(row), [], []
    for mean, covariance in zip(*moments(values), strict=True):
        known = covariance[np.ix_(seen, seen)]
        terms.append(
            stats.multivariate_normal(mean[seen], known).logpdf(row[seen]) if seen.any() else 0
        )
        filled.append(mean + covariance[:, seen] @ np.linalg.solve(known, (row - mean)[seen]))
    return np.array(terms), np.array(filled)


@pytest.mark.parametrize(("rank", "selects"), [(0, True), (2, True), (2, False)])
def test_densities_and_imputations_are_those_of_the_full_matrices(rank, selects):
    family = low_rank(rank, selects=selects)
    draw = joint_draws(family, 0.3)
    for _ in range(20):
        values, x, _ = draw()
        terms, filled = map(np.array, zip(*(brute_force(values, row) for row in x), strict=True))
        densities = densities_of(family, values, x)
        expected = special.logsumexp(terms, axis=1, b=values["weights"])
        np.testing.assert_allclose(densities.log_density(x), expected, atol=1e-8)
        chances = values["weights"] * np.exp(terms - expected[:, None])
        np.testing.assert_allclose(densities.fill(x), np.vecmat(chances, filled), atol=1e-7)
    for rows in (x, np.nan_to_num(x)):
        logp = family.logp(
            pm.math.constant(rows), {k: pm.math.constant(v) for k, v in values.items()}
        )
        expected = [brute_force(values, row)[0] for row in rows]
        np.testing.assert_allclose(logp.eval(mode="FAST_COMPILE"), expected, atol=1e-8)
    x[0, :3] = np.nan
    drawn = densities.draw_gaps(x, 4000, np.random.default_rng(0))
    assert_means(drawn, densities.fill(x)[np.isnan(x)])


def test_simulated_rows_have_the_models_moments():
    values, x, _ = joint_draws(family := low_rank(), 0)()
    parts = densities_of(family, values, x).components
    rows = family.draw_rows(np.random.default_rng(0), np.zeros(20_000, int), parts)
    mean, covariance = (each[0] for each in moments(values))
    assert_means(np.c_[rows, (rows - mean) * (rows - mean)[:, :1]], [*mean, *covariance[0]])


def test_a_censored_cell_has_its_tail_probability():
    family = low_rank(2, (Column(floor=0.0), *[Column()] * 3))
    draw, errors = joint_draws(family, 0), []
    for _ in range(30):
        values, x, _ = draw()
        for row in x[x[:, 0] == 0]:
            terms, filled = brute_force(values, np.r_[np.nan, row[1:]])
            sd = np.linalg.inv(moments(values)[1])[:, 0, 0] ** -0.5
            terms += stats.norm.logcdf(0, filled[:, 0], sd)
            given = {k: pm.math.constant(v) for k, v in values.items()}
            if not errors:
                logp = family.logp(pm.math.constant(row[None]), given).eval(mode="FAST_COMPILE")
                np.testing.assert_allclose(logp[0], terms, atol=1e-8)
            found = densities_of(family, values, x).log_density(row[None])
            errors.append(found[0] - special.logsumexp(terms, b=values["weights"]))
    # Predictions use Laplace's method, which four columns suit worst.
    assert np.median(np.abs(errors)) < 0.02


def test_the_matcher_recovers_the_spec():
    spec, model = model_of(low_rank())
    assert_same_spec(thali.MixtureGibbs(model=model).chain.spec, spec)
