"""The kernel of weights that depend on covariates and groups."""
