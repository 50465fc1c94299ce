"""The warm-up search for the mode."""
