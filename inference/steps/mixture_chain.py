"""One chain of a mixture, kept in step with the points and the inputs of a PyMC model."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...models.families.gaussian.covariance import Covariance
from ...models.mixture.finite import FixedNumber
from ...models.mixture.weights import WeightPrior
from ..mixture.families.gaussian.packing import (
    read_components,
    read_scale,
    write_components,
    write_simplex,
)
from ..mixture.families.gaussian.state import new_prior, new_state
from ..mixture.rows import own_gaps, tile
from ..mixture.sampler import Sampler, WeightModel
from ..mixture.schedule import Schedule
from ..mixture.search import search
from ..numerics.streams import Stream
from .graph import Point
from .mixture_data import Arranged

type Arrays = dict[str, np.ndarray]

# For each scalar that the step can draw, where its prior's two parameters go in the settings.
_SCALARS = {
    "excess_dof": ("dof_log_mean", "dof_log_sd"),
    "mean_precision": ("precision_shape", "precision_rate"),
    "tails": ("tails_shape", "tails_rate"),
}


class Layout(NamedTuple):
    """What a step knows of its model."""

    keys: dict[str, str]  # the point's key for each role that the step draws
    covariance: Covariance
    conjugate: bool
    student: bool
    weight_prior: type[WeightPrior] | None


class MixtureChain:
    """A sampler, and the translation between its state and a point.

    The labels are not in the point. They are drawn at the end of a step, where the sweep also
    gives that draw's log-likelihood, and are drawn again if anything else then changes the point.
    """

    def __init__(self, layout: Layout, table: Arranged, point: Point, threads: int) -> None:
        self.layout, self.data, self.total = layout, table.data, table.data.total
        self.slots = len(point[layout.keys["means"]])
        self.order, self.known, rows = table.sources, table.known, own_gaps(table.rows)
        if self.known.max() >= self.slots:
            raise ValueError(f"A known label is {self.known.max()}, of {self.slots} components.")
        prior = layout.weight_prior
        # Rows that differ in their weights make the components' order matter.
        self.symmetric = prior is not None and self.known.max() < 0
        components = new_prior(rows.tiles.shape[1], layout.covariance.dense)
        components.settings["conjugate"] = layout.conjugate
        components.settings["shared"] = layout.covariance.shared
        components.settings["spherical"] = layout.covariance.spherical
        self.state = new_state(
            rows,
            components,
            # During a sweep, an infinite prior has empty components that are never stored.
            2 * self.slots + 16 if prior is not None and prior.infinite else self.slots,
            student=layout.student,
            copies=table.copies,
            offsets=not self.symmetric,
        )
        self.sampler = Sampler(self.state, None, threads)
        self.varies = prior is not None and prior.varies
        self.numbers: list[int] = []  # of clusters, during warm-up
        self.schedule: Schedule | None = None
        self.written: Point = {}
        self._shapes = [point[layout.keys[role]].shape for role in ("means", "factors")]

    def wrote(self, point: Point) -> bool:
        """Whether the point's values for our variables are those that we last wrote."""
        return bool(self.written) and all(
            point[key] is value or np.array_equal(point[key], value)
            for key, value in self.written.items()
        )

    def read_prior(self, inputs: Arrays, point: Point) -> None:
        """Take the hyperparameters and their priors from the inputs and the point."""
        keys, prior = self.layout.keys, self.state.prior
        settings = prior.settings[0]
        prior.center[:] = inputs["center"] - self.data.origin
        prior.mean_sd[:] = inputs.get("mean_sd", np.nan)
        for role, (first, second) in _SCALARS.items():
            if role in keys:
                value = math.exp(point[keys[role]])
                settings[first], other = inputs[f"{role}.0"], inputs[f"{role}.1"]
                settings[second] = other if role == "excess_dof" else 1 / other
            else:
                value = float(inputs.get(role, np.inf))
            if not value > 0:
                raise ValueError(f"{role} must be positive, but is {value}.")
            if role == "tails":
                self.state.components.tails[0] = value
            else:
                settings[role] = value
        if "scale" in keys:
            settings["scale_dof"], prior.scale_sd[:], prior.scale_floor[:] = (
                inputs[f"scale.{position}"] for position in range(3)
            )
            scale = point[keys["scale"]].copy()
            diagonal = self.layout.covariance.diagonal(len(prior.center))
            scale[diagonal] = np.exp(scale[diagonal]) + inputs["scale.2"]
        else:
            scale = np.array(inputs["scale"], float)
        read_scale(self.sampler.pinned, scale)
        if (weight_prior := self.layout.weight_prior) is not None:
            self.sampler.weights = self._read_weight_model(weight_prior, inputs, point)

    def _read_weight_model(
        self, prior: type[WeightPrior], inputs: Arrays, point: Point
    ) -> WeightModel:
        values: list[Any] = []
        learned = {}
        for position in range(prior.signature.count("(")):
            role = f"weights.{position}"
            if role in self.layout.keys:
                values.append(math.exp(point[self.layout.keys[role]]))
                learned[position] = float(inputs[f"{role}.0"]), 1 / float(inputs[f"{role}.1"])
            else:
                values.append(inputs[role])
        return WeightModel(prior, self.total, self.slots, values, learned)

    def read_components(self, inputs: Arrays, point: Point) -> None:
        """Take the weights and the components. A sweep must follow."""
        keys, state, prior = self.layout.keys, self.state, self.layout.weight_prior
        used = np.arange(self.slots)
        if prior is not None:
            logs = point[keys["weights"]]
            logs = logs if prior.varies else np.append(logs, -logs.sum())
            used = np.flatnonzero(logs > -np.inf)[: len(self.sampler.weights.law.log_v) - 1]  # type: ignore[union-attr]
            state.log_weights[: len(used)] = logs[used] - np.logaddexp.reduce(logs[used])
        if not self.symmetric:
            tiles = tile(self._row_log_weights(inputs), np.arange(state.rows.size))
            state.membership.offsets[:] = tiles
        self.sampler.size, state.frozen[:] = len(used), False
        state.components.means[: len(used)] = point[keys["means"]][used] - self.data.origin
        factors = point[keys["factors"]]
        read_components(self.sampler.pinned, len(used), factors[np.minimum(used, len(factors) - 1)])

    def _row_log_weights(self, inputs: Arrays) -> np.ndarray:
        """Each row's log weights that the sampler does not draw; zero or excluded if it does."""
        weights = np.broadcast_to(inputs.get("weights", 1.0), (len(inputs["data"]), self.slots))
        with np.errstate(divide="ignore"):
            logs = np.log(weights[self.order])
        allowed = (self.known[:, None] < 0) | (self.known[:, None] == np.arange(self.slots))
        return np.where(allowed, logs, -np.inf)

    def search(self, inputs: Arrays, rng: np.random.Generator, stream: Stream) -> None:
        """Move the components to a good mode. A sweep must follow."""
        sampler, state = self.sampler, self.state
        weights = sampler.weights or WeightModel(FixedNumber, self.data.total, self.slots, [1.0])
        search(sampler, weights, self.data, rng, stream)
        if weights.prior.varies:
            return
        # Components that the search left empty become copies, of negligible weight.
        found, sampler.size = sampler.size, self.slots
        order = np.minimum(np.arange(self.slots), found - 1)
        state.log_weights[found : self.slots] = -50.0
        self._reorder(order)
        if not self.symmetric:
            self._match_offsets(inputs, stream)

    def _match_offsets(self, inputs: Arrays, stream: Stream) -> None:
        """Give each cluster that the search found the slot that its rows' own weights favour."""
        offsets, labels = self.state.membership.offsets, self.state.membership.labels
        kept, offsets[:] = offsets.copy(), 0.0
        self.sampler.relabel(stream)
        offsets[:], shares = kept, self.state.membership.shares[:, : self.slots]
        held = shares if len(shares) else np.eye(self.slots)[labels[: self.state.rows.size]]
        gains = np.maximum(self._row_log_weights(inputs), -50.0).T @ held
        order, log_weights = linear_sum_assignment(gains, maximize=True)[1], self.state.log_weights
        self._reorder(order)
        log_weights[: self.slots] = 0.0 if self.layout.weight_prior is None else log_weights[order]

    def _reorder(self, order: np.ndarray) -> None:
        for array in (self.state.components.means, self.state.components.whiteners):
            array[: self.slots] = array[order]

    def write(self) -> Point:
        """New arrays for our variables."""
        keys, sampler, state = self.layout.keys, self.sampler, self.state
        means, factors = np.empty(self._shapes[0]), np.zeros(self._shapes[1])
        scale = np.empty(self._shapes[1][1])
        write_components(sampler.pinned, sampler.size, self.data.origin, means, factors, scale)
        written = {keys["means"]: means, keys["factors"]: factors}
        if "scale" in keys:
            written[keys["scale"]] = scale
        for role in _SCALARS:
            if role in keys:
                holder = state.components.tails if role == "tails" else state.prior.settings[role]
                written[keys[role]] = np.array(math.log(holder[0]))
        if (weights := sampler.weights) is not None:
            if weights.prior.varies:
                written[keys["weights"]] = logs = np.full(self.slots, -np.inf)
                logs[: sampler.size] = state.log_weights[: sampler.size]
            else:
                written[keys["weights"]] = logs = np.empty(self.slots - 1)
                write_simplex(sampler.pinned, logs)
            for position in weights.learned:
                written[keys[f"weights.{position}"]] = np.array(
                    math.log(weights.parameters[position])
                )
        self.written = written
        return written
