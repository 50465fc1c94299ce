"""The step for the linear-Gaussian feature model."""

from functools import cache
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from threadpoolctl import threadpool_limits

from ...models.features.builder import latent_features
from ...models.options import one_of
from ..features.draw import Moves
from ..features.moves.loadings import columns_share_a_factor
from ..features.moves.plan import HOLD
from ..features.moves.scales import Scales
from ..features.sampler import Chain, Sampler, default_moves
from ..features.search import search
from ..features.state import State, new_state
from ..numerics.streams import Stream
from .base import register
from .feature_base import FeatureStep
from .feature_graph import feature_matrices, read_conjugate
from .feature_scales import ScaleLayout
from .graph import Point

SAMPLERS = ("auto", "collapsed", "uncollapsed")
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
        if not isinstance(sampler, Moves):
            one_of("sampler", sampler, SAMPLERS)
        model = pm.modelcontext(model)
        reading = read_conjugate(model, feature_matrices(model)[0] if z is None else z)
        self.sampler, self.search, self.sweeps, self.threads = sampler, search, sweeps, threads
        self.tied = reading.tied
        self._x: np.ndarray | None = None
        self._z: np.ndarray | None = None  # as last returned
        super().__init__(model, reading, rng)

    def advance(self, point: Point, stream: Stream) -> tuple[Point, dict[str, Any]]:
        changed = self.inputs.refresh(point)
        if self.chain is None or changed:
            self._build_chain(point, changed)
        sampler: Sampler = self.chain
        state, scales, keys = sampler.state, sampler.scales, self.keys
        if "sticks" in keys or "alpha" in keys:
            sampler.prior, sampler.alpha_prior = self.read_prior(point)
        state.loadings[:-1] = point[keys["loadings"]]
        if "offset" in keys:
            np.subtract(point[keys["offset"]], self.inputs.values["center"], state.loadings[-1])
        self._layout.read(point, scales)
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
        values |= self._layout.write(scales)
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

    def prepare(self) -> None:
        _load_kernels()
        changed = self.inputs.refresh_fixed()
        if not self.inputs.varying & _DATA:
            self._centered(changed)

    def _centered(self, changed: set[str]) -> np.ndarray:
        """The data less their known mean. Chains only read this."""
        if self._x is None or changed & _DATA:
            values = self.inputs.values
            self._x = np.subtract(values["x"], values["mean"] + values.get("center", 0), order="C")
        return self._x

    def _build_chain(self, point: Point, changed: set[str]) -> None:
        """Build the chain's sampler from the inputs. Its state stays if the data are as before."""
        if self.chain is None or changed & _DATA:
            x, (rows, slots) = self._centered(changed), point[self.keys["z"]].shape
            if x.shape != (rows, point[self.keys["loadings"]].shape[1]) or np.isinf(x).any():
                raise ValueError(
                    f"The data must be finite or NaN, with a row for each of {self.keys['z']!r} "
                    f"and a column for each of {self.keys['loadings']!r}."
                )
            state = new_state(x, slots, "offset" in self.keys)
        else:
            state = self.chain.state
        self._layout = ScaleLayout(self.keys, self.inputs.values, point)
        scales = self._layout.new_scales(state, self.tied)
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


@cache
def _load_kernels() -> None:
    """Compile or load the kernels, by one step on a tiny table."""
    model = latent_features(np.log(np.arange(1.0, 13.0)).reshape(6, 2))
    FeatureGibbs(model=model).rehearse(model)
