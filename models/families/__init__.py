"""What one component of a mixture says about a block of columns."""
