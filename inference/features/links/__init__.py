"""The likelihoods. Each gives the moves a table of normal cells to work on."""
