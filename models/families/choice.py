"""Which family each column of a table gets."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from ..data.columns import Column
from ..data.table import Table
from ..data.tallies import Tally
from .base import Family
from .categorical import Categorical
from .counts import Counts
from .measurements import Measurements
from .spikes import Spikes
from .tilt import Tilt

# Concentrations under which all components have the same chances, and each has a single level.
_ALIKE, _PURE = 1e6, 1e-6
_KNOWN = 1e-100  # so that no likeness between rows outweighs their having different names


def choose_families(table: Table, columns: Any, options: Measurements) -> tuple[Family, ...]:
    """`columns` may give users' own."""
    own = {
        int(table.positions([name])[0]): each
        for name, each in (columns or {}).items()
        if not isinstance(each, str)
    }
    kinds = {j: _for_a_family(table, j) for j in table.modelled.tolist() if j not in own}

    def place(*wanted: str, spiked: bool = False) -> Any:
        found = {
            j: x for j, x in kinds.items() if x.kind in wanted or (spiked and x.spike is not None)
        }
        return {"columns": tuple(found), "kinds": tuple(found.values())} if found else None

    families: list[Family] = []
    if where := place("continuous"):
        whole = len(where["columns"]) == len(table.columns)
        part = table if whole else table.select(np.array(where["columns"]))
        prior = options.prior.select(where["columns"], len(table.columns))
        if all(kind.exact and kind.error is None for kind in where["kinds"]):
            where["kinds"] = ()
        families.append(replace(options, prior=prior).family_in(table, part, where))
    elif table.playing("predictors"):
        raise ValueError(
            "predictors move the means of continuous columns, and the table has none. To let them "
            "change the clusters' weights instead, use covariates."
        )
    if where := place("category", "ordinal"):
        lone = len(table.modelled) == 1 and not _is_a_scale(where["kinds"][0])
        pinned = [_KNOWN if x.roles else _PURE if lone else np.nan for x in where["kinds"]]
        families.append(Categorical(**where).with_prior(pinned))
    if where := place("count"):
        counts = Counts(**where)
        families.append(counts.with_prior(counts.cells(table.values), table.counts))
    if where := place(spiked=True):
        coded = [kind.coded for kind in where["kinds"]]
        families.append(Spikes(**where).with_prior(np.where(coded, _ALIKE, np.nan)))
    tilts = (Tilt.of(table),) if table.playing("covariates", "groups") else ()
    return _with_own(table, families, own) + tilts


def _with_own(table: Table, families: list[Family], own: dict[int, Any]) -> tuple[Family, ...]:
    for position, family in sorted(own.items()):
        if not isinstance(family, Family):
            name = table.columns[position]
            raise ValueError(f"columns[{name!r}] must be a kind or a Family, but is {family!r}.")
        if not any(position in each.columns for each in families):
            alike = tuple(j for j, other in sorted(own.items()) if other == family)
            taken = {name for each in families for name in each.named(each.parameters)}
            taken |= {"weights", "held", "covariances", "probabilities", "rates", "x"}
            prefix = f"{table.names[position]}_" if taken & set(family.parameters) else ""
            dim = f"measure_{len(families)}" if families else "measure"
            families.append(replace(family, columns=alike, prefix=prefix, dim=dim))
    return tuple(families)


def _is_a_scale(kind: Column) -> bool:
    """Beside no other column, any classes fit as well as any others. So a rating is then one
    class, and distinct values are each their own.
    """
    return kind.kind == "ordinal" and bool(np.all(np.diff(kind.support) == 1))


def _for_a_family(table: Table, j: int) -> Column:
    """A column as plain data. Counts that have zeros to spare get a spike there."""
    kind = replace(table.schema[j], note="", levels=tuple(map(str, table.schema[j].levels)))
    if kind.kind != "count":
        return kind
    tally = Tally.of(kind.to_counts(table.values[:, j]), table.counts)
    zeros, ones = (tally.frequencies[tally.values == n].sum() for n in (0, 1))
    if not ones < zeros < tally.total:
        return kind
    rest = tally.without(0)
    share = zeros / tally.total
    spiked = _best_fit(Tally(rest.values - 1, rest.frequencies))
    spiked -= tally.total * scipy.stats.entropy([share, 1 - share])
    return replace(kind, spike=0.0) if spiked > _best_fit(tally) + np.log(tally.total) else kind


def _best_fit(tally: Tally) -> float:
    """The log-likelihood of counts under the best negative binomial."""
    r, mean = np.geomspace(0.01, 1e4, 60)[:, None], tally.values @ tally.frequencies / tally.total
    return np.max(scipy.stats.nbinom.logpmf(tally.values, r, r / (r + mean)) @ tally.frequencies)
