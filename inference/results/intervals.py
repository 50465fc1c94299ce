"""Tables of estimates: each one's posterior mean, and the ends of an interval."""

from typing import Any

import numpy as np
import pandas as pd

from ...models.options import interval_levels

USUAL_ENDS = interval_levels(0.9)


def estimates(draws: np.ndarray, index: pd.Index, ends: Any = USUAL_ENDS) -> pd.DataFrame:
    """`draws` is (chain, draw, ...), and `index` names the entries of a draw in order."""
    values = draws.reshape(draws.shape[0] * draws.shape[1], len(index))
    figures = np.column_stack([values.mean(axis=0), *np.quantile(values, ends, axis=0)])
    return pd.DataFrame(figures, index, ["mean", "lower", "upper"])
