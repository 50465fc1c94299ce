"""Bayesian Gaussian mixtures and Indian Buffet Process feature models for PyMC."""

from .inference import diagnostics
from .inference.diagnostics.feature_alignment import align_features
from .inference.fits.base import load
from .inference.fits.features import FeatureFit
from .inference.fits.fit_features import fit_features
from .inference.fits.mixture import MixtureFit
from .inference.steps.features import FeatureGibbs
from .models import gaussian
from .models.features import buffet
from .models.features.builder import IBP, latent_features
from .models.features.likelihood import LinearGaussian, Loadings, Scale
from .models.features.priors import BetaBernoulli, FeatureSticks, IndianBuffet, StickBreaking

__all__ = [
    "IBP",
    "BetaBernoulli",
    "FeatureFit",
    "FeatureGibbs",
    "FeatureSticks",
    "IndianBuffet",
    "LinearGaussian",
    "Loadings",
    "MixtureFit",
    "Scale",
    "StickBreaking",
    "align_features",
    "buffet",
    "diagnostics",
    "fit_features",
    "gaussian",
    "latent_features",
    "load",
]
