"""Orbits of clusters under the lattice's symmetry.

A cluster is an array (order, 5): each row is a site's four integers and the number of a site
function. Here that number is 0; `decorations` gives the others.
"""

import logging
import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import (
    CELL,
    MAX_SITES,
    MAX_SPECIES,
    SITE_IN_CELL,
    Floats,
    Integers,
    ParentLattice,
)

log = logging.getLogger(__name__)

# The columns of a cluster, beside CELL and SITE_IN_CELL.
SITE = slice(4)
FUNCTION = 4

MAX_ORDER = 8
MAX_CLUSTERS = 1_000_000  # for each primitive cell, counting all members of all orbits
MAX_STEPS = 4000  # cells between two sites of a cluster
_SLACK = 1 + 1e-5  # a cutoff typed as a shell's distance includes that shell
_NEAR = 1.003  # a shell this close was probably meant, and rounded down
_EDGE_GROWTH = 1.1  # the factor by which `smallest_orbits` widens its search each time
_CHUNK_ENTRIES = 1 << 20
_CHUNK_CLUSTERS = 4096
# A row is packed into one integer, its key, as digits with these place values. The key is linear
# in the row's cell, so that shifting is subtracting.
_KEYS_PER_CELL = MAX_SITES * MAX_SPECIES
_BASE = 4 * MAX_STEPS
_PLACE_VALUES = np.array(
    [_BASE**2 * _KEYS_PER_CELL, _BASE * _KEYS_PER_CELL, _KEYS_PER_CELL, MAX_SPECIES, 1]
)


def point_orbits(lattice: ParentLattice) -> Integers:
    """(orbits, 1, 5): one of each set of equivalent active sites."""
    points = np.zeros((lattice.active, 1, 5), dtype=np.int64)
    points[:, 0, SITE_IN_CELL] = np.arange(lattice.active)
    return _distinct_orbits(lattice, points)


def orbits_within(lattice: ParentLattice, cutoffs: Sequence[float]) -> list[Integers]:
    """For pairs, triplets, ...: (orbits, order, 5) of those with no edge above their cutoff."""
    if len(cutoffs) >= MAX_ORDER or not all(0 <= cutoff < math.inf for cutoff in cutoffs):
        raise InputError(f"give up to {MAX_ORDER - 1} cutoffs in Å, none negative, as in 8,5.5")
    orbits = point_orbits(lattice)
    by_order = []
    for index, cutoff in enumerate(cutoffs):
        # These are also the seeds of the higher orders, whose cutoffs may be longer.
        orbits = _grow(lattice, orbits, max_edge=max(cutoffs[index:]) * _NEAR)
        diameters = edges(lattice, orbits).max(1)
        is_inside = diameters <= cutoff * _SLACK
        missed = diameters[~is_inside & (diameters <= cutoff * _NEAR)]
        what = f"the cutoff {cutoff:g} for {index + 2} sites"
        if len(missed):
            log.warning("%s just misses clusters of %.4f Å; raise it for those", what, missed.min())
        elif cutoff > 0 and not is_inside.any():
            log.warning("%s admits none; sites are at least %.4f Å apart", what, lattice.spacing)
        by_order.append(_compact_first(lattice, orbits[is_inside]))
    return by_order


def orbits_of_order(lattice: ParentLattice, order: int, cutoff: float) -> Integers:
    """(orbits, order, 5): the orbits with no edge above `cutoff`, unsorted."""
    orbits = point_orbits(lattice)
    for _ in range(order - 1):
        orbits = _grow(lattice, orbits, max_edge=cutoff)
    return orbits


def smallest_orbits(lattice: ParentLattice, order: int, count: int) -> Integers:
    """(count, order, 5): the first orbits by summed edges, then longest edge, then multiplicity."""
    if order > MAX_ORDER or not 0 <= count <= MAX_CLUSTERS:
        raise InputError(f"cannot list {count} clusters of {order} sites; ask for fewer")
    mean_edge = lattice.spacing
    while True:
        # Some part of a cluster, one site short, has edges no longer on average than the whole.
        orbits = point_orbits(lattice)
        mean_edge = mean_edge * _EDGE_GROWTH
        for size in range(2, order + 1):
            total = mean_edge * math.comb(size, 2)
            orbits = _grow(lattice, orbits, max_edge=total / (size - 1), max_total=total)
        if len(orbits) >= count:
            return _compact_first(lattice, orbits)[:count]


def decorations(lattice: ParentLattice, orbit: Integers) -> Integers:
    """(ways, order, 5): the inequivalent ways to put site functions on orbit: (order, 5)."""
    choices = [range(len(lattice.species[site]) - 1) for site in orbit[:, SITE_IN_CELL]]
    check_count(math.prod(map(len, choices)), MAX_CLUSTERS, "ways to decorate one cluster")
    functions = list(product(*choices))
    clusters = orbit[None].repeat(len(functions), axis=0)
    clusters[..., FUNCTION] = functions
    _, first = np.unique(canonical(lattice, clusters), axis=0, return_index=True)
    return clusters[np.sort(first)]


def members(lattice: ParentLattice, clusters: Integers) -> tuple[Integers, Integers]:
    """The members (images, order, 5) of these clusters' orbits, up to shifts, and for each the
    number of its cluster: (images,).
    """
    keys = _image_keys(lattice, clusters)
    operation_count, cluster_count, order = keys.shape
    numbers = np.tile(np.arange(cluster_count), operation_count)
    rows = np.column_stack([numbers, keys.reshape(len(numbers), order)])
    rows = np.unique(rows, axis=0)
    return _unpack(rows[:, 1:]), rows[:, 0]


def multiplicities(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(clusters,): the members of each orbit in one primitive cell."""
    keys = _image_keys(lattice, clusters)
    stabilizer_sizes = (keys == keys[0]).all(-1).sum(0)
    return len(lattice.rotations) // stabilizer_sizes


def edges(lattice: ParentLattice, clusters: Integers) -> Floats:
    """(clusters, pairs of sites): the distances within each cluster in Å, shortest first."""
    points = lattice.cartesian(clusters)
    i, j = np.triu_indices(clusters.shape[1], 1)
    return np.sort(np.linalg.norm(points[:, i] - points[:, j], axis=-1))


def check_count(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"that would make about {count:,.0f} {what}, and the limit is {limit:,}; "
            "ask for shorter or fewer clusters"
        )


def _grow(
    lattice: ParentLattice, seeds: Integers, *, max_edge: float, max_total: float = math.inf
) -> Integers:
    """The orbits with one more site than `seeds`, within a longest edge and a sum of all edges."""
    order = seeds.shape[1] + 1
    # Every seed begins in cell 0, so all its partners lie within reach of that cell's sites.
    origins = lattice.positions[: lattice.active] @ lattice.cell
    sites = _sites_around(lattice, origins, max_edge)
    points = lattice.cartesian(sites)

    grown = [np.empty((0, order, 5), dtype=np.int64)]
    cluster_count = 0.0
    seeds_done = 0
    for site, origin in enumerate(origins):
        near = np.flatnonzero(np.linalg.norm(points - origin, axis=1) <= max_edge)
        seeds_here = seeds[seeds[:, 0, SITE_IN_CELL] == site]
        step = max(_CHUNK_ENTRIES // (len(near) * order), 1)
        for start in range(0, len(seeds_here), step):
            chunk = seeds_here[start : start + step]
            # (seeds, their sites, partners)
            new_edges = np.linalg.norm(lattice.cartesian(chunk)[:, :, None] - points[near], axis=-1)
            is_new_site = new_edges.min(1) > lattice.spacing / 2
            totals = new_edges.sum(1) + edges(lattice, chunk).sum(1)[:, None]
            fits = is_new_site & (new_edges.max(1) <= max_edge) & (totals <= max_total)

            cluster_count += multiplicities(lattice, chunk) @ fits.sum(1) / order
            seeds_done += len(chunk)
            if cluster_count > MAX_CLUSTERS:
                projected = cluster_count * len(seeds) / seeds_done
                check_count(projected, MAX_CLUSTERS, f"clusters of {order} sites in each cell")
            seed, partner = fits.nonzero()
            grown.append(np.concatenate([chunk[seed], sites[near[partner], None]], axis=1))
    return _distinct_orbits(lattice, np.concatenate(grown))


def _sites_around(lattice: ParentLattice, origins: Floats, reach: float) -> Integers:
    """(sites, 5): the active sites in a box that holds all within `reach` of origins: (any, 3)."""
    capped_reach = min(reach, 1e30)  # so that its cube is finite
    cells_in_sphere = 4 / 3 * math.pi * capped_reach**3 / abs(np.linalg.det(lattice.cell))
    check_count(cells_in_sphere * lattice.active**2 / 2, MAX_CLUSTERS, "pairs in each cell")
    cells = lattice.cells_within(reach + np.linalg.norm(np.ptp(origins, axis=0)))
    check_count(abs(cells).max(), MAX_STEPS, "cells between two sites")
    sites = np.zeros((len(cells), lattice.active, 5), dtype=np.int64)
    sites[..., CELL] = cells[:, None]
    sites[..., SITE_IN_CELL] = np.arange(lattice.active)
    return sites.reshape(-1, 5)


def _compact_first(lattice: ParentLattice, orbits: Integers) -> Integers:
    """The orbits, sorted by summed edge length, then longest edge, then multiplicity."""
    lengths = edges(lattice, orbits) / lattice.spacing
    keys = multiplicities(lattice, orbits), lengths.max(1).round(6), lengths.sum(1).round(6)
    return orbits[np.lexsort(keys)]  # stable, so the last ties go by canonical coordinates


def _distinct_orbits(lattice: ParentLattice, clusters: Integers) -> Integers:
    """One cluster for each orbit that these belong to."""
    return _unpack(np.unique(canonical(lattice, clusters), axis=0))


def canonical(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(clusters, order): the keys of the lexically lowest image, which a whole orbit shares."""
    lowest = []
    for chunk in np.array_split(clusters, len(clusters) // _CHUNK_CLUSTERS + 1):
        keys = _image_keys(lattice, chunk)
        for column in range(keys.shape[-1]):
            is_beaten = keys[..., column] > keys[..., column].min(0)
            keys[is_beaten] = np.iinfo(np.int64).max
        lowest.append(keys.min(0))
    return np.concatenate(lowest)


def _image_keys(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(operations, clusters, order): each image packed, sorted and shifted to begin in cell 0."""
    rotated_place_values = _PLACE_VALUES[CELL] @ lattice.rotations
    cell_keys = np.tensordot(rotated_place_values, clusters[..., CELL], axes=(1, 2))
    site_keys = (lattice.images_in_cell @ _PLACE_VALUES[SITE])[:, clusters[..., SITE_IN_CELL]]
    keys = np.sort(cell_keys + site_keys + clusters[..., FUNCTION])
    first_cell = keys[..., :1] // _KEYS_PER_CELL * _KEYS_PER_CELL
    return keys - first_cell


def _unpack(keys: Integers) -> Integers:
    """(..., 5): the rows that these keys stand for."""
    offset = np.array([_BASE // 2] * 3 + [0, 0])  # so that no cell's coordinate is negative
    digits = (keys + offset @ _PLACE_VALUES)[..., None] // _PLACE_VALUES
    return digits % [_BASE, _BASE, _BASE, MAX_SITES, MAX_SPECIES] - offset
