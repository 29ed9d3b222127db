"""The electrostatic energy of point charges on a lattice, by Ewald's sum.

pymatgen's takes the cube of a cell's size. Here one row of the matrix serves all its shifts.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ase.geometry import minkowski_reduce

from matexplore.errors import InputError
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.supercells import Supercell, sites_of

_COULOMB = 14.399645478  # e^2 / (4 pi eps0), in eV Å
_REACH = 5.0  # of both sums, in widths of their Gaussians: the terms left out are below 1e-11


def charges_of(lattice: ParentLattice) -> Floats:
    if lattice.charges is None:
        raise InputError(
            "an Ewald term needs a charge on every species of the lattice, as in Li+, Mn3+ and O2-"
        )
    return lattice.charges


@lru_cache(maxsize=64)
def potentials(lattice: ParentLattice, supercell: Supercell) -> Floats:
    """(sites, cells, sites): the energy in eV of unit charges on a site of cell 0 and on another.

    The total is half the sum over all pairs, of a site with itself too. A background cancels any
    net charge.
    """
    from scipy.special import erfc

    cell = minkowski_reduce(supercell.matrix @ lattice.cell)[0]
    count = len(lattice.species)
    volume = abs(np.linalg.det(cell))
    dual = 2 * math.pi * np.linalg.inv(cell).T
    split = math.sqrt(math.pi) / volume ** (1 / 3)
    points = lattice.cartesian(sites_of(supercell, count))
    waves = _within(dual, 2 * split * _REACH)
    waves = waves[(squares := (waves * waves).sum(1)) > 0]
    weights = (
        4 * math.pi / volume * np.exp(-squares[squares > 0] / (4 * split**2)) / squares[squares > 0]
    )
    images = _within(cell, _REACH / split + np.linalg.norm(cell, axis=1).sum() / 2)
    rows = []
    for home in points[:count]:
        gaps = (points - home) @ np.linalg.inv(cell)
        gaps = (gaps - gaps.round()) @ cell
        apart = np.sqrt(
            ((gaps * gaps).sum(1)[:, None] + 2 * gaps @ images.T + (images * images).sum(1)).clip(0)
        )
        near = np.where(
            apart > 1e-4, erfc(split * apart) / apart.clip(1e-4), -2 * split / math.sqrt(math.pi)
        )
        rows.append(near.sum(1) + np.cos(gaps @ waves.T) @ weights - math.pi / (volume * split**2))
    return _COULOMB * np.array(rows).reshape(count, supercell.size, count)


def ewald_energies(orderings: Sequence[Ordering]) -> Floats:
    """(orderings,): in eV for each mixing site, with the ions on their ideal sites."""
    groups = defaultdict(list)
    energies = np.empty(len(orderings))
    for row, ordering in enumerate(orderings):
        groups[ordering.supercell].append(row)
    for supercell, rows in groups.items():
        lattice, cells = orderings[0].lattice, supercell.cells
        table = charges_of(lattice)
        count = len(lattice.species)
        labels = np.zeros((len(rows), supercell.size, count), dtype=int)
        labels[..., : lattice.active] = np.reshape(
            [orderings[r].labels for r in rows], (len(rows), supercell.size, -1)
        )
        held = table[np.arange(count), labels]
        total = np.zeros(len(rows))
        for shift, block in zip(cells, potentials(lattice, supercell).swapaxes(0, 1), strict=True):
            total += (held @ block * held[:, supercell.number(cells + shift)]).sum((1, 2))
        energies[rows] = total / (2 * supercell.size * lattice.active)
    return energies


def _within(vectors: Floats, reach: float) -> Floats:
    steps = np.ceil(reach * np.linalg.norm(np.linalg.inv(vectors), axis=0)).astype(int)
    points = (np.indices(2 * steps + 1).reshape(3, -1).T - steps) @ vectors
    return np.asarray(points[(points * points).sum(1) <= reach**2])
