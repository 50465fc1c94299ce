"""Fitting on a Dask cluster. Dask itself is needed only by those who pass a client."""
