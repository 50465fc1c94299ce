"""The mixture's likelihood, with the labels summed out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant

from ..core import as_floats, make_rv
from ..families.gaussian.covariance import Covariance
from ..families.gaussian.factors import StructuredRV


class GaussianMixtureRV(StructuredRV):
    """Its parameters are weights, means, packed factors, tails, counts and known labels."""

    name = "thali_gaussian_mixture"
    __props__ = (*StructuredRV.__props__, "student")  # type: ignore[assignment]
    signature = "(k),(k,d),(j,p),(),(),()->(d)"
    _print_name = ("GaussianMixture", r"\operatorname{GaussianMixture}")
    student: bool

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        weights, means, factors, tails, counts, labels, size = arguments
        if size is None:
            batches = weights.shape[:-1], means.shape[:-2], factors.shape[:-2]
            size = np.broadcast_shapes(*batches, tails.shape, counts.shape, labels.shape)
        chosen = (weights.cumsum(-1)[..., :-1] <= rng.random((*size, 1))).sum(-1)
        chosen = np.where(labels >= 0, labels, chosen)
        rows = rng.normal(size=(*size, self.columns))
        if self.student:
            rows *= np.sqrt(tails / rng.chisquare(tails, size))[..., None]
        for k in np.unique(chosen).astype(int):
            offsets = self.covariance.times(factors[..., k % factors.shape[-2], :], rows)
            rows = np.where((chosen == k)[..., None], means[..., k, :] + offsets, rows)
        return rows


class GaussianMixture(pm.Distribution):
    """Rows from a mixture of Gaussian or Student-t components. NaN cells are integrated out.

    Give the covariances by one of `factors`, `chol` and `sd`.

    Parameters
    ----------
    weights : (K,) or (N, K)
        The components' weights, for all rows or for each.
    means : (K, D)
    factors : (K, P), optional
        Packed Cholesky factors, as from `InverseWishartFactors`, of the structure `covariance`.
    chol : (K, D, D), or (D, D) if shared, optional
        Lower Cholesky factors.
    sd : (K, D), or (K,) if spherical, optional
        Standard deviations.
    covariance : str or Covariance
    tails : float, optional
        Degrees of freedom, which make the components Student-t.
    counts : (N,), optional
        How many times each row occurs.
    labels : (N,), optional
        Each row's component where it is known, and -1 elsewhere.

    Examples
    --------
    >>> import numpy as np, pymc as pm, thali
    >>> with pm.Model():
    ...     means = pm.Normal("means", 0, 5, shape=(2, 1))
    ...     x = thali.GaussianMixture("x", [0.5, 0.5], means, sd=[1, 1], observed=[[-3], [2.5]])
    """

    def __new__(cls, name: str, *arguments: Any, observed: Any = None, **options: Any) -> Any:
        if observed is not None and not isinstance(observed, pt.TensorVariable):
            # As an array, PyMC would make a free variable of every NaN.
            observed = as_floats(np.ma.filled(np.ma.asarray(observed, float), np.nan))
        if observed is not None and observed.ndim != 2:
            raise ValueError(
                f"observed must be rows x columns, but has {observed.ndim} dimensions."
            )
        return super().__new__(cls, name, *arguments, observed=observed, **options)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        weights: Any,
        means: Any,
        factors: Any = None,
        covariance: Any = "full",
        *,
        chol: Any = None,
        sd: Any = None,
        tails: Any = None,
        counts: Any = None,
        labels: Any = None,
        **options: Any,
    ) -> Any:
        means = as_floats(means)
        if means.ndim != 2:
            raise ValueError(
                f"means must be components x columns, but has {means.ndim} dimensions."
            )
        if sum(each is not None for each in (factors, chol, sd)) != 1:
            raise ValueError("Give the covariances by exactly one of factors, chol and sd.")
        columns = means.type.shape[1] or int(means.shape[1].eval(mode="FAST_COMPILE"))
        covariance = Covariance(covariance)
        if chol is not None:
            chol = as_floats(chol)
            covariance = Covariance.SHARED if chol.ndim == 2 else Covariance.FULL
            factors = pt.atleast_2d(covariance.pack(chol, columns))
        elif sd is not None:
            sd = as_floats(sd)
            covariance = Covariance.SPHERICAL if sd.ndim == 1 else Covariance.DIAGONAL
            factors = sd[:, None] if sd.ndim == 1 else sd
        elif (width := as_floats(factors).type.shape[-1]) not in (None, covariance.width(columns)):
            raise ValueError(
                f"factors has {width} entries a component, but covariance={covariance.value!r} "
                f"needs {covariance.width(columns)}. Give its prior the same covariance."
            )
        op = GaussianMixtureRV(covariance=covariance, columns=columns, student=tails is not None)
        extras = [(tails, np.inf), (counts, 1.0), (labels, -1.0)]
        given = [default if value is None else value for value, default in extras]
        return make_rv(op, [weights, means, factors, *given], **options)


def _has_gaps(value: Any) -> bool:
    if isinstance(value, Constant | SharedVariable):
        data = value.data if isinstance(value, Constant) else value.get_value(borrow=True)
        return bool(np.isnan(np.ma.getdata(data)).any())
    return False


def _complete_terms(op: GaussianMixtureRV, rows: Any, means: Any, factors: Any) -> tuple[Any, ...]:
    """Distances (N, K), log det L and dimension, with one factorisation for all rows."""
    return op.distances(factors, rows - means[:, None]).T, op.log_det(factors), op.columns


def _marginal_terms(op: GaussianMixtureRV, rows: Any, means: Any, factors: Any) -> tuple[Any, ...]:
    """The same for the observed cells: a gap becomes an independent unit normal that sits at 0."""
    seen = ~pt.isnan(rows)[:, None]
    residuals = pt.where(seen, pt.where(seen, rows[:, None], 0.0) - means, 0.0)
    if op.covariance.dense:
        roots, both = op.matrices(factors), seen[..., None] & seen[..., None, :]
        roots = pt.linalg.cholesky(pt.where(both, roots @ roots.mT, np.eye(op.columns)))
        packed = op.covariance.pack(roots, op.columns)
        log_dets = op.log_det(packed)
    else:
        packed = pt.where(seen, factors, 1.0)
        log_dets = pt.log(packed).sum(-1)
    return op.distances(packed, residuals[..., None, :])[..., 0], log_dets, seen.sum(-1)


@_logprob.register(GaussianMixtureRV)
def _logp(op: GaussianMixtureRV, values: Any, *inputs: Any, **_: Any) -> Any:
    [value], (weights, means, factors, tails, counts, labels) = values, inputs[2:]
    means, factors = (each.squeeze(tuple(range(each.ndim - 2))) for each in (means, factors))
    terms = _marginal_terms if _has_gaps(value) else _complete_terms
    rows = value if value.ndim == 2 else value.reshape((-1, op.columns))
    distances, log_dets, seen = terms(op, rows, means, factors)
    if op.student:
        nu = tails.squeeze()
        densities = pt.gammaln((nu + seen) / 2) - pt.gammaln(nu / 2) - seen / 2 * pt.log(nu * np.pi)
        densities -= (nu + seen) / 2 * pt.log1p(distances / nu)
    else:
        densities = -(seen * np.log(2 * np.pi) + distances) / 2
    densities -= log_dets
    if value.ndim != 2:
        densities = densities.reshape((*value.shape[:-1], -1))
    joint = densities + pt.log(weights)
    if not (isinstance(labels, Constant) and np.all(labels.data < 0)):
        labels = labels[..., None]
        joint = pt.where((labels < 0) | pt.eq(labels, pt.arange(means.shape[0])), joint, -np.inf)
    proper = [
        weights >= 0,
        pt.isclose(weights.sum(-1), 1.0),
        factors[:, op.diagonal] > 0,
        tails > 0,
    ]
    return check_parameters(
        counts * pt.logsumexp(joint, axis=-1),
        *proper,
        msg="weights sum to 1, factors have a positive diagonal, tails > 0",
    )


@_support_point.register(GaussianMixtureRV)
def _start(op: GaussianMixtureRV, rv: Any, *inputs: Any) -> Any:
    weights, means = inputs[2:4]
    return pt.zeros_like(rv) + (weights[..., None] * means).sum(-2)
