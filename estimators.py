"""scikit-learn estimators over the fits. They need the extra: `pip install thali[sklearn]`."""

from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .inference.fit_features import fit_features
from .inference.fit_mixture import fit_mixture
from .models.data.frames import Cells, read_cells
from .models.data.reading import read_counts, table_of
from .models.data.roles import MixtureRoles, require_played
from .models.data.table import Table

__all__ = ["BayesianMixture", "LatentFeatures"]

# scikit-learn's API names the table X.
# ruff: noqa: N803


class _Estimator(BaseEstimator):
    """What both share. Their parameters are the options of `fit_*`, but for these two."""

    random_state: Any
    options: dict[str, Any] | None
    fit_: Any

    def score_samples(self, X: Any) -> np.ndarray:
        """The log posterior predictive density of each row."""
        rows = self._rows(X)
        return self.fit_.log_density(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log posterior predictive density."""
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, function: Any, X: Any, **more: Any) -> None:
        cells = self._cells(X, reset=True)
        options = self.get_params(deep=False)
        options["random_seed"] = check_random_state(options.pop("random_state")).randint(2**31 - 1)
        options |= (options.pop("options") or {}) | {k: x for k, x in more.items() if x is not None}
        counts = read_counts(options.get("counts"), cells)
        roles = MixtureRoles(**{x.name: options.pop(x.name, None) for x in fields(MixtureRoles)})
        table = table_of(cells, counts, options["columns"], options.get("resolution"), {}, roles)
        if options["columns"] is None:
            del options["columns"]
        self.fit_ = function(table, **{"progressbar": False} | options)
        self.converged_ = self.fit_.converged

    def _rows(self, X: Any) -> Table:
        check_is_fitted(self)
        rows = self.fit_.table.recoded(self._cells(X, reset=False), check_range=True)
        require_played(rows, fitting=False)
        return rows

    def _cells(self, X: Any, reset: bool) -> Cells:
        """The table, to be answered in arrays. scikit-learn checks any array of numbers."""
        if hasattr(X, "columns") or _holds_text(X):
            cells = read_cells(X)
            if cells.flat:
                raise ValueError("X has one dimension. Reshape your data to (rows, columns).")
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            allowed: Any = {"dtype": [float, "f4"], "ensure_all_finite": "allow-nan"}
            cells = read_cells(validate_data(self, X, reset=reset, **allowed))
        return cells._replace(kind="numpy", index=None)


def _holds_text(X: Any) -> bool:
    if not isinstance(X, list | tuple | np.ndarray):
        return False
    array = np.asarray(X)
    return array.dtype.kind in "UO" and any(isinstance(cell, str) for cell in array.flat)


class BayesianMixture(ClusterMixin, _Estimator):
    """A clusterer and density estimator that infers its number of clusters. NaN is missing.

    Parameters
    ----------
    components, weights, covariance, family, columns, merge, draws, tune, chains, cores
        As in `thali.fit_mixture`.
    options : dict, optional
        Any other options of `thali.fit_mixture`, such as priors or `covariates`.
    random_state : int, RandomState or None

    Attributes
    ----------
    fit_ : MixtureFit
        The whole posterior.
    labels_, n_clusters_, weights_, means_, covariances_, converged_
        As the fit's.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal([[0, 0]] * 60 + [[10, 10]] * 40)
    >>> BayesianMixture(draws=200, random_state=0).fit(x).predict([[0, 1], [9, np.nan]])
    array([0, 1])
    """

    def __init__(
        self,
        components: int | None = None,
        *,
        weights: Any = "mfm",
        covariance: str = "auto",
        family: str = "normal",
        columns: dict[Any, Any] | None = None,
        merge: bool = True,
        draws: int | Literal["auto"] = "auto",
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.components = components
        self.weights = weights
        self.covariance = covariance
        self.family = family
        self.columns = columns
        self.merge = merge
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.cores = cores
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, counts: Any = None, sample_weight: Any = None) -> Self:
        """Sample the posterior.

        `counts` says how many times each row occurs. `sample_weight` is for survey weights, whose
        unit changes nothing: unlike scikit-learn's own, a weight of 2 is not two rows.
        """
        self._fit(fit_mixture, X, counts=counts, sample_weight=sample_weight)
        fit = self.fit_
        self.labels_, self.n_clusters_ = fit.labels, fit.n_clusters
        self.weights_, self.means_ = fit.weights, fit.means
        return self

    @property
    def covariances_(self) -> np.ndarray:
        """Made when asked for, since those of a wide table are large."""
        return self.fit_.covariances

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable cluster."""
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each cluster."""
        rows = self._rows(X)
        return self.fit_.predict_proba(rows)


class LatentFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """A transformer from rows to their probabilities of binary latent features. NaN is missing.

    Parameters
    ----------
    prior, max_features, offset, noise, columns, draws, tune, chains, cores
        As in `thali.fit_features`.
    options : dict, optional
        Any other options of `thali.fit_features`, such as `alpha`.
    random_state : int, RandomState or None

    Attributes
    ----------
    fit_ : FeatureFit
        The whole posterior.
    components_ : array (features, columns)
        The loadings.
    n_components_ : int
        The number of latent features, which may be zero.
    offset_, converged_
        As the fit's.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = (rng.random((200, 2)) < 0.3) @ rng.normal(0, 3, (2, 8)) + rng.normal(size=(200, 8))
    >>> LatentFeatures(draws=200, random_state=0).fit_transform(x).shape
    (200, 2)
    """

    def __init__(
        self,
        prior: Any = "ibp",
        *,
        max_features: int | None = None,
        offset: bool = True,
        noise: str | None = None,
        columns: dict[Any, Any] | None = None,
        draws: int | Literal["auto"] = "auto",
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.prior = prior
        self.max_features = max_features
        self.offset = offset
        self.noise = noise
        self.columns = columns
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.cores = cores
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior."""
        self._fit(fit_features, X)
        self.components_, self.offset_ = self.fit_.loadings, self.fit_.offset
        self.n_components_ = self._n_features_out = self.fit_.n_features
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Each row's probability of each feature."""
        rows = self._rows(X)
        return self.fit_.transform(rows)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The mean rows that have these features, or probabilities of them."""
        check_is_fitted(self)
        return check_array(X, ensure_min_features=0) @ self.components_ + self.offset_
