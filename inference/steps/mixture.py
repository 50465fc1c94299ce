"""The step method for Gaussian mixtures."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from rich.progress import TextColumn
from rich.table import Column

from ...models.core import UnsupportedModelError
from ...models.data.table import require_in_range
from ...models.families.product import MixtureRV
from ...models.mixture.spec import MixtureSpec, Weighting
from ..mixture.chain import MixtureChain, MixtureOptions
from .chain_step import ChainStep
from .dispatch import register
from .graph import other_uses, parameters, parents
from .matcher import GraphMatcher, Match, match
from .values import evaluate


@register
class MixtureGibbs(ChainStep):
    """Blocked Gibbs sampling with split-merge moves, for a mixture under thali's priors.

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
    default_tune_steps = MixtureChain.default_tune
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
        self.options = MixtureOptions(search, repeat, rounds, split_merges, reseats, threads)
        likelihood = only_mixture(model) if likelihood is None else likelihood
        super().__init__(model, self.match(model, likelihood), rng)

    @classmethod
    def targets(cls, model: pm.Model) -> list[Any]:
        return [rv for rv in model.observed_RVs if isinstance(rv.owner.op, MixtureRV)]

    @classmethod
    def match(cls, model: pm.Model, target: Any) -> Match[MixtureSpec]:
        return match(model, lambda matcher: _checked(matcher, target))

    def new_chain(self, spec: MixtureSpec) -> MixtureChain:
        chain = MixtureChain(spec, self.options)
        plain = [j for family in spec.families if not family.kinds for j in family.columns]
        values = chain.table.values
        if len(plain) < values.shape[1]:
            values = np.where(np.isin(range(values.shape[1]), plain), values, np.nan)
        require_in_range(values)
        return chain

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, Any]]:
        column = TextColumn("{task.fields[n_clusters]}", table_column=Column("Clusters", ratio=1))
        return [column], {"n_clusters": np.zeros(n_chains, int).tolist()}


def _checked(matcher: GraphMatcher, likelihood: Any) -> MixtureSpec:
    """The Spec, unless the graph uses it in a way that the chain is not exact for."""
    model, spec = matcher.model, MixtureSpec.recover(matcher, likelihood)
    if likelihood.ndim != 2 or parents(model, [spec.counts, spec.labels]):
        raise UnsupportedModelError(
            f"the rows, counts and labels of {likelihood.name!r} must be data"
        )
    if not isinstance(spec.weights, Weighting):
        for rv in parents(model, [spec.weights, *matcher.slots]):
            if getattr(rv.owner.op, "needs_own_step", False):
                uses = ", ".join(repr(use.name) for use in other_uses(model, rv, []))
                raise UnsupportedModelError(
                    f"{rv.name!r} varies in size, so it must be the weights of one mixture, "
                    f"unchanged, and nothing else; but it feeds {uses}"
                )
    if spec.varies and np.any(evaluate(spec.labels) >= 0):
        raise UnsupportedModelError("known labels need the weights to have a fixed size")
    for rv in parents(model, parameters(likelihood)) if spec.infinite else ():
        if rv not in matcher.variables.values():
            raise UnsupportedModelError(
                f"under an infinite prior, {rv.name!r} must be fixed or a LearnedGamma"
            )
    return spec


def only_mixture(model: pm.Model) -> Any:
    """The model's one observed mixture."""
    found = MixtureGibbs.targets(model)
    if len(found) != 1:
        raise ValueError(f"The model must have one observed GaussianMixture, but has {len(found)}.")
    return found[0]
