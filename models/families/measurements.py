"""The family of a table's measurements, from the builder's options."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..data.design import Design
from ..data.table import Table
from ..options import one_of, whole_number
from .base import Family
from .gaussian.covariance import MOST_DENSE, Covariance
from .gaussian.errors import Deconvolved
from .gaussian.floor import least_spread
from .gaussian.priors import ComponentPrior, gaussian
from .gaussian.regression import COEFFICIENT_PRECISION, Regression
from .low_rank.family import LowRank
from .low_rank.sample import Sample
from .low_rank.sketch import Sketch
from .structure import choose_structure, is_narrow

_LEAST_SPREAD = 0.1  # of a typical cluster's scores, beside the error that they are measured with


@dataclass(frozen=True)
class Measurements:
    """The options of `gaussian_mixture` with those names, and what else bears on them.

    That is whether the rows are on Dask, and the `roles` that the table's columns play.
    """

    family: str
    covariance: str
    prior: ComponentPrior
    sharded: bool = False
    roles: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        one_of("family", self.family, ["normal", "student-t"])
        one_of("covariance", self.covariance, ["auto", *map(str, Covariance), "factor"])
        if self.prior.rank is not None:
            whole_number("rank", self.prior.rank, 0)
            if self.covariance not in ("auto", "factor"):
                raise ValueError('The prior sets rank, which only covariance="factor" has.')
        if {"errors", "predictors"} <= set(self.roles):
            raise ValueError("errors cannot go with predictors. Leave out one of them.")
        if self._conditioning and self.family != "normal":
            raise ValueError(
                f"{self._conditioning} cannot go with family={self.family!r}. Leave one out."
            )
        if self._asks_for_factors and self._obstacle:
            raise ValueError(
                f'covariance="factor" cannot go with {self._obstacle}. Leave out one of them.'
            )

    @property
    def _asks_for_factors(self) -> bool:
        return self.covariance == "factor" or self.prior.rank is not None

    @property
    def _conditioning(self) -> str | None:
        """The role, if any, that changes each row's Gaussian."""
        return next((role for role in self.roles if role in ("errors", "predictors")), None)

    @property
    def _set(self) -> list[str]:
        """The prior's fields that were given."""
        return [x.name for x in fields(self.prior) if getattr(self.prior, x.name) is not x.default]

    @property
    def _obstacle(self) -> str | None:
        """What rules out the structure "factor"."""
        if self.sharded:
            return "a Dask collection"
        if self._conditioning or "sample_weight" in self.roles:
            return self._conditioning or "sample_weight"
        if self.family != "normal":
            return f"family={self.family!r}"
        others = [x for x in self._set if x not in ("mean_precision", "excess_dof", "rank")]
        return f"a prior that sets {others[-1]}" if others else None

    def family_in(self, table: Table, measured: Table, where: dict[str, Any]) -> Family:
        """The family of the `measured` part of a table. `where` has its columns and kinds there."""
        family: Any = replace(self.family_of(measured), **where)
        if not self._conditioning:
            return family
        if self._conditioning == "predictors":
            design = Design.of(table, "predictors")
            if len(design) + len(family.columns) > MOST_DENSE:
                raise ValueError(
                    f"predictors and continuous columns can number at most {MOST_DENSE} together."
                )
            prior = {
                "units": np.array(design.units),
                "coefficient_precision": COEFFICIENT_PRECISION,
            }
            return family.recast(Regression, **prior, design=design)
        for j, kind in zip(family.columns, family.kinds, strict=True):
            if kind.floor is not None or kind.ceiling is not None:
                name = table.columns[j]
                raise ValueError(
                    f"errors cannot go with a clipped column, and {name!r} is one "
                    f"({table.schema[j].note}). Leave it out, or take its values as exact with "
                    f"resolution={{{name!r}: 0}}."
                )
        return family.recast(Deconvolved)

    def family_of(self, table: Table) -> Family:
        """A prior on the covariances themselves is taken to be about full ones."""
        structure = "factor" if self._asks_for_factors else self.covariance
        rows = len(table.values) if table.counts is None else table.counts.sum()
        shaped = any(name.startswith("scale") for name in self._set)
        if structure == "auto" and (shaped or is_narrow(rows, len(table.columns))):
            structure = "full"
        if structure in ("auto", "factor"):
            sketch = self._sketch(table)
            if structure == "auto":
                structure = choose_structure(sketch, self._obstacle is None)
            if structure == "factor":
                return self._low_rank(table, sketch)
        return gaussian(table, least_spread(table), self.family != "normal", structure, self.prior)

    def _sketch(self, table: Table) -> Sketch:
        sample = Sample.of(table.values, table.schema, table.center, table.unit, table.counts)
        rank = self.prior.rank
        if rank is not None and rank >= min(sample.cells.shape):
            raise ValueError(f"rank is {rank}, and must be less than the rows and the columns.")
        return Sketch.of(sample, rank)

    def _low_rank(self, table: Table, sketch: Sketch) -> LowRank:
        scores, latent = sketch.subspace.scores, None
        if rank := scores.shape[1]:
            columns = tuple(range(rank))
            floor = np.full(rank, _LEAST_SPREAD / np.sqrt(len(table.columns)))
            prior = replace(self.prior, mean_center=0.0, scale_sd=scores.std(axis=0) + floor)
            own = gaussian(Table(scores, columns), floor, False, "full", prior)
            latent = replace(own, columns=columns, prefix="latent_", dim="factor")
        start, selects = (
            sketch.start(table.center, table.unit),
            sketch.selects or (self._asks_for_factors and not rank),
        )
        return LowRank(
            center=start.center, unit=start.sd, latent=latent, selects=selects, start=start
        )
