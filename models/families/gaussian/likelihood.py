"""The likelihood of a mixture of Gaussian or Student-t components, for users' own models."""

from typing import Any

import pytensor.tensor as pt

from ...core import as_floats
from ...data.roles import effective_weights
from ..pieces import Pieces
from ..product import Mixture
from .covariance import Covariance
from .family import Gaussian
from .student_t import StudentT


class GaussianMixture(Mixture):
    """Rows from a mixture of Gaussian or Student-t components. NaN cells are integrated out.

    Give the covariances by one of `factors`, `chol` and `sd`.

    Parameters
    ----------
    weights : (K,) or (N, K)
        The components' weights, for all rows or for each.
    means : (K, D) or (N, K, D)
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
    covariates, effects : (N, P) and (K, P), optional
        Each row's log weights gain their product. Under `IndependentMeans`, our step draws them.
    groups, group_effects : (N,) and (K, G), optional
        Each row's group, from 0, and the result of `thali.group_effects`.
    predictors, coefficients : (N, P) and (K, P, D), optional
        Each row's means gain their product. Under `Coefficients`, our step draws them.
    errors : (N, D) or (N, D, D), optional
        The standard deviations, or the covariances, of the errors with which rows were measured.
    sample_weight : (N,), optional
        Survey weights, as in `gaussian_mixture`.

    Examples
    --------
    >>> import numpy as np, pymc as pm, thali
    >>> with pm.Model():
    ...     means = pm.Normal("means", 0, 5, shape=(2, 1))
    ...     x = thali.GaussianMixture("x", [0.5, 0.5], means, sd=[1, 1], observed=[[-3], [2.5]])
    """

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
        covariates: Any = None,
        effects: Any = None,
        groups: Any = None,
        group_effects: Any = None,
        predictors: Any = None,
        coefficients: Any = None,
        errors: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> Any:
        means = as_floats(means)
        if means.ndim not in (2, 3):
            raise ValueError(
                f"means must be components x columns, but has {means.ndim} dimensions."
            )
        if sum(each is not None for each in (factors, chol, sd)) != 1:
            raise ValueError("Give the covariances by exactly one of factors, chol and sd.")
        columns = means.type.shape[-1] or int(means.shape[-1].eval(mode="FAST_COMPILE"))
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
        kind, parameters = Gaussian, {"means": means, "factors": factors}
        if tails is not None:
            kind, parameters["tails"] = StudentT, as_floats(tails)[None]
        pieces = Pieces(kind(columns=tuple(range(columns)), covariance=covariance), parameters)
        pieces.regress(predictors, coefficients)
        pieces.deconvolve(errors)
        pieces.tilt(covariates, effects, groups, group_effects)
        if sample_weight is not None:
            if counts is not None:
                raise ValueError("counts cannot go with sample_weight. Leave out one of them.")
            counts, options["weighted"] = effective_weights(sample_weight), True
        rows = {"counts": counts, "labels": labels, "given": pieces.given()}
        return super().dist(weights, pieces.families, pieces.parameters, **rows, **options)
