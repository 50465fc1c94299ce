"""The default prior on the components, and the parts of it that users can set."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...data.table import Table
from ...gaussian import cholesky
from ...options import one_of, positive
from ...part import Part
from ...spec import Gamma, LogNormal, hyperparameter
from .covariance import Covariance
from .factors import Wishart
from .family import Gaussian
from .student_t import StudentT

# With this much excess, the rows of a component drawn from the prior have a finite variance.
_LEAST_DOF = 3.0
# κ's mean. A component's mean is expected within a few of its own spreads of the table's centre.
_MEAN_PRECISION = 0.05
# Below 1, rows that nearly coincide would drive the tails to 0, and simulations to infinity.
_TAILS = LogNormal(np.log(14.0), 0.9, 1.0)


@dataclass(frozen=True, kw_only=True)
class ComponentPrior(Part):
    """The prior on the components. Whatever is left as None is learned or set from the table.

    Covariances are inverse Wishart(ν, νS) about a typical covariance S, which is itself Wishart.
    D counts either the continuous columns or all of them, and the others' entries go unused.
    Everything is in the data's units. A scalar that is learned by default may instead be a number,
    or an unnamed PyMC distribution such as `pm.HalfNormal.dist(1)`.

    Parameters
    ----------
    conjugate : bool
        Whether a mean's prior covariance is its component's over `mean_precision`, or else
        diagonal, with the squares of `mean_sd`. Giving `mean_sd` makes it false.
    mean_center : float or (D,)
        The centre of the means' prior. By default, the columns' medians.
    mean_precision : float
        κ. Learned by default, under a Gamma prior of shape D + 2 and mean 0.05.
    mean_sd : float or (D,)
        By default, twice each column's spread.
    excess_dof : float
        ν - (D - 1), or ν for diagonal and spherical covariances. Learned, above 3, by default.
    scale : float, (D,) or (D, D)
        Fixes S, by its variances or as a matrix. Learned by default.
    scale_sd, scale_dof, scale_floor
        The `sd`, `dof` and `floor` of `WishartScale`, the prior under which S is learned.
    tails : float
        The degrees of freedom of Student-t components. Learned, above 1, by default.
    rank : int
        The number of factors under `covariance="factor"`. By default, what the table supports.
        Of the other fields, that structure takes only `mean_precision` and `excess_dof`.

    Examples
    --------
    >>> import thali
    >>> prior = thali.ComponentPrior(mean_center=0.0, mean_sd=10.0, excess_dof=4.0)
    """

    conjugate: bool = True
    mean_center: Any = None
    mean_precision: Any = None
    mean_sd: Any = None
    excess_dof: Any = None
    scale: Any = None
    scale_sd: Any = None
    scale_dof: Any = None
    scale_floor: Any = None
    tails: Any = None
    rank: int | None = None

    def __post_init__(self) -> None:
        if self.mean_sd is not None:
            object.__setattr__(self, "conjugate", False)
        if self.mean_precision is not None and not self.conjugate:
            raise ValueError("mean_precision belongs to the conjugate prior. Give mean_sd alone.")
        learning = self.scale_sd, self.scale_dof, self.scale_floor
        if self.scale is not None and any(each is not None for each in learning):
            raise ValueError("scale fixes what scale_sd, scale_dof and scale_floor would learn.")

    def select(self, kept: np.ndarray, width: int) -> Self:
        """The prior of some columns, where a field has a value for each of a table's `width`."""
        fields: dict[str, Any] = {}
        for name in ("mean_center", "mean_sd", "scale", "scale_sd", "scale_floor"):
            if np.shape(value := getattr(self, name)) in ((width,), (width, width)):
                fields[name] = np.asarray(value)[np.ix_(*[kept] * np.ndim(value))]
        return replace(self, **fields)

    def of(self, table: Table, floor: np.ndarray, covariance: Covariance) -> dict[str, Any]:
        """The fields of a `Gaussian` over a table's columns."""
        columns, fixed = len(table.unit), self.scale is not None
        # One covariance says nothing of how covariances differ.
        dof = _LEAST_DOF if covariance.shared else LogNormal(np.log(columns + 1), 1.5, _LEAST_DOF)
        precision = Gamma(columns + 2.0, _MEAN_PRECISION / (columns + 2))
        if self.conjugate:
            of_means = {
                "mean_precision": hyperparameter("mean_precision", self.mean_precision, precision)
            }
        else:
            of_means = {"mean_sd": _per_column("mean_sd", self.mean_sd, 2 * table.unit)}
        return of_means | {
            "covariance": covariance,
            "center": _per_column("mean_center", self.mean_center, table.center, least=-np.inf),
            "excess_dof": hyperparameter("excess_dof", self.excess_dof, dof),
            "scale": self._fixed_scale(columns, covariance)
            if fixed
            else self._learned_scale(table, floor, covariance),
        }

    def _learned_scale(self, table: Table, floor: np.ndarray, covariance: Covariance) -> Any:
        lost = (len(floor) - 1) * covariance.dense
        dof = 2.0 * (lost + 1) if self.scale_dof is None else positive("scale_dof", self.scale_dof)
        if dof <= lost:
            raise ValueError(f"scale_dof must exceed D - 1 = {lost}, but is {dof}.")
        sd = _per_column("scale_sd", self.scale_sd, table.unit)
        floor = _per_column("scale_floor", self.scale_floor, floor, least=-np.finfo(float).tiny)
        if covariance.spherical:
            sd, floor = np.sqrt(np.mean(sd**2, keepdims=True)), floor.min(keepdims=True)
        return Wishart(dof, sd, floor)

    def _fixed_scale(self, columns: int, covariance: Covariance) -> np.ndarray:
        if np.shape(self.scale) == (columns, columns):
            matrix = np.asarray(self.scale, float)
        else:
            matrix = np.diag(_per_column("scale", self.scale, np.ones(columns)))
        packed = covariance.pack(cholesky(matrix), columns)
        root = covariance.unpack(packed, columns)
        if not np.allclose(root @ root.T, matrix, atol=1e-9 * np.abs(matrix).max()):
            raise ValueError(
                f"scale must be a {covariance.value} covariance, as the components are."
            )
        return packed


_PRIORS = {"conjugate": ComponentPrior(), "independent": ComponentPrior(conjugate=False)}


def as_prior(prior: Any) -> ComponentPrior:
    return prior if isinstance(prior, ComponentPrior) else _PRIORS[one_of("prior", prior, _PRIORS)]


def gaussian(
    table: Table, floor: np.ndarray, student: bool, covariance: str, prior: ComponentPrior
) -> Gaussian:
    """The family of a table of measurements, under any structure but "factor"."""
    fields = prior.of(table, floor, Covariance(covariance))
    if student:
        return StudentT(**fields, tails=hyperparameter("tails", prior.tails, _TAILS))
    if prior.tails is not None:
        raise ValueError('The prior sets tails, which only family="student-t" has.')
    return Gaussian(**fields)


def _per_column(name: str, value: Any, default: np.ndarray, least: float = 0.0) -> np.ndarray:
    """A finite number above `least` for each column."""
    if value is None:
        return default
    array = np.asarray(value, float)
    if array.shape not in ((), default.shape) or not np.all((array > least) & (array < np.inf)):
        kind = "finite" if least == -np.inf else "positive"
        raise ValueError(
            f"{name} must be a {kind} number, or one for each of the {len(default)} columns, "
            f"but is {value!r}."
        )
    return np.full(default.shape, array)
