"""How often each move is made.

It follows rough costs in microseconds, which depend on sizes alone and never on a clock, so that a
seed fixes the draws. The step stops revising it when warm-up ends.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .moves.split_merge import SPLIT_SHARE
from .sampler import MixtureSampler

# Cheap rounds are repeated up to this cost a draw.
_DRAW_BUDGET = 350.0
_PYTHON_STEP = 5.0  # of a learned parameter of the weights, or of a process's empty components


class Schedule(NamedTuple):
    rounds: int  # in each draw
    split_merges: float  # in each round
    reseats: float  # the share of rounds

    def moves(self, turn: int) -> tuple[int, bool]:
        """A round's split-merge attempts, and whether it reseats. Fractions are spread evenly."""
        return (
            int((turn + 1) * self.split_merges) - int(turn * self.split_merges),
            int((turn + 1) * self.reseats) > int(turn * self.reseats),
        )


def plan(
    sampler: MixtureSampler, symmetric: bool, effort: float, asked: Mapping[str, Any]
) -> Schedule:
    """A schedule for the sampler as it is now. `asked` overrides the fields that are not None.

    Collapsed moves need components that are `symmetric`: that no row tells apart beforehand.
    Cheap rounds are repeated up to `effort` times the usual cost of a draw.
    """
    rows, clusters, costs = sampler.membership.size, sampler.count(compact=False), sampler.costs
    sweep = rows * (0.003 + costs.latent + clusters * (0.001 + costs.sweep))
    cost = 10 + costs.overhead + sweep + 3 * clusters * costs.parameters
    if sampler.weights is not None:
        cost += _PYTHON_STEP * (len(sampler.weights.learned) + sampler.weights.prior.infinite)
    attempt = SPLIT_SHARE * rows / clusters * (0.06 + costs.deal) + 4 * costs.parameters
    reseat = rows * (clusters + 1) * (0.03 + costs.reseat)
    can_split = symmetric and all(block.splits for block in sampler.blocks)
    can_reseat = (
        can_split
        and not (sampler.counted or sampler.weighted)
        and all(b.reseats for b in sampler.blocks)
    )
    # Reseating pays where a cluster has few rows for each number that describes it.
    few = rows < 8 * clusters * costs.entries
    reseats = min(1.0, _DRAW_BUDGET / reseat) if can_reseat and few else 0.0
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
        **{name: asked[name] for name in Schedule._fields if asked[name] is not None}
    )
    return Schedule(chosen.rounds, chosen.split_merges * can_split, chosen.reseats * can_reseat)
