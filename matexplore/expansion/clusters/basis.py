"""Site functions rotated so that the first sets one species against the rest.

With three or more species on a site, most interactions often stem from one that differs from
the others, as Cu does in size from Ag and Au. In such a basis a prior can favour that contrast.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import SITE_IN_CELL, Floats, Integers

Occupants = tuple[str, ...]


@dataclass(frozen=True)
class Contrasts:
    """The rotations of a cluster space's site functions that each single out one species.

    `orbits` has, for each orbit of two or more sites, its sites' choices of species; and the column
    of each way to put functions on them, as an array with an axis for each site.
    """

    space: ClusterSpace
    orbits: list[tuple[list[Occupants], Integers]]

    @classmethod
    def of(cls, space: ClusterSpace) -> Self:
        lattice = space.lattice

        def keys_of(clusters: Integers) -> list[tuple[int, ...]]:
            return [tuple(key) for key in orbits.canonical(lattice, clusters).tolist()]

        by_orbit = []
        for order, block in enumerate(space.blocks[2:], start=2):
            if not len(block):
                continue
            column_of = dict(
                zip(keys_of(block), np.flatnonzero(space.orders == order), strict=True)
            )
            for sites in np.unique(block[..., orbits.SITE], axis=0):
                choices = [lattice.species[site] for site in sites[:, SITE_IN_CELL]]
                function_counts = tuple(len(choice) - 1 for choice in choices)
                decorated = [np.c_[sites, functions] for functions in np.ndindex(function_counts)]
                columns = [column_of[key] for key in keys_of(np.array(decorated))]
                by_orbit.append((choices, np.reshape(columns, function_counts)))
        return cls(space, by_orbit)

    @property
    def species(self) -> list[str]:
        """The species that share a site with two or more others."""
        choices = [choice for choice in self.space.lattice.species if len(choice) > 2]
        return list(dict.fromkeys(name for choice in choices for name in choice))

    def basis(self, species: str) -> tuple[Floats, Floats]:
        """The basis whose first site function sets `species` against the others.

        Returns T: (clusters, clusters), such that X T holds the correlations in that basis; and for
        each new column the number of its sites with a later function, less half of all its sites.
        """
        lattice = self.space.lattice
        site_rotations = {}
        for choice in lattice.species[: lattice.active]:
            label = choice.index(species) if species in choice else 0
            contrast = site_functions(len(choice))[label]
            site_rotations[choice] = np.linalg.qr(contrast[:, None], mode="complete").Q.T

        transform = np.eye(len(self.space))
        minor_sites = np.zeros(len(self.space))
        for choices, columns in self.orbits:
            rotation = reduce(np.kron, (site_rotations[choice] for choice in choices))
            # Ways to put the functions that are equivalent by symmetry share a column.
            distinct, first_way = np.unique(columns, return_index=True)
            way_has_column = np.equal.outer(columns.ravel(), distinct)
            transform[np.ix_(distinct, distinct)] = (rotation[first_way] @ way_has_column).T
            functions = np.array(np.unravel_index(first_way, columns.shape))
            minor_sites[distinct] = (functions > 0).sum(0) - len(choices) / 2
        return transform, minor_sites
