"""Sampling and prediction for latent features."""
