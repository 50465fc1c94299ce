"""How a feature model's draws are laid out in the groups of a fit's idata."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import gammaln

from ...models.features import buffet
from ..diagnostics.feature_alignment import FeatureAlignment, align_features
from ..features.prior import FINITE, PROCESS
from ..steps.values import by_draw
from .feature_records import Recorded
from .feature_source import Source

type Values = dict[str, np.ndarray]

_SAMPLE, _STATE = ("chain", "draw"), ("chain", "state")
_BY_COLUMN = ("offset", "noise_sd", "own_sd")


def make_groups(
    source: Source, recorded: Recorded, keep_assignments: bool
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """Align the draws, and return the fit's groups and its notes."""
    counts, loadings, z, kept, variables, loglik = recorded
    shape, rows, relation = loglik.shape, len(source.table.values), source.relation
    values = {
        name: by_draw(source.model, expression, variables, shape) + 0.0
        for name, expression in source.expressions.items()
    }
    for name in _BY_COLUMN:
        values[name] = np.broadcast_to(values[name], (*shape, len(relation.kept))).copy()
    alignment = align_features(
        loadings,
        counts / source.rows,
        scale=values["noise_sd"].mean(axis=(0, 1)),
        offset=source.has_offset,
        about_half=np.clip(1 / np.sqrt(rows), 0.05, 0.25),
    )
    thinned = FeatureAlignment(alignment.slots[:, kept], alignment.flipped[:, kept])
    probability = _row_probabilities(z, thinned, rows)
    # The point estimate that expects the fewest wrong cells has no other features.
    real = (probability > 0.5).any(axis=0)
    alignment, thinned = alignment.select(real), thinned.select(real)

    posterior = _posterior(source, recorded, values, alignment)
    if keep_assignments:
        posterior["assignments"] = ((*_SAMPLE, "row", "feature"), _unpack(z, thinned, rows))
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    estimate = {
        "probability": (("row", "feature"), probability[:, real]),
        "presence": (("chain", "feature"), alignment.presence),
    }
    derivation = {
        "kept": ("source", relation.kept),
        "derived": ("target", relation.derived),
        "weights": (("source", "target"), relation.weights),
        "intercept": ("target", relation.intercept),
    }
    own_coords = {"feature": np.arange(real.sum()), "measure": source.table.names}
    groups = {
        "posterior": xr.Dataset(posterior, coords | own_coords),
        "estimate": xr.Dataset(estimate),
        "states": _states(source, recorded, values, thinned),
        "relation": xr.Dataset(derivation),
        "sample_stats": xr.Dataset({"loglik": (_SAMPLE, loglik)}, coords),
    }
    full = np.mean(np.count_nonzero(counts, axis=2) == source.slots)
    return groups, _notes(source, values["alpha"].mean(), full)


def _posterior(
    source: Source, recorded: Recorded, values: Values, alignment: FeatureAlignment
) -> dict[str, Any]:
    counts, loadings, relation = recorded.counts, recorded.loadings, source.relation
    frequencies, aligned = counts / source.rows, relation.of_effects(alignment.loadings(loadings))
    posterior: dict[str, Any] = {
        "loadings": ((*_SAMPLE, "feature", "measure"), aligned),
        "frequency": ((*_SAMPLE, "feature"), alignment.frequencies(frequencies)),
    }
    if source.has_offset:
        offset = alignment.offset(values["offset"], loadings, frequencies)
        posterior["offset"] = ((*_SAMPLE, "measure"), relation.of_rows(offset))
    if "noise_sd" in source.learned:
        noise = values["noise_sd"]
        posterior["noise_sd"] = (
            (_SAMPLE, noise[..., 0])
            if source.noise_is_shared
            else ((*_SAMPLE, "measure"), relation.of_noise(noise))
        )
    if "alpha" in source.learned:
        posterior["alpha"] = (_SAMPLE, values["alpha"])
    posterior["n_features"] = (_SAMPLE, np.count_nonzero(counts, axis=2))
    for rv in source.reported:
        dims = (*_SAMPLE, *(f"{rv.name}_{i}" for i in range(rv.ndim)))
        posterior.setdefault(rv.name, (dims, recorded.variables[rv.name]))
    return posterior


def _states(
    source: Source, recorded: Recorded, values: Values, thinned: FeatureAlignment
) -> xr.Dataset:
    """The draws that have Z, whole and unaligned, for prediction."""
    counts, kept = recorded.counts, recorded.kept
    states = {
        "loadings": ((*_STATE, "slot", "source"), recorded.loadings[:, kept]),
        "counts": ((*_STATE, "slot"), counts[:, kept]),
        "z": ((*_STATE, "slot", "byte"), recorded.z),
        "slots": ((*_STATE, "feature"), thinned.slots),
        "flipped": ((*_STATE, "feature"), thinned.flipped.astype(np.int8)),
        "own_ratio": ((*_STATE, "bound"), values["own_ratio"][:, kept]),
        **{name: ((*_STATE, "source"), values[name][:, kept]) for name in _BY_COLUMN},
    }
    prior = _new_row_prior(source, values, np.count_nonzero(counts, axis=2))
    scalars = {name: (_STATE, value[:, kept]) for name, value in prior.items()}
    return xr.Dataset({**states, **scalars}, attrs={"rows": source.rows})


def _new_row_prior(source: Source, values: Values, occupied: np.ndarray) -> dict[str, np.ndarray]:
    """Given n rows, of which m hold a feature, another holds it with odds (m + a)/(n − m + b).

    It also has a Poisson number of its own, whose mean is given for n = N and n = N − 1.
    """
    alpha, c, discount = values["alpha"], values["concentration"], values["discount"]
    a = alpha / source.slots if source.kind == FINITE else -discount
    prior = {"a": a, "b": c + discount}
    for name, n in (("new", source.rows), ("left_out", source.rows - 1)):
        if source.kind == FINITE:
            rate = (source.slots - occupied) * a / (n + 1 + a)
        else:
            rate = alpha * np.exp(
                gammaln(1 + c)
                - gammaln(c + discount)
                + gammaln(n + c + discount)
                - gammaln(n + 1 + c)
            )
        prior[f"{name}_rate"] = rate * (1 - values["last_stick"]) ** (n + 1)
    return prior


def _notes(source: Source, alpha: float, full: float) -> list[str]:
    notes = []
    if derived := source.relation.derived.tolist():
        names = ", ".join(repr(source.table.columns[d]) for d in derived)
        notes.append(
            f"Other columns determine column {names}, so it is worked out from them, and "
            "densities leave it out."
        )
    if source.kind != PROCESS:
        name = "beta-bernoulli" if source.kind == FINITE else "stick-breaking"
        error = buffet.truncation_error(source.rows, alpha, source.slots, name)
        gap = "far from" if error > 0.5 else f"within {error:.2g} of"
        notes.append(
            f"Truncated at {source.slots} features, the prior is {gap} the exact process in "
            f"total variation, at alpha = {alpha:.2g}."
        )
    if full > (0 if source.kind == PROCESS else 0.05):
        notes.append(
            f"All {source.slots} slots were in use in {full:.0%} of the draws, which limits the "
            "posterior: raise `max_features`."
        )
    return notes


def _aligned_bytes(z: np.ndarray, alignment: FeatureAlignment, feature: int) -> np.ndarray:
    """(chain, state, byte): one feature's column of Z, zero in the draws that lack it."""
    slots, flipped = alignment.slots[..., feature, None], alignment.flipped[..., feature, None]
    column = np.take_along_axis(z, slots[..., None], axis=2)[:, :, 0]
    return np.where(slots < 0, 0, np.where(flipped, ~column, column))


def _row_probabilities(z: np.ndarray, alignment: FeatureAlignment, rows: int) -> np.ndarray:
    """(row, feature): how often each row holds each feature, among the draws that have it."""
    draws = np.maximum(np.sum(alignment.slots >= 0, axis=(0, 1)), 1)
    total = np.zeros((len(draws), rows))
    for feature in range(len(draws)):
        for chain in _aligned_bytes(z, alignment, feature):
            total[feature] += np.unpackbits(chain, axis=1, count=rows).sum(axis=0, dtype=np.int32)
    return total.T / draws


def _unpack(z: np.ndarray, alignment: FeatureAlignment, rows: int) -> np.ndarray:
    aligned = np.empty((*z.shape[:2], rows, alignment.slots.shape[2]), np.int8)
    for feature in range(aligned.shape[3]):
        packed = _aligned_bytes(z, alignment, feature)
        aligned[..., feature] = np.unpackbits(packed, axis=2, count=rows)
    return aligned
