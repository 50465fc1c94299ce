"""The step for the linear-Gaussian feature model."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ...models.features.spec import FeatureSpec
from ..features.chain import FeatureChain
from ..features.draw import FeatureMoves
from ..features.regression.chain import chain_for
from .dispatch import register
from .feature_base import FeatureStep
from .feature_patterns import linear_gaussian
from .matcher import Match, match


@register
class FeatureGibbs(FeatureStep):
    """Gibbs sampling and exact column moves for X = mu + ZA + noise. `pm.sample` picks it itself.

    It samples Z, the loadings, and those of the offset, a regression's coefficients, α and the
    scales that have thali's own priors and no other use in the model. Pass options as
    `pm.sample(thali={"features": {...}})`.

    Parameters
    ----------
    z : variable, optional
        The feature matrix. The default is the model's first.
    model : pymc.Model, optional
    sampler : {"auto", "collapsed", "uncollapsed"} or FeatureMoves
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
    default_tune_steps = FeatureChain.default_tune
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "n_features": (np.int64, []),
        "loglik": (np.float64, []),
    }

    def __init__(
        self,
        z: Variable | None = None,
        *,
        model: pm.Model | None = None,
        sampler: str | FeatureMoves = "auto",
        search: bool = True,
        sweeps: int = 1,
        threads: int = 1,
        rng: Any = None,
    ) -> None:
        model, self._options = pm.modelcontext(model), (sampler, search, sweeps, threads)
        super().__init__(model, self.match(model, self.matrix(model, z)), rng)

    @classmethod
    def match(cls, model: pm.Model, target: Any) -> Match[FeatureSpec]:
        return match(model, lambda matcher: linear_gaussian(matcher, target))

    def new_chain(self, spec: FeatureSpec) -> FeatureChain:
        chain = chain_for(spec)(spec, *self._options)
        chain.shares_model = bool(self.inputs.varying)
        return chain
