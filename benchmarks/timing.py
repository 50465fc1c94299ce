"""Timing of `pm.sample` with start-up left out."""

import logging
import time
from typing import Any

import pymc as pm
from threadpoolctl import threadpool_limits


def timed_chain(model: pm.Model, draws: int, tune: int, **options: Any) -> tuple[Any, float]:
    """Run one chain on one thread. Return its draws, and the seconds a draw after warm-up.

    The clock runs from the first of those draws to the last, so it includes all that PyMC does
    for each, and neither compilation nor the conversion of the result.
    """
    logging.getLogger("pymc").setLevel(logging.ERROR)
    times = []
    with threadpool_limits(1):
        idata = pm.sample(
            draws,
            tune=tune,
            chains=1,
            cores=1,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda trace, draw: times.append(time.perf_counter()),
            model=model,
            **options,
        )
    return idata, (times[-1] - times[tune]) / (draws - 1)
