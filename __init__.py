"""Bayesian Gaussian mixtures and Indian Buffet Process feature models for PyMC."""
