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
    MAX_SITES,
    MAX_SPECIES,
    Floats,
    Integers,
    ParentLattice,
)

log = logging.getLogger(__name__)

MAX_ORDER = 8
MAX_CLUSTERS = 1_000_000  # for each primitive cell, counting all members of all orbits
MAX_STEPS = 4000  # cells between two sites of a cluster
_SLACK = 1 + 1e-5  # a cutoff typed as a shell's distance includes that shell
_NEAR = 1.003  # a shell this close was probably meant, and rounded down
_CHUNK_ENTRIES = 1 << 20
# A row is packed into one integer that is linear in its cell, so that shifting is subtracting.
_IN_CELL = MAX_SITES * MAX_SPECIES
_BASE = 4 * MAX_STEPS
_PLACES = np.array([_BASE**2 * _IN_CELL, _BASE * _IN_CELL, _IN_CELL, MAX_SPECIES, 1])


def point_orbits(lattice: ParentLattice) -> Integers:
    """(orbits, 1, 5)"""
    points = np.zeros((lattice.active, 1, 5), dtype=np.int64)
    points[:, 0, 3] = np.arange(lattice.active)
    return _distinct(lattice, points)


def orbits_within(lattice: ParentLattice, cutoffs: Sequence[float]) -> list[Integers]:
    """For pairs, triplets, ...: (orbits, order, 5) of those with no edge above their cutoff."""
    if len(cutoffs) >= MAX_ORDER or not all(0 <= cutoff < math.inf for cutoff in cutoffs):
        raise InputError(f"give up to {MAX_ORDER - 1} cutoffs in Å, none negative, as in 8,5.5")
    orbits = point_orbits(lattice)
    found = []
    for order, cutoff in enumerate(cutoffs):
        orbits = _grow(lattice, orbits, max(cutoffs[order:]) * _NEAR, math.inf)
        longest = edges(lattice, orbits).max(1)
        inside = longest <= cutoff * _SLACK
        what = f"the cutoff {cutoff:g} for {order + 2} sites"
        if len(missed := longest[~inside & (longest <= cutoff * _NEAR)]):
            log.warning("%s just misses clusters of %.4f Å; raise it for those", what, missed.min())
        elif cutoff and not inside.any():
            log.warning("%s admits none; sites are at least %.4f Å apart", what, lattice.spacing)
        found.append(_sorted(lattice, orbits[inside]))
    return found


def orbits_of_order(lattice: ParentLattice, order: int, cutoff: float) -> Integers:
    """(orbits, order, 5), unsorted, of those with no edge above `cutoff`."""
    orbits = point_orbits(lattice)
    for _ in range(order - 1):
        orbits = _grow(lattice, orbits, cutoff, math.inf)
    return orbits


def smallest_orbits(lattice: ParentLattice, order: int, count: int) -> Integers:
    """(count, order, 5), by summed edge length, then longest edge, then multiplicity."""
    if order > MAX_ORDER or not 0 <= count <= MAX_CLUSTERS:
        raise InputError(f"cannot list {count} clusters of {order} sites; ask for fewer")
    mean_edge = lattice.spacing
    while True:
        # Some part of a cluster, one site short, has edges no longer on average than the whole.
        orbits = point_orbits(lattice)
        mean_edge = mean_edge * 1.1
        for size in range(2, order + 1):
            total = mean_edge * math.comb(size, 2)
            orbits = _grow(lattice, orbits, total / (size - 1), total)
        if len(orbits) >= count:
            return _sorted(lattice, orbits)[:count]


def decorations(lattice: ParentLattice, orbit: Integers) -> Integers:
    """(ways, order, 5): the inequivalent ways to put site functions on orbit: (order, 5)."""
    choices = [range(len(lattice.species[site]) - 1) for site in orbit[:, 3]]
    check_count(math.prod(map(len, choices)), MAX_CLUSTERS, "ways to decorate one cluster")
    functions = list(product(*choices))
    clusters = orbit[None].repeat(len(functions), axis=0)
    clusters[..., 4] = functions
    _, first = np.unique(canonical(lattice, clusters), axis=0, return_index=True)
    return clusters[np.sort(first)]


def members(lattice: ParentLattice, clusters: Integers) -> tuple[Integers, Integers]:
    """Each image (images, order, 5) of the clusters, up to shifts, and whose it is: (images,)."""
    keys = _image_keys(lattice, clusters)
    owners = np.broadcast_to(np.arange(len(clusters))[:, None], (*keys.shape[:2], 1))
    rows = np.concatenate([owners, keys], axis=-1).reshape(-1, keys.shape[-1] + 1)
    rows = np.unique(rows, axis=0)
    return _unpack(rows[:, 1:]), rows[:, 0]


def multiplicities(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(clusters,): the members of each orbit in one primitive cell."""
    keys = _image_keys(lattice, clusters)
    return len(keys) // (keys == keys[0]).all(-1).sum(0)


def edges(lattice: ParentLattice, clusters: Integers) -> Floats:
    """(clusters, pairs of sites), in Å, shortest first."""
    points = lattice.cartesian(clusters)
    (i, j) = np.triu_indices(clusters.shape[1], 1)
    return np.sort(np.linalg.norm(points[:, i] - points[:, j], axis=-1))


def check_count(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"that would make about {count:,.0f} {what}, and the limit is {limit:,}; "
            "ask for shorter or fewer clusters"
        )


def _grow(lattice: ParentLattice, seeds: Integers, longest: float, total: float) -> Integers:
    """The orbits with one more site than `seeds`, within the longest and the total edge."""
    order = seeds.shape[1] + 1
    what = f"clusters of {seeds.shape[1] + 1} sites in each cell"
    sphere = 4 / 3 * math.pi * min(longest, 1e30) ** 3 / abs(np.linalg.det(lattice.cell))
    check_count(sphere * lattice.active**2 / 2, MAX_CLUSTERS, "pairs in each cell")
    # Every seed begins in cell 0, so all its partners lie within reach of that cell's sites.
    homes = lattice.positions[: lattice.active] @ lattice.cell
    cells = lattice.cells_within(longest + np.linalg.norm(np.ptp(homes, axis=0)))
    check_count(abs(cells).max(), MAX_STEPS, "cells between two sites")
    grid = np.zeros((len(cells), lattice.active, 5), dtype=np.int64)
    grid[..., :3] = cells[:, None]
    grid[..., 3] = np.arange(lattice.active)
    sites = grid.reshape(-1, 5)
    points = lattice.cartesian(sites)

    grown = [np.empty((0, order, 5), dtype=np.int64)]
    clusters = 0.0
    done = 0
    for site, home in enumerate(homes):
        near = (np.linalg.norm(points - home, axis=1) <= longest).nonzero()[0]
        own = seeds[seeds[:, 0, 3] == site]
        step = max(_CHUNK_ENTRIES // (len(near) * order), 1)
        for chunk in (own[start : start + step] for start in range(0, len(own), step)):
            lengths = np.linalg.norm(lattice.cartesian(chunk)[:, :, None] - points[near], axis=-1)
            fits = (lengths.max(1) <= longest) & (lengths.min(1) > lattice.spacing / 2)
            fits &= lengths.sum(1) + edges(lattice, chunk).sum(1)[:, None] <= total
            clusters += multiplicities(lattice, chunk) @ fits.sum(1) / order
            done += len(chunk)
            if clusters > MAX_CLUSTERS:
                check_count(clusters * len(seeds) / done, MAX_CLUSTERS, what)
            seed, partner = fits.nonzero()
            grown.append(np.concatenate([chunk[seed], sites[near[partner], None]], axis=1))
    return _distinct(lattice, np.concatenate(grown))


def _sorted(lattice: ParentLattice, orbits: Integers) -> Integers:
    lengths = edges(lattice, orbits) / lattice.spacing
    keys = multiplicities(lattice, orbits), lengths.max(1).round(6), lengths.sum(1).round(6)
    return orbits[np.lexsort(keys)]  # stable, so the last ties go by canonical coordinates


def _distinct(lattice: ParentLattice, clusters: Integers) -> Integers:
    return _unpack(np.unique(canonical(lattice, clusters), axis=0))


def canonical(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(clusters, order): the lexically lowest image, which is the same for a whole orbit."""
    lowest = []
    for chunk in np.array_split(clusters, len(clusters) // 4096 + 1):
        keys = _image_keys(lattice, chunk)
        for column in range(keys.shape[-1]):
            keys[keys[..., column] > keys[..., column].min(0)] = np.iinfo(np.int64).max
        lowest.append(keys.min(0))
    return np.concatenate(lowest)


def _image_keys(lattice: ParentLattice, clusters: Integers) -> Integers:
    """(operations, clusters, order): each image packed, sorted and shifted to begin in cell 0."""
    rotated = np.tensordot(_PLACES[:3] @ lattice.rotations, clusters[..., :3], axes=(1, 2))
    moved = (lattice.images_in_cell @ _PLACES[:4])[:, clusters[..., 3]]
    keys = np.sort(rotated + moved + clusters[..., 4])
    return keys - keys[..., :1] // _IN_CELL * _IN_CELL


def _unpack(keys: Integers) -> Integers:
    middle = np.array([_BASE // 2] * 3 + [0, 0])
    digits = (keys + middle @ _PLACES)[..., None] // _PLACES
    return digits % [_BASE, _BASE, _BASE, MAX_SITES, MAX_SPECIES] - middle
