"""The family of wide tables: a few factors, and a few columns that differ by themselves."""
