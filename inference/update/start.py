"""What both models do to go on from an earlier fit: judge the new rows, and keep the numbering.

Warm-up is discarded, so where a chain starts does not change what it samples. But a chain seldom
finds a new cluster or feature by its exact moves. So it goes on from where it was only if the new
rows are few, and like the old. Otherwise it searches, as in a first fit.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
import xarray as xr

from ...models.data.table import Table
from ..engines.start import ColdStart
from ..results import storage
from ..results.base import FEW
from ..results.recipes import Recipe
from ..results.tails import look_alike
from .rows import Grown

_MOST_GROWTH = 1.25  # since the last search, after which more rows may well show more clusters
_ALARM = 0.003  # the chance that one test sends alike rows to a search


class WarmStart(ColdStart, ABC):
    """`searched` is as in `Recipe`, or 0 if the model has changed. `chains` are those to be run."""

    noun: str

    def __init__(self, fit: Any, grown: Grown, searched: int, chains: int) -> None:
        self.fit, self.new, self.searched, self.chains = fit, grown.new, searched, chains
        self.rng, self.resumed = np.random.default_rng(0), False

    def chain(self, kind: Any, rows: Table) -> Any:
        self.resumed = (
            rows.total <= _MOST_GROWTH * self.searched
            and _kinds(rows) == _kinds(self.fit.table)
            and look_alike(self.fit._yardstick(FEW), self.new, _ALARM, self.rng)
            and self._in_proportion()
        )
        return self.resuming(kind, rows) if self.resumed else kind

    def finish(self, fit: Any, options: dict[str, Any]) -> Any:
        old, recipe = self.fit.table, Recipe.of(options, fit.table)
        fit = self.comparable(fit)
        likeness = self.likeness(fit)
        order, earlier = keep_numbers(likeness)
        index = None if old.index is None else fit.table.index
        table = replace(fit.table, kind=old.kind, flat=old.flat, index=index)
        idata = self.renumbered(fit, order, earlier)
        idata["table"] = xr.DataTree(storage.table_groups(table)["table"])
        result = type(fit)(idata)
        result.__dict__.update(table=table, source=fit.source)
        result.add_note(self._note(earlier, len(likeness)), "update")
        (replace(recipe, searched=self.searched) if self.resumed else recipe).attach(result)
        return result

    def _in_proportion(self) -> bool:
        """Whether no cluster or feature has more of the new rows than chance would give it."""
        tables, (old, new) = (self.fit.table, self.new), self.memberships()
        before, held = (
            x.sum(axis=0, dtype=int) if table.counts is None else table.counts @ x
            for x, table in zip((old, new), tables, strict=True)
        )
        share = self.new.total / sum(each.total for each in tables)
        return bool(
            np.all(scipy.special.bdtrc(held - 1, held + before, share) * len(held) > _ALARM)
        )

    def _note(self, earlier: np.ndarray, before: int) -> str:
        added, noun = self.new.total, self.noun
        how = "went on from the earlier fit" if self.resumed else "searched afresh"
        sentences = [f"Updated with {added:,} row{'s' * (added != 1)}: the chains {how}."]
        sentences += [f"The earlier {noun} {k} is gone." for k in range(before) if k not in earlier]
        for k, was in enumerate(earlier):
            if was != k:
                since = "is new" if was < 0 else f"was {noun} {was}"
                sentences.append(f"{noun.capitalize()} {k} {since}.")
        return " ".join(sentences)

    def comparable(self, fit: Any) -> Any:
        """The new fit, in the form that the earlier one had."""
        return fit

    @abstractmethod
    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """(row, cluster or feature): the earlier fit's 0 or 1, for its rows and for the new."""

    @abstractmethod
    def resuming(self, kind: Any, rows: Table) -> Any:
        """What makes chains of this `kind` that go on from the earlier ones."""

    @abstractmethod
    def likeness(self, fit: Any) -> np.ndarray:
        """(earlier, new): how alike two clusters or features are in the old rows; 0 if unlike."""

    @abstractmethod
    def renumbered(self, fit: Any, order: np.ndarray, earlier: np.ndarray) -> xr.DataTree:
        """A copy of the fit's idata, numbered as `keep_numbers` says."""


def keep_numbers(likeness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number: which of the new fit's gets it, and that one's earlier number or -1.

    Numbers have no holes. So one that is freed goes to a new cluster, or else to the last.
    """
    size = likeness.shape[1]
    old, new = scipy.optimize.linear_sum_assignment(likeness, maximize=True)
    earlier, order, matched = np.full(size, -1), np.full(size, -1), likeness[old, new] > 0
    earlier[new[matched]] = old[matched]
    keeps = (earlier >= 0) & (earlier < size)
    order[earlier[keeps]] = np.flatnonzero(keeps)
    order[order < 0] = np.flatnonzero(~keeps)
    return order, earlier[order]


def own_state[State](states: list[State], chains: int, rng: np.random.Generator) -> State | None:
    """Each earlier chain is continued by one new one, so that none of their disagreement is lost.

    The chains' generators are spawned in turn, which numbers them.
    """
    number = rng.bit_generator.seed_seq.spawn_key[-1] % chains  # type: ignore[attr-defined]
    return states[number] if number < len(states) else None


def _kinds(table: Table) -> list[Any]:
    """All that the earlier fit must know of each column, to judge a row. A group may be new."""
    return [
        (x.kind, x.transform, x.spike, x.levels, x.support) if x.kind != "ignore" or used else None
        for x in table.schema
        for used in [bool({"covariates", "predictors"} & set(x.roles))]
    ]
