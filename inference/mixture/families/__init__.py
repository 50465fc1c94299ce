"""The kernels that make each family fast. Importing one registers it with `kernel_for`."""

from . import exponential
from .gaussian import student_t

__all__ = ["exponential", "student_t"]
