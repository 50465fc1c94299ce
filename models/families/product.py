"""The likelihood of a mixture whose components are a product of families, the labels summed out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Constant
from pytensor.tensor.random.op import RandomVariable

from ..core import CoreRV, as_floats, make_rv
from ..partial_draws import refuse_partial_draws
from .base import Arrays, Family


def slots_in_use(weights: Any) -> Any:
    """Which weights are not zero. Read in logarithms, where a tiny weight does not underflow."""
    return pt.log(weights) > -np.inf


def as_weights(weights: Any) -> Any:
    """Weights as given, or equal ones for a number of components."""
    return np.full(weights, 1 / weights) if isinstance(weights, int | np.integer) else weights


def draw_rows(
    families: Sequence[Family], width: int, rng: Any, which: np.ndarray, parts: Arrays
) -> np.ndarray:
    """A whole row from each of the components `which`. A column that no family has is NaN."""
    rows = np.full((len(which), width), np.nan)
    for family in families:
        drawn = family.draw_rows(rng, which, family.own(parts))
        rows[:, family.columns] = np.where(np.isnan(drawn), family.cells(rows), drawn)
    return rows


class _Families(tuple[Family, ...]):
    """As a property of an op, which must be hashable although a family's settings need not be."""

    def __hash__(self) -> int:
        return hash(tuple(map(type, self)))

    def __eq__(self, other: Any) -> bool:
        return hash(self) == hash(other) and repr(self) == repr(other)


class MixtureRV(CoreRV):
    """Its parameters are the weights, the counts, the known labels, and then the families'."""

    name = "thali_mixture"
    __props__ = (*RandomVariable.__props__, "families")  # type: ignore[assignment]
    _print_name = ("Mixture", r"\operatorname{Mixture}")
    families: tuple[Family, ...]

    def by_name(self, parameters: Sequence[Any]) -> dict[str, Any]:
        """The families' parameters, from a list of all."""
        names = [name for family in self.families for name in family.named(family.parameters)]
        return dict(zip(names, parameters[3:], strict=True))

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        *parameters, size = arguments
        weights, labels, count = parameters[0], parameters[2], parameters[0].shape[-1]
        shapes = [p.shape[: p.ndim - n] for p, n in zip(parameters, self.ndims_params, strict=True)]
        size, batch = np.broadcast_shapes(*shapes) if size is None else size, shapes[3:]
        chosen = (weights.cumsum(-1)[..., :-1] <= rng.random((*size, 1))).sum(-1)
        chosen, common = np.where(labels >= 0, labels, chosen), np.broadcast_shapes(*batch)
        parts = {}
        for (name, each), own in zip(self.by_name(parameters).items(), batch, strict=True):
            shape = each.shape[len(own) + 1 :]
            parts[name] = np.broadcast_to(each, (*common, count, *shape)).reshape(-1, *shape)
        which = np.arange(math.prod(common)).reshape(common) * count + chosen.astype(int)
        width = int(str(self.signature).rpartition("(")[2][:-1])
        return draw_rows(self.families, width, rng, which.ravel(), parts).reshape(*size, -1)


refuse_partial_draws(MixtureRV, lambda node: [node.inputs[5:]])


class Mixture(pm.Distribution):
    """Rows from a mixture of any product of families. NaN cells are integrated out.

    Parameters
    ----------
    weights : (K,) or (N, K)
    families : sequence of Family
    parameters : mapping
        Each family's, by name.
    counts, labels : (N,), optional
        As for `GaussianMixture`.
    width : int, optional
        The table's columns, if the last of them belong to no family.
    """

    def __new__(cls, name: str, *arguments: Any, observed: Any = None, **options: Any) -> Any:
        if observed is not None and not isinstance(observed, pt.TensorVariable):
            # As an array, PyMC would make a free variable of every NaN.
            observed = as_floats(np.ma.filled(np.ma.asarray(observed, float), np.nan))
        if observed is not None and observed.ndim != 2:
            raise ValueError(
                f"observed must be rows x columns, but has {observed.ndim} dimensions."
            )
        return super().__new__(cls, name, *arguments, observed=observed, **options)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        weights: Any,
        families: Sequence[Family],
        parameters: Mapping[str, Any],
        *,
        counts: Any = None,
        labels: Any = None,
        width: int = 0,
        **options: Any,
    ) -> Any:
        bare = tuple(family.without_prior() for family in families)
        axes = {name: n for family in bare for name, n in family.named(family.parameters).items()}
        cores = [",".join(f"a{i}_{j}" for j in range(n)) for i, n in enumerate(axes.values())]
        width = max(width, *(max(family.columns) + 1 for family in bare))
        signature = f"(k),(),(),({'),('.join(cores)})->({width})"
        op = MixtureRV(families=_Families(bare), signature=signature)
        rows = [1.0 if counts is None else counts, -1.0 if labels is None else labels]
        return make_rv(op, [weights, *rows, *(parameters[name] for name in axes)], **options)


@_logprob.register(MixtureRV)
def _logp(op: MixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    [value], (weights, counts, labels) = values, inputs[:3]
    parameters = {
        name: each.squeeze(tuple(range(each.ndim - axes)))
        for (name, each), axes in zip(op.by_name(inputs).items(), op.ndims_params[3:], strict=True)
    }
    rows = value if value.ndim == 2 else value.reshape((-1, value.shape[-1]))
    terms = pt.add(*(x.logp(_cells(x, rows), x.own(parameters)) for x in op.families), 0.0)
    joint = pt.log(weights) + (terms if value.ndim == 2 else terms.reshape((*value.shape[:-1], -1)))
    if not (isinstance(labels, Constant) and np.all(labels.data < 0)):
        labels = labels[..., None]
        joint = pt.where((labels < 0) | pt.eq(labels, pt.arange(joint.shape[-1])), joint, -np.inf)
    proper = weights >= 0, pt.isclose(weights.sum(-1), 1.0)
    return check_parameters(counts * pt.logsumexp(joint, axis=-1), *proper, msg="weights sum to 1")


def _cells(family: Family, rows: Any) -> Any:
    """Constant rows stay constant, so that a family can see whether they have gaps."""
    if family.columns == tuple(range(rows.type.shape[1] or 0)):
        return rows
    known = isinstance(rows, Constant)
    return pt.constant(family.cells(rows.data)) if known else rows[:, list(family.columns)]


@_support_point.register(MixtureRV)
def _start(op: MixtureRV, rv: Any, *inputs: Any) -> Any:
    return pt.zeros_like(rv)
