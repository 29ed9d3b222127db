"""Site functions turned so that the first sets one species against the rest.

With three or more species on a site, most interactions often stem from one that differs from
the others, as Cu does in size from Ag and Au. In such a basis a prior can favour that contrast.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Self

import numpy as np

from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats, Integers

Occupants = tuple[str, ...]


@dataclass(frozen=True)
class Contrasts:
    """For each orbit of two or more sites: its sites' choices of species, and the column of each
    way to put functions on them, as an array with an axis for each site.
    """

    space: ClusterSpace
    orbits: list[tuple[list[Occupants], Integers]]

    @classmethod
    def of(cls, space: ClusterSpace) -> Self:
        lattice = space.lattice
        found = []
        for order, block in enumerate(space.blocks[2:], start=2):
            if not len(block):
                continue
            keys = map(tuple, orbits.canonical(lattice, block).tolist())
            columns = dict(zip(keys, np.flatnonzero(space.orders == order), strict=True))
            for sites in np.unique(block[..., :4], axis=0):
                choices = [lattice.species[site] for site in sites[:, 3]]
                shape = [len(choice) - 1 for choice in choices]
                ways = np.array([np.c_[sites, f] for f in product(*map(range, shape))])
                keys = map(tuple, orbits.canonical(lattice, ways).tolist())
                found.append((choices, np.array([columns[key] for key in keys]).reshape(shape)))
        return cls(space, found)

    @property
    def species(self) -> list[str]:
        """Those that share a site with two or more others."""
        crowded = (choice for choice in self.space.lattice.species if len(choice) > 2)
        return list(dict.fromkeys(name for choice in crowded for name in choice))

    def basis(self, species: str) -> tuple[Floats, Floats]:
        """T: (clusters, clusters), such that X T holds the correlations in the turned basis; and
        for each new column, how far it leans from the contrast of `species` to the others.
        """
        axes = {}
        for choice in self.space.lattice.species[: self.space.lattice.active]:
            first = site_functions(len(choice))[choice.index(species) if species in choice else 0]
            axes[choice] = np.linalg.qr(first[:, None], mode="complete").Q.T

        transform = np.eye(len(self.space))
        minor = np.zeros(len(self.space))
        for choices, columns in self.orbits:
            mixing = reduce(np.kron, (axes[choice] for choice in choices))
            own, first = np.unique(columns, return_index=True)
            transform[np.ix_(own, own)] = (mixing[first] @ np.equal.outer(columns.ravel(), own)).T
            is_minor = np.array(np.unravel_index(first, columns.shape)) > 0
            minor[own] = is_minor.sum(0) - len(choices) / 2
        return transform, minor
