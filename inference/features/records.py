"""What a fit keeps of a draw: no empty slots, and only now and then Z, as bits."""

from typing import Any

import numpy as np

from ...models.features.spec import FeatureSpec
from ..chain import largest
from ..draws import Arrays, Draw, spacing
from ..numerics.jit import lean_kernel
from ..numerics.streams import uniform_at
from .flexible.records import FlexibleRecord

_FEWEST_HOLDERS = 10  # a feature with fewer comes and goes


def kept_every(draws: int, rows: int) -> int:
    """The spacing of the draws whose Z a fit keeps: 250 a chain, and down to 50 on long tables."""
    return spacing(draws, np.clip(1e6 / rows, 50, 250))


def watched(spec: FeatureSpec, loglik: float, counts: np.ndarray, loadings: np.ndarray) -> list:
    """As `Chain.watch`. A feature's size is its variance, which its complement shares."""
    sizes = counts * (spec.z.rows - counts) * np.vecdot(*[loadings / spec.noise.base] * 2)
    return [np.count_nonzero(counts), loglik, *largest(sizes * (counts >= _FEWEST_HOLDERS))]


@lean_kernel
def _mark_columns(z: np.ndarray, marks: np.ndarray) -> None:
    """Add up each column of Z: its holders in the low 32 bits, and a hash of them in the high."""
    for n in range(len(z)):
        mark = (int(uniform_at(0, n) * 2.0**31) << 32) + 1
        for k in range(len(marks)):
            marks[k] += mark * z[n, k]


def record(
    spec: FeatureSpec,
    values: Arrays,
    loglik: float,
    whole: bool,
    counts: Any = None,
    flexible: FlexibleRecord | None = None,
    scored: bool = False,
) -> Draw:
    """A `whole` record has all that prediction needs, unless it is `flexible` and not `scored`.

    `counts` are for a Z that is a sample.
    """
    z, marks = np.ascontiguousarray(values["z"], np.int8), None
    if counts is None:
        _mark_columns(z, marks := np.zeros(z.shape[1], np.int64))
        counts = marks & 0xFFFFFFFF
    used, noise = counts.nonzero()[0], values.get("noise_sd", 1.0)
    parts = {"counts": counts[used], "loadings": values["loadings"][used]}
    if marks is not None:
        parts["marks"] = marks[used]
    rest: dict[str, Any] = {
        "loglik": loglik,
        "alpha": float(values.get("alpha", spec.z.alpha)),
        "offset": np.ravel(spec.mean + values.get("offset", 0.0)),
        "noise_sd": spec.noise.base * noise,
    }
    if "link_shape" in values:
        rest["link_shape"] = values["link_shape"]
    if flexible:
        flexible = flexible.described(spec.offset is not None)
        parts["loadings"] += flexible.shift[:-1]
        rest["offset"] = rest["offset"] + flexible.shift[-1]
        rest["flexible"] = flexible.kept(scored)
    elif spec.flexible:  # of one shape in every draw
        rest["offset"] = rest["offset"] + np.zeros(values["loadings"].shape[1])
    if not whole:
        return parts, rest

    parts["z"] = np.packbits(z.T[used], axis=1)
    own = spec.loadings.base * (noise if spec.loadings.shares else 1.0)
    if flexible:
        own = own * flexible.column_scales
    if (ratio := spec.loadings.scale) and ratio.shape:
        rest["own_ratio"] = [np.mean(each) for each in (ratio.lower, ratio.upper, ratio.tail)]
    else:
        own, rest["own_ratio"] = own * values.get("loading_ratio", 1.0), [1.0, 1.0, 0.0]
    own = own + np.zeros(values["loadings"].shape[1])
    rest["own_sd"], rows = np.atleast_2d(own).mean(axis=0), int(spec.z.rows)
    for name, before in (("left_out_rate", rows - 1), ("new_rate", rows)):
        prior = spec.z.prior.next_row(
            rest["alpha"], before, counts == 0, values.get("log_frequency")
        )
        rest["a"], rest["b"], rest[name] = prior
    # A scale of n normals is known to one part in √2n, and is at a bound if it is that near it.
    rest["noise_at_bound"] = rest["ratio_at_bound"] = False
    for role, scale in spec.scales.items():
        if role == "noise_sd":
            margin = np.minimum(noise / scale.lower, scale.upper / noise)
            rest["noise_at_bound"] = np.log(margin) < (2 * rows) ** -0.5
        else:
            near = np.log(scale.upper / values[role]) < (2 * parts["loadings"].shape[1]) ** -0.5
            rest["ratio_at_bound"] |= np.any(near[used] if scale.shape else near)
    return parts, rest
