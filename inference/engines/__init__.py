"""Running chains: here, or on Dask."""
