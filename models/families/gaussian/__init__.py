"""Gaussian and Student-t components, and the priors on their means and covariances."""
