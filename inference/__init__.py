"""How posteriors are computed, checked and read."""
