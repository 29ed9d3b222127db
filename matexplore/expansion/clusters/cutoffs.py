"""Nested sets of cutoffs, from which the evidence picks one when the user gives none."""

from collections.abc import Sequence

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats, ParentLattice

_RUNGS = (12, 36, 110, 330, 1000)  # clusters, roughly
_SHARES = (0.2, 0.4, 0.4)  # of those: pairs, triplets, quadruplets
_REACH = (5.0, 3.0, 2.5)  # their longest edges, in distances between mixing sites
_CLUSTERS_PER_STRUCTURE = 4


def cutoff_ladder(lattice: ParentLattice, structures: int) -> list[list[float]]:
    """Cutoffs in Å for ever more clusters, up to a few for each structure. No value is used."""
    rungs = [size for size in _RUNGS if size <= max(_CLUSTERS_PER_STRUCTURE * structures, 110)]
    nearest = float(orbits.edges(lattice, orbits.smallest_orbits(lattice, 2, 1)).max())
    columns = []
    for order, (share, reach) in enumerate(zip(_SHARES, _REACH, strict=True), start=2):
        lengths = _longest_edges(lattice, order, nearest, reach * nearest, share * rungs[-1])
        shells, counts = np.unique(lengths.round(3), return_counts=True)
        shells = np.append(0, shells + 1e-3)
        totals = counts.cumsum()
        # Whole shells only; the nearest pairs are always in.
        taken = np.searchsorted(totals, share * np.array(rungs), "right").clip(min=int(order == 2))
        columns.append(shells[taken].round(3).tolist())
    return [list(rung) for rung in dict.fromkeys(zip(*columns, strict=True))]


def columns_within(space: ClusterSpace, cutoffs: Sequence[float]) -> list[int]:
    """The columns of `space` whose clusters lie within these cutoffs in Å."""
    limits = np.array([np.inf, np.inf, *cutoffs])
    return (space.diameters <= limits[space.orders]).nonzero()[0].tolist()


def _longest_edges(
    lattice: ParentLattice, order: int, cutoff: float, reach: float, enough: float
) -> Floats:
    """Each cluster's longest edge, for all of this order up to a cutoff that gives `enough`."""
    lengths = np.empty(0)
    while len(lengths) <= enough and cutoff < reach:
        cutoff = min(cutoff * 1.15, reach)
        try:
            found = orbits.orbits_of_order(lattice, order, cutoff)
            ways = [len(orbits.decorations(lattice, orbit)) for orbit in found]
        except InputError:  # past the limits of size: what was found so far must do
            break
        lengths = orbits.edges(lattice, found).max(1).repeat(ways)
    return lengths
