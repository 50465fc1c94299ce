"""The kernels that make each family fast. Importing one registers it with `kernel_for`."""

from . import categorical, counts, exponential
from .gaussian import errors, regression, student_t
from .low_rank import kernel
from .tilt import kernel as tilt_kernel

__all__ = [
    "categorical",
    "counts",
    "errors",
    "exponential",
    "kernel",
    "regression",
    "student_t",
    "tilt_kernel",
]
