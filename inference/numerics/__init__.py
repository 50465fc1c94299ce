"""All that knows Numba's insides, and the arithmetic that every kernel shares."""
