"""An expansion on a supercell, as a polynomial in spins for each label of each site.

A site with M species has M - 1 spins. Spin site * M + label, for labels from 1, is -1 if the site
holds that label, and else +1. Energies are relative to label 0.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.ewald import charges_of, potentials
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.sites import BASIS, CELL, FUNCTION, Sites

_NEGLIGIBLE = 1e-9  # of the largest term
_ROUNDING = 1e-12
_MOST_AT_ONCE = 1 << 20  # cells that are numbered in one array


class Terms(NamedTuple):
    """The energy that one site adds with each label, as a sum of products of other sites' spins."""

    spins: Integers  # (terms, most factors), with -1 for no factor
    coefficients: Floats  # (terms, labels)


class Runs(NamedTuple):
    """Terms in runs that share a coefficient."""

    rows: Integers  # (terms,): their rows, run after run
    lengths: Integers  # (runs,)
    coefficients: Floats  # (runs,)


def terms_of(space: ClusterSpace, eci: Floats, sites: Sites) -> list[Terms]:
    """The terms of the whole cell's energy that hold each mixing site of cell 0.

    `eci` gives the energy of one mixing site.
    """
    clusters = _weighted_clusters(space, eci, sites)
    ewald_eci = float(eci[-1]) if space.ewald else 0.0
    by_site = []
    for site in range(sites.lattice.active):
        terms = list(_cluster_terms(sites, site, clusters))
        if ewald_eci:
            terms += _ewald_terms(sites, site, ewald_eci)
        by_site.append(_merged(terms, sites.label_count))
    return by_site


def _weighted_clusters(
    space: ClusterSpace, eci: Floats, sites: Sites
) -> list[tuple[Integers, Floats]]:
    """For each order, the members of the orbits that matter, and each member's part of its ECI."""
    clusters = []
    for order, block in enumerate(space.blocks[1:], start=1):
        block_eci = eci[space.orders == order]
        is_used = abs(block_eci) > _NEGLIGIBLE * abs(eci[space.orders > 0]).max()
        if is_used.any():
            members, orbit_of = orbits.members(sites.lattice, block[is_used])
            weights = sites.lattice.active * block_eci[is_used] / np.bincount(orbit_of)
            clusters.append((members, weights[orbit_of]))
    return clusters


def _site_function_table(sites: Sites) -> Floats:
    """(active, functions, labels): the value of each site function at each label."""
    lattice = sites.lattice
    labels = np.arange(sites.label_count)
    table = np.zeros((lattice.active, len(labels) - 1, len(labels)))
    for basis, names in enumerate(lattice.species[: lattice.active]):
        # A label that the site lacks repeats the first, and so needs no spin.
        valid_labels = np.where(labels < len(names), labels, 0)
        table[basis, : len(names) - 1] = site_functions(len(names)).T[:, valid_labels]
    return table


def _cluster_terms(
    sites: Sites, site: int, clusters: list[tuple[Integers, Floats]]
) -> Iterator[Terms]:
    """The terms of the clusters that hold this site of cell 0."""
    functions = _site_function_table(sites)
    for members, weights in clusters:
        order = members.shape[1]
        member, place = (members[..., BASIS] == site).nonzero()
        site_first = (place[:, None] + np.arange(order)) % order
        points = members[member[:, None], site_first]
        cells = sites.cell.number(points[..., CELL] - points[:, :1, CELL])
        numbers = cells * sites.lattice.active + points[..., BASIS]
        values = functions[points[..., BASIS], points[..., FUNCTION]]
        # In a small cell a cluster can hold this site twice, and is then found twice.
        shares = weights[member] / (numbers == site).sum(1)
        for first, second in combinations(range(order), 2):
            is_same = numbers[:, first] == numbers[:, second]
            values[is_same, first] *= values[is_same, second]
            values[is_same, second] = 1
        coefficients = shares[:, None] * values[:, 0]
        yield from _in_spins(numbers[:, 1:], values[:, 1:], coefficients)


def _ewald_terms(sites: Sites, site: int, ewald_eci: float) -> Iterator[Terms]:
    """The electrostatic terms of this site of cell 0."""
    lattice = sites.lattice
    active = lattice.active
    species_counts = np.array([len(names) for names in lattice.species])
    has_label = np.arange(sites.label_count) < species_counts[:, None]
    charges = charges_of(lattice)
    charges = np.where(has_label, charges, charges[:, :1])
    couplings = ewald_eci * potentials(lattice, sites.cell)[site]  # (cells, sites of a cell)

    from_fixed_ions = (couplings[:, active:] @ charges[active:, 0]).sum()
    from_images = couplings[0, site] * charges[site] / 2
    constant = charges[site] * (from_fixed_ions + from_images)
    yield Terms(spins=np.empty((1, 0), int), coefficients=constant[None])

    others = np.delete(np.arange(len(sites)), site)
    coefficients = couplings[:, :active].ravel()[others, None] * charges[site]
    yield from _in_spins(others[:, None], charges[others % active, None], coefficients)


def _in_spins(numbers: Integers, values: Floats, coefficients: Floats) -> Iterator[Terms]:
    """Multiply out products of functions of sites, each of which is linear in its site's spins.

    numbers: (terms, factors) has the sites, and values: (terms, factors, labels) the functions.
    coefficients: (terms, labels) is what each product is multiplied by.
    """
    labels = coefficients.shape[1]
    factors = numbers.shape[1]
    slopes = (values[..., :1] - values[..., 1:]) / 2
    constants = values[..., :1] - slopes.sum(-1, keepdims=True)
    parts = np.concatenate([constants, slopes], axis=-1)
    for combination in product(range(labels), repeat=factors):
        choice = np.array(combination, int)  # from each factor its constant, or one of its spins
        products = parts[:, range(factors), choice].prod(1)
        spins = np.where(choice > 0, numbers * labels + choice, -1).astype(int)
        is_kept = abs(products) > _ROUNDING
        yield Terms(spins[is_kept], (products[:, None] * coefficients)[is_kept])


def _merged(parts: list[Terms], labels: int) -> Terms:
    """Each product once, with its coefficients relative to label 0."""
    width = max([2] + [part.spins.shape[1] for part in parts])
    all_spins = [np.full((1, width), -1)]  # so that there is always a constant term
    all_coefficients = [np.zeros((1, labels))]
    for part in parts:
        padding = width - part.spins.shape[1]
        all_spins.append(np.pad(part.spins, [(0, 0), (0, padding)], constant_values=-1))
        all_coefficients.append(part.coefficients)
    spins = -np.sort(-np.vstack(all_spins))  # falling, so that the padding comes last
    coefficients = np.vstack(all_coefficients)
    relative = coefficients - coefficients[:, :1]

    row_bytes = np.ascontiguousarray(spins + 1, ">u4").view(f"V{4 * width}")[:, 0]
    _, first, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    sums = np.column_stack([np.bincount(inverse, column) for column in relative.T])
    matters = abs(sums) > _NEGLIGIBLE * abs(sums).max()
    return Terms(spins=spins[first], coefficients=np.where(matters, sums, 0))


def equal_runs(coefficients: Floats, most: int) -> Runs:
    """The terms that are not zero, in runs of up to `most` with the same coefficient."""
    rows = np.flatnonzero(coefficients)
    rounded = (coefficients[rows] / abs(coefficients).max(initial=1e-300)).round(11)
    order = rounded.argsort(kind="stable")
    rows = rows[order]
    rounded = rounded[order]
    place_among_equals = np.arange(len(rows)) - np.searchsorted(rounded, rounded)
    starts = np.flatnonzero(place_among_equals % most == 0)
    lengths = np.diff(starts, append=len(rows))
    return Runs(rows=rows, lengths=lengths, coefficients=coefficients[rows[starts]])


def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the arrays, after padding them with zeros to one shape."""
    shape = np.max([array.shape for array in arrays], axis=0)
    padded = []
    for array in arrays:
        padding = [(0, missing) for missing in shape - array.shape]
        padded.append(np.pad(array, padding))
    return np.array(padded)


def in_every_cell(sites: Sites, spins: Integers) -> np.ndarray:
    """(sites, any): the spins: (active, any) around the sites of cell 0, moved to every cell."""
    cells = sites.cell.cells
    spins_per_cell = sites.lattice.active * sites.label_count
    home_cells, in_cell = np.divmod(spins, spins_per_cell)
    homes, which = np.unique(home_cells, return_inverse=True)
    chunks = np.array_split(cells, len(cells) * len(homes) // _MOST_AT_ONCE + 1)
    moved_homes = np.vstack(
        [sites.cell.number(chunk[:, None] + cells[homes]).astype(np.int32) for chunk in chunks]
    )
    moved = moved_homes[:, which.reshape(spins.shape)] * spins_per_cell + in_cell.astype(np.int32)
    dtype = np.uint16 if len(cells) * spins_per_cell < 1 << 16 else np.uint32
    return np.asarray(moved.reshape(len(sites), spins.shape[1]), dtype)
