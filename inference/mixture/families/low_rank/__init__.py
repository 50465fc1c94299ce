"""The kernel of the low-rank family."""
