"""The parent lattice, and orderings of species on it."""
