"""Tiny models of a user's own, in which the rows have roles."""

import numpy as np
import pymc as pm

import thali

ROWS, COLUMNS, SLOTS = 9, 2, 4


def roles_of(names):
    rng = np.random.default_rng(3)
    covariates = rng.normal(0.5, 1, (ROWS, 2))
    covariates[3] = covariates[0]  # so that two rows share their latent variable
    sds = rng.uniform(0.5, 2, (ROWS, COLUMNS))
    sds[2, 0] = 0
    correlations = np.eye(2) + rng.uniform(-0.8, 0.8, (ROWS, 1, 1)) * (1 - np.eye(2))
    data = {
        "covariates": covariates,
        "groups": np.arange(ROWS) % 3,
        "predictors": rng.normal(0.5, 1, (ROWS, 2)),
        "errors": sds,
        "correlated errors": correlations * sds[:, None] * sds[:, :, None],
    }
    return {name.removeprefix("correlated "): data[name] for name in names}


def build(names, observed, covariance="full", conjugate=True, varies=True):
    roles, center = roles_of(names), np.array([0.5, -1.0])
    with pm.Model() as model:
        number = [0.3, 0.3, 0.2, 0.2]
        prior = thali.FiniteMixtures(number, 0.8) if varies else thali.FixedNumber(0.8)
        weights = thali.Weights("weights", prior, SLOTS)
        excess = thali.LearnedLogNormal("excess_dof", 1.3, 0.6, lower=0.7)
        scale = thali.WishartScale("scale", 5.0, [1.0, 0.5], [0.5, 0.3], covariance)
        factors = thali.InverseWishartFactors(
            "factors", excess, scale, weights, COLUMNS, covariance
        )
        if conjugate:
            precision = thali.LearnedGamma("mean_precision", 3.0, 4.0)
            means = thali.ConjugateMeans("means", center, precision, factors, weights, covariance)
        else:
            means = thali.IndependentMeans("means", center, [1.0, 2.0], weights)
        more = {}
        if "covariates" in roles:
            more["effects"] = thali.IndependentMeans("effects", [0.3, 0.0], [1.5, 0.7], weights)
        if "groups" in roles:
            more["group_effects"] = thali.group_effects("sites", weights, 3)
        if "predictors" in roles:
            precision = thali.LearnedGamma("slope_precision", 3.0, 2.0)
            given = [1.0, 0.5], precision, factors, weights, COLUMNS, covariance
            more["coefficients"] = thali.Coefficients("coefficients", *given)
        given = weights, means, factors, covariance
        thali.GaussianMixture("x", *given, **roles, **more, observed=observed)
    return model, roles
