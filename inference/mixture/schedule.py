"""How often each move is made.

It follows rough costs in microseconds, which depend on sizes alone and never on a clock, so that a
seed fixes the draws. The step stops revising it when warm-up ends.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .moves.split_merge import SPLIT_SHARE
from .sampler import Moves, Sampler

# Cheap rounds are repeated up to this cost a draw.
_DRAW_BUDGET = 350.0


class Schedule(NamedTuple):
    rounds: int  # in each draw
    split_merges: float  # in each round
    reseats: float  # the share of rounds

    def moves(self, turn: int) -> Moves:
        """The moves of one round, with fractions spread evenly over the turns."""
        return Moves(
            int((turn + 1) * self.split_merges) - int(turn * self.split_merges),
            int((turn + 1) * self.reseats) > int(turn * self.reseats),
        )


def plan(sampler: Sampler, symmetric: bool, effort: float, asked: Mapping[str, Any]) -> Schedule:
    """A schedule for the sampler as it is now. `asked` overrides the fields that are not None.

    Collapsed moves need components that are `symmetric`: that no row tells apart beforehand.
    Cheap rounds are repeated up to `effort` times the usual cost of a draw.
    """
    state = sampler.state
    rows, (columns, band) = int(state.rows.size), state.prior.scale.shape
    clusters, entries = sampler.count(compact=False), columns * (band + 1) / 2
    matrices = 0.4 + entries * (0.015 + band * 0.0004)
    sweep = rows * (0.003 + clusters * (0.001 + entries * 0.00002))
    if sampler.latent:
        sweep += rows * (0.03 + clusters * 0.005)
    cost = 10 + sweep + 3 * clusters * matrices
    attempt = SPLIT_SHARE * rows / clusters * (0.06 + entries * 0.003) + 4 * matrices
    reseat = rows * (clusters + 1) * (0.03 + entries * 0.0008)
    settings = state.prior.settings[0]
    can_reseat = symmetric and settings["conjugate"] and not (settings["shared"] or sampler.counted)
    # Reseating pays where a cluster has few rows for each entry of its covariance.
    reseats = (
        min(1.0, _DRAW_BUDGET / reseat) if can_reseat and rows < 8 * clusters * entries else 0.0
    )
    attempts = min(0.5, 0.1 * cost / attempt)
    cost += reseats * reseat
    if sampler.weights is not None and sampler.weights.prior.varies:
        small = cost < 2 * _DRAW_BUDGET and rows < 3000
        # On many rows, splits are hardly ever accepted, and the search has made the good ones.
        share = (0.5 if reseats else 1.5) if small else min(0.1, 2000 / rows)
        attempts = share * cost / attempt
    budget = effort * _DRAW_BUDGET * (2 if reseats else 1)
    rounds = max(1, int(budget / (cost + attempts * attempt)))
    chosen = Schedule(rounds, attempts, reseats)._replace(
        **{name: value for name, value in asked.items() if value is not None}
    )
    return Schedule(
        chosen.rounds, chosen.split_merges * symmetric, chosen.reseats * bool(can_reseat)
    )
