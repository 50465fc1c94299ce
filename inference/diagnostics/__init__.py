"""Alignment, point estimates and convergence, as functions of draws."""
