"""Figures of a fit. Each function draws on `ax`, or on a new figure, and returns the axes."""

from .checks import number, predictive_check, trace
from .densities import density
from .features import assignments, loadings, reconstructions
from .page import overview
from .partitions import co_clustering
from .profile import profiles
from .roles import effects, regressions
from .scatter import clusters, pairs
from .splits import tree

__all__ = [
    "assignments",
    "clusters",
    "co_clustering",
    "density",
    "effects",
    "loadings",
    "number",
    "overview",
    "pairs",
    "predictive_check",
    "profiles",
    "reconstructions",
    "regressions",
    "trace",
    "tree",
]
