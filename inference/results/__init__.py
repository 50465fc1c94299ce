"""The fit classes, and their files."""
