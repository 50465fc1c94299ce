"""The options that a fit was made with, so that it can be made again with more rows."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from ...models.data.roles import Roles
from ...models.data.table import Table
from .plain_data import decode, encode

ROLES = tuple(each.name for each in fields(Roles))
# The table itself holds these, and its roles.
_OF_THE_TABLE = ("table", "counts", *ROLES)
OF_ONE_RUN = ("tune", "cores", "random_seed", "progressbar", "mp_ctx", "client")
_BY_COLUMN = ("columns", "resolution")
_ATTRIBUTE = "thali_options"


@dataclass(frozen=True)
class Recipe:
    """`searched` is the number of rows when the chains last sought their modes from nothing."""

    options: dict[str, Any]
    searched: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any], table: Table) -> Self:
        """From all the arguments of `fit_mixture` or `fit_features`."""
        skipped = {*_OF_THE_TABLE, *OF_ONE_RUN}
        options = {k: x for k, x in arguments.items() if k not in skipped and k[0] != "_"}
        options |= {k: dict(x) for k, x in options.items() if isinstance(x, Mapping)}
        return cls(options, table.total)

    def attach(self, fit: Any) -> None:
        """Keep it in the fit's idata; and beside that, as a file cannot hold a `.dist()`."""
        places = {name: j for j, name in enumerate(fit.table.columns)}
        stored: dict[str, Any] = {"options": {}, "by_column": [], "searched": self.searched}
        for name, value in self.options.items():
            if name in _BY_COLUMN and isinstance(value, Mapping):
                value = [(places[column], each) for column, each in value.items()]
                stored["by_column"].append(name)
            plain = np.asarray(value) if isinstance(value, pd.Series | range) else value
            stored["options"][name] = encode(plain)
        fit.idata.attrs[_ATTRIBUTE], fit.__dict__["_recipe"] = json.dumps(stored), self

    @classmethod
    def read(cls, fit: Any, replaced: Collection[str]) -> Self:
        """That of a fit. The options that are `replaced` need not be readable."""
        if "_recipe" in vars(fit):
            return fit._recipe
        if _ATTRIBUTE not in fit.idata.attrs:
            raise ValueError(
                "This fit does not know its options, as it was made by from_draws or by an earlier "
                "release. Fit all the rows afresh."
            )
        stored, options = json.loads(fit.idata.attrs[_ATTRIBUTE]), {}
        for name in stored["options"].keys() - set(replaced):
            try:
                options[name] = decode(stored["options"][name])
            except ValueError as error:
                raise ValueError(
                    f"The fit's option `{name}` could not be saved with it, as it holds a .dist() "
                    "or a class that is not defined here. Pass it again to update(), by name."
                ) from error
            if name in stored["by_column"]:
                options[name] = {fit.table.columns[j]: each for j, each in options[name]}
        return cls(options, stored["searched"])
