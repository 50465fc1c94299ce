"""The kernels of Gaussian and Student-t components."""
