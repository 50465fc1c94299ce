"""Kernels of the latent feature model."""
