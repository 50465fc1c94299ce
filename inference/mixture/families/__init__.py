"""The kernels that make each family fast. Importing one registers it with `kernel_for`."""

from . import categorical, counts, exponential
from .gaussian import student_t
from .low_rank import kernel

__all__ = ["categorical", "counts", "exponential", "kernel", "student_t"]
