"""Where the flexible model's warm-up starts: a factor analysis, with its two-state directions."""

import math

import numpy as np

from ...chain import checkpoint
from ...numerics.streams import Stream
from ..links.intervals import IntervalSampler
from .sampler import FlexibleSampler
from .subspace import Subspace, find_subspace, tame
from .two_state import TwoState, claim_features

_FILLS = 2  # times that gaps and latent cells are drawn under the subspace, and it is found again
_FITS = 12  # draws of the loadings and scales, given the first scores
_SETTLING = 20  # whole draws, after those
# Floors on the noise, as shares of a column's variance. Under the fine one, two columns that nearly
# repeat each other fix a direction, and bend the others. So features are sought under both.
_FINE, _COARSE = 1e-6, 0.02
_CLEARLY_MORE = 0.04  # a spread of the strengths, or a difference of two, that chance does not give
_FIRST_TAILS = 0.1  # heavy enough that odd rows do not bend the first fit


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
    one_noise = len(columns) > 1 and columns[0] == columns[-1] >= 0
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
    # A row with a wild cell starts with so little weight that the cell is no larger than the rest.
    excess = np.abs(x - np.median(x, axis=0)) / (2 * np.abs(tame(x)).max(axis=0) + 1e-300)
    sampler.weights = np.clip(excess.max(axis=1), 1, 1e100) ** -2
    all_scores = sampler.scores
    for _ in range(_FITS):
        checkpoint()
        loadings = sampler.draw_loadings(x, all_scores, rng)
        sampler.put(all_scores, loadings)
        sampler.draw_scales(sampler.weights @ (x - all_scores.T @ loadings) ** 2, rng, stream)
    sampler.draw_empty_slots(rng)
    settle(sampler, _SETTLING, rng, stream)


def settle(sampler: FlexibleSampler, draws: int, rng: np.random.Generator, stream: Stream) -> None:
    """Draw, while nothing is born and nothing dies."""
    moves = sampler.moves
    sampler.moves = moves._replace(births=0, factors=0.0)
    for _ in range(draws):
        checkpoint()
        sampler.draw(rng, stream)
    sampler.moves = moves


def _filled(x: np.ndarray) -> np.ndarray:
    """With each column's median in its gaps."""
    return np.where(np.isnan(x), np.nan_to_num(np.nanquantile(x, 0.5, axis=0)), x)
