"""The columns of a series, which is what a run of chains returns: (replicas, samples, columns).

A kernel writes one count for each slot, and `Sites.by_species` adds those up to one for each
species.
"""

ENERGY = 0  # of the whole cell
OFF_PATTERN = 1  # the number of sites that differ from the pattern to which the chain is pinned
FIRST_COUNT = 2
COUNTS = slice(FIRST_COUNT, None)
