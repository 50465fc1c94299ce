"""Kernels of the Gaussian mixture."""
