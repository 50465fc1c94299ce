"""`Fit.update`: the fit of a table that has grown, made by the same code as the first."""

from typing import Any

from ..fit_features import fit_features
from ..fit_mixture import fit_mixture
from ..results.features import FeatureFit
from ..results.recipes import OF_ONE_RUN, ROLES, Recipe
from .features import FeatureStart
from .mixture import MixtureStart
from .rows import append_rows

_OF_SAMPLING = {*OF_ONE_RUN, "draws", "chains", "target_accept", "keep_assignments"}


def update(fit: Any, rows: Any, options: dict[str, Any]) -> Any:
    """See `Fit.update`."""
    features, recipe = isinstance(fit, FeatureFit), Recipe.read(fit, options)
    own = {name: options.pop(name) for name in ("counts", *ROLES) if name in options}
    if features and "counts" in own:
        raise ValueError("The feature model takes no counts. Repeat the rows.")
    grown = append_rows(fit.table, rows, own)
    same_model = options.keys() <= _OF_SAMPLING
    options = recipe.options | grown.options | options
    kind = FeatureStart if features else MixtureStart
    start = kind(fit, grown, recipe.searched if same_model else 0, options["chains"])
    return (fit_features if features else fit_mixture)(grown.rows, **options, _start=start)
