"""The guard that refuses a job too large for the machine, before it starts."""

import os

import proclimits
import psutil


def require_memory(size: float, what: str, remedy: str = "Ask for fewer draws or rows.") -> None:
    """Refuse a job that needs more than half of the memory of the machine, or of its container.

    The environment variable ``THALI_MEMORY_GB`` sets another limit.

    Parameters
    ----------
    size : float
        The bytes needed.
    what : str
        The job, as the subject of a sentence: "The co-clustering matrix".
    remedy : str
        A sentence on how to make the job smaller.
    """
    container = proclimits.get_memory_budget()
    total = container.limit if container else psutil.virtual_memory().total
    limit = float(os.environ.get("THALI_MEMORY_GB", total / 2e9))
    if size / 1e9 > limit:
        raise MemoryError(
            f"{what} needs {size / 1e9:,.2f} GB, and the limit is {limit:,.2f} GB. {remedy} "
            "The environment variable THALI_MEMORY_GB sets the limit."
        )
