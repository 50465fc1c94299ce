"""The step for the linear-Gaussian feature model."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from ..kernels.features.draw import Moves
from ..kernels.features.loadings import columns_share_a_factor
from ..kernels.features.plan import HOLD
from ..kernels.features.sampler import Chain, Sampler, default_moves
from ..kernels.features.scales import Scales
from ..kernels.features.search import search
from ..kernels.features.state import State, new_state
from ..kernels.streams import Stream
from .base import register
from .feature_base import FeatureStep
from .feature_graph import feature_matrices, read_conjugate
from .graph import Point

SAMPLERS = ("auto", "collapsed", "uncollapsed")
_SCALE_ROLES = ("noise", "loadings_ratio", "offset_ratio")
_DATA = {"x", "mean", "center"}


@register
class FeatureGibbs(FeatureStep):
    """Gibbs sampling and exact column moves for X = mu + ZA + noise. `pm.sample` picks it itself.

    It samples Z, the loadings, and those of the offset, α and the scales that have thali's own
    priors and no other use in the model. Pass options as `pm.sample(thali={"features": {...}})`.

    Parameters
    ----------
    z : variable, optional
        The feature matrix. The default is the model's first.
    model : pymc.Model, optional
    sampler : {"auto", "collapsed", "uncollapsed"} or Moves
        Whether rows are swept with the loadings integrated out. "auto" sweeps every row
        uncollapsed, and on small tables some of them collapsed as well.
    search : bool
        Whether warm-up begins with a search for the mode. It does not if Z has initial values.
    sweeps : int
        How many times the moves are made for each draw.
    threads : int
        Threads for the uncollapsed sweep. The draws do not depend on their number.

    Examples
    --------
    >>> import thali
    >>> with thali.latent_features([[0.1, 0.2], [5.0, 4.8], [5.1, 5.2]]):
    ...     idata = pm.sample(100, step=FeatureGibbs(sampler="collapsed"), chains=1, quiet=True)
    """

    name = "features"
    default_tune_steps = 300
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "n_features": (np.int64, []),
        "loglik": (np.float64, []),
    }

    def __init__(
        self,
        z: Variable | None = None,
        *,
        model: pm.Model | None = None,
        sampler: str | Moves = "auto",
        search: bool = True,
        sweeps: int = 1,
        threads: int = 1,
        rng: Any = None,
    ) -> None:
        if not isinstance(sampler, Moves) and sampler not in SAMPLERS:
            raise ValueError(
                f"sampler must be {' or '.join(map(repr, SAMPLERS))}, but is {sampler!r}."
            )
        model = pm.modelcontext(model)
        reading = read_conjugate(model, feature_matrices(model)[0] if z is None else z)
        self.sampler, self.search, self.sweeps, self.threads = sampler, search, sweeps, threads
        self.tied = reading.tied
        self._z: np.ndarray | None = None  # as last returned
        super().__init__(model, reading, rng)
        # One scale may serve both the loadings and the offset.
        self.scale_roles = {self.keys[role]: role for role in _SCALE_ROLES if role in self.keys}

    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        changed = self.inputs.refresh(point)
        if self.chain is None or changed:
            self._prepare(point, changed)
        sampler: Sampler = self.chain
        state, scales, keys = sampler.state, sampler.scales, self.keys
        if "sticks" in keys or "alpha" in keys:
            sampler.prior, sampler.alpha_prior = self.read_prior(point)
        state.loadings[:-1] = point[keys["loadings"]]
        if "offset" in keys:
            np.subtract(point[keys["offset"]], self.inputs.values["center"], state.loadings[-1])
        for key, place, _ in self._places:
            scales.values[place] = point[key]
        scales.values[:-1] = scales.lower + self._spans * expit(scales.values[:-1])
        z = point[keys["z"]]
        if changed or self.iteration == 0 or not (z is self._z or np.array_equal(z, state.z)):
            state.z[:] = z
            sampler.recount()

        log_likelihood = self._draw(sampler, stream)

        self._z = state.z.copy()
        values, statistics = self.write_prior(sampler.prior, self._z, state.counts)
        values[keys["loadings"]] = state.loadings[:-1].copy()
        if "offset" in keys:
            values[keys["offset"]] = state.loadings[-1] + self.inputs.values["center"]
        free = logit((scales.values[:-1] - scales.lower) / self._spans)
        for key, place, shape in self._places:
            values[key] = free[place].reshape(shape)
        statistics["loglik"] = log_likelihood
        return values, statistics

    def _draw(self, sampler: Sampler, stream: Stream) -> float:
        """Make the moves of one draw, after a search if one is due.

        Features would absorb a regression term before NUTS could learn it. So where other steps
        sample its inputs, Z is kept empty for a while, and is searched again as they settle.
        """
        if self.iteration == 0:
            self._searches = []
            if self.search and self.tune_steps and not sampler.state.z.any():
                parts = (1, 2, 3) if self.inputs.varying else (0,)
                self._searches = [self.tune_steps * part // 5 for part in parts]
        if self.iteration in self._searches:
            # Its products are small, and BLAS's threads would only fight the other chains'.
            with threadpool_limits(1, "blas"):
                search(sampler, self.rng, stream)
        elif self._searches and self.iteration < self._searches[0]:
            sampler.sweep(HOLD, stream)
            return sampler.draw_parameters(False, stream)[0]
        for _ in range(self.sweeps - 1):
            sampler.draw(self.rng, stream)
        return sampler.draw(self.rng, stream)

    def _prepare(self, point: Point, changed: set[str]) -> None:
        """Build the chain's sampler from the inputs. Its state stays if the data are as before."""
        if self.chain is None or changed & _DATA:
            values = self.inputs.values
            rows, slots = point[self.keys["z"]].shape
            x = np.subtract(values["x"], values["mean"] + values.get("center", 0), order="C")
            if x.shape != (rows, point[self.keys["loadings"]].shape[1]) or np.isinf(x).any():
                raise ValueError(
                    f"The data must be finite or NaN, with a row for each of {self.keys['z']!r} "
                    f"and a column for each of {self.keys['loadings']!r}."
                )
            observed = rows - np.isnan(x).sum(axis=0).astype(float)
            state = new_state(x, slots, "offset" in self.keys)
        else:
            state, observed = self.chain.state, self.chain.scales.observed
        scales = self._read_scales(point, state, observed)
        chain = Chain(state, scales, self._moves(state, scales))
        self.chain = Sampler(chain, *self.read_prior(point), self.threads)

    def _moves(self, state: State, scales: Scales) -> Moves:
        """The collapsed sweep needs one factor for all columns, whatever the scales' values."""
        moves = self.sampler
        if not isinstance(moves, Moves):
            moves = default_moves(len(state.x), moves)
        same = all(self.tied.values()) or (scales.of_column == scales.of_column[0]).all()
        slots = np.arange(len(state.counts) - ("offset" not in self.keys))
        if not moves.collapsed or (
            same and columns_share_a_factor(scales.spread_base, scales.noise_base, slots)
        ):
            return moves
        if moves.uncollapsed:
            return moves._replace(collapsed=0)
        raise ValueError(
            "sampler='collapsed' needs the loadings' scale to be the same multiple of the noise "
            "in every column. Leave loading_sd alone, share the noise, or use sampler='auto'."
        )

    def _read_scales(self, point: Point, state: State, observed: np.ndarray) -> Scales:
        values, keys = self.inputs.values, self.keys
        self._places: list[tuple[str, slice, tuple[int, ...]]] = []
        priors, indices = np.empty((3, 0)), {}
        for key, role in self.scale_roles.items():
            shape, first = np.shape(point[key]), priors.shape[1]
            prior = [np.broadcast_to(values[f"{role}_{i}"], shape).ravel() for i in range(3)]
            priors = np.hstack([priors, prior])
            indices[key] = np.arange(first, priors.shape[1])
            self._places.append((key, slice(first, priors.shape[1]), shape))
        lower, upper, tail = np.ascontiguousarray(priors)
        self._spans = upper - lower

        def index(role: str, length: int) -> np.ndarray:
            return np.full(length, indices[keys[role]] if role in keys else -1)

        slots, columns = state.z.shape[1], len(state.noise)
        base = np.empty((slots + 1, columns))
        base[:-1], base[-1] = (
            values["loadings_base"],
            values.get("offset_base", values["noise_base"]),
        )
        return Scales(
            np.ones(len(lower) + 1),
            lower,
            upper,
            tail,
            index("noise", columns),
            np.r_[index("loadings_ratio", slots), index("offset_ratio", 1)],
            np.r_[np.full(slots, self.tied["loadings"]), self.tied.get("offset", True)],
            np.full(columns, np.ravel(values["noise_base"])),
            base,
            observed,
        )
