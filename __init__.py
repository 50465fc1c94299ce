"""Bayesian Gaussian mixtures and Indian Buffet Process feature models for PyMC."""

from .inference import diagnostics
from .inference.fits.base import load
from .inference.fits.mixture import MixtureFit
from .models import gaussian

__all__ = [
    "MixtureFit",
    "diagnostics",
    "gaussian",
    "load",
]
