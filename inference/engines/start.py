"""Where a fit begins."""

from typing import Any

from ...models.data.table import Table
from ..results.base import Fit
from ..results.recipes import Recipe


class ColdStart:
    """From nothing: each chain searches for a mode. `Fit.update` has starts of its own."""

    def chain(self, kind: Any, rows: Table) -> Any:
        """What makes the chains of a table, where `kind` usually would."""
        return kind

    def finish[Kind: Fit](self, fit: Kind, options: dict[str, Any]) -> Kind:
        """The fit as its user gets it. `options` are the arguments that it was made with."""
        Recipe.of(options, fit.table).attach(fit)
        return fit


COLD = ColdStart()
