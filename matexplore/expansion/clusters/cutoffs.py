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
_CLUSTERS_PER_STRUCTURE = 4  # at most
_ALWAYS_OFFERED = 110  # clusters, however few the structures are
_CUTOFF_GROWTH = 1.15  # the factor by which the search for clusters widens each time


def cutoff_ladder(lattice: ParentLattice, structures: int) -> list[list[float]]:
    """Sets of cutoffs in Å for ever more clusters, up to a few for each structure.

    Each set, a rung, has a cutoff for pairs, triplets and quadruplets. No fitted value is used.
    """
    most_clusters = max(_CLUSTERS_PER_STRUCTURE * structures, _ALWAYS_OFFERED)
    sizes = np.array([size for size in _RUNGS if size <= most_clusters])
    nearest_pair = orbits.smallest_orbits(lattice, order=2, count=1)
    nearest = float(orbits.edges(lattice, nearest_pair).max())
    cutoffs_by_order = []
    for order, (share, reach) in enumerate(zip(_SHARES, _REACH, strict=True), start=2):
        diameters = _longest_edges(
            lattice, order, cutoff=nearest, reach=reach * nearest, enough=share * sizes[-1]
        )
        shells, counts = np.unique(diameters.round(3), return_counts=True)
        cutoff_for_shells = np.append(0, shells + 1e-3)
        # Whole shells only; the nearest pairs are always in.
        shell_counts = np.searchsorted(counts.cumsum(), share * sizes, side="right")
        if order == 2:
            shell_counts = shell_counts.clip(min=1)
        cutoffs_by_order.append(cutoff_for_shells[shell_counts].round(3).tolist())
    distinct_rungs = dict.fromkeys(zip(*cutoffs_by_order, strict=True))
    return [list(rung) for rung in distinct_rungs]


def columns_within(space: ClusterSpace, cutoffs: Sequence[float]) -> list[int]:
    """The columns of `space` whose clusters lie within these cutoffs in Å."""
    limits = np.array([np.inf, np.inf, *cutoffs])  # by order; the constant and points have none
    return (space.diameters <= limits[space.orders]).nonzero()[0].tolist()


def _longest_edges(
    lattice: ParentLattice, order: int, cutoff: float, reach: float, enough: float
) -> Floats:
    """Each cluster's longest edge, for all clusters of this order up to some cutoff.

    That grows from `cutoff` until there are more than `enough` clusters, or it gets to `reach`.
    """
    lengths = np.empty(0)
    while len(lengths) <= enough and cutoff < reach:
        cutoff = min(cutoff * _CUTOFF_GROWTH, reach)
        try:
            shapes = orbits.orbits_of_order(lattice, order, cutoff)
            ways = [len(orbits.decorations(lattice, orbit)) for orbit in shapes]
        except InputError:  # past the limits of size: what was found so far must do
            break
        lengths = orbits.edges(lattice, shapes).max(1).repeat(ways)
    return lengths
