"""The one door for users' data: tables, and what kind each column is."""
