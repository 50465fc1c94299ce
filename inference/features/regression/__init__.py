"""A regression term beside the features: its moves, its search and its chain."""
