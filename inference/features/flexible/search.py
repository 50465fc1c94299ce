"""The warm-up search for the flexible model, and the measure by which it rivals the plain one."""

import math

import numpy as np
from scipy.special import entr, logit

from ...chain import checkpoint
from ...draws import Arrays
from ...numerics.streams import Stream
from ..links.intervals import IntervalSampler
from ..prior import log_list_prior
from .growth import next_factor, single_gains
from .rows import RowModel, RowSums
from .sampler import FlexibleSampler
from .subspace import Subspace, are_components, find_subspace, tame
from .two_state import TwoState, claim_features

_FILLS = 2  # times that gaps and latent cells are drawn under the subspace, and it is found again
_FITS = 12  # draws of the loadings and scales, given the first scores
_SETTLING = 20  # whole draws, after those
# Floors on the noise, as shares of a column's variance. Under the fine one, two columns that nearly
# repeat each other fix a direction, and bend the others. So features are sought under both.
_FINE, _COARSE = 1e-6, 0.02
_CLEARLY_MORE = 0.04
import os; DEBUG=os.environ.get('DBG')
_GROWTHS, _AT_ONCE = 10, 6
_FIRST_TAILS = 0.1
_SCALE_COST = 2.0  # nats that a learned scale costs, beyond its prior density


def start_flexible(sampler: FlexibleSampler, rng: np.random.Generator, stream: Stream) -> bool:
    """Move to a mode of the flexible model, unless the table has no direction to explain.

    A factor analysis gives the subspace. Its two-state directions become features, and the rest
    factors.
    """
    state, prior, plain = sampler.state, sampler.prior, sampler.plain
    slots, forced = state.z.shape[1], prior.tails.chance == 1
    if isinstance(plain, IntervalSampler):
        plain.shape[:] = plain.link.links.guess_shape(plain.link.x)
        plain.recount()
        _install(sampler, [], np.empty((len(state.x), 0)), rng, stream)
    x = tame(state.x if plain.cells else state.rows(slice(None)))
    columns = sampler.scales.of_column
    one_noise = are_components(x) or (len(columns) > 1 and columns[0] == columns[-1] >= 0)
    limits = prior.factors or 0, min(slots + prior.slots, len(state.x) // 2, x.shape[1] - 1)
    limits = limits[0], max(limits)
    space = find_subspace(x, limits, one_noise, _FINE, rng)
    for _ in range(_FILLS if plain.cells or len(state.seen) else 0):
        if not space.scores.size:
            break
        _match_noise(sampler, space)
        _install(sampler, [], space.scores, rng, stream)
        space = find_subspace(x := tame(state.x), limits, one_noise, _FINE, rng)
    if not (space.scores.size or forced):
        return False
    spaces = [space]
    if not one_noise and np.any(space.noise**2 < _COARSE * x.var(axis=0)):
        spaces.append(find_subspace(x, limits, one_noise, _COARSE, rng))
    rivals = [claim_features(each, slots, rng) for each in spaces]
    features = max(rivals, key=lambda found: sum(each.gain for each in found))
    rest = _unclaimed(space, features)
    if (lacking := (prior.factors or 0) - rest.shape[1]) > 0:
        rest = np.c_[rest, rng.standard_normal((len(rest), lacking))]
    if state.counts[-1]:  # the holders are those whose strength clearly varies more
        features = [each.turned(each.intensity @ [1, -1] > _CLEARLY_MORE) for each in features]
    else:
        features = _from_zero(features, rest, state.x, sampler)
    # Where the rows that lack a feature differ along it too, that takes a factor.
    along = [x.estimates - x.held for x in features if x.intensity[0] > _CLEARLY_MORE]
    rest = np.column_stack([rest, *(each / each.std() for each in along)])
    _install(sampler, features[:slots], rest[:, : prior.slots], rng, stream)
    return True


def _unclaimed(space: Subspace, features: list[TwoState]) -> np.ndarray:
    """(N, M): the scores of the leading directions that are uncorrelated with the features."""
    if not features:
        return space.scores
    claimed = space.scores.T @ np.transpose([each.estimates for each in features])
    rest = np.linalg.qr(claimed, mode="complete").Q[:, len(features) :]
    return space.scores @ rest @ np.linalg.eigh(rest.T * space.errors @ rest)[1]


def _match_noise(sampler: FlexibleSampler, space: Subspace) -> None:
    """Stretch the latent cells of flags and ratings, whose noise is fixed, until they have it."""
    if isinstance(plain := sampler.plain, IntervalSampler):
        stretch = np.clip(sampler.state.noise / space.noise, 0.5, 2) ** plain.columns.ordered
        sampler.state.x[:] *= stretch
        plain.shape += np.log(stretch)[plain.columns.owner]
        plain.recount()


def _from_zero(
    features: list[TwoState], rest: np.ndarray, x: np.ndarray, sampler: FlexibleSampler
) -> list[TwoState]:
    """With no offset, turn the features so that a row with none is nearest to zero.

    If it is still too far for chance, a feature that every row holds makes up the difference.
    """
    design = np.column_stack([np.ones(len(x)), *(each.estimates for each in features), rest])
    solution = np.linalg.lstsq(design, x)[0]
    solution /= np.std(x - design @ solution, axis=0) + 1e-3 * sampler.state.noise
    origin, loadings = solution[0], solution[1:]
    turned = np.linalg.lstsq(loadings.T, origin)[0][: len(features)] < -0.5
    origin = origin + turned @ loadings[: len(features)]
    features = [each.turned(turn) for each, turn in zip(features, turned, strict=True)]
    if origin @ origin * len(x) > len(origin) * (len(features) + 1) * math.log(len(x)) * 4:
        features.insert(0, TwoState(np.ones(len(x)), np.ones(len(x), bool), np.zeros(2), 0.0))
    return features


def _install(
    sampler: FlexibleSampler,
    features: list[TwoState],
    scores: np.ndarray,
    rng: np.random.Generator,
    stream: Stream,
) -> None:
    """Give the sampler these features and factors' scores, fit the rest to them, and settle."""
    state, prior = sampler.state, sampler.prior
    law, drawn = prior.strength_sd, sampler.has_cells
    sampler.clear()
    state.z[:] = 0
    for k, feature in enumerate(features):
        state.z[:, k] = feature.held
        if law.chance:
            sd = math.sqrt(max(feature.intensity**2 @ [-1, 1], 0))
            sampler.intensity[k] = min(sd, 0.9 * law.upper) * (sd > law.lower)
        sampler.strengths[k] = feature.held * (feature.estimates if sampler.intensity[k] else 1.0)
    state.counts[:-1] = state.z.sum(axis=0)
    sampler.plain.prior.follow(state.counts[: len(features)], rng)
    sampler.tails, sampler.factor_scores = _FIRST_TAILS, np.ascontiguousarray(scores.T)
    sampler.factor_ratios = np.full(scores.shape[1], 10 * prior.least_ratio)
    sampler.factor_loadings = np.zeros((scores.shape[1], len(state.noise)))

    x = state.x if drawn or not len(state.seen) else _filled(state.rows(slice(None)))
    clipped = np.abs(tame(x)).max(axis=0) + 1e-300
    sampler.weights = np.minimum(np.max(np.abs(x - np.median(x, 0)) / clipped / 2, axis=1), 1e100).clip(1) ** -2
    all_scores = sampler.scores
    for _ in range(_FITS):
        checkpoint()
        loadings = sampler.draw_loadings(x, all_scores, rng)
        sampler.put(all_scores, loadings)
        sampler.draw_scales(sampler.weights @ (x - all_scores.T @ loadings) ** 2, rng, stream)
    sampler.draw_empty_slots(rng)
    _settle(sampler, _SETTLING, rng, stream)


def _settle(sampler: FlexibleSampler, draws: int, rng: np.random.Generator, stream: Stream) -> None:
    moves = sampler.moves
    sampler.moves = moves._replace(births=0, factors=0.0)
    for _ in range(draws):
        checkpoint()
        sampler.draw(rng, stream)
    sampler.moves = moves


def grow(sampler: FlexibleSampler, rng: np.random.Generator, stream: Stream) -> None:
    """Add the factors and the features of one row that the residuals call for, in rounds."""
    state, prior, scales = sampler.state, sampler.prior, sampler.scales
    for _ in range(_GROWTHS):
        size, profile = len(sampler.scores), sampler.profile / state.noise
        left = (state.x - sampler.scores.T @ sampler.loadings) / state.noise
        root = np.sqrt(sampler.weights)
        weighted = left * root[:, None]
        for _ in range(min(prior.slots - len(sampler.factor_ratios), _AT_ONCE)):
            gain, scores, loadings, ratio = next_factor(weighted, profile, prior.least_ratio, rng)
            if DEBUG: print("  factor", round(gain), end="")
            if gain < _SCALE_COST + math.log(len(sampler.factor_ratios) + 1):
                break
            weighted -= np.outer(scores, loadings)
            sampler.factor_scores = np.vstack([sampler.factor_scores, scores / root])
            sampler.factor_loadings = np.vstack([sampler.factor_loadings, loadings * state.noise])
            sampler.factor_ratios = np.append(sampler.factor_ratios, ratio)
        if len(sampler.scores) == size:
            empty, places = np.flatnonzero(state.counts[:-1] == 0), scales.of_slot
            least = scales.lower[places[0]] if places[0] >= 0 else 1.0
            gains, ratios = single_gains(left, profile, least, sampler.tails)
            best = np.argsort(-gains)[: min(len(empty) // 4, _AT_ONCE)]
            if DEBUG: print("  singles", gains[best].round())
            for k, n in zip(empty, best[gains[best] > 3 * math.log(len(left))], strict=False):
                state.z[n, k] = state.counts[k] = 1
                sampler.strengths[k], state.loadings[k] = state.z[:, k] * 1.0, left[n] * state.noise
                if np.sum(places == places[k]) == 1 and places[k] >= 0:
                    scales.values[places[k]] = min(1.01 * ratios[n], 0.99 * scales.upper[places[k]])
        if len(sampler.scores) == size:
            return
        _settle(sampler, _SETTLING // 2, rng, stream)


def _filled(x: np.ndarray) -> np.ndarray:
    """With each column's median in its gaps."""
    return np.where(np.isnan(x), np.nan_to_num(np.nanquantile(x, 0.5, axis=0)), x)


def sum_rows(sampler: FlexibleSampler, other: FlexibleSampler, rng: np.random.Generator) -> RowSums:
    """The rows of `other`, which may be `sampler` itself, under the parameters of `sampler`."""
    state, slots, loadings = sampler.state, sampler.slots, sampler.loadings
    shares, rows = state.counts[slots] / (len(state.x) + 1), len(other.state.x)
    model = RowModel(
        *(loadings[:-1], loadings[-1], state.noise, sampler.intensity[slots], shares),
        *(sampler.tails, np.zeros(len(state.noise))),
    )
    cells = other.plain.cells or other.state.rows(slice(None))
    return model.integrate(cells, np.tile(logit(shares), (rows, 1)), rng.integers(2**62, size=rows))


def log_mass(sampler: FlexibleSampler, rng: np.random.Generator) -> float:
    """Roughly, the log posterior mass of the mode that a draw of either model is in.

    It is the likelihood with each row's features and scores summed out, less what the parameters
    cost: the divergence of their conditional posterior from their prior.
    """
    state, scales, prior, slots = sampler.state, sampler.scales, sampler.prior, sampler.slots
    if not sampler.tails:
        sampler.strengths = {k: state.z[:, k].astype(float) for k in slots}
    regression = sampler.regression(state.x, sampler.scores)
    growth = np.log1p(regression.values * (sampler.profile / state.noise) ** 2)
    white = (sampler.own_loadings / sampler.spreads)[:-1]
    cost = np.sum(growth + white**2 - 1) / 2
    used = np.setdiff1d(scales.of_slot[slots], -1)
    cost += scales.tail[used] @ np.log(scales.values[used] / scales.lower[used])
    cost += _SCALE_COST * len(used)
    shares = state.counts[slots] / len(state.x)
    cost -= len(state.x) * np.sum(entr(shares) + entr(1 - shares))
    cost -= log_list_prior(sampler.plain.prior.numbers, state.counts)
    if sampler.tails:
        ratios = sampler.factor_ratios / prior.least_ratio
        cost += np.log(ratios).sum() - math.log(prior.tails.chance)
        cost += _SCALE_COST * (1 + len(ratios) + sampler.blends.size / 2 + np.count_nonzero(sampler.intensity[slots]))
        if sd := prior.column_sd:
            known = np.log1p(2 * sd**2 * np.sum(np.expm1(-growth) ** 2, axis=0))
            cost += np.sum(known + (sampler.log_scales / sd) ** 2 - 1) / 2
    total = sum_rows(sampler, sampler, rng).log_density.sum()
    if not sampler.tails:
        sampler.clear()
    return total - cost


def extend(sampler: FlexibleSampler, other: FlexibleSampler, rng: np.random.Generator) -> Arrays:
    """The values that belong to rows, for the rows of `other`, drawn under `sampler`."""
    sums, slots = sum_rows(sampler, other, rng), sampler.slots
    z, deviations = np.zeros(other.state.z.shape, np.int8), np.zeros(other.state.z.shape)
    z[:, slots], deviations[:, slots] = sums.held, sums.scores[:, : len(slots)] - sums.held
    scores = sums.scores[:, len(slots) :]
    scores = np.pad(scores, ((0, 0), (0, sampler.prior.slots - scores.shape[1])))
    return {"z": z, "deviations": deviations, "factor_scores": scores, "row_weights": sums.weights}
