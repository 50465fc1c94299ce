"""Latent features: the priors on who holds them, and the model of what they add."""
