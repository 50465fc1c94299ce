"""The laws that priors on weights give to partitions of the rows.

They are all of Gibbs type: with discount σ, a partition into t clusters of sizes nₖ has probability

    V(t) ∏ₖ Γ(nₖ - σ) / Γ(1 - σ),

and given it, the clusters' unnormalised weights are independent Gamma(nₖ - σ) variables. A sampler
needs only σ, V and the weights of the components that hold no row.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from ..core import draw_log_gammas

_NO_WEIGHTS = np.zeros(0)


class PartitionLaw(ABC):
    """The law of a partition of a given number of rows.

    Attributes
    ----------
    discount : float
        σ.
    log_v : ndarray
        log V(t) for t from 0 to the most clusters that can be stored.
    threshold : float
        `draw_empty` gives all of the empty components whose unnormalised weight exceeds this.
    """

    discount: float
    log_v: np.ndarray
    threshold = 0.0

    @abstractmethod
    def draw_empty(self, rng: np.random.Generator, clusters: int) -> np.ndarray:
        """The unnormalised log weights of the empty components, given the number of clusters."""

    def rest(self, clusters: int) -> float:
        """If empty components are infinitely many, the shape of their total weight's Gamma law."""
        return 0.0

    def log_probability(self, sizes: np.ndarray) -> float:
        """The log probability of one partition with clusters of these sizes."""
        clusters = gammaln(sizes - self.discount).sum() - len(sizes) * math.lgamma(
            1 - self.discount
        )
        return self.log_v[len(sizes)] + clusters

    def log_ratio(self, other: Any, sizes: np.ndarray) -> float:
        """That less the same under another law of its class."""
        return self.log_probability(sizes) - other.log_probability(sizes)


class FiniteLaw(PartitionLaw):
    """Symmetric Dirichlet(γ) weights on k components, with `log_prior[k - 1]` on k.

    σ = -γ, and V(t) = γᵗ Σₖ p(k) k!/(k - t)! Γ(γk)/Γ(γk + N) (Miller & Harrison 2018). The terms of
    that sum are the law of k given the partition, as the telescoping sampler draws it.

    `log_labelled[k]` is log p(k)k!, the prior of k components as a set.
    """

    def __init__(self, rows: float, concentration: float, log_prior: np.ndarray) -> None:
        k = np.arange(1, len(log_prior) + 1)
        t = np.arange(len(log_prior) + 1)[:, None]
        terms = log_prior + gammaln(k + 1) + gammaln(concentration * k)
        terms -= gammaln(concentration * k + rows)
        terms = np.where(t <= k, terms - gammaln(np.maximum(k - t, 0) + 1), -np.inf)
        totals = logsumexp(terms, axis=1)
        self.discount = -concentration
        self.log_labelled = np.r_[-np.inf, log_prior + gammaln(k + 1)]
        self.log_v = totals + t[:, 0] * math.log(concentration)
        self._most = int(k[np.isfinite(log_prior)][-1])
        self._cumulative = np.exp(terms[: self._most] - totals[: self._most, None]).cumsum(axis=1)

    def draw_empty(self, rng: np.random.Generator, clusters: int) -> np.ndarray:
        if clusters >= self._most:
            return _NO_WEIGHTS
        cumulative = self._cumulative[clusters]
        empty = 1 + int(cumulative.searchsorted(rng.random() * cumulative[-1], "right")) - clusters
        return draw_log_gammas(rng, np.full(empty, -self.discount)) if empty else _NO_WEIGHTS


class ProcessLaw(PartitionLaw):
    """The Pitman-Yor process, of which the Dirichlet process is the case σ = 0.

    V(t) = Γ(α + 1)/Γ(α + N) ∏ (α + iσ) over 0 < i < t. The unnormalised weights of the empty
    components are a Poisson process with intensity c s^(-1-σ) e^(-s) / Γ(1 - σ), where c = α if
    σ = 0 and otherwise c/σ ~ Gamma(α/σ + t) (Pitman & Yor 1997). Only finitely many exceed a
    threshold, and those are drawn exactly, by thinning.
    """

    # A tenth of the mean weight of one row under the Dirichlet process.
    threshold = 0.1

    def __init__(self, rows: float, concentration: float, discount: float, most: int) -> None:
        self.concentration, self.discount, self._most = concentration, discount, most
        self._log_first = math.lgamma(concentration + 1) - math.lgamma(concentration + rows)

    @cached_property
    def log_v(self) -> np.ndarray:  # type: ignore[override]
        terms = np.log(self.concentration + self.discount * np.arange(1.0, self._most))
        return np.concatenate([(self._log_first, 0.0), terms]).cumsum()

    def log_ratio(self, other: Any, sizes: np.ndarray) -> float:
        if self.discount or other.discount:
            return super().log_ratio(other, sizes)
        growth = math.log(self.concentration / other.concentration)
        return self._log_first - other._log_first + (len(sizes) - 1) * growth

    def draw_empty(self, rng: np.random.Generator, clusters: int) -> np.ndarray:
        sigma, low = self.discount, self.threshold
        mass = self.concentration
        if sigma > 0:
            mass = sigma * rng.standard_gamma(mass / sigma + clusters)
        proposals = rng.poisson(mass * low ** (-1 - sigma) * math.exp(-low) / math.gamma(1 - sigma))
        # They are so few that NumPy's calls would cost more than this loop.
        pairs = rng.standard_exponential((proposals, 2)).tolist()
        kept = [a for a, bar in pairs if bar > (1 + sigma) * math.log1p(a / low)]
        return np.array([math.log(low + excess) for excess in kept])

    def rest(self, clusters: int) -> float:
        return self.concentration + clusters * self.discount
