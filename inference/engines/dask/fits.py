"""Fits whose rows are on a cluster: whatever has one answer a row is a lazy Dask collection."""

from functools import partial
from typing import Any

from ...results.base import Fit
from ...results.features import FeatureFit
from ...results.mixture import MixtureFit
from .shards import is_distributed, map_rows


class OnCluster(Fit):
    """Mixed in before a kind of fit. Saved and loaded, it is a plain fit of its sample."""

    plain: type[Fit]
    collection: Any

    def _lazily(self, method: str, rows: Any, **options: Any) -> Any:
        """A method of the plain fit, on the fitted collection, another one, or rows in memory."""
        rows = self.collection if rows is None else rows
        if not is_distributed(rows):
            return getattr(self.plain, method)(self, rows, **options)
        return map_rows(partial(getattr(self.plain, method), self.local, **options), rows)

    @property
    def local(self) -> Any:
        """The plain fit: the same posterior, with the sample as its rows."""
        return self.plain(self.idata)

    def log_density(self, rows: Any = None) -> Any:
        return self._lazily("log_density", rows)

    def impute(self, rows: Any = None, **options: Any) -> Any:
        return self._lazily("impute", rows, **options)

    def tail_probability(self, rows: Any = None, **options: Any) -> Any:  # type: ignore[override]
        return self._lazily("tail_probability", rows, **options)

    def plot(self, **options: Any) -> Any:
        return self.local.plot(**options)

    def loo(self) -> Any:
        raise NotImplementedError(
            "loo() needs every row in memory. Compare fits by the log_density of held-out rows."
        )


class ClusterMixtureFit(OnCluster, MixtureFit):
    """A `MixtureFit` of a Dask collection. `labels` are each row's most probable cluster."""

    plain = MixtureFit

    @property
    def labels(self) -> Any:
        return self.predict()

    @property
    def uncertainty(self) -> Any:
        return 1 - self.predict_proba().max(axis=1)

    def cut(self, n: int) -> Any:
        return on_cluster(self.local.cut(n), self.collection)

    def predict(self, rows: Any = None) -> Any:
        return self._lazily("predict", rows)

    def predict_proba(self, rows: Any = None) -> Any:
        return self._lazily("predict_proba", rows)


class ClusterFeatureFit(OnCluster, FeatureFit):
    """A `FeatureFit` of a Dask collection. Its rows are judged by the posterior as new ones are."""

    plain = FeatureFit

    @property
    def assignments(self) -> Any:
        return (self.probabilities > 0.5).astype(int)

    def transform(self, rows: Any = None) -> Any:
        return self._lazily("transform", rows)

    def reconstruct(self, rows: Any = None) -> Any:
        return self._lazily("reconstruct", rows)


def on_cluster(fit: Fit, collection: Any) -> Any:
    """The fit of a sample, with the collection that the sample came from."""
    lazy = (ClusterMixtureFit if isinstance(fit, MixtureFit) else ClusterFeatureFit)(fit.idata)
    lazy.collection = collection
    return lazy
