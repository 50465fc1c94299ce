"""The families of categories, counts, spikes and intervals: their moves, and their predictions."""

import itertools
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
from thali.inference.mixture.families import categorical, counts
from thali.inference.mixture.families.gaussian import kernel
from thali.inference.mixture.moves.collapsed import reseat_rows
from thali.inference.mixture.moves.split_merge import split_or_merge
from thali.inference.mixture.predict import Densities
from thali.inference.numerics.simd import WIDTH
from thali.models.data.columns import Column
from thali.models.data.table import Table
from thali.models.families.categorical import Categorical
from thali.models.families.counts import Counts
from thali.models.families.gaussian.family import Gaussian
from thali.models.families.gaussian.student_t import StudentT
from thali.models.families.spikes import Spikes
from thali.models.mixture.spec import MixtureSpec, Weighting
from thali.models.spec import LogNormal

ROWS, SLOTS, TRIALS, NUMBER = 6, 4, 1200, [0.3, 0.3, 0.2, 0.2]
UNCOMPILED = {"mode": "FAST_COMPILE"}
LEVELS = Column("category", support=(0, 1, 2)), Column("ordinal", support=(1, 2, 3, 4, 5))
COUNTS = Column("count"), Column("count", transform="sqrt(n)")
RECORDED = Column(step=1.5, binned=True, ceiling=1.5), Column(floor=-0.3, spike=-9.0)


def levels(*columns):
    return Categorical(columns=columns, kinds=LEVELS).with_prior()


def tallies(*columns):
    prior = {"center": np.array([2.0, 5.0]), "dispersions": LogNormal(0.7, 0.8, 0.0)}
    return Counts(columns=columns, kinds=COUNTS, **prior)


def measures(kind=Gaussian, covariance="full", **more):
    scale = np.array([1.0, 0.6, 0.8] if covariance == "full" else [1.0, 0.8])
    prior = {"center": np.zeros(2), "mean_precision": 0.7, "excess_dof": 5.0, "scale": scale}
    return kind(columns=(0, 1), kinds=RECORDED, covariance=covariance, **prior, **more)


SPIKES = Spikes(columns=(1,), kinds=RECORDED[1:]).with_prior()
PRODUCTS = {
    "levels": (levels(0, 1),),
    "counts": (tallies(0, 1),),
    "intervals": (measures(),),
    "diagonal intervals": (measures(covariance="diagonal"),),
    "student intervals": (measures(StudentT, tails=4.0),),
    "all": (measures(), levels(2, 3), tallies(4, 5), SPIKES),
}


def model_of(families, rows=ROWS):
    width = 1 + max(j for family in families for j in family.columns)
    weights = Weighting.of(thali.FiniteMixtures(NUMBER, 0.8), SLOTS)
    spec = MixtureSpec(families, weights, SLOTS, np.ones((rows, width)))
    return spec, spec.build(Table(spec.values, tuple(range(width))))


def joint_draws(families):
    """Parameters, a table with gaps, and the true values behind its intervals."""
    unrecorded = tuple(replace(x, kinds=()) if isinstance(x, Gaussian) else x for x in families)
    model, rng = model_of(unrecorded)[1], np.random.default_rng(0)
    draw = pm.compile([], model.basic_RVs, random_seed=0, **UNCOMPILED)

    def draw_joint():
        with np.errstate(divide="ignore"):
            values = dict(zip([rv.name for rv in model.basic_RVs], draw(), strict=True))
        true = values.pop("x")
        x = true.copy()
        for j, kind in enumerate(RECORDED if isinstance(families[0], Gaussian) else ()):
            x[:, j] = kind.recorded(true[:, j])
        return values, np.where(rng.random(x.shape) < 0.15, np.nan, x), true

    return draw_joint


def densities_of(families, values, rows):
    used = values["weights"] > 0
    parts = {"weights": values["weights"][used]}
    for family in families:
        for name, axes in family.named(family.parameters).items():
            each = np.asarray(values.get(name, getattr(family, name, None)))
            parts[name] = each[used] if each.ndim == axes else np.repeat([each], used.sum(), axis=0)
    return Densities.of(families, Draws(np.array([[used.sum()]]), parts, {}), rows)


def check(name):
    families = PRODUCTS[name]
    spec, rng = model_of(families)[0], np.random.default_rng(1)
    options = MixtureOptions(rounds=4, split_merges=4, reseats=0.5)

    def advance(state):
        values, x, true = state
        chain = MixtureChain(replace(spec, values=x), options)
        chain.start(rng, 0, 1)
        with np.errstate(divide="ignore"):
            chain.read(values | {"weights": np.log(values["weights"])})
        block, order, true = chain.sampler.blocks[0], chain.table.order, true.copy()
        if recorded := isinstance(families[0], Gaussian):
            cells = block.tally.rows.tiles[0, :, :ROWS].T
            cells[:], block.rounding[0] = true[order, :2] - block.origin, 0.7
        chain.advance()
        if recorded:
            true[order, :2] = cells + block.origin
        written = chain.write()
        return values | written | {"weights": np.exp(written["weights"])}, x, true

    def statistics(state):
        values, x, true = state
        weights, found = values["weights"], []
        for name, each in sorted(values.items()):
            if name.endswith(("logits", "means", "factors")):
                found += [*weights @ np.tanh(each), *weights @ np.tanh(each) ** 2]
            elif name.endswith(("concentration", "shares", "dispersions")):
                found += [*np.log(each), *np.log(each) ** 2]
        fit = densities_of(families, values, x).log_density(x)
        hidden = np.tanh(np.where(np.isnan(x) | (x == -9), 0, true - x)[:, :2])
        found += [*hidden.mean(0), *np.mean(hidden**2, 0), np.mean(hidden.prod(axis=1))]
        return [*found, np.count_nonzero(weights), weights @ weights, np.tanh(fit / 10).mean()]

    assert ROWS <= WIDTH
    assert_invariant(joint_draws(families), advance, statistics, TRIALS)


@pytest.mark.parametrize("name", PRODUCTS)
def test_all_moves_together(name):
    check(name)


def wrong_levels(monkeypatch):
    condition = categorical.LevelBlock.condition

    def shifted(block, family):
        condition(block, family)
        block.tally.prior[0] += 1.0

    monkeypatch.setattr(categorical.LevelBlock, "condition", shifted)


def wrong_counts(monkeypatch):
    answer = counts.CountBlock.draw_latent
    monkeypatch.setattr(counts.CountBlock, "draw_latent", lambda *a: 0.8 * answer(*a))


def wrong_intervals(monkeypatch):
    draw = kernel.draw_intervals
    monkeypatch.setattr(kernel, "draw_intervals", lambda s, at, x, k: draw(s, at, x + 0.1, k))


@pytest.mark.parametrize("spoil", [wrong_levels, wrong_counts, wrong_intervals])
def test_the_check_fails_on_a_wrong_target(monkeypatch, spoil):
    spoil(monkeypatch)
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        check(spoil.__name__.removeprefix("wrong_"))


def level_evidence(x, tally):
    """A category of three levels; and a scale of five, cut as 12|345, 1|2, 3|45 and 4|5."""
    sides = [(0, [[0], [1], [2]]), (1, [[1, 2], [3, 4, 5]]), (1, [[1], [2]])]
    sides += [(1, [[3], [4, 5]]), (1, [[4], [5]])]
    shares, result = iter(tally.shares), 0.0
    for concentration, (column, parts) in zip(tally.concentration, sides, strict=True):
        a = concentration * np.array([next(shares) for _ in parts])
        n = np.array([np.isin(x[:, column], part).sum() for part in parts])
        result += np.log(special.poch(a, n).prod() / special.poch(a.sum(), n.sum()))
    return result


def count_evidence(x, tally):
    """One count after another, each beta negative binomial."""
    result = 0.0
    for column, r, center in zip([x[:, 0], x[:, 1] ** 2], tally.dispersions, [2, 5], strict=True):
        a, b = 0.5, 1 + 0.5 * r / center
        for n in column[~np.isnan(column)]:
            result += special.betaln(a + n, b + r) - special.betaln(a, b)
            a, b = a + n, b + r
    return result


@pytest.mark.parametrize("move", [lambda *a: split_or_merge(*a, 10), reseat_rows])
@pytest.mark.parametrize(
    ("name", "evidence"), [("levels", level_evidence), ("counts", count_evidence)]
)
def test_a_collapsed_move_alone_samples_the_posterior_of_the_partition(name, evidence, move):
    x = np.array([[0, 1], [0, 2], [2, 5], [2, 4], [1, np.nan]])
    chain = MixtureChain(replace(model_of(PRODUCTS[name])[0], values=x), MixtureOptions())
    chain.start(np.random.default_rng(0), 0, 1)
    chain.advance()
    sampler, visited = chain.sampler, []
    for _ in range(20_000):
        move(sampler.product, chain.stream, sampler.weights.law.log_v, sampler.weights.law.discount)
        visited.append(canonical(sampler.membership.labels[:5].tolist()))

    def posterior(power):
        def of_rows(rows):
            return power * evidence(x[list(rows)], sampler.blocks[0].tally)

        return normalized(log_joint(5, finite_prior(0.8, NUMBER), of_rows))

    assert_frequencies(visited, posterior(1.0))
    with pytest.raises(AssertionError, match="Monte Carlo error"):
        assert_frequencies(visited, posterior(1.5))


def test_the_matcher_recovers_the_spec():
    spec, model = model_of(PRODUCTS["all"])
    assert_same_spec(thali.MixtureGibbs(model=model).chain.spec.families[1:], spec.families[1:])


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_kernels_have_the_density_of_the_model(name):
    """The two approximations of a box differ only where a row has several intervals."""
    families, draw = PRODUCTS[name], joint_draws(PRODUCTS[name])
    _, model = model_of(families)
    for _ in range(3):
        values, x, _ = draw()
        if isinstance(families[0], Gaussian):
            x[(x[:, 1] == -0.3) & ~np.isnan(x[:, 0]), 1] = 0.2
        given = {model[name]: each for name, each in values.items()}
        logp = pm.logp(pm.do(model, given, make_interventions_shared=False)["x"], x)
        found = densities_of(families, values, x).log_density(x)
        np.testing.assert_allclose(found, logp.eval(**UNCOMPILED), atol=0.02)


def one_component(kinds, sd=1.0, tails=None):
    """Three columns with correlations of 0.7."""
    covariance, means = sd**2 * (0.7 + 0.3 * np.eye(3)), np.array([0.2, -0.1, 0.4])
    factors = np.linalg.cholesky(covariance)[np.tril_indices(3)]
    family = (StudentT if tails else Gaussian)(columns=(0, 1, 2), kinds=kinds)
    values = {"weights": np.ones(1), "means": means[None], "factors": factors[None], "tails": tails}
    law = stats.multivariate_t(means, covariance, tails or 1e8, seed=0)
    return family, densities_of([family], values, means[None]), law


@pytest.mark.parametrize("tails", [None, 4.0])
@pytest.mark.parametrize("step", [0.3, 1.0, 4.0])
def test_boxes_have_their_probabilities(step, tails):
    kinds = (Column(step=step, binned=True, floor=-step, ceiling=step),) * 3
    family, densities, law = one_component(kinds, tails=tails)
    grid = np.array(list(itertools.product([-step, 0, step], repeat=3)))
    chances = np.exp(densities.log_density(grid)) * step ** np.sum(grid == 0, axis=1)
    rows = family.observe(law.rvs(400_000))
    expected = [np.mean((rows == cell).all(axis=1)) for cell in grid]
    np.testing.assert_allclose(chances, expected, rtol=0.05, atol=0.004)


@pytest.mark.parametrize("tails", [None, 8.0])
def test_a_gap_beside_censored_cells_has_its_conditional_law(tails):
    family, densities, law = one_component((Column(floor=0.0),) * 3, tails=tails)
    rows, row = family.observe(law.rvs(400_000)), np.array([[np.nan, 0.0, 0.0]])
    expected = rows[(rows[:, 1:] == 0).all(axis=1), 0]
    drawn = densities.draw_gaps(row, 40_000, np.random.default_rng(0))
    found = densities.fill(row)[0, 0], drawn.mean(), np.mean(drawn == 0)
    np.testing.assert_allclose(found, [expected.mean()] * 2 + [np.mean(expected == 0)], atol=0.02)


def test_the_mean_of_a_discrete_or_spiked_gap_is_that_of_its_draws():
    families = PRODUCTS["all"]
    values, x, _ = joint_draws(families)()
    row = np.array([[0.0, np.nan, 1.0, np.nan, np.nan, np.nan]])
    densities = densities_of(families, values, x)
    drawn = densities.draw_gaps(row, 20_000, np.random.default_rng(0))
    assert_means(drawn, densities.fill(row)[np.isnan(row)])
    assert set(drawn[:, 1]) <= {1, 2, 3, 4, 5}
    assert (drawn[:, 0] == -9).any()
