"""The step for a feature matrix under any likelihood."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ...models.core import UnsupportedModelError
from ...models.features.laws import FeatureMatrix
from ..features.cellwise import CellwiseChain
from .dispatch import register
from .feature_base import FeatureStep
from .feature_patterns import feature_matrix
from .features import FeatureGibbs
from .graph import Point
from .matcher import Match, match


@register
class ColumnGibbs(FeatureStep):
    """An exact step for Z in any model, at up to three evaluations of `logp` a column.

    `pm.sample` picks it wherever `FeatureGibbs` does not apply, and NUTS takes the loadings.

    The terms that depend on Z are evaluated with a column all 0 and all 1. Their differences, row
    by row, define a stand-in likelihood q, under which the cells are redrawn in random order.
    The result is accepted with probability [p(new)/q(new)] / [p(old)/q(old)]. That is 1 if each
    row's likelihood involves its own features only. If not, warm-up shrinks the block of rows
    that is redrawn at once, down to one. Unless Z has initial values, the first half of warm-up
    is annealed, so that rows do not freeze in the first pattern that they meet.

    Parameters
    ----------
    z : variable, optional
        The feature matrix. The default is the model's first.
    model : pymc.Model, optional

    Examples
    --------
    >>> import thali
    >>> with pm.Model():
    ...     z = thali.IndianBuffet("z", 1.0, shape=(3, 12))
    ...     _ = pm.Poisson("y", 0.1 + 5 * z.sum(axis=1), observed=[0, 5, 11])
    ...     idata = pm.sample(100, tune=20, chains=1, quiet=True)
    """

    name = "feature_columns"
    chain: CellwiseChain

    def __init__(
        self, z: Variable | None = None, *, model: pm.Model | None = None, rng: Any = None
    ) -> None:
        model = pm.modelcontext(model)
        matrix = self.matrix(model, z)
        found = self.match(model, matrix)
        others = [term for term in model.basic_RVs + model.potentials if term is not matrix]
        value = model.rvs_to_values[matrix]
        terms = model.logp(others, sum=False) if others else []
        terms = [term for term in terms if value in ancestors([term])]  # type: ignore[union-attr]
        self.terms = model.compile_fn(
            [pt.atleast_1d(term.sum(axis=tuple(range(1, term.ndim)))) for term in terms]
            or [pt.zeros(1)],
            inputs=model.value_vars,
            point_fn=False,
            on_unused_input="ignore",
        )
        self.arguments = [each.name for each in model.value_vars]
        super().__init__(model, found, rng)

    @classmethod
    def targets(cls, model: pm.Model) -> list[Variable]:
        """The matrices that `FeatureGibbs` refuses. Compiling for the others would be wasted."""
        refused = []
        for z in super().targets(model):
            try:
                FeatureGibbs.match(model, z)
            except UnsupportedModelError:
                refused.append(z)
        return refused

    @classmethod
    def match(cls, model: pm.Model, target: Any) -> Match[FeatureMatrix]:
        return match(model, lambda matcher: feature_matrix(matcher, target), exempt=("z",))

    def new_chain(self, spec: FeatureMatrix) -> CellwiseChain:
        return CellwiseChain(spec)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        values = [point[key] for key in self.arguments]
        self.chain.terms = self.terms, values, self.arguments.index(self._name)
        return super().step(point)
