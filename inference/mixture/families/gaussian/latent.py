"""Draw the missing cells. Labels are drawn with them integrated out, so this comes next."""

from ....numerics.jit import lean_kernel
from ....numerics.simd import WIDTH
from ....numerics.streams import Stream
from . import gaps
from .components import prepare
from .rows import gap_lines
from .state import GaussianTally


@lean_kernel
def draw_latent(state: GaussianTally, stream: Stream, size: int) -> None:
    """Student-t rows are left with their distances in place of their precisions."""
    rows, components, work, student = (
        state.rows,
        state.components,
        state.gaps,
        len(state.precisions),
    )
    prepare(components, size)
    for block in range(0 if student else rows.complete // WIDTH, len(rows.tiles)):
        for lane in range(WIDTH):
            work.owners[lane] = state.membership.labels[block * WIDTH + lane]
        gaps.open_block(rows, block, components, work)
        gaps.measure(rows, block, components, size if student else 0, work)
        gaps.draw(rows, block, components, work, stream.rng)
        for a, line in enumerate(rows.gap_columns[gap_lines(rows, block)]):
            for lane in range(WIDTH):
                if line[lane] < rows.tiles.shape[1]:
                    rows.tiles[block, line[lane], lane] = work.solved[a, lane]
        for row in range(block * WIDTH, min((block + 1) * WIDTH, student)):
            state.precisions[row] = work.distances[gaps.OWN, row % WIDTH]
