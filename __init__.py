"""Bayesian Gaussian mixtures and Indian Buffet Process feature models for PyMC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .inference import diagnostics
from .inference.diagnostics.feature_alignment import align_features
from .inference.fit_features import fit_features
from .inference.fit_mixture import fit_mixture
from .inference.results.base import Fit, load
from .inference.results.features import FeatureFit
from .inference.results.mixture import MixtureFit
from .inference.steps.feature_columns import ColumnGibbs
from .inference.steps.features import FeatureGibbs
from .inference.steps.mixture import MixtureGibbs
from .inference.update import update as _update
from .models import gaussian
from .models.core import UnsupportedModelError
from .models.families.base import Family
from .models.families.exponential import ExponentialFamily
from .models.families.gaussian.factors import InverseWishartFactors, WishartScale
from .models.families.gaussian.likelihood import GaussianMixture
from .models.families.gaussian.means import ConjugateMeans, IndependentMeans
from .models.families.gaussian.priors import ComponentPrior
from .models.families.gaussian.regression import Coefficients
from .models.families.tilt import group_effects
from .models.features import buffet
from .models.features.builder import latent_features
from .models.features.flexible import flexible_gaussian
from .models.features.laws import IBP
from .models.features.likelihood import LinearGaussian, Loadings, Scale
from .models.features.priors import BetaBernoulli, FeatureSticks, IndianBuffet, StickBreaking
from .models.hyperpriors import LearnedGamma, LearnedLogNormal
from .models.mixture.builder import gaussian_mixture
from .models.mixture.finite import FiniteMixtures, FixedNumber
from .models.mixture.partitions import PartitionLaw
from .models.mixture.processes import DirichletProcess, PitmanYor
from .models.mixture.weights import WeightPrior, Weights

__all__ = [
    "IBP",
    "BetaBernoulli",
    "Coefficients",
    "ColumnGibbs",
    "ComponentPrior",
    "ConjugateMeans",
    "DirichletProcess",
    "ExponentialFamily",
    "Family",
    "FeatureFit",
    "FeatureGibbs",
    "FeatureSticks",
    "FiniteMixtures",
    "FixedNumber",
    "GaussianMixture",
    "IndependentMeans",
    "IndianBuffet",
    "InverseWishartFactors",
    "LearnedGamma",
    "LearnedLogNormal",
    "LinearGaussian",
    "Loadings",
    "MixtureFit",
    "MixtureGibbs",
    "PartitionLaw",
    "PitmanYor",
    "Scale",
    "StickBreaking",
    "UnsupportedModelError",
    "WeightPrior",
    "Weights",
    "WishartScale",
    "align_features",
    "buffet",
    "diagnostics",
    "fit_features",
    "fit_mixture",
    "flexible_gaussian",
    "gaussian",
    "gaussian_mixture",
    "group_effects",
    "latent_features",
    "load",
    "plots",
]

if TYPE_CHECKING:
    from .inference import plots


def __getattr__(name: str) -> Any:
    """Import `plots`, and with it matplotlib, on first use."""
    if name != "plots":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".inference.plots", __name__)


Fit.updater = _update
Fit.overview = lambda fit, **options: __getattr__("plots").overview(fit, **options)
