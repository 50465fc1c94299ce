"""Loops of the densities over many posterior draws. Results are in the rows' tiled order."""

from ..numerics import simd
from ..numerics.jit import lean, lean_kernel
from ..numerics.simd import WIDTH, load, splat, store
from ..numerics.triangular import Array
from .families import ops
from .responsibilities import choose, weigh
from .state import Listing, Scorer


@lean
def _select(scorer: Scorer, listing: Listing, s: int) -> int:
    """Make mixture s the current one, and return its number of components."""
    members = listing.members[listing.starts[s] : listing.starts[s + 1]]
    ops.select(scorer.densities, members)
    return len(members)


@lean
def _weigh(scorer: Scorer, listing: Listing, s: int, tile: int) -> None:
    """Put a tile's responsibilities in the table, and its log density in the lanes."""
    log_weights, table = (
        listing.log_weights[listing.starts[s] : listing.starts[s + 1]],
        scorer.table,
    )
    total, log_density = weigh(scorer, tile, log_weights)
    scale = 1.0 / total
    for k in range(len(log_weights)):
        store(table, k * WIDTH, load(table, k * WIDTH) * scale)
    store(scorer.lanes, 0, log_density)


@lean_kernel
def log_likelihoods(scorer: Scorer, listing: Listing, result: Array) -> None:
    """result[s, row] = the row's log density under mixture s."""
    for s in range(len(result)):
        _select(scorer, listing, s)
        for tile in range(result.shape[1] // WIDTH):
            _weigh(scorer, listing, s, tile)
            store(result[s], tile * WIDTH, load(scorer.lanes, 0))


@lean_kernel
def add_probabilities(scorer: Scorer, listing: Listing, clusters: Array, result: Array) -> None:
    """Add each member's responsibilities to result[tile, its cluster, lane]."""
    for s in range(len(listing.starts) - 1):
        size = _select(scorer, listing, s)
        for tile in range(len(result)):
            _weigh(scorer, listing, s, tile)
            for k in range(size):
                at = (tile * result.shape[1] + clusters[listing.starts[s] + k]) * WIDTH
                store(result, at, load(result, at) + load(scorer.table, k * WIDTH))


@lean_kernel
def add_overlaps(scorer: Scorer, listing: Listing, groups: Array, result: Array) -> None:
    """Add to result[s, group, k] the responsibilities of component k in each tile's group."""
    for s in range(len(result)):
        size = _select(scorer, listing, s)
        for tile, group in enumerate(groups):
            _weigh(scorer, listing, s, tile)
            for k in range(size):
                result[s, group, k] += simd.total(load(scorer.table, k * WIDTH))


@lean_kernel
def draw_labels(scorer: Scorer, listing: Listing, keys: Array, result: Array) -> None:
    """result[s, repeat, row] = a component of mixture s, by the uniforms of keys[s, repeat]."""
    for s in range(len(result)):
        size = _select(scorer, listing, s)
        for tile in range(result.shape[2] // WIDTH):
            _weigh(scorer, listing, s, tile)
            for repeat in range(result.shape[1]):
                choose(scorer, size, splat(1.0), keys[s, repeat], tile)
                for lane in range(WIDTH):
                    result[s, repeat, tile * WIDTH + lane] = scorer.lanes[lane]


@lean_kernel
def add_gaps(scorer: Scorer, listing: Listing, tiles: int) -> None:
    """Let each family sum what fills its gaps."""
    for s in range(len(listing.starts) - 1):
        size = _select(scorer, listing, s)
        for tile in range(tiles):
            _weigh(scorer, listing, s, tile)
            ops.add_gaps(scorer.densities, tile, size, scorer.table)
