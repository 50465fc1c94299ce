"""The step method for Gaussian mixtures."""

from functools import cache
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from rich.progress import TextColumn
from rich.table import Column
from threadpoolctl import threadpool_limits

from ...models.families.gaussian.factors import InverseWishartFactorsRV, WishartScaleRV
from ...models.families.gaussian.means import ConjugateMeansRV, IndependentMeansRV
from ...models.mixture.builder import gaussian_mixture
from ...models.mixture.likelihood import GaussianMixtureRV
from ...models.mixture.weights import WeightsRV
from ..mixture.schedule import plan
from ..numerics.streams import Stream
from .base import Step, register
from .graph import Point, value_name
from .mixture_chain import Layout, MixtureChain
from .mixture_data import Arranged, arrange
from .mixture_graph import read_mixture
from .values import Inputs

_DATA = {"data", "counts", "labels"}


@register
class MixtureGibbs(Step):
    """Blocked Gibbs sampling with split-merge moves, for `GaussianMixture` under thali's priors.

    A bare `pm.sample()` chooses it. Make one yourself only to set its options.

    Parameters
    ----------
    likelihood : variable, optional
        The observed `GaussianMixture`, if the model has several.
    model : pymc.Model, optional
    search : bool
        Whether warm-up begins by searching for the best mode, wherever the chain starts.
    repeat : bool
        Whether to prefer better draws to faster ones, as `fit_mixture` does. A draw on a small
        table is then several rounds of all moves even if the number of components is given, and
        four times as many if warm-up finds the number of clusters in doubt.
    rounds : int, optional
        The rounds in each draw, whatever the table's size.
    split_merges : float, optional
        Attempts to split or merge in each round. By default, as many as cost about one round.
    reseats : float, optional
        The share of rounds that also make a collapsed sweep, where the prior allows one. By default
        only small tables of several columns get any.
    threads : int
        Threads that share each sweep. The draws do not depend on it.

    Examples
    --------
    >>> import numpy as np, thali
    >>> model = thali.gaussian_mixture(np.random.default_rng(0).normal(size=(50, 2)))
    >>> step = thali.MixtureGibbs(model=model, rounds=5)
    """

    name = "mixture"
    claims = (
        WeightsRV,
        ConjugateMeansRV,
        IndependentMeansRV,
        InverseWishartFactorsRV,
        WishartScaleRV,
    )
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "loglik": (float, []),
        "n_clusters": (int, []),
        "n_components": (int, []),
        "capped": (bool, []),
        "held": (object, []),
    }

    def __init__(
        self,
        likelihood: Any = None,
        model: pm.Model | None = None,
        *,
        search: bool = True,
        repeat: bool = False,
        rounds: int | None = None,
        split_merges: float | None = None,
        reseats: float | None = None,
        threads: int = 1,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        graph = read_mixture(model, only_mixture(model) if likelihood is None else likelihood)
        keys = {role: value_name(model, rv) for role, rv in graph.owned.items()}
        self.layout = Layout(keys, *graph[2:])
        self.inputs = Inputs(model, graph.inputs)
        self.search, self.repeat, self.threads = search, repeat, threads
        self.asked = {"rounds": rounds, "split_merges": split_merges, "reseats": reseats}
        self._table: Arranged | None = None
        super().__init__(model, list(graph.owned.values()), rng)

    @classmethod
    def targets(cls, model: pm.Model) -> list[Any]:
        return [rv for rv in model.observed_RVs if isinstance(rv.owner.op, GaussianMixtureRV)]

    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        changed = self.inputs.refresh(point)
        if self.chain is None or changed or not self.chain.wrote(point):
            self._catch_up(point, changed, stream)
        chain = self.chain
        sampler, weights = chain.sampler, chain.sampler.weights
        if self.tune:
            chain.numbers.append(sampler.occupied)
        if chain.schedule is None or (self.tune and self.iteration % 20 == 0):
            # A number of clusters that is in real doubt is the slowest thing to mix.
            doubtful = self.repeat and self.iteration > 0 and np.std(chain.numbers[1:]) > 1
            effort = 4 if doubtful else int(self.repeat or chain.varies)
            chain.schedule = plan(sampler, chain.symmetric, effort, self.asked)
        rounds, capped = chain.schedule.rounds, False
        for turn in range(self.iteration * rounds, (self.iteration + 1) * rounds):
            sampler.update(self.rng, stream, chain.schedule.moves(turn), 0.1 if self.tune else 0.0)
            sampler.sweep(stream)
            capped |= sampler.overflowed
        if weights is not None and weights.prior.infinite:
            sampler.gather_rest(self.rng, stream)
        statistics = {
            "loglik": sampler.log_likelihood,
            "n_clusters": sampler.count(compact=False),
            "n_components": sampler.size,
            "capped": capped or (chain.varies and sampler.size == chain.slots),
            "held": chain.state.clusters.counts[: chain.slots].copy(),
        }
        return chain.write(), statistics

    def start_chain(self, point: Point) -> MixtureChain:
        return MixtureChain(self.layout, self._arranged(set()), point, self.threads)

    def prepare(self) -> None:
        _load_kernels()
        self._arranged(self.inputs.refresh_fixed())

    def _arranged(self, changed: set[str]) -> Arranged:
        if self._table is None or changed & _DATA:
            self._table = arrange(self.inputs.values, self.layout.student)
        return self._table

    def _catch_up(self, point: Point, changed: set[str], stream: Stream) -> None:
        """Bring the chain up to date with a point or with inputs that it has not seen."""
        values = self.inputs.values
        if self.chain is None or changed & _DATA:
            self._arranged(changed)
            self.chain = self.start_chain(point)
        chain = self.chain
        chain.read_prior(values, point)
        if chain.wrote(point) and not changed & {"weights", "tails"}:
            return
        chain.read_components(values, point)
        if self.search and self.tune and self.iteration == 0:
            # Its products are small, and BLAS's threads would only fight the other chains'.
            with threadpool_limits(1):
                chain.search(values, self.rng, stream)
        chain.sampler.relabel(stream)

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, Any]]:
        column = TextColumn("{task.fields[n_clusters]}", table_column=Column("Clusters", ratio=1))
        return [column], {"n_clusters": np.zeros(n_chains, int).tolist()}


@cache
def _load_kernels() -> None:
    """Compile or load the kernels, by one step on a tiny table."""
    model = gaussian_mixture(np.r_[np.log(np.arange(1.0, 13.0)), np.nan])
    MixtureGibbs(model=model, rounds=1, split_merges=1, reseats=0).rehearse(model)


def only_mixture(model: pm.Model) -> Any:
    """The model's one observed mixture."""
    found = MixtureGibbs.targets(model)
    if len(found) != 1:
        raise ValueError(f"The model must have one observed GaussianMixture, but has {len(found)}.")
    return found[0]
