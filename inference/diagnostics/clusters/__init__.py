"""From components, which fit the density, to clusters, which people would name."""
