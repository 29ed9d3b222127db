"""An expansion on a supercell, as a polynomial in spins for each label of each site.

A site with M species has M - 1 spins. Spin site * M + label, for labels from 1, is -1 if the site
holds that label, and else +1. Energies are relative to label 0.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from matexplore.expansion.clusters import orbits
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.ewald import charges_of, potentials
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.sites import Sites

_NEGLIGIBLE = 1e-9  # of the largest term

Terms = tuple[Integers, Floats]  # the spins (terms, most factors), -1 for none; (terms, labels)


def terms_of(space: ClusterSpace, eci: Floats, sites: Sites) -> list[Terms]:
    """Those of each site of cell 0 in the whole cell's energy. `eci` gives one mixing site's."""
    active = sites.lattice.active
    labels = max(map(len, sites.choices))
    members = []
    for order, block in enumerate(space.blocks[1:], start=1):
        own = eci[space.orders == order]
        if (used := abs(own) > _NEGLIGIBLE * abs(eci[space.orders > 0]).max()).any():
            images, owners = orbits.members(sites.lattice, block[used])
            members.append((images, (active * own[used] / np.bincount(owners))[owners]))
    ewald = float(eci[-1]) if space.ewald else 0.0
    return [_merged(list(_terms(sites, s, members, ewald)), labels) for s in range(active)]


def _terms(
    sites: Sites, site: int, members: list[tuple[Integers, Floats]], ewald: float
) -> Iterator[Terms]:
    """All that hold this site of cell 0. A term's coefficients are by that site's label."""
    lattice = sites.lattice
    labels = max(map(len, sites.choices))
    functions = np.zeros((lattice.active, labels - 1, labels))
    for basis, names in enumerate(lattice.species[: lattice.active]):
        # A label that the site lacks repeats the first, and so needs no spin.
        functions[basis, : len(names) - 1] = site_functions(len(names)).T[
            :, np.arange(labels) * (np.arange(labels) < len(names))
        ]
    for images, weights in members:
        member, place = (images[..., 3] == site).nonzero()
        order = (place[:, None] + np.arange(images.shape[1])) % images.shape[1]
        own = images[member[:, None], order]  # with this site first
        numbers = sites.cell.number(own[..., :3] - own[:, :1, :3]) * lattice.active + own[..., 3]
        values = functions[own[..., 3], own[..., 4]]
        # In a small cell a cluster can hold this site twice, and is then found twice.
        shares = weights[member] / (numbers == site).sum(1)
        for first, second in zip(*np.triu_indices(numbers.shape[1], 1), strict=True):
            is_same = numbers[:, first] == numbers[:, second]
            values[is_same, first] *= values[is_same, second]
            values[is_same, second] = 1
        yield from _in_spins(numbers[:, 1:], values[:, 1:], shares[:, None] * values[:, 0])
    if ewald:
        charges = charges_of(lattice)
        table = ewald * potentials(lattice, sites.cell)[site]
        valid = np.arange(labels) < np.array(list(map(len, lattice.species)))[:, None]
        charges = np.where(valid, charges, charges[:, :1])
        others = np.delete(np.arange(len(sites)), site)
        fixed = (table[:, lattice.active :] @ charges[lattice.active :, 0]).sum()
        yield (
            np.empty((1, 0), int),
            (charges[site] * (fixed + table[0, site] * charges[site] / 2))[None],
        )
        strengths = table[:, : lattice.active].ravel()[others, None] * charges[site]
        yield from _in_spins(others[:, None], charges[others % lattice.active, None], strengths)


def _in_spins(numbers: Integers, values: Floats, own: Floats) -> Iterator[Terms]:
    """Products of functions, values: (terms, factors, labels), of the sites numbers: (terms,
    factors).
    """
    labels = own.shape[1]
    factors = numbers.shape[1]
    slopes = (values[..., :1] - values[..., 1:]) / 2
    parts = np.concatenate([values[..., :1] - slopes.sum(-1, keepdims=True), slopes], axis=-1)
    for way in map(np.array, product(range(labels), repeat=factors)):
        size = parts[:, range(factors), way.astype(int)].prod(1)
        spins = np.where(way > 0, numbers * labels + way, -1).astype(int)
        yield spins[abs(size) > 1e-12], (size[:, None] * own)[abs(size) > 1e-12]


def _merged(terms: list[Terms], labels: int) -> Terms:
    """Each product once, with its coefficients relative to label 0."""
    width = max([2, *(spins.shape[1] for spins, _ in terms)])
    padded = [np.pad(s, [(0, 0), (0, width - s.shape[1])], constant_values=-1) for s, _ in terms]
    spins = -np.sort(-np.vstack([np.full((1, width), -1), *padded]))
    values = np.vstack([np.zeros((1, labels)), *(values for _, values in terms)])
    keys = np.ascontiguousarray(spins + 1, ">u4").view(f"V{4 * width}")[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.column_stack([np.bincount(inverse, column) for column in (values - values[:, :1]).T])
    return spins[first], np.where(abs(sums) > _NEGLIGIBLE * abs(sums).max(), sums, 0)


def equal_runs(coefficients: Floats, most: int) -> tuple[Integers, Integers, Floats]:
    """The terms that are not zero, in runs of up to `most` with the same coefficient.

    Returns their rows in that order, and each run's length and coefficient.
    """
    (rows,) = coefficients.nonzero()
    rounded = (coefficients[rows] / abs(coefficients).max(initial=1e-300)).round(11)
    rows = rows[order := rounded.argsort(kind="stable")]
    rounded = rounded[order]
    (starts,) = ((np.arange(len(rows)) - np.searchsorted(rounded, rounded)) % most == 0).nonzero()
    return rows, np.diff(starts, append=len(rows)), coefficients[rows[starts]]


def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Padded with zeros to one shape."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return np.array([np.pad(a, [(0, more) for more in shape - a.shape]) for a in arrays])


def around(sites: Sites, spins: Integers) -> np.ndarray:
    """(sites, any): the spins (active, any) around the sites of cell 0, moved to every cell."""
    cells = sites.cell.cells
    in_cell = sites.lattice.active * max(map(len, sites.choices))
    homes, which = np.unique(spins // in_cell, return_inverse=True)
    parts = np.array_split(cells, len(cells) * len(homes) // (1 << 20) + 1)
    moved = np.vstack(
        [sites.cell.number(part[:, None] + cells[homes]).astype(np.int32) for part in parts]
    )
    found = moved[:, which.reshape(spins.shape)] * in_cell + (spins % in_cell).astype(np.int32)
    kind = np.uint16 if len(cells) * in_cell < 1 << 16 else np.uint32
    return np.asarray(found.reshape(len(sites), spins.shape[1]), kind)
