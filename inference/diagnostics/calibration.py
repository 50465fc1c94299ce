"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari & Gelman 2018)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import scipy
from numpy.typing import ArrayLike

Quantities = Callable[[Mapping[str, np.ndarray]], Mapping[str, ArrayLike]]

_RANKED = 19  # draws that each truth is ranked among, so that there are 20 ranks
_FALSE_ALARM = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """Where true values fell among their posterior draws.

    Attributes
    ----------
    ranks : dict of name to array (simulation, ...)
        Each rank as a fraction. They are uniform on (0, 1) if the sampler is right.
    """

    ranks: dict[str, np.ndarray]

    @property
    def p_values(self) -> dict[str, float]:
        """Each quantity's test of uniformity, corrected for its number of entries.

        One Kolmogorov-Smirnov test looks for bias; another, on the ranks' distance from the
        middle, looks for a posterior that is too narrow or too wide.
        """
        result = {}
        for name, ranks in self.ranks.items():
            flat = ranks.reshape(len(ranks), -1)
            tests = scipy.stats.kstest(np.hstack([flat, np.abs(2 * flat - 1)]), "uniform").pvalue
            result[name] = min(1.0, float(tests.min()) * tests.size)
        return result

    @property
    def passed(self) -> bool:
        """Whether all ranks look uniform. A right sampler fails at most 1 time in 100."""
        return min(self.p_values.values()) * len(self.ranks) > _FALSE_ALARM

    def __repr__(self) -> str:
        if self.passed:
            return "Calibrated: the ranks of the true values look uniform."
        name, p = min(self.p_values.items(), key=lambda item: item[1])
        return (
            f"Not calibrated: the ranks of {name} are not uniform (p = {p:.1g}). If more `tune` "
            "and `draws` do not mend that, the sampler does not match the model."
        )


def calibrate(
    model: pm.Model,
    quantities: Quantities | None = None,
    *,
    simulations: int = 100,
    draws: int = 400,
    tune: int = 400,
    step: Callable[[], Any] | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> Calibration:
    """Check that sampling a model recovers parameters drawn from its own prior.

    Each simulation draws parameters and data from the model, samples the posterior given those
    data, and ranks the true values among the draws. The model itself is not changed.

    Parameters
    ----------
    model : pymc.Model
        A model with observed variables, and proper priors. Only the data's shape is used.
    quantities : callable, optional
        Takes one draw, as a dict of the model's variables with the data among them, and returns a
        dict of the quantities to check. The default is every free variable. For a mixture, return
        what labels cannot affect, such as sorted weights.
    simulations, draws, tune : int
        The number of data sets, and the length of the one chain that samples each.
    step : callable, optional
        Makes the step methods, inside the model's context. The default is `pm.sample`'s choice.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mean"), observed=np.zeros(5))
    >>> calibrate(model, simulations=5, draws=100, tune=100, random_seed=0).passed
    True
    """
    if not model.observed_RVs:
        raise ValueError("The model has no data to simulate. Give a variable `observed=`.")
    if model.potentials:
        raise ValueError(
            "A model with a Potential cannot be simulated. Write it as a distribution."
        )
    if draws < _RANKED or simulations < 2:
        raise ValueError(f"Calibration needs at least {_RANKED} draws and 2 simulations.")
    rng = np.random.default_rng(random_seed)
    seeds = iter(rng.integers(2**62, size=simulations + 1).tolist())  # PyMC copies a Generator
    variables = model.free_RVs + model.deterministics + model.observed_RVs
    truths = dict(
        zip(
            (variable.name for variable in variables),
            pm.draw(variables, simulations, random_seed=next(seeds)),
            strict=True,
        )
    )
    free = [rv.name for rv in model.free_RVs]
    measure = quantities or (lambda draw: {name: draw[name] for name in free})
    kept = np.linspace(draws - 1, 0, _RANKED, endpoint=False).astype(int)
    starts: dict[Any, Any] = {
        rv.name: start for rv, start in model.rvs_to_initial_values.items() if start is not None
    }

    ranks: dict[str, list[np.ndarray]] = {}
    for simulation in range(simulations):
        truth = {name: np.asarray(values[simulation]) for name, values in truths.items()}
        # Shared data leave the graph the same each time, so its compiled code is reused.
        data: dict[Any, Any] = {
            rv: pytensor.shared(truth[rv.name], shape=rv.type.shape) for rv in model.observed_RVs
        }
        with _observing(model, data):
            idata = pm.sample(
                draws,
                tune=tune,
                chains=1,
                step=step() if step else None,
                initvals=starts,
                random_seed=next(seeds),
                quiet=True,
                compute_convergence_checks=False,
            )
        chain = {name: values.values[0] for name, values in idata["posterior"].data_vars.items()}
        posterior = [measure(truth | {name: x[i] for name, x in chain.items()}) for i in kept]
        for name, value in measure(truth).items():
            others = np.array([draw[name] for draw in posterior])
            ranks.setdefault(name, []).append(_rank(np.asarray(value), others, rng))
    return Calibration({name: np.array(values) for name, values in ranks.items()})


def _observing(model: pm.Model, data: dict[Any, Any]) -> pm.Model:
    """A copy of the model with other data. `pm.observe` refuses to see initial values."""
    starts = model.rvs_to_initial_values
    model.rvs_to_initial_values = dict.fromkeys(starts)
    try:
        return pm.observe(model, data)
    finally:
        model.rvs_to_initial_values = starts


def _rank(truth: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rank with its ties broken at random, spread over its cell so as to be continuous."""
    below, tied = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    return (below + rng.random(truth.shape) * (tied + 1)) / (len(draws) + 1)
