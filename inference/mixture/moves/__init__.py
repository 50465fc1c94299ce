"""Exact moves on the partition of the rows, for any product of families."""
