"""A user's family against stock PyMC: python -m benchmarks.families [PART...].

The family is the von Mises of docs/families.md, taken from that page.
"""

import tempfile

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp
from von_mises import VonMises

import thali

from .command import run_parts
from .timing import in_new_process, timed_chain

# One group lies across the cut at ±π.
WEIGHTS, DIRECTIONS, CONCENTRATIONS = np.array([[0.5, 0.3, 0.2], [np.pi, -1.0, 0.8], [4, 8, 12]])
GRID = np.linspace(-np.pi, np.pi, 24, endpoint=False)
STICKS = 6  # more would only slow NUTS down


def angles(rows=1000):
    rng = np.random.default_rng(0)
    groups = rng.choice(len(WEIGHTS), rows, p=WEIGHTS)
    return rng.vonmises(DIRECTIONS[groups], CONCENTRATIONS[groups])


def our_model(number):
    return thali.gaussian_mixture(angles(), number, columns={0: VonMises()})


def stock_model(number):
    """The same priors on the components. Directions start apart, and may cross the cut."""
    with pm.Model() as model:
        if number is None:
            number, alpha = STICKS, pm.Gamma("alpha", 2, 4)
            weights = pm.StickBreakingWeights("weights", alpha, STICKS - 1)
        else:
            weights = pm.Dirichlet("weights", np.ones(number))
        direction = pm.Uniform(
            "direction",
            -np.pi,
            np.pi,
            shape=number,
            default_transform=pm.distributions.transforms.circular,
            initval=np.linspace(-np.pi, np.pi, 2 * number + 1)[1::2],
        )
        concentration = pm.Gamma("concentration", 2, 0.1, shape=number)
        pm.Mixture("x", weights, pm.VonMises.dist(direction, concentration), observed=angles())
    return model


# Each one's model, number of components, warm-up, and draws when start-up is left out.
SAMPLERS = {
    "thali, number given": (our_model, 3, 200, 10_000),
    "thali, number inferred": (our_model, None, 200, 10_000),
    "PyMC, number given": (stock_model, 3, 1000, 2000),
    "PyMC, stick-breaking": (stock_model, None, 500, 1000),
}


def log_densities(idata):
    """(draw, angle): the mixture's log density on the grid, which labels cannot affect."""
    weights, direction, concentration = (
        idata.posterior[name].values.reshape(idata.posterior.sizes["draw"], -1, 1)
        for name in ("weights", "direction", "concentration")
    )
    return logsumexp(stats.vonmises.logpdf(GRID, concentration, direction), axis=1, b=weights)


def run(name, draws):
    """One chain: its log densities, their least bulk ESS, and the seconds a draw."""
    build, number, tune, _ = SAMPLERS[name]
    idata, seconds = timed_chain(build(number), draws, tune, random_seed=0)
    values = log_densities(idata)
    return values, min(float(az.ess(each[None])) for each in values.T), seconds


def print_ratios(rates):
    given, inferred, stock, sticks = rates
    print(
        f"Number given: {given / stock:.3g}x. Inferred: {inferred / sticks:.3g}x stick-breaking, "
        f"and {inferred / stock:.3g}x PyMC with the number given."
    )


def speed():
    """Effective draws a second after warm-up. The goal is 50x."""
    rates, means = [], []
    for name, (*_, draws) in SAMPLERS.items():
        values, ess, seconds = run(name, draws)
        rates.append(ess / draws / seconds)
        means.append(values.mean(axis=0))
        apart = np.max(np.abs(means[-1] - means[0]) / values.std(axis=0))
        print(
            f"{name}: {seconds * 1e3:.3f} ms a draw, ESS {ess:,.0f} of {draws:,}, "
            f"{rates[-1]:,.1f} ESS/s; means within {apart:.2f} sd of the first's",
            flush=True,
        )
    print_ratios(rates)


def first_run():
    """The same for 1,000 draws in a new process, with imports, compilation and warm-up."""
    rates = []
    for name in SAMPLERS:
        code = f"from benchmarks.families import run; print(run({name!r}, 1000)[1])"
        with tempfile.TemporaryDirectory() as cache:
            seconds, ess = in_new_process(
                code, NUMBA_CACHE_DIR=cache, PYTENSOR_FLAGS=f"base_compiledir={cache}"
            )
        rates.append(float(ess) / seconds)
        print(f"{name}: {seconds:.0f} s, ESS {float(ess):,.0f}, {rates[-1]:.1f} ESS/s", flush=True)
    print_ratios(rates)


if __name__ == "__main__":
    run_parts(__doc__, speed, first_run)
