"""Compiled code: arrays and a random stream in, arrays out. Knows nothing of PyMC."""
