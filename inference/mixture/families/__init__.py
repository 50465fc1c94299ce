"""The kernels that make each family fast."""
