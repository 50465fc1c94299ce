"""The step for a feature matrix under any likelihood."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ..features.moves.cells import draw_cells
from ..features.prior import Prior
from ..features.sampler import draw_prior
from ..numerics.streams import Stream
from .base import register
from .feature_base import FeatureStep
from .feature_graph import feature_matrices, read_conjugate, settle
from .graph import Point, UnsupportedModelError

_DECISIVE = 50.0  # a log ratio that stands in for an infinite one
_MOST_BLOCKS = 8
_HOTTEST = 0.03  # the power of the likelihood when warm-up starts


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

    def __init__(
        self, z: Variable | None = None, *, model: pm.Model | None = None, rng: Any = None
    ) -> None:
        model = pm.modelcontext(model)
        matrix = feature_matrices(model)[0] if z is None else z
        reading = settle(model, lambda each: each.read_prior(matrix), ())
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
        super().__init__(model, reading, rng)

    @classmethod
    def targets(cls, model: pm.Model) -> list[Variable]:
        """The matrices that `FeatureGibbs` refuses. Compiling for the others would be wasted."""
        refused = []
        for z in feature_matrices(model):
            try:
                read_conjugate(model, z)
            except UnsupportedModelError:
                refused.append(z)
        return refused

    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        self.inputs.refresh(point)
        prior, alpha_prior = self.read_prior(point)
        z = np.array(point[self.keys["z"]], np.int8, order="C")
        counts = z.sum(axis=0, dtype=np.int64)
        self._values = [z if key == self.keys["z"] else point[key] for key in self.arguments]
        if self.chain is None:
            self.chain = float(len(z))  # the size of a block of rows
            self._cooling = 0 if z.any() else self.tune_steps // 2
        self._power = _HOTTEST ** max(1 - self.iteration / self._cooling, 0) if self._cooling else 1
        current = self._evaluate()
        for slot in range(z.shape[1]):
            for _ in range(min(math.ceil(len(z) / self.chain), _MOST_BLOCKS)):
                current = self._update(z, slot, counts, prior, current, stream)
        prior = draw_prior(prior, counts, alpha_prior, self.rng, stream)
        return self.write_prior(prior, z, counts)

    def _evaluate(self) -> list[np.ndarray]:
        return self.terms(*self._values)

    def _update(
        self,
        z: np.ndarray,
        slot: int,
        counts: np.ndarray,
        prior: Prior,
        current: list[np.ndarray],
        stream: Stream,
    ) -> list[np.ndarray]:
        """Update a block of one column in place, and return the terms' values afterwards."""
        rows = self.rng.permutation(len(z))[: math.ceil(self.chain)]
        old, extremes = z[:, slot].copy(), []
        for bit in (0, 1):
            z[rows, slot] = bit
            extremes.append(current if (old[rows] == bit).all() else self._evaluate())
        log_ratios = np.zeros(len(rows))
        with np.errstate(invalid="ignore"):
            for without, with_it in zip(*extremes, strict=True):
                change = np.nan_to_num(with_it - without, posinf=_DECISIVE, neginf=-_DECISIVE)
                own = change[rows] if len(change) == len(z) else np.zeros(len(rows))
                log_ratios += own + (change.sum() - own.sum()) / len(rows)

        new = old.copy()
        draw_cells(new, slot, rows, self._power * log_ratios, prior, counts, stream)
        z[:, slot] = new
        if (new == old).all():
            return current
        proposed = self._evaluate()
        log_ratio = sum(np.sum(a - b) for a, b in zip(proposed, current, strict=True))
        log_ratio -= log_ratios @ (new - old)[rows]
        accepted = -self.rng.exponential() < self._power * log_ratio
        if self.tune:
            self.chain = min(max(self.chain * (1.02 if accepted else 0.97), 1.0), len(z))
        z[:, slot] = new if accepted else old
        counts[slot] = z[:, slot].sum()
        return proposed if accepted else current
