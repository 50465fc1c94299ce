"""What a fit needs to know of a linear-Gaussian feature model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...models.data.redundancy import Relation
from ...models.data.table import Table, read_table
from ..steps.feature_graph import by_column, feature_matrices, read_conjugate, read_likelihood
from ..steps.graph import UnsupportedModelError, parents
from ..steps.values import evaluate


class Source:
    """A linear-Gaussian feature model, read for the sake of its fit.

    Attributes
    ----------
    expressions : dict
        What a fit needs of each draw, besides Z and the loadings, in terms of the `variables`.
    variables : list
        The other free variables on which those depend.
    rows : int
        The rows among which holders are counted: more than the table's, if that is a sample.
    """

    def __init__(self, model: pm.Model) -> None:
        if len(matrices := feature_matrices(model)) != 1:
            raise ValueError(
                f"A FeatureFit needs a model with one feature matrix, and this has {len(matrices)}."
            )
        remedy = "Use thali.align_features on the draws instead."
        try:
            reading = read_conjugate(model, matrices[0])
        except UnsupportedModelError as reason:
            raise UnsupportedModelError(f"No FeatureFit: {reason}. {remedy}") from None
        x, self.z, self.loadings, terms, sigma = read_likelihood(model, matrices[0])
        mean = sum(terms, start=pt.constant(0.0, dtype="float64"))
        if not by_column(mean):
            raise UnsupportedModelError(
                f"No FeatureFit: the mean of {x.name!r} differs between rows, so new rows could "
                f"not be predicted. {remedy}"
            )
        self.model, self.kind, roles, inputs = model, reading.kind, reading.roles, reading.inputs
        self.has_offset = bool(parents(model, [mean]))
        self.table, self.relation = _table(model, x)
        self.rows = len(self.table.values)

        own = inputs["loadings_base"] * (roles["noise"] if reading.tied["loadings"] else 1)
        if (ratio := roles.get("loadings_ratio")) is not None and ratio.ndim:
            bounds = [inputs[f"loadings_ratio_{i}"] for i in range(3)]
        else:
            own, bounds = own * (1 if ratio is None else ratio), [1.0, 1.0, 0.0]
        self.expressions = {
            "offset": mean.flatten(),
            "noise_sd": sigma.flatten(),
            "own_sd": pt.atleast_2d(own).mean(axis=0),
            "own_ratio": pt.stack([pt.as_tensor(bound).mean() for bound in bounds]),
            "alpha": roles["alpha"] if "alpha" in roles else inputs["alpha"],
            "concentration": inputs.get("concentration", pt.constant(1.0)),
            "discount": inputs.get("discount", pt.constant(0.0)),
            "last_stick": pt.exp(roles["sticks"].min()) if "sticks" in roles else pt.constant(0.0),
        }
        self.variables: list[Any] = parents(model, self.expressions.values())
        self.reported: list[Any] = [rv for rv in self.variables if rv not in roles.values()]
        self.learned = {name for name, each in self.expressions.items() if parents(model, [each])}
        self.noise_is_shared = sigma.ndim == 0
        self.slots = int(evaluate(self.z.owner.inputs[-1]))


def _table(model: pm.Model, x: Any) -> tuple[Table, Relation]:
    """The table that the builder was given, if the model still observes it, or else its data."""
    values = evaluate(model.rvs_to_values[x])
    if source := getattr(x.tag, "source", None):
        table, relation = source
        whole = len(relation.kept) == len(table.columns)
        given = table.values if whole else table.values[:, relation.kept]
        if given is values or np.array_equal(given, values, equal_nan=True):
            return table, relation
    names = model.coords.get(model.named_vars_to_dims.get(x.name, (None, None))[-1])
    table = read_table(values)
    table = Table(table.values, tuple(names)) if names else table
    return table, Relation.identity(values.shape[1])
