"""PyMC step methods: they read the graph and call the kernels."""
