"""Single populations that are not Gaussian, as functions of (rng, rows, columns); and groups."""

import numpy as np


def _correlated(rng, n, d):
    return (rng.normal(size=(n, d)) + rng.normal(size=(n, 1))) / np.sqrt(2)


def _mixed(rng, x):
    d = x.shape[1]
    return x @ (np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.5, 2, d))


def _ball(rng, n, d):
    x = rng.normal(size=(n, d))
    return x / np.linalg.norm(x, axis=1, keepdims=True) * rng.random((n, 1)) ** (1 / d)


# The rule's constants were chosen on these.
POPULATIONS = {
    "log-normal": lambda rng, n, d: rng.lognormal(0, 0.6, (n, d)),
    "correlated log-normal": lambda rng, n, d: np.exp(0.8 * _correlated(rng, n, d)),
    "exponential": lambda rng, n, d: rng.exponential(size=(n, d)),
    "rotated gamma": lambda rng, n, d: _mixed(rng, rng.gamma(2, 1, (n, d))),
    "skew-normal": lambda rng, n, d: rng.normal(size=(n, d)) + 3 * abs(rng.normal(size=(n, 1))),
    "Student-t": lambda rng, n, d: _correlated(rng, n, d) / np.sqrt(rng.chisquare(3, (n, 1)) / 3),
    "independent Student-t": lambda rng, n, d: rng.standard_t(3, (n, d)),
    "flat": lambda rng, n, d: rng.random((n, d)),
    "rotated flat": lambda rng, n, d: _mixed(rng, rng.random((n, d))),
}
# And not on these, of which the first four are none of the shapes that the rule knows.
OTHER_POPULATIONS = {
    "Dirichlet": lambda rng, n, d: rng.dirichlet(np.ones(d + 1), n)[:, :d],
    "gamma with a shared scale": lambda rng, n, d: rng.gamma(3, rng.gamma(4, 1, (n, 1)), (n, d)),
    "skew-t": lambda rng, n, d: (
        (rng.normal(size=(n, d)) + 2 * abs(rng.normal(size=(n, 1))))
        / np.sqrt(rng.chisquare(5, (n, 1)) / 5)
    ),
    "logarithms of mixed gammas": lambda rng, n, d: np.log(
        rng.gamma(1, 1, (n, d)) + rng.gamma(1, 1, (n, 1))
    ),
    "flat in a ball": _ball,
    "Pareto": lambda rng, n, d: rng.pareto(3, (n, d)),
    "Laplace": lambda rng, n, d: _mixed(rng, rng.laplace(size=(n, d))),
}


def skewed_groups(rng, n, d):
    """Three log-normal groups, five units apart, and each row's group."""
    groups, corners = np.arange(n) % 3, np.zeros((3, d))
    corners[1, 0], corners[2, min(1, d - 1)] = 5, 5 if d > 1 else 10
    return rng.lognormal(0, 0.6, (n, d)) + corners[groups], groups


def crescents(rng, n):
    """Two half circles that hook into each other, and each row's."""
    groups, angles = np.arange(n) % 2, np.pi * rng.random(n)
    arc = np.c_[np.cos(angles), np.sin(angles)]
    return rng.normal(np.where(groups[:, None], [1, 0.5] - arc, arc), 0.06), groups
