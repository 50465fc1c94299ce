"""Priors on scalars that thali's steps sample themselves.

PyMC assigns variables to steps by their type. These are PyMC's own Gamma and log-normal under
types of ours, so `thali.LearnedGamma("alpha", 1, 1)` is updated inside a compiled step, and
`pm.Gamma("alpha", 1, 1)`, like any other hyperprior, is left to NUTS.
"""

import pymc as pm
from pytensor.tensor.random.basic import GammaRV, LogNormalRV


class LearnedGammaRV(GammaRV):
    """Its graph parameters are the shape and the scale (one over the rate)."""


class LearnedLogNormalRV(LogNormalRV):
    """Its graph parameters are the mean and standard deviation of the logarithm."""


class LearnedGamma(pm.Gamma):
    """`pm.Gamma`, sampled by the thali step whose distribution it is a parameter of."""

    rv_op = LearnedGammaRV()


class LearnedLogNormal(pm.LogNormal):
    """`pm.LogNormal`, sampled by the thali step whose distribution it is a parameter of."""

    rv_op = LearnedLogNormalRV()
