"""Exact moves on Z, the loadings and the scales."""
