"""The kernels that make each family fast. Importing one registers it with `kernel_for`."""

from . import categorical, counts, exponential
from .gaussian import student_t

__all__ = ["categorical", "counts", "exponential", "student_t"]
