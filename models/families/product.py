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
from scipy.special import softmax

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
    families: Sequence[Family],
    width: int,
    rng: Any,
    which: np.ndarray,
    parts: Arrays,
    given: np.ndarray | None = None,
) -> np.ndarray:
    """A whole row from each of the components `which`. A column that no family has is NaN.

    `given` has a row of the table for each, if the columns that families depend on are to count.
    """
    rows = np.full((len(which), width), np.nan)
    for family in families:
        if given is None:
            drawn = family.draw_rows(rng, which, family.own(parts))
        else:
            drawn = family.draw_given(rng, which, family.own(parts), given)
        rows[:, list(family.columns)] = np.where(np.isnan(drawn), family.cells(rows), drawn)
    return rows


def tilt_of(families: Sequence[Family]) -> Any:
    """The family that makes the weights differ from row to row, or None."""
    return next((family for family in families if family.tilts), None)


def tilted(weights: np.ndarray, tilt: Any, given: np.ndarray, parts: Arrays) -> np.ndarray:
    """(row, component): the weights of one mixture, for each row."""
    with np.errstate(divide="ignore"):
        return softmax(np.log(weights) + tilt.log_factors(given, tilt.own(parts)), axis=-1)


def with_given(observed: Any, given: Any) -> Any:
    """The whole table as a tensor: what is observed, and then any further columns of `given`."""
    if given is None or given.type.shape[1] == (observed.type.shape[1] or -1):
        return observed
    return pt.concatenate([observed, given[:, observed.shape[1] :]], axis=1)


class _Families(tuple[Family, ...]):
    """As a property of an op, which must be hashable although a family's settings need not be."""

    def __hash__(self) -> int:
        return hash(tuple(map(type, self)))

    def __eq__(self, other: Any) -> bool:
        return hash(self) == hash(other) and repr(self) == repr(other)


class MixtureRV(CoreRV):
    """Its parameters are the weights, the counts, the known labels, and then the families'.

    Last come the rows that are `given`, if any family depends on them.
    """

    name = "thali_mixture"
    __props__ = (*RandomVariable.__props__, "families", "weighted")  # type: ignore[assignment]
    _print_name = ("Mixture", r"\operatorname{Mixture}")
    families: tuple[Family, ...]
    weighted: bool

    @property
    def axes(self) -> dict[str, int]:
        """Each of the families' parameters' number of axes, by name."""
        return {
            k: n for family in self.families for k, n in family.named(family.parameters).items()
        }

    def by_name(self, parameters: Sequence[Any]) -> dict[str, Any]:
        """The families' parameters, from a list of all."""
        return dict(zip(self.axes, parameters[3:], strict=False))

    def given(self, parameters: Sequence[Any]) -> Any:
        return parameters[-1] if any(family.given for family in self.families) else None

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        *parameters, size = arguments
        weights, labels, count = parameters[0], parameters[2], parameters[0].shape[-1]
        shapes = [p.shape[: p.ndim - n] for p, n in zip(parameters, self.ndims_params, strict=True)]
        size, batch = np.broadcast_shapes(*shapes) if size is None else size, self.by_name(shapes)
        common, parts = np.broadcast_shapes(*batch.values()), {}
        for name, each in self.by_name(parameters).items():
            shape = each.shape[len(batch[name]) + 1 :]
            parts[name] = np.broadcast_to(each, (*common, count, *shape)).reshape(-1, *shape)
        first = np.broadcast_to(np.arange(math.prod(common)).reshape(common) * count, size)
        if (given := self.given(parameters)) is not None:
            given = np.broadcast_to(given, (*size, given.shape[-1]))
        if tilt := tilt_of(self.families):
            weights = np.array(np.broadcast_to(weights, (*size, count)))
            for start in np.unique(first):
                own, at = {k: x[start : start + count] for k, x in parts.items()}, first == start
                weights[at] = tilted(weights[at], tilt, given[at], own)
        chosen = (weights.cumsum(-1)[..., :-1] <= rng.random((*size, 1))).sum(-1)
        which = (first + np.where(labels >= 0, labels, chosen).astype(int)).ravel()
        width = int(str(self.signature).rpartition("(")[2][:-1])
        given = None if given is None else given.reshape(len(which), -1)
        return draw_rows(self.families, width, rng, which, parts, given).reshape(*size, -1)


refuse_partial_draws(MixtureRV, lambda node: [list(node.op.by_name(node.inputs[2:]).values())])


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
    weighted : bool
        Whether `counts` are survey weights.
    given : (N, columns), optional
        The table, for the columns that families depend on. It may be wider than what is observed.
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
        given: Any = None,
        weighted: bool = False,
        **options: Any,
    ) -> Any:
        bare = tuple(family.without_prior() for family in families)
        axes = {name: n for family in bare for name, n in family.named(family.parameters).items()}
        cores = [",".join(f"a{i}_{j}" for j in range(n)) for i, n in enumerate(axes.values())]
        width = max(width, *(j + 1 for family in bare for j in family.columns))
        last = [given] if any(family.given for family in bare) else []
        signature = f"(k),(),(),({'),('.join(cores + ['w'] * len(last))})->({width})"
        op = MixtureRV(families=_Families(bare), weighted=weighted, signature=signature)
        rows = [1.0 if counts is None else counts, -1.0 if labels is None else labels]
        return make_rv(op, [weights, *rows, *(parameters[name] for name in axes), *last], **options)


@_logprob.register(MixtureRV)
def _logp(op: MixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    [value], (weights, counts, labels) = values, inputs[:3]
    parameters = {
        name: each.squeeze(tuple(np.flatnonzero(each.type.broadcastable[: -op.axes[name]])))
        for name, each in op.by_name(inputs).items()
    }
    rows, given = (
        value if value.ndim == 2 else value.reshape((-1, value.shape[-1])),
        op.given(inputs),
    )
    if given is not None and value.ndim != 2:
        given = pt.broadcast_to(given, (*value.shape[:-1], given.shape[-1]))
        given = given.reshape((-1, given.shape[-1]))

    def by_row(terms: Any) -> Any:
        return terms if value.ndim == 2 else terms.reshape((*value.shape[:-1], -1))

    joint = pt.log(weights)
    if tilt := tilt_of(op.families):
        joint += by_row(tilt.log_factors(given, tilt.own(parameters)))
        joint -= pt.logsumexp(joint, axis=-1, keepdims=True)
    described = [x for x in op.families if x.columns]
    terms = (x.logp_given(_cells(x, rows), given, x.own(parameters)) for x in described)
    joint += by_row(pt.add(*terms, 0.0))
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
