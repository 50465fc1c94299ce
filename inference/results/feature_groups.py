"""How a feature model's draws are laid out in the groups of a fit's idata."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ...models.data.redundancy import Relation
from ...models.data.table import Table
from ...models.features import buffet
from ...models.features.builder import design_of
from ...models.features.links import Links, Measured, Ordered, measures
from ...models.features.spec import FeatureSpec
from ...models.spec import Learned
from ..diagnostics.feature_alignment import FeatureAlignment, align_features
from ..draws import Draw, Draws
from ..features.flexible.records import scored_every
from .feature_effects import Effects, feature_means
from .feature_factors import FlexibleDraws, prevails
from .notes import Note
from .plain_data import encode

_SAMPLE, _STATE = ("chain", "draw"), ("chain", "state")


def make_groups(
    spec: FeatureSpec,
    table: Table,
    chains: Sequence[Sequence[Draw]],
    every: int,
    keep_assignments: bool,
    others: Collection[str],
) -> tuple[dict[str, xr.Dataset], list[Note]]:
    """Align the draws, of which one in `every` is whole. Return the fit's groups and its notes.

    `others` names the variables that other steps drew.
    """
    draws, kept = Draws.gather(chains), Draws.gather([chain[::every] for chain in chains])
    rows, length, relation = int(spec.z.rows), len(table.values), relation_of(table, spec.links)
    loadings, frequencies = draws.padded("loadings"), draws.padded("counts") / rows
    noise = draws.whole["noise_sd"].mean(axis=(0, 1))
    has_offset = spec.offset is not None or _varies(draws.whole["offset"])
    # About half is within two standard errors of it.
    options = {"scale": noise, "offset": has_offset, "about_half": np.clip(rows**-0.5, 0.05, 0.1)}
    alignment = align_features(_steadied(draws), frequencies, **options)
    thinned = FeatureAlignment(alignment.slots[:, ::every], alignment.flipped[:, ::every])
    probability = _row_probabilities(z := kept.padded("z"), thinned, length)
    # The point estimate that expects the fewest wrong cells has no other features.
    real = (probability > 0.5).any(axis=0)
    if rows > length:  # the holders of a lasting feature, too long for noise, may be unsampled
        white = alignment.loadings(loadings).mean(axis=(0, 1)) / noise
        long = np.vecdot(white, white) > 2 * (white.shape[1] + np.log(rows))
        real |= long & (alignment.presence.min(axis=0) > 0.9)
    noise = noise + np.zeros(loadings.shape[3])
    if flexible := FlexibleDraws.of(chains, scored_every(spec, len(chains[0]), every), rows):
        turned = flexible.wrongly_turned(alignment)
        alignment = alignment._replace(
            flipped=alignment.flipped ^ (turned & (alignment.slots >= 0))
        )
        probability[:, turned] = 1 - probability[:, turned]
    effects = Effects.of(alignment, loadings, frequencies, noise, spec.shared_noise)
    if flexible:
        factors = flexible.rotated_factors(noise, spec.offset is not None, relation)
        white = factors["loadings"].values.mean(axis=(0, 1))[:, relation.kept] / noise
        intensity = feature_means(flexible.intensity(alignment), alignment)
        effects = effects._replace(intensity=intensity, factors=white)
        if prevails(flexible.tails):
            real &= effects.stand_out(alignment.presence, rows)
    shown = np.flatnonzero(real)[np.argsort(-effects.select(real).shares[0], kind="stable")]
    alignment = alignment.select(shown)
    thinned = FeatureAlignment(alignment.slots[:, ::every], alignment.flipped[:, ::every])

    whole, by_measure = draws.whole, (*_SAMPLE, "measure")
    loglik, offset, noise, alpha = (
        whole[name] for name in ("loglik", "offset", "noise_sd", "alpha")
    )
    posterior: dict[str, Any] = {
        "loadings": (
            (*_SAMPLE, "feature", "measure"),
            relation.of_effects(alignment.loadings(loadings)),
        ),
        "frequency": ((*_SAMPLE, "feature"), alignment.frequencies(frequencies)),
    }
    if has_offset:
        posterior["offset"] = (
            by_measure,
            relation.of_rows(alignment.offset(offset, loadings, frequencies)),
        )
    if spec.noise.scale or _varies(noise):
        posterior["noise_sd"] = (
            (_SAMPLE, noise)
            if spec.shared_noise
            else (by_measure, relation.of_noise(_by_column(spec, noise)))
        )
    design, own_coords = design_of(table, spec.offset is not None), {}
    if spec.regression:
        coefficients = relation.of_effects(whole["coefficients"])
        posterior["coefficients"] = (*_SAMPLE, "predictor", "measure"), coefficients
        own_coords["predictor"] = list(design.names) or np.arange(coefficients.shape[2])
    if "link_shape" in whole:
        posterior["link_shape"] = (*_SAMPLE, "shape"), whole["link_shape"]
    if isinstance(spec.z.alpha, Learned) or _varies(alpha):
        posterior["alpha"] = _SAMPLE, alpha
    posterior["n_features"] = _SAMPLE, draws.sizes
    if flexible:
        posterior["intensity"] = (*_SAMPLE, "feature"), flexible.intensity(alignment)
        posterior["n_factors"] = _SAMPLE, flexible.n_factors
        posterior["tails"] = _SAMPLE, flexible.tails
    for name in others:
        dims = (*_SAMPLE, *(f"{name}_{i}" for i in range(whole[name].ndim - 2)))
        posterior.setdefault(name, (dims, whole[name]))
    if keep_assignments:
        posterior["assignments"] = (*_SAMPLE, "row", "feature"), _unpack(z, thinned, length)

    coords = {name: np.arange(size) for name, size in zip(_SAMPLE, loglik.shape, strict=True)}
    estimate = {
        "probability": (("row", "feature"), probability[:, shown]),
        "presence": (("chain", "feature"), alignment.presence),
    }
    states = _states(spec, kept, z, thinned).assign_attrs(every=every)
    if design:
        states = states.assign_attrs(design=encode(design))
    if flexible:
        states = states.isel(state=slice(None, None, flexible.every // every))
        states = states.assign(flexible.states(states)).assign_attrs(every=flexible.every)
    axes = "source", "target", ("source", "target"), "target"
    own_coords |= {"feature": np.arange(real.sum()), "measure": measures(table, spec.links)[0]}
    groups = {
        "posterior": xr.Dataset(posterior, coords | own_coords),
        "estimate": xr.Dataset(estimate, attrs={"one_unit": int(spec.shared_noise)}),
        "states": states,
        "relation": xr.Dataset(
            {name: (dims, x) for dims, (name, x) in zip(axes, vars(relation).items(), strict=True)}
        ),
        "sample_stats": xr.Dataset({"loglik": (_SAMPLE, loglik)}, coords),
    }
    if flexible:
        groups["factors"] = factors
    return groups, [*_notes(spec, table, draws, kept)]


def relation_of(table: Table, links: Links | None) -> Relation:
    """From the latent columns to all the `measures`; without `links`, from the modelled columns.

    A left-out column follows from those that determine it if they are on their own scale.
    """
    sources = measures(table, links)[1]
    modelled = np.isin(sources, table.modelled)
    kept, derived = np.flatnonzero(modelled), np.flatnonzero(~modelled)
    linked = (
        {link.source for link in links.each if not isinstance(link, Measured)} if links else set()
    )
    weights, intercept = np.zeros((len(table.columns), len(derived))), np.full(len(derived), np.nan)
    for i, column in enumerate(table.schema[j] for j in sources[derived]):
        if (terms := dict(column.terms)) and linked.isdisjoint(terms):
            weights[[*terms], i], intercept[i] = [*terms.values()], column.intercept
        elif len(column.support) == 1:
            intercept[i] = column.support[0]
    return Relation(kept, derived, weights[sources[kept]], intercept)


def _varies(values: np.ndarray) -> bool:
    return bool(np.any(values != values[0, 0]))


def _by_column(spec: FeatureSpec, values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:2], -1) + np.zeros(spec.x.shape[1])


def _steadied(draws: Draws) -> np.ndarray:
    """Loadings to align by: mostly their mean over the draws in which the same rows hold them.

    Those of a few rows in many columns are largely noise, and two draws of them are not alike.
    """
    loadings = draws.parts["loadings"]
    if "marks" in draws.parts:
        _, group, sizes = np.unique(draws.parts["marks"], return_inverse=True, return_counts=True)
        np.add.at(sums := np.zeros((len(sizes), loadings.shape[1])), group, loadings)
        loadings = 0.9 * (sums / sizes[:, None])[group] + 0.1 * loadings
    return replace(draws, parts={"loadings": loadings}).padded("loadings")


def _states(spec: FeatureSpec, kept: Draws, z: np.ndarray, thinned: FeatureAlignment) -> xr.Dataset:
    """The draws that have Z, whole and unaligned, for prediction."""
    states = {
        "loadings": ((*_STATE, "slot", "source"), kept.padded("loadings")),
        "counts": ((*_STATE, "slot"), kept.padded("counts")),
        "z": ((*_STATE, "slot", "byte"), z),
        "slots": ((*_STATE, "feature"), thinned.slots),
        "flipped": ((*_STATE, "feature"), thinned.flipped.astype(np.int8)),
        "own_ratio": ((*_STATE, "bound"), kept.whole["own_ratio"]),
    }
    for name in ("offset", "noise_sd", "own_sd"):
        states[name] = (*_STATE, "source"), _by_column(spec, kept.whole[name])
    scalars = {name: (_STATE, kept.whole[name]) for name in ("a", "b", "new_rate", "left_out_rate")}
    if "link_shape" in kept.whole:
        states["link_shape"] = (*_STATE, "shape"), kept.whole["link_shape"]
    if spec.regression or "row_terms" in kept.whole:
        terms = kept.whole["row_terms" if "row_terms" in kept.whole else "coefficients"]
        states["coefficients"] = (*_STATE, "term", "source"), terms
    attrs = {"rows": int(spec.z.rows), "links": encode(spec.links)}
    return xr.Dataset({**states, **scalars}, attrs=attrs)


def _notes(spec: FeatureSpec, table: Table, draws: Draws, kept: Draws) -> Iterator[Note]:
    prior, slots, alpha = spec.z.prior, int(spec.z.slots), draws.whole["alpha"].mean()
    if prior.truncated:
        error = buffet.truncation_error(int(spec.z.rows), alpha, slots, prior.name)
        gap = "far from" if error > 0.5 else f"within {error:.2g} of"
        yield Note(
            f"Truncated at {slots} features, the prior is {gap} the exact process in total "
            f"variation, at alpha = {alpha:.2g}.",
            "truncation",
        )
    if (full := np.mean(draws.sizes == slots)) > 0.05 * prior.truncated:
        yield Note(
            f"All {slots} slots were in use in {full:.0%} of the draws, which limits the "
            "posterior: raise `max_features`.",
            "cap",
        )
    links = spec.links.by_column if spec.links else [*map(Measured, table.modelled)]
    learned = [not isinstance(link, Ordered) for link in links]  # a probit's noise is always 1
    bound = (_by_column(spec, kept.whole["noise_at_bound"]).mean(axis=(0, 1)) > 0.5) & learned
    if names := [repr(table.columns[links[d].source]) for d in np.flatnonzero(bound)]:
        more = f" and {len(names) - 8} more" * (len(names) > 8)
        yield Note(
            f"The noise of column {', '.join(names[:8])}{more} is held at a bound of its prior, as "
            "when values are free of noise: set `noise_sd`.",
            "bound",
        )
    if any(learned) and kept.whole["ratio_at_bound"].mean() > 0.5:
        yield Note(
            "The scale of the loadings or the offset is held at the upper bound of its prior, "
            "which overstates the noise: raise that bound.",
            "bound",
        )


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
