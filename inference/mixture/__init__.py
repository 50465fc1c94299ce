"""Sampling and prediction for mixtures."""
