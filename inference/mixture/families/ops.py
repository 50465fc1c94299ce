"""What compiled moves and predictions ask of each family. See `numerics.operations`.

A family has two pinned states. Its *density* holds rows against components, and its *tally* keeps
the clusters' sufficient statistics. Clusters' counts are not its own: the moves keep them, and
change them before they call it.
"""

from ...numerics.operations import operation

# Of a density.
prepare = operation()  # (size): once the first `size` components have changed
begin = operation()  # (): before a run of tiles, on each thread
add_log_densities = operation()  # (tile, size, table): add to table[k], for each component
select = operation()  # (members): make these stored components the current ones
add_gaps = operation()  # (tile, size, table): sum what fills gaps, given responsibilities

# Of a tally.
rebuild = operation()  # (): every cluster, from its rows
clear = operation()  # (k)
add_row = operation()  # (k, row, copies)
remove_row = operation()  # (k, row), from a cluster that keeps some -> whether to `rebuild`
add_cluster = operation()  # (k, source)
copy_parameters = operation()  # (k, source)
propose = operation()  # (rng, k, source): whatever parameters `log_evidence` conditions on
log_evidence = operation()  # (k) -> up to a factor that no partition changes

# For dealing rows into two parts. Any densities will do, and close ones are accepted more often.
refresh = operation()  # (part)
log_predictive = operation()  # (part, row)

# For the collapsed sweep. The ratio is of evidence with the row to evidence without it.
factor = operation()  # (k): after its rows have changed
log_ratio = operation()  # (k, row, whether the row is in k)
