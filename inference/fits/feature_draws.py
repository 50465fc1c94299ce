"""From a feature model's draws to the groups of a fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import vectorize_graph
from scipy.special import gammaln

from ...models.features import buffet
from ...models.features.redundancy import Relation
from ...models.table import Table, read_table
from ..diagnostics.feature_alignment import FeatureAlignment, align_features
from ..kernels.features.prior import FINITE, PROCESS
from ..kernels.features.state import count_holders
from ..steps.feature_graph import by_column, feature_matrices, read_conjugate, read_likelihood
from ..steps.graph import UnsupportedModelError, evaluate, parents


class Record(NamedTuple):
    """One draw, without its empty slots. `z` is (K, bytes), packed along the rows, or None."""

    counts: np.ndarray
    loadings: np.ndarray
    z: np.ndarray | None
    others: dict[str, Any]


def kept_every(draws: int, rows: int) -> int:
    """The spacing of the draws whose Z a fit keeps: 250 a chain, and down to 50 on long tables."""
    return max(1, draws // int(np.clip(1e6 / rows, 50, 250)))


def record(z: np.ndarray, loadings: np.ndarray, keep_z: bool, others: dict[str, Any]) -> Record:
    counts = np.empty(z.shape[1], np.int64)
    count_holders(z, counts)
    occupied = counts.nonzero()[0]
    packed = np.packbits(z.T[occupied], axis=1) if keep_z else None
    return Record(counts[occupied], loadings[occupied], packed, others)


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

    def untransformed(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The draws of `variables`, from those of their transformed values."""
        graphs = self.model.replace_rvs_by_values(self.variables)
        inputs = [self.model.rvs_to_values[rv] for rv in self.variables]
        found = _for_each_draw(graphs, {value: values[value.name] for value in inputs})
        return dict(zip((rv.name for rv in self.variables), found, strict=True))

    def groups(
        self, records: list[list[Record]], draws: Mapping[str, np.ndarray], keep_assignments: bool
    ) -> tuple[dict[str, xr.Dataset], list[str]]:
        """The fit's groups and notes. `draws` holds the `variables`. Empties `records`."""
        shape, rows = (len(records), len(records[0])), len(self.table.values)
        found = _for_each_draw(
            list(self.expressions.values()), {rv: draws[rv.name] for rv in self.variables}
        )
        values = {
            name: np.broadcast_to(value, shape + value.shape[value.ndim - graph.ndim :]) + 0.0
            for (name, graph), value in zip(self.expressions.items(), found, strict=True)
        }
        for name in ("offset", "noise_sd", "own_sd"):
            values[name] = np.broadcast_to(values[name], (*shape, len(self.relation.kept))).copy()
        counts, loadings, z, kept = _stack(records, rows)
        alignment = align_features(
            loadings,
            counts / self.rows,
            scale=values["noise_sd"].mean(axis=(0, 1)),
            offset=self.has_offset,
            about_half=max(0.05, 1.5 / np.sqrt(rows)) if rows > 36 else 0.25,
        )
        thinned = FeatureAlignment(alignment.slots[:, kept], alignment.flipped[:, kept])
        probability = _row_probabilities(z, thinned, rows)
        # The point estimate that expects the fewest wrong cells has no other features.
        real = (probability > 0.5).any(axis=0)
        alignment, thinned = alignment.select(real), thinned.select(real)

        by_draw, by_state = ("chain", "draw"), ("chain", "state")
        coords = {
            "chain": np.arange(shape[0]),
            "draw": np.arange(shape[1]),
            "feature": np.arange(real.sum()),
            "measure": self.table.names,
        }
        posterior = self._posterior(values, alignment, counts, loadings)
        posterior |= {
            rv.name: ((*by_draw, *(f"{rv.name}_{i}" for i in range(rv.ndim))), draws[rv.name])
            for rv in self.reported
            if rv.name not in posterior
        }
        if keep_assignments:
            posterior["assignments"] = ((*by_draw, "row", "feature"), _unpack(z, thinned, rows))
        states = {
            "loadings": ((*by_state, "slot", "source"), loadings[:, kept]),
            "counts": ((*by_state, "slot"), counts[:, kept]),
            "z": ((*by_state, "slot", "byte"), z),
            "slots": ((*by_state, "feature"), thinned.slots),
            "flipped": ((*by_state, "feature"), thinned.flipped.astype(np.int8)),
            "own_ratio": ((*by_state, "bound"), values["own_ratio"][:, kept]),
        }
        for name in ("offset", "noise_sd", "own_sd"):
            states[name] = ((*by_state, "source"), values[name][:, kept])
        occupied = np.count_nonzero(counts, axis=2)
        for name, value in self._new_row_prior(values, occupied).items():
            states[name] = (by_state, value[:, kept])
        estimate = {
            "probability": (("row", "feature"), probability[:, real]),
            "presence": (("chain", "feature"), alignment.presence),
        }
        relation = {
            "kept": ("source", self.relation.kept),
            "derived": ("target", self.relation.derived),
            "weights": (("source", "target"), self.relation.weights),
            "intercept": ("target", self.relation.intercept),
        }
        groups = {
            "posterior": xr.Dataset(posterior, coords),
            "estimate": xr.Dataset(estimate),
            "states": xr.Dataset(states, attrs={"rows": self.rows}),
            "relation": xr.Dataset(relation),
        }
        return groups, self._notes(values["alpha"].mean(), np.mean(occupied == self.slots))

    def _posterior(
        self, values: dict, alignment: FeatureAlignment, counts: np.ndarray, loadings: np.ndarray
    ) -> dict[str, Any]:
        by_draw, relation = ("chain", "draw"), self.relation
        frequencies = counts / self.rows
        posterior: dict[str, Any] = {
            "loadings": (
                (*by_draw, "feature", "measure"),
                relation.of_effects(alignment.loadings(loadings)),
            ),
            "frequency": ((*by_draw, "feature"), alignment.frequencies(frequencies)),
        }
        if self.has_offset:
            offset = alignment.offset(values["offset"], loadings, frequencies)
            posterior["offset"] = ((*by_draw, "measure"), relation.of_rows(offset))
        if "noise_sd" in self.learned:
            noise = values["noise_sd"]
            posterior["noise_sd"] = (
                (by_draw, noise[..., 0])
                if self.noise_is_shared
                else ((*by_draw, "measure"), relation.of_noise(noise))
            )
        if "alpha" in self.learned:
            posterior["alpha"] = (by_draw, values["alpha"])
        posterior["n_features"] = (by_draw, np.count_nonzero(counts, axis=2))
        return posterior

    def _new_row_prior(self, values: dict, occupied: np.ndarray) -> dict[str, np.ndarray]:
        """Given n rows, of which m hold a feature, another holds it with odds (m + a)/(n − m + b).

        It also has a Poisson number of its own, whose mean is given for n = N and n = N − 1.
        """
        alpha, c, discount = values["alpha"], values["concentration"], values["discount"]
        a = alpha / self.slots if self.kind == FINITE else -discount
        prior = {"a": a, "b": c + discount}
        for name, n in (("new", self.rows), ("left_out", self.rows - 1)):
            if self.kind == FINITE:
                rate = (self.slots - occupied) * a / (n + 1 + a)
            else:
                rate = alpha * np.exp(
                    gammaln(1 + c)
                    - gammaln(c + discount)
                    + gammaln(n + c + discount)
                    - gammaln(n + 1 + c)
                )
            prior[f"{name}_rate"] = rate * (1 - values["last_stick"]) ** (n + 1)
        return prior

    def _notes(self, alpha: float, full: float) -> list[str]:
        notes = []
        if derived := self.relation.derived.tolist():
            names = ", ".join(repr(self.table.columns[d]) for d in derived)
            notes.append(
                f"Other columns determine column {names}, so it is worked out from them, and "
                "densities leave it out."
            )
        if self.kind != PROCESS:
            name = "beta-bernoulli" if self.kind == FINITE else "stick-breaking"
            error = buffet.truncation_error(self.rows, alpha, self.slots, name)
            gap = "far from" if error > 0.5 else f"within {error:.2g} of"
            notes.append(
                f"Truncated at {self.slots} features, the prior is {gap} the exact process in "
                f"total variation, at alpha = {alpha:.2g}."
            )
        if full > (0 if self.kind == PROCESS else 0.05):
            notes.append(
                f"All {self.slots} slots were in use in {full:.0%} of the draws, which limits the "
                "posterior: raise `max_features`."
            )
        return notes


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


def _for_each_draw(graphs: list[Any], draws: dict[Any, np.ndarray]) -> list[np.ndarray]:
    batches = {variable: pt.constant(np.asarray(value)) for variable, value in draws.items()}
    return [evaluate(graph) for graph in vectorize_graph(graphs, batches)]


def _stack(
    records: list[list[Record]], rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Counts, loadings and packed Z, padded to one width, and the draws that have Z."""
    width = max(1, *(len(each.counts) for chain in records for each in chain))
    shape = len(records), len(records[0]), width
    kept = np.flatnonzero([each.z is not None for each in records[0]])
    counts = np.zeros(shape, np.int64)
    loadings = np.zeros((*shape, records[0][0].loadings.shape[1]))
    z = np.zeros((shape[0], len(kept), width, -(-rows // 8)), np.uint8)
    for c, chain in enumerate(records):
        held = np.arange(width) < np.array([len(each.counts) for each in chain])[:, None]
        counts[c, held] = np.concatenate([each.counts for each in chain])
        loadings[c, held] = np.concatenate([each.loadings for each in chain])
        z[c, held[kept]] = np.concatenate([each.z for each in chain if each.z is not None])
        chain.clear()
    return counts, loadings, z, kept


def _aligned_bytes(z: np.ndarray, alignment: FeatureAlignment, feature: int) -> np.ndarray:
    """(chain, state, byte): one feature's column of Z, zero in the draws that lack it."""
    slots, flipped = alignment.slots[..., feature, None], alignment.flipped[..., feature, None]
    column = np.take_along_axis(z, slots[..., None], axis=2)[:, :, 0]
    return np.where(slots < 0, 0, np.where(flipped, ~column, column))


def _row_probabilities(z: np.ndarray, alignment: FeatureAlignment, rows: int) -> np.ndarray:
    """(row, feature): how often each row holds each feature, among the draws that have it."""
    draws = np.maximum(np.sum(alignment.slots >= 0, axis=(0, 1)), 1)
    total = np.zeros((len(draws), rows))
    for feature in range(len(draws)):
        for chain in _aligned_bytes(z, alignment, feature):
            total[feature] += np.unpackbits(chain, axis=1, count=rows).sum(axis=0, dtype=np.int32)
    return total.T / draws


def _unpack(z: np.ndarray, alignment: FeatureAlignment, rows: int) -> np.ndarray:
    aligned = np.empty((*z.shape[:2], rows, alignment.slots.shape[2]), np.int8)
    for feature in range(aligned.shape[3]):
        packed = _aligned_bytes(z, alignment, feature)
        aligned[..., feature] = np.unpackbits(packed, axis=2, count=rows)
    return aligned
